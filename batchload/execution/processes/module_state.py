"""The program's settings in imported modules, for workers that do not run its main script.

A worker imports a module as usual, and then changes what differs from the loader's. Sending the
module by value would skip what its import does, such as `cv2.setNumThreads(0)`.

All of the user's own modules count. A library's values are mostly its state, which a worker has to
build anew, so there only what the user's source assigns counts.
"""

from __future__ import annotations

import collections
import datetime
import dis
import enum
import functools
import linecache
import numbers
import pathlib
import pickle
import re
import sys
import types
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.common.nesting import with_nested
from batchload.execution.processes import pickling, reachable
from batchload.execution.processes.reachable import is_own, namespace

Dumps = Callable[[Any], "bytes | None"]  # None for what cannot be pickled, such as a lock

_SCALARS = (
    *(type(None), numbers.Number, str, bytes, range, slice, np.generic, np.dtype, enum.Enum),
    *(pathlib.PurePath, re.Pattern, datetime.date, datetime.timedelta),
)
_NAMESPACES = ("module", "types.SimpleNamespace", "argparse.Namespace")
_DESCRIPTORS = {property: "fget", classmethod: "__func__", functools.cached_property: "func"}
_KEYS = frozenset({str, int, bool, type(None)})
_MOST_KEYS = 1000  # a larger dict is sent whole
_DEEPEST = 8
_LARGEST_SETTING = 1 << 16  # bytes; a larger global is sent only if the workers' code names it
_ASSIGNED = re.compile(r"\b(\w+)\.(?=(\w+)[\w., ]*[-+*/|]?=[^=])")  # `owner.name =`

# In a worker, by id: an object, and the id of its counterpart in the loader.
_loader_ids: dict[int, tuple[Any, int]] = {}
_updated: set[int] = set()  # the ids of those that have had a final update


class State(NamedTuple):
    """A value of the loader's. An object of the same kind is changed in place, part by part."""

    kind: str = ""
    pickled: bytes | None = None  # without it, a worker keeps its own
    attributes: dict[str, State] | None = None
    items: dict[Any, State] | None = None
    identity: int = 0
    result: State | None = None  # what it keeps, if it is a function under `lru_cache`
    registry: dict[str, bytes | None] | None = None  # if it is a function under `singledispatch`


def noted(code: Sequence[Any], dumps: Dumps) -> dict[str, State]:
    """The state to send for each module, by its name. `code` is what workers will run."""
    modules = {name: it for name, it in list(sys.modules.items()) if _kind(it) == "module"}
    collector = _StateCollector(code, [it for name, it in modules.items() if is_own(name)], dumps)
    states = {
        name: collector.of_own(module) if is_own(name) else collector.of_library(module, name)
        for name, module in modules.items()
        if namespace(module).get("__name__") == name != "__main__"
    }
    return {name: state for name, state in states.items() if state.attributes}


def update(owner: Any, state: State, path: str, dumps: Dumps, is_final: bool) -> None:
    """Until `is_final`, a value may fail to load because its class is still being imported."""

    def merge(part: State, own: Any, where: str, assign: Callable[[Any], None]) -> None:
        if part.result is not None and is_final and part.kind == _kind(own):
            merge(part.result, own(), f"{where}()", lambda _: None)
        if part.registry is not None and is_final and part.kind == _kind(own):
            for name in part.registry.keys() - _registered(own).keys():
                entry = State(pickled=part.registry[name])
                merge(entry, ..., f"{where} for {name}", lambda pair: own.register(*pair))
        is_alike = part.attributes is not None and part.kind == _kind(own)
        # After `ACTIVE = LARGE`, the worker's `ACTIVE` is still `SMALL`, which must not change.
        if is_alike and _loader_ids.setdefault(id(own), (own, part.identity))[1] == part.identity:
            update(own, part, where, dumps, is_final)
        # An equal value stays, since other code may hold it or compare it by identity.
        elif part.pickled is not None and part.pickled != dumps(own):
            try:
                assign(pickling.loads(part.pickled))
            except Exception as error:
                if is_final:
                    raise pickle.UnpicklingError(
                        f"the setting {where} cannot be made in a worker process ({error!r}); "
                        "set it in its own module, or pass thread_pool=True"
                    ) from error

    has_own_rules = issubclass(type(owner), (type, types.FunctionType))
    set_attribute: Any = setattr if has_own_rules else object.__setattr__  # it may be frozen
    attributes = _attributes(owner)
    for name, part in (state.attributes or {}).items():
        own = attributes.get(name, ...)
        merge(part, own, f"{path}.{name}", functools.partial(set_attribute, owner, name))
    for key, part in (state.items or {}).items():
        own = dict.get(owner, key, ...)
        merge(part, own, f"{path}[{key!r}]", functools.partial(owner.__setitem__, key))
    # A module imported later may hold the object too. By then, extra parts are the worker's own.
    if id(owner) in _updated:
        return
    if state.items is not None and list(dict.keys(owner)) != list(state.items):  # or their order
        kept = {key: owner.pop(key) for key in list(owner)}
        owner.update({key: kept[key] for key in state.items if key in kept})
    # Only the state of the user's own objects has an identity, and lists every attribute.
    if is_final and state.identity:
        _updated.add(id(owner))
        for name, part in _attributes(owner).items():
            if name not in (state.attributes or {}) and _is_plain(part):
                (delattr if has_own_rules else object.__delattr__)(owner, name)


class _StateCollector:
    def __init__(self, code: Sequence[Any], own_modules: list[Any], dumps: Dumps) -> None:
        self._dumps = dumps
        self._known: dict[tuple[int, bool], tuple[Any, State]] = {}  # the value keeps its id
        functions = list(filter(_is_own_function, reachable.objects(code)))
        self._reached = set(map(id, functions))  # such as a `__getitem__`, which no code names
        self._codes = [code for it in functions for code in with_nested(it.__code__)]
        self._named = {name for it in self._codes for name in (*it.co_names, *it.co_consts)}
        files = [str(namespace(module).get("__file__")) for module in own_modules]
        sources = [file for file in files if file.endswith(".py")]  # a module may be compiled
        source = "".join(line for file in sources for line in linecache.getlines(file))
        self._words = set(re.findall(r"\w+", source))
        self._assigned = set(_ASSIGNED.findall(source))
        self._aliases = collections.defaultdict(set)  # by id, the user's names for a value
        for module in own_modules:
            for name, value in _attributes(module).items():
                self._aliases[id(value)].add(name)

    def of_library(self, owner: Any, title: str, depth: int = 0) -> State:
        titles = {title.rpartition(".")[2], *self._aliases.get(id(owner), ())}
        attributes, found = namespace(owner), {}
        for name in self._words.intersection(attributes):
            value = attributes[name]
            is_assigned = any((it, name) in self._assigned for it in titles)
            if is_assigned and (_is_plain(value) or _is_own_function(value)):
                found[name] = self.of_own(value, callable(value), depth=1)
            elif depth < 2 and not issubclass(type(value), types.ModuleType):
                inner = self.of_library(value, name, depth + 1)
                found.update({name: inner} if inner.attributes else {})
        return State(_kind(owner) if found else "", None, found)

    def of_own(self, value: Any, is_named: bool = False, depth: int = 0) -> State:
        """What the workers' code does not name is sent only if it is plain: it may load MXNet."""
        is_code = depth and _comes_with_import(value)
        if depth > _DEEPEST or is_code or (depth == 1 and not is_named and _is_data(value)):
            return State()
        key = id(value), is_named
        if key not in self._known:
            self._known[key] = value, State()  # for a value that holds itself
            pickled = self._dumps(value) if is_named or _is_plain(value) else None
            attributes = items = None
            if _is_open(value):
                attributes = self._parts(_attributes(value), False, depth)
                if issubclass(type(value), dict):
                    items = self._parts(dict(dict.items(value)), is_named, depth)
            is_kept = is_named and reachable.keeps_settings(value)
            result = self.of_own(value(), depth=depth + 1) if is_kept else None
            pairs = _registered(value) if is_named else {}
            registry = {name: self._dumps(pair) for name, pair in pairs.items()} or None
            state = State(_kind(value), pickled, attributes, items, id(value), result, registry)
            self._known[key] = value, state
        return self._known[key][1]

    def _parts(self, parts: dict[Any, Any], is_table: bool, depth: int) -> dict[Any, State]:
        """Code may take any function or array from a table without naming it, as `**` does."""
        named = {
            key
            for key, part in parts.items()
            if key in self._named or id(part) in self._reached or (is_table and _is_usable(part))
        }
        states = {key: self.of_own(part, key in named, depth + 1) for key, part in parts.items()}
        lost = {key for key in named if states[key].kind and states[key].pickled is None}
        # A worker has to open its own connection, so it must not get the flag that says it is open.
        for code in self._codes if lost else ():
            if code.co_name != "__init__" and not lost.isdisjoint(code.co_names):
                stores = {it.argval for it in dis.get_instructions(code) if "STORE_" in it.opname}
                if not lost.isdisjoint(stores):
                    states.update({key: State() for key in stores if parts.get(key) is True})
        return states


def _comes_with_import(value: Any) -> bool:
    """A module does, and so does a property or class method unless the script has put it there."""
    for cls, name in _DESCRIPTORS.items():
        if issubclass(type(value), cls):
            return getattr(getattr(value, name), "__module__", "") != "__main__"
    return issubclass(type(value), types.ModuleType)


def _registered(value: Any) -> dict[str, tuple[type, Any]]:
    """The classes and functions of a function under `singledispatch`, by their names."""
    is_function = type(value) is types.FunctionType and value.__globals__ is vars(functools)
    registry = vars(value).get("registry", {}) if is_function else {}
    return {f"{_kind(cls)}: {_kind(it)}": (cls, it) for cls, it in registry.items()}


def _is_usable(value: Any) -> bool:
    """Whether it is a function or an NDArray, or holds one."""
    parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return any(callable(part) or arrays.is_mxnet(part) for part in [value, *parts])


def _is_own_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_own(value.__globals__.get("__name__", ""))


def _is_open(value: Any) -> bool:
    """Whether it can be updated part by part, which a library's own objects cannot."""
    if issubclass(type(value), dict):
        return dict.__len__(value) <= _MOST_KEYS and _KEYS.issuperset(map(type, dict.keys(value)))
    if type(value) is types.FunctionType:  # two closures or lambdas may share a name
        return _is_own_function(value) and "<" not in value.__qualname__
    cls = value if issubclass(type(value), type) else type(value)
    has_dict = cls is value or bool(cls.__dictoffset__)
    is_users = has_dict and is_own(cls.__module__)
    return _kind(value) in _NAMESPACES or (
        is_users and not issubclass(cls, (tuple, list, set, *_SCALARS))
    )


def _is_data(value: Any) -> bool:
    """Whether it is too large for a setting. It stops looking as soon as that is clear."""
    pending, size = [value], 0
    while pending and size <= _LARGEST_SETTING:
        part = pending.pop()
        if type(part) is np.ndarray:
            size += part.nbytes
        elif type(part) in (str, bytes, list, tuple, set, frozenset, dict):
            size += sys.getsizeof(part)
            if size <= _LARGEST_SETTING and type(part) not in (str, bytes):
                pending += part.values() if type(part) is dict else part
    return size > _LARGEST_SETTING


def _is_plain(value: Any, depth: int = 0) -> bool:
    cls = type(value)
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_make")  # unlike `sys.version_info`
    if cls in (list, tuple, set, frozenset, dict, collections.deque) or is_named_tuple:
        parts = value.items() if cls is dict else value
        return depth < _DEEPEST and all(_is_plain(part, depth + 1) for part in parts)
    return issubclass(cls, _SCALARS) or (cls is np.ndarray and not value.dtype.hasobject)


def _kind(value: Any) -> str:
    if issubclass(type(value), types.ModuleType):
        return "module"
    if issubclass(type(value), (type, types.FunctionType)):
        return f"{value.__module__}.{value.__qualname__} itself"
    return f"{type(value).__module__}.{type(value).__qualname__}"


def _attributes(value: Any) -> dict[str, Any]:
    found = {
        name: part
        for name, part in list(namespace(value).items())
        if type(name) is str and (not name.startswith("__") or _is_own_function(part))
    }
    if type(value) is types.FunctionType:
        found.update(__defaults__=value.__defaults__, __kwdefaults__=value.__kwdefaults__)
    return found

"""The program's settings in imported modules, for workers that do not run its main script.

A worker imports a module as usual, and at once changes what differs from the loader's. Of the
user's own modules that the dataset uses, everything counts. A library's values are mostly its
state, which a worker has to build anew, so there only what the user's code assigns counts.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import enum
import functools
import pathlib
import sys
import threading
import types
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from batchload.bridge import patches
from batchload.execution.processes import pickling, reachable
from batchload.execution.processes.reachable import is_own, namespace

_SCALARS = (type(None), int, float, str, bytes, range, np.generic, pathlib.PurePath, enum.Enum)
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_NAMESPACES = ("types.SimpleNamespace", "argparse.Namespace")
_KEYS = frozenset({str, int, bool, type(None)})
_MOST_KEYS = 1000  # a larger dict is sent whole
_DEEPEST = 8
_ABSENT = object()


class State(NamedTuple):
    """A value of the loader's. An object of the same kind is changed in place, part by part."""

    kind: str
    pickled: bytes | None
    attributes: dict[str, State] | None = None
    items: dict[Any, State] | None = None


class _Target(NamedTuple):
    """What code assigns: `owner.name`, or a global if `owner` is empty."""

    owner: str
    name: str


_UNKNOWN = State("", None)  # the worker keeps its own


def noted(code: Sequence[Any], dumps: Callable[[Any], bytes]) -> dict[str, State]:
    """By module. `code` is what workers will run."""
    modules = {
        name: module
        for name, module in list(sys.modules.items())
        if issubclass(type(module), types.ModuleType) and namespace(module).get("__name__") == name
    }
    own = {name: module for name, module in modules.items() if is_own(name)}
    held = list(reachable.objects(code))
    used = _used_modules(held, own)
    reader = _Reader(held, list(used.values()), list(own.values()), dumps)
    states = {
        name: reader.of_own(module) if name in used else reader.of_library(module, name)
        for name, module in modules.items()
        if name != "__main__" and name.partition(".")[0] != "batchload"
    }
    return {name: state for name, state in states.items() if state.attributes}


def adopt(states: dict[str, State]) -> None:
    """It imports no module of these, since one that the worker has no use for may do harm there."""
    for name, state in states.items():
        patches.when_loaded(name, functools.partial(_update, state))


def _used_modules(held: list[Any], own: dict[str, Any]) -> dict[str, Any]:
    """Those of `own` that the held objects come from or name, and so on from there."""
    used: dict[str, Any] = {}
    values, functions = list(held), list(filter(_is_own_function, held))
    codes = [function.__code__ for function in functions]
    values += [it.__globals__.get(name) for it in functions for name in _names_in([it.__code__])]
    while values or codes:
        homes, words = set(map(_home, values)), _names_in(codes)
        values, codes = [], []
        for name in own.keys() - used.keys() - {"__main__"}:
            if name in homes or name.rpartition(".")[2] in words:
                module = used[name] = own[name]
                codes += _code_in(module)
                # A package holds every submodule that anyone has imported.
                values += [it for key, it in vars(module).items() if _home(it) != f"{name}.{key}"]
    return used


def _names_in(codes: list[types.CodeType]) -> set[str]:
    names = (name for it in codes for code in reachable.nested_code(it) for name in code.co_names)
    return {word for name in names for word in name.split(".")}


def _home(value: Any) -> str:
    """The module that it is, or that defines it or its class."""
    if issubclass(type(value), types.ModuleType):
        return str(namespace(value).get("__name__"))
    if type(value) is types.FunctionType:
        return str(value.__globals__.get("__name__"))
    return str(getattr(value if issubclass(type(value), type) else type(value), "__module__", ""))


class _Reader:
    """Finds what the user's code names and assigns, and then reads values by that."""

    def __init__(
        self, held: list[Any], used: list[Any], own: list[Any], dumps: Callable[[Any], bytes]
    ) -> None:
        self._dumps = dumps
        self._known: dict[tuple[int, bool], tuple[Any, State]] = {}  # the value keeps its id
        codes = {it.__code__ for it in held if _is_own_function(it)}.union(*map(_code_in, used))
        for_workers = {inner for it in codes for inner in reachable.nested_code(it)}
        outer = {*_code_in(sys.modules["__main__"]), *_running_code()}
        program = for_workers | {inner for it in outer for inner in reachable.nested_code(it)}
        self._read = {name for it in for_workers for name in (*it.co_names, *it.co_consts)}
        self._named = {name for it in program for name in it.co_names}
        self._assigned = {target for it in program for target in _assigned_by(it)}
        self._assigned_together = [{at.name for at in _assigned_by(it)} for it in for_workers]
        self._aliases = collections.defaultdict(set)  # by id, the program's names for a value
        for module in own:
            for name, value in _attributes(module).items():
                self._aliases[id(value)].add(name)

    def of_library(self, owner: Any, title: str, depth: int = 0) -> State:
        titles = {title.rpartition(".")[2], *self._aliases.get(id(owner), ())}
        attributes, found = namespace(owner), {}
        for name in self._named.intersection(attributes):
            value = attributes[name]
            if any(_Target(it, name) in self._assigned for it in titles) and _is_plain(value):
                found[name] = self.of_own(value, depth=1)
            elif depth < 2 and not issubclass(type(value), types.ModuleType):
                inner = self.of_library(value, name, depth + 1)
                found.update({name: inner} if inner.attributes else {})
        return State(_kind(owner) if found else "", None, found)

    def of_own(self, value: Any, is_read: bool = False, depth: int = 0) -> State:
        """What no code reads is sent only if it is plain data, since it might load MXNet."""
        if depth > _DEEPEST or (depth and issubclass(type(value), types.ModuleType)):
            return _UNKNOWN
        key = id(value), is_read
        if key not in self._known:
            self._known[key] = value, _UNKNOWN  # for a value that holds itself
            pickled = None
            with contextlib.suppress(Exception):  # such as a lock
                pickled = self._dumps(value) if is_read or _is_plain(value) else None
            attributes = self._parts(_attributes(value), False, depth) if _is_open(value) else None
            is_dict = issubclass(type(value), dict) and dict.__len__(value) <= _MOST_KEYS
            has_items = is_dict and _KEYS.issuperset(map(type, dict.keys(value)))
            items = self._parts(dict(dict.items(value)), is_read, depth) if has_items else None
            if is_dict and not has_items:
                attributes = None
            self._known[key] = value, State(_kind(value), pickled, attributes, items)
        return self._known[key][1]

    def _parts(self, parts: dict[Any, Any], is_read: bool, depth: int) -> dict[Any, State]:
        read = {key for key in parts if key in self._read or (is_read and callable(parts[key]))}
        states = {key: self.of_own(part, key in read, depth + 1) for key, part in parts.items()}
        lost = {key for key in read if states[key].kind and states[key].pickled is None}
        # A worker has to open its own connection, so it must not be told that it is open.
        flags = {name for names in self._assigned_together if names & lost for name in names}
        return {key: _UNKNOWN if key in flags else state for key, state in states.items()}


def _update(state: State, owner: Any) -> None:
    attributes = _attributes(owner)
    has_own_rules = issubclass(type(owner), (type, types.FunctionType))
    assign: Any = setattr if has_own_rules else object.__setattr__  # a config may be frozen
    for name, part in (state.attributes or {}).items():
        _merge(part, attributes.get(name, _ABSENT), functools.partial(assign, owner, name))
    if state.items is not None:
        for key in owner.keys() - state.items.keys():
            del owner[key]
        for key, part in state.items.items():
            _merge(part, dict.get(owner, key, _ABSENT), functools.partial(owner.__setitem__, key))


def _merge(state: State, own: Any, assign: Callable[[Any], None]) -> None:
    """An equal value stays, since other code may hold it or compare it by identity."""
    has_parts = state.attributes is not None or state.items is not None
    with contextlib.suppress(Exception):  # what cannot be rebuilt here stays as it was imported
        if has_parts and state.kind == _kind(own):
            _update(state, own)
        elif state.pickled is not None:
            value = pickling.loads(state.pickled)
            if own is _ABSENT or not _are_alike(value, own):
                assign(value)


def _are_alike(one: Any, other: Any) -> bool:
    try:
        first, second = (pickling.Pickler(True, apart=False).dumps(it) for it in (one, other))
    except Exception:
        return False
    return first == second


def _is_own_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_own(value.__globals__.get("__name__", ""))


def _is_open(value: Any) -> bool:
    """Whether its attributes are the user's, and not the insides of a library's object."""
    cls = value if issubclass(type(value), type) else type(value)
    if issubclass(cls, (enum.Enum, tuple, list, set, *_SCALARS)):
        return False
    is_namespace = issubclass(type(value), types.ModuleType) or _kind(value) in _NAMESPACES
    has_dict = cls is value or bool(cls.__dictoffset__)
    return is_namespace or _is_own_function(value) or (has_dict and is_own(cls.__module__))


def _is_plain(value: Any, depth: int = 0) -> bool:
    cls = type(value)
    if cls in (list, tuple, set, frozenset, dict):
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
    if type(value) is types.FunctionType:
        return {name: getattr(value, name) for name in _DEFAULTS}
    found = list(namespace(value).items())
    return {name: part for name, part in found if type(name) is str and not name.startswith("__")}


def _code_in(module: Any) -> Iterator[types.CodeType]:
    """That of its functions and methods."""
    for value in list(vars(module).values()):
        is_class = issubclass(type(value), type) and is_own(value.__module__)
        for part in vars(value).values() if is_class else [value]:
            wrapped = {staticmethod: "__func__", classmethod: "__func__", property: "fget"}
            function = getattr(part, wrapped[type(part)]) if type(part) in wrapped else part
            if _is_own_function(function):
                yield function.__code__


def _running_code() -> Iterator[types.CodeType]:
    """Only the stack holds the code of the script's top level."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None:
        if is_own(frame.f_globals.get("__name__", "")):
            yield frame.f_code
        frame = frame.f_back


@functools.lru_cache(maxsize=4096)
def _assigned_by(code: types.CodeType) -> frozenset[_Target]:
    """Without the attributes of `self`, which are no settings."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    targets = (
        _Target(str(before.argval) if each.opname == "STORE_ATTR" else "", each.argval)
        for before, each in zip(steps, steps[1:])
        if each.opname in ("STORE_GLOBAL", "STORE_ATTR")
    )
    return frozenset(target for target in targets if target.owner != "self")

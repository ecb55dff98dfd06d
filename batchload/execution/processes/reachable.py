"""Find the objects that the user's code holds or names, without running any of it."""

from __future__ import annotations

import argparse
import contextlib
import functools
import gc
import inspect
import itertools
import os
import sys
import types
from typing import Any, Iterable, Iterator, Mapping

from batchload.common.nesting import with_nested

CachedFunction: Any = type(functools.lru_cache()(len))

_MOST_OBJECTS = 20_000
_MOST_ITEMS = 100  # of one container, since a long one holds samples
_ATOMS = frozenset({int, float, str, bytes, bool, type(None)})
_FRAMEWORKS = ("batchload", "mxnet", "numba", "numpy")
# Windows keeps its compiled modules apart.
_STANDARD_LIBRARY = (
    os.path.join(os.path.dirname(os.__file__), ""),
    os.path.join(sys.base_prefix, "DLLs", ""),
)


def objects(roots: Iterable[Any]) -> list[Any]:
    """Nearest first, and in the same order in every process."""
    return [value for _, value in with_paths(roots)]


def with_paths(roots: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each object with the name that a message would give it, such as `Reader.files[0]`."""
    found = [("", root) for root in roots]
    seen = {id(root) for _, root in found}
    for path, value in found:  # which grows meanwhile
        with contextlib.suppress(Exception):  # the user's objects may raise anything
            for name, part in _parts(value, path) if len(found) < _MOST_OBJECTS else ():
                if type(part) not in _ATOMS and id(part) not in seen:
                    seen.add(id(part))
                    found.append((name, part))
    return found


def is_users(module: str) -> bool:
    """Whether the module is neither Python's, nor ours, nor of a framework that we build on."""
    is_framework = module.partition(".")[0] in (*_FRAMEWORKS, *sys.builtin_module_names)
    file = _file_of(module)
    is_standard = file.startswith(_STANDARD_LIBRARY) and not _is_installed(file)
    return module == "__main__" or not (is_framework or is_standard)


def is_own(module: str) -> bool:
    """Whether it is the script or of its project, and not of an installed package."""
    file = _file_of(module)
    return module == "__main__" or (bool(file) and not _is_installed(file) and is_users(module))


def keeps_settings(value: Any) -> bool:
    """Whether it is like `get_config()`: under `lru_cache`, without parameters, and called already.

    Any other cache holds what a worker has to make for itself, such as a connection.
    """
    if type(value) is not CachedFunction or not is_own(str(value.__module__)):
        return False
    if inspect.signature(value).parameters or not value.cache_info().currsize:
        return False
    cls = type(value())
    is_container = issubclass(cls, (dict, types.SimpleNamespace, argparse.Namespace))
    return is_container or is_own(cls.__module__)


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def _file_of(module: str) -> str:
    return str(namespace(sys.modules.get(module)).get("__file__") or "")


def namespace(value: Any) -> Mapping[str, Any]:
    """Like `vars(value)`, but without running the code of a lazy module or a proxy."""
    try:
        is_class = issubclass(type(value), type)
        found = vars(value) if is_class else object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return found if isinstance(found, (dict, types.MappingProxyType)) else {}


def _parts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    cls, is_class = type(value), issubclass(type(value), type)
    if cls is types.FunctionType:
        used = _used_by(value).items()
        yield from ((f"{name}, used by {value.__name__},", part) for name, part in used)
        return
    if issubclass(cls, (types.ModuleType, types.FrameType)):
        return
    if is_class and not is_users(value.__module__):
        return
    is_ours = str(cls.__module__).startswith("batchload.")
    for name, part in list(namespace(value).items()):
        yield "" if is_ours else f"{path or cls.__name__}.{name}", part
    if issubclass(cls, dict) or cls in (list, tuple):
        items = dict.items(value) if issubclass(cls, dict) else enumerate(value)
        for key, part in itertools.islice(items, _MOST_ITEMS):
            yield path and f"{path}[{key!r}]", part
        others = [cls]
    else:  # such as slots, or the object of a bound method
        others = value.__bases__ if is_class else [cls, *gc.get_referents(value)[:_MOST_ITEMS]]
    yield from ((path, part) for part in others)


def _used_by(function: types.FunctionType) -> dict[str, Any]:
    parts: dict[str, Any] = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    parts["a default"] = function.__defaults__, function.__kwdefaults__
    if not is_users(function.__module__ or ""):
        return parts
    names = dict.fromkeys(name for code in with_nested(function.__code__) for name in code.co_names)
    imported = [sys.modules[name] for name in names if name in sys.modules and is_own(name)]
    scopes, seen = [function.__globals__, *map(vars, imported)], set()
    for scope in scopes:  # which grows by the modules that it names
        for name in filter(scope.__contains__, names):
            if not issubclass(type(part := scope[name]), types.ModuleType):
                parts[name if name not in parts else f"{scope['__name__']}.{name}"] = part
            elif id(part) not in seen and is_users(part.__name__):
                seen.add(id(part))
                scopes.append(vars(part))
    return parts

"""Find the objects that the user's code holds or names, without running any of it."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import os
import sys
import types
from typing import Any, Iterable, Iterator, Mapping

_MOST_OBJECTS = 20_000
_MOST_ITEMS = 100  # of one container, since a long one holds samples
_ATOMS = frozenset({int, float, str, bytes, bool, type(None)})
_FRAMEWORKS = ("batchload", "mxnet", "numba", "numpy")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def objects(roots: Iterable[Any]) -> Iterator[Any]:
    """Nearest first, and in the same order in every process."""
    pending, seen = list(roots), set()
    for value in itertools.islice(pending, _MOST_OBJECTS):  # which grows meanwhile
        if id(value) not in seen:
            seen.add(id(value))
            yield value
            with contextlib.suppress(Exception):  # the user's objects may raise anything
                pending += [part for part in _parts(value) if type(part) not in _ATOMS]


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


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


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def _file_of(module: str) -> str:
    return str(namespace(sys.modules.get(module)).get("__file__") or "")


def namespace(value: Any) -> Mapping[str, Any]:
    """As `vars(value)`, but that would wake a lazy module or a proxy."""
    try:
        is_class = issubclass(type(value), type)
        found = vars(value) if is_class else object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return found if isinstance(found, (dict, types.MappingProxyType)) else {}


def _parts(value: Any) -> Iterable[Any]:
    cls = type(value)
    if cls is types.FunctionType:
        return _parts_of_function(value)
    if issubclass(cls, type):
        return [*vars(value).values(), *value.__bases__] if is_users(value.__module__) else ()
    if issubclass(cls, (types.ModuleType, types.FrameType)):
        return ()
    for container in (list, tuple, dict, set, frozenset):
        if issubclass(cls, container):
            items = dict.values(value) if container is dict else container.__iter__(value)
            return [*itertools.islice(items, _MOST_ITEMS), *namespace(value).values(), cls]
    if attributes := namespace(value).values():
        return [*attributes, cls, *gc.get_referents(value) * (cls is functools.partial)]
    return gc.get_referents(value)  # such as slots, or the object of a bound method


def _parts_of_function(function: types.FunctionType) -> list[Any]:
    parts = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    if not is_users(function.__module__ or ""):
        return parts
    names = dict.fromkeys(name for code in nested_code(function.__code__) for name in code.co_names)
    scopes, seen = [function.__globals__], set()
    for scope in scopes:  # which grows by the modules that it names
        for part in (scope[name] for name in names if name in scope):
            if not issubclass(type(part), types.ModuleType):
                parts.append(part)
            elif id(part) not in seen and is_users(part.__name__):
                seen.add(id(part))
                scopes.append(vars(part))
    return parts

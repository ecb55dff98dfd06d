"""Tell MXNet's and GluonCV's own code from what a program has patched in."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any

from batchload.bridge import patches

_LIBRARIES = ("mxnet", "gluoncv", "gluonnlp", "numpy", "random", "builtins")
_IMAGE_MODULES = ("mxnet.image.", "gluoncv.data.transforms.")
# What `F.image` can stand for in a `hybrid_forward`.
_IMAGE_OPERATORS = ("mxnet.ndarray.image", "mxnet.symbol.image", "mxnet.numpy_extension.image")


def is_foreign(function: Any) -> bool:
    """Whether it comes from outside the libraries, whatever `functools.wraps` made it look like."""
    if isinstance(function, types.MethodType):
        function = function.__func__
    is_python = isinstance(function, types.FunctionType)
    home = function.__globals__.get("__name__") if is_python else type(function).__module__
    return str(home).partition(".")[0] not in _LIBRARIES


def is_stock(owner: Any, *names: str) -> bool:
    """Whether these functions of a class or module are the ones that it came with."""
    return all(_is_own(patches.original(owner, name), name) for name in names)


def _is_own(function: Any, name: str) -> bool:
    is_named = isinstance(function, types.FunctionType) and function.__code__.co_name == name
    return is_named and not is_foreign(function)


def runs_as(value: Any, cls: type, *names: str) -> bool:
    """Whether these methods of `value` are the stock ones of `cls`, or absent from both."""
    own = getattr(value, "__dict__", ())
    for name in names:
        method = getattr(cls, name, None)
        if name in own or getattr(type(value), name, None) is not method:
            return False
        if method is not None and not _is_own(patches.original(cls, name), name):
            return False
    return True


def calls_only_stock(function: Any) -> bool:
    return not any(is_foreign(patches.original(*callee)) for callee in callees(function))


@functools.lru_cache(maxsize=256)
def callees(function: Any) -> list[tuple[types.ModuleType, str]]:
    """The module and name of each function that a stock one may call, also via image helpers."""
    if not isinstance(function, types.FunctionType) or is_foreign(function):
        return []
    code, scope = function.__code__, function.__globals__
    homes = [sys.modules.get(scope["__name__"]), *map(scope.get, code.co_names)]
    if "F" in code.co_varnames:
        homes += map(sys.modules.get, _IMAGE_OPERATORS)
    found = []
    for home in (home for home in homes if isinstance(home, types.ModuleType)):
        for name in code.co_names:
            callee = patches.original(home, name) if name in vars(home) else None
            if callable(callee) and not isinstance(callee, type):
                found.append((home, name))
                if str(getattr(callee, "__module__", "")).startswith(_IMAGE_MODULES):
                    found += callees(callee) if callee is not function else []
    return list(dict.fromkeys(found))

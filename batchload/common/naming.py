"""How messages and `explain()` refer to the user's code."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
import sysconfig
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.normcase(sysconfig.get_path("stdlib") + os.sep)
_INSTALLED = re.compile(r".*(?:site|dist)-packages[/\\]")
_LIBRARIES = {"mxnet": "Gluon", "gluoncv": "GluonCV", "gluonnlp": "GluonNLP"}


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    if inspect.ismethod(function):
        cls = type(function.__self__)
        return f"{getattr(cls, '_shown_as', cls.__name__)}.{function.__name__}"
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def location_of(function: Any) -> str:
    """`file:line` of the code that a call runs, or nothing if that is ours or not Python."""
    code = _code_of(function)
    if code is None or code.co_filename.startswith(_PACKAGE):
        return ""
    return f"{file_name(code.co_filename)}:{code.co_firstlineno}"


def library_of(function: Any) -> str:
    """The installed package whose code a call runs, or nothing if the user can edit that."""
    path = getattr(_code_of(function), "co_filename", "")
    if path.startswith(_PACKAGE):
        return "batchload"
    package = re.split(r"[/\\.]", _INSTALLED.sub("", path))[0] if _INSTALLED.match(path) else ""
    return _LIBRARIES.get(package, package)


def is_library_file(path: str) -> bool:
    is_standard = os.path.normcase(path).startswith((_STANDARD, "<frozen "))
    return is_standard or path.startswith(_PACKAGE) or bool(_INSTALLED.match(path))


def file_name(path: str) -> str:
    """As a reader knows it: a notebook runs each cell from a temporary file."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    describe = getattr(getattr(shell, "compile", None), "format_code_name", None)
    cell = describe(path) if describe else None
    return " ".join(cell) if cell else _INSTALLED.sub("", path)


def _code_of(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    candidates = [function] + [
        getattr(type(function), name, None) for name in ("hybrid_forward", "forward", "__call__")
    ]
    return next(filter(inspect.iscode, (getattr(it, "__code__", None) for it in candidates)), None)

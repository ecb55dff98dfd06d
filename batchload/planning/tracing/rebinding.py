"""A twin of a function, with the same code and none of its surroundings."""

from __future__ import annotations

import builtins
import dis
import functools
import types
from typing import Any, Callable

from batchload.planning.tracing.trace import Trace, subject_of

MISSING = object()

# These reach their arguments through special methods only, which stand-ins answer themselves.
_HARMLESS_BUILTINS = frozenset(
    "abs all any bool dict divmod enumerate len list map max min pow range reversed round slice "
    "sorted str sum tuple zip AssertionError Exception TypeError ValueError".split()
)
_FORBIDDEN = {
    "STORE_GLOBAL": "has a side effect: it assigns the global {}",
    "DELETE_GLOBAL": "has a side effect: it deletes the global {}",
    "IMPORT_NAME": "imports {}",
    "LOAD_BUILD_CLASS": "defines a class",
    "MATCH_CLASS": "matches on a type",
    "MATCH_SEQUENCE": "matches on a type",
    "MATCH_MAPPING": "matches on a type",
    "PRINT_EXPR": "prints",
}
# Ways from a harmless object to a frame or a file.
_FORBIDDEN_ATTRIBUTES = ("gi_", "cr_", "ag_", "tb_", "tofile", "dump")


def rebound(
    function: types.FunctionType, trace: Trace, wrap: Callable[..., Any]
) -> Callable[..., Any]:
    """`function` with every global, cell and default passed through `wrap`, and guarded."""
    code, defaults = function.__code__, function.__defaults__
    offence = _offence(code)
    if offence:
        trace.refuse(offence)
    trace.guards.append(lambda: function.__code__ is code and function.__defaults__ is defaults)
    cells = tuple(
        _cell(cell, name, trace, wrap)
        for cell, name in zip(function.__closure__ or (), code.co_freevars)
    )
    twin = types.FunctionType(
        code, _Globals(function.__globals__, trace, wrap), None, wrap(defaults), cells
    )
    twin.__kwdefaults__ = (
        dict(wrap(function.__kwdefaults__).items()) if function.__kwdefaults__ else None
    )
    return twin


def names_used(code: types.CodeType) -> set[str]:
    inner = (names_used(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*inner)


class _Globals(dict):  # type: ignore[type-arg]
    """Python looks a global up through `__missing__` where its globals are no plain dict."""

    def __init__(self, real: dict[str, Any], trace: Trace, wrap: Callable[..., Any]) -> None:
        super().__init__(__builtins__={}, __trace__=None)
        self._real, self._trace, self._wrap = real, trace, wrap

    def __missing__(self, name: str) -> Any:
        real = self._real
        value = real.get(name, MISSING)
        self._trace.guards.append(lambda: real.get(name, MISSING) is value)
        if value is not MISSING:
            self[name] = self._wrap(value, name)
        elif name == "isinstance":
            self[name] = _is_instance
        elif name in _HARMLESS_BUILTINS:
            self[name] = getattr(builtins, name)
        elif hasattr(builtins, name):
            self[name] = self._wrap(getattr(builtins, name), name)
        else:
            self._trace.refuse(
                f"uses {name}, which is not defined yet", "define it before the loader"
            )
        return self[name]


def _is_instance(value: Any, classes: Any) -> bool:
    def unwrapped(item: Any) -> Any:
        subject = subject_of(item)
        return item if subject is None else subject.example()

    if type(classes) is tuple:
        return any(_is_instance(value, cls) for cls in classes)
    return isinstance(unwrapped(value), unwrapped(classes))


def _cell(cell: Any, name: str, trace: Trace, wrap: Callable[..., Any]) -> Any:
    def contents() -> Any:
        try:
            return cell.cell_contents
        except ValueError:
            return MISSING

    value = contents()
    trace.guards.append(lambda: contents() is value)
    return types.CellType() if value is MISSING else types.CellType(wrap(value, name))


@functools.lru_cache(maxsize=256)
def _offence(code: types.CodeType, captured: frozenset[str] | None = None) -> str:
    """What the code could do without asking a stand-in, on any of its paths."""
    captured = frozenset(code.co_freevars) if captured is None else captured
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation in _FORBIDDEN:
            return _FORBIDDEN[operation].format(name)
        if operation in ("STORE_DEREF", "DELETE_DEREF") and name in captured:
            return f"has a side effect: it assigns the nonlocal {name}"
        if operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL") and "__" in name:
            return f"uses {name}"
        if operation in ("LOAD_ATTR", "LOAD_METHOD") and name.startswith(_FORBIDDEN_ATTRIBUTES):
            return f"uses .{name}"
    inner = (
        _offence(const, captured) for const in code.co_consts if isinstance(const, types.CodeType)
    )
    return next(filter(None, inner), "")

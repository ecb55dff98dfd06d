"""Copy a function, so that its globals, closure cells and defaults are proxies."""

from __future__ import annotations

import builtins
import sys
import types
from typing import Any, Callable, Dict

from batchload.capture.bytecode import findings_in
from batchload.capture.trace import TRACED_GLOBALS, Trace, subject_of
from batchload.capture.values import ProxyMaker
from batchload.steps.guards import MISSING

# These reach their arguments through special methods only, which proxies intercept.
_HARMLESS = frozenset(
    id(getattr(builtins, name))
    for name in "abs all any bool dict divmod enumerate len list map max min pow range reversed "
    "round slice sorted str sum tuple zip AssertionError Exception TypeError ValueError".split()
)


def is_harmless(value: Any) -> bool:
    return id(value) in _HARMLESS


def rebound(function: types.FunctionType, trace: Trace, wrap: ProxyMaker) -> Callable[..., Any]:
    """`function` with every global, cell and default passed through `wrap`, and guarded."""
    names = "__code__", "__defaults__", "__kwdefaults__"
    code, defaults, named = (trace.guards.attribute(function, name) for name in names)
    found = findings_in(code)
    if found.violation is not None:
        line, reason, advice = found.violation
        trace.refuse(reason, advice, code=code, line=line)
    trace.tests_identity |= found.tests_identity
    cells = tuple(
        _cell(cell, name, trace, wrap)
        for cell, name in zip(function.__closure__ or (), code.co_freevars)
    )
    defaults = defaults and tuple(map(wrap, defaults))
    copy = types.FunctionType(
        code, _Globals(function.__globals__, trace, wrap), None, defaults, cells
    )
    copy.__kwdefaults__ = None if named is None else dict(wrap(named).items())
    return copy


def implied_by_super() -> tuple[Any, Any]:
    """The class and the instance that a bare `super()` means in the traced method that runs."""
    frame: Any = sys._getframe()
    while TRACED_GLOBALS not in frame.f_globals:
        frame = frame.f_back
    return frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]


def contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class _Globals(Dict[str, Any]):
    """Python looks a global up through `__missing__` where its globals are no plain dict."""

    def __init__(self, real: dict[str, Any], trace: Trace, wrap: ProxyMaker) -> None:
        super().__init__({"__builtins__": {}, TRACED_GLOBALS: None})
        self._real, self._trace, self._wrap = real, trace, wrap

    def __missing__(self, name: str) -> Any:
        value = self._trace.guards.same(self._real.get, name, MISSING)
        if value is MISSING:
            value = self._trace.guards.same(vars(builtins).get, name, MISSING)
        if value is MISSING:
            advice = "define it before the loader"
            self._trace.refuse(
                f"uses {name}, which is not defined yet", advice, for_any_input=False
            )
        self[name] = _is_instance if value is isinstance else self._wrap(value, name)
        return self[name]


def _is_instance(value: Any, classes: Any) -> bool:
    def unwrapped(item: Any) -> Any:
        subject = subject_of(item)
        return item if subject is None else subject.example()

    if type(classes) is tuple:
        return any(_is_instance(value, cls) for cls in classes)
    return isinstance(unwrapped(value), unwrapped(classes))


def _cell(cell: Any, name: str, trace: Trace, wrap: ProxyMaker) -> Any:
    if contents(cell) is MISSING:
        trace.guards.same(contents, cell)
        return types.CellType()
    return types.CellType(wrap(trace.guards.attribute(cell, "cell_contents"), name))

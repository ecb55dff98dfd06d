"""The state of one trace, and the proxies that traced code gets in place of real objects.

A `Proxy` forwards everything that is done with it to its `Subject`, which records or refuses it.
"""

from __future__ import annotations

import sys
import traceback
from typing import Any, Callable, NoReturn

import numpy as np

from batchload.common.naming import file_name, is_library_file
from batchload.steps.guards import MISSING, Guards
from batchload.steps.inputs import Inputs

NO_SIDE_EFFECT = "take that out of the transform"
TRACED_GLOBALS = "__traced__"  # a key that marks the globals of traced code

_PLAIN = (int, float, bool, complex, str, bytes, range, type(None), type(Ellipsis))


class TraceError(BaseException):
    """The code cannot be traced. As a `BaseException`, it passes the user's `except Exception`."""

    def __init__(self, text: str, for_any_input: bool) -> None:
        super().__init__(text)
        self.for_any_input = for_any_input  # it would happen on any sample, not just on this kind


class Trace:
    """One run of the user's code on proxies."""

    def __init__(self, inputs: Inputs, keeps_exact: bool = False) -> None:
        self.inputs = inputs
        self.keeps_exact = keeps_exact  # whether floats must be MXNet's to the last bit
        self.subjects: list[Subject] = []
        self.guards = Guards()  # of the stage that is being traced
        self.error: TraceError | None = None  # kept, since a bare `except` could swallow it
        self.skips_check = False  # whether the calls cannot be compared, as where they draw
        self.needs_check = False  # whether anything but batchload's own transforms ran
        self.tests_identity = False  # whether `is None` may have been asked of a field
        self.entered: dict[Any, str] = {}  # by code: what the caller of that function called it
        self.reader: Callable[..., Any] | None = None  # set while a `__getitem__` runs

    def refuse(
        self,
        reason: str,
        advice: str = "",
        for_any_input: bool = True,
        code: Any = None,
        line: int = 0,
    ) -> NoReturn:
        """End the trace. Only the first reason is kept. `code` is for one that has not started."""
        if self.error is None:
            text = "; ".join(filter(None, (reason, advice)))
            self.error = TraceError(self._located(text, code, line), for_any_input)
        raise self.error

    def attempt(self, action: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `action`, and end the trace if it raises.

        Otherwise traced code could catch an error that the real objects would not have raised.
        """
        try:
            return action(*args, **kwargs)
        except Exception:
            reason = "needs the sample's real values"
        self.refuse(reason, for_any_input=False)

    def read(self, subject: Subject, operator: str, args: tuple[Any, ...]) -> Any:
        """The result of an operator or an `.attribute` that reads the dataset, or `MISSING`."""
        return self.attempt(self.reader, subject, operator, args) if self.reader else MISSING

    def _located(self, text: str, code: Any, line: int) -> str:
        """Prefix `text` with the user's innermost line, since a library's line would not help."""
        frames = traceback.walk_stack(sys._getframe())
        places = [(it.f_code, at) for it, at in frames if TRACED_GLOBALS in it.f_globals]
        for each, at in [(code, line)] * bool(code) + places:
            if not is_library_file(each.co_filename):
                return f"{file_name(each.co_filename)}:{at}: {text}"
            if each in self.entered:
                text = f"calls {self.entered[each]}, which has no batched equal"
        return text


class Subject:
    """The object behind a proxy. Whatever a subclass does not allow ends the trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.proxy = Proxy(self)
        trace.subjects.append(self)

    def attribute(self, name: str) -> Any:
        raise NotImplementedError

    def operate(self, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        """Answer the special method `__<operator>__`."""
        raise NotImplementedError

    def example(self) -> Any:
        """A real object of the same type, for `isinstance`."""
        raise NotImplementedError

    def constant(self) -> Any:
        """The real value, or a private copy of it, to pass to an allowed function."""
        raise NotImplementedError


class UnknownSize(Subject):
    """A size that differs between samples. It can be passed around, and not used."""

    def _refuse(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        advice = "resize or crop them first"
        self.trace.refuse(
            "uses the size of samples whose sizes differ", advice, for_any_input=False
        )

    attribute = operate = example = constant = _refuse


class Proxy:
    """Forwards to its subject. Traced code cannot reach that, since it may use no `__` names."""

    __slots__ = ("__subject__",)
    __subject__: Subject
    __array_ufunc__ = None  # makes NumPy scalars call our reflected operators

    def __init__(self, subject: Subject) -> None:
        object.__setattr__(self, "__subject__", subject)

    def __getattr__(self, name: str) -> Any:
        subject = self.__subject__
        read = subject.trace.read(subject, f".{name}", ())
        return subject.trace.attempt(subject.attribute, name) if read is MISSING else read


ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_OTHERS = (
    "call getitem setitem delitem setattr delattr len iter contains reversed next enter exit "
    "bool int float index complex round trunc hash str repr format bytes neg pos abs invert "
    "eq ne lt le gt ge and or xor lshift rshift matmul"
)


def _forwarder(operator: str) -> Callable[..., Any]:
    def forward(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        subject = self.__subject__
        if (read := subject.trace.read(subject, operator, args)) is not MISSING:
            return read
        return subject.trace.attempt(subject.operate, operator, *args, **kwargs)

    return forward


for _name in [form + name for name in ARITHMETIC for form in ("", "r", "i")] + _OTHERS.split():
    setattr(Proxy, f"__{_name}__", _forwarder(_name))


def subject_of(value: Any) -> Subject | None:
    return value.__subject__ if type(value) is Proxy else None


def is_plain(value: Any) -> bool:
    """Whether it is immutable and refers to no other object, so that it needs no proxy."""
    cls = type(value)
    return cls in _PLAIN or (issubclass(cls, (np.number, np.bool_)) and cls.__module__ == "numpy")


def real(trace: Trace, value: Any) -> Any:
    """The value with constants in place of proxies. Nothing can change it later."""
    subject = subject_of(value)
    if subject is not None:
        return subject.constant()
    if type(value) in (tuple, list):
        return type(value)(real(trace, item) for item in value)
    if type(value) is slice:
        return slice(*real(trace, (value.start, value.stop, value.step)))
    if not is_plain(value) and value is not bool:
        trace.refuse(f"passes {type(value).__name__} to a library function")
    return value

"""Carry an exception from a worker to its loader."""

from __future__ import annotations

import contextlib
import traceback
from typing import Any, NamedTuple

from batchload.common.errors import add_cause
from batchload.execution.processes import pickling


class PackedError(NamedTuple):
    """An exception as several pickles, and as text in case none of those can be loaded."""

    pickles: list[bytes]
    name: str
    text: str
    stack: str

    @classmethod
    def of(cls, error: BaseException) -> PackedError:
        kind, text, pickles = type(error), _text(error), []
        # The bare forms skip a constructor whose arguments are not the exception's `args`.
        for form in (error, _Bare(kind, error.args, vars(error)), _Bare(kind, (text,), {})):
            with contextlib.suppress(Exception):
                pickles.append(pickling.Pickler(by_value=False, apart=False).dumps(form))
        stack = "".join(traceback.format_exception(kind, error, error.__traceback__))
        return cls(pickles, kind.__name__, text, stack)

    def unpacked(self) -> Exception:
        candidates = []
        for data in self.pickles:
            with contextlib.suppress(Exception):
                candidate = pickling.loads(data)
                if isinstance(candidate, Exception) and type(candidate).__name__ == self.name:
                    candidates.append(candidate)
        # The text may rightly differ, as it does where it holds an object's address.
        candidates.sort(key=lambda candidate: _text(candidate) != self.text)
        error = next(iter(candidates), RuntimeError(f"a worker raised {self.name}: {self.text}"))
        add_cause(error, f"in a worker process:\n{self.stack}")
        return error


class _Bare(NamedTuple):
    kind: Any
    args: tuple[Any, ...]
    attributes: dict[str, Any]

    def __reduce__(self) -> Any:
        return _revive, tuple(self)


def _revive(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error = builtin.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ failed)"

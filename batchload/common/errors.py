"""Errors that name their sample."""

from __future__ import annotations

from typing import Any, Sequence

from batchload.common.stored import stored
from batchload.common.text import escaped


@stored
class InputError(ValueError, TypeError):
    """An argument, or a sample's layout, size or dtype, that cannot be used."""


class RowProblem(Exception):
    """A fault in one row of a batch, found by code that does not know which sample that is.

    Whoever runs the step turns it into ``error_type("sample 4711 " + text)``.
    """

    def __init__(self, row: int, text: str, error_type: type[Exception] = ValueError) -> None:
        super().__init__(row, text, error_type)
        self.row = row
        self.text = text
        self.error_type = error_type

    def in_field(self, key: object) -> RowProblem:
        return RowProblem(self.row, f"in field {key!r} {self.text}", self.error_type)


class Origin(Exception):
    """Says where an exception came from, as its cause, when its own message cannot."""


def with_origin(error: Exception, origin: str) -> Exception:
    """The user's exception, of the same type, now saying where it was raised."""
    origin = escaped(origin)  # it may hold a file's name
    if isinstance(error, StopIteration):
        # Passed on, it would end the epoch early and in silence.
        replacement = RuntimeError(f"StopIteration was raised ({origin})")
        replacement.__cause__ = error
        return replacement
    if isinstance(error, OSError) and isinstance(error.strerror, str):
        error.strerror += f" ({origin})"  # its message is made of this, and not of its args
        return error
    message = str(error)
    if message.endswith(f"({origin})"):
        return error
    if error.args in ((), (message,)):
        original, error.args = error.args, (f"{message} ({origin})".lstrip(),)
        if origin in str(error):
            return error
        error.args = original
    add_cause(error, origin)
    return error


def add_cause(error: BaseException, text: str) -> None:
    """Show `text` in the traceback of `error`, and keep what was chained to it."""
    origin = Origin(text)
    origin.__cause__ = error.__cause__ or (
        None if error.__suppress_context__ else error.__context__
    )
    error.__cause__ = origin


def shape_text(shape: Sequence[Any]) -> str:
    """A shape for people: 32×32×3, with ? for a size that differs between samples."""
    sizes = (str(size) if getattr(size, "ndim", 0) == 0 else "?" for size in shape)
    return "×".join(sizes) or "a scalar"

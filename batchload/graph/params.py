"""Numbers that differ between samples: draws, sizes, and what is computed from those.

A `Param` holds an ordinary NumPy function, which is run for each batch. It is also run once when
the graph is built, on a trial sample. Whatever does not come out as an array then is the same for
all samples, and stays a plain number in the graph.
"""

from __future__ import annotations

import operator
from typing import Any, Callable, Iterator, NoReturn, Union

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from batchload.sampling.draws import Draws
from batchload.sampling.task import Task

TRIAL_TASK = Task([0], range(1), key=0)


class Param(NDArrayOperatorsMixin):
    """`function(*args)`, with a row for each sample. Without a function, a batch supplies it."""

    __slots__ = ("args", "example", "function", "is_supplied", "stream")
    __hash__ = object.__hash__
    ndim = 1

    def __init__(
        self,
        example: Any,
        function: Callable[..., Any] | None = None,
        args: tuple[Any, ...] = (),
        stream: tuple[int, int] | None = None,
    ) -> None:
        self.example = example
        self.function = function
        self.args = args
        self.stream = stream  # its number and offset, if `function` takes a `Draws` first
        # Whether it depends on more than the draws, and so cannot be computed ahead.
        self.is_supplied: bool = function is None or any(
            param.is_supplied for param in params_in(args)
        )

    def __array_ufunc__(self, ufunc: Any, method: Any, *args: Any, **options: Any) -> Any:
        return compute(ufunc, *args) if method == "__call__" and not options else NotImplemented

    def __bool__(self) -> NoReturn:
        raise TypeError("a number that differs between samples has no truth value")


Number = Union[int, Param]


def compute(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`: now if no argument holds a `Param`, and otherwise for each batch."""
    if next(params_in(args), None) is None:
        return function(*args)
    return unpacked(Param(function(*examples(args)), function, args))


def unpacked(param: Param) -> Any:
    """The result in the form that its function gives it, with a `Param` for each array."""
    example = param.example
    if not isinstance(example, tuple):
        return param if isinstance(example, np.ndarray) else example
    parts = [Param(part, operator.itemgetter(at), (param,)) for at, part in enumerate(example)]
    return _like(example, map(unpacked, parts))


def params_in(value: object) -> Iterator[Param]:
    if isinstance(value, Param):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from params_in(part)


def examples(value: Any) -> Any:
    """The value as it is for the trial sample."""
    if isinstance(value, tuple):
        return _like(value, map(examples, value))
    return value.example if isinstance(value, Param) else value


class Evaluation:
    """The numbers of one batch. Each `Param` is computed once."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.ahead: Evaluation | None = None  # for this batch and the next ones
        self._known: dict[int, Any] = {}

    def supply(self, param: Param, value: object) -> None:
        self._known[id(param)] = value

    def of(self, value: Any) -> Any:
        """The value, with numbers in the place of each `Param` in it."""
        if isinstance(value, tuple):
            parts = [self.of(part) if isinstance(part, (tuple, Param)) else part for part in value]
            return tuple.__new__(type(value), parts)
        if not isinstance(value, Param):
            return value
        if id(value) not in self._known and value.function is not None:
            rng = [Draws(self.task, *value.stream)] if value.stream else []
            self._known[id(value)] = value.function(*rng, *map(self.of, value.args))
        return self._known[id(value)]


def _like(model: tuple[Any, ...], parts: Iterator[Any]) -> Any:
    return tuple.__new__(type(model), parts)

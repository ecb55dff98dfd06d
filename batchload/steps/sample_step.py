"""Run the user's per-sample code as it is written."""

from __future__ import annotations

import enum
from time import perf_counter
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.common.errors import RowProblem
from batchload.common.naming import name_of
from batchload.steps import samples, trees
from batchload.steps.base import ExplainRow, Runs, Step
from batchload.steps.batch import Batch
from batchload.steps.columns import Items
from batchload.steps.user_code import identity, per_sample_line


class Passing(enum.Enum):
    """How a per-sample function receives a sample that is a tuple."""

    WHOLE = enum.auto()  # as one argument
    SPREAD = enum.auto()  # an argument for each field: `transform`
    FIRST = enum.auto()  # the first field alone: `transform_first`


IN_TURN = "takes each sample in turn with"
_WHOLE, _FIRST = Passing.WHOLE, Passing.FIRST  # looking a member up is slow, once for each sample
_PLAIN = (np.ndarray, np.generic, int, float, str, bytes, type(None))


class Packed(NamedTuple):
    """Wraps a tuple on its way from one member of a `Compose` to the next."""

    value: tuple[Any, ...]


class SampleCall(NamedTuple):
    """A function that the user attached to each sample."""

    function: Callable[..., Any]
    passing: Passing
    stream: int
    feeds_next: bool = False  # its result is the single argument of the next call
    reason: str = ""  # why it is not batched, and what to change
    is_recognised: bool = False  # a transform that can emit operations

    @property
    def label(self) -> str:
        return name_of(self.function)

    def apply(self, sample: Any) -> Any:
        if self.passing is _WHOLE or not isinstance(sample, tuple):
            result = self.function(sample)
        elif type(sample) is Packed:
            result = self.function(sample.value)
        elif self.passing is _FIRST and len(sample) > 1:
            return (self.function(sample[0]), *sample[1:])
        else:
            result = self.function(*sample)
        return Packed(result) if self.feeds_next and isinstance(result, tuple) else result


class SampleStep(Step):
    """Each sample passes every call, exactly once, before the next one starts.

    With `snapshots`, each result is copied at once. That is for a next step that was written per
    sample too: the user's code may then reuse a buffer, which Gluon would have finished reading.
    """

    runs = Runs.IN_WORKER

    def __init__(self, calls: Sequence[SampleCall], snapshots: bool = False) -> None:
        self.calls = tuple(calls)
        self.snapshots = snapshots
        self.stream = calls[0].stream
        self.label = " + ".join(call.label for call in calls)
        # For batchload's transforms, which would take a clip for a batch.
        self._clip_checks = [getattr(call.function, "_require_no_clip", None) for call in calls]
        self.signature = (
            snapshots,
            *(
                (identity(call.function), call.passing, call.stream, call.feeds_next)
                for call in calls
            ),
        )

    def run(self, batch: Batch) -> None:
        handout = samples.Handout(batch, lambda image: image.decode(), None)
        results = self.results(batch, handout, lambda row: self.calls, [0.0] * len(self.calls))
        self.settle(batch, list(map(samples.copied, results) if self.snapshots else results))

    def results(
        self,
        batch: Batch,
        handout: samples.Handout,
        calls_for: Callable[[int], Sequence[SampleCall]],
        seconds: list[float],
    ) -> Iterator[Any]:
        """What each row becomes, or None if it is skipped. Each call adds to its `seconds`."""
        for row, sample in enumerate(handout):
            if batch.failures and batch.task.positions[row] in batch.failures:
                yield None
                continue
            try:
                for at, call in enumerate(calls_for(row)):
                    if check := self._clip_checks[at]:
                        check(sample[0] if isinstance(sample, tuple) and sample else sample)
                    start = perf_counter()
                    sample = call.apply(sample)
                    seconds[at] += perf_counter() - start
            except RowProblem as problem:  # a mistake in the pipeline, so it is never skipped
                raise RowProblem(row, problem.text, problem.error_type) from None
            except Exception as error:
                batch.fail(row, error, _culprit(self.calls[at], sample, error))
                sample = None
            yield samples.copied(sample) if handout.has_large_copies else sample

    def settle(
        self, batch: Batch, results: list[Any], is_lazy: Callable[[Any], Any] | None = None
    ) -> None:
        """Make the results the batch's data.

        An operator's error comes at the first wait, and only here is its sample still known.
        """
        found = [(row, it) for row, it in _ndarrays(results) if not (is_lazy and is_lazy(it))]
        for at, error in arrays.failures([array for _, array in found]) if found else ():
            batch.fail(found[at][0], error, self.label)
        batch.data, batch.is_borrowed = Items(results), False
        batch.drop_failed()

    def lines(self) -> list[ExplainRow]:
        return [per_sample_line(call.function, call.reason) for call in self.calls]


def in_turn_with(other: str) -> str:
    """The reason for a call that could be batched by itself."""
    return f"{IN_TURN} {other}, as under Gluon, since they may share a value"


def _ndarrays(results: list[Any]) -> Iterator[tuple[int, Any]]:
    """Every MXNet array, with its row. It goes by whole fields where it can."""
    is_table = set(map(type, results)) == {tuple} and len(set(map(len, results))) == 1
    for field in zip(*results) if is_table else [results]:
        types = set(map(type, field))
        if len(types) == 1 and arrays.is_mxnet(field[0]):
            yield from enumerate(field)
        elif not all(issubclass(cls, _PLAIN) for cls in types):
            for row, part in enumerate(field):
                yield from ((row, it) for it in trees.leaves(part) if arrays.is_mxnet(it))


def _culprit(call: SampleCall, sample: Any, error: Exception) -> str:
    name = call.label
    is_spread = call.passing is Passing.SPREAD and isinstance(sample, tuple) and len(sample) > 1
    is_stock = type(call.function).__module__.startswith("mxnet.")
    if is_spread and (is_stock or (isinstance(error, TypeError) and "positional" in str(error))):
        fix = "attach a transform of the image alone with dataset.transform_first"
        return f"{name}, which got all {len(sample)} fields as arguments; {fix}"
    return name

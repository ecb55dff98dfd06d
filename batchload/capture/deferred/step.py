"""The two steps of deferring: the user's code, which leaves expressions, and their computation."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from typing import TYPE_CHECKING, Any, Iterable, Sequence

import numpy as np

from batchload.bridge import arrays, operators, patches
from batchload.capture.deferred import lazy_images
from batchload.capture.deferred.columns import DeferredBatch, Fields, LazyColumn
from batchload.capture.deferred.evaluate import evaluate, is_approximate
from batchload.capture.deferred.habit import Habit
from batchload.capture.deferred.report import DeferStats
from batchload.capture.deferred.session import Session, suspended
from batchload.graph.expr import exprs_in
from batchload.sampling.task import Task
from batchload.sources.getitems import GetItemsStep
from batchload.sources.photo_reader import PhotoReader
from batchload.steps import samples, trees
from batchload.steps.base import ExplainRow, Runs, Step, run_step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items
from batchload.steps.sample_step import Passing, SampleCall, SampleStep

if TYPE_CHECKING:
    from batchload.steps.graph_step import GraphStep  # it loads Numba

_BATCHES_BETWEEN_STATS = 1024  # looking up the user's lines makes a batch three times as slow
_LARGEST_WAITING, _MOST_WAITING = 2 << 20, 32 << 20  # bytes of one sample, and of all
_LARGEST_SENT, _WORTH_SHRINKING = 256 << 10, 4  # bytes of one sample, and times its result


class Compute(Step):
    """Turns expressions into arrays, and runs `tail`: the recognised transforms that follow."""

    signature = ()

    def __init__(self, reader: PhotoReader, tail: GraphStep | None, keeps_exact: bool) -> None:
        self.reader, self.tail, self._keeps_exact = reader, tail, keeps_exact
        self.kernels_follow = tail is not None  # which decode only the part that they need
        self.label = tail.label if tail else "deferred calls"
        self._stats: DeferStats | None = None
        self.call_seconds: list[float] = []  # of the user's calls, in the latest batch

    def run(self, batch: Batch) -> None:
        deferred = batch.data
        assert isinstance(deferred, DeferredBatch)
        batch.data = deferred.data
        if not deferred.is_finished:
            self.finish(batch)
        self._stats = deferred.stats or self._stats
        self.call_seconds = deferred.seconds

    def finish(self, batch: Batch) -> None:
        first = next(trees.leaves(batch.data), None)
        batch.data = trees.map_columns(batch.data, lambda it: self._computed(it, it is first))
        if self.tail is not None:
            run_step(self.tail, batch)

    def lines(self) -> list[ExplainRow]:
        rows = self._stats.rows() if self._stats else []
        return rows + self.reader.lines() + (self.tail.lines() if self.tail else [])

    def fallbacks(self) -> Sequence[Step]:
        return self.tail.fallbacks() if self.tail else ()

    def _computed(self, column: Column, is_first: bool) -> Column:
        if not isinstance(column, LazyColumn):
            return column
        is_in_worker = self.runs is Runs.IN_WORKER and not self.reader.is_in_loader
        if is_in_worker or (self._keeps_exact and any(map(is_approximate, column.exprs))):
            return Items(list(map(evaluate, column.exprs)), column.library)
        from batchload.capture.deferred.compute import computed  # here, since it loads Numba

        return computed(column, self.reader, is_first and self.kernels_follow)


class DeferredStep(SampleStep):
    """Runs per-sample Python as written, on lazy arrays. `compute` must be the next step."""

    def __init__(self, calls: Sequence[SampleCall], compute: Compute, snapshots: bool) -> None:
        super().__init__(calls, snapshots)
        self._reader = compute.reader
        self._compute_in_parts: Compute | None = compute if compute.tail else None
        self._transform_calls: dict[int, Any] = {}  # by stream
        self._has_recognised = any(call.is_recognised for call in calls)
        self._batches = 0
        self._calls_pillow, self._defers_on_samples = Habit(), Habit()
        self._makes_blocks = False
        self._tail_shrinks: bool | None = None  # a worker's first large sample decides

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker does not get the tail, which would load Numba and MXNet."""
        return {**vars(self), "_compute_in_parts": None, "_transform_calls": {}}

    def run(self, batch: Batch) -> None:
        patches.closing_scopes(self._record, batch)

    def tail_stages(self) -> tuple[Any, ...]:
        tail = self._compute_in_parts and self._compute_in_parts.tail
        return tuple(tail.stages) if tail else ()

    def forget_tail(self) -> None:
        self._compute_in_parts = None

    def for_caller(self) -> Step | None:
        from batchload.capture.deferred.in_caller import InCaller  # here, since it loads MXNet

        return InCaller.of(self)

    def _record(self, batch: Batch) -> None:
        seconds = [0.0] * len(self.calls)
        session = Session(self._reader, self._batches % _BATCHES_BETWEEN_STATS == 0)
        self._batches += 1
        if self._calls_pillow.is_worth_trying or self._reader.shared:
            lazy_images.begin(session)
        if "mxnet" in sys.modules and operators.go_through_ctypes():
            # Only here, since a worker loads MXNet only if the user's code has.
            from batchload.bridge import interception
            from batchload.capture.deferred import hooks, lazy_fields

            blocks = interception.blocks_named()
            hooks.begin(session, self._makes_blocks)
            is_finished = self._run_in_parts(batch, lazy_fields.LazyFields(session), seconds)
            self._makes_blocks = interception.blocks_named() > blocks
        else:
            is_finished = self._run_in_parts(batch, Fields(), seconds)
        self._calls_pillow.note(session.uses_pillow)
        self._defers_on_samples.note(session.lazy_samples > session.wasted_samples)
        stats = DeferStats(session.deferred_lines, session.forcing_lines)
        batch.data = DeferredBatch(batch.data, seconds, stats if session.looks_up_lines else None)
        batch.data.is_finished = is_finished

    def _run_in_parts(self, batch: Batch, fields: Fields, seconds: list[float]) -> bool:
        """Run the calls on every sample, and return whether the tail has run too.

        To bound memory, large samples go through the tail, which may shrink them, a few at a time.
        In a worker that also spares sending them.
        """
        waiting: list[Any] = []
        finished: list[Any] = []
        first = waiting_bytes = 0
        may_shrink = not self._reader.is_in_loader and self._tail_shrinks is not False
        # Large samples are always lazy, since that can spare copying them.
        fewest_bytes = 0 if self._defers_on_samples.is_worth_trying else samples.LARGE_BYTES
        handout = samples.Handout(batch, self._reader.checked, fields.make_lazy, fewest_bytes)
        calls_for = functools.partial(self._calls_for, batch.task)
        try:
            for result in self.results(batch, handout, calls_for, seconds):
                size = sum(map(fields.size, trees.leaves(result))) if self._compute_in_parts else 0
                waiting_bytes += size
                is_due = size > _LARGEST_WAITING or waiting_bytes > _MOST_WAITING
                is_due = is_due or (may_shrink and self._shrinks(batch.task, result, fields))
                waiting.append(samples.copied(result) if self.snapshots and not is_due else result)
                if is_due:
                    finished += self._finished(batch, first, waiting, fields)
                    first, waiting, waiting_bytes = first + len(waiting), [], 0
        except BaseException:
            waiting.clear()  # or the traceback would keep them, and they would be computed
            raise
        if not first:
            self.settle(batch, waiting, fields.expr_of)
            batch.data = fields.recorded(batch.data)
            return False
        finished += self._finished(batch, first, waiting, fields)
        batch.drop_failed()
        batch.data, batch.is_borrowed = Items(finished), False
        return True

    def _shrinks(self, task: Task, result: Any, fields: Fields) -> bool:
        """Whether the sample is large to send, and the tail makes it much smaller."""
        tail = self._compute_in_parts and self._compute_in_parts.tail
        if not tail or _bytes(_decoded_arrays(result, fields)) <= _LARGEST_SENT:
            return False
        if self._tail_shrinks is None:
            self._tail_shrinks = False
            # The graph tells without running, which would load kernels into every worker.
            with suspended(), contextlib.suppress(Exception):  # the batch reports a bad sample
                bound = tail.version_for(Batch(task.select([0]), Items([result]))).lowering.bound
                if bound is not None:
                    made = _bytes(it.type for it in exprs_in(bound.graph.outputs) if it.type)
                    given = _bytes(bound.graph.inputs.values())
                    self._tail_shrinks = bool(made * _WORTH_SHRINKING <= given)
        return self._tail_shrinks

    def _finished(self, batch: Batch, first: int, results: list[Any], fields: Fields) -> list[Any]:
        part = Batch(batch.task.select(range(first, first + len(results))))
        part.failures, part.origins = batch.failures, batch.origins
        self.settle(part, results, fields.expr_of)
        if len(part) and self._compute_in_parts:
            part.data = fields.recorded(part.data)
            with suspended():
                self._compute_in_parts.finish(part)
        batch.settled = part.settled or batch.settled
        return part.samples() if len(part) else []

    def _calls_for(self, task: Task, row: int) -> Sequence[SampleCall]:
        if not self._has_recognised:
            return self.calls
        return [
            call._replace(function=functools.partial(self._emit, call, task, row))
            if call.is_recognised
            else call
            for call in self.calls
        ]

    def _emit(self, call: SampleCall, task: Task, row: int, *fields: Any) -> Any:
        if len(fields) != 1:
            return call.function(*fields)
        if call.stream not in self._transform_calls:
            from batchload.capture.deferred.transform_calls import TransformCall  # it loads Numba

            self._transform_calls[call.stream] = TransformCall(call.function, call.stream)
        return self._transform_calls[call.stream].apply(task, row, fields[0])


def _decoded_arrays(sample: Any, fields: Fields) -> Iterable[Any]:
    """Its arrays, without the lazy ones of files, of which the loader decodes only a part."""
    for value in filter(arrays.library_of, trees.leaves(sample)):
        expr = fields.expr_of(value) if fields.expr_of and arrays.is_mxnet(value) else None
        if expr is None or type(expr.source) is np.ndarray:
            yield expr.type if expr else value


def _bytes(arrays_or_types: Iterable[Any]) -> int:
    return sum(math.prod(it.shape) * np.dtype(it.dtype).itemsize for it in arrays_or_types)


class DeferredReads(DeferredStep):
    """A dataset's `__getitems__`, which may well be a loop over its `__getitem__`."""

    def __init__(self, reads: GetItemsStep, compute: Compute) -> None:
        call = SampleCall(reads.dataset.__getitems__, Passing.WHOLE, reads.stream)
        super().__init__([call], compute, snapshots=False)
        self._reads = reads

    def run(self, batch: Batch) -> None:
        super().run(batch)
        assert isinstance(batch.data, DeferredBatch)
        if LazyColumn not in map(type, trees.leaves(batch.data.data)):
            batch.data.stats = None  # its calls were for the whole batch, so none was fused

    def lines(self) -> list[ExplainRow]:
        return self._reads.lines()

    def _run_in_parts(self, batch: Batch, fields: Fields, seconds: list[float]) -> bool:
        self._reads.run(batch)
        batch.data = trees.map_columns(
            batch.data, lambda it: fields.recorded(it) if isinstance(it, Items) else it
        )
        return False

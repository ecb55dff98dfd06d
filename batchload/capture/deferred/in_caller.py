"""Deferred code that runs in the calling thread, while threads compute its earlier batches."""

from __future__ import annotations

from batchload.bridge import arrays, interception, operators
from batchload.capture.deferred.columns import DeferredBatch, LazyColumn
from batchload.capture.survey import leaves_images_to_mxnet
from batchload.graph.expr import Expr
from batchload.steps import samples, trees
from batchload.steps.base import Runs, Step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items
from batchload.steps.sample_step import SampleStep


class InCaller(Step):
    runs = Runs.IN_CALLER

    def __init__(self, step: SampleStep) -> None:
        self._step, self.label, self.stream = step, step.label, step.stream

    @classmethod
    def of(cls, step: SampleStep) -> InCaller | None:
        """None unless the step's image work is all deferred."""
        defers = operators.go_through_ctypes() and interception.is_ordinary_mode()
        functions = [call.function for call in step.calls]
        return cls(step) if defers and leaves_images_to_mxnet(functions, step.gets_mxnet) else None

    def run(self, batch: Batch) -> None:
        self._step.run(batch)
        assert isinstance(batch.data, DeferredBatch)
        batch.data.data = trees.map_columns(batch.data.data, _detached)


def _detached(column: Column) -> Column:
    """The code may fill the same array for the next batch before a thread has read this one."""
    if isinstance(column, LazyColumn):
        return LazyColumn(list(map(_with_own_source, column.exprs)), column.library)
    if isinstance(column, Items):
        return Items(list(samples.copies(column.values)), column.library)
    return column


def _with_own_source(expr: Expr) -> Expr:
    is_view = arrays.library_of(expr.source) and arrays.owner_of(expr.source) is not None
    return Expr(expr.source.copy(), expr.operations, expr.type) if is_view else expr

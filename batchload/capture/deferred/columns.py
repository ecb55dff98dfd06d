"""The form in which deferred code's results reach the step that computes them."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from batchload.bridge import arrays
from batchload.capture.deferred.evaluate import evaluate
from batchload.capture.deferred.report import DeferStats
from batchload.execution.processes.messages import compact
from batchload.graph.expr import Expr
from batchload.steps import trees
from batchload.steps.columns import Column
from batchload.steps.samples import LARGE_BYTES, MakeLazy

_MOST_SENT = 16  # times the size of the result, for a source that a worker sends to the loader


class LazyColumn(Column):
    """One field, as an expression for each sample."""

    def __init__(self, exprs: list[Expr], library: arrays.ArrayLibrary) -> None:
        self.exprs, self.library = exprs, library

    def __reduce__(self) -> Any:
        """For the way from a worker to the loader."""
        exprs = list(map(_shrunk, self.exprs))
        sources: Any = [expr.source for expr in exprs]
        forms = {(type(source), source.shape, source.dtype) for source in sources}
        if len(forms) == 1 and type(sources[0]) is np.ndarray and sources[0].nbytes < LARGE_BYTES:
            sources = np.array(sources)  # one array costs less to send than many
        operations, types = [it.operations for it in exprs], [it.type for it in exprs]
        return _received, (sources, operations, types, self.library)


def _shrunk(expr: Expr) -> Expr:
    is_large = getattr(expr.source, "size", 0) > _MOST_SENT * math.prod(expr.type.shape)
    return Expr(evaluate(expr), (), expr.type) if is_large else expr


def _received(sources: Any, operations: Any, types: Any, library: Any) -> LazyColumn:
    return LazyColumn(list(map(Expr, sources, operations, types)), library)


class DeferredBatch(Column):
    """All that a `DeferredStep` hands to its `Compute`. `seconds` are those of its calls."""

    def __init__(self, data: trees.Tree, seconds: list[float], stats: DeferStats | None) -> None:
        self.data, self.seconds, self.stats = data, seconds, stats
        self.is_finished = False  # whether the computation and the tail have run already

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "data": compact(self.data)}


class Fields:
    """How a `DeferredStep` looks at the fields of samples, where none can be lazy."""

    make_lazy: MakeLazy | None = None
    expr_of: Callable[[Any], Expr | None] | None = None

    def size(self, value: Any) -> int:
        """The bytes that it takes until the tail has run."""
        is_array = arrays.library_of(value) is not None
        return math.prod(value.shape) * np.dtype(value.dtype).itemsize if is_array else 0

    def recorded(self, tree: trees.Tree) -> trees.Tree:
        return tree

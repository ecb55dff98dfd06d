"""A recognised transform that is called between two of the user's per-sample functions.

It appends its operations to the sample, with the draws that the sample would get in a batch.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture import stock
from batchload.capture.deferred import lazy
from batchload.capture.deferred.evaluate import by_kernel, evaluate
from batchload.capture.deferred.session import current
from batchload.capture.rules.calls import Change, NoRule
from batchload.capture.rules.layout import require
from batchload.common.errors import InputError
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.expr import Expr
from batchload.graph.params import Evaluation, Param
from batchload.graph.types import ArrayType
from batchload.sampling.task import Task
from batchload.steps.assembly import is_fusable
from batchload.steps.guards import Guards, watch
from batchload.steps.inputs import type_of_value


class _Latest(NamedTuple):
    """The latest sample's operations and, once a second has had them, the whole batch's numbers."""

    task: Task
    builder: Builder
    numbers: Evaluation | None


class TransformCall:
    def __init__(self, function: Callable[..., Any], stream: int) -> None:
        self._function, self._stream = function, stream
        self._latest: _Latest | None = None
        self._recognise()

    def apply(self, task: Task, row: int, image: Any) -> Any:
        if not self._guards.hold():
            self._recognise()
        handle = lazy.handle_of(image) if arrays.is_mxnet(image) else None
        given: Any = type_of_value(image) if handle is None else handle.expr.type
        try:
            change = self._change(given, task, row)
        except NoRule:  # only the transform itself knows what it makes of such a sample
            return self._function(image)
        is_exact = not op.is_approximate(change.operations, given)
        if handle is not None and current.recording and (is_exact or self._is_stock):
            return lazy.new(current.recording, lazy.expr_after(handle, change), type(image))
        values = arrays.view(image) if handle is None else lazy.values_of(handle)
        for operation in change.operations:
            uses_mxnet = is_exact or (self._is_stock and given.library is not ArrayLibrary.NUMPY)
            values = (
                evaluate(Expr(values, (operation,))) if uses_mxnet else by_kernel(operation, values)
            )
        return arrays.copy_as(values, arrays.library_of(image) or given.library)

    def _recognise(self) -> None:
        watch(self._function, guards := Guards())
        self._guards, self._is_stock = guards, stock.has_stock_code(self._function)
        self._emit: Callable[[ArrayType], Any] = functools.lru_cache(maxsize=256)(
            functools.partial(_emitted, stock.batched(self._function), self._stream)
        )

    def _change(self, given: Any, task: Task, row: int) -> Change:
        require(
            given and given.shape and not (self._is_stock and given.library is ArrayLibrary.NUMPY)
        )
        builder, latest = self._emit(given), self._latest
        require(builder and (builder.has_drawn or not self._is_stock))
        if latest and latest.task is task and latest.builder is builder:
            numbers = latest.numbers or Evaluation(task)
            self._latest = _Latest(task, builder, numbers)
        else:
            self._latest, numbers, row = (
                _Latest(task, builder, None),
                Evaluation(task.select([row])),
                0,
            )
        return Change.of(given, *_for_row(builder.operations, numbers, row))


def _emitted(transform: Any, stream: int, given: ArrayType) -> Builder | None:
    builder = Builder(lambda: given, transform, stream)
    try:
        require(is_fusable(transform))
        transform._emit_operations(builder)
    except (InputError, NoRule):
        return None
    return builder


def _for_row(operations: Any, numbers: Evaluation, row: int) -> list[op.Operation]:
    """The operations of one sample, with plain numbers and without branches."""

    def own(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(own, value))
        if not isinstance(value, Param):
            return value
        drawn = numbers.of(value)
        return drawn[row].item() if np.ndim(drawn) else drawn

    result: list[op.Operation] = []
    for operation in operations:
        if type(operation) is op.Branch:
            result += _for_row(operation.operations, numbers, row) if own(operation.chosen) else []
        elif type(operation) is op.Check:
            require(own(operation.holds))
        else:
            result.append(own(operation))
    return result

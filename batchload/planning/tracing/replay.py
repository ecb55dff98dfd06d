"""Apply a trace's recipes to a batch."""

from __future__ import annotations

from typing import Any, Hashable, NamedTuple

import numpy as np

from batchload import trees
from batchload.bridge import arrays
from batchload.bridge.arrays import Kind
from batchload.columns import Column, Finished, Items, Rows
from batchload.kernels.chain import Chain
from batchload.planning.tracing.operations import (
    OnNumbers,
    Pointwise,
    Transformation,
    trial_draws,
)
from batchload.planning.tracing.samples import Recipe
from batchload.planning.tracing.specs import as_library_array
from batchload.steps import Batch, Step
from batchload.transforms.fused import FusedStep, Use


class Literal(NamedTuple):
    """An output field that is the same number or text for every sample."""

    value: Any


class LibraryStep(Step):
    """Arithmetic that no table can hold, done by NumPy or MXNet on the whole batch."""

    def __init__(self, operation: Pointwise) -> None:
        self._call, self._kind = operation.call, operation.kind

    def run(self, batch: Batch) -> None:
        column, kind = batch.data, self._kind
        if isinstance(column, (Rows, Finished)):
            values = column.stacked() if kind is Kind.NUMPY else column.deliver(kind)
        else:
            samples = column.unstacked()
            if len({sample.shape for sample in samples}) > 1:
                batch.data = self._on_each(samples)
                return
            values = as_library_array(np.asarray(samples), kind)
        result = self._call(values)
        batch.data = Finished(result) if arrays.is_mxnet(result) else Rows(result, None, Kind.NUMPY)

    def _on_each(self, samples: list[np.ndarray]) -> Items:
        results = [self._call(as_library_array(sample, self._kind)) for sample in samples]
        return Items([arrays.view(result) for result in results], arrays.kind_of(results[0]))


class NumbersStep(Step):
    def __init__(self, operation: OnNumbers) -> None:
        self._operation = operation

    def run(self, batch: Batch) -> None:
        batch.data = Rows(self._operation.apply(batch.data.stacked()), None, Kind.NUMPY)


class FieldPlan:
    """The steps that make one output field out of one input field."""

    def __init__(self, recipe: Recipe, delivers: bool) -> None:
        self.field = recipe.field
        self._steps: list[Step] = []
        self._result = recipe.specs[1] if recipe.operations else None
        if self._result is not None:
            self._steps = _steps_for(recipe, delivers or self._result.kind is not Kind.NUMPY)
            # Rows would hand per-sample code NumPy's scalars.
            is_number = self._result.kind is Kind.NUMPY and not self._result.shape
            self._unpacks = is_number and not delivers

    def make(self, column: Column, batch: Batch) -> Column:
        if self._result is None:
            return column
        part = Batch(batch.task, column)
        part.failures, part.origins = batch.failures, batch.origins
        for step in self._steps:
            step.run(part)
        if self._unpacks:
            return Items(list(map(self._result.sample_of, part.data.stacked())))
        return part.data


class ReplayStep(Step):
    """`outputs` is the traced result, with a `Recipe` or a `Literal` for each field.

    If it raises, the batch is left as it was.
    """

    def __init__(self, outputs: Any, delivers: bool) -> None:
        self._outputs = _planned(outputs, delivers)

    def run(self, batch: Batch) -> None:
        batch.data = self._made(self._outputs, trees.fields(trees.opened(batch.data)), batch, [])

    def _made(
        self, outputs: Any, fields: dict[Hashable, Column], batch: Batch, made: list[Any]
    ) -> trees.Tree:
        if type(outputs) is tuple:
            return tuple([self._made(output, fields, batch, made) for output in outputs])
        if type(outputs) is dict:
            return {key: self._made(output, fields, batch, made) for key, output in outputs.items()}
        if type(outputs) is Literal:
            return Items([outputs.value] * len(batch))
        column = outputs.make(fields[outputs.field], batch)
        if isinstance(column, Finished):
            if any(column.value is value for value in made):  # two fields never share memory
                return column.select(range(len(column)))
            made.append(column.value)
        return column


def _planned(outputs: Any, delivers: bool) -> Any:
    if type(outputs) is tuple:
        return tuple(_planned(output, delivers) for output in outputs)
    if type(outputs) is dict:
        return {key: _planned(output, delivers) for key, output in outputs.items()}
    return outputs if type(outputs) is Literal else FieldPlan(outputs, delivers)


def _steps_for(recipe: Recipe, ends_in_mxnet: bool) -> list[Step]:
    """Fuse as many operations as will join a chain, and give the rest to the library."""
    source, _ = recipe.specs
    chain = Chain(source.chain_shape(), source.dtype, is_dry=True)
    steps: list[Step] = []
    uses: list[Use] = []
    for operation in recipe.operations:
        if isinstance(operation, OnNumbers):
            step: Step = NumbersStep(operation)
            dtype = operation.after.dtype
        elif isinstance(operation, Pointwise):
            if operation.try_join(chain):
                uses.append(Use(operation, 0, keeps_kind=True))
                continue
            step, dtype = LibraryStep(operation), operation.dtype
        else:
            transform, place = (
                operation if isinstance(operation, Transformation) else (operation, 0)
            )
            transform._join(chain, trial_draws())
            uses.append(Use(transform, place, keeps_kind=True))
            continue
        steps += [FusedStep(uses), step] if uses else [step]
        chain, uses = Chain(chain.shape, dtype, is_dry=True), []
    if uses:
        steps.append(last := FusedStep(uses))
        last.delivers = ends_in_mxnet
    return steps

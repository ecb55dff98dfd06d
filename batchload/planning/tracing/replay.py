"""Apply a trace's recipes to a batch."""

from __future__ import annotations

from typing import Any, Hashable, NamedTuple

import numpy as np

from batchload import trees
from batchload.bridge import arrays
from batchload.bridge.arrays import Kind
from batchload.columns import Column, Finished, Items, Rows
from batchload.kernels.chain import Chain
from batchload.planning.tracing.operations import Pointwise, Transformation, as_library_array
from batchload.planning.tracing.values import Recipe
from batchload.sampling.draws import Draws
from batchload.sampling.task import Task
from batchload.steps import Batch, Step
from batchload.transforms.fused import FusedStep, Use


class Literal(NamedTuple):
    """An output field that is the same number or text for every sample."""

    value: Any


class LibraryStep(Step):
    """Arithmetic that no table can hold, done by NumPy or MXNet on the whole batch."""

    def __init__(self, operation: Pointwise) -> None:
        self._operation = operation

    def run(self, batch: Batch) -> None:
        column, kind = batch.data, self._operation.kind
        if isinstance(column, Items) and len({np.shape(value) for value in column.unstacked()}) > 1:
            results = [
                self._operation.function(as_library_array(value[None], kind))
                for value in column.unstacked()
            ]
            batch.data = Items(
                [arrays.view(result)[0] for result in results], arrays.kind_of(results[0])
            )
            return
        result = self._operation.function(
            column.stacked() if kind is Kind.NUMPY else column.deliver(kind)
        )
        batch.data = Finished(result) if arrays.is_mxnet(result) else Rows(result, None, Kind.NUMPY)


class FieldPlan:
    """The steps that make one output field out of one input field."""

    def __init__(self, recipe: Recipe, delivers: bool) -> None:
        self.field = recipe.field
        self._steps: list[Step] = []
        self._gives_python_numbers = False
        if recipe.operations:
            result = recipe.specs[1]
            self._steps = _steps_for(recipe, delivers or result.kind is not Kind.NUMPY)
            self._gives_python_numbers = result.scalar_type in (int, float) and not delivers

    def make(self, column: Column, batch: Batch) -> Column:
        if not self._steps:
            return column
        part = Batch(batch.task, column)
        part.failures, part.origins = batch.failures, batch.origins
        for step in self._steps:
            step.run(part)
        return Items(part.data.stacked().tolist()) if self._gives_python_numbers else part.data


class ReplayStep(Step):
    """`outputs` is the traced result, with a `Recipe` or a `Literal` for each field."""

    def __init__(self, outputs: Any, delivers: bool) -> None:
        self._outputs = _planned(outputs, delivers)

    def run(self, batch: Batch) -> None:
        batch.data = self._made(self._outputs, trees.fields(trees.opened(batch.data)), batch, set())

    def _made(
        self, outputs: Any, fields: dict[Hashable, Column], batch: Batch, used: set[int]
    ) -> trees.Tree:
        if type(outputs) is tuple:
            return tuple([self._made(output, fields, batch, used) for output in outputs])
        if type(outputs) is dict:
            return {key: self._made(output, fields, batch, used) for key, output in outputs.items()}
        if type(outputs) is Literal:
            return Items([outputs.value] * len(batch))
        source = fields[outputs.field]
        if id(source) in used and isinstance(source, Finished):  # two fields never share memory
            source = source.select(range(len(source)))
        used.add(id(fields[outputs.field]))
        return outputs.make(source, batch)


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
    rng = Draws(Task([0], range(1), key=0), 0)
    steps: list[Step] = []
    uses: list[Use] = []
    for operation in recipe.operations:
        transform, place = operation if isinstance(operation, Transformation) else (operation, 0)
        if not isinstance(operation, Pointwise):
            transform._join(chain, rng)
        elif not operation.try_join(chain):
            steps += [FusedStep(uses)] if uses else []
            steps.append(LibraryStep(operation))
            layout, uses = chain.layout, []
            chain = Chain(chain.shape, operation.dtype, is_dry=True)
            chain.layout = layout
            continue
        uses.append(Use(transform, place, keeps_kind=True))
    if uses:
        steps.append(last := FusedStep(uses))
        last.delivers = ends_in_mxnet
    return steps

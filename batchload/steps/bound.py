"""A graph that is ready to run: each of its values as a few passes over one field."""

from __future__ import annotations

import functools
from typing import Any, Callable, cast

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.fusion import rules
from batchload.graph import operations as op
from batchload.graph.expr import Expr, Graph, Literal, exprs_in
from batchload.graph.params import Param
from batchload.graph.types import ArrayType
from batchload.steps import trees
from batchload.steps.batch import Batch
from batchload.steps.batch_passes import PASSES
from batchload.steps.columns import Column, Delivered, Items
from batchload.steps.inputs import column_of, sample_of
from batchload.steps.kernel_pass import GraphRun, KernelPass

ColumnPass = Callable[[Column, GraphRun, ArrayLibrary], Column]


class Lane:
    """The passes that make one value. With `delivers`, the last writes what the user gets."""

    def __init__(self, value: Expr, given: ArrayType | None, delivers: bool) -> None:
        self.value = value
        self.passes: list[ColumnPass] = []
        self.slow: list[op.Operation] = []  # for which Python runs for each image
        self._libraries: list[ArrayLibrary] = []  # in which each pass would like its input
        self._delivers = delivers
        groups = rules.grouped(value.operations, given)
        for group in groups or ([[]] if value.type else []):  # a copy, if nothing else
            if isinstance(group, list) and given:
                self.passes.append(KernelPass(group, given))
            else:
                self.passes.append(functools.partial(PASSES[type(group)], group))
            self._libraries.append(getattr(group, "library", ArrayLibrary.NUMPY))
            if isinstance(group, op.Pointwise) and given and given.is_ragged:
                self.slow.append(group)
            given = given and op.result_of(group if isinstance(group, list) else [group], given)

    def __call__(self, run: GraphRun) -> trees.Tree:
        value, column = self.value, run.fields[self.value.source]
        column = column_of(column, value.source, "a transform")
        library = value.type.library if value.type else column.library
        if self._delivers or not value.keeps_library:
            library = arrays.current_library()
        for apply, wanted in zip(self.passes, [*self._libraries[1:], library]):
            if run.batch.is_part and apply is self.passes[-1] and isinstance(apply, KernelPass):
                apply = apply.put_off
            column = apply(column, run, wanted)
        is_number = value.type and not value.type.shape and value.type.library is ArrayLibrary.NUMPY
        if value.type and is_number and value.keeps_library and not self._delivers:
            # Rows would hand per-sample code NumPy's scalars.
            return Items([sample_of(value.type, number) for number in column.stacked()])
        return column


class BoundGraph:
    def __init__(self, graph: Graph, delivers: bool) -> None:
        self.graph = graph
        self.lanes = {
            value: Lane(value, graph.inputs.get(value.source), delivers)
            for value in exprs_in(graph.outputs)
        }
        self._open_inputs = {key: given for key, given in graph.inputs.items() if given.is_ragged}
        # Where the shape would mislead a later step about the layout.
        self._settled = {
            key: value.type.without_params()
            for key, value in trees.fields(graph.outputs).items()
            if isinstance(value, Expr) and value.type and not delivers
            for guessed in [value.type._replace(layout=None)]
            if value.type.layout
            and (guessed.layout_in_doubt or guessed.likely_layout is not value.type.layout)
        }

    def run(self, batch: Batch, data: trees.Tree) -> None:
        """If it raises, the batch is left as it was."""
        run = GraphRun(batch, trees.fields(data))
        for key, given in self._open_inputs.items():
            for size, found in zip(given.shape, run.pixels(cast(Column, run.fields[key])).shape):
                if isinstance(size, Param):
                    run.supply(size, found)
        batch.data = self._made(self.graph.outputs, run, [])
        if self._settled:
            batch.settled = {**batch.settled, **self._settled}

    def _made(self, outputs: Any, run: GraphRun, made: list[object]) -> trees.Tree:
        if type(outputs) is tuple:
            return tuple([self._made(output, run, made) for output in outputs])
        if type(outputs) is dict:
            return {key: self._made(output, run, made) for key, output in outputs.items()}
        if type(outputs) is Literal:
            return Items([outputs.value] * len(run.batch))
        lane = self.lanes[outputs]
        column = lane(run) if lane.passes else run.fields[outputs.source]
        if isinstance(column, Delivered):
            if id(column.value) in map(id, made):  # two fields never share memory
                return column.select(range(len(column)))
            made.append(column.value)
        return column

"""One pass of fused kernels over a field."""

from __future__ import annotations

from typing import Any, Hashable, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import RowProblem
from batchload.common.shapes import Pixels, Shape
from batchload.fusion import rules
from batchload.fusion.chain import Chain
from batchload.fusion.program import Program
from batchload.graph.operations import Operation, result_of
from batchload.graph.params import Evaluation, Param, params_in
from batchload.graph.types import ArrayType
from batchload.sampling.task import Task
from batchload.steps import trees
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows

# Drawing and fusing have a fixed cost, so up to this many samples are drawn for at once.
_MOST_AHEAD = 16384

# Every run supplies these, for numbers that are read from a field.
BATCH, FIELDS = Param(None), Param(None)


class GraphRun(Evaluation):
    """One batch on its way through a graph, with what its passes share."""

    def __init__(self, batch: Batch, fields: dict[Hashable, trees.Tree]) -> None:
        super().__init__(batch.task)
        self.batch = batch
        self.fields = fields
        self.supply(BATCH, batch)
        self.supply(FIELDS, fields)
        self.users_draws: list[tuple[list[int], object]] = []  # rows, and their parameters
        self._pixels: dict[Column, Pixels] = {}

    def pixels(self, column: Column) -> Pixels:
        if column not in self._pixels:
            self._pixels[column] = column.pixels()
        return self._pixels[column]


class _DrawnAhead(NamedTuple):
    """A program for several batches. A draw depends only on the key and the sample's position."""

    key: int
    positions: range
    program: Program


class Unwritten(Column):
    """What a program will make, so that it can write straight into a larger batch."""

    def __init__(self, program: Program, source: Pixels, library: ArrayLibrary) -> None:
        self.program, self.source, self.library = program, source, library

    def __len__(self) -> int:
        return len(self.source.rows)

    def written(self) -> Column:
        return run_program(self.program, self.source, self.library)

    def samples(self) -> list[Any]:
        return self.written().samples()

    def stacked(self) -> np.ndarray:
        return self.written().stacked()


class KernelPass:
    """Gathers, transforms and stores each sample in one go."""

    def __init__(self, operations: Sequence[Operation], given: ArrayType) -> None:
        self._operations, self._dtype = tuple(operations), given.dtype
        params = list(params_in(self._operations))
        is_sized = not given.is_ragged and not any(param.is_supplied for param in params)
        self.is_fixed = is_sized and not params
        self.is_sized = is_sized and not result_of(operations, given).is_ragged
        self._program: Program | None = None  # the latest
        self._ahead: list[_DrawnAhead] = []

    def __call__(self, column: Column, run: GraphRun, library: ArrayLibrary) -> Column:
        pixels = run.pixels(column)
        program, first = self.program_for(run, pixels.shape)
        return run_program(program, pixels, library, first)

    def put_off(self, column: Column, run: GraphRun, library: ArrayLibrary) -> Column:
        pixels = run.pixels(column)
        program, first = self.program_for(run, pixels.shape)
        is_plain = program.is_uniform and program.shape and arrays.supports(program.dtype)
        if is_plain and not first:
            return Unwritten(program, pixels, library)
        return run_program(program, pixels, library, first)

    def program_for(self, numbers: Evaluation, shape: Shape) -> tuple[Program, int]:
        """The program, and which of its samples is the first of this batch."""
        if self.is_fixed and self._program:
            return self._program, 0
        task, positions = numbers.task, numbers.task.positions
        # Not for a first batch, which may be the only one of its type.
        if self.is_sized and self._program and task.cursor_after and type(positions) is range:
            for key, own, program in self._ahead:
                is_inside = positions.step == own.step and positions[-1] in own
                if is_inside and positions.start in own and key == task.key:
                    return program, own.index(positions.start)
            if ahead := self._draw_ahead(numbers, positions, shape):
                return ahead, 0
        self._program = program = self._compile(numbers, shape)
        return program, 0

    def _draw_ahead(self, numbers: Evaluation, positions: range, shape: Shape) -> Program | None:
        start, step = positions.start, positions.step
        count = min(max(4 * start // step, 8 * len(positions)), _MOST_AHEAD)  # grows with `start`
        if count < 2 * len(positions):
            return None
        wider = range(start, start + count * step, step)
        key = numbers.task.key
        numbers.ahead = numbers.ahead or Evaluation(Task(wider, wider, key))  # all fields share it
        try:
            program = self._compile(numbers.ahead, shape)
        except RowProblem:  # its row may lie in a later batch
            return None
        self._ahead = [_DrawnAhead(key, wider, program), *self._ahead[:1]]
        return program

    def _compile(self, numbers: Evaluation, shape: Shape) -> Program:
        return rules.add_to(Chain(shape, self._dtype), numbers.of(self._operations)).finish()


def run_program(program: Program, pixels: Pixels, library: ArrayLibrary, first: int = 0) -> Column:
    if not arrays.supports(program.dtype):
        library = ArrayLibrary.NUMPY  # for a later step to convert, or for collation to refuse
    if not program.is_uniform:
        return Items(program.run_ragged(pixels), library)
    shape = (len(pixels.rows), *map(int, program.shape))
    array, address = arrays.allocate(shape, program.dtype, library)
    program.run(pixels, address, first)
    return Rows(array, None, library) if library is ArrayLibrary.NUMPY else Delivered(array)

"""A plan over arrays, bound once: one native call allocates, gathers and transforms every field.

Whatever it is not sure of, from a bad index to a changed setting, it leaves to the plan's steps.
"""

from __future__ import annotations

import dataclasses
import math
from ctypes import c_void_p
from time import perf_counter
from typing import Any, NamedTuple, Sequence, cast

import numpy as np

from batchload.bridge import arrays, profiler
from batchload.bridge.native import NativeApi, check_status, native_api, np_scope_reader, type_code
from batchload.common.errors import InputError, RowProblem
from batchload.fusion.program import Program
from batchload.graph.expr import Expr, Outputs
from batchload.graph.params import Evaluation
from batchload.kernels import driver
from batchload.kernels.driver import this_thread
from batchload.sampling.task import Task
from batchload.sources.arrays import Field
from batchload.sources.base import INTEGERS, Source
from batchload.steps import trees
from batchload.steps.base import Deliver
from batchload.steps.batch import Batch
from batchload.steps.bound import Pass
from batchload.steps.columns import Column, Delivered, Rows, row_layout
from batchload.steps.graph_step import GraphStep, Version
from batchload.steps.guards import Guards
from batchload.steps.inputs import Inputs, type_of_rows
from batchload.steps.kernel_pass import KernelPass
from batchload.steps.lowering import unchanged

_INT64 = np.dtype(np.int64)
_MOST_SCOPES = 32  # each thread may have its own


class _Output(NamedTuple):
    ends: dict[str, int]  # of its `driver.Field`: all but the program
    kernels: KernelPass | None
    source: Rows
    shape: np.ndarray


class _Table(NamedTuple):
    """What the driver reads, with the draws for `positions` of the epoch that has `key`."""

    fields: np.ndarray
    scratch_words: int
    programs: list[Program]  # which its addresses point into
    key: int | None
    positions: range | None  # None if nothing is drawn


@dataclasses.dataclass
class _Binding:
    """With no `most_rows`, it only notes that the plan cannot be bound while its guards hold."""

    guards: Guards
    version: Version | None = None
    api: NativeApi | None = None
    outputs: list[_Output] = dataclasses.field(default_factory=list)
    tree: Outputs | None = None  # unless the fields form a plain list
    columns: trees.Tree = ()  # without rows: the forms in which the steps would leave the fields
    length: int = 0
    # Lists of labels, which only Python can read, with their positions among the outputs.
    lists: list[tuple[int, Field]] = dataclasses.field(default_factory=list)
    most_rows: int = 0
    table: _Table | None = None


class NativePlan:
    def __init__(self, source: Source, step: GraphStep | None) -> None:
        self._source, self._step = source, step
        self._bindings: dict[object, _Binding] = {}  # by the scope of the NumPy mode
        self._np_scope = np_scope_reader()

    def __call__(self, batch: Batch) -> bool:
        """Make the batch's result, or return False. It is one function since calls cost most."""
        start, task, scope = perf_counter(), batch.task, self._np_scope()
        binding = self._bindings.get(scope)
        if binding is None or not binding.guards.hold():
            binding = self._bind(task)
            self._bindings = dict([*self._bindings.items(), (scope, binding)][-_MOST_SCOPES:])
        api, table, positions = binding.api, binding.table, task.positions
        if len(positions) > binding.most_rows or api is None or profiler.is_running:
            return False
        rows: Any = task.indices
        if type(rows) is np.ndarray and rows.dtype is not _INT64 and rows.dtype.kind == "i":
            rows = rows.astype(_INT64)  # NumPy's default on Windows is int32
        if self._source.is_reordered or type(rows) is not np.ndarray or rows.dtype is not _INT64:
            rows = self._rows(task)
        first, own = 0, table.positions if table and table.key == task.known_key else None
        is_alike = own and type(positions) is range and positions.step == own.step
        if own and is_alike and positions[0] in own and positions[-1] in own:
            first = own.index(positions[0])
        elif table is None or table.positions is not None:
            binding.table = table = _table_for(binding.outputs, task)
            binding.most_rows *= table is not None
        if rows is None or table is None:
            return False
        scratch = this_thread.scratch
        if len(scratch) < table.scratch_words:
            scratch = driver.scratch(table.scratch_words)

        read = perf_counter()
        status = driver.compiled()(
            table.fields, rows, binding.length, first, api.functions, scratch
        )
        filled = perf_counter()
        handles = filter(None, scratch[: len(binding.outputs)].tolist())
        made = list(map(api.array_class, map(c_void_p, handles)))
        if status == driver.OUT_OF_RANGE:
            return False
        if status:
            check_status(status)

        for position, labels in binding.lists:
            try:
                column = trees.split(labels.gather(rows))
                made.insert(position, trees.deliver(column, arrays.current_library()))
            except (RowProblem, IndexError):
                return False
        tree, name = binding.tree, this_thread.name
        is_single = type(tree) is Expr
        batch.result = made if tree is None else made[0] if is_single else _nested(tree, made)
        batch.data = binding.columns
        collate = Deliver.label, filled, perf_counter() - filled, name
        if binding.version is None or self._step is None:
            batch.timings = [(Source.label, start, filled - start, name), collate]
        else:
            binding.version.batches += 1
            graph = self._step.label, read, filled - read, name
            batch.timings = [(Source.label, start, read - start, name), graph, collate]
        return True

    def _rows(self, task: Task) -> np.ndarray | None:
        try:
            indices = self._source.inner_indices(task.indices)
            if type(indices) is range:
                return np.arange(indices.start, indices.stop, indices.step, _INT64)
            return np.array(indices, _INT64) if INTEGERS.issuperset(map(type, indices)) else None
        except (RowProblem, OverflowError):
            return None

    def _bind(self, task: Task) -> _Binding:
        source, trial, guards = self._source, Batch(task), Guards()
        try:
            source.run(trial)
            version = self._step.version_for(trial) if self._step else None
        except (RowProblem, InputError):  # the steps report it
            guards.same(object)  # which never holds, so that the next batch tries again
            return _Binding(guards)
        fields, columns = source.direct_fields(), trees.fields(trial.data)
        handles = {key: field.watch(guards) for key, field in fields.items()}
        binding = _Binding(Guards([guards, version.guards]) if version else guards, version)
        bound = version.lowering.bound if version else None
        in_arrays = {key for key in fields if isinstance(columns.get(key), Rows)}
        if version and (bound is None or version.lowering.reason or version.rest):
            return binding
        # The guards say nothing of what a list holds, so the graph must not depend on that.
        looked_at = fields if version and version.lowering.tests_identity else ()
        if not in_arrays.issuperset([*looked_at, *(version.types if version else ())]):
            return binding
        tree = bound.graph.outputs if bound else unchanged(Inputs(trial, trial.data))
        is_plain = type(tree) is tuple and all(type(value) is Expr for value in tree)
        for position, value in enumerate(trees.leaves(tree)):
            if not isinstance(value, Expr) or value.source not in fields.keys() & columns:
                return binding
            key, passes = value.source, bound.lanes[value].passes if bound else []
            if key not in in_arrays and is_plain and not passes and fields[key].is_batched():
                binding.lists.append((position, fields[key]))
            elif output := _output(value, columns[key], handles[key], passes):
                binding.outputs.append(output)
            else:
                return binding
        binding.api, binding.tree = native_api(), None if is_plain else tree
        binding.columns = trees.map_columns(
            tree,
            lambda value: (
                Delivered(None) if value.type else cast(Column, columns[value.source]).select([])
            ),
        )
        sizes = [math.prod(output.shape[1:].tolist()) for output in binding.outputs]
        binding.most_rows = arrays.MAX_ELEMENTS // max(sizes) if sizes else 0
        binding.length = min(map(len, fields.values()))
        return binding


def _output(value: Expr, column: trees.Tree, handle: int, passes: list[Pass]) -> _Output | None:
    """None unless kernels alone make the field, from rows that they can read where they lie."""
    layout = row_layout(column.array) if isinstance(column, Rows) else None
    kernels = [each for each in passes if isinstance(each, KernelPass) and each.is_sized]
    if not isinstance(column, Rows) or layout is None or len(kernels) < len(passes):
        return None
    after = value.type or type_of_rows(column.library, column.array.shape[1:], column.array.dtype)
    if not arrays.supports(after.dtype) or 0 in after.shape:
        return None
    shape = np.array([len(after.shape) + 1, *after.shape], np.uint32)
    ends = {"base": layout[0], "stride": layout[1], "handle": handle, "shape": shape.ctypes.data}
    ends.update(
        size=math.prod(after.shape) * after.dtype.itemsize, type_code=type_code(after.dtype)
    )
    return _Output(ends, kernels[0] if kernels else None, column, shape)


def _table_for(outputs: Sequence[_Output], task: Task) -> _Table | None:
    numbers, fields, programs, counts = Evaluation(task), [], [], []
    for ends, kernels, source, _ in outputs:
        if kernels is None:
            fields.append(driver.Field(**ends))
            continue
        try:
            program, first = kernels.program_for(numbers, source.array.shape[1:])
        except (RowProblem, InputError):
            return None
        fields.append(program.field(first, **ends))
        programs.append(program)
        counts += [] if kernels.is_fixed else [max(program.sample_count - first, 0)]
    own = task.positions if isinstance(task.positions, range) else range(0)
    covered = range(own.start, 2**62 * bool(own), own.step)[: min(counts)] if counts else None
    words = driver.scratch_words(len(fields), max([0, *(each.scratch_bytes for each in programs)]))
    return _Table(driver.table_of(fields), words, programs, task.known_key, covered)


def _nested(tree: Outputs, made: list[Any]) -> Any:
    left = iter(made)
    columns = trees.map_columns(tree, lambda _: Delivered(next(left)))
    return trees.deliver(columns, arrays.current_library())

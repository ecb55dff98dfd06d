"""The fast path for a plan over arrays: one native call allocates, gathers and transforms a batch.

The plan is first *bound*: its arrays and kernels are written into a table of addresses. A batch
that the table cannot make, such as one with a bad index, is left to the plan's steps.
"""

from __future__ import annotations

import dataclasses
import math
import threading
from ctypes import addressof, c_char, c_void_p
from time import perf_counter
from typing import Any, NamedTuple, Sequence, cast

import numpy as np

from batchload.bridge import arrays, heap, profiler
from batchload.bridge.native import NativeApi, check_status, native_api, np_scope_reader, type_code
from batchload.common.errors import InputError, RowProblem
from batchload.fusion.program import Program
from batchload.graph.expr import Expr
from batchload.graph.params import Evaluation
from batchload.kernels import driver
from batchload.kernels.driver import this_thread
from batchload.sampling.task import Task
from batchload.sources.arrays import Field
from batchload.sources.base import INTEGERS, Source
from batchload.sources.joined import JoinedSource, RowAddresses
from batchload.steps import trees
from batchload.steps.base import Deliver, NotPlanned
from batchload.steps.batch import Batch
from batchload.steps.bound import ColumnPass
from batchload.steps.columns import Column, Delivered, Rows, row_layout
from batchload.steps.graph_step import GraphStep, Version
from batchload.steps.guards import Guards
from batchload.steps.inputs import Inputs, type_of_rows
from batchload.steps.kernel_pass import KernelPass
from batchload.steps.lowering import unchanged

_INT64 = np.dtype(np.int64)
_RETRY_AFTER = 64  # batches, once binding has failed; trying costs as much as several batches


class _Output(NamedTuple):
    """One field of the batch."""

    layout: dict[str, int]  # where its rows are read and written, as `driver.FieldPlan` takes it
    kernels: KernelPass | None
    source: Rows
    shape: np.ndarray  # kept alive, since `layout` holds its address
    row_shape: tuple[int, ...]
    dtype: np.dtype


class _DriverTable(NamedTuple):
    """What the driver reads, with the draws for `positions` of the epoch that has `key`."""

    fields: np.ndarray
    scratch_words: int
    programs: list[Program]  # kept alive, since `fields` holds their addresses
    key: int | None
    positions: range | None  # None if nothing is drawn


@dataclasses.dataclass
class _Binding:
    """A bound plan, which is valid while its guards hold."""

    guards: Guards
    version: Version | None
    api: NativeApi
    outputs: list[_Output]
    lists: dict[int, Field]  # by position in the batch: lists of labels, which only Python can read
    is_tuple: bool  # whether the batch is a list of fields, and not a single array
    columns: trees.Tree  # empty ones, of the classes in which the steps would leave the fields
    length: int  # of the dataset
    most_rows: int  # that fit into one NDArray
    row_bytes: int  # of the largest field
    addresses: RowAddresses | None  # for a concatenation, whose fields each have rows of their own
    table: _DriverTable | None = None


class _ThreadBinding(threading.local):
    """Each thread binds for itself, since each has its own NumPy mode."""

    binding: _Binding | None = None
    batches_until_retry = 0


class NativePlan:
    def __init__(self, source: Source, step: GraphStep | None) -> None:
        self._source, self._step = source, step
        self._thread = _ThreadBinding()

    def __call__(self, batch: Batch, in_numpy: bool = False) -> bool:
        """Make the batch's result, or return False. `in_numpy` must be the same in every call.

        This is one long function because Python calls are most of what a small batch costs.
        """
        start, task, binding = perf_counter(), batch.task, self._thread.binding
        if binding is None or not binding.guards.hold():
            binding = self._bind_again(task)
        positions = task.positions
        if binding is None or len(positions) > binding.most_rows or profiler.is_running:
            return False
        api, table = binding.api, binding.table
        rows: Any = task.indices
        if type(rows) is np.ndarray and rows.dtype is not _INT64 and rows.dtype.kind == "i":
            rows = rows.astype(_INT64)  # NumPy's default on Windows is int32
        addresses = None
        if binding.addresses:
            try:
                rows = self._source.inner_indices(task.indices)
            except (RowProblem, NotPlanned):
                return False
            if (addresses := binding.addresses(rows, len(positions))) is None:
                return False
        elif self._source.reorderings or type(rows) is not np.ndarray or rows.dtype is not _INT64:
            rows = self._rows(task)
        # The table holds draws for many batches, and this one is usually among them.
        first, drawn = 0, table.positions if table and table.key == task.known_key else None
        is_alike = drawn and type(positions) is range and positions.step == drawn.step
        if drawn and is_alike and positions[0] in drawn and positions[-1] in drawn:
            first = drawn.index(positions[0])
        elif table is None or table.positions is not None:
            binding.table = table = _table_for(binding.outputs, task)
        if rows is None or table is None:
            return False
        scratch = this_thread.scratch
        if len(scratch) < table.scratch_words:
            scratch = driver.scratch(table.scratch_words)

        made: list[Any] = []
        if in_numpy:  # which costs much less than making NDArrays and then views of them
            targets = table.fields["target"]
            for at, output in enumerate(binding.outputs):
                made.append(np.empty((len(positions), *output.row_shape), output.dtype))
                targets[at] = addressof(c_char.from_buffer(made[at]))

        read = perf_counter()
        fill, status = driver.compiled(), driver.DONE
        if addresses is None:
            status = fill(table.fields, rows, binding.length, first, api.functions, scratch)
        else:
            for at, own in enumerate(addresses):
                scratch[at], field = 0, table.fields[at : at + 1]
                status = status or fill(field, own, 0, first, api.functions, scratch[at:])
        filled = perf_counter()
        if not in_numpy:
            handles = filter(None, scratch[: len(binding.outputs)].tolist())
            made = list(map(api.array_class, map(c_void_p, handles)))
        if status == driver.OUT_OF_RANGE:
            return False
        if status:
            check_status(status)
        if not in_numpy and len(positions) * binding.row_bytes >= heap.SMALLEST_BYTES:
            for address, output in zip(table.fields["allocated"].tolist(), binding.outputs):
                heap.note_block(address, len(positions) * output.layout["size"])

        for position, labels in binding.lists.items():
            try:
                column = trees.split(labels.gather(rows))
                made.insert(position, trees.deliver(column, arrays.current_library()))
            except (RowProblem, IndexError):
                return False
        batch.result, batch.data = made if binding.is_tuple else made[0], binding.columns
        name = this_thread.name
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
            if type(indices) is np.ndarray and indices.dtype is _INT64:
                return indices
            if type(indices) is range:
                return np.arange(indices.start, indices.stop, indices.step, _INT64)
            return np.array(indices, _INT64) if INTEGERS.issuperset(map(type, indices)) else None
        except (RowProblem, OverflowError, NotPlanned):
            return None

    def _bind_again(self, task: Task) -> _Binding | None:
        thread = self._thread
        if thread.batches_until_retry:
            thread.batches_until_retry -= 1
            return None
        try:
            thread.binding = _bind(self._source, self._step, task)
        except (RowProblem, InputError, NotPlanned):  # the steps report it
            thread.binding = None
        thread.batches_until_retry = 0 if thread.binding else _RETRY_AFTER
        return thread.binding


def _bind(source: Source, step: GraphStep | None, task: Task) -> _Binding | None:
    trial, api = Batch(task), native_api()
    source.run(trial)
    version = step.version_for(trial) if step else None
    bound = version.lowering.bound if version else None
    if api is None or (version and bound is None):
        return None
    fields, columns = source.direct_fields(), trees.fields(trial.data)
    in_arrays = {key for key in fields if isinstance(columns.get(key), Rows)}
    # The guards say nothing of what a list holds, so the graph must not depend on that.
    looked_at = fields if version and version.lowering.tests_identity else ()
    if not in_arrays.issuperset([*looked_at, *(version.types if version else ())]):
        return None
    guards = Guards([version.guards] if version else [])
    guards.same(np_scope_reader())
    handles = {key: field.watch(guards) for key, field in fields.items()}
    tree: Any = bound.graph.outputs if bound else unchanged(Inputs(trial, trial.data))
    is_tuple, outputs, lists = type(tree) is tuple, [], {}
    is_joined, read = isinstance(source, JoinedSource), []
    for position, value in enumerate(tree if is_tuple else [tree]):
        if not isinstance(value, Expr) or value.source not in fields.keys() & columns:
            return None
        key, passes = value.source, bound.lanes[value].passes if bound else []
        if key not in in_arrays and not passes and fields[key].is_batched():
            lists[position] = fields[key]
        elif output := _output(value, columns[key], handles[key], passes):
            outputs.append(output)
            read.append(fields[key])
            if is_joined:
                output.layout.update(base=0, stride=1)
        else:
            return None
    if not outputs:
        return None

    def empty_column(value: Expr) -> Column:
        return Delivered(None) if value.type else cast(Column, columns[value.source]).select([])

    length, left = min(map(len, fields.values())), trees.map_columns(tree, empty_column)
    most_rows = arrays.MAX_ELEMENTS // max(math.prod(it.shape[1:].tolist()) for it in outputs)
    row_bytes = max(output.layout["size"] for output in outputs)
    addresses = RowAddresses(read) if is_joined else None
    return _Binding(
        guards,
        version,
        api,
        outputs,
        lists,
        is_tuple,
        left,
        length,
        most_rows,
        row_bytes,
        addresses,
    )


def _output(
    value: Expr, column: trees.Tree, handle: int, passes: list[ColumnPass]
) -> _Output | None:
    """None unless kernels alone make the field, from rows that they can read where they lie."""
    kernels = [each for each in passes if isinstance(each, KernelPass) and each.is_sized]
    if not isinstance(column, Rows) or len(kernels) < len(passes):
        return None
    memory = row_layout(column.array)
    after = value.type or type_of_rows(column.library, column.array.shape[1:], column.array.dtype)
    if memory is None or not arrays.supports(after.dtype) or 0 in after.shape:
        return None
    shape = np.array([len(after.shape) + 1, *after.shape], np.uint32)
    layout = {
        "base": memory.base,
        "stride": memory.stride,
        "handle": handle,
        "shape": shape.ctypes.data,
        "size": math.prod(after.shape) * after.dtype.itemsize,
        "type_code": type_code(after.dtype),
    }
    return _Output(layout, kernels[0] if kernels else None, column, shape, after.shape, after.dtype)


def _table_for(outputs: Sequence[_Output], task: Task) -> _DriverTable | None:
    numbers, fields, programs, counts = Evaluation(task), [], [], []
    for output in outputs:
        layout, kernels, source = output.layout, output.kernels, output.source
        if kernels is None:
            fields.append(driver.FieldPlan(**layout))
            continue
        try:
            program, first = kernels.program_for(numbers, source.array.shape[1:])
        except (RowProblem, InputError):
            return None
        fields.append(program.field(first, **layout))
        programs.append(program)
        counts += [] if kernels.is_fixed else [max(program.sample_count - first, 0)]
    own = task.positions if isinstance(task.positions, range) else range(0)
    covered = range(own.start, 2**62 * bool(own), own.step)[: min(counts)] if counts else None
    words = driver.scratch_words(len(fields), max([0, *(each.scratch_bytes for each in programs)]))
    return _DriverTable(driver.table_of(fields), words, programs, task.known_key, covered)

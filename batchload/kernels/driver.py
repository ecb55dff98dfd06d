"""The one compiled function that makes a batch: it walks a table of kernels for each sample.

A sample goes from its source through two scratch buffers to its place in the output, so it stays
in cache, and the output is the only memory that grows with the batch.
"""

from __future__ import annotations

import functools
import threading
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from batchload.kernels.compiler import compile_cached, helper
from batchload.kernels.intrinsics import call_kernel, copy_span, intrinsic, prefetch, view

DONE, OUT_OF_RANGE = 0, 1  # anything else is MXNet's status
CACHE_LINE = 64

_PREFETCHED_BYTES = 4096
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14
_CPU = 1
_MOST_AXES = 32


class FieldPlan(NamedTuple):
    """How to fill one field of a batch. Most are addresses, whose memory the caller keeps alive."""

    # Sample i is at `base + rows[i] * stride`. Given an NDArray's handle, that supplies the base.
    base: int = 0
    stride: int = 0
    handle: int = 0
    # It goes to `target + i * size`, `target + offsets[i]`, or else a new NDArray of `shape`.
    target: int = 0
    size: int = 0
    offsets: int = 0
    shape: int = 0  # uint32: the number of axes, then a sample's sizes
    type_code: int = 0
    allocated: int = 0  # the driver stores here where that NDArray's memory begins
    # For each step: a kernel, where its args begin, and its constants. Without steps, a copy.
    steps: int = 0
    step_count: int = 0
    buffer_bytes: int = 0
    # float64. Those in `columns` differ by sample, and each has a row of `varying`.
    args: int = 0
    arg_count: int = 0
    columns: int = 0
    column_count: int = 0
    varying: int = 0
    varying_length: int = 0


_FIELD = np.dtype([(name, np.int64) for name in FieldPlan._fields])


def table_of(fields: list[Any]) -> np.ndarray:
    return np.array(fields, _FIELD)


def scratch_words(field_count: int, program_bytes: int) -> int:
    """Room for the new handles, a shape, and a program's buffers, args and work on cache lines."""
    return field_count + _MOST_AXES + (program_bytes + 3 * CACHE_LINE) // 8


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scratch = np.empty(0, np.int64)
        self.name = threading.current_thread().name


this_thread = _ThreadState()


def scratch(words: int) -> np.ndarray:
    if len(this_thread.scratch) < words:
        this_thread.scratch = np.empty(words, np.int64)
    return this_thread.scratch


@intrinsic
def call_c(_: Any, address: Any, args: Any) -> Any:
    """Call a C function that takes integers and pointers, and returns a status."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [
            context.cast(builder, builder.extract_value(values[1], at), given, numba.int64)
            for at, given in enumerate(args)
        ]
        function = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), words)

    return numba.int32(numba.int64, args), generate


@helper
def _next_line(address: Any) -> int:
    return address + -address % CACHE_LINE


@helper
def _copy_rows(field: Any, base: int, rows: Any, target: int) -> None:
    size, last = field.size, len(rows) - 1
    lines = min(size // CACHE_LINE + 2, 16) if size > 8 else 1
    ahead = 2 + 16 // lines
    for sample in range(-ahead, len(rows)):
        upcoming = base + rows[min(sample + ahead, last)] * field.stride
        for line in range(lines):
            prefetch(upcoming + line * CACHE_LINE)
        if sample >= 0:
            source = view(base + rows[sample] * field.stride, size, np.uint8)
            copy_span(view(target + sample * size, size, np.uint8), 0, source, 0, size)


@helper
def _walk(field: Any, base: int, rows: Any, first: int, target: int, scratch: int) -> None:
    stride, count, last = field.stride, field.step_count, len(rows) - 1
    steps, columns = (
        view(field.steps, 3 * count, np.int64),
        view(field.columns, field.column_count, np.int64),
    )
    varying = view(field.varying, field.column_count * field.varying_length, np.float64)
    numbers = scratch + 2 * field.buffer_bytes
    work = _next_line(numbers + 8 * field.arg_count)
    args = view(numbers, field.arg_count, np.float64)
    copy_span(args, 0, view(field.args, field.arg_count, np.float64), 0, field.arg_count)
    known_bytes = max(stride, np.int64(args[1] * args[2] * args[3]))
    lines = min(known_bytes, _PREFETCHED_BYTES) // CACHE_LINE + 2
    ahead, lines_a_step = 2 + 32 // lines, (lines + count - 1) // count
    for sample in range(len(rows)):
        # Shuffled rows are far apart, so the processor cannot guess the next ones. Their ends go
        # earlier still, since finding a page takes longer than reading it.
        distant = base + rows[min(sample + ahead + 3, last)] * stride
        prefetch(distant)
        prefetch(distant + known_bytes - 1)
        upcoming = base + rows[min(sample + ahead, last)] * stride
        for at in range(field.column_count):
            args[columns[at]] = varying[at * field.varying_length + first + sample]
        source = base + rows[sample] * stride
        for step in range(count):
            for line in range(step * lines_a_step, min((step + 1) * lines_a_step, lines)):
                prefetch(upcoming + line * CACHE_LINE)
            own = steps[3 * step + 1]
            if args[own] == 0:
                continue
            if step < count - 1:
                result = scratch + field.buffer_bytes if source == scratch else scratch
            elif field.offsets:
                result = target + view(field.offsets, len(rows), np.int64)[sample]
            else:
                result = target + sample * field.size
            view(work, 1, np.int64)[0] = base + rows[min(sample + ahead + 1, last)] * stride
            call_kernel(
                steps[3 * step], source, result, numbers + 8 * own + 8, steps[3 * step + 2], work
            )
            source = result


def _fill(table: Any, rows: Any, length: int, first: int, mxnet: Any, scratch: Any) -> int:
    """The new arrays' handles begin `scratch`. With a `length`, the rows must lie below it."""
    start, count = np.int64(scratch.ctypes.data), len(table)
    sizes, answer = start + 8 * count, start + 8 * (count + _MOST_AXES - 1)
    for at in range(count):
        scratch[at] = 0
    for sample in range(len(rows) if length else 0):
        if not 0 <= rows[sample] < length:
            return OUT_OF_RANGE
    create, get_data, wait, madvise = mxnet[0], mxnet[1], mxnet[2], mxnet[3]
    for at in range(count):
        field = table[at]
        base, target = field.base, field.target
        if field.handle:  # an operator may still be writing it, or may have moved it
            status = call_c(wait, (field.handle,))
            status = status or call_c(get_data, (field.handle, answer))
            if status:
                return status
            base = view(answer, 1, np.int64)[0]
        if field.shape and not target:
            rank = np.int64(view(field.shape, 1, np.uint32)[0])
            shape = view(sizes, rank, np.uint32)
            copy_span(shape, 0, view(field.shape, rank, np.uint32), 0, rank)
            shape[0] = len(rows)
            status = call_c(create, (sizes, rank, _CPU, 0, 0, field.type_code, start + 8 * at))
            status = status or call_c(get_data, (scratch[at], answer))
            if status:
                return status
            target = field.allocated = view(answer, 1, np.int64)[0]
            # Faulting a large array in 4 kB at a time takes longer than filling it.
            if madvise and len(rows) * field.size >= 2 * _HUGE_PAGE:
                low, high = target + -target % _HUGE_PAGE, target + len(rows) * field.size
                call_c(madvise, (low, high - high % _HUGE_PAGE - low, _MADV_HUGEPAGE))
        if field.step_count:
            _walk(field, base, rows, first, target, _next_line(answer + 8))
        else:
            _copy_rows(field, base, rows, target)
    return DONE


@functools.lru_cache(maxsize=None)
def compiled() -> Any:
    """`fill(table, rows, length, first, mxnet, scratch)`: it holds no GIL and checks no types."""
    number = numba.int64
    rows = numba.types.Array(number, 1, "A", readonly=True)
    table = numba.types.Array(numba.from_dtype(_FIELD), 1, "C")
    signature = number(table, rows, number, number, number[::1], number[::1])
    fill = compile_cached(functools.partial(numba.njit, signature, nogil=True), _fill, "batch")
    return fill.overloads[signature.args].entry_point

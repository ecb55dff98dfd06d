"""A list of kernel calls with their numbers, in the form that the driver reads."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np

from batchload.common.shapes import Pixels, Run, Shape
from batchload.kernels import driver

_NO_MXNET = np.zeros(4, np.int64)
_EVERYTHING = (0, 2**31, 0, 2**31)


class KernelCall(NamedTuple):
    """One kernel in a program. Each of `args` is a number, or an array with one per sample."""

    address: int
    args: tuple[Any, ...]  # whether it applies to the sample, then what the kernel reads
    constants: np.ndarray | None
    target_bytes: int
    work_bytes: int


class Program:
    """Calls that turn samples into arrays of `shape` and `dtype`. Threads may share one.

    The last call applies to every sample, since it is the one that writes the output.
    """

    def __init__(
        self, calls: Sequence[KernelCall], shape: Shape, dtype: np.dtype, region_read: Shape | None
    ) -> None:
        self.region_read = region_read or _EVERYTHING
        self.shape = shape
        self.dtype = dtype
        self.is_uniform = not any(isinstance(size, np.ndarray) for size in shape)
        self._calls = calls
        steps: list[int] = []
        args: list[Any] = []
        for call in calls:
            steps += (
                call.address,
                len(args),
                0 if call.constants is None else _address(call.constants),
            )
            args += call.args
        columns = [column for column, arg in enumerate(args) if type(arg) is np.ndarray]
        varying = np.array([args[column] for column in columns], np.float64)
        self.sample_count = varying.shape[-1]  # 0 if it suits any sample
        for column in columns:
            args[column] = 0
        buffer_bytes = max([call.target_bytes for call in calls[:-1]], default=0)
        buffer_bytes += -buffer_bytes % driver.CACHE_LINE
        self.scratch_bytes = (
            2 * buffer_bytes + 8 * len(args) + max(call.work_bytes for call in calls)
        )
        self._memory = np.array(steps + columns, np.int64), np.array(args, np.float64), varying
        at_steps, at_args, at_varying = map(_address, self._memory)
        self._field = driver.FieldPlan(
            size=calls[-1].target_bytes,
            steps=at_steps,
            step_count=len(calls),
            buffer_bytes=buffer_bytes,
            args=at_args,
            arg_count=len(args),
            columns=at_steps + 8 * len(steps),
            column_count=len(columns),
            varying=at_varying,
            varying_length=self.sample_count,
        )

    def field(self, first: int, **ends: int) -> driver.FieldPlan:
        """For a batch that begins at sample `first` of those that the program was made for."""
        return self._field._replace(varying=self._field.varying + 8 * first, **ends)

    def run(self, pixels: Pixels, target: int, first: int = 0) -> None:
        """Write every sample into the batch at address `target`. The shape must be uniform."""
        self._drive(pixels, first, target, 0)

    def scatter(self, pixels: Pixels, target: int, places: Sequence[int]) -> None:
        """Like `run`, but sample i goes to row `places[i]` of the batch."""
        offsets = np.array(places, np.int64) * self._field.size
        self._drive(pixels, 0, target, _address(offsets))

    def run_ragged(self, pixels: Pixels) -> list[np.ndarray]:
        """An array for each sample."""
        shapes = np.stack(np.broadcast_arrays(*self.shape, pixels.rows)[:-1], 1).astype(np.int64)
        ends = np.cumsum(shapes.prod(axis=1))
        memory, offsets = np.empty(ends[-1], self.dtype), np.append(0, ends) * self.dtype.itemsize
        self._drive(pixels, 0, _address(memory), _address(offsets))
        parts = zip([0, *ends.tolist()], ends.tolist(), shapes.tolist())
        return [memory[start:end].reshape(shape) for start, end, shape in parts]

    def _drive(self, pixels: Pixels, first: int, target: int, offsets: int) -> None:
        count = len(pixels.rows)
        runs = [Run(0, pixels.rows, None)]
        if pixels.load is not None:
            regions = np.empty((count, 4), np.int64)
            for column, edge in zip(regions.T, self.region_read):
                column[:] = edge[first : first + count] if isinstance(edge, np.ndarray) else edge
            runs = pixels.load(regions)
        size, rest = self._field.size, self._field[6:]
        tables = driver.table_of(
            [
                (pixels.base, pixels.stride, 0, target, size, offsets + 8 * start, *rest)
                if offsets
                else (pixels.base, pixels.stride, 0, target + start * size, size, 0, *rest)
                for start, _, _ in runs
            ]
        )
        fill = driver.compiled()
        scratch = driver.scratch(driver.scratch_words(1, self.scratch_bytes))
        for table, (start, rows, decode) in zip(tables[:, None], runs):
            if decode is not None:
                decode()
            fill(table, rows, 0, first + start, _NO_MXNET, scratch)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]

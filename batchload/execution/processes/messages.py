"""What loader and worker say to each other."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import RowProblem
from batchload.execution.processes.packed_error import PackedError
from batchload.sampling.task import Task
from batchload.steps import collate, trees
from batchload.steps.batch import Timing
from batchload.steps.columns import Column, Delivered, Items, Rows

_STACKED_BELOW_BYTES = 1 << 16  # for a larger sample, the extra copy costs more than pickling


class Ready(NamedTuple):
    """A new process's first message."""

    pid: int
    bytes_with_mxnet: int = 0  # its private memory, if it has loaded a copy of MXNet
    error: PackedError | None = None


class Identity(NamedTuple):
    """What `multiprocessing` is to say of a worker. A process that gets None is the template."""

    name: str
    numbers: tuple[int, ...]
    loader_name: str
    loader_pid: int


class Request(NamedTuple):
    steps: list[int]
    task: Task
    data: trees.Tree
    origins: dict[int, str]
    skips: bool
    modes: tuple[bool, ...]
    timeout: float
    has_new_tail: bool  # whether the transforms after the steps have changed since the fork


class Reply(NamedTuple):
    task: Task | None  # if samples were skipped
    data: trees.Tree
    result: Any
    container: type
    failures: dict[int, tuple[Any, PackedError]]
    timings: list[Timing]
    bytes_with_mxnet: int


def compact(data: trees.Tree) -> trees.Tree:
    """The same samples in the form that is quickest to send: few NumPy arrays, and no NDArrays."""
    return trees.map_columns(trees.opened(data), _compact_column)


def _compact_column(column: Column) -> Column:
    if isinstance(column, Delivered):
        return column
    if isinstance(column, Rows):
        return Rows(column.stacked(), None, column.library)
    column = column.undecoded()
    if not isinstance(column, Items):
        return column
    values, library = column.values, column.library
    if len(set(map(type, values))) != 1:
        return column
    first = values[0]
    if isinstance(first, (np.number, np.bool_)):
        return Rows(np.array(values), None, ArrayLibrary.NUMPY)
    is_ndarray = arrays.library_of(first) in (ArrayLibrary.LEGACY, ArrayLibrary.MX_NP)
    if not (is_ndarray or type(first) is np.ndarray) or not arrays.supports(np.dtype(first.dtype)):
        return column
    if not first.ndim and library is not ArrayLibrary.MX_NP:  # rows would come out as scalars
        return column
    if arrays.view(first).nbytes < _STACKED_BELOW_BYTES:
        with contextlib.suppress(RowProblem):  # their shapes or dtypes differ
            return Rows(collate.stack(values, ArrayLibrary.NUMPY, promotes=False), None, library)
    views = column.unstacked()
    # As NumPy arrays, MXNet samples of several dtypes would be promoted and not refused.
    return Items(views, library) if len({view.dtype for view in views}) == 1 else column

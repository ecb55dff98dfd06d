"""What loader and worker say to each other, with the arrays going through the slot."""

from __future__ import annotations

import pickle
import traceback
from typing import Any, NamedTuple

import numpy as np

from batchload import trees
from batchload.bridge import arrays
from batchload.bridge.arrays import Kind
from batchload.bridge.modes import Modes
from batchload.columns import Column, Finished, Items, Rows
from batchload.errors import add_cause
from batchload.execution.processes import pickling
from batchload.execution.processes.slot import Slot
from batchload.sampling.task import Task
from batchload.steps import Timing


class Ready(NamedTuple):
    """A new process's first message."""

    pid: int
    has_mxnet: bool
    private_bytes: int
    error: PackedError | None = None


class Request(NamedTuple):
    step: int
    task: Task
    data: trees.Tree
    origins: dict[int, str]
    skips: bool
    modes: Modes
    timeout: float


class Reply(NamedTuple):
    task: Task
    data: trees.Tree
    result: Any
    container: type
    failures: dict[int, tuple[Any, PackedError]]
    timing: Timing


class PackedError(NamedTuple):
    """An exception in forms that are ever more certain to arrive."""

    pickles: list[bytes]
    text: str
    stack: str

    @classmethod
    def of(cls, error: BaseException) -> PackedError:
        pickles = []
        # The second form skips a constructor whose arguments are not the exception's `args`.
        for form in (error, _Bare(type(error), error.args, vars(error))):
            try:
                pickles.append(pickling.Pickler(by_value=False, apart=False).dumps(form))
            except Exception:
                continue
        stack = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        return cls(pickles, f"{type(error).__name__}: {error}", stack)

    def unpacked(self) -> Exception:
        error: Exception = RuntimeError(f"a worker raised {self.text}")
        for data in self.pickles:
            try:
                candidate = pickling.loads(data)
                if (
                    isinstance(candidate, Exception)
                    and f"{type(candidate).__name__}: {candidate}" == self.text
                ):
                    error = candidate
                    break
            except Exception:
                continue
        add_cause(error, f"in a worker process:\n{self.stack}")
        return error


class Parcel(NamedTuple):
    """A pickled message, with its arrays apart."""

    data: bytes
    buffers: list[Any]
    went_by_pipe: bool = False

    @classmethod
    def of(cls, message: Any, by_value: bool = False) -> Parcel:
        pickler = pickling.Pickler(by_value, apart=True)
        return cls(pickler.dumps(message), pickler.buffers)

    def send(self, connection: Any, slot: Slot) -> bool:
        """Returns whether the slot had room."""
        fits = slot.write(self.buffers)
        sizes = [buffer.nbytes for buffer in self.buffers]
        connection.send_bytes(pickle.dumps((self.data, sizes, fits)))
        for buffer in () if fits else self.buffers:
            connection.send_bytes(buffer)
        return fits

    @classmethod
    def receive(cls, connection: Any, slot: Slot) -> Parcel:
        data, sizes, fits = pickle.loads(connection.recv_bytes())
        buffers = slot.read(sizes) if fits else [bytearray(connection.recv_bytes()) for _ in sizes]
        return cls(data, buffers, went_by_pipe=not fits)

    def opened(self) -> Any:
        return pickling.loads(self.data, self.buffers)


def compact(data: trees.Tree) -> trees.Tree:
    """The same samples, in one NumPy array for each field that allows it."""
    return None if data is None else trees.map_columns(trees.opened(data), _compact_column)


def _compact_column(column: Column) -> Column:
    if isinstance(column, Finished):
        return column
    if isinstance(column, Rows):
        return Rows(column.stacked(), None, column.kind)
    if not isinstance(column, Items):
        return Items(column.unstacked(), column.kind)
    values = column.values
    if len(set(map(type, values))) != 1:
        return column
    if isinstance(values[0], (np.number, np.bool_)):
        return Rows(np.array(values), None, Kind.NUMPY)
    if type(values[0]) is not np.ndarray and arrays.kind_of(values[0]) in (None, Kind.NUMPY):
        return column
    views = [arrays.view(value) for value in values]
    if views[0].dtype.kind not in "buif" or not (views[0].ndim or column.kind is Kind.MX_NP):
        return column
    if len({(view.shape, view.dtype) for view in views}) == 1:
        return Rows(np.array(views), None, column.kind)
    return Items(views, column.kind)


class _Bare(NamedTuple):
    cls: Any
    args: tuple[Any, ...]
    attributes: dict[str, Any]

    def __reduce__(self) -> Any:
        return _revive, tuple(self)


def _revive(cls: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(attributes)
    return error

"""The user's code for workers that are not forked from us, with one shared copy of its arrays.

The file holds the arrays and the pickles, then a table of contents, then where that begins. Workers
map it copy-on-write.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import mmap
import multiprocessing
import os
import pickle
import struct
import sys
import types
from typing import IO, Any, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.execution.processes import module_state, pickling
from batchload.execution.processes.descriptors import nameless_file, private
from batchload.execution.processes.slot import warn_of_small_shared_memory
from batchload.steps.base import Step

_SHARED_FROM_BYTES = 512
_ALIGNMENT = 64
_FOOTER = struct.Struct("<Q")

_memory: Any = None  # in a worker: the mapped file


class Payload(NamedTuple):
    file: IO[bytes]
    has_fallbacks: bool
    needs_mxnet: bool  # in a way that unpickling would not show


def write(steps: Sequence[Step], fallbacks: Sequence[Step]) -> Payload:
    try:
        return _write(nameless_file(), steps, fallbacks)
    except _NoRoom:
        warn_of_small_shared_memory()
    try:
        return _write(nameless_file(in_memory=False), steps, fallbacks)
    except _NoRoom as error:
        raise OSError(
            "neither shared memory nor the temporary folder has room for the dataset's arrays; "
            "point TMPDIR to a larger disk, or use thread_pool=True"
        ) from error.__cause__


def held_in_memory(file: IO[bytes]) -> mmap.mmap:
    """Map every page in the loader too.

    Linux counts a page that only one process has touched as that process's own, so a worker would
    seem to grow with the dataset.
    """
    memory = private(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE].max()
    return memory


def read(file: IO[bytes]) -> tuple[list[Step], memoryview]:
    """Take on the loader's folder, arguments and settings. Returns steps and pickled fallbacks."""
    global _memory
    _memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    (start,) = _FOOTER.unpack(_memory[-_FOOTER.size :])
    spans, folder, sys.argv[:], key, modules = pickle.loads(_memory[start : -_FOOTER.size])
    multiprocessing.current_process().authkey = key  # which a Manager's proxies need
    with contextlib.suppress(OSError):
        os.chdir(folder)
    steps, fallbacks = (memoryview(_memory)[start : start + size] for start, size in spans)
    module_state.adopt(modules)
    return pickling.loads(steps), fallbacks


class _NoRoom(BaseException):
    """Passes through the handlers that report what cannot be pickled."""


def _write(file: IO[bytes], steps: Sequence[Step], fallbacks: Sequence[Step]) -> Payload:
    try:
        sharer = _Sharer(file, {})
        pickles = [_pickled(sharer, steps), b""]
        # They are rarely needed, and can run in the loader instead.
        with contextlib.suppress(pickle.PicklingError):
            pickles[1] = _pickled(_Sharer(file, sharer.written), fallbacks)
        spans = [(_append(file, data), len(data)) for data in pickles]
        key = bytes(multiprocessing.current_process().authkey)
        modules = module_state.noted(
            [*steps, *fallbacks], lambda value: _Sharer(file, sharer.written).dumps(value)
        )
        contents = pickle.dumps((spans, os.getcwd(), sys.argv, key, modules))
        _append(file, _FOOTER.pack(_append(file, contents)), aligned=False)
    except BaseException:
        file.close()
        raise
    needs_mxnet = sharer.imports_mxnet or any(step.gets_mxnet for step in steps)
    return Payload(file, bool(pickles[1]), needs_mxnet)


def _pickled(sharer: _Sharer, steps: Sequence[Step]) -> bytes:
    try:
        return sharer.dumps(list(steps))
    except Exception as error:
        culprit = _culprit(list(steps), set()) or "the dataset"
        raise pickle.PicklingError(
            f"{culprit} cannot be sent to a worker process ({error}); create it on first use "
            "inside the worker, or take it from a multiprocessing.Manager if it is to be shared. "
            "Or pass thread_pool=True" + " or start_method='fork'" * hasattr(os, "fork")
        ) from error


class _Sharer(pickling.Pickler):
    """Writes large arrays to `file`. Without one, it only tries whether the rest can be pickled."""

    def __init__(self, file: IO[bytes] | None, written: dict[int, tuple[Any, int]]) -> None:
        super().__init__(by_value=True, apart=False)
        self.written = written  # by id: the array, which keeps that id, and where it starts
        self.imports_mxnet = False
        self._file = file

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            names = value.__code__.co_names
            self.imports_mxnet |= any(name.partition(".")[0] == "mxnet" for name in names)
        library = arrays.library_of(value)
        if library is None or (
            library is ArrayLibrary.NUMPY and type(value) not in (np.ndarray, np.memmap)
        ):
            return super().reducer_override(value)
        values = arrays.view(value)
        if values.nbytes < _SHARED_FROM_BYTES or values.dtype.hasobject or not values.ndim:
            return super().reducer_override(value)
        if self._file is None:
            return list, ()
        mapped = pickling.place_in_file(values)
        if mapped is not None:
            return _mapped, (*mapped, values.shape, values.dtype, values.strides, type(value))
        if id(value) not in self.written:
            self.written[id(value)] = value, _append_array(self._file, values)
        return _shared, (self.written[id(value)][1], values.shape, values.dtype, library)


def _append_array(file: IO[bytes], values: np.ndarray) -> int:
    rows = max((1 << 24) * len(values) // values.nbytes, 1)  # a strided array goes in pieces
    pieces = (np.ascontiguousarray(values[at : at + rows]) for at in range(0, len(values), rows))
    starts = [
        _append(file, piece.reshape(-1).view(np.uint8), aligned=not number)
        for number, piece in enumerate(pieces)
    ]
    return starts[0]


def _append(file: IO[bytes], data: Any, aligned: bool = True) -> int:
    try:
        start = file.seek(file.tell() + -file.tell() % _ALIGNMENT * aligned)
        rest = memoryview(data).cast("B")
        while rest:
            rest = rest[file.write(rest) :]
    except OSError as error:
        raise _NoRoom from error
    return start


def _shared(start: int, shape: tuple[int, ...], dtype: np.dtype, library: ArrayLibrary) -> Any:
    values: np.ndarray = np.ndarray(shape, dtype, _memory, start)
    return values if library is ArrayLibrary.NUMPY else arrays.borrow(values, library)


def _mapped(
    path: str, mode: Any, offset: int, shape: Any, dtype: np.dtype, strides: Any, cls: Any
) -> np.ndarray:
    whole = _whole_file(path, mode)
    values = np.ndarray(shape, dtype, whole, offset, strides).view(cls)
    if cls is np.memmap:  # with the file's name and mode, its rows can go back without a copy
        values.__array_finalize__(whole)
    return values


@functools.lru_cache(maxsize=None)
def _whole_file(path: str, mode: Any) -> np.memmap:
    return np.memmap(path, np.uint8, mode)


def _culprit(value: Any, seen: set[int], name: str = "") -> str:
    """The path to the innermost thing in `value` that cannot be pickled."""
    if id(value) in seen:
        return ""
    seen.add(id(value))
    try:
        _Sharer(None, {}).dumps(value)
    except Exception:
        inner = (_culprit(part, seen, part_name) for part_name, part in _parts_of(value, name))
        return next(filter(None, inner), f"{name} ({type(value).__name__})")
    return ""


def _parts_of(value: Any, name: str) -> list[tuple[str, Any]]:
    """What `value` holds, each under the name that a message would give it."""
    if isinstance(value, types.MethodType):
        return [(name or type(value.__self__).__name__, value.__self__)]
    if isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or ())
        used = {
            key: value.__globals__[key]
            for key in value.__code__.co_names
            if key in value.__globals__
        }
        with contextlib.suppress(ValueError):  # a variable that is not assigned yet
            used.update((key, cell.cell_contents) for key, cell in cells)
        return [(f"{key}, used by {value.__name__},", part) for key, part in used.items()]
    is_ours = type(value).__module__.startswith("batchload.")
    if isinstance(value, (list, tuple)):
        return [(name and f"{name}[{at}]", part) for at, part in enumerate(value[:100])]
    if isinstance(value, dict):
        return [(f"{name}[{key!r}]", part) for key, part in itertools.islice(value.items(), 100)]
    attributes = getattr(value, "__dict__", {}).items()
    return [
        ("" if is_ours else f"{name or type(value).__name__}.{key}", part)
        for key, part in attributes
    ]

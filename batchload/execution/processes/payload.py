"""The user's code for workers that are not forked from us, with one shared copy of its arrays.

The file holds the arrays and the pickles, then its `_Contents`. Workers map it copy-on-write.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import mmap
import multiprocessing
import os
import pickle
import sys
import types
from multiprocessing import spawn
from typing import IO, Any, NamedTuple, Sequence

import numpy as np
import psutil

from batchload.bridge import arrays, patches
from batchload.bridge.arrays import ArrayLibrary
from batchload.bridge.modes import Modes
from batchload.common.limits import available_memory
from batchload.execution.processes import module_state, pickling, reachable
from batchload.execution.processes.descriptors import nameless_file, private, write_all
from batchload.steps.base import Step

_SHARED_FROM_BYTES = 512
_ALIGNMENT = 64

# In a worker: the mapped file, and what it holds.
_memory: memoryview
_contents: _Contents
_waiting: list[tuple[str, types.ModuleType]] = []  # for their final update


class Payload(NamedTuple):
    file: IO[bytes]
    memory: mmap.mmap
    start: int  # of the contents
    has_fallbacks: bool


class _Contents(NamedTuple):
    """A slice says where a pickle lies in the file."""

    steps: slice
    fallbacks: slice
    states: dict[str, slice]  # by module
    imports: list[str]  # the user's modules that the steps come from, and MXNet if they need it
    modes: Modes
    float_errors: Any  # as `np.geterr` gives them
    preparation: dict[str, Any]  # for `multiprocessing`; a Manager's proxies need its key


def write(steps: Sequence[Step], fallbacks: Sequence[Step], modes: Modes) -> Payload:
    # A copy of the arrays may be as large as this process. If that would not fit, it goes to disk.
    file = nameless_file(in_memory=psutil.Process().memory_info().rss < available_memory())
    try:
        sharer = _Sharer(file, {})
        dumps = functools.partial(_try_pickling, file, sharer.written)
        pickled = _pickled(sharer, steps)
        spare = dumps(list(fallbacks)) or b""  # they are rarely needed, and can run in the loader
        states = module_state.noted([*steps, *fallbacks], dumps)
        needs_mxnet = sharer.imports_mxnet or any(step.gets_mxnet for step in steps)
        key = bytes(multiprocessing.current_process().authkey)
        contents = _Contents(
            _append(file, pickled),
            _append(file, spare),
            {name: _append(file, pickle.dumps(state)) for name, state in states.items()},
            ["mxnet"] * needs_mxnet + list(filter(reachable.is_own, sharer.modules)),
            modes,
            # The other two modes need the handler of `np.seterrcall`, which stays here.
            {kind: mode for kind, mode in np.geterr().items() if mode not in ("call", "log")},
            {"dir": os.getcwd(), "sys_argv": sys.argv, "authkey": key},
        )
        start = _append(file, pickle.dumps(contents)).start
    except BaseException:
        file.close()
        raise
    # Linux would count a page that only one worker has touched as that worker's own.
    memory = private(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE].max()
    return Payload(file, memory, start, bool(spare))


def read(file: IO[bytes], start: int) -> list[Step]:
    """Take on the loader's folder, arguments and settings, and return its steps."""
    global _memory, _contents
    _memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    _contents = pickle.loads(_memory[start:])
    spawn.prepare(_contents.preparation)
    patches.when_loaded("mxnet", lambda mxnet: _contents.modes.adopt())
    # A module gets its settings before the next one reads them, and again once all have run.
    for update in (_update_module, _finish_module):
        for name in _contents.states:
            patches.when_loaded(name, functools.partial(update, name))
        for name in _contents.imports:
            importlib.import_module(name)
    np.seterr(**_contents.float_errors)
    return pickling.loads(_memory[_contents.steps])


def read_fallbacks() -> list[Step]:
    return pickling.loads(_memory[_contents.fallbacks])


def _finish_module(name: str, module: types.ModuleType) -> None:
    """Wait for any module that is importing this one, since a setting may be one of its classes."""
    _waiting.append((name, module))
    others = (reachable.namespace(sys.modules.get(it)) for it in _contents.states if it != name)
    if not any(getattr(it.get("__spec__"), "_initializing", False) for it in others):
        while _waiting:
            _update_module(*_waiting.pop(0), is_final=True)


def _update_module(name: str, module: types.ModuleType, is_final: bool = False) -> None:
    state = pickle.loads(_memory[_contents.states[name]])
    module_state.update(module, state, name, functools.partial(_try_pickling, None, {}), is_final)


def _pickled(sharer: _Sharer, steps: Sequence[Step]) -> bytes:
    try:
        return sharer.dumps(list(steps))
    except MemoryError:
        raise
    except Exception as error:
        paths = (path for path, value in reachable.with_paths(steps) if value is sharer.latest)
        culprit = f"{next(paths, '') or 'a part of the dataset'} ({type(sharer.latest).__name__})"
        raise pickle.PicklingError(
            f"{culprit} cannot be sent to a worker process ({error}); create it on first use "
            "inside the worker, or take it from a multiprocessing.Manager if it is to be shared. "
            "Or pass thread_pool=True" + " or start_method='fork'" * hasattr(os, "fork")
        ) from error


def _try_pickling(file: IO[bytes] | None, written: dict[int, Any], value: Any) -> bytes | None:
    try:
        return _Sharer(file, written).dumps(value)
    except MemoryError:
        raise
    except Exception:
        return None


class _Sharer(pickling.Pickler):
    """Writes large arrays to `file`. Without one it leaves them out, for a comparison."""

    def __init__(self, file: IO[bytes] | None, written: dict[int, tuple[Any, int]]) -> None:
        super().__init__(by_value=True, apart=False)
        self.written = written  # by id: the array, which keeps that id, and where it starts
        self.imports_mxnet = False
        self.modules: list[str] = []  # which unpickling imports
        self.latest: Any = None  # to blame if pickling fails
        self._file = file

    def reducer_override(self, value: Any) -> Any:
        self.latest = value
        if isinstance(value, (type, types.FunctionType)) and "<" not in value.__qualname__:
            self.modules.append(value.__module__)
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
        mapped = _place_in_file(values)
        if mapped is not None:
            return _mapped, (*mapped, values.shape, values.dtype, values.strides, type(value))
        if id(value) not in self.written:
            flat = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
            self.written[id(value)] = value, _append(self._file, flat).start
        return _shared, (self.written[id(value)][1], values.shape, values.dtype, library)


def _append(file: IO[bytes], data: Any) -> slice:
    start = file.seek(file.tell() + -file.tell() % _ALIGNMENT)
    write_all(file, data)
    return slice(start, start + len(data))


def _shared(start: int, shape: tuple[int, ...], dtype: np.dtype, library: ArrayLibrary) -> Any:
    values: np.ndarray = np.ndarray(shape, dtype, _memory, start)
    return values if library is ArrayLibrary.NUMPY else arrays.borrow(values, library)


def _place_in_file(values: np.ndarray) -> tuple[str, str, int] | None:
    """The file, mode and offset of a memory map, or of a view of one."""
    root: Any = values
    while isinstance(root.base, np.ndarray):
        root = root.base
    is_map = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)
    # A copy-on-write map may hold changes that its file lacks.
    if not is_map or root.mode == "c" or not root.filename or _is_gone(root.filename):
        return None
    offset = root.offset + values.ctypes.data - root.ctypes.data
    return os.fspath(root.filename), "r" if root.mode == "r" else "r+", offset


def _is_gone(path: Any) -> bool:
    """Whether a mapped file was deleted. Another may have taken its name since."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        if b" %s (deleted)\n" % os.fsencode(os.path.realpath(path)) in maps.read():
            return True
    return not os.path.isfile(path)


def _mapped(
    path: str, mode: Any, offset: int, shape: Any, dtype: np.dtype, strides: Any, cls: Any
) -> np.ndarray:
    return np.ndarray(shape, dtype, _whole_file(path, mode), offset, strides).view(cls)


@functools.lru_cache(maxsize=None)
def _whole_file(path: str, mode: Any) -> np.memmap:
    return np.memmap(path, np.uint8, mode)

"""Decoded images by their file's content, in memory that the loader and its workers share.

The memory is a log: entries are appended under a lock, and never changed. Each process keeps its
own index, and reads on in the log when that lacks a key.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import struct
import sys
import tempfile
import time
import weakref
from typing import IO, Any, Iterator

import numpy as np

from batchload.bridge import patches
from batchload.common.memory_files import memory_file

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

KEY_BYTES = 32

_ENTRY = struct.Struct(f"{KEY_BYTES}s8s3q")  # the key, the dtype, and the shape, filled up with 0
_ALIGNMENT = 64
_USED, _LIMIT = 0, 1  # the two numbers before the log, in bytes

_thread_lock = patches.ProcessLock()


class SharedCache:
    def __init__(self, file: IO[bytes], path: str, size: int) -> None:
        self._file, self._path = file, path
        weakref.finalize(self, file.close)
        self._memory = mmap.mmap(file.fileno(), size)
        self._numbers = np.frombuffer(self._memory, np.int64, 2)
        self._starts: dict[bytes, int] = {}
        self._indexed = 0  # bytes of the log

    @classmethod
    def create(cls, budget: int) -> SharedCache:
        """Untouched pages take no RAM."""
        file: Any = memory_file()
        if file is not None:
            path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        else:
            file = tempfile.NamedTemporaryFile(buffering=0, prefix="batchload-")  # noqa: SIM115
            path = file.name
        if sys.platform != "win32":  # where the map extends the file, without writing zeros
            file.truncate(_ALIGNMENT + budget)
        cache = cls(file, path, _ALIGNMENT + budget)
        cache.limit_to(budget)
        return cache

    def __reduce__(self) -> Any:
        return _opened, (self._path, os.fstat(self._file.fileno()))

    @property
    def used(self) -> int:
        return int(self._numbers[_USED])

    def count(self) -> int:
        self._read_on()
        return len(self._starts)

    def limit_to(self, budget: int) -> None:
        self._numbers[_LIMIT] = min(budget, len(self._memory) - _ALIGNMENT)

    def has_room(self, size: Any) -> Any:
        return _entry_bytes(size) <= self._numbers[_LIMIT] - self.used

    def get(self, key: bytes) -> np.ndarray | None:
        """The pixels, for reading."""
        if key not in self._starts:
            self._read_on()
        return self._entry(self._starts[key])[1] if key in self._starts else None

    def keep(self, key: bytes, pixels: np.ndarray) -> None:
        """Store a copy if there is room."""
        if not self.has_room(pixels.nbytes):
            return
        with self._locked():
            self._index()
            if key not in self._starts and self.has_room(pixels.nbytes):
                start, shape = _ALIGNMENT + self.used, (*pixels.shape, 0)[:3]
                _ENTRY.pack_into(self._memory, start, key, pixels.dtype.str.encode(), *shape)
                start += _ENTRY.size
                np.ndarray(pixels.shape, pixels.dtype, self._memory, start)[:] = pixels
                self._numbers[_USED] += _entry_bytes(pixels.nbytes)  # last: a worker may die

    def _entry(self, start: int) -> tuple[bytes, np.ndarray]:
        key, code, *sizes = _ENTRY.unpack_from(self._memory, start)
        shape, dtype = tuple(filter(None, sizes)), code.rstrip(b"\0").decode()
        pixels: np.ndarray = np.ndarray(shape, dtype, self._memory, start + _ENTRY.size)
        pixels.flags.writeable = False
        return key, pixels

    def _read_on(self) -> None:
        if self._indexed < self.used:
            with self._locked():
                self._index()

    def _index(self) -> None:
        while self._indexed < self.used:
            key, pixels = self._entry(_ALIGNMENT + self._indexed)
            self._starts[key] = _ALIGNMENT + self._indexed
            self._indexed += _entry_bytes(pixels.nbytes)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """With a lock on the file, which the system releases if its holder dies."""
        with _thread_lock.current:
            try:
                while not _set_lock(self._file.fileno(), True):
                    time.sleep(1e-4)
                yield
            finally:
                _set_lock(self._file.fileno(), False)


def _set_lock(descriptor: int, is_held: bool) -> bool:
    """False if another process has it."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_held else msvcrt.LK_UNLCK, 1)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_held else fcntl.LOCK_UN)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _entry_bytes(size: Any) -> Any:
    return _ENTRY.size + size + -size % _ALIGNMENT


def _opened(path: str, status: os.stat_result) -> SharedCache | None:
    """In a spawned worker, which does without a cache that it cannot reach."""
    with contextlib.suppress(OSError):
        # Under /proc the path may lead to another file by now. On Windows it is a unique name.
        if sys.platform == "win32" or os.path.samestat(os.stat(path), status):
            descriptor = os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))
            return SharedCache(os.fdopen(descriptor, "r+b", 0), path, status.st_size)
    return None

"""Read many files or records in one call, without the GIL.

Python gives the GIL up for each system call, and threads that read small files then spend their
time passing it around. This is only the quick way for what is ordinary: whatever it cannot read is
left to the caller, who knows what to say about it. On Windows that is everything.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from typing import Any, Sequence

import numba
import numpy as np
from numba.core.types import ExternalFunction, int32, int64, intp, uintp

from batchload.kernels.compiler import helper, without_gil
from batchload.kernels.driver import call_c

# The allocator hands a block of one size out again and again, with its pages in place.
_BLOCK_BYTES = 2 << 20
_RECORD_MAGIC, _RECORD_HEADER_BYTES = 0xCED7230A, 8
_FLAGS, _SEEK_END = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0), os.SEEK_END
_WORKING_FOLDER, _BASIC_STATUS, _STATUS_WORDS = -100, 0x7FF, 32  # for Linux's statx
_WHOLE = np.empty((0, 2), np.int64)

_open: Any = ExternalFunction("open", int32(uintp, int32))
_lseek: Any = ExternalFunction("lseek", int64(int32, int64, int32))
_pread: Any = ExternalFunction("pread", intp(int32, uintp, uintp, int64))
_close: Any = ExternalFunction("close", int32(int32))


def files(paths: Sequence[Any], parts: np.ndarray = _WHOLE) -> list[memoryview | None]:
    """Whole, or for each the part that a row of an offset and a size names."""
    names, starts = _names(paths)
    places = starts + names.ctypes.data
    return _read_all(-1, places, parts) if len(places) == len(paths) else [None] * len(paths)


def statuses(paths: Sequence[Any]) -> np.ndarray:
    """For each file its inode, size, mtime and ctime in nanoseconds; or zeros."""
    (names, starts), found = _names(paths), np.zeros((len(paths), 4), np.int64)
    if _statx() and len(starts) == len(paths):
        status = np.empty(_STATUS_WORDS, np.int64)
        _compiled_statuses()(_statx(), starts + names.ctypes.data, status, found)
    return found


def _names(paths: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """As C strings, and where each starts. A path that holds a zero adds a start."""
    texts = [path if type(path) is str else os.fsdecode(path) for path in paths]
    names = np.frombuffer(os.fsencode("\0".join(["", *texts, ""])), np.uint8)
    return names, np.flatnonzero(names == 0)[:-1] + 1


def records(descriptor: int, offsets: Sequence[int]) -> list[memoryview | None]:
    """Those of a RecordIO file that have only one part."""
    return _read_all(descriptor, np.array(offsets, np.int64), _WHOLE)


def _read_all(descriptor: int, places: np.ndarray, parts: np.ndarray) -> list[memoryview | None]:
    if os.name != "posix":
        return [None] * len(places)
    found: list[memoryview | None] = []
    while len(found) < len(places):
        block, ends = np.empty(_BLOCK_BYTES, np.uint8), np.zeros(len(places) + 1, np.int64)
        count = _compiled()(descriptor, places[len(found) :], parts[len(found) :], block, ends)
        view, edges = block.data, ends[: count + 1].tolist()
        found += [view[start:end] or None for start, end in zip(edges, edges[1:])]
    return found


@helper
def _record_size(descriptor: int, offset: int, header: Any) -> int:
    if _pread(descriptor, header.ctypes.data, _RECORD_HEADER_BYTES, offset) < _RECORD_HEADER_BYTES:
        return 0
    # The flags of a record in several parts lie above its size, and make it too large.
    return header[0] >> 32 if header[0] & 0xFFFFFFFF == _RECORD_MAGIC else 0


def _read(
    records: int, places: np.ndarray, parts: np.ndarray, block: np.ndarray, ends: np.ndarray
) -> int:
    """Fill the block, and return how many items it took. Item i ends at `ends[i + 1]`.

    `places` are offsets in the open file `records`, or if that is -1 the addresses of paths.
    """
    for item in range(len(places)):
        descriptor, offset, size = records, 0, 0
        if records >= 0:
            size = _record_size(records, places[item], ends[item + 1 :])
            offset = places[item] + _RECORD_HEADER_BYTES
        else:
            descriptor = _open(places[item], _FLAGS)
            if len(parts):
                offset, size = parts[item, 0], parts[item, 1]
            else:
                size = _lseek(descriptor, 0, _SEEK_END)
        start = ends[item]
        is_read = 0 < size <= len(block) - start and (
            _pread(descriptor, np.int64(block.ctypes.data) + start, size, offset) == size
        )
        if records < 0 <= descriptor:
            _close(descriptor)
        if len(block) - start < size <= len(block):
            return item
        ends[item + 1] = start + size * is_read
    return len(places)


@functools.lru_cache(maxsize=None)
def _compiled() -> Any:
    return without_gil(_read, int64, int64[::1], int64[:, ::1], numba.uint8[::1], int64[::1])


@functools.lru_cache(maxsize=None)
def _statx() -> int | None:
    """Its address. Unlike that of `stat`, its result has one layout on all processors."""
    function = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
    return ctypes.cast(function, ctypes.c_void_p).value if function else None


def _statuses(statx: int, paths: np.ndarray, status: np.ndarray, found: np.ndarray) -> None:
    for item, path in enumerate(paths):
        if call_c(statx, (_WORKING_FOLDER, path, 0, _BASIC_STATUS, status.ctypes.data)) == 0:
            found[item, 0], found[item, 1] = status[4], status[5]
            found[item, 2] = status[14] * 10**9 + status[15]
            found[item, 3] = status[12] * 10**9 + status[13]


@functools.lru_cache(maxsize=None)
def _compiled_statuses() -> Any:
    return without_gil(_statuses, int64, int64[::1], int64[::1], int64[:, ::1])

"""Inflate the rows of PNGs, and undo their filters, for many files in one call."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, Sequence

import numba
import numpy as np
from isal import isal_zlib

from batchload.kernels.compiler import helper, without_gil
from batchload.kernels.driver import call_c
from batchload.kernels.intrinsics import copy_span
from batchload.kernels.vectors import (
    convert,
    gather,
    lane,
    load,
    load_clipped,
    reinterpret,
    repeat,
    shuffle,
    store,
    store_clipped,
)

_NONE, _LEFT, _ABOVE, _AVERAGE, _PAETH = range(5)
_IDAT, _IEND = (int.from_bytes(name, "big") for name in (b"IDAT", b"IEND"))
_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
_SLACK = 4  # bytes after the last pixel, since each is read and written as four
_IMAGES, _LANES = 8, 32  # that are unfiltered side by side, and four bands for each
_firsts = shuffle([at // 4 * 4 for at in range(_LANES)])
# How ISA-L's `inflate_state` begins. Its size is about a third of this.
_INFLATE_STATE = np.dtype(
    {
        "names": ["next_out", "avail_out", "total_out", "next_in", "read_in", "avail_in"],
        "formats": ["i8", "u4", "u4", "i8", "u8", "u4"],
        "itemsize": 1 << 18,
    }
)


def decode_alike(files: Sequence[bytes | memoryview], shape: tuple[int, int, int]) -> Any:
    """A stack of images of that shape. None if any is odd, or ISA-L is out of reach.

    Its Python function takes the GIL again after each file, and two threads would gain nothing.
    """
    if (functions := _isal_functions()) is None:
        return None
    (height, width, bands), count = shape, len(files)
    sizes = np.fromiter(map(len, files), np.int64, count)
    data = np.frombuffer(b"".join(files), np.uint8)
    size, filtered_size = height * width * bands, height * (width * bands + 1)
    filtered = np.empty(count * filtered_size + _SLACK, np.uint8)
    rows = filtered[:-_SLACK].reshape(count, filtered_size)
    memory = np.empty(1, _INFLATE_STATE), np.empty(sizes.max(), np.uint8)
    if not _compiled_inflate()(data, sizes, rows, functions, *memory):
        return None
    if rows[:, :: width * bands + 1].max() > _PAETH:
        return None
    stack = np.empty((count, size + _SLACK), np.uint8)
    memory = np.empty(_IMAGES, np.int64), np.empty(width * _LANES, np.int16)
    _compiled_side_by_side()(filtered, stack.ravel(), count, *shape, *memory)
    return stack[:, :size].reshape(count, *shape)


@functools.lru_cache(maxsize=None)
def _isal_functions() -> np.ndarray | None:
    names = "isal_inflate_init", "isal_inflate_stateless", "isal_adler32"
    try:
        library = ctypes.CDLL(isal_zlib.__file__)
        addresses = [ctypes.cast(library[name], ctypes.c_void_p).value for name in names]
    except (OSError, AttributeError):  # on Windows, the module exports none
        return None
    return np.array(addresses, np.int64) if ctypes.sizeof(ctypes.c_void_p) == 8 else None


@helper
def _number(data: Any, at: int) -> int:
    return np.int64(data[at]) << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]


@helper
def _join_chunks(data: Any, stream: Any) -> int:
    """The length of the zlib stream, or 0 if the file lacks its end."""
    at, length = 8, 0
    while at + 12 <= len(data) and at + 12 + _number(data, at) <= len(data):
        size, name = _number(data, at), _number(data, at + 4)
        if name == _IEND:
            return length
        if name == _IDAT:
            copy_span(stream, length, data, at + 8, size)
            length += size
        at += 12 + size
    return 0


def _inflate(data: Any, sizes: Any, rows: Any, functions: Any, states: Any, stream: Any) -> bool:
    (begin, run, adler32), state, size = functions, states[0], rows.shape[1]
    for file in range(len(sizes)):
        length, data = _join_chunks(data[: sizes[file]], stream), data[sizes[file] :]
        # A zlib stream is two bytes of header, the deflated data and its checksum.
        header = _number(stream, 0) >> 16
        if length < 6 or header & 0x8F20 != 0x0800 or header % 31:
            return False
        target = np.int64(rows.ctypes.data) + file * size
        call_c(begin, (states.ctypes.data,))
        state.next_in, state.avail_in = np.int64(stream.ctypes.data) + 2, length - 6
        state.next_out, state.avail_out = target, size
        if call_c(run, (states.ctypes.data,)) or state.avail_out or state.avail_in:
            return False
        if call_c(adler32, (1, target, size)) != np.int32(_number(stream, length - 4)):
            return False
    return True


@functools.lru_cache(maxsize=None)
def _compiled_inflate() -> Any:
    numbers, states = numba.int64[::1], numba.from_dtype(_INFLATE_STATE)[::1]
    rows, stream = numba.uint8[:, ::1], numba.uint8[::1]
    return without_gil(_inflate, _BYTES, numbers, rows, numbers, states, stream)


@helper
def _paeth(left: Any, above: Any, corner: Any) -> Any:
    """The neighbour that is nearest to `left + above - corner`. `>> 15` is all ones below 0."""
    difference = left - above
    low = above + (difference & (difference >> 15))
    high, threshold = left + above - low, corner * 3 - above - left
    lesser = low + ((corner - low) & ((threshold - high) >> 15))
    return high + ((lesser - high) & ((low - threshold) >> 15))


def _unfilter(filtered: bytes, pixels: np.ndarray) -> bool:
    """Each row of `filtered` begins with its method. False if there is no such method."""
    height, width, bands = pixels.shape
    length, out = width * bands, pixels.reshape(pixels.size)
    zero = repeat(np.int16(0), 4)
    for y in range(height):
        method = filtered[y * (length + 1)]
        if method > _PAETH:
            return False
        if method == _NONE:  # this and the next are usual in masks
            for at in range(y * length, (y + 1) * length):
                out[np.uintp(at)] = filtered[np.uintp(at + y + 1)]
            continue
        if method == _LEFT and bands == 1:
            total = 0
            for at in range(y * length, (y + 1) * length):
                total += filtered[np.uintp(at + y + 1)]
                out[np.uintp(at)] = total
            continue
        # A pixel at a time. Lanes past its bands hold anything, and the next pixel overwrites them.
        left = corner = above = zero
        for at in range(y * length, (y + 1) * length, bands):
            if y:
                corner, above = above, convert(load_clipped(out, at - length, 4), np.int16)
            if method == _PAETH:
                guess = _paeth(left, above, corner)
            elif method == _AVERAGE:
                guess = (left + above) >> 1
            else:
                guess = left if method == _LEFT else above if method == _ABOVE else zero
            left = (convert(load_clipped(filtered, at + y + 1, 4), np.int16) + guess) & 0xFF
            store_clipped(out, at, convert(left, np.uint8))
    return True


@functools.lru_cache(maxsize=None)
def unfilter() -> Any:
    return without_gil(_unfilter, numba.typeof(b""), numba.uint8[:, :, ::1])


@helper
def _where(methods: Any, method: int) -> Any:
    return (methods - method) * (methods - method) - 1 >> 15


def _side_by_side(
    filtered: Any, out: Any, count: int, height: int, width: int, bands: int, rows: Any, line: Any
) -> None:
    """`_unfilter` for several images at once, since each pixel has to wait for the one before."""
    length, zero = width * bands, repeat(np.int16(0), _LANES)
    for first in range(0, count, _IMAGES):
        for image in range(_IMAGES):
            rows[image] = min(first + image, count - 1)
        starts = load(rows, 0, _IMAGES) * (height * (length + 1))
        line[:] = 0
        for y in range(height):
            methods = convert(_firsts(gather(filtered, y * (length + 1), starts, 4)), np.int16)
            left = above = zero
            for x in range(width):
                at, corner, above = y * length + x * bands, above, load(line, x * _LANES, _LANES)
                guess = left & _where(methods, _LEFT) | above & _where(methods, _ABOVE)
                guess = guess | (left + above) >> 1 & _where(methods, _AVERAGE)
                guess = guess | _paeth(left, above, corner) & _where(methods, _PAETH)
                left = (convert(gather(filtered, at + y + 1, starts, 4), np.int16) + guess) & 0xFF
                store(line, x * _LANES, left)
                pixels = reinterpret(convert(left, np.uint8), np.int32)
                for image in range(_IMAGES):
                    pixel = reinterpret(repeat(lane(pixels, image), 1), np.uint8)
                    store(out, rows[image] * (height * length + _SLACK) + at, pixel)


@functools.lru_cache(maxsize=None)
def _compiled_side_by_side() -> Any:
    array, sizes = numba.uint8[::1], [numba.int64] * 4
    return without_gil(_side_by_side, array, array, *sizes, numba.int64[::1], numba.int16[::1])

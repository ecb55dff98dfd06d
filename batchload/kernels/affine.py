"""Bilinear affine and perspective warps of HWC images. `warp` has those by nearest neighbour."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.common.shapes import Size
from batchload.kernels.colour import rounded
from batchload.kernels.compiler import Kernel, helper, integer, sizes
from batchload.kernels.intrinsics import address_of, view
from batchload.kernels.vectors import convert, load, multiply_add, shuffle, store, store_clipped
from batchload.kernels.warp import PLACE_BYTES, fetch_all, places_of_row

_f = np.float32
_LANES = 32
_AT_EDGE, _OUTSIDE = -1.0, -2.0
_left, _right = shuffle(range(4)), shuffle(range(3, 7))


def work_bytes(width: Size, channels: Size) -> Size:
    """A line of floats, and the places that its pixels come from."""
    return 4 * (width * channels + _LANES) + (PLACE_BYTES + 12) * width


@helper
def _edge_pixel(
    line: Any, to: int, image: Any, shape: Any, column: float, row: float, fill: Any
) -> None:
    """One pixel with any channels, whose neighbours may lie outside."""
    height, width, channels = shape
    is_near = -1 < column < width and -1 < row < height
    for channel in range(channels):
        line[np.uintp(to + channel)] = fill[channel]
    for corner in range(4 if is_near else 0):
        x, y = integer(np.floor(column)) + corner % 2, integer(np.floor(row)) + corner // 2
        if 0 <= x < width and 0 <= y < height:
            weight = _f((1 - abs(column - x)) * (1 - abs(row - y)))
            for channel in range(channels):
                value = _f(image[np.uintp((y * width + x) * channels + channel)])
                line[np.uintp(to + channel)] += weight * (value - _f(fill[channel]))


@helper
def _blended(image: Any, place: int, length: int, across: Any, down: Any) -> Any:
    """A colour pixel and a spare value, from the four pixels whose first is at `place`."""
    upper = convert(load(image, place, 8), np.float32)
    lower = convert(load(image, place + length, 8), np.float32)
    both = multiply_add(lower - upper, down, upper)
    return multiply_add(_right(both) - _left(both), across, _left(both))


@Kernel
def bilinear(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: the 3×3 matrix of `warp.perspective_nearest`. Constants: the fill."""
    height, width, channels = shape = sizes(args, 0)
    length = width * channels
    before, after = view(source, height * length), view(target, height * length)
    fill, places = view(constants, channels, after.dtype), view(work, (2, width), np.float64)
    line = view(address_of(work) + PLACE_BYTES * width, length + _LANES, np.float32)
    # For each pixel: the first of its four neighbours, and its shares of the right and lower ones.
    firsts = view(address_of(work) + PLACE_BYTES * width + 4 * len(line), width, np.int32)
    shares = view(address_of(work) + (PLACE_BYTES + 4) * width + 4 * len(line), (2, width), _f)
    fetch_all(source, len(before) * before.itemsize)
    for y in range(height):
        places_of_row(places, args, y)
        for x in range(width):  # a loop of its own, so that it becomes vector code
            column, row = places[0, x] - 0.5, places[1, x] - 0.5
            left, top = np.floor(column), np.floor(row)
            shares[0, x], shares[1, x] = column - left, row - top
            is_inside = (left >= 0) & (left < width - 2) & (top >= 0) & (top < height - 1)
            is_near = (left >= -1) & (left < width) & (top >= -1) & (top < height)
            firsts[x] = top * width + left if is_inside else _AT_EDGE if is_near else _OUTSIDE
        for x in range(width):
            if channels == 3 and firsts[x] >= 0:
                pixel = _blended(before, 3 * firsts[x], length, shares[0, x], shares[1, x])
                store(line, 3 * x, pixel)
            elif channels == 3 and firsts[x] == _OUTSIDE:
                store(line, 3 * x, convert(load(fill, 0, 3), np.float32))
            else:
                column, row = places[0, x] - 0.5, places[1, x] - 0.5
                _edge_pixel(line, x * channels, before, shape, column, row, fill)
        for at in range(0, length, _LANES):
            store_clipped(after, y * length + at, rounded(load(line, at, _LANES), after))

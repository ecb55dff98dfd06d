"""Kernels that rotate, shear and shift an image about its centre."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import carray

from batchload.kernels.compiler import Kernel, helper, sizes

_f = np.float32


@Kernel
def affine_nearest(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """HWC. Own args: the 2×3 matrix from (x, y) to the source's. Constants: the fill."""
    height, width, channels = sizes(args, 0)
    before = carray(source, height * width * channels)
    after = carray(target, (height, width * channels))
    fill = carray(constants, channels, after.dtype)
    places = carray(work, width, np.int64)
    xx, xy, x_shift, yx, yy, y_shift = args[6], args[7], args[8], args[9], args[10], args[11]
    x_centre, y_centre = (width - 1) / 2, (height - 1) / 2
    for y in range(height):
        # Half a pixel on, so that truncation rounds.
        first_column = xy * (y - y_centre) - xx * x_centre + x_shift + x_centre + 0.5
        first_row = yy * (y - y_centre) - yx * x_centre + y_shift + y_centre + 0.5
        for x in range(width):
            column, row = first_column + xx * np.int32(x), first_row + yx * np.int32(x)
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            places[x] = (np.int32(row) * width + np.int32(column)) * channels if inside else -1
        for x in range(width):
            place = places[x]
            for channel in range(channels):
                value = fill[channel] if place < 0 else before[np.uintp(place + channel)]
                after[y, np.uintp(x * channels + channel)] = value


@helper
def _sampled_at(offset: Any, size: int, zoom: Any) -> Any:
    # MXNet goes through coordinates from -1 to 1, and that rounding shows in the result.
    last = _f(size - 1)
    if size == 1:
        return offset * zoom
    return (offset / (last / _f(2)) * zoom + _f(1)) * last / _f(2)


@Kernel
def rotate_bilinear(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """CHW float32, with zeros outside. Own args: cosine, sine, zoom. Work: 32 bytes a column."""
    channels, height, width = sizes(args, 0)
    before, after = (
        carray(source, (channels, height * width)),
        carray(target, (channels, height, width)),
    )
    places = carray(work, (8, width), np.uint32)[:4]
    weights = carray(work, (8, width), np.float32)[4:]
    cosine, sine, zoom = _f(args[6]), _f(args[7]), _f(args[8])
    last_column, last_row = _f(width - 1), _f(height - 1)
    for y in range(height):
        down = _f(y) - last_row / _f(2)
        for x in range(width):
            across = _f(np.int32(x)) - last_column / _f(2)
            column = _sampled_at(across * cosine - down * sine, width, zoom)
            row = _sampled_at(across * sine + down * cosine, height, zoom)
            left, top = np.floor(column), np.floor(row)
            for corner in range(4):
                own_column, own_row = left + _f(corner & 1), top + _f(corner >> 1)
                inside = (own_column >= 0) & (own_column <= last_column)
                inside &= (own_row >= 0) & (own_row <= last_row)
                weight = (_f(1) - abs(column - own_column)) * (_f(1) - abs(row - own_row))
                place = np.int32(own_row) * np.int32(width) + np.int32(own_column)
                places[corner, x] = place if inside else 0
                weights[corner, x] = weight if inside else _f(0)
        for channel in range(channels):
            plane = before[channel]
            for x in range(width):
                total = _f(0)
                for corner in range(4):
                    weight = weights[corner, x]
                    total += plane[places[corner, x]] * weight if weight != 0 else _f(0)
                after[channel, y, x] = total

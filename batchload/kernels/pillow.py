"""Pillow's blur, affine transform and nearest resize of bytes, with Pillow's own rounding."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.kernels.compiler import Kernel, helper, integer, sizes
from batchload.kernels.intrinsics import address_of, copy_span, view
from batchload.kernels.vectors import clamp, convert, load, load_clipped, repeat, store_clipped

_LANES = 64
_BOX_BITS, _PLACE_BITS = 24, 16  # of the fraction, in a weight and in a coordinate
_HALF = np.int32(1 << _BOX_BITS - 1)
_PASSES = 3  # of a box blur along each axis


def box_for(sigma: float) -> tuple[int, int, int]:
    """The radius of the box, the weight of a pixel in it, and that of the two beside it."""
    f32 = np.float32
    variance = f32(sigma) * f32(sigma) / f32(_PASSES)
    whole = f32((float(f32(np.sqrt(12 * float(variance) + 1))) - 1) // 2)
    part = (f32(2) * whole + f32(1)) * (whole * (whole + f32(1)) - f32(3) * variance)
    radius = whole + part / (f32(6) * (variance - (whole + f32(1)) * (whole + f32(1))))
    inner = int(f32(1 << _BOX_BITS) / (radius * f32(2) + f32(1)))
    return int(radius), inner, ((1 << _BOX_BITS) - (2 * int(radius) + 1) * inner) // 2


def blur_work_bytes(height: int, width: int, channels: int, radius: int) -> int:
    """An image, and a row with its edges repeated."""
    return (height * width + width + 2 * radius + 2) * channels + _LANES


@helper
def _box(before: Any, at: int, step: int, first: int, last: int, args: Any) -> Any:
    """The values from `at` on, blurred with those from `first` to `last` steps away."""
    radius, total = integer(args[6]), repeat(np.int16(0), _LANES)
    for tap in range(-radius, radius + 1):
        values = load_clipped(before, at + clamp(tap, first, last) * step, _LANES)
        total = total + convert(values, np.int16)
    low = load_clipped(before, at + clamp(-radius - 1, first, last) * step, _LANES)
    high = load_clipped(before, at + clamp(radius + 1, first, last) * step, _LANES)
    beside = convert(convert(low, np.int16) + convert(high, np.int16), np.int32)
    weighted = convert(total, np.int32) * np.int32(args[7]) + beside * np.int32(args[8])
    return convert(weighted + _HALF >> _BOX_BITS, np.uint8)


@Kernel
def blur(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: `box_for`, with a radius below 64."""
    height, width, channels = sizes(args, 0)
    length, reach = width * channels, integer(args[6]) + 1
    margin, count = reach * channels, height * length
    before, after, spare = view(source, count), view(work, count, np.uint8), view(target, count)
    line = view(address_of(work) + count, length + 2 * margin + _LANES, np.uint8)
    for turn in range(2 * _PASSES):
        for y in range(height):
            image, start, step, first, last = before, y * length, length, -y, height - 1 - y
            if turn < _PASSES:
                copy_span(line, margin, before, start, length)
                for at in range(margin):
                    line[margin - 1 - at] = line[margin - 1 - at + channels]
                    line[margin + length + at] = line[margin + length + at - channels]
                image, start, step, first, last = line, margin, channels, -reach, reach
            for at in range(0, length, _LANES):  # what overshoots is written with the next row
                blurred = _box(image, start + at, step, first, last, args)
                store_clipped(after, y * length + at, blurred)
        before, after, spare = after, spare, after


@helper
def _fixed_point(number: float) -> int:
    return integer(np.floor(number * (1 << _PLACE_BITS) + 0.5))


@helper
def _pixel(image: Any, at: int) -> Any:
    return convert(convert(load_clipped(image, at, 4), np.int32), np.float64)


@helper
def _bilinear(image: Any, x: float, y: float, height: int, width: int, channels: int) -> Any:
    column, row = np.floor(x), np.floor(y)
    left = clamp(integer(column), 0, width - 1) * channels
    right = clamp(integer(column) + 1, 0, width - 1) * channels
    top = clamp(integer(row), 0, height - 1) * width * channels
    bottom = clamp(integer(row) + 1, 0, height - 1) * width * channels
    upper, lower = _pixel(image, top + left), _pixel(image, bottom + left)
    upper = upper + (_pixel(image, top + right) - upper) * (x - column)
    lower = lower + (_pixel(image, bottom + right) - lower) * (x - column)
    return convert(convert(upper + (lower - upper) * (y - row), np.int32), np.uint8)


@Kernel
def affine(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: the top and left of the part of the result to compute; whether it is bilinear; and
    the 2×3 matrix that leads to the source. Constants: the fill, as four bytes.
    """
    height, width, channels = sizes(args, 0)
    rows, columns, _ = sizes(args, 3)
    top, left, is_bilinear = sizes(args, 6)
    a, b, c, d, e, f = args[9], args[10], args[11], args[12], args[13], args[14]
    before, after = view(source, height * width * channels), view(target, rows * columns * channels)
    fill, to = load(view(constants, 4, np.uint8), 0, 4), 0
    across, down = _fixed_point(a), _fixed_point(d)
    for y in range(top, top + rows):
        first_x = _fixed_point(c + a * 0.5 + b * 0.5) + y * _fixed_point(b)
        first_y = _fixed_point(f + d * 0.5 + e * 0.5) + y * _fixed_point(e)
        for x in range(left, left + columns):
            pixel = fill
            if is_bilinear:
                u, v = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
                if 0 <= u < width and 0 <= v < height:
                    pixel = _bilinear(before, u - 0.5, v - 0.5, height, width, channels)
            else:
                column, row = first_x + x * across >> _PLACE_BITS, first_y + x * down >> _PLACE_BITS
                if 0 <= column < width and 0 <= row < height:
                    pixel = load_clipped(before, (row * width + column) * channels, 4)
            store_clipped(after, to, pixel)  # the spare bytes are written with the next pixel
            to += channels


@helper
def _nearest_places(places: Any, first: int, size: int, new_size: int) -> None:
    """Pillow adds its steps up, and their rounding decides a centre between two pixels."""
    step = size / new_size
    centre = step / 2
    for at in range(first + len(places)):
        if at >= first:
            places[at - first] = clamp(integer(centre), 0, size - 1)
        centre += step


@Kernel
def nearest(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Resize one channel. Own args: the top and left of the part to compute, and the full size."""
    height, width, _ = sizes(args, 0)
    rows, columns, _ = sizes(args, 3)
    before, after = view(source, (height, width)), view(target, (rows, columns))
    ys, xs = view(work, rows, np.uint32), view(address_of(work) + 4 * rows, columns, np.uint32)
    _nearest_places(ys, integer(args[6]), height, integer(args[8]))
    _nearest_places(xs, integer(args[7]), width, integer(args[9]))
    for y in range(rows):
        line = before[ys[y]]
        for x in range(columns):
            after[y, x] = line[xs[x]]

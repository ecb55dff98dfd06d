"""Resize a rectangle of an HWC image, with the arithmetic of the OpenCV that MXNet ships.

Own args of each kernel: the rectangle's top, left, height and width.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import carray

from batchload.bridge import operators
from batchload.columns import Size
from batchload.kernels.compiler import Kernel, helper, sizes

_ONE = np.float32(1)
_WEIGHT_SCALE = np.float32(2048)


def work_bytes(new_width: Size, channels: Size) -> Size:
    """Room for three numbers and two lines of float64 for each column, and a little spare."""
    return (new_width + 2) * (3 + 2 * channels) * 8


def with_mxnet(source: np.ndarray, target: np.ndarray, args: np.ndarray) -> None:
    """The slow path, for the interpolation code that follows the rectangle."""
    top, left, height, width, interpolation = map(int, args)
    rectangle = source[top : top + height, left : left + width]
    if rectangle.shape == target.shape:
        target[...] = rectangle
    else:
        target[...] = operators.resize(rectangle, len(target), target.shape[1], interpolation)


@helper
def _scale(size: int, new_size: int) -> float:
    return 1.0 / (new_size / size)  # not size / new_size, which rounds differently


@helper
def _between(at: int, scale: float) -> tuple[int, np.float32]:
    """The source entry left of `at`, and how far past it `at` lies."""
    place = np.float32((at + 0.5) * scale - 0.5)
    whole = np.floor(place)
    return int(whole), place - whole


@helper
def _between_columns(x: int, scale: float, width: int) -> tuple[int, np.float32]:
    column, fraction = _between(x, scale)
    if column < 0 or column >= width - 1:
        return min(max(column, 0), width - 1), np.float32(0)
    return column, fraction


@helper
def _fixed_point(weight: np.float32) -> np.int32:
    return np.int32(np.rint(weight * _WEIGHT_SCALE))


@Kernel
def nearest(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    full_height, full_width, channels = sizes(args, 0)
    new_height, new_width, _ = sizes(args, 3)
    top, left, height = sizes(args, 6)
    width = int(args[9])
    before = carray(source, (full_height, full_width * channels))
    after = carray(target, (new_height, new_width * channels))
    offsets = carray(work, new_width * channels, np.uint32)
    x_scale, y_scale = _scale(width, new_width), _scale(height, new_height)
    for x in range(new_width):
        column = left + min(int(x * x_scale), width - 1)
        for channel in range(channels):
            offsets[x * channels + channel] = column * channels + channel
    for y in range(new_height):
        line = before[top + min(int(y * y_scale), height - 1)]
        for at in range(new_width * channels):
            after[y, at] = line[offsets[at]]


@helper
def _blend_columns(blended: Any, line: Any, taps: Any, channels: int) -> None:
    for x in range(len(taps)):
        first, second = taps[x, 0], taps[x, 1]
        weights = taps[x, 2]
        near, far = weights & 0xFFFF, weights >> 16
        if channels == 3:
            for channel in range(3):
                total = (
                    line[np.uintp(first + channel)] * near + line[np.uintp(second + channel)] * far
                )
                blended[3 * x + channel] = total >> 4
        else:
            for channel in range(channels):
                total = (
                    line[np.uintp(first + channel)] * near + line[np.uintp(second + channel)] * far
                )
                blended[np.uintp(x * channels + channel)] = total >> 4


@Kernel
def bilinear_bytes(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Fixed point with 11-bit weights. Rounded float arithmetic is one off on an eighth of pixels."""
    full_height, full_width, channels = sizes(args, 0)
    new_height, new_width, _ = sizes(args, 3)
    top, left, height = sizes(args, 6)
    width, length = int(args[9]), new_width * channels
    before = carray(source, (full_height, full_width * channels))
    after = carray(target, (new_height, length))
    taps = carray(work, (new_width, 3), np.int32)
    spare = carray(work, 6 * new_width + 2 * (length + 4), np.int16)[6 * new_width :]
    upper, lower = spare[: length + 4], spare[length + 4 :]

    x_scale, y_scale = _scale(width, new_width), _scale(height, new_height)
    for x in range(new_width):
        column, fraction = _between_columns(x, x_scale, width)
        taps[x, 0] = (left + column) * channels
        taps[x, 1] = (left + min(column + 1, width - 1)) * channels
        taps[x, 2] = _fixed_point(_ONE - fraction) | _fixed_point(fraction) << 16

    upper_row = lower_row = -1
    for y in range(new_height):
        row, fraction = _between(y, y_scale)
        row, next_row = min(max(row, 0), height - 1), min(max(row + 1, 0), height - 1)
        if row == lower_row and row != upper_row:
            upper, lower, upper_row, lower_row = lower, upper, lower_row, upper_row
        if row != upper_row:
            _blend_columns(upper, before[top + row], taps, channels)
        if next_row != lower_row:
            _blend_columns(lower, before[top + next_row], taps, channels)
        upper_row, lower_row = row, next_row
        near, far = np.int16(_fixed_point(_ONE - fraction)), np.int16(_fixed_point(fraction))
        for at in range(length):
            total = np.int16((upper[at] * near) >> 16) + np.int16((lower[at] * far) >> 16)
            after[y, at] = np.int16(total + 2) >> 2


@helper
def _blend_float_columns(blended: Any, line: Any, taps: Any, channels: int) -> None:
    for x in range(len(taps)):
        first, second, fraction = int(taps[x, 0]), int(taps[x, 1]), np.float32(taps[x, 2])
        for channel in range(channels):
            near, far = line[np.uintp(first + channel)], line[np.uintp(second + channel)]
            blended[np.uintp(x * channels + channel)] = near * (_ONE - fraction) + far * fraction


@Kernel
def bilinear_floats(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    full_height, full_width, channels = sizes(args, 0)
    new_height, new_width, _ = sizes(args, 3)
    top, left, height = sizes(args, 6)
    width, length = int(args[9]), new_width * channels
    before = carray(source, (full_height, full_width * channels))
    after = carray(target, (new_height, length))
    taps = carray(work, (new_width, 3), np.float64)
    skipped = 24 * new_width // after.itemsize
    spare = carray(work, skipped + 2 * length, after.dtype)[skipped:]
    upper, lower = spare[:length], spare[length:]

    x_scale, y_scale = _scale(width, new_width), _scale(height, new_height)
    for x in range(new_width):
        column, fraction = _between_columns(x, x_scale, width)
        taps[x, 0] = (left + column) * channels
        taps[x, 1] = (left + min(column + 1, width - 1)) * channels
        taps[x, 2] = fraction

    for y in range(new_height):
        row, fraction = _between(y, y_scale)
        _blend_float_columns(upper, before[top + min(max(row, 0), height - 1)], taps, channels)
        _blend_float_columns(lower, before[top + min(max(row + 1, 0), height - 1)], taps, channels)
        for at in range(length):
            after[y, at] = upper[at] * (_ONE - fraction) + lower[at] * fraction

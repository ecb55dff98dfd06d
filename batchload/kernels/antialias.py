"""Pillow's bilinear, bicubic and Lanczos resizing of bytes, for any part of the result.

The filter widens as the image shrinks, so every source pixel counts. One axis is resized and
rounded to bytes, and then the other, with Pillow's fixed-point weights.
"""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import PIL

from batchload.common.shapes import Size
from batchload.kernels.compiler import Kernel, helper, integer, sizes
from batchload.kernels.intrinsics import address_of, prefetch, view
from batchload.kernels.resize import BILINEAR, LANCZOS
from batchload.kernels.vectors import (
    ZERO,
    clamp,
    convert,
    gather,
    load,
    load_clipped,
    reinterpret,
    repeat,
    shuffle,
    store,
    store_clipped,
)

_BITS = 22  # of a weight's fraction
_HALF = np.int32(1 << _BITS - 1)
_LANES = 64
_ROWS_AHEAD = 4  # in shrinking a photo, waiting for memory takes longer than the arithmetic

# Colour rows go across four pixels at a time. Each has 16 bytes of the source, which hold 4 taps.
_tap0, _tap1, _tap2, _tap3 = (
    shuffle(
        [
            16 * pixel + 3 * tap + channel if byte == 0 else ZERO
            for pixel in range(4)
            for channel in range(4)
            for byte in range(4)
        ]
    )
    for tap in range(4)
)
_three_of_four = shuffle([lane for lane in range(16) if lane % 4 < 3] + [ZERO] * 4)
_even, _odd = shuffle(range(0, 16, 2)), shuffle(range(1, 16, 2))
_even_pairs, _odd_pairs = shuffle(range(0, 8, 2)), shuffle(range(1, 8, 2))


def most_taps(size: Size, new_size: Size, interpolation: Size) -> Size:
    """Room for the source pixels that one pixel of the result can depend on."""
    return 2 * interpolation * -(-size // new_size) + 4  # no filter's radius exceeds its code


def goes_down_first(rectangle: Sequence[Size], size: Sequence[Size]) -> Any:
    """Pillow does since version 13, if the height shrinks far more. It shows in the rounding."""
    fewer_rows, fewer_columns = rectangle[2] - size[0], rectangle[3] - size[1]
    is_recent = int(PIL.__version__.split(".")[0]) >= 13
    return is_recent and (fewer_rows > 0) & (fewer_rows > 2 * fewer_columns)


def work_bytes(
    rectangle: Sequence[Size], shape: Sequence[Size], taps: Size, channels: Size
) -> Size:
    """The arrays at the top of `resize`, for a part of the result that has this shape."""
    halfway = np.maximum(rectangle[2] * shape[1], shape[0] * rectangle[3]) * channels
    return 12 * taps + (shape[1] + 4) * (4 + 16 * taps) + halfway + _LANES


@helper
def _sinc(x: float) -> float:
    return np.sin(x * np.pi) / (x * np.pi) if x else 1.0


@helper
def _filtered(distance: float, code: int) -> float:
    if code == LANCZOS:
        return _sinc(distance) * _sinc(distance / 3) if distance < 3 else 0.0
    if code == BILINEAR:
        return 1 - distance if distance < 1 else 0.0
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * -0.5 if distance < 2 else 0.0


@helper
def _span(at: int, size: int, new_size: int, code: int) -> tuple[int, int]:
    """The first source pixel that pixel `at` depends on, and the one after the last."""
    scale = size / new_size
    centre, radius = (at + 0.5) * scale, clamp(code, 0, 3) * (scale if scale > 1 else 1.0)
    low, high = integer(centre - radius + 0.5), integer(centre + radius + 0.5)
    return clamp(low, 0, size), clamp(high, 0, size)


@helper
def _weigh(weights: Any, exact: Any, at: int, size: int, new_size: int, code: int) -> Any:
    """Fill in the weights of pixel `at`. Returns its first source pixel, and how many it has."""
    low, high = _span(at, size, new_size, code)
    scale, total = size / new_size, 0.0
    centre, step = (at + 0.5) * scale, 1 / scale if scale > 1 else 1.0
    for tap in range(high - low):
        exact[tap] = _filtered(abs((tap + low - centre + 0.5) * step), code)
        total += exact[tap]
    for tap in range(high - low):
        weight = exact[tap] / total * (1 << _BITS)
        weights[tap] = np.int32(weight - 0.5 if weight < 0 else weight + 0.5)
    return low, high - low


@helper
def _as_bytes(totals: Any) -> Any:
    return convert(clamp(totals >> _BITS, 0, 255), np.uint8)


@helper
def _four_colour_pixels(image: Any, row: int, starts: Any, table: Any, at: int, taps: int) -> Any:
    total = repeat(_HALF, 16)
    for tap in range(0, taps, 4):
        pixels, own = gather(image, row + 3 * tap, starts, 16), at + 16 * tap
        total = total + reinterpret(_tap0(pixels), np.int32) * load(table, own, 16)
        total = total + reinterpret(_tap1(pixels), np.int32) * load(table, own + 16, 16)
        if tap + 2 < taps:
            total = total + reinterpret(_tap2(pixels), np.int32) * load(table, own + 32, 16)
            total = total + reinterpret(_tap3(pixels), np.int32) * load(table, own + 48, 16)
    return _three_of_four(_as_bytes(total))


@helper
def _four_grey_pixels(image: Any, row: int, starts: Any, table: Any, at: int, taps: int) -> Any:
    total = repeat(np.int32(0), 16)
    for tap in range(0, taps, 4):
        values = convert(gather(image, row + tap, starts, 4), np.int32)
        total = total + values * load(table, at + 16 * tap, 16)
    pairs = _even(total) + _odd(total)
    return _as_bytes(_even_pairs(pairs) + _odd_pairs(pairs) + _HALF)


@helper
def _across(
    after: Any, to: int, before: Any, row: int, starts: Any, table: Any, taps: int, channels: int
) -> None:
    """One row. What overshoots it is written again with the next."""
    x, room, last_start = 0, table.shape[1], len(before) - row - 3 * taps - 16
    weights = view(integer(table.ctypes.data), table.size, np.int32)
    is_usual = channels == 1 or channels == 3
    while is_usual and x + 4 <= len(starts) and starts[np.uintp(x + 3)] <= last_start:
        own, at = load(starts, x, 4), 4 * room * x
        if channels == 1:
            store_clipped(after, to + x, _four_grey_pixels(before, row, own, weights, at, taps))
        else:
            four = _four_colour_pixels(before, row, own, weights, at, taps)
            store_clipped(after, to + 3 * x, four)
        x += 4
    for channel in range(channels):
        for rest in range(x, len(starts)):
            total, place = integer(_HALF), row + starts[rest] + channel
            for tap in range(taps):  # those past the end have no weight
                value = before[np.uintp(clamp(place + tap * channels, 0, len(before) - 1))]
                total += value * table[np.uintp(rest >> 2), tap, np.uintp(4 * (rest & 3))]
            after[np.uintp(to + rest * channels + channel)] = _as_bytes(total)


@helper
def _down(
    after: Any, to: int, length: int, before: Any, start: int, stride: int, weights: Any, taps: int
) -> None:
    """One row of `length` values, likewise."""
    for at in range(0, length, _LANES):
        totals = repeat(_HALF, _LANES)
        for tap in range(taps):
            line = load_clipped(before, start + tap * stride + at, _LANES)
            totals = totals + convert(line, np.int32) * weights[np.uintp(tap)]
        store_clipped(after, to + at, _as_bytes(totals))


@Kernel
def resize(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: the source's rectangle; the height and width that it is resized to; the top and
    left of the part of that to compute; the interpolation; `most_taps`; and `goes_down_first`.
    """
    full_height, full_width, channels = sizes(args, 0)
    rows, columns, _ = sizes(args, 3)
    top, left, height = sizes(args, 6)
    width, new_height, new_width = sizes(args, 9)
    first_row, first_column, code = sizes(args, 12)
    room, is_down_first = integer(args[15]), args[16] != 0
    # The part of the rectangle that is needed.
    upper = _span(first_row, height, new_height, code)[0]
    lower = _span(first_row + rows - 1, height, new_height, code)[1]
    leftmost = _span(first_column, width, new_width, code)[0]
    rightmost = _span(first_column + columns - 1, width, new_width, code)[1]
    count, length = lower - upper, (rightmost - leftmost) * channels

    exact = view(work, room, np.float64)
    weights = view(address_of(work) + 8 * room, room, np.int32)
    starts = view(address_of(work) + 12 * room, columns, np.int32)
    # The weights across: for each group of four pixels and each tap, a pixel's for each channel.
    # With one channel, the lanes of every fourth tap hold its weight and those of the next three.
    at_table = address_of(work) + 12 * room + 4 * columns
    table = view(at_table, (columns + 3 >> 2, room, 16), np.int32)
    halfway = rows * length if is_down_first else count * columns * channels
    after = view(at_table + 4 * table.size, halfway + _LANES, np.uint8)

    widest = 0
    for x in range(columns):
        low, taps = _weigh(weights, exact, first_column + x, width, new_width, code)
        starts[x], widest = (low - leftmost) * channels, taps if taps > widest else widest
        for tap in range(room):
            weight = np.int32(weights[tap] if tap < taps else 0)
            store(table[x >> 2, tap], 4 * (x & 3), repeat(weight, 4))
            if channels == 1:
                table[x >> 2, tap & -4, 4 * (x & 3) + (tap & 3)] = weight

    before, stride = view(source, full_height * full_width * channels), full_width * channels
    start = (top + upper) * stride + (left + leftmost) * channels
    for is_down in (is_down_first, not is_down_first):
        count, length = (rows, length) if is_down else (count, columns * channels)
        for y in range(count):
            if is_down:
                low, taps = _weigh(weights, exact, first_row + y, height, new_height, code)
                first = start + (low - upper) * stride
                _down(after, y * length, length, before, first, stride, weights, taps)
            else:
                first = start + y * stride
                for at in range(0, (rightmost - leftmost) * channels, 64):
                    prefetch(integer(before.ctypes.data) + first + _ROWS_AHEAD * stride + at)
                _across(after, y * length, before, first, starts, table, widest, channels)
        before, start, stride, after = after, 0, length, view(target, rows * columns * channels)

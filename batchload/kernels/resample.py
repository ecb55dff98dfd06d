"""Cubic, area and Lanczos resizing, and bilinear resizing of floats, as MXNet's OpenCV has them.

Each pixel is a weighted sum of a run of source pixels, first across and then down. The terms are
added in OpenCV's order and precision, since that decides how a byte is rounded.
"""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np

from batchload.common.shapes import Size
from batchload.kernels.compiler import Kernel, helper, integer, sizes, specialised
from batchload.kernels.intrinsics import address_of, copy_span, intrinsic, view
from batchload.kernels.resize import AREA, BILINEAR, CUBIC, LANCZOS, WEIGHT_SCALE, between, scale_of
from batchload.kernels.vectors import clamp, convert, load, load_clipped, rint, store, store_clipped

_f = np.float32
_SHRINK, _BOX = 5, 6  # area resizing where no side grows, and where both ratios are whole

_LANES = 32
_LINES = 8  # the most rows that one row of the result shares with the next
_MARGIN = 4  # pixels past an edge that a run can reach
_SHARPNESS = _f(-0.75)
_HALF_ROOT = math.sqrt(0.5)
_COSINES = np.array([1, -_HALF_ROOT, 0, _HALF_ROOT, -1, _HALF_ROOT, 0, -_HALF_ROOT])
_SINES = np.roll(_COSINES, 2)  # of 5/8 of a turn for each of Lanczos's terms


def work_bytes(height: Size, width: Size, new_width: Size, channels: Size) -> Size:
    """The arrays at the top of `resample`, at 8 bytes an entry."""
    lines = (_LINES + 2) * (new_width * channels + _LANES)
    return 8 * (lines + (width + 2 * _MARGIN) * channels + height + width + 9 * new_width + 64)


@intrinsic
def _float_for(_: Any, image: Any) -> Any:
    """The dtype to compute in."""
    dtype = numba.float64 if image.dtype == numba.float64 else numba.float32
    return numba.types.DType(dtype)(image), lambda context, *_: context.get_dummy_value()


@helper
def _cubic(weights: Any, x: Any) -> None:
    a, one = _SHARPNESS, _f(1)
    weights[0] = ((a * (x + one) - _f(5) * a) * (x + one) + _f(8) * a) * (x + one) - _f(4) * a
    weights[1] = ((a + _f(2)) * x - (a + _f(3))) * x * x + one
    weights[2] = ((a + _f(2)) * (one - x) - (a + _f(3))) * (one - x) * (one - x) + one
    weights[3] = one - weights[0] - weights[1] - weights[2]


@helper
def _lanczos(weights: Any, x: Any) -> None:
    angle, total = -(x + _f(3)) * math.pi * 0.25, _f(0)
    sine, cosine = math.sin(angle), math.cos(angle)
    for term in range(8):
        angle = -(x + _f(3) - _f(term)) * math.pi * 0.25
        weight = (_COSINES[term] * sine + _SINES[term] * cosine) / (angle * angle)
        weights[term] = weight if x >= 2.0**-23 else term == 3
        total += weights[term]
    for term in range(8):
        weights[term] *= _f(1) / total


@helper
def _covered(weights: Any, at: int, size: int, scale: float) -> tuple[Any, Any]:
    """The entries that the cell of `at` covers, by their shares. Slivers are left out."""
    start = at * scale
    end, cell = start + scale, min(scale, size - start)
    stop = clamp(integer(end), 0, size - 1)
    first = clamp(integer(np.ceil(start)), 0, stop)
    before, after = first - start > 1e-3, end - stop > 1e-3
    count = before + stop - first + after
    for term in range(count):
        weights[term] = 1 / cell
    if before:
        weights[0] = (first - start) / cell
    if after:
        weights[count - 1] = min(end - stop, 1.0, cell) / cell
    return first - before, count


@helper
def _run(weights: Any, at: int, size: int, new_size: int, code: int, is_column: bool) -> Any:
    """Write the weights for entry `at` of the result. Returns the run's start and length."""
    if code == _SHRINK:
        return _covered(weights, at, size, scale_of(size, new_size))
    if code == _BOX:
        for term in range(size // new_size):
            weights[term] = 1
        return at * (size // new_size), size // new_size
    entry, fraction = between(at, size, new_size, code, is_column)
    if code == CUBIC:
        _cubic(weights, fraction)
        return entry - 1, 4
    if code == LANCZOS:
        _lanczos(weights, fraction)
        return entry - 3, 8
    weights[0], weights[1] = _f(1) - fraction, fraction
    return entry, 2


@helper
def _is_multiple(size: int, new_size: int) -> bool:
    return scale_of(size, new_size) == size // new_size


@helper
def _method(args: Any, is_bytes: bool) -> tuple[Any, Any, Any]:
    """The code, and what a sum is multiplied by and then nudged by before it is rounded."""
    new_height, new_width, channels = sizes(args, 3)
    height, width, code = sizes(args, 8)
    # Bytes come here as bilinear only to be halved, which OpenCV does by area.
    is_area = code == AREA or (code == BILINEAR and is_bytes)
    if not is_area or height < new_height or width < new_width:
        return code, _f(1), _f(0)
    if not (_is_multiple(height, new_height) and _is_multiple(width, new_width)):
        return _SHRINK, _f(1), _f(0)
    down, across = height // new_height, width // new_width
    rounds_up = down == across == 2 and channels in (1, 3, 4)  # ties, which otherwise go to even
    return _BOX, _f(1) / _f(down * across), _f(0.125 if rounds_up else 0)


@helper
def _add(totals: Any, at: int, part: Any, term: int) -> None:
    store(totals, at, load(totals, at, _LANES) + part if term else part)


@helper
def _repeat_pixel(row: Any, start: int, stop: int, pixel: int, channels: int) -> None:
    """Fill a span with the pixel at that place, by copies that double in length."""
    copy_span(row, start, row, pixel, channels)
    filled = channels
    while filled < stop - start:
        copy_span(row, start + filled, row, start, min(filled, stop - start - filled))
        filled *= 2


@helper
def _read_row(row: Any, image: Any, start: int, lead: int, count: int, channels: int) -> None:
    """`count` pixels as floats, after `lead` of the first. The last fills the rest of the row."""
    first, last = lead * channels, (lead + count - 1) * channels
    for at in range(0, count * channels, _LANES):
        store(row, first + at, convert(load_clipped(image, start + at, _LANES), row.dtype))
    _repeat_pixel(row, 0, first, first, channels)
    _repeat_pixel(row, last + channels, len(row) - _LANES, last, channels)


@specialised
def _sum_across(
    lines: Any, to: int, row: Any, runs: Any, weights: Any, channels: int, terms: int
) -> None:
    """Four channels at a time, the last first, as they may overshoot. `terms` is 0 if it varies."""
    for channel in range(channels - 1 & -4, -1, -4):
        used = np.uintp(0)
        for x in range(len(runs)):
            start, count = runs[x, 0] + channel, terms or runs[x, 1]
            total = load(row, start, 4) * weights[used]
            for term in range(1, count):
                weight = weights[used + np.uintp(term)]
                total = total + load(row, start + term * channels, 4) * weight
            store(lines, to + x * channels + channel, total)
            used += np.uintp(count)


@Kernel
def resample(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: as in `resize`, whose `bilinear_bytes` must get the bytes that area enlarges."""
    full_height, full_width, channels = sizes(args, 0)
    new_height, new_width, _ = sizes(args, 3)
    top, left, height = sizes(args, 6)
    width, length, stride = integer(args[9]), new_width * channels, full_width * channels
    before, after = view(source, full_height * stride), view(target, new_height * length)

    room, free = length + _LANES, address_of(work)
    lines, free = view(free, _LINES * room, _float_for(before)), free + 8 * _LINES * room
    totals, free = view(free, room, lines.dtype), free + 8 * room
    whole_totals, free = view(free, room, np.int32), free + 8 * room
    runs, free = view(free, (new_width, 2), np.int32), free + 8 * new_width
    across, free = view(free, 8 * new_width + width, _f), free + 8 * (8 * new_width + width)
    down, free = view(free, height + 8, _f), free + 8 * (height + 8)
    row = view(free, (width + 2 * _MARGIN) * channels + _LANES, lines.dtype)

    is_bytes = before.itemsize == 1
    code, gain, nudge = _method(args, is_bytes)
    is_fixed_point = is_bytes and code in (CUBIC, LANCZOS)
    # Bytes are summed down in floats up to here, and then in integers. OpenCV's vector code for
    # cubic has floats, but leaves the last few to its plain code.
    in_floats = length if not is_bytes or code == _SHRINK else length & -8 if code == CUBIC else 0

    used = 0
    for x in range(new_width):
        first, count = _run(across[used:], x, width, new_width, code, True)
        runs[x, 0], runs[x, 1], used = (_MARGIN + first) * channels, count, used + count
    for at in range(used if is_fixed_point else 0):
        across[at] = np.rint(across[at] * WEIGHT_SCALE)

    summed, lead = -1, clamp(-left, 0, width)
    shown = clamp(full_width - left, 0, width) - lead
    for y in range(new_height):
        first, count = _run(down, y, height, new_height, code, False)
        for term in range(count):
            index = clamp(first + term, 0, height - 1)
            line = index % _LINES * room
            if index > summed >= 0 and (top + index <= 0 or top + summed >= full_height - 1):
                if index % _LINES != summed % _LINES:  # both rows repeat the image's edge
                    copy_span(lines, line, lines, summed % _LINES * room, length)
                summed = index
            elif index > summed:
                start = clamp(top + index, 0, full_height - 1) * stride + (left + lead) * channels
                _read_row(row, before, start, _MARGIN + lead, shown, channels)
                if code == CUBIC:  # a constant count unrolls
                    _sum_across(lines, line, row, runs, across, channels, 4)
                elif code == LANCZOS:
                    _sum_across(lines, line, row, runs, across, channels, 8)
                elif code <= AREA:
                    _sum_across(lines, line, row, runs, across, channels, 2)
                else:
                    _sum_across(lines, line, row, runs, across, channels, 0)
                summed = index
            whole = np.rint(down[term] * WEIGHT_SCALE) if is_fixed_point else _f(1)
            weight = whole * _f(2.0**-22) if is_fixed_point else down[term]
            for at in range(0, in_floats, _LANES):
                _add(totals, at, load(lines, line + at, _LANES) * weight, term)
            for at in range(in_floats, length, _LANES):
                part = convert(load(lines, line + at, _LANES), np.int32) * whole
                _add(whole_totals, at, part, term)
        for at in range(0, in_floats, _LANES):
            total = load(totals, at, _LANES) * gain
            total = rint(clamp(total, 0, 255)) if is_bytes else total
            store_clipped(after, y * length + at, convert(total, after.dtype))
        for at in range(in_floats, length, _LANES):
            levels = load(whole_totals, at, _LANES)
            if is_fixed_point:
                levels = (levels + 2**21) >> 22
            else:
                levels = convert(rint(convert(levels, _f) * gain + nudge), np.int32)
            store_clipped(after, y * length + at, convert(clamp(levels, 0, 255), after.dtype))

"""Resize a rectangle of an HWC image, with the arithmetic of the OpenCV that MXNet ships.

Own args of each kernel: the rectangle's top, left, height and width, and the interpolation code.
Where the rectangle reaches past the image, the image's edge is repeated.
These two serve most pipelines; `resample` does the rest.
"""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.common.shapes import Size
from batchload.kernels.compiler import Kernel, helper, integer, sizes
from batchload.kernels.intrinsics import address_of, view
from batchload.kernels.vectors import (
    ZERO,
    clamp,
    convert,
    gather,
    load,
    reinterpret,
    repeat,
    shuffle,
    store,
    store_clipped,
)

NEAREST, BILINEAR, CUBIC, AREA, LANCZOS = range(5)
BY_CENTRES = -1  # nearest as Pillow has it. OpenCV's goes by a pixel's top left corner.

WEIGHT_SCALE = np.float32(2048)  # bytes are resized in fixed point
_LANES = 64

# A line holds a pixel of three channels as four values, so that pixels fit registers.
_neighbours = shuffle(
    [
        lane
        for pixel in range(4)
        for channel in range(4)
        for lane in (16 * pixel + channel, ZERO, 16 * pixel + channel + 3, ZERO)
    ]
)
_even, _odd = shuffle(range(0, 32, 2)), shuffle(range(1, 32, 2))
_three_of_four = shuffle([lane for lane in range(_LANES) if lane % 4 < 3])


def region_read(
    region: Sequence[Size], rectangle: Sequence[Size], size: Sequence[Size], reach: Size
) -> tuple[Size, ...]:
    """The top, bottom, left and right of the source that such a region of the result depends on.

    `reach` is how many source pixels the filter looks beyond those that a pixel covers.
    """
    edges: list[Size] = []
    for axis in (0, 1):
        low, high = (edge * rectangle[2 + axis] for edge in region[2 * axis : 2 * axis + 2])
        start = rectangle[axis]
        edges += start + low // size[axis] - reach, start - -high // size[axis] + reach
    return tuple(edges)


def work_bytes(new_width: Size, channels: Size) -> Size:
    """Room for a start and weights for each column, and for two lines."""
    return new_width * (24 + 4 * channels) + 4 * _LANES


@helper
def scale_of(size: int, new_size: int) -> float:
    return 1.0 / (new_size / size)  # not size / new_size, which rounds differently


@helper
def between(at: int, size: int, new_size: int, code: int, is_column: bool) -> tuple[Any, Any]:
    """The source entry before `at`, and how far past it `at` lies."""
    scale = scale_of(size, new_size)
    place = np.float32((at + 0.5) * scale - 0.5)
    entry = integer(np.floor(place))
    if code == AREA:  # which enlarges like bilinear, but blends only where two pixels meet
        entry = integer(at * scale)
        place = np.float32(at + 1 - (entry + 1) * (new_size / size))
        place = place if place > 0 else np.float32(0)
    if is_column and code != CUBIC and code != LANCZOS and not 0 <= entry < size - 1:
        return clamp(entry, 0, size - 1), np.float32(0)
    return entry, place - np.floor(place)


@Kernel
def nearest(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    full_height, full_width, channels = sizes(args, 0)
    new_height, new_width, _ = sizes(args, 3)
    top, left, height = sizes(args, 6)
    width = integer(args[9])
    before = view(source, (full_height, full_width * channels))
    after = view(target, (new_height, new_width * channels))
    offsets = view(work, new_width * channels, np.uint32)
    x_scale, y_scale = scale_of(width, new_width), scale_of(height, new_height)
    # Pillow adds its steps up, and their rounding decides where a centre lies between two pixels.
    by_centres, x_step, y_step = args[10] == BY_CENTRES, width / new_width, height / new_height
    x_centre, y_centre = x_step / 2, y_step / 2
    for x in range(new_width):
        column = clamp(integer(x_centre if by_centres else x * x_scale), 0, width - 1)
        column, x_centre = clamp(left + column, 0, full_width - 1), x_centre + x_step
        for channel in range(channels):
            offsets[x * channels + channel] = column * channels + channel
    for y in range(new_height):
        row = clamp(integer(y_centre if by_centres else y * y_scale), 0, height - 1)
        line, y_centre = before[clamp(top + row, 0, full_height - 1)], y_centre + y_step
        for at in range(new_width * channels):
            after[y, at] = line[offsets[at]]


@helper
def _fixed_point(fraction: Any) -> tuple[Any, Any]:
    near, far = (np.float32(1) - fraction) * WEIGHT_SCALE, fraction * WEIGHT_SCALE
    return np.int16(np.rint(near)), np.int16(np.rint(far))


@helper
def _blend_columns(
    lines: Any, to: int, image: Any, row: int, starts: Any, weights: Any, channels: int
) -> None:
    """One line, resized across: (left * near + right * far) >> 4."""
    x, last_start = 0, len(image) - 16 - row
    while channels == 3 and x + 4 <= len(starts) and starts[np.uintp(x + 3)] <= last_start:
        pairs = reinterpret(_neighbours(gather(image, row, load(starts, x, 4), 16)), np.int16)
        products = convert(pairs, np.int32) * convert(load(weights, 8 * x, 32), np.int32)
        store(lines, to + 4 * x, convert((_even(products) + _odd(products)) >> 4, np.int16))
        x += 4
    depth = 4 if channels == 3 else channels
    for channel in range(channels):
        for rest in range(x, len(starts)):
            place = np.uintp(row + starts[rest] + channel)
            near, far = weights[np.uintp(8 * rest)], weights[np.uintp(8 * rest + 1)]
            right = image[place + np.uintp(channels if far else 0)]
            lines[np.uintp(to + rest * depth + channel)] = (image[place] * near + right * far) >> 4


@helper
def _weighted(lines: Any, at: int, weight: Any) -> Any:
    return convert(convert(load(lines, at, _LANES), np.int32) * weight >> 16, np.int16)


@Kernel
def bilinear_bytes(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Fixed point with 11-bit weights. Rounded floats would be one off on an eighth of pixels."""
    full_height, full_width, channels = sizes(args, 0)
    new_height, new_width, _ = sizes(args, 3)
    top, left, height = sizes(args, 6)
    width, code = integer(args[9]), integer(args[10])
    length, stride = new_width * channels, full_width * channels
    before, after = view(source, full_height * stride), view(target, new_height * length)
    room = 4 * new_width if channels == 3 else length
    weights = view(work, 8 * new_width, np.int16)
    lines = view(address_of(work) + 16 * new_width, 2 * room + _LANES, np.int16)
    starts = view(address_of(work) + 16 * new_width + 4 * room + 2 * _LANES, new_width, np.int32)
    for x in range(new_width):
        column, fraction = between(x, width, new_width, code, True)
        starts[x] = clamp(left + column, 0, full_width - 1) * channels
        is_inside = 0 <= left + column < full_width - 1
        near, far = _fixed_point(fraction if is_inside else np.float32(0))
        store(weights, 8 * x, reinterpret(repeat(np.int32(near + (far << 16)), 4), np.int16))

    # Even rows go to the first line and odd ones to the second, so that neighbours never clash.
    blended, first, last = -1, clamp(-top, 0, height), clamp(full_height - top, 0, height) - 1
    for y in range(new_height):
        row, fraction = between(y, height, new_height, code, False)
        upper, lower = clamp(row, first, last), clamp(row + 1, first, last)
        while blended < lower:
            blended = clamp(blended + 1, upper, lower)
            start = (top + blended) * stride
            _blend_columns(lines, (blended & 1) * room, before, start, starts, weights, channels)
        above, below = _fixed_point(fraction)
        upper, lower, to = (upper & 1) * room, (lower & 1) * room, y * length
        for at in range(0, room, _LANES):  # what overshoots a row is written again with the next
            total = _weighted(lines, upper + at, above) + _weighted(lines, lower + at, below)
            levels = convert((total + 2) >> 2, np.uint8)
            if channels == 3:
                store_clipped(after, to + 3 * (at >> 2), _three_of_four(levels))
            else:
                store_clipped(after, to + at, levels)

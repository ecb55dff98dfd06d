"""Kernels that rotate, shear, shift and tilt an image about its centre."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from batchload.kernels.compiler import Kernel, helper, integer, sizes
from batchload.kernels.intrinsics import address_of, prefetch, view
from batchload.kernels.vectors import gather, load, shuffle, store, store_clipped

_f = np.float32

NO_ZOOM, ZOOM_IN, ZOOM_OUT = range(3)

# Arrays of a constant length cannot overlap, which older compilers need to know to vectorise.
_BLOCK = 256
WORK_BYTES = 20 * _BLOCK  # for the bilinear rotation
PLACE_BYTES = 16  # of work memory for each column, in a perspective warp
_CACHED_BYTES = 1 << 20
_LANES = 8
_lefts, _rights = shuffle(range(0, 2 * _LANES, 2)), shuffle(range(1, 2 * _LANES, 2))


@helper
def _pixel_at(x: int, columns: Any, rows: Any, height: int, width: int) -> int:
    """The source's pixel, or -1. `columns` and `rows` each are a start and a step."""
    column, row = columns[0] + columns[1] * x, rows[0] + rows[1] * x
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return integer(row) * width + integer(column) if inside else -1


@helper
def _gather(line: Any, image: Any, columns: Any, rows: Any, shape: Any, fill: Any) -> None:
    height, width, channels = shape
    # Colour pixels move as four values. Where those stay inside both arrays is one run.
    first, stop, last = 0, width - 1 if channels == 3 else 0, (height - 1) * width
    while first < stop and not 0 <= _pixel_at(first, columns, rows, height, width) < last:
        first += 1
    while first < stop and not 0 <= _pixel_at(stop - 1, columns, rows, height, width) < last:
        stop -= 1
    at = np.float64(first)
    for x in range(first, stop):
        pixel = integer(rows[0] + rows[1] * at) * width + integer(columns[0] + columns[1] * at)
        store(line, 3 * x, load(image, 3 * pixel, 4))
        at += 1
    for other in range(width - (stop - first)):
        x = other if other < first else other + stop - first
        pixel = _pixel_at(x, columns, rows, height, width)
        for channel in range(channels):
            value = fill[channel] if pixel < 0 else image[np.uintp(pixel * channels + channel)]
            line[np.uintp(x * channels + channel)] = value


@helper
def fetch_all(source: Any, size: int) -> None:
    """Start reading these bytes in order, since the processor cannot foresee a slanted path."""
    for at in range(0, min(size, _CACHED_BYTES), 64):
        prefetch(address_of(source) + at)


@Kernel
def affine_nearest(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """HWC. Own args: the 2×3 matrix from (x, y) to the source's. Constants: the fill."""
    height, width, channels = sizes(args, 0)
    before = view(source, height * width * channels)
    after = view(target, (height, width * channels))
    fill = view(constants, channels, after.dtype)
    xx, xy, x_shift, yx, yy, y_shift = args[6], args[7], args[8], args[9], args[10], args[11]
    if yx:
        fetch_all(source, len(before) * before.itemsize)
    x_centre, y_centre = (width - 1) / 2, (height - 1) / 2
    for y in range(height):
        # Half a pixel on, so that truncation rounds.
        first_column = xy * (y - y_centre) - xx * x_centre + x_shift + x_centre + 0.5
        first_row = yy * (y - y_centre) - yx * x_centre + y_shift + y_centre + 0.5
        _gather(after[y], before, (first_column, xx), (first_row, yx), sizes(args, 0), fill)


@helper
def places_of_row(places: Any, args: Any, y: int) -> None:
    """Where in the source the centres of a row's pixels lie: their columns, and their rows."""
    x_centre, y_centre = args[1] / 2, args[0] / 2
    down, xx, yx, depth_x = y + 0.5 - y_centre, args[6], args[9], args[12]
    column, row = args[7] * down + args[8], args[10] * down + args[11]
    depth = args[13] * down + args[14]
    for x in range(places.shape[1]):
        across = np.int32(x) + 0.5 - x_centre
        scale = 1 / (depth_x * across + depth)
        places[0, x] = (xx * across + column) * scale + x_centre
        places[1, x] = (yx * across + row) * scale + y_centre


@Kernel
def perspective_nearest(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """HWC. Own args: the 3×3 matrix from (x, y, 1) to the source's. Constants: the fill."""
    height, width, channels = sizes(args, 0)
    before, after = (
        view(source, (height * width, channels)),
        view(target, (height, width, channels)),
    )
    fill, places = view(constants, channels, after.dtype), view(work, (2, width), np.float64)
    for y in range(height):
        places_of_row(places, args, y)
        for x in range(width):
            column, row = places[0, x], places[1, x]
            is_inside = 0 <= column < width and 0 <= row < height
            pixel = before[np.uintp(integer(row) * width + integer(column))] if is_inside else fill
            if channels == 3:
                after[y, x, 0], after[y, x, 1], after[y, x, 2] = pixel[0], pixel[1], pixel[2]
            else:
                for channel in range(channels):
                    after[y, x, channel] = pixel[channel]


@helper
def _rotation(degrees: float, mode: float, height: Any, width: Any) -> tuple[Any, Any, Any]:
    """Cosine, sine and zoom, from the C library's float32 functions, whose last bit MXNet has."""
    angle, zoom = _f(math.pi) * _f(degrees) / _f(180), _f(1)
    if mode != NO_ZOOM:
        diagonal, corner = math.sqrt(height * height + width * width), math.atan(height / width)
        ahead, behind = corner + abs(angle), corner - abs(angle)
        box_width = diagonal * max(abs(math.cos(ahead)), abs(math.cos(behind)))
        box_height = diagonal * max(abs(math.sin(ahead)), abs(math.sin(behind)))
        if mode == ZOOM_OUT:
            zoom = max(box_width / width, box_height / height)
        else:
            zoom = min(width / box_width, height / box_height)
    return math.cos(angle), math.sin(angle), zoom


@helper
def _sampled_at(offset: Any, size: int, zoom: Any) -> Any:
    # MXNet goes through coordinates from -1 to 1, and that rounding shows in the result.
    last = _f(size - 1)
    if size == 1:
        return offset * zoom
    return (offset / (last / _f(2)) * zoom + _f(1)) * last / _f(2)


@helper
def _pair(at: Any, size: int) -> tuple[Any, Any, Any]:
    """The first of two neighbours inside the image, and the weights that `at` gives the two."""
    first, last = np.floor(at), _f(max(size - 2, 0))
    first = first if first > _f(0) else _f(0)
    first = first if first < last else last
    near, far = _f(1) - abs(at - first), _f(1) - abs(at - (first + _f(1)))
    near, far = near if near > _f(0) else _f(0), far if far > _f(0) else _f(0)
    return np.int32(first), near, far if size > 1 else _f(0)


@helper
def _mix_corners(
    after: Any, to: int, before: Any, start: int, places: Any, count: int, weights: Any, down: int
) -> None:
    """A block of one plane. What overshoots a row is written again with the next."""
    for x in range(0, count, _LANES):
        offsets = load(places, x, _LANES)
        upper, lower = gather(before, start, offsets, 2), gather(before, start + down, offsets, 2)
        total = _lefts(upper) * load(weights[0], x, _LANES)
        total = total + _rights(upper) * load(weights[1], x, _LANES)
        below = _lefts(lower) * load(weights[2], x, _LANES)
        below = below + _rights(lower) * load(weights[3], x, _LANES)
        store_clipped(after, to + x, total + below)


@Kernel
def rotate_bilinear(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """CHW float32, with zeros outside. Own args: the degrees and the kind of zoom."""
    channels, height, width = sizes(args, 0)
    area, down = height * width, width if height > 1 else 0
    before, after = view(source, channels * area), view(target, (channels, area))
    weights = view(work, (4, _BLOCK), np.float32)
    places = view(work, (5, _BLOCK), np.int32)[4]
    cosine, sine, zoom = _rotation(args[6], args[7], _f(height), _f(width))
    fetched, lead = 0, 4 + integer(abs(sine) * zoom * width / 2)
    for y in range(height):
        # The processor cannot read ahead along a slanted line.
        while fetched < min(y + lead, height) * width:
            for plane in range(channels):
                prefetch(address_of(source) + 4 * (plane * area + fetched))
            fetched += 16
        below = _f(y) - _f(height - 1) / _f(2)
        for start in range(0, width, _BLOCK):
            count, to = min(width - start, _BLOCK), y * width + start
            for x in range(count + _LANES - 1 & -_LANES):
                across = _f(np.int32(start + x)) - _f(width - 1) / _f(2)
                column = _sampled_at(across * cosine - below * sine, width, zoom)
                row = _sampled_at(across * sine + below * cosine, height, zoom)
                left, of_left, of_right = _pair(column, width)
                top, of_top, of_bottom = _pair(row, height)
                places[x] = top * width + left
                weights[0, x], weights[1, x] = of_top * of_left, of_top * of_right
                weights[2, x], weights[3, x] = of_bottom * of_left, of_bottom * of_right
            for plane in range(channels):
                first = plane * area
                if width > 1:
                    _mix_corners(after[plane], to, before, first, places, count, weights, down)
                else:  # the pixel has no neighbour to read along with it
                    at = first + places[0]
                    upper, lower = before[at] * weights[0, 0], before[at + down] * weights[2, 0]
                    after[plane, to] = upper + lower

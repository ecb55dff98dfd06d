"""From a JPEG's coefficients to pixels, with exactly libjpeg's arithmetic.

Each block is transformed into its component's plane. The planes then become rows of the image.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.kernels.compiler import helper
from batchload.kernels.jpeg_bits import keep_apart, store_word
from batchload.kernels.vectors import (
    clamp,
    convert,
    join,
    lane,
    load,
    reinterpret,
    repeat,
    shuffle,
    store,
    store_clipped,
)

MARGIN = 32  # bytes on either side of a plane's row, which vectors may read

_LANES = 32
# What libjpeg's accurate integer method multiplies out to: a row for each frequency, and a column
# for each of the first four pixels. The other four mirror them, negated for odd frequencies.
_HALVES = np.array(
    [
        [8192, 8192, 8192, 8192],
        [11363, 9633, 6437, 2260],
        [10703, 4433, -4433, -10703],
        [9633, -2259, -11362, -6436],
        [8192, -8192, -8192, 8192],
        [6437, -11362, 2261, 9633],
        [4433, -10704, 10704, -4433],
        [2260, -6436, 9633, -11363],
    ]
)
# Processors multiply and add pairs in one step, so a block's rows are interleaved two by two.
_PAIRS = np.array([(0, 2), (4, 6), (1, 3), (5, 7)])
_INTERLEAVED = [(row, column) for pair in _PAIRS for column in range(8) for row in pair]
_WAVES = np.array(
    [_HALVES[row, y] for pair in _PAIRS for y in range(4) for row in [*pair] * 8], "i2"
)
_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda place: (sum(place), place[1 - sum(place) % 2]))
# No picture comes near it. Beyond it, libjpeg-turbo's 16-bit lanes overflow where ours do not.
_LIMIT = 1 << 14

BLOCK = np.dtype(
    [
        ("values", np.int16, 64),  # before each pass of the transform
        ("seen", np.int32, 64),  # the bits of all those so far, after adding the limit
        ("coefficients", np.int16, 128),  # in the file's order, with room for a run past the end
    ]
)

_from_zigzag = shuffle([_ZIGZAG.index(place) for place in _INTERLEAVED])
_four_times = shuffle([*range(16)] * 4)
_firsts, _seconds = shuffle(range(0, 64, 2)), shuffle(range(1, 64, 2))
_STARTS = 0, 8, 16, 24, 56, 48, 40, 32  # of the rows in the result of a pass
_for_second_pass = shuffle([_STARTS[column] + row for row, column in _INTERLEAVED])
_by_rows = shuffle([_STARTS[column] + row for row, column in np.ndindex(8, 8)])
_left_and_right = shuffle([half + x for x in range(_LANES // 2) for half in (0, _LANES // 2)])
_by_pixels = shuffle([_LANES * channel + x for x in range(_LANES) for channel in range(3)])


@helper
def begin(block: Any) -> None:
    store(block.seen, 0, repeat(np.int32(0), 64))
    store(block.coefficients, 0, repeat(np.int16(0), 64))


@helper
def was_in_range(block: Any) -> bool:
    """Whether the pixels of all blocks since `begin` equal libjpeg's."""
    seen = 0
    for at in range(64):
        seen |= block.seen[at]
    return 0 <= seen < 2 * _LIMIT


@helper
def store_quantiser(quantiser: Any, data: Any, at: int) -> None:
    store(quantiser, 0, convert(_from_zigzag(convert(load(data, at, 64), np.int16)), np.int32))


@helper
def _waves(values: Any, pair: int) -> Any:
    rows = convert(_four_times(load(values, 16 * pair, 16)), np.int32)
    products = rows * convert(load(_WAVES, 64 * pair, 64), np.int32)
    return _firsts(products) + _seconds(products)


@helper
def _down_columns(values: Any, rounding: int) -> Any:
    """The inverse cosine transform of each column."""
    even = _waves(values, 0) + _waves(values, 1) + rounding
    odd = _waves(values, 2) + _waves(values, 3)
    return join(even + odd, even - odd)


@helper
def store_block(block: Any, quantiser: Any, plane: Any, at: int, stride: int) -> None:
    """This leaves the coefficients at 0."""
    rows = convert(_from_zigzag(load(block.coefficients, 0, 64)), np.int32) * load(quantiser, 0, 64)
    store(block.coefficients, 0, repeat(np.int16(0), 64))
    store(block.values, 0, convert(rows, np.int16))
    between = _down_columns(block.values, 1 << 10) >> 11
    store(block.values, 0, _for_second_pass(convert(between, np.int16)))
    store(block.seen, 0, load(block.seen, 0, 64) | rows + _LIMIT | between + _LIMIT)
    levels = _levels(_down_columns(block.values, (128 << 18) + (1 << 17)) >> 18)
    words = reinterpret(_by_rows(levels), np.uint64)
    for y in range(8):
        store_word(plane, at + y * stride, lane(words, y))


@helper
def _levels(values: Any) -> Any:
    return convert(clamp(values, 0, 255), np.uint8)


@helper
def _blend(planes: Any, near: int, far: int) -> Any:
    return convert(load(planes, near, 16), np.int16) * 3 + convert(load(planes, far, 16), np.int16)


@helper
def _colour(planes: Any, near: int, far: int, across: int, bias: tuple[int, int]) -> Any:
    """Enlarged by weights of 3 to 1 each way. `far` is in the other row, or is `near` itself."""
    if across == 2:
        own = _blend(planes, near, far) * 3
        left = own + _blend(planes, near - 1, far - 1) + bias[0]
        right = own + _blend(planes, near + 1, far + 1) + bias[1]
        levels = _left_and_right(join(left, right) >> 4)
    else:
        own_row = join(_blend(planes, near, far), _blend(planes, near + 16, far + 16))
        levels = (own_row + bias[0]) >> 2
    return convert(levels, np.int32) - 128


@helper
def store_image(state: Any, planes: Any, job: Any, image: Any) -> None:
    """Write the job's region to the flat image, from the planes of the MCUs that cover it."""
    keep_apart()
    (top, bottom, left, right), channels = job.region, job.shape[2]
    across, down, stride, size = state.across, state.down, state.stride, state.plane_bytes
    left -= left % across
    first_y, first_x = 8 * down * state.first_row, 8 * across * state.first_column
    if across == 2 and channels == 3:  # the colour at the edge is its own neighbour
        count = min((state.width + 1 - first_x) // 2, 8 * (state.end_column - state.first_column))
        for at in range(size + MARGIN, 3 * size, stride):
            planes[at - 1], planes[at + count] = planes[at], planes[at + count - 1]
    colours = size + MARGIN + (left - first_x) // across - first_y // down * stride
    for y in range(top, bottom):
        row = image[(y * state.width + left) * channels : (y * state.width + right) * channels]
        own = (y - first_y) * stride + MARGIN + left - first_x
        other = clamp(y // down + (down - 1) * (y % 2 * 2 - 1), 0, (state.height - 1) // down)
        near, far = colours + y // down * stride, colours + other * stride
        # What libjpeg adds to even and odd columns, so that halves do not all round one way.
        bias = (1 + y % 2, 1 + y % 2) if across == 1 else (8, 7) if down == 2 else (4, 8)
        for x in range(0, right - left, _LANES):
            red = green = blue = load(planes, own + x, _LANES)
            if channels == 1:
                store_clipped(row, x, red)
                continue
            if state.components == 3:
                light = convert(red, np.int32)
                cb = _colour(planes, near, far, across, bias)
                cr = _colour(planes, near + size, far + size, across, bias)
                # JFIF's weights, times 2¹⁶
                red = _levels(light + (cr * 91881 + 32768 >> 16))
                green = _levels(light + (cb * -22554 + cr * -46802 + 32768 >> 16))
                blue = _levels(light + (cb * 116130 + 32768 >> 16))
                near, far = near + (_LANES >> across - 1), far + (_LANES >> across - 1)
            store_clipped(row, 3 * x, _by_pixels(join(join(red, green), join(blue, blue))))

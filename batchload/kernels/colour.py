"""Colour kernels on HWC images, in float32 and with MXNet's order of operations.

A uint8 result is clamped to 0..255 and then truncated. A float result is never clamped.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba.extending import overload

from batchload.kernels.compiler import INLINED, Kernel, elements, helper, integer, sizes
from batchload.kernels.intrinsics import view
from batchload.kernels.vectors import (
    clamp,
    convert,
    gather,
    join,
    lane,
    load,
    load_clipped,
    reinterpret,
    repeat,
    shuffle,
    store_clipped,
)

_f = np.float32
_RED, _GREEN, _BLUE = _f(0.299), _f(0.587), _f(0.114)
_EPSILON = np.finfo(np.float32).eps

_LANES = 32
_PIXELS, _RUN = 16, 48  # colour pixels at a time, and their elements
_reds, _greens, _blues = (shuffle(range(channel, _RUN, 3)) for channel in range(3))
_interleaved = shuffle([pixel + _PIXELS * at for pixel in range(_PIXELS) for at in range(3)])
_tripled = shuffle([at // 3 for at in range(_RUN)])
_for_each_pixel = shuffle([0, 1, 2] * _PIXELS)

_PART, _PARTS = 24, 16
_PART_STARTS = np.arange(_PARTS, dtype=np.int32) * _PART
_GREY_WEIGHTS = np.array([[1] * _PART, [_RED, _GREEN, _BLUE] * (_PART // 3)], np.float32)
_FIRST_AT_ONCE = _f(4096)  # below this total, nearly every part passes a power of two
_BINADE = 1 << 23  # the number of floats between two powers of two


def stored(value: Any, image: Any) -> Any:
    """A number or a vector as elements of `image`, clamped and truncated if that holds uint8."""


def rounded(value: Any, image: Any) -> Any:
    """Like `stored`, but to the nearest integer."""


@overload(stored, jit_options=INLINED)
def _stored(value: Any, image: Any) -> Any:
    def as_bytes(value: Any, image: Any) -> Any:
        # The second clamp comes free with the instructions that narrow.
        return convert(clamp(convert(clamp(value, -1, 256), np.int32), 0, 255), np.uint8)

    def as_floats(value: Any, image: Any) -> Any:
        return convert(value, image.dtype)

    return as_bytes if image.dtype == numba.uint8 else as_floats


@overload(rounded, jit_options=INLINED)
def _rounded(value: Any, image: Any) -> Any:
    half = _f(0.5 if image.dtype == numba.uint8 else 0)

    def round_half_up(value: Any, image: Any) -> Any:
        return stored(value + half, image)

    return round_half_up


@helper
def _pixels(image: Any, at: int) -> tuple[Any, Any, Any]:
    run = load_clipped(image, at, _RUN)
    return convert(_reds(run), _f), convert(_greens(run), _f), convert(_blues(run), _f)


@helper
def _set_pixels(image: Any, at: int, red: Any, green: Any, blue: Any) -> None:
    first, second = stored(join(red, green), image), stored(join(blue, blue), image)
    store_clipped(image, at, _interleaved(join(first, second)))


@helper
def _grey(red: Any, green: Any, blue: Any) -> Any:
    # Whole weights keep a grey pixel exactly as it is; .299 + .587 + .114 is not 1 in float32.
    return (red * _f(299) + green * _f(587) + blue * _f(114)) / _f(1000)


@Kernel
def brightness(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count, factor = elements(args, 0), _f(args[6])
    before, after = view(source, count), view(target, count)
    for at in range(0, count, _LANES):
        values = convert(load_clipped(before, at, _LANES), _f)
        store_clipped(after, at, stored(values * factor, after))


@helper
def _add_parts(total: Any, image: Any, start: int, weights: Any) -> tuple[Any, int]:
    """Add parts of the bytes for as long as the total passes no power of two."""
    bits = lane(reinterpret(repeat(total, 1), np.int32), 0)
    base, offsets = bits & -_BINADE, load(_PART_STARTS, 0, _PARTS)
    bases = repeat(np.int32(base), _PARTS)
    even, odd = reinterpret(bases, _f), reinterpret(bases + 1, _f)
    for word in range(0, _PART, 4):
        words = reinterpret(gather(image, start + word, offsets, 4), np.int32)
        for byte in range(4):
            terms = convert(words >> 8 * byte & 255, _f) * weights[word + byte]
            even, odd = even + terms, odd + terms
    if_even, if_odd = reinterpret(even, np.int32) - base, reinterpret(odd, np.int32) - (base + 1)
    for part in range(_PARTS):
        gains = lane(if_even, part), lane(if_odd, part)
        gain = gains[1] if bits & 1 else gains[0]
        if bits + gain >= base + _BINADE:
            break
        bits, start = bits + gain, start + _PART
    return lane(reinterpret(repeat(np.int32(bits), 1), _f), 0), start


@helper
def _grey_total(image: Any, weights: Any) -> Any:
    """The sum term by term in one float32, as MXNet has it: its rounding shows in the result.

    That is one long chain of additions. But between two powers of two, what a part of the image
    adds depends only on whether the total's last bit is even or odd. So each lane adds up one part
    of the bytes for both cases, and then the right one is picked.
    """
    total, start, stop = _f(0), 0, len(image) - _PART * _PARTS
    as_bytes = view(integer(image.ctypes.data), len(image), np.uint8)
    while start < len(image):
        if image.itemsize == 1 and total >= _FIRST_AT_ONCE and start <= stop:
            total, end = _add_parts(total, as_bytes, start, weights)
            is_through, start = end == start + _PART * _PARTS, end
            if is_through:
                continue
        for at in range(clamp(len(image) - start, 0, _PART)):
            total += _f(image[np.uintp(start + at)]) * weights[at]
        start += _PART
    return total


@Kernel
def contrast(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    height, width, channels = sizes(args, 0)
    area, factor = height * width, _f(args[6])
    before, after = view(source, area * channels), view(target, area * channels)
    total = _grey_total(before, _GREY_WEIGHTS[1 if channels == 3 else 0])
    offset = (_f(1) - factor) * (total / _f(area))
    for at in range(0, area * channels, _LANES):
        values = convert(load_clipped(before, at, _LANES), _f)
        store_clipped(after, at, stored(values * factor + offset, after))


@Kernel
def saturation(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count, rest = elements(args, 0), _f(1) - _f(args[6])
    before, after = view(source, count), view(target, count)
    for at in range(0, count, _RUN):
        red, green, blue = _pixels(before, at)
        grey = _grey(red, green, blue)
        red, green = red + (grey - red) * rest, green + (grey - green) * rest
        _set_pixels(after, at, red, green, blue + (grey - blue) * rest)


@Kernel
def stock_saturation(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """MXNet's formula, whose grey is the blue channel's share alone."""
    count, factor = elements(args, 0), _f(args[6])
    before, after = view(source, count), view(target, count)
    for at in range(0, count, _RUN):
        red, green, blue = _pixels(before, at)
        grey = blue * _BLUE * (_f(1) - factor)
        _set_pixels(after, at, grey + red * factor, grey + green * factor, grey + blue * factor)


@Kernel
def to_grey(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count = elements(args, 0)
    before, after = view(source, count), view(target, count)
    for at in range(0, count, _RUN):
        red, green, blue = _pixels(before, at)
        store_clipped(after, at, _tripled(rounded(_grey(red, green, blue), after)))


@Kernel
def shift_channels(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count = elements(args, 0)
    before, after = view(source, count), view(target, count)
    shifts = _for_each_pixel(convert(load(view(args, 9), 6, 3), _f))
    for at in range(0, count, _RUN):
        values = convert(load_clipped(before, at, _RUN), _f)
        store_clipped(after, at, stored(values + shifts, after))


@helper
def to_hls(red: Any, green: Any, blue: Any) -> tuple[Any, Any, Any]:
    """Hue in degrees, lightness and saturation. Selects, not branches, so that it vectorises."""
    most = red if red > green else green
    most = most if most > blue else blue
    least = red if red < green else green
    least = least if least < blue else blue
    spread, lightness = most - least, (most + least) * _f(0.5)
    vividness = spread / (most + least if lightness < _f(0.5) else _f(2) - most - least)
    gap = green - blue if most == red else (blue - red if most == green else red - green)
    base = _f(0) if most == red else (_f(120) if most == green else _f(240))
    degrees = gap * (_f(60) / spread) + base
    degrees = degrees + _f(360) if degrees < _f(0) else degrees
    has_hue = spread > _EPSILON
    return degrees if has_hue else _f(0), lightness, vividness if has_hue else _f(0)


@helper
def from_hls(degrees: Any, lightness: Any, vividness: Any) -> tuple[Any, Any, Any]:
    dark = lightness <= _f(0.5)
    high = (
        lightness * (_f(1) + vividness) if dark else lightness + vividness - lightness * vividness
    )
    low = _f(2) * lightness - high
    turn = degrees * (_f(1) / _f(60))
    turn -= _f(6) * np.floor(turn / _f(6))
    turn = _f(0) if turn >= _f(6) else turn
    part = turn - np.floor(turn)
    falling, rising = low + (high - low) * (_f(1) - part), low + (high - low) * part
    red = high if (turn < 1) | (turn >= 5) else low
    red = falling if (turn >= 1) & (turn < 2) else red
    red = rising if (turn >= 4) & (turn < 5) else red
    green = high if turn < 3 else low
    green = rising if turn < 1 else green
    green = falling if (turn >= 3) & (turn < 4) else green
    blue = high if turn >= 3 else low
    blue = rising if (turn >= 2) & (turn < 3) else blue
    blue = falling if turn >= 5 else blue
    return red, green, blue


@Kernel
def hue(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Turn the hue by args[6] full turns."""
    count, shift, full = elements(args, 0), _f(args[6]) * _f(360), _f(255)
    before, after = view(source, count), view(target, count)
    for at in range(count // 3):
        red, green, blue = _f(before[3 * at]), _f(before[3 * at + 1]), _f(before[3 * at + 2])
        degrees, lightness, vividness = to_hls(red / full, green / full, blue / full)
        red, green, blue = from_hls(degrees + shift, lightness, vividness)
        after[3 * at] = stored(red * full, after)
        after[3 * at + 1] = stored(green * full, after)
        after[3 * at + 2] = stored(blue * full, after)


RGB_ONLY = (saturation, stock_saturation, to_grey, shift_channels, hue)

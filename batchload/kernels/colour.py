"""Colour kernels on HWC images, in float32 and with MXNet's order of operations.

A uint8 result is clamped to 0..255 and then truncated. A float result is never clamped.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import carray
from numba.extending import overload

from batchload.kernels.compiler import OPTIONS, Kernel, elements, helper, sizes

_INLINED: Any = {"forceinline": True, **OPTIONS}

_f = np.float32
_RED, _GREEN, _BLUE = _f(0.299), _f(0.587), _f(0.114)
_EPSILON = np.finfo(np.float32).eps

_BLOCK = 96
_GREY_WEIGHTS = np.array([[1] * _BLOCK, [_RED, _GREEN, _BLUE] * (_BLOCK // 3)], np.float32)
_FIRST_AT_ONCE = _f(4096)  # below this total, most blocks hold a tie or pass a power of two


def stored(value: Any, image: Any) -> Any:
    """`value` as an element of `image`, clamped and truncated if that holds uint8."""


def rounded(value: Any, image: Any) -> Any:
    """Like `stored`, but to the nearest integer."""


@overload(stored, jit_options=_INLINED)
def _stored(value: Any, image: Any) -> Any:
    def clamp(value: Any, image: Any) -> Any:
        value = value if value > _f(0) else _f(0)
        return np.uint8(np.int32(value if value < _f(255) else _f(255)))

    def keep(value: Any, image: Any) -> Any:
        return value

    return clamp if image.dtype == numba.uint8 else keep


@overload(rounded, jit_options=_INLINED)
def _rounded(value: Any, image: Any) -> Any:
    half = _f(0.5 if image.dtype == numba.uint8 else 0)

    def round_half_up(value: Any, image: Any) -> Any:
        return stored(value + half, image)

    return round_half_up


@helper
def _pixel(image: Any, at: int) -> tuple[Any, Any, Any]:
    return _f(image[3 * at]), _f(image[3 * at + 1]), _f(image[3 * at + 2])


@helper
def _set_pixel(image: Any, at: int, red: Any, green: Any, blue: Any) -> None:
    image[3 * at] = stored(red, image)
    image[3 * at + 1] = stored(green, image)
    image[3 * at + 2] = stored(blue, image)


@helper
def _grey(red: Any, green: Any, blue: Any) -> Any:
    # Whole weights keep a grey pixel exactly as it is; .299 + .587 + .114 is not 1 in float32.
    return (red * _f(299) + green * _f(587) + blue * _f(114)) / _f(1000)


@Kernel
def brightness(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count, factor = elements(args, 0), _f(args[6])
    before, after = carray(source, count), carray(target, count)
    for at in range(count):
        after[at] = stored(_f(before[at]) * factor, after)


@helper
def _add_in_order(total: Any, values: Any, weights: Any) -> Any:
    for at in range(len(values)):
        total += _f(values[at]) * weights[at]
    return total


@helper
def _add_at_once(values: Any, weights: Any, spacing: Any) -> tuple[Any, bool]:
    """The sum of the terms, each rounded to `spacing`, and whether any lay half way."""
    scale, steps, ties = _f(1) / spacing, np.int32(0), np.int32(0)
    for at in range(_BLOCK):
        exact = _f(values[at]) * weights[at] * scale
        whole = np.rint(exact)
        steps = np.int32(steps + np.int32(whole))
        ties = np.int32(ties | np.int32(abs(exact - whole) == _f(0.5)))
    return _f(steps) * spacing, ties != 0


@helper
def _grey_total(image: Any, weights: Any) -> Any:
    """The sum term by term in one float32, as MXNet has it: its rounding shows in the result.

    That is one long chain of additions. But between two powers of two, each addition just rounds
    its term to the same spacing, so a block of bytes without a tie may be added in any order.
    """
    total, limit = _f(0), _f(2 * _FIRST_AT_ONCE)
    for start in range(0, len(image), _BLOCK):
        values = image[start : start + _BLOCK]
        if image.itemsize == 1 and len(values) == _BLOCK and total >= _FIRST_AT_ONCE:
            while total >= limit:
                limit *= _f(2)
            gain, has_tie = _add_at_once(values, weights, limit * _f(2.0**-24))
            if not has_tie and total + gain < limit:
                total += gain
                continue
        total = _add_in_order(total, values, weights)
    return total


@Kernel
def contrast(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    height, width, channels = sizes(args, 0)
    area, factor = height * width, _f(args[6])
    before, after = carray(source, area * channels), carray(target, area * channels)
    total = _grey_total(before, _GREY_WEIGHTS[int(channels == 3)])
    offset = (_f(1) - factor) * (total / _f(area))
    for at in range(area * channels):
        after[at] = stored(_f(before[at]) * factor + offset, after)


@Kernel
def saturation(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count, rest = elements(args, 0), _f(1) - _f(args[6])
    before, after = carray(source, count), carray(target, count)
    for at in range(count // 3):
        red, green, blue = _pixel(before, at)
        grey = _grey(red, green, blue)
        red, green = red + (grey - red) * rest, green + (grey - green) * rest
        _set_pixel(after, at, red, green, blue + (grey - blue) * rest)


@Kernel
def stock_saturation(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """MXNet's formula, whose grey is the blue channel's share alone."""
    count, factor = elements(args, 0), _f(args[6])
    before, after = carray(source, count), carray(target, count)
    for at in range(count // 3):
        red, green, blue = _pixel(before, at)
        grey = blue * _BLUE * (_f(1) - factor)
        _set_pixel(after, at, grey + red * factor, grey + green * factor, grey + blue * factor)


@Kernel
def to_grey(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count = elements(args, 0)
    before, after = carray(source, count), carray(target, count)
    for at in range(count // 3):
        red, green, blue = _pixel(before, at)
        grey = rounded(_grey(red, green, blue), after)
        after[3 * at], after[3 * at + 1], after[3 * at + 2] = grey, grey, grey


@Kernel
def shift_channels(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count = elements(args, 0)
    before, after = carray(source, count), carray(target, count)
    to_red, to_green, to_blue = _f(args[6]), _f(args[7]), _f(args[8])
    for at in range(count // 3):
        red, green, blue = _pixel(before, at)
        _set_pixel(after, at, red + to_red, green + to_green, blue + to_blue)


@helper
def _to_hls(red: Any, green: Any, blue: Any) -> tuple[Any, Any, Any]:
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
def _from_hls(degrees: Any, lightness: Any, vividness: Any) -> tuple[Any, Any, Any]:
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
    before, after = carray(source, count), carray(target, count)
    for at in range(count // 3):
        red, green, blue = _pixel(before, at)
        degrees, lightness, vividness = _to_hls(red / full, green / full, blue / full)
        red, green, blue = _from_hls(degrees + shift, lightness, vividness)
        _set_pixel(after, at, red * full, green * full, blue * full)


RGB_ONLY = (saturation, stock_saturation, to_grey, shift_channels, hue)

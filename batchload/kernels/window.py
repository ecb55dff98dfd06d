"""Crops, pads and flips, composed into one window onto the source, and the kernel that copies it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import carray

from batchload.columns import Size
from batchload.kernels.compiler import Kernel, helper, sizes
from batchload.kernels.intrinsics import copy_into

CONSTANT, EDGE, REFLECT = range(3)


class Span:
    """One axis of a window: entry i of `size` comes from `start + i * step` of the source.

    Source entries outside [low, high) are padding.
    """

    __slots__ = ("high", "low", "size", "start", "step")

    def __init__(self, size: Size) -> None:
        self.size = self.high = size
        self.start: Size = 0
        self.low: Size = 0
        self.step: Size = 1

    @property
    def is_forward(self) -> bool:
        return isinstance(self.step, int) and self.step == 1

    def crop(self, offset: Size, size: Size) -> None:
        self.start = self.start + (offset if self.is_forward else offset * self.step)
        self.size = size

    def flip(self, where: np.ndarray) -> None:
        self.start = self.start + where * (self.step * (self.size - 1))
        self.step = np.where(where, -self.step, self.step)

    def pad(self, before: int, after: int) -> None:
        # What an earlier crop cut off must not show through the padding.
        last = self.start + self.step * (self.size - 1)
        self.low = self.start if self.is_forward else np.minimum(self.start, last)
        self.high = self.low + self.size
        self.crop(-before, self.size + before + after)

    def args(self) -> tuple[Size, ...]:
        return self.start, self.step, self.low, self.high


class Window:
    """What a chain has yet to cut out of its samples. It can hold one padding."""

    __slots__ = ("columns", "fill", "mode", "rows")

    def __init__(self, height: Size, width: Size) -> None:
        self.rows, self.columns = Span(height), Span(width)
        self.mode: int | None = None
        self.fill: np.ndarray | None = None  # a value for each channel

    @property
    def is_plain_crop(self) -> bool:
        return self.mode is None and self.rows.is_forward and self.columns.is_forward


@helper
def _mirrored(at: int, low: int, high: int, mode: int) -> int:
    """The entry inside [low, high) that edge or reflect padding shows at `at`."""
    if mode == EDGE or high - low == 1:
        return min(max(at, low), high - 1)
    period = 2 * (high - low - 1)
    phase = abs(at - low) % period
    return low + min(phase, period - phase)


@helper
def _copy_reversed(after: Any, before: Any, count: int, channels: int) -> None:
    # Constant channel counts let the compiler use vector shuffles.
    if channels == 3:
        for at in range(count):
            back = 3 * (count - 1 - at)
            red, green = before[np.uintp(back)], before[np.uintp(back + 1)]
            blue = before[np.uintp(back + 2)]
            after[3 * at], after[3 * at + 1], after[3 * at + 2] = red, green, blue
    elif channels == 1:
        for at in range(count):
            after[at] = before[np.uintp(count - 1 - at)]
    else:
        for at in range(count):
            for channel in range(channels):
                after[at * channels + channel] = before[(count - 1 - at) * channels + channel]


@Kernel
def copy_window(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: `Span.args` of the rows and of the columns, and the mode. Constants: the fill."""
    height, width, channels = sizes(args, 0)
    new_height, new_width, _ = sizes(args, 3)
    top, row_step, low_row = sizes(args, 6)
    high_row, left, step = sizes(args, 9)
    low, high, mode = sizes(args, 12)
    before = carray(source, (height, width * channels))
    after = carray(target, (new_height, new_width * channels))
    blank = carray(work, new_width * channels, after.dtype)
    if mode == CONSTANT:
        fill = carray(constants, channels, after.dtype)
        for x in range(new_width):
            for channel in range(channels):
                blank[x * channels + channel] = fill[channel]

    # Columns [first, stop) of the result lie inside the source, and the others are padding.
    first = min(max(low - left if step == 1 else left - high + 1, 0), new_width)
    stop = max(min(high - left if step == 1 else left - low + 1, new_width), first)
    leftmost = left + first if step == 1 else left - stop + 1

    for y in range(new_height):
        row, line = top + y * row_step, after[y]
        inside = low_row <= row < high_row
        if mode == CONSTANT:
            if not inside or stop - first < new_width:
                copy_into(line, blank)
            if not inside:
                continue
        elif not inside:
            row = _mirrored(row, low_row, high_row, mode)
        if stop > first:
            shown = before[row, leftmost * channels : (leftmost + stop - first) * channels]
            if step == 1:
                copy_into(line[first * channels :], shown)
            else:
                _copy_reversed(line[first * channels :], shown, stop - first, channels)
        if mode != CONSTANT:
            for edge in range(first + new_width - stop):
                x = edge if edge < first else edge - first + stop
                column = _mirrored(left + x * step, low, high, mode)
                for channel in range(channels):
                    line[x * channels + channel] = before[row, column * channels + channel]

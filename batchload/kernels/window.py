"""Crops, pads and flips, as one window onto the source, and the kernels that copy it."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.common.shapes import Size
from batchload.kernels.compiler import Kernel, elements, helper, integer, sizes
from batchload.kernels.intrinsics import address_of, copy_span, prefetch, view
from batchload.kernels.vectors import clamp, load, shuffle, store

CONSTANT, EDGE, REFLECT = range(3)

_mirror_grey = shuffle(range(15, -1, -1))
# Five pixels that follow a spare element, as five that come before one.
_mirror_colour = shuffle([13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0])


def _least(first: Size, second: Size) -> Size:
    """A plain number stays plain, and so does not slow down all that follows."""
    return min(first, second) if type(first) is type(second) is int else np.minimum(first, second)


def _most(first: Size, second: Size) -> Size:
    return -_least(-first, -second)


class Span:
    """One axis of a window: entry i of `size` comes from `start + i * step` of the source.

    Source entries outside [low, high) are padding.
    """

    __slots__ = ("high", "low", "padding", "size", "start", "step")

    def __init__(self, size: Size) -> None:
        self.size = self.high = size
        self.start: Size = 0
        self.low: Size = 0
        self.step: Size = 1
        self.padding = 0  # the most entries that can be padding

    @property
    def is_forward(self) -> bool:
        return isinstance(self.step, int) and self.step == 1

    def crop(self, offset: Size, size: Size) -> None:
        self.start = self.start + (offset if self.is_forward else offset * self.step)
        self.size = size

    def flip(self, where: Size) -> None:
        self.start = self.start + where * (self.step * (self.size - 1))
        self.step = self.step * (1 - 2 * where)

    def pad(self, before: Size, after: Size) -> None:
        # What an earlier crop cut off must not show through the padding.
        last = self.start + self.step * (self.size - 1)
        self.low = self.start if self.is_forward else np.minimum(self.start, last)
        self.high = self.low + self.size
        self.padding = int(np.max(before + after))
        self.crop(-before, self.size + before + after)

    def with_rim(self) -> tuple[Size, Size]:
        """The offset and size of a crop that leaves at most one entry of padding at each end."""
        edge = np.where(self.step == 1, self.low - self.start, self.start - self.high + 1)
        first = np.clip(edge - 1, 0, self.size - 1)
        return first, np.clip(edge + self.high - self.low + 1, first + 1, self.size) - first

    def extent(self) -> tuple[Size, Size]:
        """The first source entry that it shows, and the one after the last."""
        return self.behind(0, self.size)

    def behind(self, first: Size, stop: Size) -> tuple[Size, Size]:
        """`extent`, for that range of its entries."""
        ends = self.start + self.step * first, self.start + self.step * (stop - 1)
        return _least(*ends), _most(*ends) + 1

    def narrow(self) -> tuple[Size, Size]:
        """Read from a source of only the entries shown, one at least. Returns their range."""
        first, stop = self.extent()
        first = _least(_most(first, self.low), self.high - 1)
        stop = _least(_most(stop, first + 1), self.high)
        self.start, self.low, self.high = self.start - first, 0, stop - first
        return first, stop

    def args(self) -> tuple[Size, ...]:
        return self.start, self.step, self.low, self.high


class Window:
    """What a chain has yet to cut out of its samples. It can hold one padding."""

    __slots__ = ("columns", "fill", "mode", "rows")

    def __init__(self, height: Size, width: Size) -> None:
        self.rows, self.columns = Span(height), Span(width)
        self.mode: int | None = None
        self.fill: np.ndarray | None = None  # a value for each channel

    def region_read(self) -> tuple[Size, ...] | None:
        """The top, bottom, left and right of what it can touch of the source; None for all."""
        if self.mode not in (None, CONSTANT):
            return None
        return (*self.rows.extent(), *self.columns.extent())

    @property
    def is_plain_crop(self) -> bool:
        return self.mode is None and self.rows.is_forward and self.columns.is_forward


@helper
def _inside(args: Any, at: int, size: int) -> tuple[Any, Any, Any, Any]:
    """A span's step, and of its entries that are not padding the first, their count and source."""
    start, step = integer(args[at]), integer(args[at + 1])
    low, high = integer(args[at + 2]), integer(args[at + 3])
    edge = low - start if step == 1 else start - high + 1
    first = clamp(edge, 0, size)
    return step, first, clamp(edge + high - low, 0, size) - first, start + first * step


@helper
def visible(args: Any, new_height: int, new_width: int) -> Any:
    """The rectangle of a window that is not padding, in pixels. Its spans are the first own args.

    That is, in the source, the left end of its first row and the steps down and across; its first
    pixel in the target; and its height and width.
    """
    width = integer(args[1])
    row_step, above, rows, top = _inside(args, 6, new_height)
    step, first, shown, column = _inside(args, 10, new_width)
    start = top * width + (column if step == 1 else column - shown + 1)
    return start, row_step * width, step, above * new_width + first, rows, shown


@helper
def copy_reversed(after: Any, to: int, before: Any, start: int, count: int, channels: int) -> None:
    at, end = 0, count - channels
    if channels == 3:
        while at + 15 <= end:
            store(after, to + at, _mirror_colour(load(before, start + count - 16 - at, 16)))
            at += 15
    elif channels == 1:
        while at + 16 <= count:
            store(after, to + at, _mirror_grey(load(before, start + count - 16 - at, 16)))
            at += 16
    while at <= end:
        if channels == 3:  # a constant count needs no call
            copy_span(after, to + at, before, start + end - at, 3)
        elif channels == 1:
            copy_span(after, to + at, before, start + end - at, 1)
        else:
            copy_span(after, to + at, before, start + end - at, channels)
        at += channels


@helper
def _copy_visible(source: Any, after: Any, args: Any, part: Any) -> None:
    start, down, step, to, rows, shown = part
    before, channels = view(source, elements(args, 0)), integer(args[2])
    start, down, to, count = start * channels, down * channels, to * channels, shown * channels
    line = integer(args[4]) * channels
    if step == 1 and count == line == down:  # whole rows, which adjoin
        count, rows = count * rows, 1
    for _ in range(rows if count else 0):
        if step == 1:
            copy_span(after, to, before, start, count)
        else:
            # The processor does not read ahead through lines that are read backwards.
            soon = address_of(source) + (start + 4 * down) * before.itemsize
            for at in range(0, count * before.itemsize, 64):
                prefetch(soon + at)
            copy_reversed(after, to, before, start, count, channels)
        start, to = start + down, to + line


@Kernel
def copy_window(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: `Span.args` of rows and of columns. Constants: a blank line, if it pads."""
    height, width, channels = sizes(args, 3)
    after, part = view(target, height * width * channels), visible(args, height, width)
    if part[4] * part[5] < height * width:
        filled = width * channels
        copy_span(after, 0, view(constants, filled, after.dtype), 0, filled)
        while filled < len(after):
            copy_span(after, filled, after, 0, clamp(len(after) - filled, 0, filled))
            filled *= 2
    _copy_visible(source, after, args, part)


@helper
def _mirrored(args: Any, span: int, entry: int) -> int:
    """The source entry that edge or reflect padding shows at an entry of a span."""
    start, step, low = sizes(args, span)
    at, last = start + entry * step, integer(args[span + 3]) - 1
    if args[14] == EDGE or low == last:
        return clamp(at, low, last)
    period, phase = 2 * (last - low), abs(at - low)
    while phase > period:
        phase -= period
    return low + min(phase, period - phase)


@Kernel
def extend_window(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: as `copy_window`, and then the mode, which is EDGE or REFLECT."""
    height, width, channels = sizes(args, 3)
    before, after = view(source, elements(args, 0)), view(target, height * width * channels)
    _copy_visible(source, after, args, visible(args, height, width))
    _, above, rows, _ = _inside(args, 6, height)
    _, first, shown, _ = _inside(args, 10, width)
    for y in range(height):
        row = _mirrored(args, 6, y) * integer(args[1])
        skipped = shown if above <= y < above + rows else 0
        for edge in range(width - skipped):
            x = edge if edge < first else edge + skipped
            to, start = (y * width + x) * channels, (row + _mirrored(args, 10, x)) * channels
            for channel in range(channels):
                after[np.uintp(to + channel)] = before[np.uintp(start + channel)]

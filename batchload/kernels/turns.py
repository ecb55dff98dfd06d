"""Turn an HWC image by quarter turns."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.kernels.compiler import Kernel, integer, sizes
from batchload.kernels.intrinsics import address_of, copy_into, copy_span, prefetch, view
from batchload.kernels.vectors import ZERO, join, load, shuffle, store
from batchload.kernels.warp import fetch_all
from batchload.kernels.window import copy_reversed

# Colour pixels move in blocks of four by four. Each of these takes one pixel from every row.
_first, _second, _third, _fourth = (
    shuffle([16 * row + 3 * pixel + at for row in range(4) for at in range(3)] + [ZERO] * 4)
    for pixel in range(4)
)


@Kernel
def quarter_turns(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: how many times to turn counter-clockwise, from 0 to 3."""
    height, width, channels = sizes(args, 0)
    turns, count = integer(args[6]), height * width * channels
    before, after = view(source, count), view(target, count)
    if turns == 0:
        return copy_into(after, before)
    if turns == 2:
        return copy_reversed(after, 0, before, 0, count, channels)
    fetch_all(source, count * before.itemsize)
    upcoming = view(work, 1, np.int64)[0]
    # Column x becomes a row. It is read in steps of `up`, and the next one goes `down` from it.
    stride, length = width * channels, height * channels
    start, up = (0, stride) if turns == 1 else (count - stride, -stride)
    first_row, down = (count - length, -length) if turns == 1 else (0, length)
    for x in range(0, width, 4):
        y, at, to = 0, start + x * channels, first_row + x * down
        while channels == 3 and x + 6 <= width and y + 6 <= height:  # 16 values span 6 pixels
            upper = join(load(before, at + y * up, 16), load(before, at + (y + 1) * up, 16))
            lower = join(load(before, at + (y + 2) * up, 16), load(before, at + (y + 3) * up, 16))
            block = join(upper, lower)
            store(after, to + 3 * y, _first(block))
            store(after, to + 3 * y + down, _second(block))
            store(after, to + 3 * y + 2 * down, _third(block))
            store(after, to + 3 * y + 3 * down, _fourth(block))
            # The processor foresees neither: a later sample, and the next four rows of the result.
            prefetch(upcoming + x * length + 12 * y)
            prefetch(address_of(target) + to + (4 + (y >> 2 & 3)) * down + 3 * (y & -16))
            y += 4
        for column in range(4 if x + 4 <= width else width - x):
            for rest in range(y, height):
                place, pixel = (
                    to + column * down + rest * channels,
                    at + column * channels + rest * up,
                )
                if channels == 3:  # a constant count needs no call
                    copy_span(after, place, before, pixel, 3)
                else:
                    for channel in range(channels):
                        after[np.uintp(place + channel)] = before[np.uintp(pixel + channel)]
    return None

"""Kernels that handle each element by itself: casts, scaling and reordering."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.kernels.compiler import Kernel, elements, sizes
from batchload.kernels.intrinsics import copy_into, view


@Kernel
def copy(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count = elements(args, 0)
    copy_into(view(target, count), view(source, count))


@Kernel
def divide_and_split(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """HWC to CHW, divided by args[6]."""
    height, width, channels = sizes(args, 0)
    area, divisor = height * width, np.float32(args[6])
    before, after = view(source, area * channels), view(target, (channels, area))
    if channels == 3:
        for at in range(area):
            red, green, blue = before[3 * at], before[3 * at + 1], before[3 * at + 2]
            after[0, at] = red / divisor
            after[1, at] = green / divisor
            after[2, at] = blue / divisor
    else:
        for channel in range(channels):
            for at in range(area):
                after[channel, at] = before[np.uintp(at * channels + channel)] / divisor


@Kernel
def cast(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    count = elements(args, 0)
    before, after = view(source, count), view(target, count)
    for at in range(count):
        after[at] = before[at]


@Kernel
def rearrange(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """The constants say, for each element of the result, which one of the source it is."""
    count = elements(args, 3)
    before, after = view(source, elements(args, 0)), view(target, count)
    places = view(constants, count, np.uint32)
    for at in range(count):
        after[at] = before[places[at]]

"""Arithmetic on floats, rounded after each operation as MXNet's separate operators are."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.kernels.compiler import Kernel, elements, helper
from batchload.kernels.intrinsics import view

_BLOCK = 96  # whole pixels of 1 to 4 channels, and whole vectors
WORK_BYTES = 3 * 4 * _BLOCK


@helper
def _scale_plane(after: Any, before: Any, factor: Any, offset: Any, divisor: Any) -> None:
    for at in range(len(after)):
        after[at] = (before[at] * factor + offset) / divisor


@helper
def _scale_block(after: Any, before: Any, start: int, count: int, operands: Any) -> None:
    for at in range(count):
        place = np.uintp(start + at)
        value = before[place] * operands[at] + operands[_BLOCK + at]
        after[place] = value / operands[2 * _BLOCK + at]


@Kernel
def scale(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """(x * factor + offset) / divisor.

    Own args: the number of channels, whether they are the last axis, and then those three for each.
    """
    count, channels = elements(args, 0), int(args[6])
    before, after = view(source, count), view(target, count)
    if args[7]:
        operands = view(work, 3 * _BLOCK, np.float32)
        for channel in range(channels):
            for part in range(3):
                for at in range(part * _BLOCK + channel, (part + 1) * _BLOCK, channels):
                    operands[at] = args[8 + 3 * channel + part]
        whole = count - count % _BLOCK
        for start in range(0, whole, _BLOCK):
            _scale_block(after, before, start, _BLOCK, operands)
        _scale_block(after, before, whole, count - whole, operands)
        return
    area = count // channels
    for channel in range(channels):
        first, start = 8 + 3 * channel, channel * area
        factor, offset = np.float32(args[first]), np.float32(args[first + 1])
        stop, divisor = start + area, np.float32(args[first + 2])
        _scale_plane(after[start:stop], before[start:stop], factor, offset, divisor)

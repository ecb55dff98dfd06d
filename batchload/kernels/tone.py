"""The tone operations of RandAugment, on uint8 HWC images, as Pillow defines them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import carray

from batchload.kernels.colour import stored
from batchload.kernels.compiler import Kernel, elements, helper, sizes
from batchload.kernels.intrinsics import copy_into

HISTOGRAM_BYTES = 256 * 8


@Kernel
def posterize_or_solarize(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Keep the bits of args[6], and invert the values from args[7] up."""
    count, kept_bits, threshold = elements(args, 0), np.uint8(args[6]), np.int16(args[7])
    before, after = carray(source, count), carray(target, count)
    for at in range(count):
        value = before[at] & kept_bits
        after[at] = value if np.int16(value) < threshold else np.uint8(255 - value)


@helper
def _stretch(counts: Any) -> None:
    """Turn a histogram into the table that spreads its range over 0..255."""
    low, high = 0, 255
    while low < 255 and counts[low] == 0:
        low += 1
    while high > 0 and counts[high] == 0:
        high -= 1
    scale = 255.0 / (high - low) if high > low else 1.0
    offset = -low * scale if high > low else 0.0
    for value in range(256):
        counts[value] = min(max(int(value * scale + offset), 0), 255)


@helper
def _flatten(counts: Any, area: int) -> None:
    """Turn a histogram into the table that makes it flat."""
    high = 255
    while high > 0 and counts[high] == 0:
        high -= 1
    step = (area - counts[high]) // 255
    below = step // 2
    for value in range(256):
        count = counts[value]
        counts[value] = min(int(below / step), 255) if step else value
        below += count


@Kernel
def spread_histogram(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """For each channel: equalise if args[6] is set, and otherwise stretch the contrast."""
    height, width, channels = sizes(args, 0)
    area = height * width
    before, after = carray(source, (area, channels)), carray(target, (area, channels))
    counts = carray(work, 256, np.int64)
    for channel in range(channels):
        for value in range(256):
            counts[value] = 0
        for at in range(area):
            counts[before[at, channel]] += 1
        if args[6]:
            _flatten(counts, area)
        else:
            _stretch(counts)
        for at in range(area):
            after[at, channel] = counts[before[at, channel]]


@helper
def _three(line: Any, at: int, channels: int) -> Any:
    return line[at] + line[np.uintp(at + channels)] + line[np.uintp(at + 2 * channels)]


@Kernel
def sharpness(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Move away from a 3×3 smoothing by the factor args[6]. The border stays."""
    height, width, channels = sizes(args, 0)
    count, factor = elements(args, 0), np.float32(args[6])
    copy_into(carray(target, count), carray(source, count))
    before = carray(source, (height, width * channels))
    after = carray(target, (height, width * channels))
    for y in range(1, height - 1):
        above, line, below = before[y - 1], before[y], before[y + 1]
        result = after[y, channels:]
        for at in range((width - 2) * channels):
            centre = line[np.uintp(at + channels)]
            around = _three(above, at, channels) + _three(line, at, channels)
            around += _three(below, at, channels)
            total = np.float32(np.int32(around) + 4 * np.int32(centre))
            smooth = np.floor(total / np.float32(13) + np.float32(0.5))
            result[at] = stored(smooth + (np.float32(centre) - smooth) * factor, result)

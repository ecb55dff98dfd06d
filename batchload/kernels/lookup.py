"""The kernel that applies a table, which computes the entries where that gives the very same bits.

Most tables are `(x / 255 - mean) / std`, and vector arithmetic is three times as fast as a lookup.
The constants are read off the table, so it does not matter which steps made it. All ways are in one
kernel, so that a new constant never compiles anything.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba import carray

from batchload.kernels import table
from batchload.kernels.compiler import Kernel, elements, helper, sizes

PLANES, PIXELS, SPLIT = range(3)  # CHW to CHW, HWC to HWC, and HWC to CHW
_LOOKED_UP, _SCALED, _CONVERTED = range(3)

# 1/255 in two parts. A byte times the first is exact, so the sum is x / 255 correctly rounded.
_HIGH = np.float32(257 / 2**16)
_LOW = np.float32(1 / 255 - 257 / 2**16)
_NEIGHBOURS = np.arange(-4, 5, dtype=np.int32)


@helper
def _scaled(value: Any, mean: Any, std: Any) -> Any:
    value = np.float32(value)
    return (value * _HIGH + value * _LOW - mean) / std


@functools.lru_cache(maxsize=256)
def method(held: table.Table, channels: int, layout: int) -> tuple[int, np.ndarray]:
    """The quickest way that reproduces every entry, and the constants for it."""
    entries = table.entries(held, channels)
    if channels == 1 and held.is_plain_cast:
        return _CONVERTED, entries
    has_loop = layout == PLANES or (layout == SPLIT and channels == 3)
    if has_loop and channels <= 4 and entries.dtype == np.float32 and np.isfinite(entries).all():
        moments = list(map(_moments_of, entries))
        if None not in moments:
            return _SCALED, np.array(moments, np.float32)
    return _LOOKED_UP, entries


def _moments_of(entries: np.ndarray) -> tuple[float, float] | None:
    values = np.arange(256, dtype=np.float32)
    with np.errstate(all="ignore"):
        # Least squares by hand: LAPACK would start a pool of threads.
        centred = np.arange(256) / 255 - 0.5
        slope = (centred * entries).sum() / (centred * centred).sum()
        intercept = entries.mean(dtype=float) - slope / 2
        mean = -intercept / slope if entries[0] else 0
        means, stds = (
            (np.array([estimate], np.float32).view(np.int32) + _NEIGHBOURS).view(np.float32)
            for estimate in (mean, 1 / slope)
        )
        trials = _scaled(values, means[:, None, None], stds[:, None])
    matches = np.argwhere((trials.view(np.int32) == entries.view(np.int32)).all(axis=2))
    if not len(matches):
        return None
    # The nearest to the estimate: a subnormal neighbour of a mean of 0 would fit too, but slowly.
    at_mean, at_std = min(matches, key=lambda match: abs(_NEIGHBOURS[match]).sum())
    return means[at_mean], stds[at_std]


@helper
def _scale_and_split(after: Any, before: Any, moments: Any) -> None:
    red_mean, green_mean, blue_mean = moments[0, 0], moments[1, 0], moments[2, 0]
    red_std, green_std, blue_std = moments[0, 1], moments[1, 1], moments[2, 1]
    for at in range(after.shape[1]):
        red, green, blue = before[3 * at], before[3 * at + 1], before[3 * at + 2]
        after[0, at] = _scaled(red, red_mean, red_std)
        after[1, at] = _scaled(green, green_mean, green_std)
        after[2, at] = _scaled(blue, blue_mean, blue_std)


@Kernel
def apply_table(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: the number of channels, the layout, and what `method` chose."""
    count = elements(args, 0)
    channels, layout, way = sizes(args, 6)
    area = count // channels
    before, after = carray(source, count), carray(target, count)
    planes_before, planes = carray(source, (channels, area)), carray(target, (channels, area))
    moments = carray(constants, (channels, 2), np.float32)
    tables = carray(constants, (channels, 256), after.dtype)
    if way == _CONVERTED:
        for at in range(count):
            after[at] = before[at]
    elif way == _SCALED and layout == SPLIT:
        _scale_and_split(planes, before, moments)
    elif way == _SCALED:
        for channel in range(channels):
            mean, std = moments[channel, 0], moments[channel, 1]
            for at in range(area):
                planes[channel, at] = _scaled(planes_before[channel, at], mean, std)
    elif layout == PLANES:
        for channel in range(channels):
            for at in range(area):
                planes[channel, at] = tables[channel, planes_before[channel, at]]
    else:
        step = channels if layout == PIXELS else 1
        for channel in range(channels):
            first = channel if layout == PIXELS else channel * area
            for at in range(area):
                value = before[np.uintp(at * channels + channel)]
                after[np.uintp(first + at * step)] = tables[channel, value]

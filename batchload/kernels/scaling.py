"""Compute a table's entries instead of looking them up, where that gives the very same bits.

Most tables are `(x / 255 - mean) / std`, and vector arithmetic is three times as fast as a lookup.
The constants are read off the table, so it does not matter which steps made it.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba import carray

from batchload.kernels import table
from batchload.kernels.compiler import Kernel, elements, helper

# 1/255 in two parts. A byte times the first is exact, so the sum is x / 255 correctly rounded.
_HIGH = np.float32(257 / 2**16)
_LOW = np.float32(1 / 255 - 257 / 2**16)
_NEIGHBOURS = np.arange(-4, 5, dtype=np.int32)


@helper
def _scaled(value: Any, mean: Any, std: Any) -> Any:
    value = np.float32(value)
    return (value * _HIGH + value * _LOW - mean) / std


@functools.lru_cache(maxsize=256)
def moments(held: table.Table, channels: int) -> np.ndarray | None:
    """A mean and a std for each channel that reproduce every entry, if there are any."""
    entries = table.entries(held, channels)
    if entries.dtype != np.float32 or not np.isfinite(entries).all() or not 0 < channels <= 4:
        return None
    found = list(map(_moments_of, entries))
    return None if None in found else np.array(found, np.float32)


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


@Kernel
def scale_planes(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Cut the sample into args[6] equal planes, each with its own mean and std."""
    planes = int(args[6])
    length = elements(args, 0) // planes
    before, after = carray(source, (planes, length)), carray(target, (planes, length))
    pairs = carray(constants, (planes, 2), np.float32)
    for plane in range(planes):
        mean, std = pairs[plane, 0], pairs[plane, 1]
        for at in range(length):
            after[plane, at] = _scaled(before[plane, at], mean, std)


@Kernel
def scale_and_split(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """HWC to CHW, for 3 channels."""
    area = elements(args, 0) // 3
    before, after = carray(source, 3 * area), carray(target, (3, area))
    pairs = carray(constants, 6, np.float32)
    red_mean, red_std, green_mean = pairs[0], pairs[1], pairs[2]
    green_std, blue_mean, blue_std = pairs[3], pairs[4], pairs[5]
    for at in range(area):
        red, green, blue = before[3 * at], before[3 * at + 1], before[3 * at + 2]
        after[0, at] = _scaled(red, red_mean, red_std)
        after[1, at] = _scaled(green, green_mean, green_std)
        after[2, at] = _scaled(blue, blue_mean, blue_std)

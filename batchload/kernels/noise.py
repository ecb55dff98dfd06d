"""Gaussian noise, from a seed for each sample."""

from __future__ import annotations

import functools
import statistics
from typing import Any

import numpy as np

from batchload.kernels.colour import rounded
from batchload.kernels.compiler import Kernel, elements, helper
from batchload.kernels.intrinsics import view
from batchload.kernels.vectors import clamp, convert, load, load_clipped, store_clipped

_LEVELS = 1 << 16
_LANES = 32
WORK_BYTES = 4 * _LANES
_SLACK = 0.001  # by which rounding may have left an image outside 0..1


@functools.lru_cache(maxsize=None)
def quantiles() -> np.ndarray:
    """The constants of `add_gaussian`. Looking a value up is far quicker than a logarithm."""
    shares = (np.arange(_LEVELS) + 0.5) / _LEVELS
    return np.array(list(map(statistics.NormalDist().inv_cdf, shares.tolist())), np.float32)


@helper
def _random_bits(counter: Any) -> Any:
    """SplitMix64."""
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@Kernel
def add_gaussian(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: the mean, the sigma, a seed, and whether floats that lie in 0..1 stay there."""
    count, mean, sigma = elements(args, 0), np.float32(args[6]), np.float32(args[7])
    before, after = view(source, count), view(target, count)
    normal, noise = view(constants, _LEVELS, np.float32), view(work, _LANES, np.float32)
    outside = 0
    for at in range(count if args[9] else 0):
        outside += (before[at] < -_SLACK) | (before[at] > 1 + _SLACK)
    low, high = (0.0, 1.0) if args[9] and not outside else (-np.inf, np.inf)
    for at in range(0, count, _LANES):
        for first in range(0, _LANES, 4):
            bits = _random_bits(np.uint64(args[8]) + np.uint64(at + first))
            for part in range(4):
                noise[first + part] = normal[bits >> np.uint64(16 * part) & np.uint64(_LEVELS - 1)]
        values = convert(load_clipped(before, at, _LANES), np.float32)
        values = values + (load(noise, 0, _LANES) * sigma + mean)
        store_clipped(after, at, rounded(clamp(values, low, high), after))

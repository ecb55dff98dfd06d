"""Any run of pointwise steps on uint8, as one table of 256 entries for each channel."""

from __future__ import annotations

import functools
from typing import Callable

import numpy as np

# Takes a batch and returns one. It must be hashable, and must always give the same result.
TableStep = Callable[[np.ndarray], np.ndarray]


class Table:
    """The results so far for 256 samples of one pixel each. Never changed, so safe to cache.

    The steps fill it in themselves, by running on those samples, so its values are exactly theirs.
    """

    def __init__(self, values: np.ndarray, is_split: bool) -> None:
        self.values = values
        self.is_split = is_split  # whether the lookup also turns HWC into CHW
        varying = [axis for axis, size in enumerate(values.shape[1:]) if size > 1]
        self.axis = varying[0] if varying else None
        self.keeps_pixels_whole = not is_split and self.axis in (None, 2)

    def accepts(self, axis: int | None) -> bool:
        """Whether a step that differs along `axis` alone can join."""
        if axis is None:
            return True
        allowed = (0, 2) if self.values.ndim == 4 and not self.is_split else (0,)
        return axis in allowed and self.axis in (None, axis)


@functools.lru_cache(maxsize=None)
def identity(rank: int) -> Table:
    return Table(np.arange(256, dtype=np.uint8).reshape(256, *[1] * rank), is_split=False)


@functools.lru_cache(maxsize=256)
def followed_by(table: Table, step: TableStep) -> Table:
    with np.errstate(all="ignore"):  # the data may never hold the values that overflow
        return Table(step(table.values), table.is_split)


@functools.lru_cache(maxsize=256)
def split(table: Table) -> Table:
    return Table(table.values.transpose(0, 3, 1, 2), is_split=True)


@functools.lru_cache(maxsize=256)
def entries(table: Table, channels: int) -> np.ndarray:
    """The table as kernels read it: (channels, 256)."""
    return np.ascontiguousarray(np.broadcast_to(table.values.reshape(256, -1).T, (channels, 256)))

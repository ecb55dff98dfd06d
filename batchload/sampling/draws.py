"""Counter-based random numbers, with a stream for each sample."""

from __future__ import annotations

import math
from typing import Any, Tuple, Union

import numpy as np

from batchload.sampling import keys
from batchload.sampling.task import Task

DrawShape = Union[int, Tuple[int, ...]]

_U11 = np.array(11, np.uint64)
_GOLDEN = np.array(keys.GOLDEN, np.uint64)


class Draws:
    """The generator that a transform's `draw` method receives.

    Every method returns one row for each sample: an array of shape ``(N, *size)``. A row depends
    on the epoch's key, the sample's position, the transform's place in the pipeline and the calls
    made before it, and never on the other samples of the batch. Bounds may be arrays that
    broadcast against the result.

    Examples
    --------
    >>> from batchload import transforms as T
    >>> class Shift(T.Transform):
    ...     def draw(self, rng, shape):
    ...         return rng.normal(0, 0.1, size=(1, 1, 1))
    ...     def apply_batch(self, images, shifts):
    ...         return images + shifts.astype(images.dtype)
    """

    __slots__ = ("_counter", "_first", "_task")

    def __init__(self, task: Task, stream: int, used: int = 0) -> None:
        self._task = task
        self._first = keys.derive(0, stream)
        self._counter = used

    def __len__(self) -> int:
        """The number of samples."""
        return len(self._task)

    def random(self, size: DrawShape = ()) -> np.ndarray:
        """Floats, uniform in [0, 1)."""
        shape = (size,) if isinstance(size, (int, np.integer)) else tuple(size)
        count = math.prod(shape)
        first = np.uint64((self._first + self._counter * keys.GOLDEN) & keys.MASK)
        self._counter += count
        counters = self._task.seeds() + first
        if shape:
            counters = counters[:, None] + np.arange(count, dtype=np.uint64) * _GOLDEN
        bits = keys.scramble(counters)
        bits >>= _U11
        return (bits.view(np.int64) * 2.0**-53).reshape(len(bits), *shape)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: DrawShape = ()) -> np.ndarray:
        """Floats, uniform in [low, high)."""
        return low + (high - low) * self.random(size)

    def integers(self, low: Any, high: Any, size: DrawShape = ()) -> np.ndarray:
        """Integers, uniform from `low` up to but not including `high`."""
        return low + ((high - low) * self.random(size)).astype(np.int64)

    def coin(self, p: float = 0.5, size: DrawShape = ()) -> np.ndarray:
        """Booleans that are true with probability `p`."""
        return self.random(size) < p

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: DrawShape = ()) -> np.ndarray:
        """Floats from a normal distribution."""
        radius = np.sqrt(-2 * np.log1p(-self.random(size)))
        return loc + scale * radius * np.cos(2 * np.pi * self.random(size))

    def permutation(self, count: int) -> np.ndarray:
        """An order of ``range(count)`` for each sample."""
        return np.argsort(self.random(count), axis=1)


def count_drawn(rng: Draws) -> int:
    return rng._counter


def draw_for_batch(rng: Draws, every: int) -> int:
    """Random bits that are the same on all ranks, and new after `every` batches."""
    return keys.derive(keys.derive(rng._first, rng._task.key), rng._task.number // every)


def frames_of_own_clip(rng: Draws) -> np.ndarray:
    """For each row, the neighbouring rows that share its draws, as frames do. Padded with -1."""
    seeds = rng._task.seeds()
    edges = np.flatnonzero(np.r_[True, seeds[1:] != seeds[:-1], True])
    counts = np.diff(edges)
    frames = np.arange(counts.max())
    return np.where(frames < counts[:, None], edges[:-1, None] + frames, -1).repeat(counts, axis=0)


def branch(stream: int, number: int) -> int:
    """The stream of the `number`-th transform inside the one with `stream`."""
    return keys.derive(~stream, number)

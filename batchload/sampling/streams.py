"""An epoch's indices, by position."""

from __future__ import annotations

import itertools
from typing import Any, Callable, ContextManager, Iterable, Iterator

import numpy as np

from batchload.sampling.permutation import permute
from batchload.sampling.task import Indices, as_array

_BLOCK = 8192

# The state that the global generators are to have while a sampler runs for the n-th time.
Surroundings = Callable[[int], ContextManager[Any]]


class Table:
    """An order that is at hand as a whole."""

    def __init__(self, indices: Indices) -> None:
        self._indices = indices

    def reach(self, start: int, stop: int) -> int:
        """Make positions [start, stop) readable, and return how far the order goes in them."""
        return min(stop, len(self._indices))

    def at(self, positions: range) -> Indices:
        return self._indices[positions.start : positions.stop : positions.step]


class KeyedShuffle(Table):
    """A shuffle that is computed a block at a time, and only at the positions that are read."""

    def __init__(self, length: int, key: int) -> None:
        super().__init__(range(length))
        self._key = key
        self._block_positions = range(0)
        self._block = np.empty(0, np.int64)

    def at(self, positions: range) -> Indices:
        block, length = self._block_positions, len(self._indices)
        if positions.step != block.step or positions[0] not in block or positions[-1] not in block:
            block = range(positions.start, length, positions.step)[: max(_BLOCK, len(positions))]
            self._block_positions, self._block = block, permute(as_array(block), length, self._key)
        first = block.index(positions.start)
        return self._block[first : first + len(positions)]


class Pulled(Table):
    """A sampler of the user's, read no further than needed, since it may never end.

    The first `kept` entries stay readable, to pad the last batch with.
    """

    def __init__(self, sampler: Iterable[Any], surroundings: Surroundings, kept: int) -> None:
        self._sampler = sampler
        self._iterator: Iterator[Any] | None = None
        self._surroundings = surroundings
        self._kept = kept
        self._head: list[Any] = []
        self._window: list[Any] = []
        self._start = 0

    def reach(self, start: int, stop: int) -> int:
        # In strides of one length, so that a resumed run pulls under the same seeds as the first.
        stride = stop - start
        while (end := self._start + len(self._window)) < stop:
            dropped = min(max(start - self._start, 0), len(self._window))
            self._start += dropped
            with self._surroundings(end):
                if self._iterator is None:
                    self._iterator = iter(self._sampler)
                pulled = list(itertools.islice(self._iterator, stride))
            self._window = self._window[dropped:] + pulled
            self._head += pulled[: self._kept - len(self._head)]
            if len(pulled) < stride:
                self._iterator = iter(())
                break
        return min(stop, self._start + len(self._window))

    def at(self, positions: range) -> Indices:
        window, start = self._window, self._start
        return [window[at - start] if at >= start else self._head[at] for at in positions]

"""An epoch's indices, by position."""

from __future__ import annotations

import array
import contextlib
import itertools
import zlib
from typing import Any, Callable, Iterable, Iterator

import numpy as np

from batchload.sampling.permutation import permute
from batchload.sampling.sampler_rng import SamplerRng
from batchload.sampling.task import Indices, as_array

_BLOCK = 8192
# Reading these runs none of the user's code.
_PLAIN_ITERATORS: tuple[type, ...] = (type(iter([])), type(iter(())), type(iter(range(0))))


class WholeOrder:
    """An order that is at hand as a whole."""

    def __init__(self, indices: Indices) -> None:
        self.indices = indices
        self.known_length = len(indices)

    def reach(self, start: int, stop: int) -> int:
        """Make positions [start, stop) readable, and return how far the order goes in them."""
        return min(stop, len(self.indices))

    def at(self, positions: range) -> Indices:
        return self.indices[positions.start : positions.stop : positions.step]


class KeyedShuffle(WholeOrder):
    """A shuffle that is computed a block at a time, and only at the positions that are read."""

    def __init__(self, length: int, key: int) -> None:
        super().__init__(range(length))
        self._key = key
        self._block_positions = range(0)
        self._block = np.empty(0, np.int64)

    def at(self, positions: range) -> Indices:
        block, length = self._block_positions, len(self.indices)
        if positions.step != block.step or positions[0] not in block or positions[-1] not in block:
            block = range(positions.start, length, positions.step)[: max(_BLOCK, len(positions))]
            indices = permute(as_array(block), length, self._key)
            dtype = np.asarray(length).dtype  # as of Gluon's indices: int32 on Windows
            self._block_positions, self._block = block, indices.astype(dtype, copy=False)
        first = block.index(positions.start)
        return self._block[first : first + len(positions)]


class Pulled(WholeOrder):
    """A sampler of the user's, read no further than needed, since it may never end.

    The first `kept` entries stay readable as `head`, to pad the last batch with. Each entry
    passes through `convert` as soon as it is made, since a sampler may reuse its list. `note` is
    told how many entries have been asked for.
    """

    def __init__(
        self,
        sampler: Iterable[Any],
        rng: SamplerRng,
        kept: int,
        convert: Callable[[Any], Any] | None = None,
        note: Callable[[int], None] | None = None,
    ) -> None:
        self.head: list[Any] = []
        self.known_length = 0
        self.count = self.checksum = 0  # of all entries so far
        self._sampler = sampler
        self._rng = rng
        self._kept = kept
        self._convert = convert
        self._note = note
        self._iterator: Iterator[Any] | None = None
        self._window: list[Any] = []
        self._start = 0

    def reach(self, start: int, stop: int) -> int:
        while (end := self.count) < stop or self._iterator is None:
            dropped = min(max(start - self._start, 0), len(self._window))
            del self._window[:dropped]
            self._start += dropped
            count = max(min(stop - end, _BLOCK), 1)
            pulled = self._pull(end, count)
            if self._note is not None:
                self._note(end + min(count, len(pulled) + 1))
            self.count, self.checksum = end + len(pulled), _checksum(pulled, self.checksum)
            self._window += pulled
            self.head += pulled[: self._kept - len(self.head)]
            if len(pulled) < count:
                self._iterator = iter(())
                break
        return min(stop, self.count)

    def at(self, positions: range) -> Indices:
        window, start = self._window, self._start
        return [window[at - start] if at >= start else self.head[at] for at in positions]

    def _pull(self, position: int, count: int) -> list[Any]:
        if isinstance(self._iterator, _PLAIN_ITERATORS):
            return self._next(count)
        with self._rng(position):
            return self._next(count)

    def _next(self, count: int) -> list[Any]:
        if self._iterator is None:
            self._iterator = iter(self._sampler)
        entries = itertools.islice(self._iterator, count)
        return list(entries if self._convert is None else map(self._convert, entries))


def _checksum(entries: Any, total: int) -> int:
    """The same in every process, however the entries are grouped. Unknown objects do not count."""
    try:
        return zlib.crc32(array.array("q", entries), total)
    except (TypeError, OverflowError):
        pass
    for entry in entries:
        if type(entry) in (list, tuple):
            total = _checksum(entry, total)
        elif isinstance(entry, str):
            total = zlib.crc32(ascii(str(entry)).encode(), total)
        else:
            with contextlib.suppress(TypeError, OverflowError):
                total = zlib.crc32(array.array("q", [entry]), total)
    return total

"""Cut each epoch into tasks, and deal them to the ranks.

The samples that roll over stand at the positions just below zero, so that an epoch's own samples
keep their positions, and with them their draws, whatever the batch size was.
"""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, ContextManager, Iterator, NamedTuple

import numpy as np

from batchload.bridge.gluon_data import Batching
from batchload.sampling import global_seeds, keys
from batchload.sampling.cursor import Cursor
from batchload.sampling.streams import KeyedShuffle, Pulled, Table
from batchload.sampling.task import Indices, Task

LAST_BATCH = ("keep", "discard", "rollover")


class Shard(NamedTuple):
    rank: int = 0
    size: int = 1
    is_even: bool = True

    def share(self, count: int) -> int:
        """How many of `count` entries this rank gets."""
        return len(range(0 if self.is_even else self.rank, count, self.size))


def batch_count(batch_sampler: Any, shard: Shard, carried: list[Any] | None = None) -> int:
    batching = Batching.of(batch_sampler)
    if batching is None or (shard.size == 1 and not carried):
        return shard.share(len(batch_sampler))
    count = len(carried or batching.carried) + len(batching.sampler)
    if batching.last_batch == "keep":
        return -(-shard.share(count) // batching.batch_size)
    return count // (batching.batch_size * shard.size)


class EpochOrder:
    """The tasks of one rank from a cursor on. Nothing is drawn before the first is asked for."""

    def __init__(self, batch_sampler: Any, cursor: Cursor, seed: int | None, shard: Shard) -> None:
        self.cursor = cursor
        self.left_over: list[Any] = []  # for the next epoch, once all tasks are out
        self._batch_sampler = batch_sampler
        self._batching = Batching.of(batch_sampler)
        self._seed = seed
        self._shard = shard

    def __iter__(self) -> Iterator[Task]:
        if self._seed is not None:
            self.cursor.key = keys.seeded_key(self._seed, self.cursor.epoch)
        if self._batching is None:
            return self._dealt_batches()
        return self._dealt_samples(self._batching)

    def progress(self) -> tuple[int | None, int]:
        """The number of batches in the whole epoch if it has one, and of those before the cursor."""
        batching, shard = self._batching, self._shard
        done = -(-self.cursor.position // (shard.size * (batching.batch_size if batching else 1)))
        try:
            return batch_count(self._batch_sampler, shard, self.cursor.carried), done
        except (TypeError, NotImplementedError):
            return None, done

    def give_back(self) -> Cursor:
        """The cursor for starting this epoch again, if none of it was wanted."""
        if self._batching is not None and self.cursor.carried is not None:
            self._batching.carried = list(self.cursor.carried)
        return self.cursor if self.cursor.position else Cursor(self.cursor.epoch)

    def _dealt_samples(self, batching: Batching) -> Iterator[Task]:
        if batching.last_batch not in LAST_BATCH:
            raise ValueError(f"last_batch must be one of {LAST_BATCH}, not {batching.last_batch!r}")
        cursor, (rank, size, is_even) = self.cursor, self._shard
        if cursor.carried is None:
            cursor.carried = batching.carried
        carried, batching.carried = cursor.carried, []
        stream, window = self._stream(batching), batching.batch_size * size
        for start in itertools.count(cursor.position - len(carried), window):
            stop = start + window
            end = min(stream.reach(start, stop), stop)
            if end < stop and batching.last_batch != "keep":
                if batching.last_batch == "rollover":
                    self.left_over = list(_read(stream, range(start, end), carried, end))
                    batching.carried = list(self.left_over)
                return
            padded = end + (start - end) % size if is_even else end
            positions = range(start + (rank - start) % size, padded, size)
            if end <= start or not positions:
                return
            indices = _read(stream, positions, carried, end)
            yield Task(indices, positions, cursor.key, end + len(carried))

    def _dealt_batches(self) -> Iterator[Task]:
        rank, size, is_even = self._shard
        stream = Pulled(self._numbered(), self._surroundings, kept=size)
        for start in itertools.count(self.cursor.position, size):
            end = stream.reach(start, start + size)
            if end <= start or not (is_even or start + rank < end):
                return
            ((indices, first),) = _read(stream, range(start + rank, start + rank + 1), [], end)
            yield Task(indices, range(first, first + len(indices)), self.cursor.key, end)

    def _numbered(self) -> Iterator[tuple[list[Any], int]]:
        position = 0
        for number, batch in enumerate(self._batch_sampler):
            try:
                indices = list(batch)
            except TypeError:
                raise TypeError(
                    f"a batch_sampler must yield lists of indices, not {type(batch).__name__}; "
                    "pass a sampler of single indices as sampler="
                ) from None
            if not indices:
                raise ValueError(f"batch {number} of the batch_sampler is empty; leave it out")
            yield indices, position
            position += len(indices)

    def _stream(self, batching: Batching) -> Table:
        length = batching.shuffled_length
        if length is not None and self._seed is not None:
            return KeyedShuffle(length, keys.derive(self.cursor.key or 0, -(2**63)))
        if length is None and batching.in_order is None:
            return Pulled(batching.sampler, self._surroundings, kept=self._shard.size)
        with self._surroundings(0):
            if batching.in_order is not None:
                return Table(batching.in_order)
            indices = np.arange(length, dtype=np.int64)
            np.random.shuffle(indices)
            return Table(indices)

    def _surroundings(self, position: int) -> ContextManager[Any]:
        if self._seed is not None:
            return global_seeds.borrowed(keys.derive(~(self.cursor.key or 0), position))
        return self._first_draw() if position == 0 else contextlib.nullcontext()

    @contextlib.contextmanager
    def _first_draw(self) -> Iterator[None]:
        """Note what an unseeded order is drawn from, or draw it again from that."""
        cursor, state = self.cursor, keys.numpy_state()
        if cursor.key is None:
            yield
            cursor.numpy_state, cursor.key = state, keys.unseeded_key(state)
            return
        np.random.set_state(cursor.numpy_state or state)
        try:
            yield
        finally:
            np.random.set_state(state)


def _read(stream: Table, positions: range, carried: list[Any], end: int) -> Indices:
    """The entries at `positions`. Below zero are the carried ones; past `end`, the first again."""
    if positions and positions[0] >= 0 and positions[-1] < end:
        return stream.at(positions)
    wrapped = (at if at < end else (at - end) % end if end > 0 else end - 1 for at in positions)
    return [carried[at] if at < 0 else stream.at(range(at, at + 1))[0] for at in wrapped]

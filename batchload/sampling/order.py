"""Cut each epoch into tasks, and deal them to the ranks.

The samples that roll over stand at the positions just below zero, so that an epoch's own samples
keep their positions, and with them their draws, whatever the batch size was.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import numbers
import zlib
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from batchload.common.stored import stored
from batchload.sampling import keys
from batchload.sampling.cursor import Cursor
from batchload.sampling.sampler_rng import SamplerRng, Seeded, Unseeded
from batchload.sampling.streams import KeyedShuffle, Pulled, WholeOrder
from batchload.sampling.task import Indices, Task
from batchload.stock.gluon_data import Batching

LAST_BATCH = ("keep", "discard", "rollover")

_HEAD = 8
_MOST_SUBSTITUTES = 100
_OTHER_ORDER = (
    "the sampler gives another order than when the state was saved, so this epoch would repeat "
    "some samples and miss others. Restore the sampler to where it stood when the epoch began, or "
    "call set_epoch to start the epoch again. A sampler resumes by itself if it draws from "
    "np.random or random, and the run had seed="
)


@stored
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
    """The tasks of one rank from a cursor on. Nothing is drawn before the first is asked for.

    Unseeded, samples roll over as under Gluon: when the sampler is read to its end. Seeded, they
    do when the epoch is delivered to its end, so that prefetching cannot change later epochs.
    """

    def __init__(
        self,
        batch_sampler: Any,
        cursor: Cursor,
        seed: int | None,
        shard: Shard,
        note: Callable[[int], None] | None = None,
    ) -> None:
        self._note = note
        self.cursor = cursor
        self._as_begun = dataclasses.replace(cursor)
        self._batch_sampler = batch_sampler
        self._batching = Batching.of(batch_sampler)
        self._is_seeded = seed is not None
        self._shard = shard
        self._left_over: list[Any] = []
        self._pulled: Pulled | None = None
        self._rng: SamplerRng = Unseeded(cursor)
        if seed is not None:
            cursor.key = keys.seeded_key(seed, cursor.epoch)
            self._rng = Seeded(cursor.key)

    def __iter__(self) -> Iterator[Task]:
        if self._batching is None:
            return self._dealt_batches()
        return self._dealt_samples(self._batching)

    def progress(self) -> tuple[int | None, int]:
        """The number of batches in the whole epoch if it has one, and of those delivered."""
        batching, shard = self._batching, self._shard
        done = -(-self.cursor.position // (shard.size * (batching.batch_size if batching else 1)))
        try:
            return batch_count(self._batch_sampler, shard, self.cursor.carried), done
        except (TypeError, NotImplementedError):
            return None, done

    @property
    def holds_back_samples(self) -> bool:
        """Whether `finish` will roll any over."""
        return self._is_seeded and bool(self._left_over)

    def start(self) -> None:
        """The user has asked for the first batch."""
        if self._is_seeded and self._batching is not None:
            self._take_carried(self._batching)
            self._batching.carried = []

    def finish(self) -> None:
        """The user has asked for a batch after the last."""
        if self._is_seeded and self._batching is not None:
            self._batching.carried = self._left_over

    def give_back(self) -> Cursor:
        """The cursor for starting this epoch again, if none of it was wanted."""
        if self._batching is not None and self.cursor.carried is not None:
            self._batching.carried = list(self.cursor.carried)
        return self._as_begun

    def substitutes(self, task: Task, row: int) -> Iterator[Any]:
        """What to try in the place of a bad sample: never an index that the sampler lacks."""
        index, batching = task.indices[row], self._batching
        if self._pulled is not None:
            self._pulled.reach(0, _HEAD)  # or the choice would depend on prefetching
            head = self._pulled.head
            first = head if batching else (each for indices, _ in head for each in indices)
            spares: Iterator[Any] = itertools.chain(
                task.indices[row + 1 :], task.indices[:row], first
            )
        else:
            assert batching is not None
            among = batching.in_order or range(batching.shuffled_length or 0)
            # The next one, and then far ones, since damage comes in runs.
            steps = itertools.chain([1], (keys.derive(int(index), n) for n in itertools.count()))
            spares = (among[(int(index) - among.start + step) % len(among)] for step in steps)
        return itertools.islice(spares, _MOST_SUBSTITUTES)

    def _take_carried(self, batching: Batching) -> list[Any]:
        if self.cursor.carried is None:
            self.cursor.carried = list(batching.carried)
        return self.cursor.carried

    def _dealt_samples(self, batching: Batching) -> Iterator[Task]:
        if batching.last_batch not in LAST_BATCH:
            raise ValueError(f"last_batch must be one of {LAST_BATCH}, not {batching.last_batch!r}")
        cursor, (rank, size, is_even) = self.cursor, self._shard
        carried = self._take_carried(batching)
        if not self._is_seeded:
            batching.carried = []
        stream, window = self._stream(batching), batching.batch_size * size
        first, is_plain = cursor.position - len(carried), type(stream) is WholeOrder
        self._check_delivered(first)
        for start in itertools.count(first, window):
            stop, number = start + window, (start + len(carried)) // window
            if start >= 0 and stop <= stream.known_length:  # as nearly every batch is
                positions = range(start + (rank - start) % size, stop, size)
                indices = (
                    stream.indices[positions.start : stop : size]
                    if is_plain
                    else stream.at(positions)
                )
                yield Task(indices, positions, cursor.key, stop + len(carried), number)
                continue
            end = stream.reach(start, stop)
            if start == first and self._pulled is not None:
                self._check_head(self._pulled.head)
            if end < stop and batching.last_batch != "keep":
                if batching.last_batch == "rollover":
                    self._left_over = list(_read(stream, range(start, end), carried, end))
                    if not self._is_seeded:
                        batching.carried = self._left_over
                return
            padded = end + (start - end) % size if is_even else end
            positions = range(start + (rank - start) % size, padded, size)
            if end <= start or not positions:
                return
            indices = _read(stream, positions, carried, end)
            self._note_checksum(end, end + len(carried))
            yield Task(indices, positions, cursor.key, end + len(carried), number)

    def _dealt_batches(self) -> Iterator[Task]:
        rank, size, is_even = self._shard
        stream, first = self._pull(self._batch_sampler, _Numbering()), self.cursor.position
        self._check_delivered(first)
        for start in itertools.count(first, size):
            end = stream.reach(start, start + size)
            if start == first:
                self._check_head([indices for indices, _ in stream.head])
            if end <= start or not (is_even or start + rank < end):
                return
            entry: Any = _read(stream, range(start + rank, start + rank + 1), [], end)[0]
            indices, at = entry
            self._note_checksum(end, end)
            yield Task(indices, range(at, at + len(indices)), self.cursor.key, end, start // size)

    def _stream(self, batching: Batching) -> WholeOrder:
        length, in_order = batching.shuffled_length, batching.in_order
        if in_order is not None:
            with contextlib.nullcontext() if self._is_seeded else self._rng(0):
                return WholeOrder(in_order)
        if length is None:
            return self._pull(batching.sampler)
        if self._is_seeded:
            return KeyedShuffle(length, keys.derive(self.cursor.key or 0, -(2**63)))
        with self._rng(0):
            indices = np.arange(length)  # of Gluon's dtype, since a dataset may return them
            np.random.shuffle(indices)
            return WholeOrder(indices)

    def _pull(self, sampler: Any, convert: _Numbering | None = None) -> Pulled:
        kept = max(self._shard.size, _HEAD)
        self._pulled = Pulled(sampler, self._rng, kept, convert, self._note)
        return self._pulled

    def _note_checksum(self, count: int, position: int) -> None:
        """For a state that is saved at `position`, where `count` of the sampler's are delivered."""
        cursor, pulled = self.cursor, self._pulled
        if pulled is not None and pulled.count == count:
            ahead = {at: it for at, it in (cursor.checksums or {}).items() if at >= cursor.position}
            cursor.checksums = {**ahead, position: pulled.checksum}

    def _check_delivered(self, count: int) -> None:
        """On a resume, the sampler must repeat the `count` entries that were delivered."""
        saved = (self.cursor.checksums or {}).get(self.cursor.position)
        if saved is not None and self._pulled is not None:
            self._pulled.reach(count, count)
            if self._pulled.checksum != saved:
                raise ValueError(_OTHER_ORDER)

    def _check_head(self, head: list[Any]) -> None:
        """The same for its first entries, which is all that some states have."""
        marks, saved = [_mark(entry) for entry in head[:_HEAD]], self.cursor.head
        if saved is None or not self.cursor.position:
            self.cursor.head = marks
        elif marks[: len(saved)] != saved[: len(marks)]:
            raise ValueError(_OTHER_ORDER)


class _Numbering:
    """Gives each batch of a batch sampler the position of its first sample."""

    def __init__(self) -> None:
        self._batches = self._samples = 0

    def __call__(self, batch: Any) -> tuple[list[Any], int]:
        try:
            entries = iter(batch)
        except TypeError:
            raise TypeError(
                f"a batch_sampler must yield lists of indices, not {type(batch).__name__}; "
                "pass a sampler of single indices as sampler="
            ) from None
        indices, first = list(entries), self._samples
        if not indices:
            raise ValueError(f"batch {self._batches} of the batch_sampler is empty; leave it out")
        self._batches += 1
        self._samples += len(indices)
        return indices, first


def _mark(entry: Any) -> int:
    """A checksum that is the same in every process. Of an unknown object, only its type counts."""
    if isinstance(entry, (list, tuple)):
        return zlib.crc32(str([_mark(part) for part in entry[:_HEAD]]).encode())
    text = ascii(str(entry)) if isinstance(entry, (numbers.Integral, str)) else type(entry).__name__
    return zlib.crc32(text.encode())


def _read(stream: WholeOrder, positions: range, carried: list[Any], end: int) -> Indices:
    """The entries at `positions`. Below zero are the carried ones; past `end`, the first again."""
    if positions and positions[0] >= 0 and positions[-1] < end:
        return stream.at(positions)
    entries = [carried[at] for at in positions if at < 0]
    own = positions[len(entries) :]
    own = range(own.start, min(own.stop, end), own.step)
    entries.extend(stream.at(own) if own else ())
    for at in positions[len(entries) :]:  # a rank is padded with one entry at most
        entries.extend(stream.at(range(at % end, at % end + 1)) if end else carried[-1:])
    return entries

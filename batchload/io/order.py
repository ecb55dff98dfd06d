"""The order of MXNet's iterators, in which an epoch's last batch reaches into the next pass."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from batchload.io.options import Options
from batchload.sampling import keys
from batchload.sampling.streams import KeyedShuffle, WholeOrder
from batchload.sampling.task import Task, as_array


class Pass(NamedTuple):
    """One round through `length` records, of which the epoch before has taken `start`."""

    options: Options
    length: int
    number: int = 0
    start: int = 0

    def tasks(self) -> Iterator[Task]:
        """All of one size. A task's `cursor_after` is past `length` by as much as it is padded."""
        given, order = self.options, self._order(self.number)
        key = keys.derive(self._key(self.number), given.seed_aug)
        for start in range(self.start, self.length, given.batch_size):
            stop = start + given.batch_size
            indices = as_array(order.at(range(start, min(stop, self.length))))
            if stop > self.length:
                head = self._order(self.number + 1).at(range(min(stop - self.length, self.length)))
                indices = np.append(indices, np.resize(as_array(head), stop - self.length))
            yield Task(indices, range(start, stop), key, stop)

    def following(self, reached: int) -> Pass:
        """The next one, given the `cursor_after` of the last batch that was delivered."""
        taken = max(reached - self.length, 0) % self.length if self.options.round_batch else 0
        return self._replace(number=self.number + 1, start=taken)

    def _order(self, number: int) -> WholeOrder:
        if self.options.shuffle:
            return KeyedShuffle(self.length, self._key(number))
        return WholeOrder(range(self.length))

    def _key(self, number: int) -> int:
        return keys.derive(keys.seeded_key(self.options.seed, number), self.options.part_index)

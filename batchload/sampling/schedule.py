"""A loader's epochs: which one comes next, and where the one being read stands."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any, Callable, Optional

from batchload.common.stored import stored
from batchload.sampling import state
from batchload.sampling.cursor import Cursor
from batchload.sampling.history import History
from batchload.sampling.order import EpochOrder, Shard
from batchload.stock.gluon_data import Batching

# Gives the state before the latest batch, for as long as that has been fetched but not used.
HeldState = Callable[[], Optional["dict[str, Any]"]]


@stored
class Schedule:
    """An epoch that was only prefetched does not count: it can be given back and begun again."""

    def __init__(self, seed: int | None, shard: Shard) -> None:
        self.seed = seed
        self.shard = shard
        self._upcoming = Cursor()  # of the next pass, even if that is being prefetched
        self._current = self._upcoming  # what a saved state describes
        self._batching: Batching | None = None
        self._history: History | None = None  # from the first pass on
        self.held: HeldState | None = None

    @property
    def next_epoch(self) -> int:
        return self._upcoming.epoch

    def copy(self) -> Schedule:
        """One that goes on from here by itself, with the same sampler."""
        twin = copy.copy(self)
        twin._current, twin._upcoming = copy.deepcopy((self._current, self._upcoming))
        twin.held = self.held and functools.partial(copy.copy, self.held())
        return twin

    def begin(self, batch_sampler: Any) -> EpochOrder:
        """The next pass, which must be read or given back before another is begun."""
        batching = self._batching = Batching.of(batch_sampler)
        sampler, cursor = batching.sampler if batching else batch_sampler, self._upcoming
        history = self._history = self._history or History(sampler)
        order = EpochOrder(
            batch_sampler, cursor, self.seed, self.shard, history.recorder(cursor.epoch)
        )
        if cursor.history is None:
            cursor.history = self._summary()
        elif cursor.history and self.seed is not None:  # it was loaded
            history.restore(cursor.history, self.seed)
        elif not cursor.epoch:
            history.start_over()
        return order

    def reading(self, order: EpochOrder) -> None:
        self.held = None
        self._current, self._upcoming = order.cursor, Cursor(order.cursor.epoch + 1)
        order.start()

    def finished(self, order: EpochOrder) -> None:
        # A pass that a later one has overtaken must not change what a saved state leads to.
        if self._current is order.cursor:
            order.finish()
            self._current = self._upcoming

    def give_back(self, order: EpochOrder) -> None:
        self._upcoming = order.give_back()
        if self._current is order.cursor:
            self._current = self._upcoming

    def set_epoch(self, epoch: int) -> None:
        # A loop that sets each epoch in turn must not undo a state that was just loaded.
        self.held = None
        if epoch != self._upcoming.epoch:
            self._upcoming = Cursor(epoch)
            if self._batching is not None:
                self._batching.carried = []
        self._current = self._upcoming

    def save(self, batch_sampler: Any, dataset_length: int | None) -> dict[str, Any]:
        if held := self.held and self.held():
            return copy.deepcopy(held)
        cursor, batching = self._current, Batching.of(batch_sampler)
        if cursor.history is None:
            cursor = dataclasses.replace(cursor, history=self._summary())
        if cursor.carried is None and batching is not None:
            cursor = dataclasses.replace(cursor, carried=batching.carried)
        return state.encode(cursor, self._setting(batching, dataset_length))

    def load(self, saved: Any, batch_sampler: Any, dataset_length: int | None) -> None:
        batching = self._batching = Batching.of(batch_sampler)
        cursor, self.seed = state.decode(saved, self._setting(batching, dataset_length))
        if batching is not None:
            batching.carried = list(cursor.carried or ())
        self._current = self._upcoming = cursor
        self.held = None

    def _summary(self) -> dict[str, Any]:
        """Without a seed, earlier passes cannot be run again."""
        return self._history.summary() if self._history and self.seed is not None else {}

    def _setting(self, batching: Batching | None, dataset_length: int | None) -> state.Setting:
        if batching is None:
            order = "batch_sampler"
        elif batching.shuffled_length is not None:
            order = f"shuffled 0:{batching.shuffled_length}"
        elif batching.in_order is not None:
            order = f"sequential {batching.in_order.start}:{batching.in_order.stop}"
        else:
            order = "sampler"
        return state.Setting(dataset_length, order, self.seed)

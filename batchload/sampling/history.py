"""Bring back a sampler that shuffles its own lists in place.

Its order depends on every earlier pass. A state therefore lists those passes, and they are run
again, unless the sampler's lists already stand as they did.
"""

from __future__ import annotations

import copy
import numbers
import random
import zlib
from typing import Any, Callable, Iterator

import numpy as np

from batchload.common.stored import stored
from batchload.sampling import keys
from batchload.sampling.sampler_rng import Seeded
from batchload.sampling.streams import Pulled

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_DEPTH = 6
_MARKED_LISTS = 256
_MARKED_ENTRIES = 16


@stored
class History:
    """The passes that one loader has made over its sampler."""

    def __init__(self, sampler: Any) -> None:
        self._lists = list(_lists_in(getattr(sampler, "__dict__", {}), _DEPTH, set()))
        self._originals = [held.copy() for held in self._lists]
        self._first_mark = self._mark()
        # Each is a run of "count" epochs from "epoch" on, in which "entries" were asked for.
        self._passes: list[dict[str, int]] = []

    def recorder(self, epoch: int) -> Callable[[int], None]:
        """What a pass calls with the number of entries that it has asked for so far."""
        record = {"epoch": epoch, "count": 1, "entries": 0}

        def note(entries: int) -> None:
            if not record["entries"] and self._lists:
                self._passes.append(record)
            record["entries"] = entries

        return note

    def summary(self) -> dict[str, Any]:
        """What `restore` needs. It is empty if the sampler leaves its lists alone."""
        if (mark := self._mark()) == self._first_mark:
            return {}
        runs: list[dict[str, int]] = []
        for record in self._passes:
            last = runs[-1] if runs else None
            is_next = last and last["epoch"] + last["count"] == record["epoch"]
            if last and is_next and last["entries"] == record["entries"]:
                last["count"] += record["count"]
            else:
                runs.append(dict(record))
        return {"mark": mark, "passes": runs}

    def restore(self, summary: dict[str, Any], sampler: Any, seed: int) -> None:
        self._passes = copy.deepcopy(summary["passes"])
        if self._mark() == summary["mark"]:
            return
        attributes = getattr(sampler, "__dict__", {})
        before = {
            name: copy.deepcopy(value) if type(value) in _GENERATORS else value
            for name, value in attributes.items()
        }
        self.rewind()
        for run in summary["passes"]:
            for epoch in range(run["epoch"], run["epoch"] + run["count"]):
                stream = Pulled(sampler, Seeded(keys.seeded_key(seed, epoch)), kept=0)
                stream.reach(run["entries"], run["entries"])
        if self._mark() != summary["mark"]:
            # It goes by a counter or a generator of its own, which the user has restored.
            attributes.update(before)
            self.rewind()

    def start_over(self) -> None:
        self._passes = []
        self.rewind()

    def rewind(self) -> None:
        """Undo the shuffles. A list that now has other entries is the user's change, and stays."""
        if self._mark() == self._first_mark:
            return
        for held, original in zip(self._lists, self._originals):
            if isinstance(held, list):
                is_shuffled = sorted(map(id, held)) == sorted(map(id, original))
            else:
                is_shuffled = np.array_equal(np.sort(held, None), np.sort(original, None))
            if is_shuffled:
                held[:] = original

    def _mark(self) -> int:
        """A checksum of how the lists begin, which any shuffle changes."""
        return zlib.crc32(ascii([_start(held) for held in self._lists[:_MARKED_LISTS]]).encode())


def _lists_in(value: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    """The lists and arrays that may hold indices. Datasets are not entered."""
    if not depth or id(value) in seen:
        return
    seen.add(id(value))
    parts: Any = ()
    if type(value) is np.ndarray:
        if value.dtype.kind in "iu" and value.ndim in (1, 2) and value.flags.writeable:
            yield value
    elif isinstance(value, (list, tuple)):
        if isinstance(value, list) and value and _start(value[0]) is not None:
            yield value
        parts = value if value and isinstance(value[0], (list, np.ndarray)) else ()
    elif isinstance(value, dict):
        parts = value.values()
    elif hasattr(type(value), "__iter__") and not hasattr(type(value), "__getitem__"):
        parts = getattr(value, "__dict__", {}).values()  # an inner sampler
    for part in parts:
        yield from _lists_in(part, depth - 1, seen)


def _start(value: Any, count: int = _MARKED_ENTRIES) -> Any:
    """Its first indices, in a form that is the same in every process, or None if it has none."""
    if isinstance(value, (numbers.Integral, str)):
        return str(value)
    if isinstance(value, (list, tuple, range)) or (type(value) is np.ndarray and value.ndim):
        return [_start(entry, count // 4) for entry in value[:count]]
    return None

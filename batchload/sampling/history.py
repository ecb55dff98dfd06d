"""Bring back a sampler that shuffles its own lists, in place or into new ones.

Its order depends on every earlier pass. A state therefore lists those passes, and they are run
again, unless the sampler's lists already stand as they did.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import numbers
import random
import zlib
from typing import Any, Callable, Iterator, Tuple

import numpy as np

from batchload.common.stored import stored
from batchload.sampling import keys
from batchload.sampling.sampler_rng import Seeded
from batchload.sampling.streams import Pulled

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_LISTS = (list, np.ndarray)
_DEPTH = 5
_MARKED_LISTS = 256
_MARKED_ENTRIES = 16

_Path = Tuple[Any, ...]  # the attributes and keys that lead from the sampler to one of its parts


@stored
class History:
    """The passes that one loader has made over its sampler."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self._originals = {
            at: it.copy() for at, it in _parts(sampler) if at and isinstance(it, _LISTS)
        }
        self._first_mark = self._mark()
        # Each is a run of "count" epochs from "epoch" on, in which "entries" were asked for.
        self._passes: list[dict[str, int]] = []

    def recorder(self, epoch: int) -> Callable[[int], None]:
        """What a pass calls with the number of entries that it has asked for so far."""
        record = {"epoch": epoch, "count": 1, "entries": 0}

        def note(entries: int) -> None:
            if not record["entries"] and self._originals:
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

    def restore(self, summary: dict[str, Any], seed: int) -> None:
        self._passes = copy.deepcopy(summary["passes"])
        if self._mark() == summary["mark"]:
            return
        samplers = [it for _, it in _parts(self._sampler) if hasattr(it, "__dict__")]
        before = [
            {name: copy.deepcopy(it) if type(it) in _GENERATORS else it for name, it in items}
            for items in (vars(sampler).items() for sampler in samplers)
        ]
        self.rewind()
        for run in summary["passes"]:
            for epoch in range(run["epoch"], run["epoch"] + run["count"]):
                stream = Pulled(self._sampler, Seeded(keys.seeded_key(seed, epoch)), kept=0)
                stream.reach(run["entries"], run["entries"])
        if self._mark() != summary["mark"]:
            # It goes by a counter or a generator of its own, which the user has restored.
            for sampler, attributes in zip(samplers, before):
                vars(sampler).update(attributes)
            self.rewind()

    def start_over(self) -> None:
        self._passes = []
        self.rewind()

    def rewind(self) -> None:
        """Undo the shuffles. A list that now has other entries is the user's change, and stays."""
        if self._mark() == self._first_mark:
            return
        for path, original in self._originals.items():  # outer lists come before their inner ones
            held = self._at(path)
            if isinstance(held, _LISTS) and _sorted(held) == _sorted(original):
                held[:] = original

    def _at(self, path: _Path) -> Any:
        """What is there now, which may be a new list."""
        value = self._sampler
        with contextlib.suppress(LookupError, TypeError):
            for key in path:
                value = (value if isinstance(value, (dict, list, tuple)) else vars(value))[key]
            return value
        return None

    def _mark(self) -> int:
        """A checksum of how the lists begin, which any shuffle changes."""
        paths = itertools.islice(self._originals, _MARKED_LISTS)
        return zlib.crc32(ascii([_start(self._at(path)) for path in paths]).encode())


def _parts(value: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    """The samplers in a sampler, and their lists and arrays of indices. Datasets are left out."""
    parts: Any = ()
    if type(value) is np.ndarray:
        if path and value.dtype.kind in "iu" and value.ndim in (1, 2) and value.flags.writeable:
            yield path, value
    elif isinstance(value, (list, tuple)) and value and path:
        if isinstance(value, list) and _start(value[0]) is not None:
            yield path, value
        parts = enumerate(value) if isinstance(value[0], _LISTS) else ()
    elif isinstance(value, dict):
        parts = value.items()
    elif hasattr(value, "__dict__") and (not path or _is_sampler(type(value))):
        yield path, value
        parts = vars(value).items()
    for key, part in parts if len(path) < _DEPTH else ():
        yield from _parts(part, (*path, key))


def _is_sampler(cls: type) -> bool:
    return hasattr(cls, "__iter__") and not hasattr(cls, "__getitem__")


def _sorted(entries: Any) -> list[str]:
    """Equal for a list and for an array that a shuffle has made of it."""
    return sorted(map(str, entries.tolist() if isinstance(entries, np.ndarray) else entries))


def _start(value: Any, count: int = _MARKED_ENTRIES) -> Any:
    """Its first indices, in a form that is the same in every process, or None if it has none."""
    if isinstance(value, (numbers.Integral, str)):
        return str(value)
    if isinstance(value, (list, tuple, range)) or (type(value) is np.ndarray and value.ndim):
        return [_start(entry, count // 4) for entry in value[:count]]
    return None

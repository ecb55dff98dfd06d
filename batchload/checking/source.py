"""Notice code that writes into the dataset's own arrays, and undo what it wrote."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.common.naming import location_of, name_of
from batchload.planning.layers import Batched, layers
from batchload.sampling.global_seeds import all_seeded
from batchload.steps import trees
from batchload.stock import gluon_data

_DEEPEST = 5


class _Layer(NamedTuple):
    dataset: Any
    indices: Sequence[int]
    function: Any  # what it applies to the samples, if anything


class SourceWatch:
    """Keeps a copy of the stored values of some samples, and puts them back on leaving."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self._layers = list(_layers(dataset, indices))[::-1]
        innermost, rows, _ = self._layers[0]
        self._stored = list(_stored(innermost, sorted(set(rows)), len(innermost), _DEEPEST))
        self._original = self._accepted = self._copies()

    def __enter__(self) -> SourceWatch:
        return self

    def __exit__(self, *error: object) -> None:
        for stored, original, now in zip(self._stored, self._original, self._copies()):
            if original.tobytes() != now.tobytes():
                stored[:] = original

    def try_each_layer(self) -> None:
        """Index the dataset as Gluon's loader does, from the inside out, to see who writes."""
        first, *others = self._layers
        self._read(first, seed=0)
        if first.function is None and self._has_changed():
            self._judge_own_getitem(first)
        self.require_unchanged(_described(first.function))
        for layer in others:
            for seed in range(4):
                self._read(layer, seed)
            self.require_unchanged(_described(layer.function))

    def require_unchanged(self, culprit: str) -> None:
        if self._has_changed():
            raise ValueError(
                f"{culprit} changes the dataset: it writes into a stored sample, so later epochs "
                "see other data; work on a copy, as in x = x.copy(), and write x = x * 2 for x *= 2"
            )

    def accept(self) -> None:
        self._accepted = self._copies()

    def summary(self) -> str:
        if not self._stored:
            return "the dataset: holds no arrays of samples that could be watched"
        return "the dataset: its stored samples did not change"

    def _judge_own_getitem(self, layer: _Layer) -> None:
        """Filling a cache changes the arrays once. A mistake goes on changing them."""
        self.accept()
        for seed in range(1, 4):
            self._read(layer, seed)
        self.require_unchanged(_described(layer.dataset.__getitem__))
        self._original = self._accepted  # the dataset has noted that its cache is filled

    def _read(self, layer: _Layer, seed: int) -> None:
        # The run through the plan reports errors, and knows which of them are errors for a batch.
        with all_seeded(seed << 33), contextlib.suppress(Exception):
            for index in layer.indices:
                for value in trees.leaves(layer.dataset[index]):
                    if arrays.is_mxnet(value):
                        arrays.wait(value)

    def _copies(self) -> list[np.ndarray]:
        return [arrays.view(stored).copy() for stored in self._stored]

    def _has_changed(self) -> bool:
        pairs = zip(self._accepted, self._copies())
        return any(before.tobytes() != now.tobytes() for before, now in pairs)


def _layers(dataset: Any, indices: Sequence[int]) -> Iterator[_Layer]:
    """The datasets that apply a function, and last the one that holds the samples."""
    *wrappers, (innermost, last) = layers(dataset)
    for wrapper, layer in wrappers:
        if isinstance(layer, gluon_data.Reordered):
            indices = [int(layer.indices[index]) for index in indices]
        elif isinstance(layer, (gluon_data.Mapped, Batched)):
            yield _Layer(wrapper, indices, layer.function)
    yield _Layer(innermost, indices, getattr(last, "function", None))


def _stored(holder: Any, rows: list[int], length: int, depth: int) -> Iterator[Any]:
    """Views of the given rows, in whatever `holder` has with an entry for each sample."""
    if _is_array(holder):
        if len(holder) == length:
            yield from (holder[row : row + 1] for row in rows)
    elif depth and isinstance(holder, (list, tuple)) and len(holder) == length:
        for row in rows:
            yield from _arrays_in(holder[row], depth)
    elif depth and hasattr(holder, "__getitem__"):
        for part in _parts(holder)[:64]:
            yield from _stored(part, rows, length, depth - 1)


def _arrays_in(sample: Any, depth: int) -> Iterator[Any]:
    if _is_array(sample):
        yield sample
    elif depth and isinstance(sample, (list, tuple, dict)):
        for part in _parts(sample):
            yield from _arrays_in(part, depth - 1)


def _parts(holder: Any) -> list[Any]:
    if isinstance(holder, (list, tuple)):
        return list(holder)
    return list((holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})).values())


def _is_array(value: Any) -> bool:
    return arrays.library_of(value) is not None and value.ndim > 0 and value.dtype != object


def _described(function: Any) -> str:
    location = location_of(function)
    return name_of(function) + (f" ({location})" if location else "")

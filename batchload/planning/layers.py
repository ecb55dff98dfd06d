"""Walk a dataset from the outside in, through the wrappers whose code is known."""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterator, NamedTuple, Sequence, Union

from batchload.planning.declared import BatchTransformed, fingerprint, opened
from batchload.planning.picker import Part, Pickers, is_users, picked
from batchload.presets.catalogue import recipe_for
from batchload.sources.arrays import Field
from batchload.sources.getitems import reads_batches
from batchload.sources.joined import Joined
from batchload.stock import gluon_data


class Batched(NamedTuple):
    """`transform_batch`."""

    inner: Any
    function: Callable[..., Any]


class Presets(NamedTuple):
    """`Alternatives` whose transforms are all recognised presets."""

    inner: Any
    functions: list[Any]


class Alternatives:
    """One dataset under several transforms. An index names a `choice` of those, and a `sample`."""

    _datasets: list[Any]
    _may_vectorize = False

    def __len__(self) -> int:
        return len(self._datasets[0])

    def __getitem__(self, index: Any) -> Any:
        return self._datasets[index.choice][index.sample]


class _Samples:
    """Reorders the indices of `Alternatives` into those of their dataset."""

    def __getitem__(self, index: Any) -> Any:
        return getattr(index, "sample", index)


_SAMPLES: Any = _Samples()


class Picked(NamedTuple):
    """A `__getitem__` that only picks samples of other datasets."""

    indices: Callable[..., Any]  # gives those of the next layer, or for `Joined` a list of `Pick`s
    parts: list[Any]  # the objects that it was made of
    is_users: bool


AnyLayer = Union[gluon_data.Layer, Batched, Picked, Presets]
_REORDERING = (gluon_data.Reordered, Picked)
_PASSING = (*_REORDERING, gluon_data.Wrapped)


def layers(dataset: Any, pickers: Pickers | None = None) -> Iterator[tuple[Any, AnyLayer | None]]:
    """Each dataset, with what it does to get an item, or None if that is unknown.

    The last one holds the samples. No other is `Zipped`, and only with `pickers` is any `Picked`.
    """
    while True:
        layer = _outer_layer(dataset)
        if layer is None and pickers and (opened := _picked_layers(dataset, pickers)):
            yield from opened
            return
        yield dataset, layer
        if layer is None or isinstance(layer, gluon_data.Zipped):
            return
        if isinstance(layer, gluon_data.Wrapped) and Field.of(layer.inner) is not None:
            return
        dataset = layer.inner


def reorderings_in(wrappers: Sequence[tuple[Any, AnyLayer | None]]) -> list[Any]:
    tables = [layer.indices for _, layer in wrappers if isinstance(layer, _REORDERING)]
    return [_SAMPLES, *tables] if wrappers and isinstance(wrappers[0][0], Alternatives) else tables


def parts_in(wrappers: Sequence[tuple[Any, AnyLayer | None]]) -> list[Any]:
    """The objects that their reorderings were made of."""
    found: list[Any] = []
    for _, layer in wrappers:
        if isinstance(layer, _REORDERING):
            found += layer.parts if isinstance(layer, Picked) else [layer.indices]
    return found


def _picked_layers(dataset: Any, pickers: Pickers) -> list[tuple[Any, AnyLayer | None]]:
    """Transforms that all picked datasets have alike are applied to the batch as a whole."""
    picker = None if reads_batches(dataset) else pickers.of(dataset)
    inner = picker.datasets() if picker else []
    if picker is None or not inner or (len(inner) == 1 and Field.of(inner[0]) is not None):
        return []
    chains = [list(layers(each, pickers)) for each in inner]
    transforms = [[it for it in chain[:-1] if not isinstance(it[1], _PASSING)] for chain in chains]
    fields = [_fields_of(chain[-1][1]) for chain in chains]
    dtypes = {str(each[0].dtype) for each in fields if each and hasattr(each[0], "dtype")}
    if len(inner) == 1:
        common, parts = chains[0][:-1], [Part([], inner[0])]
    elif len(dtypes) < 2 and all(_are_alike(each, transforms[0]) for each in transforms[1:]):
        common, parts = transforms[0], [Part(reorderings_in(it), it[-1][0]) for it in chains]
    else:
        common, parts, chains = [], [Part([], each) for each in inner], []
    ends = (it.datasets if type(it) is Joined else [it] for _, it in parts)
    bases = list({id(base): base for each in ends for base in each}.values())
    last = chains[0][-1] if len(bases) == 1 else (Joined(type(dataset).__name__, bases), None)
    by_id = dict(zip(map(id, inner), parts))
    indices = functools.partial(picked, picker, by_id, len(bases) == 1, not all(fields))
    made_of = [picker, *inner, *bases, *(part for chain in chains for part in parts_in(chain))]
    merged = chains if len(inner) > 1 else []
    has_users = any(isinstance(it, Picked) and it.is_users for each in merged for _, it in each)
    return [(dataset, Picked(indices, made_of, is_users(dataset) or has_users)), *common, last]


def _fields_of(innermost: AnyLayer | None) -> Sequence[Any]:
    """Empty unless they are all arrays or lists."""
    if isinstance(innermost, gluon_data.Zipped):
        return () if any(Field.of(it) is None for it in innermost.fields) else innermost.fields
    return [innermost.inner] if isinstance(innermost, gluon_data.Wrapped) else ()


def _are_alike(first: Sequence[Any], second: Sequence[Any]) -> bool:
    def marks(transforms: Sequence[Any], mark: Callable[[Any], Any]) -> list[Any]:
        return [
            (wrapper._selection if isinstance(it, Batched) else it.first_only, mark(it.function))
            for wrapper, it in transforms
        ]

    return any(marks(first, mark) == marks(second, mark) for mark in (id, fingerprint))


def _outer_layer(dataset: Any) -> gluon_data.Layer | Batched | Presets | None:
    if getattr(type(dataset), "__getitem__", None) is BatchTransformed.__getitem__:
        return Batched(*opened(dataset))
    if isinstance(dataset, Alternatives):
        return _presets(dataset._datasets) if dataset._may_vectorize else None
    return None if reads_batches(dataset) else gluon_data.outer_layer(dataset)


def _presets(datasets: list[Any]) -> Presets | None:
    """If all are one dataset under a recognised preset."""
    found: list[Any] = list(map(gluon_data.outer_layer, datasets))
    if all(is_preset(layer) and layer.inner is found[0].inner for layer in found):
        return Presets(found[0].inner, [layer.function for layer in found])
    return None


def is_preset(layer: AnyLayer | None) -> bool:
    is_spread = isinstance(layer, gluon_data.Mapped) and not layer.first_only
    return is_spread and recipe_for(layer.function) is not None  # type: ignore[union-attr]

"""Walk a dataset from the outside in, through the wrappers whose code is known."""

from __future__ import annotations

from typing import Any, Callable, Iterator, NamedTuple, Sequence, Union

from batchload.planning.declared import BatchTransformed, opened
from batchload.presets.catalogue import recipe_for
from batchload.sources.arrays import Field
from batchload.sources.getitems import reads_batches
from batchload.stock import gluon_data


class Batched(NamedTuple):
    """`transform_batch`."""

    inner: Any
    function: Callable[..., Any]


class Presets(NamedTuple):
    """`Alternatives` whose transforms are all recognised presets."""

    inner: Any
    functions: list[Any]


AnyLayer = Union[gluon_data.Layer, Batched, Presets]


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


def layers(dataset: Any) -> Iterator[tuple[Any, AnyLayer | None]]:
    """Each dataset, with what it does to get an item, or None if that is unknown.

    The last one holds the samples. No other is `Zipped`.
    """
    while True:
        layer = _outer_layer(dataset)
        yield dataset, layer
        if layer is None or isinstance(layer, gluon_data.Zipped):
            return
        if isinstance(layer, gluon_data.Wrapped) and Field.of(layer.inner) is not None:
            return
        dataset = layer.inner


def reorderings_in(wrappers: Sequence[tuple[Any, AnyLayer | None]]) -> list[Sequence[Any]]:
    tables = [layer.indices for _, layer in wrappers if isinstance(layer, gluon_data.Reordered)]
    return [_SAMPLES, *tables] if wrappers and isinstance(wrappers[0][0], Alternatives) else tables


def _outer_layer(dataset: Any) -> AnyLayer | None:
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

"""Walk a dataset from the outside in, through the wrappers whose code is known."""

from __future__ import annotations

from typing import Any, Callable, Iterator, NamedTuple, Sequence, Union

from batchload.planning.declared import BatchTransformed, opened
from batchload.sources.arrays import Field
from batchload.sources.getitems import reads_batches
from batchload.stock import gluon_data


class Batched(NamedTuple):
    """`transform_batch`."""

    inner: Any
    function: Callable[..., Any]


AnyLayer = Union[gluon_data.Layer, Batched]


def layers(dataset: Any) -> Iterator[tuple[Any, AnyLayer | None]]:
    """Each dataset, with what it does to get an item, or None if that is unknown.

    The last one holds the samples. All before it are `Batched`, `Reordered`, `Mapped` or `Wrapped`.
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
    return [layer.indices for _, layer in wrappers if isinstance(layer, gluon_data.Reordered)]


def _outer_layer(dataset: Any) -> AnyLayer | None:
    if getattr(type(dataset), "__getitem__", None) is BatchTransformed.__getitem__:
        return Batched(*opened(dataset))
    return None if reads_batches(dataset) else gluon_data.outer_layer(dataset)

"""Look inside Gluon's datasets and samplers.

A class is recognised by the method that it inherits, never by its name: a subclass that overrides
`__getitem__` or `__iter__` is the user's own code.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple, Sequence, Union


class Reordered(NamedTuple):
    """`take`, `shard`, `sample` or `filter`: item i is `inner[indices[i]]`."""

    inner: Any
    indices: Sequence[Any]


class Mapped(NamedTuple):
    """`transform` or `transform_first`."""

    inner: Any
    function: Callable[..., Any]
    first_only: bool


class Zipped(NamedTuple):
    """Item i is the tuple of every field's item i, passed through `function` if there is one."""

    fields: Sequence[Any]
    function: Callable[..., Any] | None = None


class Wrapped(NamedTuple):
    """Item i is `inner[i]`."""

    inner: Any


Layer = Union[Reordered, Mapped, Zipped, Wrapped]


def outer_layer(dataset: Any) -> Layer | None:
    """What a stock dataset does to get an item, or None for any other object."""
    from mxnet.gluon.data import dataset as stock

    getter = getattr(type(dataset), "__getitem__", None)
    if getter in (stock._SampledDataset.__getitem__, stock._FilteredDataset.__getitem__):
        return Reordered(dataset._dataset, dataset._indices)
    if getter is stock._LazyTransformDataset.__getitem__:
        first_only = type(dataset._fn) is stock._TransformFirstClosure
        return Mapped(dataset._data, dataset._fn._fn if first_only else dataset._fn, first_only)
    if getter is stock.SimpleDataset.__getitem__:
        return Wrapped(dataset._data)
    if getter is stock.ArrayDataset.__getitem__:
        return Wrapped(dataset._data[0]) if len(dataset._data) == 1 else Zipped(dataset._data)
    if getter is stock._DownloadedDataset.__getitem__:
        return Zipped((dataset._data, dataset._label), dataset._transform)
    return None


@functools.lru_cache(maxsize=None)
def stock_loader() -> Any:
    """Gluon's own `DataLoader`. The first call comes before `install` can have replaced it."""
    from mxnet.gluon.data import dataloader

    return dataloader.DataLoader


def is_default_batchify(function: Any) -> bool:
    from mxnet.gluon.data import dataloader as stock

    names = ("default_batchify_fn", "default_mp_batchify_fn")
    return function is None or any(function is getattr(stock, name, None) for name in names)


class Batching:
    """Gluon's own `BatchSampler`, which stays the keeper of the samples that roll over."""

    def __init__(self, batch_sampler: Any) -> None:
        from mxnet.gluon.data import RandomSampler, SequentialSampler

        self._owner = batch_sampler
        self.sampler = sampler = batch_sampler._sampler
        self.batch_size: int = batch_sampler._batch_size
        self.last_batch: str = batch_sampler._last_batch
        iterate = getattr(type(sampler), "__iter__", None)
        self.shuffled_length: int | None = None
        self.in_order: range | None = None
        if iterate is RandomSampler.__iter__:
            self.shuffled_length = sampler._length
        elif iterate is SequentialSampler.__iter__:
            self.in_order = range(sampler._start, sampler._start + sampler._length)

    @classmethod
    def of(cls, batch_sampler: Any) -> Batching | None:
        from mxnet.gluon.data import BatchSampler

        is_stock = getattr(type(batch_sampler), "__iter__", None) is BatchSampler.__iter__
        return cls(batch_sampler) if is_stock else None

    @property
    def carried(self) -> list[Any]:
        return self._owner._prev

    @carried.setter
    def carried(self, indices: list[Any]) -> None:
        self._owner._prev = indices

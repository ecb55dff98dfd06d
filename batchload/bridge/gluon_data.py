"""Look inside Gluon's datasets and samplers.

A class is recognised by the method that it inherits, never by its name: a subclass that overrides
`__getitem__` or `__iter__` is the user's own code, and so is a method that was patched in.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple, Sequence, Union

from batchload.bridge.stock_code import is_stock, stock_method
from batchload.common.stored import stored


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

    getter = stock_method(dataset, "__getitem__")
    if getter in (stock._SampledDataset.__getitem__, stock._FilteredDataset.__getitem__):
        return Reordered(dataset._dataset, dataset._indices)
    if getter is stock._LazyTransformDataset.__getitem__:
        closure = stock._TransformFirstClosure
        first_only = type(dataset._fn) is closure and is_stock(closure, "__call__")
        return Mapped(dataset._data, dataset._fn._fn if first_only else dataset._fn, first_only)
    if getter is stock.SimpleDataset.__getitem__:
        return Wrapped(dataset._data)
    if getter is stock.ArrayDataset.__getitem__:
        return Wrapped(dataset._data[0]) if len(dataset._data) == 1 else Zipped(dataset._data)
    if getter is stock._DownloadedDataset.__getitem__:
        return Zipped((dataset._data, dataset._label), dataset._transform)
    return None


def is_transform_first(function: Any) -> bool:
    """Whether it is the wrapper that `transform_first` puts around a function, or its code."""
    from mxnet.gluon.data.dataset import _TransformFirstClosure as wrapper

    return type(function) is wrapper or function is wrapper.__call__


@functools.lru_cache(maxsize=None)
def stock_loader() -> Any:
    """Gluon's own `DataLoader`. The first call comes before `install` can have replaced it."""
    from mxnet.gluon.data import dataloader

    return dataloader.DataLoader


def default_batchify(has_workers: bool) -> Any:
    """What Gluon's loader would call, unless that is its own function for shared memory."""
    from mxnet.gluon.data import dataloader as stock

    is_patched = has_workers and not is_stock(stock, "default_mp_batchify_fn")
    return stock.default_mp_batchify_fn if is_patched else stock.default_batchify_fn


def is_default_batchify(function: Any) -> bool:
    from mxnet.gluon.data import dataloader as stock

    names = ("default_batchify_fn", "default_mp_batchify_fn")
    return function is None or any(
        function is getattr(stock, name, None) and is_stock(stock, name) for name in names
    )


@stored
class Batching:
    """Gluon's own `BatchSampler`, which stays the keeper of the samples that roll over."""

    def __init__(self, batch_sampler: Any) -> None:
        from mxnet.gluon.data import RandomSampler, SequentialSampler

        self._owner = batch_sampler
        self.sampler = sampler = batch_sampler._sampler
        self.batch_size: int = batch_sampler._batch_size
        self.last_batch: str = batch_sampler._last_batch
        iterate = stock_method(sampler, "__iter__")
        self.shuffled_length: int | None = None
        self.in_order: range | None = None
        if iterate is RandomSampler.__iter__:
            self.shuffled_length = sampler._length
        elif iterate is SequentialSampler.__iter__:
            self.in_order = range(sampler._start, sampler._start + sampler._length)

    @classmethod
    def of(cls, batch_sampler: Any) -> Batching | None:
        from mxnet.gluon.data import BatchSampler

        iterate = stock_method(batch_sampler, "__iter__")
        return cls(batch_sampler) if iterate is BatchSampler.__iter__ else None

    @property
    def carried(self) -> list[Any]:
        return self._owner._prev

    @carried.setter
    def carried(self, indices: list[Any]) -> None:
        self._owner._prev = indices

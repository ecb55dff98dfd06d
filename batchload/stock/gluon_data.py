"""Look inside Gluon's datasets, samplers and loader."""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple, Sequence, Union

from batchload.common.stored import stored
from batchload.stock.known import recognise
from batchload.stock.stock_code import is_stock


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
    name = recognise(dataset)
    if name in ("_SampledDataset", "_FilteredDataset"):
        return Reordered(dataset._dataset, dataset._indices)
    if name == "_LazyTransformDataset":
        first_only = recognise(dataset._fn) == "_TransformFirstClosure"
        return Mapped(dataset._data, dataset._fn._fn if first_only else dataset._fn, first_only)
    if name == "SimpleDataset":
        return Wrapped(dataset._data)
    if name == "ArrayDataset":
        return Wrapped(dataset._data[0]) if len(dataset._data) == 1 else Zipped(dataset._data)
    if name == "_DownloadedDataset":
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
    """The settings of Gluon's own `BatchSampler`. The samples that roll over stay stored in it."""

    def __init__(self, batch_sampler: Any) -> None:
        self._owner = batch_sampler
        self.sampler = sampler = batch_sampler._sampler
        self.batch_size: int = batch_sampler._batch_size
        self.last_batch: str = batch_sampler._last_batch
        name = recognise(sampler)
        self.shuffled_length: int | None = None
        self.in_order: range | None = None
        if name == "RandomSampler":
            self.shuffled_length = sampler._length
        elif name == "SequentialSampler":
            self.in_order = range(sampler._start, sampler._start + sampler._length)

    @classmethod
    def of(cls, batch_sampler: Any) -> Batching | None:
        return cls(batch_sampler) if recognise(batch_sampler) == "BatchSampler" else None

    @property
    def carried(self) -> list[Any]:
        return self._owner._prev

    @carried.setter
    def carried(self, indices: list[Any]) -> None:
        self._owner._prev = indices

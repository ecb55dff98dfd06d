"""Hand samples to the user's code. Each is the code's own, so no write can reach the dataset.

Large arrays are copied, and photos decoded, only when their turn comes.
"""

from __future__ import annotations

import collections
import itertools
import math
import operator
import warnings
from typing import Any, Callable, Iterable, Iterator

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.steps import collate, trees
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows

LARGE_BYTES = 1 << 16  # a smaller array is copied in about the time that one operation on it takes
_SLOW_BYTES = 1 << 20
_MXNETS = (ArrayLibrary.LEGACY, ArrayLibrary.MX_NP)
_IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None), *np.sctypeDict.values()})
_IMMUTABLE -= {np.void}  # a row of a structured array is a view of it
_SLOW_COPIES = (
    "batchload copies each sample of {:.0f} MB before your code gets it, so that no write can "
    "change the dataset. If your code only reads it, make the array read-only and it gets a view: "
    'array.flags.writeable = False, or mode="r" for a memory map'
)

MakeLazy = Callable[[Any, ArrayLibrary], Any]


class Handout:
    """Iterates over the samples of a batch.

    `check` takes an encoded image, raises if it is damaged, and returns it or its pixels.
    `make_lazy` makes an NDArray of such an image, or of an array that it does not copy. Arrays go
    through it only if they have at least `fewest_lazy_bytes`.
    """

    def __init__(
        self,
        batch: Batch,
        check: Callable[[Any], Any],
        make_lazy: MakeLazy | None,
        fewest_lazy_bytes: int = 0,
    ) -> None:
        self.has_large_copies = False  # which a view in the code's result would keep in memory
        self._batch, self._check, self._make_lazy = batch, check, make_lazy
        self._fewest_lazy_bytes = fewest_lazy_bytes

    def __iter__(self) -> Iterator[Any]:
        return iter(self._samples(self._batch.data))

    def _samples(self, tree: trees.Tree) -> Iterable[Any]:
        tree = trees.opened(tree) if self._batch.is_borrowed else tree
        if isinstance(tree, Column):
            return self._field(tree.undecoded())
        if isinstance(tree, dict):
            return (dict(zip(tree, row)) for row in self._samples(tuple(tree.values())))
        return zip(*map(self._samples, tree)) if tree else itertools.repeat((), len(self._batch))

    def _field(self, column: Column) -> Iterable[Any]:
        library = column.library
        if isinstance(column, Items):
            if column.stands_for_mxnet:
                return map(
                    self._ndarray, itertools.count(), column.values, itertools.repeat(library)
                )
            return self._listed(column) if self._batch.is_borrowed else column.values
        is_large = isinstance(column, Rows) and column.array[:1].nbytes >= LARGE_BYTES
        if is_large and isinstance(column, Rows) and column.indices is not None:
            if library is ArrayLibrary.NUMPY:
                return map(self._own, map(column.array.__getitem__, column.indices.tolist()))
            sources = list(map(_read_only(column.array).__getitem__, column.indices.tolist()))
            self.has_large_copies = True
        elif self._make_lazy and library in _MXNETS and self._has_lazy_rows(column):
            return map(self._make_lazy, _read_only(column.stacked()), itertools.repeat(library))
        else:
            return column.samples()
        return self._field(Items(sources, library))

    def _listed(self, column: Items) -> Iterable[Any]:
        """Copies of a list's items. Small NDArrays are much quicker to copy all at once."""
        if self._make_lazy and column.library in _MXNETS:
            stacked = collate.stack_alike(column.values, column.library, LARGE_BYTES - 1)
            if stacked is not None:
                return self._field(Delivered(stacked))
        return copies(column.values, self._own)

    def _ndarray(self, row: int, source: Any, library: ArrayLibrary) -> Any:
        if not isinstance(source, (np.ndarray, np.generic)):
            try:
                source = self._check(source) if self._make_lazy else source.decode()
            except OSError as error:
                return self._batch.fail(row, error, "decoding")
        return (self._make_lazy or arrays.copy_in)(source, library)

    def _own(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            if array.nbytes >= LARGE_BYTES and array.flags.writeable:
                self.has_large_copies = True
                if array.nbytes >= _SLOW_BYTES:
                    warnings.warn(_SLOW_COPIES.format(array.nbytes / 1e6), stacklevel=1)
            return _copy(array)
        if self._make_lazy and (library := arrays.library_of(array)) and arrays.on_host(array):
            values = arrays.view(array)
            if values.nbytes < self._fewest_lazy_bytes:
                return arrays.copy_in(values, library)
            source = values if values.nbytes >= LARGE_BYTES else values.copy()
            return self._make_lazy(_read_only(source), library)
        return array.copy()

    def _has_lazy_rows(self, column: Column) -> bool:
        if isinstance(column, Delivered) and arrays.on_host(column.value):
            array = column.value
        elif isinstance(column, Rows) and arrays.supports(column.array.dtype):
            array = column.array
        else:
            return False
        row_bytes = math.prod(array.shape[1:]) * np.dtype(array.dtype).itemsize
        return array.ndim > 1 and row_bytes >= self._fewest_lazy_bytes


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _copy(array: Any) -> Any:
    """A large array that is read-only already stays a view, as under Gluon."""
    if isinstance(array, np.ndarray):
        is_safe = array.nbytes >= LARGE_BYTES and not array.flags.writeable
        return array if is_safe else array.copy("K")
    return array.copy()


def copied(sample: Any, copy: Callable[[Any], Any] = _copy) -> Any:
    """With new containers and arrays. Other objects stay, since their state has to last."""
    cls = type(sample)
    if cls in _IMMUTABLE:
        return sample
    if cls is tuple or cls is list:
        is_flat = _IMMUTABLE.issuperset(map(type, sample))
        return sample[:] if is_flat else cls([copied(part, copy) for part in sample])
    if cls is np.ndarray and sample.dtype == object:
        own = np.empty_like(sample)
        for place, part in np.ndenumerate(sample):
            own[place] = copied(part, copy)
        return own
    if isinstance(sample, (np.ndarray, np.void)) or arrays.is_mxnet(sample):
        return copy(sample)
    if isinstance(sample, tuple) and hasattr(sample, "_make"):
        return sample._make(copied(list(sample), copy))
    if cls in (dict, collections.OrderedDict, collections.defaultdict):
        own = sample.copy()
        own.update(zip(sample, copied(list(sample.values()), copy)))
        return own
    return sample


def copies(values: list[Any], copy: Callable[[Any], Any] = _copy) -> Iterable[Any]:
    """`copied` for each value of a field. Numbers and lists of tokens take no Python call."""
    classes = set(map(type, values))
    if classes <= _IMMUTABLE:
        return values
    if classes == {list} and all(values):
        # Reading every token would cost more than Gluon's whole batch, and samples are alike.
        ends = itertools.chain.from_iterable(map(operator.itemgetter(0, -1), values))
        seen = itertools.chain(values[0], ends)
        if _IMMUTABLE.issuperset(map(type, seen)):
            return map(list.copy, values)
    return map(copied, values, itertools.repeat(copy))

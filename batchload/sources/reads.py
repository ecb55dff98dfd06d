"""The source of a traced `__getitem__`: each thing that it looks up, for a whole batch at once."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Hashable, NamedTuple, Sequence

import numpy as np
from mxnet.base import MXNetError

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.sampling.task import Indices
from batchload.sources.arrays import Field
from batchload.sources.base import Source, checked_rows
from batchload.steps import trees
from batchload.steps.base import ExplainRow
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items, Rows

# Indexing these, or computing with them, runs none of the user's code.
_INERT = frozenset({int, float, bool, str, bytes, list, tuple, dict, *np.sctypeDict.values()})
_INTEGERS = frozenset({int, *(np.dtype(code).type for code in "bhilqBHI")})


class Read(NamedTuple):
    """How a column comes from earlier ones. Column 0 holds the indices."""

    make: Callable[..., Column]
    given: tuple[int, ...]  # the columns that `make` takes
    form: Hashable  # which every batch must have; see `form_of`


class TracedSource(Source):
    """Gives the indices and a column for each read, or the indices alone if any read fails.

    The dataset's own code then gets the batch, since only it knows what such an index means.
    """

    def __init__(
        self, name: str, reorderings: Sequence[Sequence[Any]], reads: Sequence[Read]
    ) -> None:
        super().__init__(name, reorderings)
        self._reads = reads

    def read(self, indices: Indices, batch: Batch) -> trees.Tree:
        is_array = type(indices) is np.ndarray and indices.ndim == 1
        columns: list[Column] = [
            _in_numpy(np.asarray(indices)) if is_array else Items(list(indices))
        ]
        for make, given, form in self._reads:
            try:
                column = make(*[columns[at] for at in given])
                is_alike = form_of(column) == form
            except MXNetError:  # an operator's, which is raised only once
                raise
            except Exception:
                is_alike = False
            if not is_alike:
                return (columns[0],)
            columns.append(column)
        return tuple(columns)

    def direct_fields(self) -> dict[Hashable, Field]:
        rows = set()
        fields: dict[Hashable, Field] = {}
        for column, (make, given, _) in enumerate(self._reads, 1):
            if make is as_rows and given == (0,):
                rows.add((column,))
            elif type(make) is Lookup and given in rows and make.field and not make.axis:
                fields[column] = make.field
            else:
                return {}
        return fields

    def lines(self) -> list[ExplainRow]:
        held = {
            id(it.make.values): str(it.make) for it in self._reads if isinstance(it.make, Lookup)
        }
        return [ExplainRow(self.name, "batched read", ", ".join(held.values()))]


class Lookup:
    """`values[key]`, where the keys are what `as_rows` gives, or anything for a dict."""

    def __init__(self, values: Any, axis: int = 0) -> None:
        self.values, self.axis = values, axis
        self.field = Field(values) if type(values) is dict else Field.of(values)

    @property
    def is_possible(self) -> bool:
        return self.field is not None

    def __call__(self, keys: Column) -> Column:
        values, field = self.values, self.field
        if type(values) is dict:
            return mapped(values.__getitem__, (), (), keys)
        assert field is not None
        rows = keys.stacked()
        if self.axis or rows.ndim > 1:
            if not isinstance(values, np.ndarray) or values.dtype.kind in "OV":
                raise TypeError("only NumPy's arrays of numbers are read like this")
            return _in_numpy(np.moveaxis(np.asarray(values), self.axis, 0)[rows])
        return field.gather(checked_rows(rows, len(field)))

    def __str__(self) -> str:
        return "a dict" if type(self.values) is dict else str(self.field)


class SliceLookup(Lookup):
    """`values[start:stop]`, where that is equally long for all samples."""

    def __call__(self, *bounds: Column) -> Column:
        library, values = arrays.library_of(self.values), arrays.view(self.values)
        starts, stops = (bound.stacked() for bound in bounds)
        (length,) = set((stops - starts).tolist())
        if library is None or length < 1 or starts.min() < 0 or stops.max() > len(values):
            raise IndexError("a window is empty, or ends outside the array")
        shape = (len(values) - length + 1, length, *values.shape[1:])
        strides = (values.strides[0], *values.strides)
        return Rows(np.lib.stride_tricks.as_strided(values, shape, strides), starts, library)


def as_rows(keys: Column) -> Column:
    """Integers, or NumPy arrays of them, as int64."""
    if isinstance(keys, Items) and _INTEGERS.issuperset(map(type, keys.values)):
        return _in_numpy(np.array(keys.values, np.int64))
    in_numpy = keys.library is ArrayLibrary.NUMPY
    if in_numpy and isinstance(keys, Rows) and keys.array.dtype.type in _INTEGERS:
        return _in_numpy(keys.stacked().astype(np.int64, copy=False))
    raise TypeError("the keys are no integers")


def as_numpy(column: Column) -> Column:
    if isinstance(column, Items):  # their sizes may differ
        return Items([value.asnumpy() for value in column.values])
    return _in_numpy(column.stacked())


def mapped(
    function: Callable[..., Any], before: Sequence[Any], after: Sequence[Any], column: Column
) -> Column:
    """`function(*before, value, *after)` for each value. With a C function, no Python runs."""
    values = column.samples()
    if not _INERT.issuperset(map(type, values)):
        raise TypeError("the values are of a class with code of its own")
    repeat = itertools.repeat
    return Items(list(map(function, *map(repeat, before), values, *map(repeat, after))))


def require_comparison(
    answer: bool, compare: Callable[..., Any], limit: Any, rows: Column
) -> Column:
    """Require that `compare(index, limit)` is `answer` for every index."""
    if not np.all(compare(rows.stacked(), limit) == answer):
        raise IndexError("the indices take different branches")
    return rows


def form_of(column: Column) -> Hashable:
    """What the trace assumed of the samples: a tuple's length, a dict's keys, `list`, or None."""
    if not isinstance(column, Items):
        return None
    classes = set(map(type, column.values))
    if classes == {tuple}:
        (length,) = set(map(len, column.values))
        return length
    if classes == {dict}:
        (keys,) = set(map(tuple, column.values))
        return keys
    if any(issubclass(cls, (tuple, dict)) for cls in classes):
        raise TypeError("the samples are tuples or dicts of a class of their own")
    return list if classes == {list} else None


def _in_numpy(values: np.ndarray) -> Rows:
    return Rows(values, None, ArrayLibrary.NUMPY)

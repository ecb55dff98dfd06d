"""The base of the steps that read a dataset, and the checks of their indices."""

from __future__ import annotations

from typing import Any, Hashable, Sequence

import numpy as np

from batchload.common.errors import RowProblem
from batchload.sampling.task import Indices, as_array
from batchload.steps import trees
from batchload.steps.base import ExplainRow, Step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items

INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


class InnerIndices(Column):
    """As a batch's data: indices that have been through its source's reorderings already."""

    def __init__(self, indices: Indices) -> None:
        self.indices = indices


class Source(Step):
    """Reads the samples of a task, through its reorderings.

    Each is a table, as of `take`, `shard`, `sample` and `filter`, or a function of all indices.
    """

    label = "read"
    is_mxnet = False  # whether the dataset holds its first field as an MXNet array
    is_read_by_workers = False  # from a copy of their own

    @property
    def is_slow(self) -> bool:
        """Whether it is known to be worth threads, before anything is timed."""
        return False

    @property
    def is_current(self) -> bool:
        """Whether the dataset is still as it was when the plan was made."""
        return True

    @property
    def holds_objects(self) -> bool:
        """Whether samples may have state, which would be lost if they were sent to a worker."""
        return False

    def direct_fields(self) -> dict[Hashable, Any]:
        """By key, the `Field` of each column that is simply an array's rows at the indices.

        Empty unless every index that is in range for all of them gives a valid sample.
        """
        return {}

    def is_for_workers(self, are_forked: bool) -> bool:
        """Whether workers that run the next step should read the samples themselves."""
        return False

    def __init__(self, name: str, reorderings: Sequence[Sequence[Any]]) -> None:
        self.name = name
        self.reorderings = reorderings

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "reorderings": ()}  # a worker is sent the inner indices

    def run(self, batch: Batch) -> None:
        given, batch.data = batch.data, ()
        if not isinstance(given, InnerIndices):
            given = InnerIndices(self.inner_indices(batch.task.indices))
        batch.data = self.read(given.indices, batch)
        batch.is_borrowed = not isinstance(self, IndexSource)

    def read(self, indices: Indices, batch: Batch) -> trees.Tree:
        raise NotImplementedError

    def inner_indices(self, indices: Indices) -> Indices:
        return reordered(self.reorderings, indices)


class IndexSource(Source):
    """Hands the indices themselves on, to a step that calls the user's dataset with them."""

    def read(self, indices: Indices, batch: Batch) -> trees.Tree:
        return Items(list(indices))

    def lines(self) -> list[ExplainRow]:
        return []


def reordered(reorderings: Sequence[Any], indices: Indices) -> Any:
    for each in reorderings:
        indices = each(indices) if callable(each) else items_at(each, indices)
    return indices


def checked_rows(indices: Indices, length: int) -> np.ndarray:
    """The indices as int64 in [0, length). Every index passes here before it becomes an address."""
    if not isinstance(indices, (range, np.ndarray)) and not INTEGERS.issuperset(map(type, indices)):
        indices = [_integer(row, index) for row, index in enumerate(indices)]
    rows = indices if type(indices) is np.ndarray else as_array(indices)
    if rows.dtype is not _INT64 and rows.dtype.kind == "i":  # NumPy's default on Windows is int32
        rows = rows.astype(_INT64)
    # As unsigned numbers, negative ones are too large too. `argmax` is quicker than `max`.
    if rows.dtype == _INT64 and 0 <= rows.item(rows.view(_UINT64).argmax()) < length:
        return rows
    for row, index in enumerate(indices):
        if not -length <= int(index) < length:
            raise _out_of_range(row, index, length)
    return np.array([int(index) % length for index in indices], np.int64)


def items_at(values: Any, indices: Indices) -> list[Any]:
    """`values[index]` as Gluon asks for it, for indices such as pairs, slices and NDArrays."""
    keys = indices.tolist() if type(indices) is np.ndarray else indices
    try:
        return [values[key] for key in keys]
    except Exception:
        items = []  # start again, to convert the index or to name its sample
    for row, index in enumerate(indices):
        try:
            items.append(values[index])
        except Exception as error:  # a list, for one, takes an NDArray only as the number in it
            number = _integer(row, index, f", which the dataset cannot take ({error})")
            if not -len(values) <= number < len(values):
                raise _out_of_range(row, number, len(values)) from None
            items.append(values[number])
    return items


def _out_of_range(row: int, index: Any, length: int) -> RowProblem:
    text = f"is out of range: index {index} in a dataset of {length}; check the sampler"
    return RowProblem(row, text, IndexError)


def _integer(row: int, index: Any, trouble: str = "") -> int:
    if isinstance(index, (int, np.integer)):
        return int(index)
    value = index.asnumpy() if hasattr(index, "asnumpy") else np.asarray(index)
    is_whole = value.dtype.kind in "iu" or (value.dtype.kind == "f" and hasattr(index, "asnumpy"))
    if value.size != 1 or not is_whole:
        text = f"has an index of type {type(index).__name__}{trouble}"
        raise RowProblem(row, text + "; the sampler must yield single integers for it", TypeError)
    return int(value.item())

"""Read a batch whose samples come from several datasets."""

from __future__ import annotations

import collections
import contextlib
from typing import Any, Hashable, Iterator, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import RowProblem
from batchload.sampling.task import Indices
from batchload.sources.arrays import ArraySource, Field
from batchload.sources.base import InnerIndices, Source, checked_rows
from batchload.steps import trees
from batchload.steps.base import ExplainRow, NotPlanned, run_step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows, row_layout
from batchload.steps.guards import Guards
from batchload.steps.kernel_pass import Unwritten


class Pick(NamedTuple):
    """These `rows` of a batch are those `indices` of the dataset."""

    dataset: Any
    rows: np.ndarray
    indices: Indices


class Joined:
    """What is left of a concatenation without the transforms that its datasets have in common."""

    def __init__(self, name: str, datasets: Sequence[Any]) -> None:
        self.name, self._parts = name, datasets
        self.__name__ = f"{name}.__getitem__"
        self._numbers = {id(dataset): number for number, dataset in enumerate(datasets)}

    @property
    def datasets(self) -> Sequence[Any]:
        return self._parts

    def __call__(self, index: tuple[int, Any]) -> Any:
        """For one of `pairs`."""
        return self._parts[index[0]][index[1]]

    def pairs(self, picks: Sequence[Pick]) -> Indices:
        pairs = [[(self._number(it), index) for index in it.indices] for it in picks]
        return in_order([pick.rows for pick in picks], pairs)

    def numbered(self, starts: Sequence[int], picks: Sequence[Pick]) -> Indices:
        """As indices into all datasets, one after the other."""
        numbers = []
        for pick in picks:
            start, end = starts[(number := self._number(pick))], starts[number + 1]
            with as_written_if_refused():
                numbers.append(start + checked_rows(pick.indices, end - start))
        return in_order([pick.rows for pick in picks], numbers)

    def _number(self, pick: Pick) -> int:
        return self._numbers[id(pick.dataset)]


def in_order(rows: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
    """Merge lists or arrays, whose entries belong in those rows."""
    if len(values) == 1:
        return values[0]
    order = np.concatenate(rows).argsort()
    if all(type(each) is np.ndarray and each.dtype == values[0].dtype for each in values):
        return np.concatenate(values)[order]
    joined = [value for each in values for value in each]
    return [joined[at] for at in order.tolist()]


@contextlib.contextmanager
def as_written_if_refused() -> Iterator[None]:
    """For a bad index of a `Pick`, whose row is not that of the batch."""
    try:
        yield
    except RowProblem:
        raise NotPlanned from None


class JoinedField:
    """One field of several datasets of arrays, by their ids. For a plan that is bound."""

    def __init__(self, fields: dict[int, Field]) -> None:
        self._fields = fields
        columns = [field.gather(np.arange(0)) for field in fields.values()]
        rows = {key: it for key, it in zip(fields, columns) if isinstance(it, Rows)}
        self._layouts: Any = {key: row_layout(it.array) for key, it in rows.items()}
        forms = {
            (it.library, it.array.shape[1:], it.array.dtype) if isinstance(it, Rows) else None
            for it in columns
        }
        self.is_alike = len(forms) == 1 and all(self._layouts.values())

    def __len__(self) -> int:
        return min(map(len, self._fields.values()))

    def is_batched(self) -> bool:
        return all(field.is_batched() for field in self._fields.values())

    def watch(self, guards: Guards) -> int:
        for field in self._fields.values():
            if field.watch(guards):  # an NDArray, which an operator may be writing or may move
                guards.equal(arrays.ready_address, field.held)
        return 0

    def gather(self, picks: Sequence[Pick]) -> Column:
        """For lists."""
        values = [self._fields[id(it.dataset)].gather(it.indices).samples() for it in picks]  # type: ignore[arg-type]
        return Items(in_order([pick.rows for pick in picks], values))


class RowAddresses:
    """Where the picked samples lie, in each of some `JoinedField`s of arrays."""

    def __init__(self, fields: Sequence[JoinedField]) -> None:
        self._numbers = {key: number for number, key in enumerate(fields[0]._fields)}
        layouts = np.array([list(field._layouts.values()) for field in fields], np.int64)
        self._bases, self._strides = layouts[..., 0].copy(), layouts[..., 1].copy()
        lengths = [list(map(len, field._fields.values())) for field in fields]
        self._lengths = np.array(lengths, np.uint64).min(axis=0)

    def __call__(self, picks: Sequence[Pick], count: int) -> np.ndarray | None:
        """A row for each field. None if an index is negative or too large."""
        numbers, inner = np.empty(count, np.int64), np.empty(count, np.int64)
        for dataset, rows, indices in picks:
            numbers[rows], inner[rows] = self._numbers[id(dataset)], indices
        if np.count_nonzero(inner.view(np.uint64) >= self._lengths[numbers]):
            return None
        return self._bases.take(numbers, 1) + self._strides.take(numbers, 1) * inner


class JoinedSource(Source):
    """Each dataset's own steps, the first of which is its source, make its rows of the batch.

    The last of the `reorderings` gives a list of `Pick`s in the place of indices.
    """

    def __init__(
        self, joined: Joined, reorderings: Sequence[Any], steps: Sequence[Sequence[Any]]
    ) -> None:
        super().__init__(joined.name, reorderings)
        self._steps = {id(dataset): own for dataset, own in zip(joined.datasets, steps)}
        self.is_mxnet = steps[0][0].is_mxnet

    @property
    def is_slow(self) -> bool:
        return any(own[0].is_slow for own in self._steps.values())

    def direct_fields(self) -> dict[Hashable, Any]:
        parts = {}
        for number, (source, *others) in self._steps.items():
            if others or type(source) is not ArraySource or source.reorderings:
                return {}
            parts[number] = source.direct_fields()
        if len(set(map(len, parts.values()))) > 1:
            return {}
        fields = {
            key: JoinedField({number: own[key] for number, own in parts.items()})
            for key in source.direct_fields()
        }
        return fields if all(field.is_alike for field in fields.values()) else {}

    def read(self, indices: Any, batch: Batch) -> trees.Tree:
        parts, rows = [], []
        for pick in indices:
            part = self._part(pick, batch)
            if len(part):
                parts.append(part)
                rows.append(pick.rows)
            if 0 < len(part) < len(pick.rows):  # some were skipped
                rows[-1] = pick.rows[np.isin(part.ordered.positions, part.task.positions)]
        batch.origins = collections.ChainMap(*[part.origins for part in parts])  # type: ignore[arg-type]
        batch.settled = {key: given for part in parts for key, given in part.settled.items()}
        batch.drop_failed()
        return _merged(rows, [part.data for part in parts]) if parts else ()

    def lines(self) -> list[ExplainRow]:
        rows = [row for own in self._steps.values() for step in own for row in step.lines()]
        inner = [row._replace(step=f"  {row.step}") for row in dict.fromkeys(rows)]
        return [ExplainRow(self.name, "batched", f"joins {len(self._steps)} datasets"), *inner]

    def _part(self, pick: Pick, batch: Batch) -> Batch:
        steps = self._steps[id(pick.dataset)]
        part = Batch(batch.task.select(pick.rows.tolist()), (), batch.runner)
        part.failures = batch.failures
        with as_written_if_refused():
            part.data = InnerIndices(steps[0].inner_indices(pick.indices))
        for step in steps:
            part.is_part = step is steps[-1]
            if len(part):
                run_step(step, part)
        return part


def _merged(rows: Sequence[np.ndarray], parts: Sequence[Any]) -> trees.Tree:
    first = parts[0]
    if all(type(part) is tuple and len(part) == len(first) for part in parts):
        return tuple(_merged(rows, fields) for fields in zip(*parts))
    if all(type(part) is Unwritten for part in parts):
        forms = {(*map(int, it.program.shape), it.program.dtype, it.library) for it in parts}
        if len(forms) == 1:
            return _written_together(rows, parts)
    parts = [trees.map_columns(part, _written) for part in parts]
    first = parts[0]
    if len(parts) == 1:
        return first
    if all(isinstance(part, Column) for part in parts):
        if all(type(part) in (Rows, Delivered) and part.library is first.library for part in parts):
            stacks = [part.stacked() for part in parts]
            if len({(stack.shape[1:], stack.dtype) for stack in stacks}) == 1:
                return Rows(np.concatenate(stacks), np.concatenate(rows).argsort(), first.library)
        if all(map(_stands_for_mxnet, parts)):  # which is quicker than an NDArray for each sample
            return Items(in_order(rows, [part.unstacked() for part in parts]), first.library)
    return Items(in_order(rows, [trees.samples(part, len(at)) for part, at in zip(parts, rows)]))


def _written_together(rows: Sequence[np.ndarray], parts: Sequence[Unwritten]) -> Column:
    program, library = parts[0].program, parts[0].library
    places = np.concatenate(rows).argsort().argsort().tolist()  # skipped rows leave no gaps
    whole, address = arrays.allocate(
        (len(places), *map(int, program.shape)), program.dtype, library
    )
    for part in parts:
        part.program.scatter(part.source, address, places[: len(part)])
        del places[: len(part)]
    return Rows(whole, None, library) if library is ArrayLibrary.NUMPY else Delivered(whole)


def _written(column: Column) -> Column:
    return column.written() if isinstance(column, Unwritten) else column


def _stands_for_mxnet(column: Column) -> bool:
    if isinstance(column, Items):
        return column.stands_for_mxnet
    return column.library is not ArrayLibrary.NUMPY and column.stacked().ndim > 1

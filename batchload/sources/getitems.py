"""Datasets of the user's that read a whole batch: `__getitems__(indices)`."""

from __future__ import annotations

import copy
import dis
from typing import Any

import numpy as np

from batchload.bridge import arrays
from batchload.common.naming import location_of, name_of
from batchload.steps import trees
from batchload.steps.base import ExplainRow, Runs, Step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows
from batchload.steps.user_code import call_on_batch, identity


def reads_batches(dataset: object) -> bool:
    """Whether it has `__getitems__`, and no subclass has since given it a new `__getitem__`."""
    for cls in type(dataset).__mro__:
        if "__getitems__" in vars(cls):
            return vars(cls)["__getitems__"] is not None
        if "__getitem__" in vars(cls):
            break
    return False


class GetItemsStep(Step):
    """Takes the fields of the batch (an array, or a tuple or dict of them) or a list of samples."""

    runs = Runs.IN_WORKER
    stream = -1  # as for `__getitem__`: before the first transform

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.signature = identity(dataset.__getitems__)
        self.label = name_of(dataset.__getitems__)
        self._gave_samples = False

    def run(self, batch: Batch) -> None:
        indices = [
            int(index) if isinstance(index, np.integer) else index for index in batch.samples()
        ]
        try:
            result = call_on_batch(self.dataset.__getitems__, batch, indices)
        except Exception:
            if batch.failures is None or not self._drop_bad_samples(batch, indices):
                raise
            if len(batch):
                self.run(batch)
            return
        if isinstance(result, list) and _is_ambiguous(result, len(indices)):
            result = copy.deepcopy(result)  # the next call may fill the same buffer
            are_samples = self._length_follows_indices(batch, indices)
        else:
            are_samples = isinstance(result, list) and not _are_fields(result, len(indices))
        if are_samples:
            batch.data, self._gave_samples = Items(result), True
        else:
            fields = tuple(result) if isinstance(result, list) else result
            batch.data = trees.map_columns(fields, self._column)  # an inner list is one field
        for column in trees.leaves(batch.data):
            if len(column) != len(batch):
                raise ValueError(
                    f"{self.label} returned {len(column)} rows for {len(batch)} indices "
                    f"({batch.names()}); every field needs a row for each index"
                )

    def lines(self) -> list[ExplainRow]:
        function = self.dataset.__getitems__
        row = ExplainRow(self.label, "one call a batch", location_of(function))
        if not self._gave_samples and not _may_loop_over_samples(function):
            return [row]
        note = f"{row.note}: {'returns a list of samples' if self._gave_samples else 'has a loop'}"
        return [row._replace(note=note, is_batched=False, function=function)]

    def _drop_bad_samples(self, batch: Batch, indices: list[Any]) -> bool:
        for row, index in enumerate(indices):
            try:
                self.dataset.__getitems__([index])
            except Exception as error:
                batch.fail(row, error, self.label)
        batch.drop_failed()
        return len(batch) < len(indices)

    def _length_follows_indices(self, batch: Batch, indices: list[Any]) -> bool:
        """Ask for another number of samples: a list of fields keeps its length."""
        if len(indices) > 1:
            return len(call_on_batch(self.dataset.__getitems__, batch, indices[:1])) == 1
        try:  # a store may refuse a repeated index, as HDF5 does, or give its sample once
            twice = self.dataset.__getitems__(indices * 2)
        except Exception:
            return True
        return list(map(_row_count, twice)) != [2]

    def _column(self, value: Any) -> Column:
        if isinstance(value, list):
            return Items(list(value))
        library = arrays.library_of(value)
        if library is None and arrays.is_mxnet(value):  # sparse
            return Delivered(value.copy())
        if library is None or not value.ndim:
            raise TypeError(
                f"{self.label} returned {type(value).__name__}; it must return an array, a tuple "
                "or dict of arrays, or a list of samples"
            )
        # Copied, since it may be a view of the dataset or a buffer that is filled again.
        values = np.array(arrays.view(value))
        return Items(list(values)) if values.dtype == object else Rows(values, None, library)


def _may_loop_over_samples(function: Any) -> bool:
    """A loop over an attribute or a tuple, such as `self.arrays`, is taken to be over fields."""
    code = getattr(function, "__code__", None)
    steps = list(dis.get_instructions(code)) if code else []
    return any(
        step.opname == "GET_ITER" and before.opname not in ("LOAD_ATTR", "BUILD_TUPLE")
        for before, step in zip(steps, steps[1:])
    ) or any(step.opname == "LOAD_GLOBAL" and step.argval == "map" for step in steps)


def _are_fields(result: list[Any], count: int) -> bool:
    """Whether the list can be the fields of a batch of `count` samples."""
    is_square = all(_row_count(item) == count for item in result)
    return any(map(arrays.library_of, result)) and (len(result) != count or is_square)


def _is_ambiguous(result: list[Any], count: int) -> bool:
    """Whether it can be either the fields or the samples."""
    if len(result) != count or not _are_fields(result, count):
        return False
    return len({getattr(item, "ndim", None) for item in result}) == 1


def _row_count(item: Any) -> int | None:
    return len(item) if isinstance(item, list) else next(iter(getattr(item, "shape", ())), None)

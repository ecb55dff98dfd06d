"""Call the user's code on a whole batch, and name it in errors and in `explain()`."""

from __future__ import annotations

import re
from inspect import ismethod
from typing import Any, Callable, Hashable

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.sample_list import SampleList
from batchload.common.errors import RowProblem, with_origin
from batchload.common.naming import location_of, name_of
from batchload.steps import trees
from batchload.steps.base import PER_SAMPLE, ExplainRow, Runs, Step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows
from batchload.steps.selection import Arity, Selection


class FunctionStep(Step):
    """A function or Block of the user's, on whole batches of MXNet arrays."""

    runs = Runs.IN_CALLER

    def __init__(self, function: Callable[..., Any], stream: int, selection: Selection) -> None:
        self.function = function
        self.stream = stream
        self.selection = selection
        self.label = name_of(function)
        self._arity = Arity.of(function)

    def run(self, batch: Batch) -> None:
        tree = batch.split()
        fields = trees.fields(tree)
        takes_all = self.takes_all(fields)
        keys = list(fields) if takes_all else self.selection.chosen(list(fields))
        library = arrays.current_library()
        arguments = [trees.deliver(fields[key], library) for key in keys]
        result = call_on_batch(self.function, batch, *arguments)
        made = trees.from_batch(result, self._column)
        if takes_all:
            if isinstance(tree, dict) and isinstance(made, tuple) and len(made) == len(tree):
                made = dict(zip(tree, made))
            batch.data = made
        else:
            batch.data = trees.with_fields(tree, {**fields, **self._replacements(keys, made)})
        settle_length(batch, self.label)

    def lines(self) -> list[ExplainRow]:
        return [
            ExplainRow(self.label, "batched, in the calling thread", location_of(self.function))
        ]

    def takes_all(self, fields: dict[Hashable, trees.Tree]) -> bool:
        return self.selection.takes_all or (
            not self.selection.fields and self._arity.takes_all(self.function, len(fields))
        )

    def _replacements(self, keys: list[Hashable], made: trees.Tree) -> dict[Hashable, trees.Tree]:
        if len(keys) == 1:
            return {keys[0]: made}
        if not isinstance(made, tuple) or len(made) != len(keys):
            raise ValueError(
                f"{self.label} got {len(keys)} fields and returned {len(trees.fields(made))}; "
                'return one for each, or pass fields="all" to replace them all'
            )
        return dict(zip(keys, made))

    def _column(self, value: Any) -> Column:
        if isinstance(value, list):
            return Delivered(value) if isinstance(value, SampleList) else Items(value)
        if not (isinstance(value, np.ndarray) or arrays.is_mxnet(value)) or value.ndim == 0:
            what = "a scalar" if hasattr(value, "ndim") else type(value).__name__
            raise TypeError(
                f"{self.label} returned {what}; a batch function returns arrays with a row for "
                "each sample"
            )
        if isinstance(value, np.ndarray):
            try:  # copied now, since the function may fill the same array for the next batch
                value = Rows(value, None, arrays.ArrayLibrary.NUMPY).deliver(
                    arrays.current_library()
                )
            except RowProblem as problem:
                raise TypeError(f"the result of {self.label} {problem.text}") from None
        return Items(value) if isinstance(value, list) else Delivered(value)


def call_on_batch(
    function: Callable[..., Any], batch: Batch, *arguments: Any, culprit: Any = None
) -> Any:
    try:
        return function(*arguments)
    except RowProblem:  # which knows its sample better
        raise
    except Exception as error:
        failure = with_origin(
            error, f"in {name_of(function if culprit is None else culprit)}, on {batch.names()}"
        )
    raise failure


def settle_length(batch: Batch, culprit: str) -> None:
    """Check that the fields agree on the number of samples, which a batch function may change."""
    lengths = [len(column) for column in trees.leaves(batch.data) if column.has_rows]
    if len(set(lengths)) > 1:
        raise ValueError(
            f"after {culprit}, the fields of a batch of {len(batch)} samples have different "
            f"lengths: {', '.join(map(str, lengths))}; keep axis 0 for the samples"
        )
    if lengths and lengths[0] != len(batch):
        batch.task = batch.task.resized(lengths[0])


def per_sample_line(function: Callable[..., Any], reason: str) -> ExplainRow:
    location = location_of(function)
    has_own = not location or re.search(r":\d+: ", reason)
    note = reason if has_own else f"{location}: {reason}"
    return ExplainRow(name_of(function), PER_SAMPLE, note, False, function)


def identity(function: Callable[..., Any]) -> Hashable:
    """Equal for one and the same code, as long as that is alive. A bound method is made anew."""
    return (id(function.__self__), id(function.__func__)) if ismethod(function) else id(function)

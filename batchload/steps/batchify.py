"""The step for `batchify_fn`, and the base of our own functions, which read columns as they are."""

from __future__ import annotations

import sys
from typing import Any, Callable, Hashable, Iterable, Mapping

from batchload.bridge import patches
from batchload.common.errors import RowProblem
from batchload.common.naming import name_of
from batchload.common.stored import stored
from batchload.steps import stock_batchify, trees
from batchload.steps.base import ExplainRow, Runs, Step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items
from batchload.steps.samples import copies
from batchload.steps.user_code import call_on_batch, identity, per_sample_line
from batchload.stock.known import batchify_settings

Function = Callable[[Any], Any]

_ONE_BY_ONE = "takes its samples one by one; if it only stacks or pads, use batchload.batchify"
_RUNS_FIRST = (
    "The batchify_fn runs before transform_batch, so leave it out if that does the resizing"
)


@stored
class Batchify:
    _members: Mapping[Any, Function] = {}

    def __call__(self, samples: Iterable[Any]) -> Any:
        """Join the samples into a batch."""
        samples = list(samples)
        if not samples:
            raise ValueError(f"{type(self).__name__} needs at least one sample")
        try:
            return self._join(Items(samples), len(samples))
        except RowProblem as problem:
            raise problem.error_type(f"sample {problem.row} of the batch {problem.text}") from None

    def _join(self, tree: trees.Tree, count: int) -> Any:
        raise NotImplementedError

    def _join_field(self, key: Hashable, tree: trees.Tree, count: int) -> Any:
        return _join_field(self._members, key, tree, count)


class BatchifyStep(Step):
    """The user's `batchify_fn`, on the list of samples."""

    stream = -2  # it is no part of the dataset, and must not move the streams of what is

    def __init__(self, function: Function, is_last: bool) -> None:
        self.function = function
        self.is_last = is_last
        self.runs = Runs.ANYWHERE if _is_built_in(function) else Runs.IN_WORKER
        self.label = name_of(function)
        self._is_plain = not _is_known(function)
        self.signature = identity(function), is_last

    def run(self, batch: Batch) -> None:
        if batch.is_borrowed and self.runs is Runs.IN_WORKER:
            batch.data = trees.map_columns(trees.opened(batch.data), _own)
        if self._is_plain:
            result = patches.closing_scopes(self._call_as_written, batch)
        else:
            result = self._join_good_samples(batch)
            if not len(batch):
                return
        if self.is_last:
            batch.data, batch.result = (), result
        else:
            batch.data = trees.from_batch(result)
            batch.container = type(result) if isinstance(result, tuple) else list

    def lines(self) -> list[ExplainRow]:
        if self.runs is Runs.ANYWHERE:
            return [ExplainRow(self.label, "batched", "writes each sample once, into the result")]
        return [per_sample_line(self.function, _ONE_BY_ONE)]

    def _call_as_written(self, batch: Batch) -> Any:
        if "mxnet" in sys.modules:  # a worker loads it only if the user's code has
            from batchload.bridge import interception

            interception.speed_up_array(patches.Scope())
        return call_on_batch(self.function, batch, batch.samples())

    def _join_good_samples(self, batch: Batch) -> Any:
        count = len(batch)
        while len(batch):
            arguments = self.function, batch.data, len(batch)
            try:
                return call_on_batch(_join, batch, *arguments, culprit=self.function)
            except RowProblem as problem:
                # Where most samples do not fit, it is the function that does not.
                if batch.failures is None or (count > 1 and 2 * (len(batch) - 1) < count):
                    if self.is_last:
                        raise
                    text = f"{problem.text}. {_RUNS_FIRST}"
                    raise RowProblem(problem.row, text, problem.error_type) from None
                error = problem.error_type(f"{batch.name(problem.row)} {problem.text}")
                batch.fail(problem.row, error, self.label)
                batch.drop_failed()
        return None


def _is_known(function: Any) -> bool:
    return isinstance(function, Batchify) or batchify_settings(function) is not None


def _own(column: Column) -> Column:
    """Copy the samples, so that the user's function cannot write to the dataset."""
    is_borrowed = isinstance(column, Items) and not column.stands_for_mxnet
    return Items(list(copies(column.samples()))) if is_borrowed else column


def _is_built_in(function: Any) -> bool:
    """Whether `function` and all its members are exactly our classes, or recognised ones."""
    if found := batchify_settings(function):
        name, settings = found
        return not name.endswith(".Tuple") or all(map(_is_built_in, settings[0]))
    is_ours = isinstance(function, Batchify) and type(function).__module__ == "batchload.batchify"
    return is_ours and all(map(_is_built_in, function._members.values()))


def _join(function: Function, tree: trees.Tree, count: int) -> Any:
    if isinstance(function, Batchify) and type(function).__call__ is Batchify.__call__:
        return function._join(tree, count)
    found = batchify_settings(function)
    if found is None:
        return function(trees.samples(tree, count))
    name, settings = found
    if not name.endswith(".Tuple"):
        return stock_batchify.joined(function, name, settings, tree, count)
    members, fields = settings[0], trees.opened(tree)
    if not isinstance(fields, tuple) or len(fields) != len(members):
        return function(trees.samples(tree, count))
    return tuple(_join_field(members, at, field, count) for at, field in enumerate(fields))


def _join_field(members: Any, key: Hashable, tree: trees.Tree, count: int) -> Any:
    try:
        return _join(members[key], tree, count)
    except RowProblem as problem:
        raise problem.in_field(key) from None

"""The structure of a batch: columns, nested in tuples and dicts as the samples' fields are."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Dict, Hashable, Iterable, Tuple, TypeVar, Union

from batchload.bridge.arrays import ArrayLibrary
from batchload.bridge.sample_list import SampleList, batch_fields
from batchload.common import nesting
from batchload.common.errors import RowProblem
from batchload.graph.expr import Outputs
from batchload.steps.collate import require_same
from batchload.steps.columns import Column, Delivered, Items, Rows

Tree = Union[Column, Tuple["Tree", ...], Dict[Hashable, "Tree"]]
_Nested = TypeVar("_Nested", Tree, Outputs)  # a graph's outputs nest as a batch's columns do

_SPLIT = frozenset({Rows, Delivered})  # columns that never hold whole samples

leaves = nesting.leaves  # the columns of a tree, or the values of a sample
map_columns: Callable[[Any, Callable[[Any], Any]], Tree] = nesting.map_leaves


def split(tree: Tree) -> Tree:
    """Take samples that are still whole tuples or dicts apart into their fields."""
    if isinstance(tree, tuple):
        return tree if _SPLIT.issuperset(map(type, tree)) else tuple(map(split, tree))
    if isinstance(tree, dict):
        return {key: split(branch) for key, branch in tree.items()}
    if not isinstance(tree, Items):
        return tree
    samples, types = tree.values, set(map(type, tree.values))
    if not any(issubclass(cls, (tuple, dict)) for cls in types):
        return tree
    if types != {tuple} or len(set(map(len, samples))) > 1:
        require_same(
            list(map(_structure, samples)),
            "has {}, but the batch has {}; every sample needs the same fields",
        )
    if isinstance(samples[0], tuple):
        return tuple(split(Items(list(field))) for field in zip(*samples))
    return {key: split(Items([sample[key] for sample in samples])) for key in samples[0]}


def opened(tree: Tree) -> Tree:
    """Like `split`, but one level deep and only where `samples` gives the same samples back."""
    if not isinstance(tree, Items) or not tree.values:
        return tree
    values, types = tree.values, set(map(type, tree.values))
    if types == {tuple} and len(set(map(len, values))) == 1 and values[0]:
        return tuple(Items(list(field)) for field in zip(*values))
    if types == {dict} and len(set(map(tuple, values))) == 1 and values[0]:
        return {key: Items([sample[key] for sample in values]) for key in values[0]}
    return tree


def samples(tree: Tree, count: int) -> list[Any]:
    """Join the fields into samples again."""
    if isinstance(tree, Column):
        return tree.samples()
    branches = tree.values() if isinstance(tree, dict) else tree
    fields = [samples(branch, count) for branch in branches]
    joined = zip(*fields) if fields else itertools.repeat((), count)
    return [dict(zip(tree, row)) for row in joined] if isinstance(tree, dict) else list(joined)


def deliver(tree: Tree, library: ArrayLibrary) -> Any:
    """Collate a split tree as Gluon does, with lists in the place of tuples."""
    if not isinstance(tree, (tuple, dict)):
        return tree.deliver(library)
    delivered = {}
    for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
        try:
            delivered[key] = deliver(branch, library)
        except RowProblem as problem:
            raise problem.in_field(key) from None
    return delivered if isinstance(tree, dict) else list(delivered.values())


def contained(fields: Any, container: Any) -> Any:
    """Delivered fields in the class of tuple that a `batchify_fn` chose, if they still fit it."""
    if not isinstance(fields, list):
        return fields
    fits_names = hasattr(container, "_fields") and len(container._fields) == len(fields)
    return container(*fields) if fits_names else tuple(fields)


def from_batch(value: Any, leaf: Callable[[Any], Column] = Delivered) -> Tree:
    """The tree of a batch that the user's code made."""
    return nesting.map_leaves(value, leaf, _fields_in)


def fields(tree: _Nested) -> dict[Hashable, _Nested]:
    """The top level of a split tree, by position or key. A bare column is field 0."""
    if isinstance(tree, dict):
        return dict(tree)
    return dict(enumerate(tree)) if isinstance(tree, tuple) else {0: tree}


def with_fields(tree: Tree | Outputs, new_fields: dict[Hashable, _Nested]) -> _Nested:
    """The inverse of `fields`."""
    if isinstance(tree, dict):
        return new_fields
    return tuple(new_fields.values()) if isinstance(tree, tuple) else new_fields[0]


def _fields_in(value: Any) -> Iterable[Any] | None:
    is_list = isinstance(value, list) and not isinstance(value, SampleList)
    if is_list and any(isinstance(item, (tuple, dict)) for item in value):  # as `zip` gives them
        return value
    return batch_fields(value)


def _structure(sample: Any) -> str:
    if isinstance(sample, dict):
        return f"the keys {', '.join(sorted(map(repr, sample)))}"
    return f"{len(sample)} fields" if isinstance(sample, tuple) else "a single value"

"""The structure of a batch: columns, nested in tuples and dicts as the samples' fields are."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Dict, Hashable, Iterator, Tuple, TypeVar, Union

from batchload.bridge.arrays import ArrayLibrary
from batchload.bridge.sample_list import SampleList, holds_arrays
from batchload.common.errors import RowProblem
from batchload.graph.expr import Outputs
from batchload.steps.collate import require_same
from batchload.steps.columns import Column, Delivered, Items, Rows

Tree = Union[Column, Tuple["Tree", ...], Dict[Hashable, "Tree"]]
_Nested = TypeVar("_Nested", Tree, Outputs)  # a graph's outputs nest as a batch's columns do

_SPLIT = frozenset({Rows, Delivered})  # columns that never hold whole samples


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
    """A split tree as Gluon delivers it, with lists in the place of tuples."""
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
    if isinstance(value, dict):
        return {key: from_batch(field, leaf) for key, field in value.items()}
    if isinstance(value, tuple) or (isinstance(value, list) and _holds_fields(value)):
        return tuple(from_batch(field, leaf) for field in value)
    return leaf(value)


def map_columns(tree: Tree | Outputs, change: Callable[[Any], Any]) -> Tree:
    if isinstance(tree, tuple):
        return tuple(map_columns(branch, change) for branch in tree)
    if isinstance(tree, dict):
        return {key: map_columns(branch, change) for key, branch in tree.items()}
    return change(tree)


def leaves(tree: object) -> Iterator[Any]:
    """The columns of a tree, or the values of a sample."""
    if isinstance(tree, (tuple, dict)):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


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


def _holds_fields(values: list[Any]) -> bool:
    is_nested = any(isinstance(value, (tuple, dict)) for value in values)  # as `zip` gives them
    return not isinstance(values, SampleList) and (is_nested or holds_arrays(values))


def _structure(sample: Any) -> str:
    if isinstance(sample, dict):
        return f"the keys {', '.join(sorted(map(repr, sample)))}"
    return f"{len(sample)} fields" if isinstance(sample, tuple) else "a single value"

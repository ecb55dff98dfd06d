"""Functions for ``batchify_fn=``, which join a list of samples into a batch.

They are named as in GluonNLP and GluonCV, and work under Gluon's loader too. Arrays come out on
``cpu(0)``, as ``mx.np`` arrays in NumPy mode, and are written in place.
"""

from __future__ import annotations

from typing import Any, Hashable, Mapping, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.sample_list import SampleList
from batchload.common.arguments import Arguments
from batchload.common.errors import RowProblem
from batchload.sampling.buckets import BucketSampler
from batchload.steps import trees
from batchload.steps.batchify import Batchify, Function
from batchload.steps.collate import all_numeric, padded, stack
from batchload.steps.columns import Column, Items

__all__ = [
    "Append",
    "BucketSampler",
    "Dict",
    "Group",
    "List",
    "NamedTuple",
    "Pad",
    "Stack",
    "Tuple",
]


class Stack(Batchify):
    """Stack N samples of one shape into an array of shape ``(N, *shape)``.

    Parameters
    ----------
    dtype : str or numpy.dtype, optional
        By default the samples' own. Python's numbers get NumPy's default dtypes.

    Examples
    --------
    >>> Stack(dtype="float32")([[1, 2], [3, 4]]).asnumpy()
    array([[1., 2.],
           [3., 4.]], dtype=float32)
    """

    def __init__(self, dtype: Any = None) -> None:
        self._dtype = _checked_dtype(dtype)

    def _join(self, tree: trees.Tree, count: int) -> Any:
        if self._dtype is None and isinstance(tree, Column) and not isinstance(tree, Items):
            return tree.deliver(arrays.current_library())
        return stack(_values(tree, count), arrays.current_library(), self._dtype)


class Pad(Batchify):
    """Pad N samples at their ends to the longest one, and stack them.

    Parameters
    ----------
    axis : int or tuple of int
        The axis of a sample, or the axes, to pad. All others must agree.
    pad_val : number
        What to pad with. The dtype must be able to hold it.
    ret_length : bool
        Return ``(batch, lengths)``, with the lengths before padding as int32: of shape ``(N,)``,
        or ``(N, len(axis))`` for a tuple of axes.
    dtype : str or numpy.dtype, optional
        By default the samples' own. Python's numbers get NumPy's default dtypes.
    round_to : int, optional
        Pad further, to a multiple of this.
    num_shards : int
        Above 1, cut the batch into so many parts, pad each by itself, and return lists of arrays.

    Notes
    -----
    An empty list takes its dtype and other axes from the rest of the batch. If all samples can be
    empty, pass `dtype` and give them a full shape such as (0, 4). Outside NumPy mode such a batch
    gets one place of padding.

    Examples
    --------
    >>> tokens, lengths = Pad(pad_val=-1, ret_length=True, round_to=4)([[7, 8, 9], [5]])
    >>> tokens.asnumpy().tolist(), lengths.asnumpy().tolist()
    ([[7, 8, 9, -1], [5, -1, -1, -1]], [3, 1])
    """

    def __init__(
        self,
        axis: int | Sequence[int] = 0,
        pad_val: float = 0,
        ret_length: bool = False,
        dtype: Any = None,
        round_to: int | None = None,
        *,
        num_shards: int = 1,
    ) -> None:
        self._has_one_axis = not isinstance(axis, (tuple, list))
        axes = axis if isinstance(axis, (tuple, list)) else [axis]
        self._axes = [Arguments(self).whole("axis", each, -np.inf) for each in axes]
        if not self._axes:
            raise ValueError("axis must name at least one axis; use Stack to pad none")
        if not isinstance(pad_val, (int, float, np.integer, np.floating, np.bool_)):
            raise TypeError(f"pad_val must be a number, not {pad_val!r}")
        if not isinstance(ret_length, (bool, np.bool_)):
            raise TypeError(
                f"ret_length must be True or False, not {ret_length!r}. GluonCV's Pad has "
                "num_shards in third place; pass num_shards= by name"
            )
        self._pad_val = pad_val
        self._ret_length = ret_length
        self._dtype = _checked_dtype(dtype)
        self._round_to = 1 if round_to is None else Arguments(self).whole("round_to", round_to, 1)
        self._num_shards = Arguments(self).whole("num_shards", num_shards, 1)

    def _join(self, tree: trees.Tree, count: int) -> Any:
        values = _values(tree, count)
        if self._num_shards == 1:
            return self._padded(values)
        shards = []
        for rows in np.array_split(np.arange(count), min(self._num_shards, count)):
            try:
                shards.append(self._padded([values[row] for row in rows]))
            except RowProblem as problem:
                raise RowProblem(rows[problem.row], problem.text, problem.error_type) from None
        return tuple(map(SampleList, zip(*shards))) if self._ret_length else SampleList(shards)

    def _padded(self, values: list[Any]) -> Any:
        batch, lengths = padded(values, self._axes, self._pad_val, self._round_to, self._dtype)
        if not self._ret_length:
            return batch
        lengths = lengths[:, 0] if self._has_one_axis else lengths
        return batch, arrays.copy_in(lengths, arrays.current_library())


class Append(Batchify):
    """Make each sample an array of its own, and return them in a list. Their shapes may differ.

    Parameters
    ----------
    expand : bool
        Give each array an axis of size 1, so that it is a batch of one.
    batch_axis : int
        Where that axis goes.
    dtype : str or numpy.dtype, optional
        By default the samples' own. Python's numbers get NumPy's default dtypes.

    Examples
    --------
    >>> [array.shape for array in Append()([[7, 8, 9], [5]])]
    [(1, 3), (1, 1)]
    """

    def __init__(self, expand: bool = True, batch_axis: int = 0, *, dtype: Any = None) -> None:
        self._expand = expand
        self._batch_axis = Arguments(self).whole("batch_axis", batch_axis, -np.inf)
        self._dtype = _checked_dtype(dtype)

    def _join(self, tree: trees.Tree, count: int) -> Any:
        library, result = arrays.current_library(), SampleList()
        for row, value in enumerate(all_numeric(_values(tree, count))):
            if self._expand:
                if not -value.ndim - 1 <= self._batch_axis <= value.ndim:
                    raise RowProblem(row, f"has too few axes for batch_axis={self._batch_axis}")
                value = np.expand_dims(value, self._batch_axis)
            if library is arrays.ArrayLibrary.LEGACY:  # which has no scalars
                value = np.atleast_1d(value)
            dtype = value.dtype.newbyteorder("=") if self._dtype is None else self._dtype
            if not arrays.supports(dtype):
                raise RowProblem(row, arrays.dtype_advice(dtype))
            result.append(arrays.copy_in(value.astype(dtype, copy=False), library))
        return result


class List(Batchify):
    """Keep the samples as they are, in a list: for text, and for whatever is no array.

    Examples
    --------
    >>> List()(["one", "two"])
    ['one', 'two']
    """

    def _join(self, tree: trees.Tree, count: int) -> Any:
        return SampleList(trees.samples(tree, count))


class Tuple(Batchify):
    """Join each field of the samples with its own function, and return a tuple. Also `Group`.

    Parameters
    ----------
    *functions : callable
        One for each field, or one list of them.

    Examples
    --------
    >>> tokens, labels = Tuple(Pad(), Stack())([([7, 8, 9], 0), ([5], 1)])
    >>> tokens.shape, labels.shape
    ((2, 3), (2,))
    """

    def __init__(self, *functions: Any) -> None:
        if len(functions) == 1 and isinstance(functions[0], (list, tuple)):
            functions = tuple(functions[0])
        self._members = _checked_members("Tuple", dict(enumerate(functions)))

    def _join(self, tree: trees.Tree, count: int) -> Any:
        if not (isinstance(tree, tuple) and len(tree) == len(self._members)):
            samples = trees.samples(tree, count)
            for row, sample in enumerate(samples):
                self._require_fields(row, sample)
            tree = tuple(Items(list(field)) for field in zip(*samples))
        return tuple(self._join_field(at, tree[at], count) for at in self._members)

    def _require_fields(self, row: int, sample: Any) -> None:
        wanted = len(self._members)
        if not isinstance(sample, (tuple, list)):
            raise RowProblem(
                row, f"is {type(sample).__name__}, but Tuple needs a tuple of {wanted} fields"
            )
        if len(sample) != wanted:
            raise RowProblem(
                row,
                f"has {len(sample)} fields, but Tuple has {wanted} functions; give one for each",
            )


Group = Tuple


class NamedTuple(Tuple):
    """Join each field of named tuples with its own function, and return one such tuple.

    Parameters
    ----------
    container : type
        The named tuple's class.
    batchify_fn_info : list or dict of callable
        A function for each field, in their order or by name.

    Examples
    --------
    >>> import collections
    >>> Pair = collections.namedtuple("Pair", "tokens label")
    >>> join = NamedTuple(Pair, {"tokens": Pad(), "label": Stack()})
    >>> join([Pair([7, 8, 9], 0), Pair([5], 1)]).tokens.shape
    (2, 3)
    """

    def __init__(self, container: Any, batchify_fn_info: Any) -> None:
        check, functions = Arguments(self), batchify_fn_info
        is_class = isinstance(container, type) and hasattr(container, "_fields")
        check.require(is_class, "container", container, "the class of a named tuple")
        names = container._fields
        if isinstance(functions, Mapping) and set(functions) == set(names):
            functions = [functions[name] for name in names]
        holds = isinstance(functions, (list, tuple)) and len(functions) == len(names)
        expected = f"a list or dict with a function for each of {', '.join(names)}"
        check.require(holds, "batchify_fn_info", functions, expected)
        self._container = container
        self._members = _checked_members("NamedTuple", dict(enumerate(functions)))

    def _join(self, tree: trees.Tree, count: int) -> Any:
        return self._container(*super()._join(tree, count))


class Dict(Batchify):
    """Join each field of dict samples with its own function. Other keys are left out.

    Parameters
    ----------
    functions : dict of key to callable

    Examples
    --------
    >>> join = Dict({"tokens": Pad(), "name": List()})
    >>> batch = join([{"tokens": [7, 8], "name": "a"}, {"tokens": [5], "name": "b"}])
    >>> batch["tokens"].shape, batch["name"]
    ((2, 2), ['a', 'b'])
    """

    def __init__(self, functions: Mapping[Any, Function]) -> None:
        if not isinstance(functions, Mapping):
            raise TypeError(f"Dict takes a dict with a function for each key, not {functions!r}")
        self._members = _checked_members("Dict", dict(functions))

    def _join(self, tree: trees.Tree, count: int) -> Any:
        members = self._members
        if not (isinstance(tree, dict) and tree.keys() >= members.keys()):
            samples = trees.samples(tree, count)
            tree = {key: Items(_entries(samples, key)) for key in members}
        return {key: self._join_field(key, tree[key], count) for key in members}


def _values(tree: trees.Tree, count: int) -> list[Any]:
    """The samples, without turning into MXNet arrays what only has to be read."""
    if isinstance(tree, Items):
        return tree.values
    return tree.unstacked() if isinstance(tree, Column) else trees.samples(tree, count)


def _entries(samples: list[Any], key: Hashable) -> list[Any]:
    for row, sample in enumerate(samples):
        if not isinstance(sample, Mapping):
            raise RowProblem(row, f"is {type(sample).__name__}, but Dict needs a dict")
        if key not in sample:
            raise RowProblem(row, f"lacks the key {key!r}; it has {', '.join(map(repr, sample))}")
    return [sample[key] for sample in samples]


def _checked_members(owner: str, members: dict[Any, Any]) -> dict[Any, Function]:
    if not members:
        raise ValueError(f"{owner} needs a function for each field, and got none")
    for key, member in members.items():
        if isinstance(member, type) and issubclass(member, Batchify):
            raise TypeError(f"{owner} got the class {member.__name__}; write {member.__name__}()")
        if not callable(member):
            raise TypeError(f"{owner} needs a function for field {key!r}, not {member!r}")
    return members


def _checked_dtype(dtype: Any) -> np.dtype | None:
    if dtype is not None and not arrays.supports(np.dtype(dtype)):
        raise TypeError(f"MXNet has no dtype {np.dtype(dtype)}; use int32, int64 or float32")
    return None if dtype is None else np.dtype(dtype)

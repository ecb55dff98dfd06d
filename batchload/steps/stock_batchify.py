"""What GluonCV's and GluonNLP's batchify functions give, without an MXNet call for each sample.

Each rule covers the samples that such a function is meant for, and leaves all others to it.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import RowProblem
from batchload.steps import collate, trees
from batchload.steps.columns import Column, Delivered, Items
from batchload.stock.gluoncv_code import is_released
from batchload.stock.gluoncv_features import feature_sizes
from batchload.stock.known import batchify_settings

_FLOAT32, _LEGACY = np.dtype(np.float32), ArrayLibrary.LEGACY


class _NotCovered(Exception):
    """No rule covers this batch, so the function itself gets it."""


def joined(function: Any, name: str, settings: list[Any], tree: trees.Tree, count: int) -> Any:
    """Join one field as `function` would, given its recognised `name` and `settings`."""
    try:
        _require(arrays.current_library() is _LEGACY)
        if name == "gluoncv.FasterRCNNTrainBatchify":
            return _rcnn_batch(function, trees.opened(tree), *settings)
        _require(isinstance(tree, Column) and tree.library is not ArrayLibrary.MX_NP)
        return _RULES[name](tree, *settings)
    except RowProblem:  # which names the sample, if the function fails too
        if name.endswith(".Stack") and isinstance(tree, Column) and _holds_ndarrays(tree):
            raise  # MXNet's stack would fail only when its result is read
        with contextlib.suppress(Exception):
            return function(trees.samples(tree, count))
        raise
    except (_NotCovered, TypeError, ValueError):
        pass
    return function(trees.samples(tree, count))


def _stack(column: Column, dtype: Any) -> Any:
    if not _holds_ndarrays(column):
        values = column.values if isinstance(column, Items) else column.unstacked()
        _require(np.size(values[0]))
        return collate.stack(values, _LEGACY, _supported(dtype))
    return column.deliver(_LEGACY)


def _nlp_stack(column: Column, dtype: Any) -> Any:
    result = _stack(column, dtype)
    _require(dtype is None or result.dtype == np.dtype(dtype))  # it does not convert NDArrays
    return result


def _cv_pad(column: Column, axis: Any, fill: Any, gives_lengths: bool, shards: int) -> Any:
    axes = axis if type(axis) is tuple and len(axis) > 1 else (axis,)
    values = _sequences(column)
    _require(min(axes) >= 0 and not len(values) % shards)
    size, dtype = len(values) // shards, _supported(values[0].dtype)
    parts = [
        _padded(values[start : start + size], axes, fill, 1, dtype, gives_lengths)
        for start in range(0, len(values), size)
    ]
    if shards == 1:
        return parts[0]
    return tuple(map(list, zip(*parts))) if gives_lengths else parts


def _nlp_pad(
    column: Column, axis: int, fill: Any, gives_lengths: bool, dtype: Any, round_to: int | None
) -> Any:
    values = _sequences(column)
    if dtype is None and isinstance(column, Items) and type(column.values[0]) is list:
        # Lists pass through the dtype of the padding, and end as float32.
        are_whole = all(value.dtype.kind == "i" for value in values)
        _require(type(fill) is float or (type(fill) is int and are_whole))
        dtype = _FLOAT32
    dtype = _supported(values[0].dtype if dtype is None else dtype)
    return _padded(values, (axis,), fill, 1 if round_to is None else round_to, dtype, gives_lengths)


def _cv_append(column: Column, expands: bool, axis: int) -> list[Any]:
    keeps_dtype, result = _holds_ndarrays(column), []
    for value in _sequences(column):
        value = value if keeps_dtype else value.astype(_FLOAT32, copy=False)
        result.append(arrays.copy_in(np.expand_dims(value, axis) if expands else value, _LEGACY))
    return result


def _rcnn_batch(function: Any, fields: Any, shards: int, *pads: Any) -> tuple[Any, ...]:
    """Images and boxes are padded, and each level's targets up to the features of their shard."""
    found: list[Any] = list(map(batchify_settings, pads))
    _require(
        all(it and it.name == "gluoncv.Pad" and it.settings[2:] == [False, shards] for it in found)
    )
    _require(isinstance(fields, tuple) and all(isinstance(field, Column) for field in fields))
    _require(len(fields) == 5 and is_released("data.batchify"))
    images, boxes = (_cv_pad(field, *settings) for field, (_, settings) in zip(fields, found))
    targets: tuple[list[Any], ...] = [], [], []
    for number, shard in enumerate([images] if shards == 1 else images):
        count, _, height, width = shard.shape
        grids = feature_sizes(function, height, width)
        for parts, field, fill, last in zip(targets, fields[2:], (-1, 0, 0), ((), (4,), (4,))):
            samples = field.samples()[number * count : (number + 1) * count]
            parts.append(_padded_levels(samples, grids, fill, last))
    return (images, boxes, *map(tuple, targets))


def _padded_levels(samples: list[Any], grids: list[Any], fill: int, last: tuple[int, ...]) -> Any:
    _require(all(type(levels) is list and len(levels) == len(grids) for levels in samples))
    _require(all(type(it) is np.ndarray for levels in samples for it in levels))
    shapes = [(*grid, level.shape[-1]) for grid, level in zip(grids, samples[0])]
    ends = np.cumsum(np.prod(shapes, axis=1)).tolist()
    result, target = arrays.empty(
        (len(samples), ends[-1] // (4 if last else 1), *last), _FLOAT32, _LEGACY
    )
    for row, levels in zip(target.reshape(len(samples), ends[-1]), samples):
        for part, shape, level in zip(np.split(row, ends[:-1]), shapes, levels):
            _require(level.shape[2:] == shape[2:])
            collate.write_padded(part.reshape(shape), level, (0, 1), fill)
    return result


def _padded(
    values: list[Any], axes: Any, fill: Any, round_to: int, dtype: Any, gives_lengths: bool
) -> Any:
    _require(all(type(axis) is int for axis in axes) and round_to > 0)
    batch, lengths = collate.padded(values, axes, fill, round_to, dtype)
    if not gives_lengths:
        return batch
    return batch, arrays.copy_in(lengths if len(axes) > 1 else lengths[:, 0], _LEGACY)


def _sequences(column: Column) -> list[np.ndarray]:
    """The samples, if they are arrays or lists with something in them."""
    if isinstance(column, Items):
        (cls,) = set(map(type, column.values))
        _require(cls in (list, np.ndarray) or arrays.library_of(column.values[0]))
    values = collate.all_numeric(column.values) if isinstance(column, Items) else column.unstacked()
    _require(all(value.ndim and value.size for value in values))
    return values


def _holds_ndarrays(column: Column) -> bool:
    """Whether per-sample code would get NDArrays, and not NumPy's arrays or numbers."""
    if isinstance(column, Items):
        _require(arrays.is_mxnet(column.values[0]) <= (column.library is _LEGACY))  # not sparse
        return column.library is _LEGACY
    if isinstance(column, Delivered) and column.library is _LEGACY:
        return column.value.ndim > 1
    return column.library is _LEGACY and arrays.is_mxnet(column.select([0]).samples()[0])


def _supported(dtype: Any) -> np.dtype | None:
    _require(dtype is None or arrays.supports(np.dtype(dtype)))
    return None if dtype is None else np.dtype(dtype)


def _require(condition: Any) -> None:
    if not condition:
        raise _NotCovered


_RULES: dict[str, Callable[..., Any]] = {
    "gluoncv.Stack": lambda column: _stack(column, _FLOAT32),
    "gluoncv.Pad": _cv_pad,
    "gluoncv.Append": _cv_append,
    "gluonnlp.Stack": _nlp_stack,
    "gluonnlp.Pad": _nlp_pad,
    "gluonnlp.List": lambda column: list(column.samples()),
}

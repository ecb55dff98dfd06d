"""Rules for MXNet's indexing and for its operators that move values. All sizes are fixed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from batchload.bridge.modes import Modes
from batchload.capture.rules.calls import Change, NoRule
from batchload.graph import operations as op
from batchload.graph.types import ArrayType

_ALL = slice(None)


def require(condition: Any) -> None:
    if not condition:
        raise NoRule


def require_whole(*numbers: Any, least: int = 0) -> None:
    require(all(type(number) is int and number >= least for number in numbers))


def listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def transpose(given: ArrayType, axes: Any = ()) -> Change:
    rank = len(given.shape)
    axes = axes or tuple(reversed(range(rank)))
    require_whole(*axes)
    require(sorted(axes) == list(range(rank)))
    return Change.of(given, op.Transpose(axes))


def swap_axes(given: ArrayType, dim1: int = 0, dim2: int = 0) -> Change:
    require_whole(dim1, dim2)
    axes = list(range(len(given.shape)))
    axes[dim1], axes[dim2] = axes[dim2], axes[dim1]
    return transpose(given, tuple(axes))


def flip(given: ArrayType, axis: Any) -> Change:
    (axis,) = listed(axis)
    require_whole(axis)
    return index(given, (*[_ALL] * axis, slice(None, None, -1)))


def reshape(given: ArrayType, shape: Any) -> Change:
    require_whole(*shape, least=-1)
    require(shape and shape.count(-1) < 2 and 0 not in shape[len(given.shape) :])
    sizes, total = [n or given.shape[axis] for axis, n in enumerate(shape)], math.prod(given.shape)
    after = tuple(total // -math.prod(sizes) if size < 0 else size for size in sizes)
    require(math.prod(after) == total)
    return Change.of(given) if after == given.shape else Change.of(given, op.Reshape(after))


def numpy_reshape(given: ArrayType, newshape: Any, order: str = "C") -> Change:
    require(order == "C" and 0 not in listed(newshape))  # here 0 is a size, not "the same"
    return reshape(given, listed(newshape))


def expand_dims(given: ArrayType, axis: int) -> Change:
    require(type(axis) is int)
    at = range(len(given.shape) + 1)[axis]
    return reshape(given, (*given.shape[:at], 1, *given.shape[at:]))


def squeeze(given: ArrayType, axis: Any = None) -> Change:
    shape = given.shape
    ones = [at for at, size in enumerate(shape) if size == 1]
    axes = ones if axis is None else [range(len(shape))[each] for each in listed(axis)]
    kept = tuple(size for at, size in enumerate(shape) if at not in axes)
    require(len(kept) + len(axes) == len(shape))
    return reshape(given, kept)


def slice_all(given: ArrayType, begin: Any, end: Any, step: Any = ()) -> Change:
    begin, end, step = listed(begin), listed(end), listed(step)
    require(len(begin) == len(end) and len(step) in (0, len(begin)))
    return index(given, tuple(map(slice, begin, end, step or [None] * len(end))))


def slice_axis(given: ArrayType, axis: int, begin: int, end: int | None) -> Change:
    return index(given, (*[_ALL] * range(len(given.shape))[axis], slice(begin, end)))


def index(given: ArrayType, key: Any) -> Change:
    """`array[key]`, for integers and slices."""
    return indexed(given, key)[0]


def indexed(given: ArrayType, key: Any) -> tuple[Change, int | None]:
    """`index`, and the element at which the result starts if MXNet makes it a view."""
    shape = given.shape
    if (crop := _plain_crop(shape, key)) is not None:
        size = crop.height, crop.width, shape[2]
        return Change((crop,), ArrayType(given.library, size, given.dtype)), None
    parts, spans = spans_of(shape, key)
    offset = last = 0
    for span, size in zip(spans, shape):
        offset, last = offset * size + span[0], last * size + span[-1]
    kept = [at for at, part in enumerate(parts) if type(part) is slice]
    require(kept or not Modes.current().np_shape)  # there, a single element has no axis
    after = tuple([len(spans[at]) for at in kept]) or (1,)
    steps = [span.step for span in spans]
    is_forward, is_image = steps.count(1) == len(steps), len(kept) == len(shape) in (2, 3)
    start = offset if is_forward and last - offset + 1 == math.prod(after) else None
    operation: op.Operation
    if is_image and is_forward and after[2:] == shape[2:]:
        operation = op.Crop(spans[0][0], spans[1][0], after[0], after[1])
    elif is_image and after == shape and steps.count(-1) == 1 and steps.index(-1) < 2:
        operation = op.Flip(steps.index(-1), True)
    else:
        strides = tuple(math.prod(shape[at + 1 :]) * steps[at] for at in kept) or (1,)
        operation = op.View(after, offset, strides)
    return Change((operation,), ArrayType(given.library, after, given.dtype)), start


def _plain_crop(shape: tuple[int, ...], key: Any) -> op.Crop | None:
    """A short cut for the commonest index: a part of several rows of an image, which is no view."""
    if type(key) is not tuple or len(key) != 2 or len(shape) != 3:
        return None
    rows, columns = key
    if not (type(rows) is type(columns) is slice and rows.step is columns.step is None):
        return None
    top, bottom, left, right = rows.start, rows.stop, columns.start, columns.stop
    if not (type(top) is type(bottom) is type(left) is type(right) is int):
        return None
    fits = 0 <= top < bottom - 1 < shape[0] and 0 <= left < right <= shape[1] > right - left
    return op.Crop(top, left, bottom - top, right - left) if fits else None


def spans_of(shape: tuple[int, ...], key: Any) -> tuple[list[Any], list[range]]:
    """The key's part for each axis, and the entries that it picks."""
    parts = list(key) if type(key) is tuple else [key]
    missing = [_ALL] * (len(shape) - len(parts))
    for at, part in enumerate(parts):
        if part is ...:
            parts[at : at + 1] = [*missing, _ALL][: len(shape) - len(parts) + 1]
            break
    else:
        parts += missing
    require(len(parts) == len(shape) and (type(key) is not tuple or key))
    return parts, list(map(_span, parts, shape))


def _span(part: Any, size: int) -> range:
    """MXNet has its own ways with bounds that NumPy would clip, and with negative steps."""
    if part is _ALL:
        return range(size)
    if type(part) is not slice:
        require(_is_bound(part, size) and part is not None and part < size)
        return range(size)[part : part + 1 or None]
    start, stop, step = part.start, part.stop, part.step
    require(_is_bound(start, size) and _is_bound(stop, size))
    if step is not None:
        require(_is_bound(step, size) and (step > 0 or (step == -1 and start is stop is None)))
    span = range(size)[part]
    require(len(span) > (span.step != 1))
    return span


def _is_bound(value: Any, size: int) -> bool:
    return value is None or (type(value) in (int, np.int32, np.int64) and -size <= value <= size)

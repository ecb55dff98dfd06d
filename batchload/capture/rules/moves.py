"""Find the operations that move values as a user's slice, flip or transpose does.

The user's own call is made on the numbers of the elements, so every library's rules are kept.
"""

from __future__ import annotations

import itertools
import math
from typing import Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.rules.calls import Call
from batchload.graph import operations as op

_Shape = Sequence[int]
_RESHAPES = ("reshape", "flatten", "ravel", "expand_dims", "squeeze")


def operations_for(
    call: Call, library: ArrayLibrary, before: tuple[int, ...], after: tuple[int, ...]
) -> list[op.Operation]:
    view: op.View | op.Gather
    if _keeps_order(call) and math.prod(before) == math.prod(after):
        view = op.View(after, 0, _strides(after))
    else:
        found = _on_axes(call, before, after) if library is ArrayLibrary.NUMPY else None
        view = found or _on_numbers(call, library, before, after)
        if isinstance(view, op.Gather):
            return [view]
    steps = zip(after, view.strides, _strides(after))
    if math.prod(before) == math.prod(after) and all(n == 1 or a == b for n, a, b in steps):
        return [] if before == after else [op.Reshape(after)]
    if len(before) == len(after) and len(before) in (2, 3):
        for axes in itertools.permutations(range(len(before))):
            if operations := _as_image(view, before, axes):
                return operations
    return [view]


def _keeps_order(call: Call) -> bool:
    """Whether it is known to leave the elements in their order, without trying it."""
    is_reshape = getattr(call.function, "__name__", "") in _RESHAPES
    return is_reshape and not any(isinstance(value, (str, bytes)) for value in call.values)


def _strides(shape: _Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _on_axes(call: Call, before: _Shape, after: tuple[int, ...]) -> op.View | None:
    """Read a NumPy view off its strides, which takes no memory however large the sample is."""
    offset, strides = 0, np.zeros(len(after), np.int64)
    for numbers, stride in zip(np.indices(before, sparse=True), _strides(before)):
        moved = np.asarray(call(np.broadcast_to(numbers, before)))
        if moved.ndim and not np.may_share_memory(moved, numbers):
            return None
        offset += int(moved.flat[0]) * stride
        strides += np.array(moved.strides, np.int64) // moved.itemsize * stride
    return op.View(after, offset, tuple(strides.tolist()))


def _on_numbers(
    call: Call, library: ArrayLibrary, before: _Shape, after: tuple[int, ...]
) -> op.View | op.Gather:
    if library is ArrayLibrary.NUMPY:  # axis by axis, so that only the result takes memory
        indices = np.zeros(after, np.uint32)
        for numbers, stride in zip(np.indices(before, np.uint32, sparse=True), _strides(before)):
            indices += call(np.broadcast_to(numbers * np.uint32(stride), before))
    else:
        flat = np.arange(math.prod(before), dtype=np.int32).reshape(before)
        indices = np.array(arrays.view(call(arrays.copy_in(flat, library))), np.uint32, order="C")
    offset = int(indices.flat[0])
    strides = tuple(
        int(indices.flat[step]) - offset if size > 1 else 0
        for size, step in zip(after, _strides(after))
    )
    regular = sum(at * step for at, step in zip(np.indices(after, np.int32, sparse=True), strides))
    is_view = np.array_equal(indices, regular + offset)
    return op.View(after, offset, strides) if is_view else op.Gather(indices)


def _as_image(view: op.View, before: _Shape, axes: tuple[int, ...]) -> list[op.Operation]:
    """A crop, flips and this transpose; nothing if those cannot give the view."""
    first = np.unravel_index(view.offset, before)
    starts, sizes, flips = {}, {}, []
    for axis, size, stride in zip(axes, view.shape, view.strides):
        is_reversed = size > 1 and stride < 0
        starts[axis], sizes[axis] = int(first[axis]) - (size - 1) * is_reversed, size
        fits = 0 <= starts[axis] <= before[axis] - size
        if not fits or (size > 1 and abs(stride) != _strides(before)[axis]):
            return []
        if axis == 2 and (is_reversed or size != before[axis]):
            return []
        flips += [op.Flip(axis, True)] * is_reversed
    crop = op.Crop(starts[0], starts[1], sizes[0], sizes[1])
    crops = [] if (sizes[0], sizes[1]) == tuple(before[:2]) else [crop]
    return [*crops, *flips, *([] if list(axes) == sorted(axes) else [op.Transpose(axes)])]

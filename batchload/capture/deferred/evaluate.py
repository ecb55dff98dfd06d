"""Compute one expression at once, and exactly as MXNet would.

For one sample NumPy is faster than a program of kernels, and it keeps Numba out of workers.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from batchload.bridge import arrays, operators
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.deferred.session import suspended
from batchload.formats.batch_decoding import decode_one
from batchload.graph import operations as op
from batchload.graph.expr import Expr
from batchload.graph.types import ArrayType
from batchload.steps.columns import Items


def evaluate(expr: Expr) -> np.ndarray:
    """The values, for reading only: they may be the source, or a view of it."""
    values = expr.source if type(expr.source) is np.ndarray else decode_one(expr.source)
    if expr.operations:
        with np.errstate(all="ignore"):
            for operation in expr.operations:
                values = EVALUATORS[type(operation)](operation, values)
    return values


def is_approximate(expr: Expr) -> bool:
    """Whether kernels may give floats whose last bits are not those of `evaluate`."""
    given = ArrayType(expr.type.library, expr.source.shape, expr.source.dtype)
    return op.is_approximate(expr.operations, given)


def by_kernel(operation: op.Operation, values: np.ndarray) -> np.ndarray:
    from batchload.fusion.rules import program_for  # here, since it loads Numba

    pixels = Items([values]).pixels()
    return program_for([operation], pixels).run_ragged(pixels)[0]


def _pad(pad: op.Pad, values: np.ndarray) -> np.ndarray:
    (top, bottom, left, right), (height, width) = pad.sides, values.shape[:2]
    if pad.fill is None:
        return _extended(pad, values)
    padded = np.empty(
        (top + height + bottom, left + width + right, *values.shape[2:]), values.dtype
    )
    padded.reshape(len(padded), -1)[:] = np.tile(pad.fill, padded.shape[1])
    padded[top : top + height, left : left + width] = values
    return padded


def _extended(pad: op.Pad, values: np.ndarray) -> np.ndarray:
    """Repeat the edge, or reflect about it. `np.pad` reflects wrongly where a side is wide."""
    for axis, (before, after) in enumerate((pad.sides[:2], pad.sides[2:])):
        last = values.shape[axis] - 1
        places = np.arange(-before, last + 1 + after)
        if pad.mode == 2 and last:
            places = last - abs(places % (2 * last) - last)
        values = values.take(places, axis, mode="clip")
    return values


def _view(view: op.View, values: np.ndarray) -> np.ndarray:
    values, size = np.ascontiguousarray(values), values.itemsize
    strides = [stride * size for stride in view.strides]
    return np.ndarray(view.shape, values.dtype, values, view.offset * size, strides)


def _cast(cast: op.Cast, values: np.ndarray) -> np.ndarray:
    if cast.dtype == np.float16:
        return by_kernel(cast, values)
    if values.dtype.kind == "f" and cast.dtype.kind in "iu" and cast.dtype.itemsize < 4:
        values = values.astype(np.int32)  # so that it wraps, as MXNet's does
    return values.astype(cast.dtype, copy=False)


def _to_tensor(operation: op.ToTensor, values: np.ndarray) -> np.ndarray:
    dtype = np.float64 if values.dtype == np.float64 else np.float32
    planes = np.divide(values.transpose(2, 0, 1), 255, dtype=dtype, order="C")
    return planes.astype(np.float32, copy=False)


def _resize(resize: op.Resize, values: np.ndarray) -> np.ndarray:
    if values.ndim != 3 or values.shape[2] > 4 or values.dtype not in ("u1", "f4"):
        return by_kernel(resize, values)
    sizes = {"w": resize.width, "h": resize.height, "interp": resize.interpolation}
    return arrays.view(operators.Operator("_cvimresize")(values, **sizes))


def _rotate(rotate: op.Rotate, values: np.ndarray) -> np.ndarray:
    from mxnet.image import imrotate

    with suspended():
        image = arrays.copy_in(values, ArrayLibrary.LEGACY)
        return arrays.view(imrotate(image, rotate.degrees, rotate.zoom == 1, rotate.zoom == 2))


# The other operations need a whole batch, or are settled before they reach one sample's expression.
EVALUATORS: dict[type, Callable[[Any, np.ndarray], np.ndarray]] = {
    op.Crop: lambda it, values: values[it.top : it.top + it.height, it.left : it.left + it.width],
    op.Flip: lambda it, values: np.flip(values, it.axis) if it.where else values,
    op.Pad: _pad,
    op.Resize: _resize,
    op.Rotate: _rotate,
    op.Transpose: lambda it, values: values.transpose(it.axes),
    op.Reshape: lambda it, values: values.reshape(it.shape),
    op.View: _view,
    op.Gather: lambda it, values: values.take(it.indices),
    op.Cast: _cast,
    op.ToTensor: _to_tensor,
    op.Normalize: lambda it, values: it(values).astype(values.dtype, copy=False),
    op.Scale: lambda it, values: it(values[None])[0],
    op.Pointwise: lambda it, values: arrays.view(it.function(values)),
    **dict.fromkeys(
        (op.CropAroundBoxes, op.Affine, op.Colour, op.RunKernel, op.Remake, op.OneOf), by_kernel
    ),
    **dict.fromkeys((op.PillowResize, op.QuarterTurns, op.Perspective, op.FillBox), by_kernel),
}

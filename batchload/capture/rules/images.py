"""Rules for MXNet's arithmetic and image operators.

Each takes the array's type and then the operator's own arguments. It raises `NoRule` for all that
it is not sure of, errors included, and MXNet then makes the call itself. In a trace, an image's
height and width may be `Param`s.
"""

from __future__ import annotations

import functools
from typing import Any, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.operators import Operator
from batchload.capture.rules.calls import Change
from batchload.capture.rules.layout import listed, require, require_whole
from batchload.graph import operations as op
from batchload.graph.params import Param, compute
from batchload.graph.types import ArrayType, Layout

# MXNet rounds to float16 in its own way, so that is left to probing.
DTYPES = frozenset(map(np.dtype, "uint8 int8 int32 int64 float32 float64".split()))

_BORDERS = {0: 0, 1: 1, 4: 2}  # from OpenCV's codes to ours
_MOST_CHANNELS = 4


def cast(given: ArrayType, dtype: Any) -> Change:
    dtype = np.dtype(dtype)
    require(dtype in DTYPES and given.dtype in DTYPES)
    return Change.of(given) if dtype == given.dtype else Change.of(given, op.Cast(dtype))


def with_scalar(kind: str, given: ArrayType, scalar: Any, is_int: Any = False) -> Change:
    return _scaled(given, kind, None, (float(scalar),))


def with_array(kind: str, given: ArrayType, other: np.ndarray) -> Change:
    """For one value, or one for each entry of the first or the last axis."""
    shape, count = given.shape, other.size
    require(other.ndim <= len(shape) and count <= _MOST_CHANNELS)
    aligned = (1,) * (len(shape) - other.ndim) + other.shape
    axes = [axis for axis in (0, len(shape) - 1) if aligned[axis] == shape[axis] == count]
    return _scaled(given, kind, None if count == 1 else axes[0], other.ravel().tolist())


def _scaled(given: ArrayType, kind: str, axis: int | None, operands: Sequence[float]) -> Change:
    require(given.dtype == np.float32)
    operands = tuple(-each if kind == "sub" else each for each in operands)
    factors = operands if kind == "mul" else (-1.0,) * (kind == "rsub")
    offsets = () if kind in ("mul", "div") else operands
    return Change((op.Scale(axis, factors, offsets, operands * (kind == "div")),), given)


def to_tensor(given: ArrayType) -> Change:
    require(len(given.shape) == 3 and type(given.shape[2]) is int)
    return Change.of(given, op.ToTensor())


def normalize(given: ArrayType, mean: Any = 0, std: Any = 1) -> Change:
    channels, _, _ = given.shape
    require(type(channels) is int and channels in (1, 3) and given.dtype in ("f4", "f8"))
    moments = (np.broadcast_to(np.array(listed(each), float), channels) for each in (mean, std))
    return Change.of(given, op.Normalize(*(tuple(each.tolist()) for each in moments)))


def imresize(given: ArrayType, w: int, h: int, interp: int = 1) -> Change:
    require_whole(w, h, least=1)
    return _resized(given, h, w, interp)


def resize(given: ArrayType, size: Any, keep_ratio: Any = False, interp: int = 1) -> Change:
    sizes = listed(size)
    require_whole(*sizes, least=1)
    require(keep_ratio in (False, True))
    if len(sizes) == 1 and keep_ratio:
        height, width = compute(_with_short_side, *given.shape[:2], *sizes)
    else:
        width, height = sizes * 2 if len(sizes) == 1 else sizes
    return _resized(given, height, width, interp)


def _with_short_side(height: Any, width: Any, size: int) -> tuple[Any, Any]:
    short = height + (width - height) * (width < height)
    return height * size // short, width * size // short


def _resized(given: ArrayType, height: Any, width: Any, interpolation: int) -> Change:
    require_whole(interpolation)
    require(interpolation <= op.LANCZOS)
    given = _image(given, _MOST_CHANNELS if interpolation == op.AREA else 512)
    return Change.of(given, op.Resize(height, width, interpolation))


def crop(given: ArrayType, x: int, y: int, width: int, height: int) -> Change:
    require_whole(x, y, width - 1, height - 1)
    rows, columns, _ = given.shape
    window, fits = op.Crop(y, x, height, width), (y + height <= rows) & (x + width <= columns)
    if isinstance(fits, Param):
        too_small = op.Check(fits, (given.shape,), "is {}, which is too small to crop".format)
        return Change.of(given, too_small, window)
    require(fits)
    return Change.of(given, window)


def border(given: ArrayType, top: int, bot: int, left: int, right: int, **how: Any) -> Change:
    mode, value, values = _BORDERS[how.pop("type", 0)], how.pop("value", 0), how.pop("values", ())
    require_whole(top, bot, left, right)
    given = _image(given, _MOST_CHANNELS)
    fill = tuple(map(float, values or (value, value, value, 0)[: given.shape[2]]))
    is_held = given.dtype.kind == "f" or all(each in range(256) for each in fill)
    require(is_held and len(fill) == given.shape[2] and not how)
    constant = None if mode else np.array(fill, given.dtype)
    return Change.of(given, op.Pad((top, bot, left, right), mode, constant))


def flip(axis: int, given: ArrayType) -> Change:
    return Change.of(_photo(given), op.Flip(axis, True))


# A random operator is called on a few pixels, which show what it drew. So MXNet's generator moves
# on exactly as it would have.


def random_flip(axis: int, given: ArrayType) -> Change:
    given, name = _photo(given), ("top_bottom", "left_right")[axis]
    corner = _called(f"_image_random_flip_{name}", (2, 2, 1), (0, 1, 1, 0), {})[0]
    return Change((op.Flip(axis, bool(corner)),), given)


def random_colour(kind: str, given: ArrayType, min_factor: float, max_factor: float) -> Change:
    """All four operators draw their factor as the one for brightness does."""
    given, bounds = _photo(given), {"min_factor": min_factor, "max_factor": max_factor}
    factor = _called("_image_random_brightness", (1, 1, 1), (1,), bounds)
    is_idle = given.shape[2] == 1 and kind in ("saturation", "hue")
    return Change(() if is_idle else (op.Colour(kind, factor),), given)


def lighting(way: str, given: ArrayType, *alpha: Any, **options: Any) -> Change:
    given, options = _photo(given), {**dict(zip(["alpha"], alpha)), **options}
    shifts = _called(f"_image_{way}_lighting", (1, 1, 3), (0, 0, 0), options)
    return Change(() if given.shape[2] == 1 else (op.Colour("lighting", shifts),), given)


def _called(name: str, shape: Any, pixels: Any, options: dict[str, Any]) -> tuple[float, ...]:
    return arrays.floats(Operator(name)(_constant(shape, pixels), **options), len(pixels))


@functools.lru_cache(maxsize=None)
def _constant(shape: tuple[int, ...], pixels: tuple[int, ...]) -> Any:
    return arrays.copy_in(np.array(pixels, np.float32).reshape(shape), arrays.ArrayLibrary.LEGACY)


def _image(given: ArrayType, most_channels: int) -> ArrayType:
    _, _, channels = given.shape
    require(type(channels) is int and channels <= most_channels and given.dtype in ("u1", "f4"))
    return given if given.layout is Layout.HWC else given._replace(layout=Layout.HWC)


def _photo(given: ArrayType) -> ArrayType:
    given = _image(given, 3)
    require(given.shape[2] != 2)
    return given

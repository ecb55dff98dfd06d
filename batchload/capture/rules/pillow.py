"""Rules for Pillow's calls. Each takes the image's type, its mode, and the call's own arguments.

An image is bytes of shape (height, width, channels). Whatever Pillow would refuse has no rule, so
that Pillow raises its own error.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from batchload.capture.rules.calls import Change
from batchload.capture.rules.layout import require
from batchload.graph import operations as op
from batchload.graph.types import ArrayType

CHANNELS = {"L": 1, "P": 1, "RGB": 3}  # by mode

_FILTERS = {
    Image.Resampling.NEAREST: op.NEAREST,
    Image.Resampling.BILINEAR: op.BILINEAR,
    Image.Resampling.BICUBIC: op.CUBIC,
    Image.Resampling.LANCZOS: op.LANCZOS,
}
_MIRROR, _UPSIDE_DOWN = op.Flip(1, True), op.Flip(0, True)
_LEFT, _RIGHT = (op.QuarterTurns(turns) for turns in (1, 3))  # type: ignore[arg-type]
_TRANSPOSES: dict[int, tuple[op.Operation, ...]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: (_MIRROR,),
    Image.Transpose.FLIP_TOP_BOTTOM: (_UPSIDE_DOWN,),
    Image.Transpose.ROTATE_90: (_LEFT,),
    Image.Transpose.ROTATE_180: (_MIRROR, _UPSIDE_DOWN),
    Image.Transpose.ROTATE_270: (_RIGHT,),
}
_LONGEST_SIDE = 1 << 14
_THINNEST = 100  # height over width; beyond it, some versions of Pillow resize in another order
_LARGEST_SIGMA = 16  # our blur's time grows with it, and Pillow's does not
_FEWEST_HEAVY_BYTES = 150_000
_FARTHEST = 32000  # pixels; Pillow's fixed-point coordinates reach a little further


def copy(given: ArrayType, own_mode: str) -> Change:
    return Change.of(given)


def convert(given: ArrayType, own_mode: str, mode: Any) -> Change:
    require(mode == own_mode)
    return Change.of(given)


def crop(given: ArrayType, mode: str, box: Any) -> Change:
    """What lies outside the image is black."""
    require(type(box) in (tuple, list))
    left, top, right, bottom = map(int, map(round, box))
    height, width = _size((right - left, bottom - top))
    require(Image.MAX_IMAGE_PIXELS is None or height * width <= Image.MAX_IMAGE_PIXELS)
    outside = -top, bottom - given.shape[0], -left, right - given.shape[1]
    sides: Any = tuple(max(side, 0) for side in outside)
    require(max(sides) < _LONGEST_SIDE)
    window = op.Crop(max(top, 0), max(left, 0), height, width)
    padding = [op.Pad(sides, 0, _colour(mode, 0))] if any(sides) else []
    return Change.of(given, *padding, window)


def expand(given: ArrayType, mode: str, border: Any = 0, fill: Any = 0) -> Change:
    sides = border if type(border) is tuple else (border, border)
    left, top, right, bottom = map(operator.index, sides * 2 if len(sides) == 2 else sides)
    require(all(0 <= side < _LONGEST_SIDE for side in (left, top, right, bottom)))
    return Change.of(given, op.Pad((top, bottom, left, right), 0, _colour(mode, fill)))


def transpose(given: ArrayType, mode: str, method: Any) -> Change:
    return Change.of(given, *_TRANSPOSES[operator.index(method)])


def resize(given: ArrayType, mode: str, size: Any, resample: Any = None) -> Change:
    code = op.CUBIC if resample is None else _FILTERS[operator.index(resample)]  # type: ignore[index]
    require(given.shape[0] <= _THINNEST * given.shape[1])
    height, width = _size(size)
    require((height, width) != given.shape[:2])  # for which Pillow calls `copy`
    if mode == "RGB" or (mode == "L" and code != op.NEAREST):
        return Change.of(given, op.PillowResize(height, width, code))
    run = op.RunKernel(_kernels().nearest, (0, 0, height, width), work_bytes=4 * (height + width))
    return Change.of(given, op.Remake(run, given.resized(height, width)))


def transform(
    given: ArrayType,
    mode: str,
    size: Any,
    method: Any,
    data: Any,
    resample: Any = Image.Resampling.NEAREST,
    *,
    fillcolor: Any = None,
) -> Change:
    """For a matrix that turns or shears. Pillow has other arithmetic for one that only scales."""
    code = _FILTERS[operator.index(resample)]  # type: ignore[index]
    require(method == Image.Transform.AFFINE and code in (op.NEAREST, op.BILINEAR))
    require(type(data) in (tuple, list) and all(isinstance(it, (int, float)) for it in data))
    (a, b, c, d, e, f), (height, width) = data, _size(size)
    require(b or d)
    require(abs(a) * width + abs(b) * height + abs(c) < _FARTHEST)
    require(abs(d) * width + abs(e) * height + abs(f) < _FARTHEST)
    fill = np.resize(_colour(mode, 0 if fillcolor is None else fillcolor), 4)
    run = op.RunKernel(_kernels().affine, (0, 0, code == op.BILINEAR and mode != "P", *data), fill)
    return Change.of(given, op.Remake(run, given.resized(height, width)))


def blur(given: ArrayType, mode: str, filter: Any) -> Change:
    require(type(filter) is ImageFilter.GaussianBlur and mode != "P")
    require(isinstance(filter.radius, (int, float)) and 0 < filter.radius <= _LARGEST_SIGMA)
    box = _kernels().box_for(filter.radius)
    work = _kernels().blur_work_bytes(*given.shape, box[0])
    return Change.of(given, op.RunKernel(_kernels().blur, box, work_bytes=work))


def joined(operations: tuple[Any, ...], change: Change) -> tuple[op.Operation, ...]:
    """The operations with a change after them. A `Remake` computes only what a crop shows."""
    both = operations + change.operations
    if list(map(type, both[-2:])) != [op.Remake, op.Crop]:
        return both
    run, window = both[-2].kernel, both[-1]
    top, left, *rest = run.args
    run = run._replace(args=(top + window.top, left + window.left, *rest))
    return (*both[:-2], op.Remake(run, change.type))


def is_heavy(given: ArrayType, change: Change) -> bool:
    """Whether the kernels save more on it than it costs to copy an image out of Pillow and back."""
    is_large = max(math.prod(given.shape), math.prod(change.type.shape)) >= _FEWEST_HEAVY_BYTES
    last = change.operations[-1] if change.operations and is_large else None
    if type(last) is op.PillowResize:
        return last.interpolation != op.NEAREST
    if type(last) is op.Remake:
        return last.kernel.kernel is _kernels().affine and bool(last.kernel.args[2])  # bilinear
    return type(last) is op.RunKernel


def _kernels() -> Any:
    from batchload.kernels import pillow  # here, since it loads Numba

    return pillow


def _size(size: Any) -> tuple[int, int]:
    """The height and width, for Pillow's width and height."""
    require(type(size) in (tuple, list))
    width, height = map(operator.index, size)
    require(0 < height < _LONGEST_SIDE and 0 < width < _LONGEST_SIDE)
    return height, width


def _colour(mode: str, colour: Any) -> np.ndarray:
    """A value for each channel. In a palette image, anything but an index adds to the palette."""
    require(colour is not None and (mode != "P" or type(colour) is int))
    return np.array(Image.new(mode, (1, 1), colour).getpixel((0, 0)), np.uint8, ndmin=1)


_TURN = (0.93, -0.41, 5.3, 0.37, 0.89, -4.6)

# The arguments with which each rule is compared with the installed Pillow, on a 37×29 image.
PROBES: dict[Any, list[tuple[Any, ...]]] = {
    copy: [()],
    convert: [("L",), ("P",), ("RGB",)],
    crop: [((3, 2.5, 20.6, 19),), ((-4, 9, 45, 33),)],
    expand: [((1, 2, 3, 4), 200), ((2, 5), "teal")],
    transpose: [(method,) for method in _TRANSPOSES],
    resize: [
        (size, resample)
        for size in [(11, 24), (30, 7), (20, 12), (74, 58), (53, 29), (41, 9)]
        for resample in [None, *_FILTERS]
    ],
    transform: [((40, 33), Image.Transform.AFFINE, _TURN, resample) for resample in _FILTERS],
    blur: [(ImageFilter.GaussianBlur(math.sqrt(variance)),) for variance in (0.1, 0.7, 2, 5, 90)],
}

"""Flips, padding and resizing."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.common.arguments import Arguments, height_width
from batchload.common.shapes import Shape, Size
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.params import Number, compute
from batchload.kernels import window
from batchload.sampling.draws import Draws
from batchload.transforms.base import BuiltIn

_MODES = {"constant": window.CONSTANT, "edge": window.EDGE, "reflect": window.REFLECT}


class _RandomFlip(BuiltIn):
    _moves_pixels = True
    _axis: int

    def __init__(self, p: float = 0.5, *, pairs: Sequence[Sequence[int]] = ()) -> None:
        check = Arguments(self)
        self._p = check.probability("p", p)
        expected = "pairs of different rows, such as [(1, 2), (3, 4)]"
        are_pairs = np.iterable(pairs) and all(np.shape(pair) == (2,) for pair in pairs)
        check.require(are_pairs, "pairs", pairs, expected)
        self._pairs = tuple((check.whole("pairs", a), check.whole("pairs", b)) for a, b in pairs)
        rows = {row for pair in self._pairs for row in pair}
        check.require(len(rows) == 2 * len(self._pairs), "pairs", pairs, expected)

    def _draw(self, rng: Draws) -> np.ndarray:
        return rng.coin(self._p)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.add(op.Flip(self._axis, image.draw(self._draw), self._pairs))


class RandomFlipLeftRight(_RandomFlip):
    """Mirror each (H, W, C) image left to right with probability `p`.

    `pairs` lists the rows of keypoints that then change places, such as the left and right eye.

    Examples
    --------
    >>> RandomFlipLeftRight(p=1)(np.array([[[1], [2], [3]]], np.uint8)).ravel().tolist()
    [3, 2, 1]
    """

    _axis = 1


class RandomFlipTopBottom(_RandomFlip):
    """Mirror each (H, W, C) image top to bottom with probability `p`.

    `pairs` is as for `RandomFlipLeftRight`.

    Examples
    --------
    >>> RandomFlipTopBottom(p=1)(np.array([[[1]], [[2]], [[3]]], np.uint8)).ravel().tolist()
    [3, 2, 1]
    """

    _axis = 0


class Pad(BuiltIn):
    """Add a border to (H, W, C) images.

    Parameters
    ----------
    pad : int or (top, bottom, left, right)
        The width of the border.
    pad_value : float or sequence of float
        Its colour in constant mode: one value, or one for each channel.
    mode : {"constant", "edge", "reflect"}
        As in ``numpy.pad``.
    mask_value : int
        The label of a mask's border in constant mode.

    Examples
    --------
    >>> Pad((0, 0, 2, 1), mode="reflect")(np.array([[[1], [2], [3]]], np.uint8)).ravel().tolist()
    [3, 2, 1, 2, 3, 2]
    """

    _moves_pixels = True

    def __init__(
        self,
        pad: int | Sequence[int],
        pad_value: float | Sequence[float] = 0,
        mode: str = "constant",
        *,
        mask_value: int = 0,
    ) -> None:
        check = Arguments(self)
        self._pad = check.padding(pad)
        self._pad_value = check.numbers("pad_value", pad_value)
        check.require(mode in list(_MODES), "mode", mode, "'constant', 'edge' or 'reflect'")
        self._mode = mode
        self._mask_value = check.number("mask_value", mask_value)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        add_border(image, self._pad, self._pad_value, self._mask_value, _MODES[self._mode])


def add_border(
    image: Builder, pad: Any, value: Any, mask_value: float, mode: int = window.CONSTANT
) -> None:
    if mode != window.CONSTANT:
        image.require_pixels()
    fill = image.filling(value) if mode == window.CONSTANT else None
    image.add(op.Pad((pad, pad, pad, pad) if isinstance(pad, int) else pad, mode, fill, mask_value))


class Resampling(BuiltIn):
    """A transform that ends by resizing, with one of Gluon's interpolation codes."""

    _moves_pixels = True
    _interpolation: int | None
    _antialias: bool

    def _set_filter(self, interpolation: int | None, antialias: bool) -> None:
        check = Arguments(self)
        self._interpolation = None if interpolation is None else check.interpolation(interpolation)
        self._antialias = bool(antialias)
        holds = not antialias or interpolation in (None, op.BILINEAR, op.CUBIC)
        expected = "1 (bilinear) or 2 (cubic) with antialias=True"
        check.require(holds, "interpolation", interpolation, expected)

    def _resize(self, image: Builder, height: Number, width: Number) -> None:
        method = op.BILINEAR if self._interpolation is None else self._interpolation
        code = interpolation_code(image, method, height, width)
        is_same_size = (height == image.shape[0]) & (width == image.shape[1])
        if is_same_size is True:
            return
        if self._antialias:
            need = "needs uint8 with antialias=True; put it before any Cast"
            image.require(image.type.dtype == np.uint8, need)
        image.require_arithmetic(unless=method == op.NEAREST or is_same_size)
        image.add((op.PillowResize if self._antialias else op.Resize)(height, width, code))


def interpolation_code(image: Builder, method: int, height: Number, width: Number) -> Number:
    """What the method means for each sample, on its way to that size."""
    if method == op.RANDOM:
        return image.draw(lambda rng: rng.integers(0, 5))
    return compute(best_interpolation, image.shape, height, width) if method == op.AUTO else method


def is_random(transform: Resampling) -> bool:
    return transform._interpolation == op.RANDOM


def best_interpolation(shape: Shape, height: Size, width: Size) -> Size:
    grows = (height > shape[0]) & (width > shape[1])
    shrinks = (height < shape[0]) & (width < shape[1])
    return choose(grows, op.CUBIC, choose(shrinks, op.AREA, op.BILINEAR))


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`np.where`, but a condition that holds for the whole batch keeps plain numbers plain."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


class Resize(Resampling):
    """Resize (H, W, C) images.

    Parameters
    ----------
    size : int or (width, height)
        The size of the result.
    keep_ratio : bool
        With a single number as `size`, give that size to the shorter side only.
    interpolation : int
        0 nearest, 1 bilinear, 2 cubic, 3 area, 4 Lanczos, 9 cubic to enlarge and area to shrink,
        or 10 for a random one of the first five.
    max_size : int, optional
        With `keep_ratio`, the most for the longer side. The shorter is then less than `size`.
    antialias : bool
        Resize uint8 exactly as Pillow's bilinear or bicubic filter does, which averages over all
        pixels when it shrinks. Only the part that a crop right after it keeps is computed.

    Examples
    --------
    >>> Resize(16, keep_ratio=True)(np.zeros((32, 48, 3), np.uint8)).shape
    (16, 24, 3)
    """

    _sets_size = True

    def __init__(
        self,
        size: int | Sequence[int],
        keep_ratio: bool = False,
        interpolation: int = 1,
        *,
        max_size: int | None = None,
        antialias: bool = False,
    ) -> None:
        check = Arguments(self)
        self._size = check.size(size)
        self._keep_ratio = bool(keep_ratio)
        self._set_filter(interpolation, antialias)
        self._max_size = None if max_size is None else check.whole("max_size", max_size, 1)
        holds = max_size is None or (keep_ratio and isinstance(self._size, int))
        check.require(holds, "max_size", max_size, "None without keep_ratio=True and a single size")

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.require_pixels()
        self._resize(image, *compute(self._result_size, image.shape))

    def _result_size(self, shape: Shape) -> tuple[Size, Size]:
        if not (self._keep_ratio and isinstance(self._size, int)):
            return height_width(self._size)
        height, width = shape[:2]
        short = choose(height < width, height, width)
        height, width = height * self._size // short, width * self._size // short
        if self._max_size is None:
            return height, width
        long = choose(height < width, width, height)
        limit = choose(long > self._max_size, self._max_size, long)
        return _at_least_one(height * limit // long), _at_least_one(width * limit // long)


def _at_least_one(size: Size) -> Size:
    return choose(size < 1, 1, size)


class Letterbox(Resampling):
    """Resize (H, W, C) images to fit into `size` with their own proportions, and pad them to it.

    The image is centred, as in YOLO.

    Parameters
    ----------
    size : int or (width, height)
        The size of the result.
    fill : float or sequence of float
        The colour of the bars: one value, or one for each channel.
    interpolation, antialias
        As for `Resize`.
    mask_value : int
        The label of a mask's bars.

    Examples
    --------
    >>> Letterbox(4, fill=9)(np.zeros((4, 8, 1), np.uint8))[:, 0, 0].tolist()
    [9, 0, 0, 9]
    """

    def __init__(
        self,
        size: int | Sequence[int],
        fill: float | Sequence[float] = 0,
        interpolation: int = 1,
        *,
        mask_value: int = 0,
        antialias: bool = False,
    ) -> None:
        check = Arguments(self)
        self._size = check.size(size)
        self._fill = check.numbers("fill", fill)
        self._set_filter(interpolation, antialias)
        self._mask_value = check.number("mask_value", mask_value)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.require_pixels()
        self._resize(image, *compute(self._fitting_size, image.shape))
        height, width = height_width(self._size)
        below, beside = height - image.shape[0], width - image.shape[1]
        sides = below // 2, below - below // 2, beside // 2, beside - beside // 2
        add_border(image, sides, self._fill, self._mask_value)
        image.add(op.Crop(0, 0, height, width))  # which only says that all are of one size

    def _fitting_size(self, shape: Shape) -> tuple[Size, ...]:
        height, width = height_width(self._size)
        is_wide = shape[1] * height > shape[0] * width
        room, side = choose(is_wide, width, height), choose(is_wide, shape[1], shape[0])
        return tuple(_at_least_one((2 * own * room + side) // (2 * side)) for own in shape[:2])

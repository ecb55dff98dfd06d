"""Transforms that cut a window out of each image."""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np

from batchload.common.arguments import Arguments, height_width
from batchload.common.shapes import Shape, Size
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.params import compute
from batchload.kernels import overlap
from batchload.sampling.draws import Draws, frames_of_own_clip
from batchload.transforms.base import BuiltIn
from batchload.transforms.geometry import Resampling, add_border, choose

TRIES = 10
_SSD_CONSTRAINTS = (*((least, None) for least in (0.1, 0.3, 0.5, 0.7, 0.9)), (None, 1))


class Box(NamedTuple):
    top: Size
    left: Size
    height: Size
    width: Size


class _Crop(Resampling):
    """Draws a box, cuts it out and brings it to `_size`."""

    _size: Any

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        self._prepare(image)
        image.require_pixels()
        image.add(op.Crop(*image.draw(self._draw, image.shape)))
        if self._size is not None:
            self._resize(image, *height_width(self._size))

    def _prepare(self, image: Builder) -> None:
        """Pad the image, or check its size."""

    def _draw(self, rng: Draws, shape: Shape) -> Box:
        raise NotImplementedError

    def _fitting_size(self, shape: Shape) -> tuple[Size, Size]:
        """`_size`, shrunk at its own aspect ratio until it fits the image."""
        (height, width), (room_height, room_width) = height_width(self._size), shape[:2]
        too_high = room_height < height
        width, height = (
            choose(too_high, width * room_height / height, width),
            choose(too_high, room_height, height),
        )
        too_wide = room_width < width
        width, height = (
            choose(too_wide, room_width, width),
            choose(too_wide, height * room_width / width, height),
        )
        return _whole(height), _whole(width)

    def _centred_box(self, shape: Shape) -> Box:
        height, width = self._fitting_size(shape)
        return Box((shape[0] - height) // 2, (shape[1] - width) // 2, height, width)


class CenterCrop(_Crop):
    """Cut the middle out of (H, W, C) images. A smaller image is cropped and then enlarged.

    Parameters
    ----------
    size : int or (width, height)
        The size of the result.
    interpolation, antialias
        As for `Resize`.

    Examples
    --------
    >>> CenterCrop((24, 16))(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 16, 24, 3)
    """

    def __init__(
        self, size: int | Sequence[int], interpolation: int = 1, *, antialias: bool = False
    ) -> None:
        check = Arguments(self)
        self._size = check.size(size)
        self._set_filter(interpolation, antialias)

    def _draw(self, rng: Draws, shape: Shape) -> Box:
        return self._centred_box(shape)


class CropResize(_Crop):
    """Cut one fixed window out of (H, W, C) images, and resize it if `size` is given.

    Parameters
    ----------
    x, y, width, height : int
        The window, which must lie inside the image.
    size : int or (width, height), optional
        The size of the result.
    interpolation, antialias
        As for `Resize`; bilinear by default.

    Examples
    --------
    >>> CropResize(2, 4, 20, 10)(np.zeros((32, 32, 3), np.uint8)).shape
    (10, 20, 3)
    """

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: int | Sequence[int] | None = None,
        interpolation: int | None = None,
        *,
        antialias: bool = False,
    ) -> None:
        check = Arguments(self)
        self._x, self._y = check.whole("x", x), check.whole("y", y)
        self._width, self._height = check.whole("width", width, 1), check.whole("height", height, 1)
        self._size = None if size is None else check.size(size)
        self._set_filter(interpolation, antialias)

    def _prepare(self, image: Builder) -> None:
        bottom, right = self._y + self._height, self._x + self._width
        image.require(
            (image.shape[0] >= bottom) & (image.shape[1] >= right),
            f"needs at least {bottom} rows and {right} columns; move the window or Resize first",
        )

    def _draw(self, rng: Draws, shape: Shape) -> Box:
        return Box(self._y, self._x, self._height, self._width)


class RandomCrop(_Crop):
    """Pad (H, W, C) images, and cut a window out of each at a random place.

    An image that is smaller than `size` even when padded is cropped and then enlarged.

    Parameters
    ----------
    size : int or (width, height)
        The size of the result.
    pad : int or (top, bottom, left, right), optional
        The border to add first.
    pad_value : float or sequence of float
        Its colour: one value, or one for each channel.
    interpolation, antialias
        As for `Resize`.
    mask_value : int
        The label of a mask's border.
    pad_if_needed : bool
        Pad an image that is too small at its bottom and right, and never enlarge it.

    Examples
    --------
    >>> RandomCrop(32, pad=4)(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    def __init__(
        self,
        size: int | Sequence[int],
        pad: int | Sequence[int] | None = None,
        pad_value: float | Sequence[float] = 0,
        interpolation: int = 1,
        *,
        mask_value: int = 0,
        pad_if_needed: bool = False,
        antialias: bool = False,
    ) -> None:
        check = Arguments(self)
        self._size = check.size(size)
        self._pad = None if pad is None else check.padding(pad)
        self._pad_value = check.numbers("pad_value", pad_value)
        self._set_filter(interpolation, antialias)
        self._mask_value = check.number("mask_value", mask_value)
        self._pad_if_needed = bool(pad_if_needed)

    def _prepare(self, image: Builder) -> None:
        sides = compute(self._sides, image.shape) if self._pad_if_needed else self._pad
        if sides:
            add_border(image, sides, self._pad_value, self._mask_value)

    def _sides(self, shape: Shape) -> tuple[Size, ...]:
        top, bottom, left, right = np.broadcast_to(self._pad or 0, 4).tolist()
        height, width = height_width(self._size)
        below, beside = height - shape[0] - top, width - shape[1] - left
        return (
            top,
            choose(below > bottom, below, bottom),
            left,
            choose(beside > right, beside, right),
        )

    def _draw(self, rng: Draws, shape: Shape) -> Box:
        return placed_at_random(rng, shape, *self._fitting_size(shape))


class RandomResizedCrop(_Crop):
    """Cut a window of random area and aspect ratio out of each (H, W, C) image, and resize it.

    Parameters
    ----------
    size : int or (width, height)
        The size of the result.
    scale : (float, float)
        The range of the window's share of the image's area.
    ratio : (float, float)
        The range of its width over its height.
    interpolation, antialias
        As for `Resize`.

    Examples
    --------
    >>> RandomResizedCrop(224)(np.zeros((375, 500, 3), np.uint8)).shape
    (224, 224, 3)
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3.0 / 4.0, 4.0 / 3.0),
        interpolation: int = 1,
        *,
        antialias: bool = False,
    ) -> None:
        check = Arguments(self)
        self._size = check.size(size)
        self._scale = check.bounds("scale", (scale, 1.0) if np.isscalar(scale) else scale)
        check.require(self._scale[0] >= 0 < self._scale[1], "scale", scale, "shares of the area")
        self._ratio = check.bounds("ratio", ratio, positive=True)
        self._set_filter(interpolation, antialias)

    def _draw(self, rng: Draws, shape: Shape) -> Box:
        shares = rng.uniform(*self._scale, size=TRIES)
        ratios = np.exp(rng.uniform(math.log(self._ratio[0]), math.log(self._ratio[1]), TRIES))
        return first_that_fits(rng, shape, shares, ratios, self._centred_box)[1]


class RandomIoUCrop(BuiltIn):
    """SSD's sampler: cut a window out of each (H, W, C) image that suits its ``boxes=``.

    For each constraint it looks for a window whose intersection over union with every box is
    within the limits, and then takes one of those or the whole image. Boxes whose centre lies
    outside are dropped, but never all. An image without boxes gets any window. The arguments and
    the distribution are those of GluonCV's ``random_crop_with_constraints``. Resize after it.

    Parameters
    ----------
    min_scale, max_scale : float
        The range of the window's side as a share of the image's.
    max_aspect_ratio : float
        How much wider or higher than the image's shape it may be.
    constraints : sequence of (float or None, float or None), optional
        Lower and upper limits. By default at least 0.1, 0.3, 0.5, 0.7 or 0.9, and none.
    max_trial : int
        How many windows to try for each constraint.

    Examples
    --------
    >>> RandomIoUCrop(0.5, 0.5, 1)(np.zeros((32, 48, 3), np.uint8)).shape
    (16, 24, 3)
    """

    _moves_pixels = True

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1,
        max_aspect_ratio: float = 2,
        constraints: Sequence[Sequence[float | None]] | None = None,
        max_trial: int = 50,
    ) -> None:
        check = Arguments(self)
        self._min_scale = check.number("min_scale", min_scale, 0, 1)
        self._max_scale = check.number("max_scale", max_scale, min_scale, 1)
        self._max_aspect_ratio = check.number("max_aspect_ratio", max_aspect_ratio, 1)
        self._max_trial = check.whole("max_trial", max_trial, 1)
        pairs: Any = _SSD_CONSTRAINTS if constraints is None else constraints
        are_pairs = np.iterable(pairs) and all(np.shape(pair) == (2,) for pair in pairs)
        check.require(are_pairs, "constraints", constraints, "pairs such as [(0.5, None)]")
        limits = [(low or 0, 1 if high is None else high) for low, high in pairs]
        self._limits = tuple(check.bounds("constraints", pair) for pair in limits)
        self._constraints = None if constraints is None else self._limits

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.require_pixels()
        image.add(op.CropAroundBoxes(*image.draw(self._draw, image.shape, image.boxes())))

    def _draw(self, rng: Draws, shape: Shape, boxes: tuple[np.ndarray, np.ndarray] | None) -> Box:
        count, limits = len(rng), np.array(self._limits, np.float64).reshape(-1, 2)
        rows, kept = boxes or (np.empty((count, 0, 4)), np.empty((count, 0), bool))
        if (frames := frames_of_own_clip(rng)).shape[1] > 1:  # one window has to suit them all
            rows, kept = rows[frames], kept[frames] & (frames >= 0)[..., None]
            rows, kept = rows.reshape(count, -1, rows.shape[-1]), kept.reshape(count, -1)
        windows = np.zeros((count, 4))
        windows[:, 2], windows[:, 3] = shape[:2]
        seeds = rng.integers(0, 2**53).astype(np.uint64)
        shapes = np.array([self._min_scale, self._max_scale, self._max_aspect_ratio], np.float64)
        overlap.chooser()(windows, rows, kept, seeds, limits, self._max_trial, shapes)
        return Box(*windows.astype(np.int64).T)


def first_that_fits(
    rng: Draws, shape: Shape, shares: np.ndarray, ratios: np.ndarray, otherwise: Callable[..., Box]
) -> tuple[np.ndarray, Box]:
    """Whether one of a sample's tries of area and ratio fits; its box, or `otherwise(shape)`."""
    room_height, room_width = (np.reshape(size, (-1, 1)) for size in shape[:2])
    area = shares * (room_height * room_width)
    heights, widths = np.rint(np.sqrt(area / ratios)), np.rint(np.sqrt(area * ratios))
    fits = (heights <= room_height) & (widths <= room_width) & (heights * widths > 0)
    first = np.arange(len(fits)), fits.argmax(axis=1)
    box = placed_at_random(rng, shape, _whole(heights[first]), _whole(widths[first]))
    found = fits[first]
    if not found.all():
        box = Box(*(np.where(found, *choices) for choices in zip(box, otherwise(shape))))
    return found, box


def placed_at_random(rng: Draws, shape: Shape, height: Size, width: Size) -> Box:
    top, left = rng.integers(0, shape[0] - height + 1), rng.integers(0, shape[1] - width + 1)
    return Box(top, left, height, width)


def _whole(size: Any) -> Size:
    return (
        np.maximum(size.astype(np.int64), 1) if isinstance(size, np.ndarray) else max(int(size), 1)
    )

"""Transforms that draw the size of their result."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.common.arguments import Arguments, height_width
from batchload.common.shapes import Shape
from batchload.graph.builder import Builder
from batchload.sampling.draws import Draws
from batchload.transforms.base import BuiltIn
from batchload.transforms.geometry import Resampling, add_border


class RandomRescale(Resampling):
    """Resize each (H, W, C) image by its own random factor, keeping its aspect ratio.

    Follow it with ``RandomCrop(size, pad_if_needed=True)`` for GluonCV's segmentation recipe.

    Parameters
    ----------
    scale : (float, float)
        The range of the factor.
    base_size : int, optional
        The length of the longer side at a factor of 1; by default the image's own.
    interpolation, antialias
        As for `Resize`.

    Examples
    --------
    >>> RandomRescale((0.5, 0.5), base_size=96)(np.zeros((24, 32, 3), np.uint8)).shape
    (36, 48, 3)
    """

    def __init__(
        self,
        scale: Sequence[float] = (0.5, 2.0),
        base_size: int | None = None,
        interpolation: int = 1,
        *,
        antialias: bool = False,
    ) -> None:
        check = Arguments(self)
        self._scale = check.bounds("scale", scale, positive=True)
        self._base_size = None if base_size is None else check.whole("base_size", base_size, 1)
        self._set_filter(interpolation, antialias)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.require_pixels()
        self._resize(image, *image.draw(self._draw, image.shape))

    def _draw(self, rng: Draws, shape: Shape) -> tuple[np.ndarray, ...]:
        own = np.maximum(shape[0], shape[1])
        low, high = (np.int64((self._base_size or own) * factor) for factor in self._scale)
        longer = rng.integers(low, high + 1)
        return tuple((side * longer / own + 0.5).astype(np.int64).clip(1) for side in shape[:2])


class RandomExpand(BuiltIn):
    """Put each (H, W, C) image at a random place on a larger canvas, as SSD does to zoom out.

    Crops and a resize that follow it read the image itself, so the canvas is never built.

    Parameters
    ----------
    max_ratio : float
        The canvas's sides are from 1 to this many times the image's.
    fill : float or sequence of float
        Its colour: one value, or one for each channel.
    keep_ratio : bool
        Whether both sides grow alike.
    p : float
        The probability that an image is expanded at all.
    mask_value : int
        The label of a mask's canvas.

    Examples
    --------
    >>> height, width, _ = RandomExpand(2, p=1)(np.zeros((32, 32, 3), np.uint8)).shape
    >>> 32 <= height == width <= 64
    True
    """

    _moves_pixels = True

    def __init__(
        self,
        max_ratio: float = 4,
        fill: float | Sequence[float] = 0,
        keep_ratio: bool = True,
        p: float = 0.5,
        *,
        mask_value: int = 0,
    ) -> None:
        check = Arguments(self)
        self._max_ratio = check.number("max_ratio", max_ratio, 1)
        self._fill = check.numbers("fill", fill)
        self._keep_ratio = bool(keep_ratio)
        self._p = check.probability("p", p)
        self._mask_value = check.number("mask_value", mask_value)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        add_border(image, image.draw(self._draw, image.shape), self._fill, self._mask_value)

    def _draw(self, rng: Draws, shape: Shape) -> tuple[np.ndarray, ...]:
        down, across = np.where(rng.coin(self._p), rng.uniform(1, self._max_ratio, 2).T, 1)
        sides: list[np.ndarray] = []
        for size, ratio in zip(shape, (down, down if self._keep_ratio else across)):
            slack = (size * ratio).astype(np.int64) - size
            before = rng.integers(0, slack + 1)
            sides += before, slack - before
        return tuple(sides)


class MultiScale(Resampling):
    """Resize (H, W, C) images to one of several sizes: the same for a batch, and on all ranks.

    Only batchload's loader knows where a batch begins. Elsewhere each call draws a size.

    Parameters
    ----------
    sizes : sequence of int or of (width, height)
        The sizes to draw from.
    every : int
        How many batches in a row get the same draw.
    interpolation, antialias
        As for `Resize`.

    Examples
    --------
    >>> MultiScale(range(320, 609, 32))(np.zeros((2, 8, 8, 3), np.uint8)).shape[1] % 32
    0
    """

    _sets_size = True

    def __init__(
        self,
        sizes: Sequence[Any],
        every: int = 1,
        interpolation: int = 1,
        *,
        antialias: bool = False,
    ) -> None:
        check = Arguments(self)
        holds = isinstance(sizes, (list, tuple, range, np.ndarray)) and len(sizes)
        check.require(holds, "sizes", sizes, "a list of numbers or of (width, height)")
        self._sizes = tuple(map(check.size, sizes))
        self._every = check.whole("every", every, 1)
        self._set_filter(interpolation, antialias)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.require_pixels()
        size = image.draw_for_batch(self._every, [height_width(size) for size in self._sizes])
        self._resize(image, *size)

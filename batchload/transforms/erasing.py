"""Transforms that cover a random part of each image."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.common.arguments import Arguments, height_width
from batchload.common.shapes import Shape
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.params import Param
from batchload.graph.types import Layout
from batchload.kernels import patch
from batchload.sampling.draws import Draws
from batchload.transforms.base import BuiltIn

_CIFAR_MEAN = (125.31, 122.96, 113.86)


def box_around(rng: Draws, room: Shape, height: Any, width: Any) -> tuple[np.ndarray, ...]:
    """Top, bottom, left and right of a box about a random pixel, cut off at the edges."""
    edges: list[np.ndarray] = []
    for space, size, place in zip(room, (height, width), rng.random(2).T):
        start = (place * space).astype(np.int64) - size // 2
        edges += np.maximum(start, 0), np.minimum(start + size, space)
    return tuple(edges)


class RandomErasing(BuiltIn):
    """Paint a random rectangle over (H, W, C) images in 0..255, as GluonCV's class does.

    Parameters
    ----------
    probability : float
        The probability of a try. A rectangle that does not fit is left out.
    s_min, s_max : float
        The range of its share of the image's area.
    ratio : float
        Its height over its width is uniform between this and its inverse.
    mean : float or sequence of float
        Its colour. A grey image takes the first value.

    Examples
    --------
    >>> RandomErasing()(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    def __init__(
        self,
        probability: float = 0.5,
        s_min: float = 0.02,
        s_max: float = 0.4,
        ratio: float = 0.3,
        mean: float | Sequence[float] = _CIFAR_MEAN,
    ) -> None:
        check = Arguments(self)
        self._probability = check.probability("probability", probability)
        self._s_min = check.probability("s_min", s_min)
        self._s_max = check.number("s_max", s_max, s_min, 1)
        self._ratio = check.number("ratio", ratio)
        check.require(ratio > 0, "ratio", ratio, "positive")
        self._mean = check.numbers("mean", mean)

    def _draw(self, rng: Draws, shape: Shape) -> tuple[np.ndarray, ...]:
        chosen = rng.coin(self._probability)
        area = rng.uniform(self._s_min, self._s_max) * shape[0] * shape[1]
        ratio = rng.uniform(self._ratio, 1 / self._ratio)
        height, width = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
        top, left = rng.integers(0, shape[0] - height + 1), rng.integers(0, shape[1] - width + 1)
        chosen &= (height < shape[0]) & (width < shape[1])
        return tuple(edge * chosen for edge in (top, top + height, left, left + width))

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        takes_first = image.type.channels == 1 and isinstance(self._mean, tuple)
        _fill_box(
            image, image.draw(self._draw, image.shape), self._mean[0] if takes_first else self._mean
        )


def _fill_box(image: Builder, box: tuple[Param, ...], value: Any) -> None:
    args: tuple[Any, ...] = (*box, image.type.likely_layout is Layout.CHW)
    image.add(op.FillBox(patch.fill_box, args, image.filling(value), only_copies=True))


class Cutout(BuiltIn):
    """Blank a box about a random pixel of each image, before or after `ToTensor`.

    Parameters
    ----------
    size : int or (width, height)
        The size of the box, which may reach over the edge.
    fill : float or sequence of float
        Its colour: one value, or one for each channel.
    p : float
        The probability that an image gets a box.

    Examples
    --------
    >>> bool(Cutout(16)(np.ones((3, 32, 32), np.float32)).min() == 0)
    True
    """

    def __init__(
        self, size: int | Sequence[int], fill: float | Sequence[float] = 0, p: float = 1.0
    ) -> None:
        check = Arguments(self)
        self._size = check.size(size)
        self._fill = check.numbers("fill", fill)
        self._p = check.probability("p", p)

    def _draw(self, rng: Draws, size: Shape) -> tuple[np.ndarray, ...]:
        chosen = rng.coin(self._p)
        return tuple(edge * chosen for edge in box_around(rng, size, *height_width(self._size)))

    def _emit_operations(self, image: Builder) -> None:
        image.require_image()
        image.require_clear_layout()
        _fill_box(image, image.draw(self._draw, image.type.size), self._fill)

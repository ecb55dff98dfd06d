"""Blur, noise and solarization."""

from __future__ import annotations

import math
from typing import Any, Sequence

import numpy as np

from batchload.common.arguments import Arguments, height_width
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.params import Param, compute
from batchload.kernels import blur, noise, tone
from batchload.sampling.draws import Draws
from batchload.transforms.base import BuiltIn
from batchload.transforms.colour import Colouring


class GaussianBlur(BuiltIn):
    """Blur each (H, W, C) image with its own sigma. The border is reflected, as in torchvision.

    Parameters
    ----------
    kernel_size : int or (width, height), optional
        Odd sizes at which the Gaussian is cut off. By default it is not.
    sigma : float or (float, float)
        The standard deviation in pixels, or its range.

    Examples
    --------
    >>> GaussianBlur(3, sigma=1)(np.array([[[0], [0], [200], [0], [0]]], np.uint8)).ravel().tolist()
    [0, 55, 90, 55, 0]
    """

    def __init__(
        self,
        kernel_size: int | Sequence[int] | None = None,
        sigma: float | Sequence[float] = (0.1, 2.0),
    ) -> None:
        check = Arguments(self)
        if kernel_size is not None:
            is_odd = np.size(kernel_size) in (1, 2) and all(
                isinstance(size, np.integer) and size > 0 and size % 2
                for size in np.ravel(kernel_size)
            )
            check.require(is_odd, "kernel_size", kernel_size, "odd: a number or (width, height)")
        self._kernel_size = None if kernel_size is None else check.size(kernel_size)
        self._sigma = check.bounds("sigma", (sigma, sigma) if np.isscalar(sigma) else sigma)
        holds = self._sigma[0] >= 0 and 0 < self._sigma[1] <= 1000
        check.require(holds, "sigma", sigma, "a number of pixels above 0, or their range")

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.require_pixels()
        image.require_arithmetic()
        widest = math.ceil(blur.SIGMAS * self._sigma[1])
        work = compute(blur.work_bytes, *image.shape[:2], image.type.channels, widest)
        image.add(op.RunKernel(blur.gaussian, image.draw(self._draw), work_bytes=work))

    def _draw(self, rng: Draws) -> tuple[Any, ...]:
        """Sigma, and the radius down and across."""
        sigma = rng.uniform(*self._sigma).clip(min=1e-6)
        radius = np.floor(blur.SIGMAS * sigma + 0.5)
        sizes = height_width(self._kernel_size or 2**31)
        return (sigma, *(radius.clip(max=size // 2) for size in sizes))


class GaussianNoise(BuiltIn):
    """Add normal noise to every value of a sample, before or after `ToTensor`, as torchvision does.

    Parameters
    ----------
    mean : float
        The mean of the noise. For uint8 it is a share of 255, as `sigma` is.
    sigma : float or (float, float)
        Its standard deviation, or a range from which each sample draws one.
    clip : bool
        Whether a float image that lies in 0..1 stays there. uint8 never wraps around.

    Examples
    --------
    >>> round(GaussianNoise(sigma=0.1)(np.full((99, 99, 3), 128, np.uint8)).std() / 255, 2)
    0.1
    """

    def __init__(
        self, mean: float = 0.0, sigma: float | Sequence[float] = 0.1, clip: bool = True
    ) -> None:
        check = Arguments(self)
        self._mean = check.number("mean", mean)
        self._sigma = check.bounds("sigma", (sigma, sigma) if np.isscalar(sigma) else sigma)
        check.require(self._sigma[0] >= 0, "sigma", sigma, "at least 0")
        self._clip = bool(clip)

    def _draw(self, rng: Draws) -> tuple[np.ndarray, np.ndarray]:
        return rng.uniform(*self._sigma), rng.integers(0, 2**53)

    def _emit_operations(self, image: Builder) -> None:
        image.require_arithmetic()
        are_bytes = image.type.dtype == np.uint8
        holds = not are_bytes or max(abs(self._mean), self._sigma[1]) <= 1
        image.require(holds, "takes mean and sigma as shares of 255; divide them by that")
        (sigma, seed), unit = image.draw(self._draw), 255 if are_bytes else 1
        args = self._mean * unit, sigma * unit, seed, self._clip and not are_bytes
        constants = noise.quantiles()
        image.add(op.RunKernel(noise.add_gaussian, args, constants, work_bytes=noise.WORK_BYTES))


class RandomSolarize(Colouring):
    """With probability `p`, invert the values from `threshold` up in a uint8 (H, W, C) image.

    Examples
    --------
    >>> RandomSolarize(128, p=1)(np.array([[[127], [200]]], np.uint8)).ravel().tolist()
    [127, 55]
    """

    def __init__(self, threshold: float = 128, p: float = 0.5) -> None:
        check = Arguments(self)
        self._threshold = check.number("threshold", threshold, 0, 255)
        check.require(not 0 < threshold < 1, "threshold", threshold, "a level in 0..255")
        self._p = check.probability("p", p)

    def _draw(self, rng: Draws) -> np.ndarray:
        return rng.coin(self._p)

    def _apply(self, image: Builder, chosen: Param) -> None:
        image.require(image.type.dtype == np.uint8, "needs uint8; put it before any Cast")
        with image.only(chosen):
            image.add(op.RunKernel(tone.solarize, (math.ceil(self._threshold),)))

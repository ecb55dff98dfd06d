"""RandAugment (Cubuk et al., 2020), with the operations and ranges that torchvision settled on."""

from __future__ import annotations

import enum
from typing import Sequence

import numpy as np

from batchload.columns import Shape
from batchload.kernels import colour, tone, warp
from batchload.kernels.chain import UINT8, Chain
from batchload.sampling.draws import Draws
from batchload.transforms.arguments import Arguments
from batchload.transforms.colour import Colouring, recolour


class Operation(enum.IntEnum):
    IDENTITY = 0
    SHEAR_X = 1
    SHEAR_Y = 2
    TRANSLATE_X = 3
    TRANSLATE_Y = 4
    ROTATE = 5
    BRIGHTNESS = 6
    COLOUR = 7
    CONTRAST = 8
    SHARPNESS = 9
    POSTERIZE = 10
    SOLARIZE = 11
    AUTO_CONTRAST = 12
    EQUALIZE = 13


# At the highest magnitude.
_SHEAR, _SHIFT, _DEGREES, _FACTOR, _DROPPED_BITS = 0.3, 150 / 331, 30, 0.9, 4

_BY_FACTOR = {
    Operation.BRIGHTNESS: colour.brightness,
    Operation.COLOUR: colour.saturation,
    Operation.CONTRAST: colour.contrast,
}


class RandAugment(Colouring):
    """Apply `num_ops` operations, drawn anew for each uint8 (H, W, C) image.

    The fourteen operations are identity, shear and shift along either axis, rotation, brightness,
    colour, contrast, sharpness, posterize, solarize, auto-contrast and equalize. The geometric
    ones work about the centre, by nearest neighbour.

    Parameters
    ----------
    num_ops : int
        How many operations an image gets.
    magnitude : int
        Their strength, from 0 to ``num_magnitude_bins - 1``.
    num_magnitude_bins : int
        The number of strengths.
    fill : float or sequence of float
        The colour of what a geometric operation uncovers.
    mask_value : int
        The label of the same area in a mask.

    Examples
    --------
    >>> RandAugment(2, 9)(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    _moves_pixels = True

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        fill: float | Sequence[float] = 0,
        *,
        mask_value: int = 0,
    ) -> None:
        check = Arguments(self)
        self._num_ops = check.whole("num_ops", num_ops)
        self._num_magnitude_bins = check.whole("num_magnitude_bins", num_magnitude_bins, 2)
        self._magnitude = check.number("magnitude", magnitude, 0, num_magnitude_bins - 1)
        self._fill = check.numbers("fill", fill)
        self._mask_value = check.number("mask_value", mask_value)

    def _check(self, chain: Chain) -> None:
        if chain.is_mask:
            self._require_hwc(chain)
        else:
            super()._check(chain)
            self._require(chain.dtype == UINT8, chain, "needs uint8; put it before any Cast")

    def _draw(self, rng: Draws, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """The operations, and their strengths from -1 to 1."""
        strength = self._magnitude / (self._num_magnitude_bins - 1)
        operations = rng.integers(0, len(Operation), size=self._num_ops)
        return operations, np.where(rng.coin(size=self._num_ops), -strength, strength)

    def _apply(self, chain: Chain, params: tuple[np.ndarray, np.ndarray]) -> None:
        for operations, strengths in zip(params[0].T, params[1].T):
            self._warp(chain, operations, strengths)
            if not chain.is_mask:
                _retone(chain, operations, strengths)

    def _warp(self, chain: Chain, operations: np.ndarray, strengths: np.ndarray) -> None:
        def amount(operation: Operation, most: float | np.ndarray) -> np.ndarray:
            return (operations == operation.value) * strengths * most

        height, width = chain.shape[:2]
        angle = np.radians(amount(Operation.ROTATE, _DEGREES))
        cosine, sine = np.cos(angle), np.sin(angle)
        matrix = (
            cosine,
            amount(Operation.SHEAR_X, _SHEAR) - sine,
            np.trunc(amount(Operation.TRANSLATE_X, _SHIFT * width)),
            amount(Operation.SHEAR_Y, _SHEAR) + sine,
            cosine,
            np.trunc(amount(Operation.TRANSLATE_Y, _SHIFT * height)),
        )
        fill = self._filling(
            chain, self._mask_value if chain.is_mask else self._fill, chain.channels
        )
        with chain.only(_among(operations, Operation.SHEAR_X, Operation.ROTATE)):
            chain.move(warp.affine_nearest, *matrix, constants=fill, work_bytes=8 * width)


def _retone(chain: Chain, operations: np.ndarray, strengths: np.ndarray) -> None:
    factors, level = 1 + _FACTOR * strengths, abs(float(strengths[0]))
    for operation, kernel in _BY_FACTOR.items():
        with chain.only(operations == operation.value):
            recolour(chain, kernel, factors)
    with chain.only(operations == Operation.SHARPNESS.value):
        chain.call(tone.sharpness, factors)
    with chain.only(operations == Operation.POSTERIZE.value):
        chain.call(tone.posterize_or_solarize, 256 - 2 ** round(level * _DROPPED_BITS), 256)
    with chain.only(operations == Operation.SOLARIZE.value):
        chain.call(tone.posterize_or_solarize, 255, np.ceil(255 * (1 - level)))
    with chain.only(_among(operations, Operation.AUTO_CONTRAST, Operation.EQUALIZE)):
        equalises = operations == Operation.EQUALIZE.value
        chain.call(tone.spread_histogram, equalises, work_bytes=tone.HISTOGRAM_BYTES)


def _among(operations: np.ndarray, first: Operation, last: Operation) -> np.ndarray:
    return (operations >= first.value) & (operations <= last.value)

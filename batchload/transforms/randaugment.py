"""RandAugment (Cubuk et al., 2020) and its kin, with torchvision's operations and ranges."""

from __future__ import annotations

import enum
import functools
import math
import re
from typing import Any, NamedTuple, Sequence

import numpy as np

from batchload.common.arguments import Arguments
from batchload.common.shapes import Size
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.params import Param, compute
from batchload.kernels import colour, tone
from batchload.sampling.draws import Draws
from batchload.transforms.colour import Colouring, columns, for_channels
from batchload.transforms.policies import POLICIES


class Edit(enum.IntEnum):
    """What the papers call an operation."""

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


class _Ranges(NamedTuple):
    """At the highest magnitude."""

    shear: float
    shift: float
    shifts_in_pixels: bool  # or else in shares of the image's size
    degrees: float
    factor: float
    dropped_bits: int


_USUAL, _WIDE = _Ranges(0.3, 150 / 331, False, 30, 0.9, 4), _Ranges(0.99, 32, True, 135, 0.99, 6)

# Within a level, a variant is twice the edit, plus 1 for the negative direction.
_PER_LEVEL = 2 * len(Edit)

# From BRIGHTNESS on, in order.
_TONE_KERNELS = (
    colour.brightness,
    colour.saturation,
    colour.contrast,
    tone.sharpness,
    tone.posterize,
    tone.solarize,
    tone.spread_histogram,
    tone.spread_histogram,
)


class _Augment(Colouring):
    """Draws variants: numbers that each stand for an edit, its direction and its level."""

    _moves_pixels = True
    _ranges = _USUAL
    _fill: Any
    _mask_value: float

    def _set_fills(self, fill: Any, mask_value: Any) -> None:
        check = Arguments(self)
        self._fill = check.numbers("fill", fill)
        self._mask_value = check.number("mask_value", mask_value)

    def _levels(self) -> tuple[float, ...]:
        """The strengths that it can draw, from 0 to 1."""
        raise NotImplementedError

    def _apply(self, image: Builder, variants: Param) -> None:
        image.require(image.type.dtype == np.uint8, "needs uint8; put it before any Cast")
        kernels = tuple(for_channels(kernel, image) for kernel in _TONE_KERNELS)
        for variant in columns(variants):
            moves, matrix, tones, amounts = compute(self._arguments, variant, *image.shape[:2])
            with image.only(moves):
                image.add(op.Affine(matrix, image.filling(self._fill), self._mask_value))
            with image.only(tones >= 0):
                image.add(op.OneOf(kernels, tones, amounts, tone.WORK_BYTES))

    def _arguments(self, variant: np.ndarray, height: Size, width: Size) -> tuple[Any, ...]:
        """For each sample: whether it is warped, the matrix, its tone kernel and the amount."""
        matrices, amounts = _variants(self._ranges, self._levels())
        operations = variant % _PER_LEVEL // 2
        tones = operations - Edit.BRIGHTNESS.value
        xx, xy, x_shift, yx, yy, y_shift = matrices[variant].T
        if not self._ranges.shifts_in_pixels:
            x_shift, y_shift = x_shift * width, y_shift * height
        matrix = xx, xy, np.trunc(x_shift), yx, yy, np.trunc(y_shift)
        return (operations > 0) & (tones < 0), matrix, tones, amounts[variant]


class RandAugment(_Augment):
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
        self._set_fills(fill, mask_value)

    def _levels(self) -> tuple[float, ...]:
        return (self._magnitude / (self._num_magnitude_bins - 1),)

    def _draw(self, rng: Draws) -> np.ndarray:
        return rng.integers(0, 2 * len(Edit), size=self._num_ops)


class TrivialAugment(_Augment):
    """Apply one operation at a random strength to each uint8 (H, W, C) image.

    The operations are those of `RandAugment`, with the wide ranges of Müller and Hutter (2021), as
    in torchvision's ``TrivialAugmentWide``.

    Parameters
    ----------
    num_magnitude_bins, fill, mask_value
        As for `RandAugment`.

    Examples
    --------
    >>> TrivialAugment()(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    _ranges = _WIDE

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        fill: float | Sequence[float] = 0,
        *,
        mask_value: int = 0,
    ) -> None:
        bins = Arguments(self).whole("num_magnitude_bins", num_magnitude_bins, 2, 1000)
        self._num_magnitude_bins = bins
        self._set_fills(fill, mask_value)

    def _levels(self) -> tuple[float, ...]:
        return _even_levels(self._num_magnitude_bins)

    def _draw(self, rng: Draws) -> np.ndarray:
        level = rng.integers(0, self._num_magnitude_bins, size=1)
        return level * _PER_LEVEL + rng.integers(0, 2 * len(Edit), size=1)


class AutoAugment(_Augment):
    """Apply one of a learned policy's 25 pairs of operations to each uint8 (H, W, C) image.

    Parameters
    ----------
    policy : {"imagenet", "cifar10", "svhn"}
        The dataset that Cubuk et al. (2019) learned it on.
    fill, mask_value
        As for `RandAugment`.

    Examples
    --------
    >>> AutoAugment("cifar10")(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    def __init__(
        self, policy: str = "imagenet", fill: float | Sequence[float] = 0, *, mask_value: int = 0
    ) -> None:
        self._policy = Arguments(self).choice("policy", policy, list(POLICIES))
        self._set_fills(fill, mask_value)

    def _levels(self) -> tuple[float, ...]:
        return _even_levels(10)

    def _draw(self, rng: Draws) -> np.ndarray:
        variants, tenths = _pairs(self._policy)[:, rng.integers(0, 25)]
        return np.where(rng.random(2) < tenths / 10, variants + rng.coin(0.5, 2), 0)


@functools.lru_cache(maxsize=None)
def _even_levels(count: int) -> tuple[float, ...]:
    return tuple(step / (count - 1) for step in range(count))


@functools.lru_cache(maxsize=None)
def _pairs(policy: str) -> np.ndarray:
    """The variants and their probabilities in tenths, each of shape (25, 2)."""
    entries = []
    for name, tenths, level in re.findall(r"(\w+) (\d+) ?(\d?)", POLICIES[policy]):
        if name == "invert":
            name, level = "solarize", "9"  # whose threshold is 0
        entries.append((int(level or 0) * _PER_LEVEL + 2 * Edit[name.upper()], int(tenths)))
    return np.array(entries).T.reshape(2, -1, 2)


@functools.lru_cache(maxsize=64)
def _variants(ranges: _Ranges, levels: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each variant: its matrix, and the number that its kernel reads."""
    matrices, amounts = zip(*(_at_level(ranges, level) for level in levels))
    return np.concatenate(matrices), np.concatenate(amounts)


def _at_level(ranges: _Ranges, level: float) -> tuple[np.ndarray, np.ndarray]:
    signed = np.array([level, -level])
    matrices = np.zeros((len(Edit), 2, 6))
    xx, xy, x_shift, yx, yy, y_shift = np.moveaxis(matrices, 2, 0)
    xx[:] = yy[:] = 1
    xy[Edit.SHEAR_X] = yx[Edit.SHEAR_Y] = signed * ranges.shear
    x_shift[Edit.TRANSLATE_X] = y_shift[Edit.TRANSLATE_Y] = signed * ranges.shift
    angle = np.radians(signed * ranges.degrees)
    xx[Edit.ROTATE] = yy[Edit.ROTATE] = np.cos(angle)
    xy[Edit.ROTATE], yx[Edit.ROTATE] = -np.sin(angle), np.sin(angle)

    amounts = np.zeros((len(Edit), 2))
    amounts[Edit.BRIGHTNESS : Edit.POSTERIZE] = 1 + signed * ranges.factor
    amounts[Edit.POSTERIZE] = 256 - 2 ** round(level * ranges.dropped_bits)
    amounts[Edit.SOLARIZE] = math.ceil(round(255 * (1 - level), 9))  # 170.00000000000003 is 170
    amounts[Edit.EQUALIZE] = 1
    return matrices.reshape(-1, 6), amounts.ravel()

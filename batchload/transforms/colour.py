"""Random changes of colour, on (H, W, C) images with 1 or 3 channels."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.common.arguments import Arguments
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.params import Param, compute
from batchload.kernels import colour, pointwise
from batchload.kernels.compiler import Kernel
from batchload.sampling.draws import Draws
from batchload.transforms.base import BuiltIn

# The principal components of ImageNet's colours (Krizhevsky et al., 2012), scaled by their spread.
_COMPONENTS = np.array(
    np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
    * [55.46, 4.794, 1.148],
    np.float32,
)


def for_channels(kernel: Kernel, image: Builder) -> Kernel:
    """`kernel`, or a plain copy if it changes colours and the images are grey."""
    return pointwise.copy if image.type.channels == 1 and kernel in colour.RGB_ONLY else kernel


def _recolour(image: Builder, kernel: Kernel, *args: Param) -> None:
    if for_channels(kernel, image) is kernel:
        image.add(op.RunKernel(kernel, args))


def columns(table: Param) -> tuple[Param, ...]:
    """Each column of a table that has a row for each sample."""
    return compute(lambda rows: tuple(rows.T), table)


class Colouring(BuiltIn):
    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        need = "needs 1 or 3 channels; drop or convert the others first"
        image.require(image.type.channels in (1, 3), need)
        image.require_arithmetic()
        self._apply(image, image.draw(self._draw))

    def _draw(self, rng: Draws) -> Any:
        raise NotImplementedError

    def _apply(self, image: Builder, drawn: Any) -> None:
        raise NotImplementedError


class _RandomFactor(Colouring):
    _kernel: Kernel
    _spread: float

    def _draw(self, rng: Draws) -> np.ndarray:
        return rng.uniform(max(0, 1 - self._spread), 1 + self._spread)

    def _apply(self, image: Builder, factors: Param) -> None:
        _recolour(image, self._kernel, factors)


class RandomBrightness(_RandomFactor):
    """Multiply each (H, W, C) image by a factor from ``[max(0, 1 - brightness), 1 + brightness]``.

    Examples
    --------
    >>> RandomBrightness(0.4)(np.zeros((8, 32, 32, 3), np.uint8)).dtype
    dtype('uint8')
    """

    _kernel = colour.brightness

    def __init__(self, brightness: float) -> None:
        self._spread = self._brightness = Arguments(self).number("brightness", brightness, 0)


class RandomContrast(_RandomFactor):
    """Scale each (H, W, C) image about its mean grey by ``[max(0, 1 - contrast), 1 + contrast]``.

    Examples
    --------
    >>> RandomContrast(0.4)(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    _kernel = colour.contrast

    def __init__(self, contrast: float) -> None:
        self._spread = self._contrast = Arguments(self).number("contrast", contrast, 0)


class RandomSaturation(_RandomFactor):
    """Scale each (H, W, C) image's colours by ``[max(0, 1 - saturation), 1 + saturation]``.

    Grey pixels stay as they are. Gluon's class differs: it takes its grey from blue alone.

    Examples
    --------
    >>> RandomSaturation(0.9)(np.full((1, 1, 3), 200, np.uint8)).ravel().tolist()
    [200, 200, 200]
    """

    _kernel = colour.saturation

    def __init__(self, saturation: float) -> None:
        self._spread = self._saturation = Arguments(self).number("saturation", saturation, 0)


class RandomHue(_RandomFactor):
    """Turn the hue of each (H, W, C) image in 0..255 by up to `hue` full turns either way.

    Examples
    --------
    >>> RandomHue(0.1)(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    _kernel = colour.hue

    def __init__(self, hue: float) -> None:
        self._spread = self._hue = Arguments(self).number("hue", hue, 0)


class RandomColorJitter(Colouring):
    """Change brightness, contrast, saturation and hue, in a random order for each (H, W, C) image.

    Parameters
    ----------
    brightness, contrast, saturation : float
        Each factor is 1 plus or minus up to this much. Zero leaves the change out.
    hue : float
        The hue turns by up to this many full turns either way.

    Examples
    --------
    >>> RandomColorJitter(0.4, 0.4, 0.4)(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    _kernels = (colour.brightness, colour.contrast, colour.saturation, colour.hue)

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        check = Arguments(self)
        self._brightness = check.number("brightness", brightness, 0)
        self._contrast = check.number("contrast", contrast, 0)
        self._saturation = check.number("saturation", saturation, 0)
        self._hue = check.number("hue", hue, 0)
        spreads = np.array([self._brightness, self._contrast, self._saturation, self._hue], float)
        self._changes = np.flatnonzero(spreads)
        self._middles, self._spreads = np.array([1, 1, 1, 0])[self._changes], spreads[self._changes]

    def _draw(self, rng: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The order of the changes that are switched on, and their amounts."""
        order = rng.permutation(len(self._changes))
        swings = rng.uniform(-1, 1, size=len(self._changes))
        return order, self._middles[order] + self._spreads[order] * swings

    def _apply(self, image: Builder, drawn: tuple[Param, Param]) -> None:
        kernels = tuple(for_channels(self._kernels[change], image) for change in self._changes)
        for changes, amounts in zip(*map(columns, drawn)):
            image.add(op.OneOf(kernels, changes, amounts))


class RandomLighting(Colouring):
    """Add AlexNet's PCA noise to each (H, W, C) image in 0..255, with standard deviation `alpha`.

    Examples
    --------
    >>> RandomLighting(0.1)(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    def __init__(self, alpha: float) -> None:
        self._alpha = Arguments(self).number("alpha", alpha, 0)

    def _draw(self, rng: Draws) -> np.ndarray:
        return rng.normal(0, self._alpha, size=3).astype(np.float32)

    def _apply(self, image: Builder, alphas: Param) -> None:
        _recolour(image, colour.shift_channels, *compute(_shifts, alphas))


def _shifts(alphas: np.ndarray) -> tuple[np.ndarray, ...]:
    terms = alphas[:, None, :] * _COMPONENTS
    return tuple((terms[..., 0] + terms[..., 1] + terms[..., 2]).T)


class RandomGray(Colouring):
    """Turn each (H, W, C) image grey with probability `p`, keeping its channels and its dtype.

    Examples
    --------
    >>> RandomGray(p=1)(np.array([[[255, 0, 0]]], np.uint8)).ravel().tolist()
    [76, 76, 76]
    """

    def __init__(self, p: float = 0.5) -> None:
        self._p = Arguments(self).probability("p", p)

    def _draw(self, rng: Draws) -> np.ndarray:
        return rng.coin(self._p)

    def _apply(self, image: Builder, chosen: Param) -> None:
        with image.only(chosen):
            _recolour(image, colour.to_grey)

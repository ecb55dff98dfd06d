"""Rotation of float32 (C, H, W) images as Gluon has it, and warps of (H, W, C) ones."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.common.arguments import Arguments
from batchload.common.shapes import Shape
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.coordinates import inverted
from batchload.graph.params import Param
from batchload.kernels import warp
from batchload.sampling.draws import Draws
from batchload.transforms.base import BuiltIn

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])  # once around


class _Rotation(BuiltIn):
    _moves_pixels = True

    def __init__(self, zoom_in: bool, zoom_out: bool, mask_value: int) -> None:
        check = Arguments(self)
        check.require(not (zoom_in and zoom_out), "zoom_out", zoom_out, "False if zoom_in is set")
        self._zoom_in, self._zoom_out = bool(zoom_in), bool(zoom_out)
        self._mask_value = check.number("mask_value", mask_value)

    def _rotation(self, image: Builder, degrees: float | Param) -> op.Rotate:
        image.require(image.type.dtype == np.float32, "needs float32; put it after ToTensor")
        image.require_chw(moves=True)
        zoom = warp.ZOOM_IN if self._zoom_in else warp.ZOOM_OUT if self._zoom_out else warp.NO_ZOOM
        return op.Rotate(degrees, zoom, self._mask_value)


class Rotate(_Rotation):
    """Rotate float32 (C, H, W) images counter-clockwise about their centre, filling with zeros.

    Parameters
    ----------
    rotation_degrees : float
        The angle.
    zoom_in : bool
        Enlarge until no fill shows.
    zoom_out : bool
        Shrink until the whole image shows.
    mask_value : int
        The label of a mask's corners.

    Examples
    --------
    >>> Rotate(90)(np.array([[[1, 2], [3, 4]]], np.float32)).round().tolist()
    [[[2.0, 4.0], [1.0, 3.0]]]
    """

    def __init__(
        self,
        rotation_degrees: float,
        zoom_in: bool = False,
        zoom_out: bool = False,
        *,
        mask_value: int = 0,
    ) -> None:
        super().__init__(zoom_in, zoom_out, mask_value)
        self._rotation_degrees = Arguments(self).number("rotation_degrees", rotation_degrees)

    def _emit_operations(self, image: Builder) -> None:
        image.add(self._rotation(image, self._rotation_degrees))


class RandomRotation(_Rotation):
    """Rotate each float32 (C, H, W) image by its own random angle.

    Parameters
    ----------
    angle_limits : (float, float)
        The range of the angle, in degrees.
    zoom_in, zoom_out, mask_value
        As for `Rotate`.
    rotate_with_proba : float
        The probability that an image is rotated at all.

    Examples
    --------
    >>> RandomRotation((-15, 15))(np.zeros((8, 3, 32, 32), np.float32)).shape
    (8, 3, 32, 32)
    """

    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
        *,
        mask_value: int = 0,
    ) -> None:
        super().__init__(zoom_in, zoom_out, mask_value)
        check = Arguments(self)
        self._angle_limits = check.bounds("angle_limits", angle_limits)
        self._rotate_with_proba = check.probability("rotate_with_proba", rotate_with_proba)

    def _draw(self, rng: Draws) -> tuple[np.ndarray, np.ndarray]:
        return rng.coin(self._rotate_with_proba), rng.uniform(*self._angle_limits)

    def _emit_operations(self, image: Builder) -> None:
        chosen, degrees = image.draw(self._draw)
        rotation = self._rotation(image, degrees)
        # A branch ends with a copy, which a rotation of every sample can do without.
        image.add(rotation if self._rotate_with_proba == 1 else op.Branch(chosen, (rotation,)))


class RandomAffine(BuiltIn):
    """Shear, turn, scale and shift each (H, W, C) image about its centre, as torchvision does.

    Parameters
    ----------
    degrees : float or (float, float)
        The largest angle either way, or its range. Positive angles turn clockwise.
    translate : (float, float), optional
        The largest shift across and down, as shares of the width and the height.
    scale : (float, float), optional
        The range of the factor.
    shear : float, or two or four of them, optional
        In degrees: the largest shear along x either way, its range, or that and the range along y.
    interpolation : int
        0 nearest, or 1 bilinear.
    fill : float or sequence of float
        The colour of what is uncovered: one value, or one for each channel.
    mask_value : int
        The label of the same area in a mask.

    Examples
    --------
    >>> RandomAffine((90, 90))(np.array([[[1], [2]], [[3], [4]]], np.uint8)).ravel().tolist()
    [3, 1, 4, 2]
    """

    _moves_pixels = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: int = 0,
        fill: float | Sequence[float] = 0,
        *,
        mask_value: int = 0,
    ) -> None:
        check = Arguments(self)
        self._degrees = check.numbers("degrees", degrees)
        self._translate = None if translate is None else check.numbers("translate", translate)
        shares = np.ravel(self._translate or (0, 0))
        holds = len(shares) == 2 and 0 <= min(shares) <= max(shares) <= 1
        check.require(holds, "translate", translate, "two shares from 0 to 1")
        self._scale = None if scale is None else check.bounds("scale", scale, positive=True)
        self._shear = None if shear is None else check.numbers("shear", shear)
        shears = _either_way(self._shear or 0)
        check.require(max(map(abs, shears)) < 90, "shear", shear, "less than 90 degrees")
        self._ranges = (
            check.bounds("degrees", _either_way(self._degrees)),
            *((-share, share) for share in shares.tolist()),
            self._scale or (1, 1),
            check.bounds("shear", shears[:2]),
            check.bounds("shear", shears[2:] or (0, 0)),
        )
        self._interpolation = check.choice("interpolation", interpolation, (0, 1))
        self._fill = check.numbers("fill", fill)
        self._mask_value = check.number("mask_value", mask_value)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.require_arithmetic(unless=self._interpolation == op.NEAREST)
        matrix, fill = image.draw(self._draw, image.shape), image.filling(self._fill)
        image.add(op.Affine(matrix, fill, self._mask_value, self._interpolation))

    def _draw(self, rng: Draws, shape: Shape) -> tuple[np.ndarray, ...]:
        low, high = np.transpose(self._ranges)
        degrees, across, down, factor, *shears = rng.uniform(low, high, len(low)).T
        turn, along_x, along_y = np.radians([degrees, *shears])
        # Where a step to the right leads, and what a step down adds to a part of that.
        xx, yx = np.array([np.cos(turn - along_y), np.sin(turn - along_y)]) / np.cos(along_y)
        xy, yy = -xx * np.tan(along_x) - np.sin(turn), -yx * np.tan(along_x) + np.cos(turn)
        x_shift, y_shift = np.rint(across * shape[1]), np.rint(down * shape[0])
        return inverted(xx * factor, xy * factor, x_shift, yx * factor, yy * factor, y_shift)


def _either_way(angles: Any) -> tuple[float, ...]:
    return angles if isinstance(angles, tuple) else (-angles, angles)


class RandomRotate90(BuiltIn):
    """With probability `p`, turn each (H, W, C) image by 0, 1, 2 or 3 quarter turns.

    An odd number swaps height and width, so crop or resize images that are not square.

    Examples
    --------
    >>> RandomRotate90()(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    _moves_pixels = True

    def __init__(self, p: float = 1.0) -> None:
        self._p = Arguments(self).probability("p", p)

    def _draw(self, rng: Draws) -> np.ndarray:
        return rng.coin(self._p) * rng.integers(0, 4)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.add(op.QuarterTurns(image.draw(self._draw)))


class RandomPerspective(BuiltIn):
    """Tilt each (H, W, C) image by moving its corners inwards, as torchvision does.

    Parameters
    ----------
    distortion_scale : float
        How far a corner may move along each axis, as a share of the way to the centre.
    p : float
        The probability that an image is tilted at all.
    interpolation, fill, mask_value
        As for `RandomAffine`.

    Examples
    --------
    >>> RandomPerspective(0.3, p=1)(np.zeros((8, 32, 48, 3), np.uint8)).shape
    (8, 32, 48, 3)
    """

    _moves_pixels = True

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: int = 1,
        fill: float | Sequence[float] = 0,
        *,
        mask_value: int = 0,
    ) -> None:
        check = Arguments(self)
        self._distortion_scale = check.probability("distortion_scale", distortion_scale)
        self._p = check.probability("p", p)
        self._interpolation = check.choice("interpolation", interpolation, (0, 1))
        self._fill = check.numbers("fill", fill)
        self._mask_value = check.number("mask_value", mask_value)

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        image.require_pixels()
        image.require_arithmetic(unless=self._interpolation == op.NEAREST)
        chosen, matrix = image.draw(self._draw, image.shape)
        fill = image.filling(self._fill)
        warp = op.Perspective(matrix, fill, self._mask_value, self._interpolation)
        image.add(warp if self._p == 1 else op.Branch(chosen, (warp,)))

    def _draw(self, rng: Draws, shape: Shape) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        chosen, shares = rng.coin(self._p), rng.uniform(0, self._distortion_scale, (4, 2))
        # Corners that make a dent would fold the image over. Half as far, they never do.
        has_dent = (_weights(_CORNERS * (1 - shares)) * (1, -1, 1) <= 0).any(axis=1)
        shares[has_dent] /= 2
        size = np.stack(np.broadcast_arrays(shape[1], shape[0], chosen)[:2], -1)[:, None]
        before, after = _from_basis(_CORNERS * size), _from_basis(_CORNERS * size * (1 - shares))
        return chosen, tuple((before @ np.linalg.inv(after)).reshape(-1, 9).T)


def _columns(corners: np.ndarray) -> np.ndarray:
    """Each corner as a column of x, y and 1."""
    return np.insert(corners, 2, 1, axis=2).transpose(0, 2, 1)


def _weights(corners: np.ndarray) -> np.ndarray:
    """The last corner as a sum of the other three."""
    columns = _columns(corners)
    return np.linalg.solve(columns[..., :3], columns[..., 3:])[..., 0]


def _from_basis(corners: np.ndarray) -> np.ndarray:
    """The perspective that takes the three unit vectors and their sum to these four corners."""
    return _columns(corners)[..., :3] * _weights(corners)[:, None]

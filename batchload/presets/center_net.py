"""CenterNet's presets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from batchload import targets
from batchload.presets import fields
from batchload.presets.fields import LEGACY, Images, boxes_in, padded
from batchload.sampling.draws import Draws
from batchload.steps.columns import Column, Delivered, Items

_BRIGHTNESS, _CONTRAST, _SATURATION = range(3)
_GREY = np.array([0.114, 0.587, 0.299])  # GluonCV takes its RGB for BGR here
_EIGENVALUES = np.array([0.2141788, 0.01817699, 0.00341571])
_EIGENVECTORS = np.array(
    [
        [-0.58752847, -0.69563484, 0.41340352],
        [-0.5832747, 0.00994535, -0.81221408],
        [-0.56089297, 0.71832671, 0.41158938],
    ]
)


def validation(preset: Any, rng: Draws, photos: Column, labels: Column) -> tuple[Column, ...]:
    images, given, height, width = Images(photos), boxes_in(labels), preset._height, preset._width
    matrices = _matrices(images, np.divide(images.sizes, 2), 1, height, width)
    boxes = [_moved(*it, height, width).astype(np.float32) for it in zip(given, matrices)]
    warped = Images.of(images.warped(matrices, height, width))
    return warped.through(*fields.normalized(preset)), Items(boxes)


def training(preset: Any, rng: Draws, photos: Column, labels: Column) -> tuple[Column, ...]:
    from gluoncv.data.transforms import bbox

    images, height, width = Images(photos), preset._height, preset._width
    drawn, grid = CenterNetDraws.draw(rng, images), (preset._target_height, preset._target_width)
    flipped = map(bbox.flip, boxes_in(labels), images.sizes, drawn.flips)
    cells = height // preset._scale_factor, width // preset._scale_factor
    to_cells = _matrices(images, drawn.centres, drawn.zooms, *cells)
    boxes = [_moved(*it, *cells) for it in zip(flipped, to_cells)]
    encoded = targets.CenterNet(preset._num_class)._encode(padded(boxes), grid, LEGACY)

    to_pixels = _matrices(images, drawn.centres, drawn.zooms, height, width)
    warped = images.warped(to_pixels, height, width, drawn.flips)
    colours = fields.normalizing(preset) @ drawn.colour_matrices(warped)
    tensors = Images.of(warped).through(fields.mixed_to_planes(colours, height, width))
    return (tensors, *map(Delivered, encoded))


class CenterNetDraws(NamedTuple):
    """The random parameters of a batch, with a row for each sample."""

    flips: Any
    centres: np.ndarray  # x and y
    zooms: np.ndarray  # the side of the crop, as a share of the image's longer one
    order: np.ndarray  # of brightness, contrast and saturation
    factors: np.ndarray  # for those, in that order
    lighting: np.ndarray

    @classmethod
    def draw(cls, rng: Draws, images: Images) -> CenterNetDraws:
        from gluoncv.data.transforms.presets.center_net import _get_border

        borders = np.array([[_get_border(128, side) for side in size] for size in images.sizes])
        return cls(
            rng.coin(),
            rng.integers(borders, images.sizes - borders, 2),
            rng.normal(1, 0.4).clip(0.6, 1.4),
            rng.permutation(3),
            rng.uniform(0.6, 1.4, 3),
            rng.normal(0, 0.1, 3),
        )

    def colour_matrices(self, images: np.ndarray) -> np.ndarray:
        """Each step blends with black, or with the mean or the grey of the undistorted image."""
        import cv2

        count = len(images)
        blends = np.zeros((count, 3, 3, 4))
        blends[:, _SATURATION, :, :3] = _GREY
        blends[:, _CONTRAST, :, 3] = [[_GREY @ cv2.mean(image)[:3]] for image in images]
        matrices = np.tile(np.eye(4), (count, 1, 1))
        for step, factor in zip(self.order.T, self.factors.T[..., None, None]):
            matrices[:, :3] = factor * matrices[:, :3] + (1 - factor) * blends[range(count), step]
        matrices[:, :3, 3] += 255 * (self.lighting * _EIGENVALUES) @ _EIGENVECTORS.T
        return matrices


def _matrices(
    images: Images, centres: Any, zooms: Any, height: int, width: int
) -> list[np.ndarray]:
    """From each image to a square about its centre, at this size."""
    from gluoncv.data.transforms import bbox

    sides = (np.maximum(images.heights, images.widths) * zooms).tolist()
    squares = zip(centres.astype(np.float32), sides)
    return [bbox.get_affine_transform(*square, 0, [width, height]) for square in squares]


def _moved(label: np.ndarray, matrix: np.ndarray, height: int, width: int) -> np.ndarray:
    """GluonCV limits both xmin and ymin by the width, and both xmax and ymax by the height."""
    from gluoncv.data.transforms import bbox

    label = label.copy()
    for corner in (corner for box in label for corner in (box[:2], box[2:4])):
        corner[:] = bbox.affine_transform(corner, matrix)
    label[:, :4] = label[:, :4].clip(0, [width - 1, width - 1, height - 1, height - 1])
    return label

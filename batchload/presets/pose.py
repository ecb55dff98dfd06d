"""Simple Pose's presets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from batchload import targets
from batchload.presets import fields
from batchload.presets.fields import NUMPY, Images, Unusual
from batchload.sampling.draws import Draws
from batchload.steps.columns import Column, Items, Rows


def validation(
    preset: Any, rng: Draws, photos: Column, labels: Column, names: Column
) -> tuple[Column, ...]:
    images, people = Images(photos), _people(labels)
    centres, scales = _frames(preset, people)
    matrices = _matrices(preset, centres, scales, np.zeros(len(people)))
    scores = [person.get("score", 1) for person in people]
    return _tensors(preset, images, matrices), Items(scales), Items(centres), Items(scores), names


def training(
    preset: Any, rng: Draws, photos: Column, labels: Column, names: Column
) -> tuple[Column, ...]:
    from gluoncv.data.transforms.pose import flip_joints_3d

    images, people, drawn = Images(photos), _people(labels), PoseDraws.draw(rng, preset)
    joints = [person["joints_3d"] for person in people]
    if any(type(it) is not np.ndarray or it.shape != (preset._num_joints, 3, 2) for it in joints):
        raise Unusual
    centres, scales = _frames(preset, people)
    for row in np.flatnonzero(drawn.flips).tolist():
        width = int(images.widths[row])
        joints[row] = flip_joints_3d(joints[row], width, preset._joint_pairs)
        centres[row][0] = width - centres[row][0] - 1
    scales = [scale * zoom for scale, zoom in zip(scales, drawn.zooms.tolist())]
    matrices = _matrices(preset, centres, scales, drawn.degrees)

    given, affine = np.array(joints), np.array(matrices)
    points, visibility = given[:, :, :2, 0], given[:, :, 0, 1]
    moved = points @ affine[:, :, :2].swapaxes(1, 2) + affine[:, None, :, 2]
    points = np.where(visibility[..., None] > 0, moved.astype(points.dtype), points)
    encoder = targets.PoseHeatmaps((preset._heatmap_width, preset._heatmap_height), preset._sigma)
    encoded = encoder._encode(points, visibility, (preset._height, preset._width), NUMPY)
    tensors = _tensors(preset, images, matrices, drawn.flips)
    return (tensors, *(Rows(field, None, NUMPY) for field in encoded), names)


class PoseDraws(NamedTuple):
    """The random parameters of a batch, with a row for each sample."""

    zooms: np.ndarray
    degrees: np.ndarray
    flips: np.ndarray

    @classmethod
    def draw(cls, rng: Draws, preset: Any) -> PoseDraws:
        zoom, turn = preset._scale_factor, preset._rotation_factor
        return cls(
            rng.normal(1, zoom).clip(1 - zoom, 1 + zoom),
            rng.normal(0, turn).clip(-2 * turn, 2 * turn) * rng.coin(0.6),
            rng.coin() & bool(preset._random_flip),
        )


def _people(labels: Column) -> list[dict[str, Any]]:
    people = labels.samples()
    for person in people:
        box = person.get("bbox") if type(person) is dict and "joints_3d" in person else None
        if not isinstance(box, (tuple, list, np.ndarray)) or len(box) != 4:
            raise Unusual
    return people


def _frames(preset: Any, people: list[dict[str, Any]]) -> tuple[list[Any], list[Any]]:
    """The centre of each person's crop, and its width and height."""
    from gluoncv.data.transforms.presets.simple_pose import _box_to_center_scale

    frames = [
        _box_to_center_scale(left, top, right - left, bottom - top, preset._aspect_ratio)
        for left, top, right, bottom in (person["bbox"] for person in people)
    ]
    return [centre for centre, _ in frames], [scale for _, scale in frames]


def _matrices(preset: Any, centres: Any, scales: Any, degrees: np.ndarray) -> list[np.ndarray]:
    from gluoncv.data.transforms.pose import get_affine_transform

    size = list(preset._image_size)[::-1]
    return [get_affine_transform(*crop, size) for crop in zip(centres, scales, degrees.tolist())]


def _tensors(preset: Any, images: Images, matrices: list[np.ndarray], flips: Any = False) -> Column:
    height, width = preset._image_size
    warped = images.warped(matrices, int(height), int(width), flips)
    return Images.of(warped).through(*fields.normalized(preset))

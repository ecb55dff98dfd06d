"""SSD's and YOLOv3's presets, which differ only in their targets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from batchload import targets
from batchload.graph import operations as op
from batchload.kernels.window import CONSTANT
from batchload.presets import fields
from batchload.presets.fields import LEGACY, Images, boxes_in, padded
from batchload.sampling.draws import Draws
from batchload.steps.columns import Column, Delivered, Items
from batchload.transforms import RandomExpand, RandomIoUCrop
from batchload.transforms.geometry import best_interpolation

_EXPAND, _CROP = RandomExpand(), RandomIoUCrop()  # whose defaults are the presets'
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1.0, 0.956, 0.621], [1.0, -0.272, -0.647], [1.0, -1.107, 1.705]])


def validation(preset: Any, rng: Draws, photos: Column, labels: Column) -> tuple[Column, ...]:
    from gluoncv.data.transforms import bbox

    images, height, width = Images(photos), preset._height, preset._width
    boxes = [bbox.resize(*it, (width, height)) for it in zip(boxes_in(labels), images.sizes)]
    interpolation: Any = best_interpolation((images.heights, images.widths), height, width)
    tensors = images.through(op.Resize(height, width, interpolation), *fields.normalized(preset))
    return tensors, Items([it.astype(np.float32) for it in boxes])


def ssd_training(preset: Any, rng: Draws, photos: Column, labels: Column) -> tuple[Column, ...]:
    tensors, boxes = _augmented(preset, rng, Images(photos), boxes_in(labels))
    if preset._anchors is None:
        return tensors, Items(boxes)
    ssd = targets.SSD(preset._anchors, preset._iou_thresh, preset._box_norm)
    return (tensors, *map(Delivered, ssd._encode(padded(boxes), LEGACY)))


def yolo_training(preset: Any, rng: Draws, photos: Column, labels: Column) -> tuple[Column, ...]:
    tensors, boxes = _augmented(preset, rng, Images(photos), boxes_in(labels))
    if preset._net_none:
        return tensors, Items(boxes)
    grids = [level.shape[2:] for level in preset._feat_maps]
    strides = [1] * len(grids)  # unused, since the grids are known
    yolo = targets.YOLO3(preset._anchors, preset._num_classes, strides, preset._mixup)
    encoded = yolo._encode(padded(boxes), preset._fake_x.shape[2:], grids, LEGACY)
    return (tensors, *map(Delivered, encoded), Items([it[:, :4] for it in boxes], LEGACY))


class Distortion(NamedTuple):
    """The draws of `random_color_distort`. A step that is left out has its neutral number."""

    brightness: np.ndarray
    contrast: np.ndarray
    saturation: np.ndarray
    hue: np.ndarray  # in half turns; NaN if left out, since GluonCV's turn by 0 changes colours

    @classmethod
    def draw(cls, rng: Draws) -> Distortion:
        limits = (-32, 32, 0), (0.5, 1.5, 1), (0.5, 1.5, 1), (-18, 18, np.nan)
        return cls(*(np.where(rng.coin(), rng.uniform(a, b), neutral) for a, b, neutral in limits))

    def matrices(self) -> np.ndarray:
        """GluonCV clips nothing, so its contrast gives the same whether it comes first or last."""
        brightness, contrast, saturation, hue = (it[:, None, None] for it in self)
        cosine, sine = np.cos(hue * np.pi), np.sin(hue * np.pi)
        quarter_turn = np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]])
        turn = np.diag([1, 0, 0]) + cosine * np.diag([0, 1, 1]) + sine * quarter_turn
        turn = np.where(np.isnan(hue), np.eye(3), _FROM_YIQ @ turn @ _TO_YIQ)
        weights = contrast * turn @ (saturation * np.eye(3) + (1 - saturation) * _TO_YIQ[0])
        return np.concatenate([weights, brightness * weights.sum(2, keepdims=True)], axis=2)


class SingleShotDraws(NamedTuple):
    """A batch's random parameters. A rectangle is a row of left, top, width and height."""

    distortion: Distortion
    places: np.ndarray  # of the images on their canvases
    canvases: np.ndarray
    crops: np.ndarray
    interpolations: Any
    flips: np.ndarray

    @classmethod
    def draw(cls, rng: Draws, images: Images, labels: list[np.ndarray]) -> SingleShotDraws:
        top, bottom, left, right = _EXPAND._draw(rng, (images.heights, images.widths))
        height, width = top + images.heights + bottom, left + images.widths + right
        corners = padded(labels)[..., :4] + np.stack([left, top, left, top], 1)[:, None]
        counts = np.array([len(label) for label in labels])
        boxes = corners.astype(float), np.arange(corners.shape[1]) < counts[:, None]
        crop = _CROP._draw(rng, (height, width), boxes)
        return cls(
            Distortion.draw(rng),
            np.stack([left, top, images.widths, images.heights], 1),
            np.stack([0 * left, 0 * top, width, height], 1),
            np.stack([crop.left, crop.top, crop.width, crop.height], 1),
            rng.integers(0, 5),
            rng.coin(),
        )


def _augmented(
    preset: Any, rng: Draws, images: Images, labels: list[np.ndarray]
) -> tuple[Column, list[np.ndarray]]:
    """Distort, expand, crop, resize, flip and normalise."""
    from gluoncv.data.transforms import bbox

    drawn, height, width = SingleShotDraws.draw(rng, images, labels), preset._height, preset._width
    crops, boxes = drawn.crops.copy(), []
    for row, label in enumerate(labels):
        label = bbox.translate(label, *drawn.places[row, :2].tolist())
        kept = bbox.crop(label, crops[row].tolist(), allow_outside_center=False)
        if len(label) and not len(kept):  # such as COCO's placeholder for an image without objects
            kept, crops[row] = label, drawn.canvases[row]
        kept = bbox.resize(kept, crops[row, 2:].tolist(), (width, height))
        boxes.append(bbox.flip(kept, (width, height), drawn.flips[row]).astype(np.float32))

    # Only the part of an image that its crop shows is decoded and distorted, one pixel at least.
    place, size = drawn.places[:, :2], drawn.places[:, 2:]
    start = np.clip(crops[:, :2] - place, 0, size - 1)
    shown = np.clip(crops[:, :2] + crops[:, 2:] - place, start + 1, size) - start
    left, top = (place + start).T
    right, bottom = (drawn.canvases[:, 2:] - place - start - shown).T
    fill = np.array([mean * 255 for mean in preset._mean], np.float32)
    tensors = images.through(
        _crop(*start.T, *shown.T),
        fields.mixed(drawn.distortion.matrices(), shown[:, 1], shown[:, 0]),
        op.Pad((top, bottom, left, right), CONSTANT, fill),
        _crop(*crops.T),
        op.Resize(height, width, drawn.interpolations),
        fields.mixed_to_planes(fields.normalizing(preset), height, width, drawn.flips),
    )
    return tensors, boxes


def _crop(left: Any, top: Any, width: Any, height: Any) -> op.Crop:
    return op.Crop(top, left, height, width)

"""Faster R-CNN's presets, for one level of features or a pyramid."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from batchload import targets
from batchload.bridge import arrays
from batchload.graph import operations as op
from batchload.presets import fields
from batchload.presets.fields import LEGACY, NUMPY, Images, boxes_in, padded
from batchload.sampling.draws import Draws
from batchload.steps.columns import Column, Items
from batchload.stock.gluoncv_features import feature_sizes


def validation(preset: Any, rng: Draws, photos: Column, labels: Column) -> tuple[Column, ...]:
    images = Images(photos)
    tensors, boxes, sizes = _resized(preset, images, boxes_in(labels), preset._short, False)
    scales = (images.heights / sizes[:, 0]).astype(np.float32)
    return tensors, Items(boxes), Items(list(scales[:, None]), LEGACY)


def training(preset: Any, rng: Draws, photos: Column, labels: Column) -> tuple[Column, ...]:
    drawn = RcnnDraws.draw(rng, preset)
    tensors, boxes, sizes = _resized(preset, Images(photos), boxes_in(labels), *drawn)
    if preset._anchors is None:
        return tensors, Items(boxes)
    return (tensors, Items(boxes), *_targets(preset, rng, boxes, sizes))


class RcnnDraws(NamedTuple):
    short_sides: np.ndarray
    flips: np.ndarray

    @classmethod
    def draw(cls, rng: Draws, preset: Any) -> RcnnDraws:
        short = preset._short
        short = rng.integers(short[0], short[1] + 1) if preset._random_resize else short
        return cls(short, rng.coin(preset._flip_p))


def _resized(
    preset: Any, images: Images, labels: list[np.ndarray], short_sides: Any, flips: Any
) -> tuple[Column, list[np.ndarray], np.ndarray]:
    """The tensors, their boxes, and a row of height and width for each."""
    from gluoncv.data.transforms import bbox

    given, flips = np.stack([images.heights, images.widths], 1), np.full(len(labels), flips)
    scales, longer = short_sides / given.min(1), given.max(1)
    is_too_long = np.round(scales * longer) > preset._max_size
    scales = np.where(is_too_long, np.floor(preset._max_size) / longer, scales)
    sizes = np.round(given * scales[:, None]).astype(np.int64)
    if not sizes.all():
        raise fields.Unusual
    boxes = [
        bbox.flip(bbox.resize(label, before, after), after, flip).astype(np.float32)
        for label, before, after, flip in zip(labels, images.sizes, sizes[:, ::-1].tolist(), flips)
    ]
    resize = op.Resize(sizes[:, 0], sizes[:, 1], op.BILINEAR)
    return images.through(resize, op.Flip(1, flips), *fields.normalized(preset)), boxes, sizes


def _targets(preset: Any, rng: Draws, boxes: list[np.ndarray], sizes: np.ndarray) -> list[Column]:
    """Classes, offsets and masks. Each sample has a list, with an array for each level."""
    levels = preset._anchors if preset._multi_stage else [preset._anchors]
    grids = np.array([feature_sizes(preset, *size)[: len(levels)] for size in sizes.tolist()])
    anchors = [arrays.view(level)[0, 0] for level in levels[: grids.shape[1]]]
    grids = np.minimum(grids, [level.shape[:2] for level in anchors])
    rpn = targets.RPN(
        [level[0, 0].reshape(-1, 4) for level in anchors],
        [round(level[0, 1, 0] - level[0, 0, 0]) for level in anchors],
        preset._num_sample,
        preset._pos_iou_thresh,
        preset._neg_iou_thresh,
        preset._pos_ratio,
        preset._box_norm,
    )
    largest = grids.max(axis=0)
    ends = np.cumsum(largest.prod(axis=1) * [level.shape[2] // 4 for level in anchors])

    def by_level(target: np.ndarray, own_grids: np.ndarray) -> list[np.ndarray]:
        parts = zip(np.split(target, ends[:-1]), largest, own_grids)
        return [part.reshape(*grid, -1)[: own[0], : own[1]] for part, grid, own in parts]

    classes, offsets, masks = rpn._encode(padded(boxes), sizes, grids, largest, rng, NUMPY)
    return [Items(list(map(by_level, it, grids))) for it in (classes, offsets, masks.astype(float))]

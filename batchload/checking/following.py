"""Whether masks, boxes and keypoints stay on their pixels through a step of the user's.

A patch of one image is marked in each of them. Running the step with and without other values in
that patch, under one seed, shows where its pixels went.
"""

from __future__ import annotations

from typing import Any, Callable, Hashable, cast

import numpy as np

from batchload.graph.types import Layout, Role
from batchload.steps import trees
from batchload.steps.base import run_steps
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items, Rows
from batchload.steps.inputs import type_of
from batchload.steps.nested import padding_steps
from batchload.steps.selection import Selection

SEEDS = 12
_SMALLEST_SIDE = 8


def left_behind(
    batch: Batch, selection: Selection, run: Callable[[trees.Tree, int], trees.Tree]
) -> Role | None:
    """The role of a field that does not follow. `run` takes a batch of one sample and a seed."""
    batch.split()
    data = run_steps(padding_steps(selection), batch.select([0])).split()
    fields = trees.fields(data)
    key, followers = selection.chosen(list(fields))[0], selection.followers(list(fields))
    followers = {own: role for own, role in followers.items() if role is not Role.BOX_LABELS}
    image = _planes(fields[key]).copy()
    masks = (fields[own] for own, role in followers.items() if role is Role.MASK)
    if any(cast(Column, mask).stacked().shape[1:3] != image.shape[1:] for mask in masks):
        return None  # the step is what makes the image fit them
    if min(image.shape[1:]) < _SMALLEST_SIDE:
        return None
    _, height, width = image.shape
    top, bottom, left, right = height // 8, height // 4 + 1, width // 4, 3 * width // 8 + 1
    for own, role in followers.items():
        fields[own] = _marked(fields[own], role, left, top, right, bottom)
    pair, column = [], cast(Column, fields[key])
    for value in (image.min(), image.max()):
        pair.append({**fields, key: Rows(column.stacked().copy(), None, column.library)})
        _planes(pair[-1][key])[:, top:bottom, left:right] = value
    for seed in range(SEEDS):
        dark, bright = (trees.fields(run(trees.with_fields(data, each), seed)) for each in pair)
        first, second = _planes(dark[key]), _planes(bright[key])
        if first.shape != second.shape or len(first) != len(image):
            return None  # it is no longer that image
        change = np.abs(first.astype(np.float64) - second).sum(axis=0)
        if change.max() > 0 and (lost := _misplaced(change >= change.max() / 2, bright, followers)):
            return lost
    return None


def with_boxes_in_corners(batch: Batch, selection: Selection) -> trees.Tree:
    """Its data with each box moved to a corner of its image, where a crop is likely to lose it."""
    fields: dict[Hashable, Any] = trees.fields(batch.split())
    images = fields[selection.chosen(list(fields))[0]]
    for key, role in selection.followers(list(fields)).items():
        if role is Role.BOXES:
            samples = [np.array(boxes, np.float64) for boxes in fields[key].unstacked()]
            for row, boxes in enumerate(samples):
                _, height, width = _planes(images.select([row])).shape
                for at, box in enumerate(boxes):
                    left, top = (row + at) % 2 * (width - 1), (row + at) // 2 % 2 * (height - 1)
                    box[:4] = (left, top, left + 1, top + 1) if box[:4].max() >= 0 else box[:4]
            fields[key] = Items(samples)
    return trees.with_fields(batch.data, fields)


def _planes(column: Any) -> np.ndarray:
    """A view of the first sample as (C, H, W), which is empty if that is no image."""
    given = type_of(column)
    if given is None or len(given.shape) not in (2, 3):
        return np.empty((0, 0, 0))
    image = column.stacked()[0]
    return image if given.likely_layout is Layout.CHW else np.atleast_3d(image).transpose(2, 0, 1)


def _marked(column: Any, role: Role, left: int, top: int, right: int, bottom: int) -> Rows:
    values = np.zeros_like(column.stacked())
    if role is Role.MASK:
        values[:, top:bottom, left:right] = 1
    elif role is Role.INSTANCES:
        values[..., top:bottom, left:right] = 1
    elif role is Role.BOXES:
        values[..., :4] = left, top, right, bottom
    else:
        values[..., :2], values[..., 2:] = ((left + right) // 2, (top + bottom) // 2), 1
    return Rows(values, None, column.library)


def _misplaced(
    has_changed: np.ndarray, fields: dict[Hashable, Any], followers: dict[Hashable, Role]
) -> Role | None:
    """The role of the first field whose mark is not on the pixels that changed."""
    ys, xs = np.nonzero(has_changed)
    for key, role in followers.items():
        values = fields[key].stacked()[0]
        if role in (Role.MASK, Role.INSTANCES):
            marked = (np.atleast_3d(values) == 1).any(axis=2 if role is Role.MASK else 0)
            is_off = marked.shape != has_changed.shape or (
                marked.any() and not marked[ys, xs].any()
            )
        else:
            first = values.reshape(-1, values.shape[-1])[0]
            low, high = first[:2], first[2:4] if role is Role.BOXES else first[:2]
            # Part of the patch may have been painted over, so a point need only be near the rest.
            slack = 0 if role is Role.BOXES else max(has_changed.shape) / 12
            offsets = np.column_stack([xs, ys])
            is_near = ((low - slack <= offsets) & (offsets <= high + slack)).all(axis=1)
            is_off = high.min() >= 0 and not is_near.any()
        if is_off:
            return role
    return None

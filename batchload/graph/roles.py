"""How other fields follow what is done to the image: a rule for each (operation, role).

Leaving a field unchanged is a rule too, so that a forgotten one raises and misaligns nothing.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import Any, Callable, Iterable

import numpy as np

from batchload.common.errors import InputError, shape_text
from batchload.graph import coordinates
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.coordinates import Track
from batchload.graph.params import Param, compute
from batchload.graph.types import ArrayType, Layout, Role

RoleRule = Callable[[Any, Any], None]  # takes the image's operation, and the field that follows it


def follow(operations: Iterable[op.Operation], role: Role, field: Builder | Track) -> None:
    for operation in operations:
        rule_for(type(operation), role)(operation, field)


def rule_for(operation: type, role: Role) -> RoleRule:
    try:
        return _RULES[operation][role]
    except KeyError:
        raise NotImplementedError(
            f"{operation.__name__} has no rule for {role}; add one to graph/roles.py"
        ) from None


def require_mask_fits(image: ArrayType, mask: Builder) -> None:
    if len(image.shape) < 2 or len(mask.shape) not in (2, 3):
        shape = shape_text(mask.shape)
        raise InputError(f"a mask is height × width, with or without channels, not {shape}")
    mask.known_type = mask.type._replace(layout=Layout.HWC)
    mask.require_image()
    (height, width), own = image.size, mask.shape[:2]
    holds = (height == own[0]) & (width == own[1])
    if holds is not True:
        complaint = "has an image of {} and a mask of {}; masks= needs them equal"
        if len(mask.shape) == 3:
            complaint += ", with the mask's channels last. One for each object is instances="
        mask.add(op.Check(holds, (image.size, own), complaint.format))


def depend_on_size(operations: Iterable[op.Operation]) -> bool:
    """Whether any is measured in pixels, and so must be scaled for a larger paired image."""
    return any(
        depend_on_size(each.operations)
        if isinstance(each, op.Branch)
        else rule_for(type(each), Role.IMAGE) not in (_same, _with_more_work)
        for each in operations
    )


def clip(role: Role, track: Track) -> None:
    """Cut off what lies outside the image to begin with."""
    _move(role, track, track.size)


def _unchanged(operation: op.Operation, field: Builder | Track) -> None:
    pass


def _cannot_follow(operation: op.Operation, field: Builder | Track) -> None:
    raise InputError(f"no other field can follow an image through {type(operation).__name__}")


def _branch(role: Role, branch: op.Branch, field: Builder | Track) -> None:
    with field.only(branch.chosen):
        follow(branch.operations, role, field)


def _same(operation: op.Operation, field: Builder) -> None:
    field.add(operation)


# A paired image, which is `factor` times as large as the one that the operations are for


def _scaled(*names: str) -> RoleRule:
    """The rule for an operation whose fields of these names count pixels."""

    def rule(operation: Any, image: Builder) -> None:
        lengths = {name: _times(getattr(operation, name), image.factor) for name in names}
        image.add(operation._replace(**lengths))

    return rule


def _times(lengths: Any, factor: Any) -> Any:
    return tuple(each * factor for each in lengths) if type(lengths) is tuple else lengths * factor


def _scaled_warp(warp: op.Affine, image: Builder) -> None:
    factor = image.factor
    factors = 1, 1, factor, 1, 1, factor, 1 / factor, 1 / factor, 1
    image.add(warp._replace(matrix=tuple(map(operator.mul, warp.matrix, factors))))


def _scaled_box(fill: op.FillBox, image: Builder) -> None:
    image.add(fill._replace(args=(*_times(fill.args[:4], image.factor), *fill.args[4:])))


def _with_more_work(run: op.RunKernel, image: Builder) -> None:
    image.add(run._replace(work_bytes=run.work_bytes * image.factor * image.factor))


# Masks


def _with_mask_value(operation: op.Pad | op.Affine, mask: Builder) -> None:
    if operation.fill is not None:
        # An area that is added belongs to no instance, whatever label it has in a mask of classes.
        value = 0 if mask.type.role is Role.INSTANCES else operation.mask_value
        operation = operation._replace(fill=mask.filling(value))
    mask.add(operation)


def _by_centres(resize: op.Resize, mask: Builder) -> None:
    mask.add(op.PillowResize(resize.height, resize.width, op.NEAREST))


def _resized_mask(resize: op.Resize, mask: Builder) -> None:
    """By pixel centres, unless the image uses OpenCV's nearest rule, which is half a pixel off."""
    is_nearest = resize.interpolation == op.NEAREST
    if is_nearest is True:
        return mask.add(resize)
    if isinstance(is_nearest, Param):
        with mask.only(is_nearest):
            mask.add(resize._replace(interpolation=op.NEAREST))
    return _by_centres(resize, mask)


def _warped_mask(warp: op.Affine, mask: Builder) -> None:
    _with_mask_value(warp._replace(interpolation=op.NEAREST), mask)


def _rotated_mask(rotate: op.Rotate, mask: Builder) -> None:
    matrix = compute(_rotation_matrix, rotate.degrees, rotate.zoom, *mask.type.size)
    _warped_mask(op.Affine(matrix, mask.filling(0), rotate.mask_value), mask)


def _by_users_rule(call: op.CallUser, mask: Builder) -> None:
    mask.operations.append(users_rule(call, Role.MASK))


def users_rule(call: op.CallUser, role: Role) -> op.CallUser:
    return dataclasses.replace(call, apply=call.rules[role])


def _mixed_labels(mix: op.Mix, labels: Builder) -> None:
    labels.operations.append(op.MixLabels(mix))


# Boxes and keypoints


def _move(role: Role, track: Track, size: Any, scale: Any = (1, 1), shift: Any = (0, 0)) -> None:
    move = coordinates.move_boxes if role is Role.BOXES else coordinates.move_points
    track.apply(move, scale, shift, size)
    track.size = size


def _crop(role: Role, crop: op.Crop, track: Track) -> None:
    _move(role, track, (crop.height, crop.width), shift=(-crop.top, -crop.left))


def _crop_around_boxes(crop: op.CropAroundBoxes, boxes: Track) -> None:
    boxes.apply(coordinates.keep_centred, crop[:2], crop[2:])
    _crop(Role.BOXES, crop, boxes)


def _pad(role: Role, pad: op.Pad, track: Track) -> None:
    (height, width), (top, bottom, left, right) = track.size, pad.sides
    _move(role, track, (top + height + bottom, left + width + right), shift=(top, left))


def _resize(role: Role, resize: op.Resize, track: Track) -> None:
    size = resize.height, resize.width
    _move(role, track, size, scale=tuple(new / old for new, old in zip(size, track.size)))


def _flip(role: Role, flip: op.Flip, track: Track) -> None:
    scale: list[Any] = [1, 1]
    shift: list[Any] = [0, 0]
    scale[flip.axis], shift[flip.axis] = 1 - 2 * flip.where, flip.where * track.size[flip.axis]
    _move(role, track, track.size, tuple(scale), tuple(shift))


def _flip_and_swap(flip: op.Flip, keypoints: Track) -> None:
    _flip(Role.KEYPOINTS, flip, keypoints)
    if flip.pairs:
        keypoints.apply(coordinates.swap_points, flip.pairs, flip.where)


def _turn(role: Role, operation: op.QuarterTurns, track: Track) -> None:
    track.apply(coordinates.turn, operation.turns, track.size, role is Role.BOXES)
    track.size = operation.size_after(*track.size)


def _warp(role: Role, operation: op.Affine | op.Rotate, track: Track) -> None:
    if isinstance(operation, op.Affine):
        matrix = operation.matrix
    else:
        matrix = compute(_rotation_matrix, operation.degrees, operation.zoom, *track.size)
    warp = coordinates.warp_boxes if role is Role.BOXES else coordinates.warp_points
    track.apply(warp, matrix, track.size)


def _rotation_matrix(degrees: Any, zoom: int, height: Any, width: Any) -> tuple[Any, ...]:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    growth = abs(cosine) + abs(sine) * np.maximum(height / width, width / height)
    factor = (1, 1 / growth, growth)[zoom]  # none, in and out
    return cosine * factor, -sine * factor, 0, sine * factor, cosine * factor, 0


def _geometric(
    image: RoleRule, mask: RoleRule, move: Callable[[Role, Any, Track], None]
) -> dict[Role, RoleRule]:
    """The rules of an operation that moves pixels. `move` is for boxes and keypoints."""
    return {
        Role.PLAIN: _unchanged,
        Role.LABEL: _unchanged,
        Role.BOX_LABELS: _unchanged,
        Role.IMAGE: image,
        Role.MASK: mask,
        Role.INSTANCES: mask,
        Role.BOXES: functools.partial(move, Role.BOXES),
        Role.KEYPOINTS: functools.partial(move, Role.KEYPOINTS),
    }


_CROP = _geometric(_scaled("top", "left", "height", "width"), _same, _crop)
_WARP = _geometric(_scaled_warp, _warped_mask, _warp)
# For an operation that leaves every pixel where it is.
_IN_PLACE: dict[Role, RoleRule] = {**dict.fromkeys(Role, _unchanged), Role.IMAGE: _same}
# For one that no transform emits for an image with other fields.
_ALONE: dict[Role, RoleRule] = {**dict.fromkeys(Role, _cannot_follow), Role.PLAIN: _unchanged}

_RULES: dict[type, dict[Role, RoleRule]] = {
    op.Crop: _CROP,
    op.CropAroundBoxes: {**_CROP, Role.BOXES: _crop_around_boxes},
    op.Pad: _geometric(_scaled("sides"), _with_mask_value, _pad),
    op.Flip: {**_geometric(_same, _same, _flip), Role.KEYPOINTS: _flip_and_swap},
    op.Resize: _geometric(_scaled("height", "width"), _resized_mask, _resize),
    op.PillowResize: _geometric(_scaled("height", "width"), _by_centres, _resize),
    op.QuarterTurns: _geometric(_same, _same, _turn),
    op.Rotate: _geometric(_scaled(), _rotated_mask, _warp),  # which needs equal proportions
    op.Affine: _WARP,
    op.Perspective: _WARP,
    op.Transpose: _ALONE,
    op.Reshape: _ALONE,
    op.View: _ALONE,
    op.Gather: _ALONE,
    op.Cast: _IN_PLACE,
    op.ToTensor: _IN_PLACE,
    op.Normalize: _IN_PLACE,
    op.Scale: _IN_PLACE,
    op.Colour: _IN_PLACE,
    op.Pointwise: _IN_PLACE,
    op.OnNumbers: _ALONE,
    op.RunKernel: {**_IN_PLACE, Role.IMAGE: _with_more_work},
    op.FillBox: {**_IN_PLACE, Role.IMAGE: _scaled_box},
    op.Remake: _ALONE,
    op.OneOf: _IN_PLACE,
    op.Branch: {role: functools.partial(_branch, role) for role in Role},
    op.Check: _IN_PLACE,
    op.Mix: {**_ALONE, Role.LABEL: _mixed_labels},
    op.MixLabels: _ALONE,
    op.CallUser: {**_ALONE, Role.MASK: _by_users_rule},
    op.Annotate: _ALONE,
    op.FollowBoxes: _ALONE,
}

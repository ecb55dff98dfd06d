"""The expressions for boxes, and for the keypoints, labels and instances that go with them."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Hashable, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.common.errors import InputError, shape_text
from batchload.graph import roles
from batchload.graph.builder import Builder
from batchload.graph.coordinates import OtherField, Track, is_kept
from batchload.graph.expr import Expr, exprs_in
from batchload.graph.operations import Annotate, CallUser, FollowBoxes, Operation
from batchload.graph.params import Param, compute
from batchload.graph.types import ArrayType, Layout, Role
from batchload.steps.columns import Column
from batchload.steps.coordinates import unmoved
from batchload.steps.inputs import Inputs
from batchload.steps.objects import InstanceReader, LabelReader
from batchload.steps.selection import ARGUMENTS, Selection

# The roles with a row for each object. Boxes come first, since the others follow them.
ROLES = (Role.BOXES, Role.KEYPOINTS, Role.BOX_LABELS, Role.INSTANCES)

# Instances have no dtype until they are read. A zero of the widest one can fill any of them.
_WIDEST = np.dtype(np.uint64)


class ObjectFields:
    """Builds the expressions of a sample's per-object fields, for one transform of its `image`.

    Each field has one operation, and every further transform in the graph updates it. So rows are
    dropped and padded only once, at the end of the graph.
    """

    def __init__(
        self,
        fields: dict[Hashable, Expr],
        chosen: dict[Hashable, Role],
        selection: Selection,
        image: Callable[[], ArrayType],
        inputs: Inputs,
    ) -> None:
        # A field that an earlier stage tied to these boxes follows them here too, though unnamed.
        by_source = {
            getattr(fields[key], "source", None): key for key in chosen if chosen[key] is Role.BOXES
        }
        self._boxes_of, chosen = _paired_with_boxes(chosen), dict(chosen)
        for key, expr in fields.items():
            for operation in () if key in chosen else getattr(expr, "operations", ())[:1]:
                boxes = operation.boxes if isinstance(operation, (Annotate, FollowBoxes)) else None
                if boxes and boxes.field in by_source:
                    chosen[key], self._boxes_of[key] = operation.role, by_source[boxes.field]
        self._fields, self._chosen, self._selection, self._image = fields, chosen, selection, image
        keys = [key for role in ROLES for key in chosen if chosen[key] is role]
        self._so_far = {key: self._operation_of(key, chosen[key], inputs) for key in keys}

    def boxes_after(self, operations: list[Operation]) -> tuple[Param, Param] | None:
        """The first field of boxes after these operations, and which of its rows count."""
        if not self._selection.boxes:
            return None
        boxes = self._moved(next(iter(self._so_far.values())), operations)
        return boxes.rows, compute(is_kept, boxes.rows, boxes.min_visibility)

    def after(self, operations: list[Operation]) -> dict[Hashable, Expr]:
        call = next((each for each in operations if isinstance(each, CallUser)), None)
        made: dict[Hashable, Expr] = {}
        boxes: dict[Hashable, Annotate] = {}
        for key, so_far in self._so_far.items():
            role = so_far.role
            rule = roles.users_rule(call, role) if call and role in call.rules else None
            if isinstance(so_far, FollowBoxes):
                now = self._followed(so_far, [] if call else operations)
            else:
                now = so_far if call else self._moved(so_far, operations)
            if role is Role.BOXES:
                is_settled = self._selection.labels is not None or now.others is None
                others = None if is_settled else self._others()
                now = boxes[key] = dataclasses.replace(now, others=others, users_rule=rule)
            elif key in self._boxes_of:
                now = dataclasses.replace(now, boxes=boxes[self._boxes_of[key]])
            made[key] = _expr(self._fields[key].source, now, *([rule] if rule else []))
        return made

    def _operation_of(self, key: Hashable, role: Role, inputs: Inputs) -> Any:
        """What the stages before this one have made of the field."""
        expr, least = self._fields[key], self._selection.min_visibility
        complaint = f"{ARGUMENTS[role]}= needs a list or an array, but field {key!r} holds none"
        if not isinstance(expr, Expr) or not isinstance(inputs.fields[expr.source], Column):
            raise InputError(complaint)
        operation: Any
        if expr.operations:
            operation, *rest = expr.operations
            if rest or getattr(operation, "role", None) is not role:
                raise InputError(complaint)
        elif role in (Role.BOXES, Role.KEYPOINTS):
            operation = unmoved(role, expr.source)
        else:
            read = LabelReader() if role is Role.BOX_LABELS else InstanceReader()
            operation = FollowBoxes(role, read, None)
        if role is not Role.BOXES:
            return operation
        return dataclasses.replace(operation, min_visibility=max(operation.min_visibility, least))

    def _size(self, role: Role) -> tuple[Any, ...]:
        if len((image := self._image()).shape) < 2:
            shape = shape_text(image.shape)
            raise InputError(f"{ARGUMENTS[role]}= needs images, not samples of {shape}")
        return image.size

    def _moved(self, annotate: Annotate, operations: Sequence[Operation]) -> Any:
        track = Track(annotate.rows, self._size(annotate.role))
        if annotate.rows is annotate.given:
            roles.clip(annotate.role, track)
        roles.follow(operations, annotate.role, track)
        return dataclasses.replace(annotate, rows=track.rows)

    def _followed(self, follow: FollowBoxes, operations: Sequence[Operation]) -> Any:
        if follow.role is Role.BOX_LABELS:
            return follow
        size, library = self._size(follow.role), arrays.current_library()
        given = ArrayType(library, size, _WIDEST, layout=Layout.HWC, role=follow.role)
        mask = Builder(lambda: given, "instances=", 0)
        roles.follow(operations, follow.role, mask)
        sizes = follow.sizes[0] if follow.sizes else size, mask.shape
        return dataclasses.replace(
            follow, operations=(*follow.operations, *mask.operations), sizes=sizes
        )

    def _others(self) -> tuple[OtherField, ...]:
        """The fields that would keep their rows if a box were dropped."""
        return tuple(
            OtherField(key, expr.source, role)
            for key, outputs in self._fields.items()
            for role in [self._chosen.get(key, Role.PLAIN)]
            if role in (Role.PLAIN, Role.MASK, Role.KEYPOINTS)
            for expr in exprs_in(outputs)
        )


def _paired_with_boxes(chosen: dict[Hashable, Role]) -> dict[Hashable, Hashable]:
    """The boxes that each field follows: one to one if as many are named, else the first."""
    boxes, *followers = ([key for key in chosen if chosen[key] is role] for role in ROLES)
    return {
        key: boxes[at if len(keys) == len(boxes) else 0]
        for keys in (followers if boxes else ())
        for at, key in enumerate(keys)
    }


def _expr(source: Hashable, *operations: Any) -> Expr:
    # Not exact: the number of rows depends on the batch, so no traced function can follow.
    after = ArrayType(arrays.current_library(), (None, None), np.dtype(np.float32), is_exact=False)
    return Expr(source, operations, after, keeps_library=False)

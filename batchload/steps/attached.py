"""A transform that is attached to some fields of a batch, and the graph that it makes of them."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable, Hashable, NamedTuple, cast

import numpy as np

from batchload.bridge import arrays
from batchload.common.errors import InputError, shape_text
from batchload.graph import roles
from batchload.graph.builder import Builder
from batchload.graph.coordinates import Track, is_kept
from batchload.graph.expr import Expr, Outputs
from batchload.graph.operations import Annotate, CallUser, Operation
from batchload.graph.params import Param, compute
from batchload.graph.types import ArrayType, Role
from batchload.steps import trees
from batchload.steps.base import ExplainRow, Step
from batchload.steps.coordinates import unmoved
from batchload.steps.guards import Guards
from batchload.steps.inputs import Inputs, type_of_rows
from batchload.steps.selection import ARGUMENTS, Selection

_COORDINATES = (Role.BOXES, Role.KEYPOINTS)
_FLOAT32 = np.dtype(np.float32)


class Attached(NamedTuple):
    """A transform, or a batch function, with the random stream of its place in a pipeline."""

    transform: Any
    stream: int
    selection: Selection = Selection()
    keeps_library: bool = False  # NumPy samples stay NumPy, where `transform_batch` makes NDArrays

    @property
    def label(self) -> str:
        return type(self.transform).__name__


class Emitter:
    """What the loader asks of every transform, built in or the user's.

    The names are private to the package, not to the class: users' subclasses inherit them.
    """

    thread_safe = False
    _joins_neighbours = False  # whether it can share a graph, where others need a whole batch
    _mixes_labels = False
    _moves_pixels = False
    _is_per_sample_safe = False  # whether a step of its own gives a sample what it gets alone
    _ndim_of_batches = 4

    def _emit_operations(self, image: Builder) -> None:
        raise NotImplementedError

    def _explain_row(self) -> ExplainRow:
        raise NotImplementedError

    def _watch_settings(self, guards: Guards) -> list[Any]:
        """Guard what may change, and return the callables that it is made of."""
        raise NotImplementedError

    def _with_later_members(self, rest: list[Any]) -> list[Any]:
        """The members of a `Compose` from this one on."""
        return [self, *rest]

    def _step_of_its_own(self, attached: Attached) -> Step | None:
        """A step of its own, if it cannot emit operations."""
        return None


def lowered(attached: Attached, outputs: Outputs, inputs: Inputs) -> Outputs:
    """The sample after the transform. Each image gets the same draws, and the rest follow."""
    # Those that the transform touches are checked to be values.
    fields = cast("dict[Hashable, Expr]", trees.fields(outputs))
    chosen = _roles(attached, list(fields))
    annotated = {key: role for key, role in chosen.items() if role in _COORDINATES}
    builders = {
        key: (role, _builder(attached, key, fields[key], role, inputs))
        for key, role in chosen.items()
        if key not in annotated
    }
    (lead_key, (_, lead)), *others = builders.items()
    lead.lead = fields[lead_key].source
    image = functools.partial(_type_before, attached, fields[lead_key], inputs)
    earlier = {key: _so_far(attached, key, fields[key], role) for key, role in annotated.items()}
    if boxes := [each for each in earlier.values() if each.role is Role.BOXES]:
        for _, field in builders.values():
            field.boxes_after = functools.partial(_boxes_after, boxes[0], image)
    attached.transform._emit_operations(lead)
    is_users = any(isinstance(operation, CallUser) for operation in lead.operations)
    for _, (role, field) in others:
        if role is not Role.IMAGE:
            if not is_users:
                roles.admit(image(), role, field)
            roles.follow(lead.operations, role, field)
        elif is_users:
            field.operations += lead.operations
        else:
            attached.transform._emit_operations(field)
    for key, (_, field) in builders.items():
        fields[key] = _extended(fields[key], field, attached.keeps_library)
    for key, annotate in earlier.items():
        operations: list[Any] = [annotate]
        if isinstance(call := next(iter(lead.operations), None), CallUser):
            operations.append(roles.users_rule(call, annotate.role))
        else:
            operations = [_moved(annotate, image(), lead.operations)]
        # Not exact: the number of rows depends on the batch, so no traced function can follow.
        after = ArrayType(arrays.current_library(), (None, None), _FLOAT32, is_exact=False)
        fields[key] = Expr(fields[key].source, tuple(operations), after, keeps_library=False)
    return trees.with_fields(outputs, cast("dict[Hashable, Outputs]", fields))


def _so_far(attached: Attached, key: Hashable, value: Any, role: Role) -> Annotate:
    """What the stages before this one have made of a field of boxes or keypoints."""
    if isinstance(value, Expr) and not value.operations:
        return unmoved(role, attached.selection)
    (first, *rest) = getattr(value, "operations", [None])
    if rest or not isinstance(first, Annotate) or first.role is not role:
        raise InputError(f"{ARGUMENTS[role]}= needs an array of rows, but field {key!r} holds none")
    least = max(first.min_visibility, attached.selection.min_visibility)
    return dataclasses.replace(first, min_visibility=least)


def _moved(annotate: Annotate, image: ArrayType, operations: list[Operation]) -> Annotate:
    if len(image.shape) < 2:
        shape = shape_text(image.shape)
        raise InputError(f"{ARGUMENTS[annotate.role]}= needs images, not samples of {shape}")
    track = Track(annotate.rows, image.size)
    if annotate.rows is annotate.given:
        roles.clip(annotate.role, track)
    roles.follow(operations, annotate.role, track)
    return dataclasses.replace(annotate, rows=track.rows)


def _boxes_after(
    boxes: Annotate, image: Callable[[], ArrayType], operations: list[Operation]
) -> tuple[Param, Param]:
    rows = _moved(boxes, image(), operations).rows
    return rows, compute(is_kept, rows, boxes.min_visibility)


def _roles(attached: Attached, keys: list[Hashable]) -> dict[Hashable, Role]:
    selection = attached.selection
    if not attached.transform._mixes_labels:
        return {**dict.fromkeys(selection.chosen(keys), Role.IMAGE), **selection.followers(keys)}
    chosen = selection.chosen(keys, min(len(keys), 2))
    if len(chosen) != 2:
        raise ValueError(
            f"{attached.label} needs 2 fields, image and label, but got {len(chosen)}; name them "
            "with fields=(image, label)"
        )
    return dict(zip(chosen, (Role.IMAGE, Role.LABEL)))


def _builder(attached: Attached, key: Hashable, value: Any, role: Role, inputs: Inputs) -> Builder:
    if not isinstance(value, Expr):
        raise InputError(f"{attached.label} needs an array, but field {key!r} holds none")
    look = functools.partial(_type_before, attached, value, inputs, role)
    return Builder(look, attached.transform, attached.stream)


def _type_before(
    attached: Attached, value: Expr, inputs: Inputs, role: Role = Role.IMAGE
) -> ArrayType:
    return (value.type or inputs.require(value.source, attached.label))._replace(role=role)


def _extended(value: Expr, field: Builder, keeps_library: bool) -> Expr:
    after = field.known_type
    if after is not None:
        library = after.library if keeps_library else arrays.current_library()
        rows = type_of_rows(library, after.shape, after.dtype)
        after = rows._replace(layout=after.layout, role=after.role)
    return Expr(value.source, (*value.operations, *field.operations), after, keeps_library)

"""A transform that is attached to some fields of a batch, and the graph that it makes of them."""

from __future__ import annotations

import functools
from typing import Any, Hashable, NamedTuple, cast

from batchload.bridge import arrays
from batchload.common.errors import InputError
from batchload.graph import roles
from batchload.graph.builder import Builder
from batchload.graph.expr import Expr, Outputs
from batchload.graph.operations import NEAREST, CallUser, Resize
from batchload.graph.types import ArrayType, Layout, Role
from batchload.steps import followers, pairs, trees
from batchload.steps.base import ExplainRow, Step
from batchload.steps.guards import Guards
from batchload.steps.inputs import Inputs, type_of_rows
from batchload.steps.selection import Selection


class Attached(NamedTuple):
    """A transform, or a batch function, with the random stream of its place in a pipeline."""

    transform: Any
    stream: int
    selection: Selection = Selection()
    keeps_library: bool = False  # NumPy samples stay NumPy, where `transform_batch` makes NDArrays
    precedes_batchify: bool = False  # as inside the user's `__getitem__`

    @property
    def label(self) -> str:
        return type(self.transform).__name__


class Emitter:
    """What the loader asks of every transform, built in or the user's.

    The names are private to the package, not to the class: users' subclasses inherit them.
    """

    thread_safe = False
    _joins_neighbours = False  # whether it can be fused into one graph with other transforms
    _mixes_labels = False
    _moves_pixels = False
    _sets_size = False  # whether it gives all paired images one size, whatever theirs were
    _is_per_sample_safe = False  # whether its own step treats a sample alike in a batch and alone
    _ndim_of_batches = 4

    def _emit_operations(self, image: Builder) -> None:
        raise NotImplementedError

    def _explain_row(self) -> ExplainRow:
        raise NotImplementedError

    def _watch_settings(self, guards: Guards) -> list[Any]:
        """Guard what may change, and return the callables that it is made of."""
        raise NotImplementedError

    def _with_later_members(self, rest: list[Any]) -> list[Any]:
        """This member of a `Compose` and those after it. `Views` takes the later ones in."""
        return [self, *rest]

    def _step_of_its_own(self, attached: Attached) -> Step | None:
        """A step of its own, if it cannot emit operations."""
        return None


def lowered(attached: Attached, outputs: Outputs, inputs: Inputs) -> Outputs:
    """The sample after the transform. Each image gets the same draws, and the rest follow."""
    # Those that the transform touches are checked to be expressions.
    fields = cast("dict[Hashable, Expr]", trees.fields(outputs))
    chosen = _roles(attached, list(fields))
    builders = {
        key: _builder(attached, key, fields[key], role, inputs)
        for key, role in chosen.items()
        if role not in followers.ROLES
    }
    images = [key for key in builders if chosen[key] is Role.IMAGE]
    lead = builders[images[0]]
    lead.lead = fields[images[0]].source
    before = {
        key: functools.partial(_image_before, attached, fields[key], builders[key], inputs)
        for key in images
    }
    image = before[images[0]]
    objects = followers.ObjectFields(fields, chosen, attached.selection, image, inputs)
    lead.boxes_after = objects.boxes_after
    attached.transform._emit_operations(lead)
    is_users = any(isinstance(operation, CallUser) for operation in lead.operations)
    for key in images[1:]:
        if is_users:
            builders[key].operations += lead.operations
        else:
            builders[key].boxes_after = lead.boxes_after
            attached.transform._emit_operations(builders[key])
    if len(images) > 1 and not is_users and not attached.transform._sets_size:
        given = [before[key]() for key in images] if roles.depend_on_size(lead.operations) else []
        if given and pairs.may_differ(given):
            _emit_for_pair(attached, [builders[key] for key in images], given)
    for key in builders.keys() - images:
        if not is_users and chosen[key] is Role.MASK:
            roles.require_mask_fits(image(), builders[key])
        roles.follow(lead.operations, chosen[key], builders[key])
    made = objects.after(lead.operations)
    for key, builder in builders.items():
        made[key] = _extended(fields[key], builder, attached.keeps_library)
    return trees.with_fields(outputs, cast("dict[Hashable, Outputs]", {**fields, **made}))


def _emit_for_pair(attached: Attached, builders: list[Builder], given: list[ArrayType]) -> None:
    """Replace their operations by those for the size of the smallest, scaled up for each."""
    size, boxes_after = pairs.smallest_size(given), builders[0].boxes_after
    for builder, own in zip(builders, given):
        small = Builder(
            functools.partial(own.with_size, *size), attached.transform, attached.stream
        )
        small.boxes_after = lambda later: boxes_after([Resize(size[0], size[1], NEAREST), *later])
        attached.transform._emit_operations(small)
        builder.operations, builder.known_type = [], own
        builder.factor, check = pairs.factor_of(own.size, size, attached.label)
        roles.follow([check, *small.operations], Role.IMAGE, builder)


def _image_before(attached: Attached, expr: Expr, builder: Builder, inputs: Inputs) -> ArrayType:
    """An image's type before the transform, for the fields that need to know its size."""
    given = _type_before(attached, expr, inputs)
    given = given._replace(layout=given.layout or builder.given_layout)
    Builder(lambda: given, attached.transform, 0).require_clear_layout()
    return given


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
    given = (value.type or inputs.require(value.source, attached.label))._replace(role=role)
    layout = attached.selection.layout
    if layout and role is Role.IMAGE and given.layout_in_doubt:
        return given._replace(layout=Layout[layout])
    return given


def _extended(value: Expr, field: Builder, keeps_library: bool) -> Expr:
    after = field.known_type
    if after is not None:
        library = after.library if keeps_library else arrays.current_library()
        rows = type_of_rows(library, after.shape, after.dtype)
        after = rows._replace(layout=after.layout, role=after.role)
    return Expr(value.source, (*value.operations, *field.operations), after, keeps_library)

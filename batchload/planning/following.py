"""Refuse a transform that moves the image without the fields which follow it."""

from __future__ import annotations

import itertools
from typing import Any, Hashable, Iterator, NamedTuple, Sequence

from batchload.capture import stock
from batchload.common.errors import InputError
from batchload.planning.unwrap import Stage
from batchload.steps.assembly import runs_as_defined
from batchload.steps.attached import Attached, Emitter
from batchload.steps.sample_step import Passing, SampleCall
from batchload.steps.selection import ARGUMENTS, Arity, Selection
from batchload.transforms.base import BuiltIn, Transform
from batchload.transforms.compose import Compose, members_of
from batchload.transforms.views import Views

_MOVED = ("masks", "boxes", "keypoints", "instances")  # labels stay as they are


class Omission(NamedTuple):
    """A stage that gets the image alone, and the fields which other stages name for that image."""

    number: int
    transform: Any
    missing: Selection

    @property
    def arguments(self) -> str:
        """As the user would write them."""
        named = ((name, getattr(self.missing, name)) for name in ARGUMENTS.values())
        return ", ".join(
            f"{name}={keys[0] if len(keys) == 1 else keys!r}" for name, keys in named if keys
        )


def require_none_left_behind(stages: Sequence[Stage]) -> None:
    for omission in omissions(stages):
        members = members_of([stock.batched(omission.transform)])
        for mover in (each for each in members if isinstance(each, Emitter) and each._moves_pixels):
            raise InputError(
                f"{type(mover).__name__} moves the image, but not the fields that another step "
                f"names with {omission.arguments}. Attach it with "
                f"transform_batch(..., {omission.arguments}) too"
            )


def require_followable(transforms: Sequence[Any], selection: Selection) -> None:
    """Refuse a subclass of a built-in transform whose own code the named fields would miss."""
    for member in members_of(transforms):
        if not isinstance(member, (BuiltIn, Compose)):
            continue
        name = type(member).__name__
        for method in (f"apply_{fields}" for fields in _MOVED[:3] if getattr(selection, fields)):
            if getattr(getattr(member, method), "__func__", None) is not getattr(Transform, method):
                raise InputError(
                    f"{name} defines {method}, which is never called on a built-in transform; "
                    "subclass Transform to move them yourself"
                )
        moves = any(getattr(each, "_moves_pixels", False) for each in members_of([member]))
        if moves and not runs_as_defined(member):
            raise InputError(
                f"{name} overrides how it is called, so {selection.following}= cannot follow the "
                "image through it; subclass Transform to move them yourself"
            )


def omissions(stages: Sequence[Stage]) -> Iterator[Omission]:
    """The stages that leave out a field which a neighbour names.

    Code that gets whole samples ends a run of neighbours, since it may move the fields itself.
    """
    numbered = enumerate(map(_as_attached, stages))
    for is_known, run in itertools.groupby(numbered, lambda each: each[1] is not None):
        neighbours: dict[int, Any] = dict(run) if is_known else {}
        members = members_of([stage.transform for stage in neighbours.values()])
        renumbers = any(isinstance(member, Views) for member in members)
        for number, stage in neighbours.items():
            missing = [
                _missing(stage.selection, other.selection, renumbers)
                for other in neighbours.values()
            ]
            for selection in [each for each in missing if each.following][:1]:
                yield Omission(number, stage.transform, selection)


def _as_attached(stage: Stage) -> Attached | None:
    """None for code that gets whole samples."""
    if isinstance(stage, SampleCall) and stage.passing is Passing.FIRST:
        return Attached(stage.function, stage.stream)
    if not isinstance(stage, Attached) or stage.stream < 0:
        return None
    if isinstance(stage.transform, Emitter) or stage.selection.following:
        return stage
    gets_one = len(stage.selection.fields) == 1 or Arity.of(stage.transform).takes_one
    return stage if gets_one and not stage.selection.takes_all else None


def _missing(own: Selection, other: Selection, renumbers: bool) -> Selection:
    """The fields that `other` moves with the same image, and that `own` leaves out."""
    image = (other.fields or (0,))[0]
    # `own` takes the first field by default, and only a sample shows whether a dict key is that.
    may_be_first = not own.fields and not isinstance(image, int)
    if own.takes_all or not (may_be_first or image in (own.fields or (0,))):
        return Selection()
    missing: dict[str, Any] = {}
    for name in _MOVED:
        named, wanted = getattr(own, name), getattr(other, name)
        lacking: list[Hashable] = [key for key in wanted if key not in (*own.fields, *named)]
        may_be_same = renumbers or len(set(map(_kind_of_key, (*named, *wanted)))) > 1
        if lacking and not (may_be_same and len(named) >= len(wanted)):
            missing[name] = wanted
    return Selection(other.fields, **missing)


def _kind_of_key(key: Hashable) -> str:
    """Keys of different kinds, such as 2 and -1, may name one field."""
    return ("end" if key < 0 else "start") if isinstance(key, int) else "name"

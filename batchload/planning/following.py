"""Notice a transform that moves the image without the fields which follow it elsewhere."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

from batchload.capture import stock
from batchload.planning.unwrap import Stage
from batchload.steps.attached import Attached, Emitter
from batchload.steps.sample_step import Passing, SampleCall
from batchload.steps.selection import ARGUMENTS, Selection
from batchload.transforms.compose import members_of


def warn_of_fields_left_behind(stages: list[Stage]) -> None:
    for is_known, run in itertools.groupby(map(_as_attached, stages), bool):
        neighbours: list[Any] = list(run) if is_known else []
        selections = [each.selection for each in neighbours if each.selection.following]
        for stage in neighbours:
            if (missing := _missing(stage.selection, selections)) and (name := _mover(stage)):
                warnings.warn(
                    f"{name} moves the image, but not the fields that another step names with "
                    f"{missing}. Attach it with transform_batch(..., {missing}) too",
                    stacklevel=5,
                )


def _as_attached(stage: Stage) -> Attached | None:
    """None for code that may see to the other fields itself."""
    if isinstance(stage, SampleCall) and stage.passing is Passing.FIRST:
        return Attached(stage.function, stage.stream)
    if isinstance(stage, Attached) and stage.stream >= 0:
        return stage if isinstance(stage.transform, Emitter) or stage.selection.following else None
    return None


def _missing(own: Selection, others: list[Selection]) -> str:
    """The arguments that others give for the same image, as the user would write them."""
    missing = {
        name: keys[0] if len(keys) == 1 else keys
        for other in others
        if not own.takes_all and (other.fields or (0,)) == (own.fields or (0,))
        for name in ARGUMENTS.values()
        if (keys := getattr(other, name)) and not getattr(own, name)
    }
    return ", ".join(f"{name}={keys!r}" for name, keys in missing.items())


def _mover(stage: Attached) -> str:
    members = members_of([stock.batched(stage.transform)])
    moving = (each for each in members if isinstance(each, Emitter) and each._moves_pixels)
    return next((type(each).__name__ for each in moving), "")

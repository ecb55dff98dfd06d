"""Mistakes that lie between the stages of a pipeline: fields or frames that one leaves behind."""

from __future__ import annotations

import contextlib
from typing import Any, Sequence

import numpy as np

from batchload.checking.batches import run_once, runner
from batchload.checking.following import SEEDS, left_behind, with_boxes_in_corners
from batchload.common.errors import InputError
from batchload.common.naming import name_of
from batchload.planning.following import Omission, omissions
from batchload.planning.picker import Pickers
from batchload.planning.unwrap import Stage, unwrap
from batchload.sampling.task import Task
from batchload.sources.photo_column import Decode
from batchload.steps import trees
from batchload.steps.assembly import step_for
from batchload.steps.attached import Attached
from batchload.steps.base import Step, run_steps
from batchload.steps.batch import Batch
from batchload.steps.columns import Rows
from batchload.steps.objects import UnnamedField
from batchload.steps.sample_step import SampleCall, SampleStep
from batchload.steps.selection import ARGUMENTS
from batchload.steps.user_code import FunctionStep


def examine_stages(dataset: Any, indices: Sequence[int]) -> None:
    """Run each stage by itself, and raise for what it would do to fields that it was not given."""
    source, stages, _ = unwrap(dataset, pickers=Pickers(opens_users=True))
    omitted = {omission.number: omission for omission in omissions(stages)}
    batch = run_steps([source, Decode()], Batch(Task(indices, range(len(indices)), key=0)))
    for number, stage in enumerate(stages):
        step = _step_for(stage)
        if number in omitted:
            _require_unmoved(step, batch, omitted[number])
        if isinstance(step, (SampleStep, FunctionStep)):
            _require_one_draw_for_a_clip(step, batch)
        if isinstance(stage, Attached) and stage.selection.boxes and stage.selection.labels is None:
            _drop_boxes(step, batch, stage)
        try:
            run_once(step, batch, seed=0)
        except Exception:  # the whole plan has run, so this stage must need the batchify_fn
            return


def _step_for(stage: Stage) -> Step:
    if isinstance(stage, SampleCall):
        return SampleStep([stage])
    return step_for(stage) if isinstance(stage, Attached) else stage


def _require_unmoved(step: Step, batch: Batch, omission: Omission) -> None:
    role = None
    with contextlib.suppress(InputError):  # the fields do not fit the image before this stage
        role = left_behind(batch, omission.missing, runner(step, batch.task.indices[:1]))
    if role is not None:
        raise ValueError(
            f"{name_of(omission.transform)} moves pixels, but not the {ARGUMENTS[role]} that "
            "another step names; use a built-in transform or a Transform of your own, and attach "
            f"it with transform_batch(..., {omission.arguments})"
        )


def _require_one_draw_for_a_clip(step: Step, batch: Batch) -> None:
    """A clip of equal frames must stay so. Noise is allowed, and shows on blank frames too."""
    try:
        data = batch.select([0]).split()
        fields: dict[Any, Any] = trees.fields(data)
        key, column = next(iter(fields.items()))
        (clip,) = column.unstacked()
        if clip.ndim != 4:
            return

        def is_torn(frame: np.ndarray, seed: int) -> bool:
            still = Rows(np.stack([[frame] * len(clip)]), None, column.library)
            given = trees.with_fields(data, {**fields, key: still})
            (result,) = next(trees.leaves(runner(step, [0])(given, seed))).unstacked()
            return (
                result.ndim == 4 and len(result) == len(clip) and bool((result != result[0]).any())
            )

        plain, seeds = np.ones_like(clip[0]), range(SEEDS)
        if not any(is_torn(clip[0], seed) and not is_torn(plain, seed) for seed in seeds):
            return
    except Exception:  # the samples are no clips, or the user's code refuses those that are made up
        return
    raise ValueError(
        f"{step.label} moves the frames of a clip apart: equal frames came out differently; put "
        "batchload's transforms inside Clip, or draw once for each clip"
    )


def _drop_boxes(step: Step, batch: Batch, stage: Attached) -> None:
    """The loader refuses an unnamed field only once a box is dropped, which may take an epoch."""
    for seed in range(SEEDS):
        try:
            runner(step, batch.task.indices)(with_boxes_in_corners(batch, stage.selection), seed)
        except UnnamedField:
            raise
        except Exception:  # the user's code need not take boxes that were made up
            return

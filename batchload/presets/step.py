"""The step that runs a preset's recipe."""

from __future__ import annotations

import functools
from typing import Any, Sequence

from batchload.bridge import arrays
from batchload.common.naming import name_of
from batchload.presets.catalogue import recipe_of
from batchload.presets.fields import LEGACY, Unusual
from batchload.steps import trees
from batchload.steps.base import PER_SAMPLE, ExplainRow, Step, run_step, without_bad_rows
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items
from batchload.steps.graph_step import raise_per_sample
from batchload.steps.sample_step import Passing, SampleCall, SampleStep

_UNUSUAL = "is batched only for 8-bit RGB NDArrays, with labels like those of GluonCV's datasets"


class PresetStep(Step):
    """For recognised presets. If there are several, a batch's indices carry a `choice` of one."""

    is_required = False  # to stay batched, by vectorize="require"

    def __init__(self, presets: Sequence[Any], stream: int) -> None:
        self.stream, self.label = stream, name_of(presets[0])
        self._presets, self._recipes = list(presets), list(map(recipe_of, presets))
        self._as_written = [SampleStep([SampleCall(it, Passing.SPREAD, stream)]) for it in presets]
        self._has_fallen_back = False

    def run(self, batch: Batch) -> None:
        index: Any = batch.task.indices[0]
        choice = index.choice if len(self._presets) > 1 else 0
        action = functools.partial(self._run_recipe, self._presets[choice], self._recipes[choice])
        try:
            without_bad_rows(action, batch, self.label)
        except Unusual:
            self._has_fallen_back = True
            if self.is_required:
                raise_per_sample(self.lines())
            run_step(self._as_written[choice], batch)

    def lines(self) -> list[ExplainRow]:
        if self._has_fallen_back:
            return [ExplainRow(self.label, PER_SAMPLE, _UNUSUAL, is_batched=False)]
        return [ExplainRow(self.label, "batched", "GluonCV's preset, for 8-bit RGB images")]

    def fallbacks(self) -> Sequence[Step]:
        return self._as_written

    def _run_recipe(self, preset: Any, recipe: Any, batch: Batch) -> None:
        fields: Any = trees.opened(batch.data)
        field_count = recipe.__code__.co_argcount - 2  # its first two are the preset and the draws
        fits = isinstance(fields, tuple) and len(fields) == field_count
        if not fits or arrays.current_library() is not LEGACY:
            raise Unusual
        columns = [
            field if isinstance(field, Column) else Items(trees.samples(field, len(batch)))
            for field in fields
        ]
        batch.data = recipe(preset, batch.draws(self.stream), *columns)
        batch.is_borrowed, batch.settled = False, {}

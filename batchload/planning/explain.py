"""What `loader.explain()` returns."""

from __future__ import annotations

import textwrap
from typing import Iterator, Mapping, Sequence

from batchload.capture.deferred.step import Compute
from batchload.common.stored import stored
from batchload.common.text import table
from batchload.planning.advice import Situation, advised
from batchload.planning.planner import Plan
from batchload.sources.photos import PhotoSource
from batchload.steps.base import PER_SAMPLE, ExplainRow

_LONGEST_NAME = 60


@stored
class Explanation:
    """How a loader makes its batches. It prints as a table.

    A step that runs per sample has its reason, its share of the time in the latest batches, and the
    one change that would help most.

    Attributes
    ----------
    batched : bool
        True when no per-sample Python is left.
    """

    def __init__(self, lines: Sequence[ExplainRow], execution: str) -> None:
        self.batched = all(line.is_batched for line in lines)
        self._lines = [line._replace(function=None) for line in lines]
        self._execution = execution

    def __repr__(self) -> str:
        rows = [("step", "runs", "note")] + [
            (_shortened(line.step), line.runs, " ".join(line.note.split())) for line in self._lines
        ]
        rule = ["-" * max(len(row[column]) for row in rows) for column in (0, 1)] + ["----"]
        return "\n".join([*table([rows[0], rule, *rows[1:]], 3), "", f"Runs {self._execution}."])


def advised_rows(
    plan: Plan, seconds: Mapping[str, float], loader: Situation
) -> Iterator[ExplainRow]:
    """`seconds` are those of each step for one sample, by its label."""
    total = sum(seconds.values())
    loader = loader._replace(reads_photos=isinstance(plan.source, PhotoSource))
    for step, following in zip(plan.steps, [*plan.steps[1:], None]):
        rows = step.lines()
        count = sum(row.function is not None for row in rows)
        weights = following.call_seconds if isinstance(following, Compute) else []
        if len(weights) != count or not any(weights):  # the calls were timed together
            weights = [1, *[0] * count]
        shares, own = (weight / sum(weights) for weight in weights), seconds.get(step.label)
        situation = loader if step in plan.ahead else loader._replace(spare_cores=0)
        for row in rows:
            if row.function is None or not (share := next(shares)):
                yield row
            elif own is None:
                yield advised(row, situation)
            else:
                yield advised(row, situation._replace(share=share * own / total, seconds=own))
    if plan.has_run_as_written:
        note = "for some indices, a subset or a concatenation did more than pick a sample"
        yield ExplainRow("some batches", PER_SAMPLE, note, is_batched=False)


def _shortened(name: str) -> str:
    indent = name[: len(name) - len(name.lstrip())]
    short = textwrap.shorten(name, _LONGEST_NAME, placeholder=" …)")
    is_one_long_word = short == "…)"
    return indent + (name.lstrip()[: _LONGEST_NAME - 1] + "…" if is_one_long_word else short)

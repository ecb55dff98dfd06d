"""What `loader.explain()` returns."""

from __future__ import annotations

import textwrap
from typing import Sequence

from batchload.common.stored import stored
from batchload.common.text import table
from batchload.steps.base import ExplainRow

_LONGEST_NAME = 60


@stored
class Explanation:
    """How a loader makes its batches. It prints as a table.

    Attributes
    ----------
    batched : bool
        True when no per-sample Python is left.
    """

    def __init__(self, lines: Sequence[ExplainRow], execution: str) -> None:
        self.batched = all(line.is_batched for line in lines)
        self._lines = lines
        self._execution = execution

    def __repr__(self) -> str:
        rows = [("step", "runs", "note")] + [
            (_shortened(line.step), line.runs, " ".join(line.note.split())) for line in self._lines
        ]
        rule = ["-" * max(len(row[column]) for row in rows) for column in (0, 1)] + ["----"]
        return "\n".join([*table([rows[0], rule, *rows[1:]], 3), "", f"Runs {self._execution}."])


def _shortened(name: str) -> str:
    indent = name[: len(name) - len(name.lstrip())]
    short = textwrap.shorten(name, _LONGEST_NAME, placeholder=" …)")
    is_one_long_word = short == "…)"
    return indent + (name.lstrip()[: _LONGEST_NAME - 1] + "…" if is_one_long_word else short)

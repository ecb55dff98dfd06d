"""What `explain()` says of a deferred batch."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from batchload.steps.base import ExplainRow

_MOST_SHOWN = 4


class CodeLine(NamedTuple):
    file: str
    number: int


class DeferStats(NamedTuple):
    deferred: set[CodeLine]
    forcing: dict[CodeLine, str]  # with the function that needed the values there

    def rows(self, share: float) -> list[ExplainRow]:
        """`share` is that of the user's code in the time of this step and its kernels."""
        files = itertools.groupby(sorted(self.deferred), lambda line: line.file)
        places = [f"{file}:{','.join(str(it.number) for it in lines)}" for file, lines in files]
        note = f"{', '.join(places)}; {share:.0%} of the time is left in per-sample code"
        rows = [ExplainRow("  MXNet calls", "deferred, fused", note, False)] if places else []
        for line, function in itertools.islice(self.forcing.items(), _MOST_SHOWN):
            note = (
                f"{line.file}:{line.number}: needs the values; do it before the MXNet calls, or in "
                "a function for transform_batch"
            )
            rows.append(ExplainRow(f"  {function}", "at once", note, False))
        return rows

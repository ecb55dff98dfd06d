"""What `explain()` says of a deferred batch."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from batchload.common.naming import file_name, is_library_file
from batchload.steps.base import ExplainRow

_MOST_SHOWN = 4


class CodeLine(NamedTuple):
    file: str
    number: int


class DeferStats(NamedTuple):
    deferred: set[CodeLine]
    forcing: dict[CodeLine, str]  # with the function that needed the values there

    def rows(self) -> list[ExplainRow]:
        lines = [it for it in self.deferred if not is_library_file(it.file)] or self.deferred
        files = itertools.groupby(sorted(lines), lambda line: file_name(line.file))
        note = ", ".join(f"{file}:{','.join(str(it.number) for it in own)}" for file, own in files)
        rows = [ExplainRow("  MXNet calls", "deferred, fused", note, False)] if note else []
        for line, function in itertools.islice(self.forcing.items(), _MOST_SHOWN):
            name = function if function[:1].isalpha() else "a call"  # and not a private one of ours
            note = f"{file_name(line.file)}:{line.number}: needs the values"
            rows.append(ExplainRow(f"  {name}", "at once", note, False))
        return rows

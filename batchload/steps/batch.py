"""A batch while it is being made."""

from __future__ import annotations

import numbers
import traceback
from typing import Any, Callable, Hashable, Mapping, NamedTuple, Sequence, Tuple

from batchload.common.errors import with_origin
from batchload.common.stored import stored
from batchload.common.text import escaped
from batchload.graph.types import ArrayType
from batchload.sampling.draws import Draws
from batchload.sampling.task import Task
from batchload.steps import trees

# A stage, its start by `time.perf_counter` (which all processes of a machine share), its seconds,
# and the thread or process that ran it. Named tuples would add 3% to a batch of MNIST.
Timing = Tuple[str, float, float, str]
# Runs a step of the user's code on a batch: on this thread under its seeds, or in a worker.
Runner = Callable[[Any, "Batch"], None]


@stored
class SampleError(NamedTuple):
    """A sample that ``on_error="skip"`` left out: its index in the dataset, and the exception."""

    index: Any
    error: Exception


class Batch:
    """A task, and what the steps so far have made of it."""

    __slots__ = (
        "avoids_workers",
        "container",
        "data",
        "failures",
        "is_borrowed",
        "is_part",
        "is_planned",
        "ordered",
        "origins",
        "remote_timing",
        "result",
        "runner",
        "settled",
        "task",
        "timings",
    )

    def __init__(
        self, task: Task, data: trees.Tree = (), runner: Runner | None = None, skips: bool = False
    ) -> None:
        self.task = self.ordered = task  # `task` shrinks as samples are skipped
        self.data = data
        self.runner = runner  # where the user's code runs, if not simply here and now
        # By position, where bad samples are to be left out and not raised.
        self.failures: dict[int, SampleError] | None = {} if skips else None
        self.origins: Mapping[int, str] = {}  # by position: the file or record, where there is one
        self.avoids_workers = False
        self.is_part = False  # whether the running step's results are next merged with others
        self.is_planned = True  # or else it is left to the dataset as written
        self.is_borrowed = False  # whether its lists may hold the dataset's own objects
        # By field: the type that a graph gave it, where its shape would suggest another layout.
        self.settled: Mapping[Hashable, ArrayType] = {}
        self.result: Any = None  # what the user gets, once a step has made it
        self.container: type = list  # for the fields; a batchify_fn may prefer a tuple
        self.timings: list[Timing] = []
        self.remote_timing: Timing | None = None  # of the running step, if a worker took it

    def __len__(self) -> int:
        return len(self.task.positions)

    def draws(self, stream: int) -> Draws:
        return Draws(self.task, stream)

    def samples(self) -> list[Any]:
        return trees.samples(self.data, len(self.task.positions))

    def split(self) -> trees.Tree:
        """The data, with a column for each field."""
        self.data = trees.split(self.data)
        return self.data

    def select(self, rows: Sequence[int]) -> Batch:
        subset = Batch(self.task, self.data, self.runner)
        subset.origins, subset.settled = self.origins, self.settled
        subset.is_borrowed = self.is_borrowed
        subset.keep(rows)
        return subset

    def keep(self, rows: Sequence[int]) -> None:
        self.data = trees.map_columns(self.data, lambda column: column.select(rows))
        self.task = self.task.select(rows)

    def name(self, row: int) -> str:
        origin = self.origins.get(int(self.task.positions[row]))
        return escaped(f"sample {self.task.indices[row]}" + (f" ({origin})" if origin else ""))

    def names(self, most: int = 8) -> str:
        shown = ", ".join(escaped(str(index)) for index in self.task.indices[:most])
        return f"samples {shown}" + (f" and {len(self) - most} more" if len(self) > most else "")

    def fail(self, row: int, error: Exception, culprit: str) -> None:
        """Raise what went wrong with one sample, or record that it is to be skipped."""
        error = with_origin(error, f"in {culprit}, on {self.name(row)}")
        if self.failures is None:
            raise error
        traceback.clear_frames(error.__traceback__)  # a kept error must not keep its batch
        index = self.task.indices[row]
        index = int(index) if isinstance(index, numbers.Integral) else index
        self.failures.setdefault(int(self.task.positions[row]), SampleError(index, error))

    def drop_failed(self) -> None:
        positions, failures = self.task.positions, self.failures
        if failures and any(position in failures for position in positions):
            self.keep([row for row, position in enumerate(positions) if position not in failures])

"""The batch in flight, the step interface, and the one place where steps are run and timed."""

from __future__ import annotations

import enum
import numbers
import threading
import time
import traceback
from typing import Any, Callable, Mapping, NamedTuple, Sequence, Tuple

from batchload import trees
from batchload.bridge import arrays, profiler
from batchload.errors import RowProblem, with_origin
from batchload.sampling.draws import Draws
from batchload.sampling.task import Task

# A stage, its start by `time.perf_counter` (which all processes of a machine share), its seconds,
# and the thread or process that ran it. A named tuple would cost 1% of a small batch.
Timing = Tuple[str, float, float, str]


class SampleError(NamedTuple):
    """A sample that ``on_error="skip"`` left out: its index in the dataset, and the exception."""

    index: Any
    error: Exception


class Batch:
    """A task, and what the steps so far have made of it."""

    __slots__ = (
        "container",
        "data",
        "failures",
        "ordered",
        "origins",
        "remote_timing",
        "result",
        "task",
        "timings",
        "venue",
    )

    def __init__(
        self, task: Task, data: trees.Tree = None, venue: Venue | None = None, skips: bool = False
    ) -> None:
        self.task = self.ordered = task  # the first shrinks as samples are skipped
        self.data = data
        self.venue = venue  # where the user's code runs, if not simply here and now
        # By position, where bad samples are to be left out and not raised.
        self.failures: dict[int, SampleError] | None = {} if skips else None
        self.origins: Mapping[int, str] = {}  # by position: the file or record, where there is one
        self.result: Any = None  # what the user gets, once a step has made it
        self.container: type = list  # for the fields; a batchify_fn may prefer a tuple
        self.timings: list[Timing] = []
        self.remote_timing: Timing | None = None  # of the running step, if a worker took it

    def __len__(self) -> int:
        return len(self.task)

    def draws(self, place: int) -> Draws:
        return Draws(self.task, place)

    def samples(self) -> list[Any]:
        return trees.samples(self.data, len(self))

    def split(self) -> trees.Tree:
        """The data, with a column for each field."""
        self.data = trees.split(self.data)
        return self.data

    def select(self, rows: Sequence[int]) -> Batch:
        subset = Batch(self.task, self.data, self.venue)
        subset.origins = self.origins
        subset.keep(rows)
        return subset

    def keep(self, rows: Sequence[int]) -> None:
        self.data = trees.map_columns(self.data, lambda column: column.select(rows))
        self.task = self.task.select(rows)

    def name(self, row: int) -> str:
        origin = self.origins.get(int(self.task.positions[row]))
        return f"sample {self.task.indices[row]}" + (f" ({origin})" if origin else "")

    def names(self, most: int = 8) -> str:
        shown = ", ".join(str(index) for index in self.task.indices[:most])
        return f"samples {shown}" + (f" and {len(self) - most} more" if len(self) > most else "")

    def fail(self, row: int, error: Exception, culprit: str) -> None:
        """Raise what went wrong with one sample, or note that it is to be skipped."""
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


class Code(enum.Enum):
    """Whose code a step runs, which decides where it may run."""

    OURS = enum.auto()  # safe on any thread
    PER_SAMPLE = enum.auto()  # the user's; meant for workers
    PER_BATCH = enum.auto()  # the user's; bound to the calling thread


class Line(NamedTuple):
    """One row of `explain()`."""

    step: str
    runs: str
    note: str = ""
    is_batched: bool = True


class Step:
    """One stage of a plan. It keeps nothing of a batch, so that threads can share it."""

    code = Code.OURS
    label: str
    gets_mxnet = False  # whether it is known to be handed MXNet arrays
    place = 0  # where the step stood in the pipeline as the user wrote it

    def run(self, batch: Batch) -> None:
        raise NotImplementedError

    def lines(self) -> list[Line]:
        raise NotImplementedError

    def fallbacks(self) -> Sequence[Step]:
        """The user's per-sample code that this step runs for a batch that it cannot handle."""
        return ()


class Deliver(Step):
    """Make what the user gets: Gluon's structure, filled with new MXNet arrays."""

    label = "collate"

    def run(self, batch: Batch) -> None:
        result = trees.deliver(batch.split(), arrays.current_kind())
        batch.result = tuple(result) if batch.container is tuple else result

    def lines(self) -> list[Line]:
        return [Line("collate", "batched", "into new arrays on cpu(0)")]


Venue = Callable[[Step, Batch], None]


def run_step(step: Step, batch: Batch) -> None:
    """Run one step where it belongs. For steps that hold other steps."""
    try:
        if batch.venue is None or step.code is Code.OURS:
            step.run(batch)
        else:
            batch.venue(step, batch)
    except RowProblem as problem:
        raise problem.error_type(f"{batch.name(problem.row)} {problem.text}") from None
    if batch.failures:
        batch.drop_failed()


def run_steps(steps: Sequence[Step], batch: Batch) -> Batch:
    """Run and time the steps, until they end or no sample is left."""
    lane = threading.current_thread().name
    start = time.perf_counter()
    for step in steps:
        if not len(batch.task.positions):
            break
        if profiler.is_running:
            with profiler.stage(step.label):
                run_step(step, batch)
        else:
            run_step(step, batch)
        end = time.perf_counter()
        batch.timings.append(batch.remote_timing or (step.label, start, end - start, lane))
        batch.remote_timing, start = None, end
    return batch

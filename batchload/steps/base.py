"""The step interface, and the one place where steps are run and timed."""

from __future__ import annotations

import enum
import threading
import time
from typing import Any, Callable, NamedTuple, Sequence

from batchload.bridge import arrays, profiler
from batchload.common.errors import RowProblem
from batchload.common.stored import stored
from batchload.steps import trees
from batchload.steps.batch import Batch

PER_SAMPLE = "per sample"  # in a row of `explain()`; it is what vectorize="require" refuses


class NotPlanned(Exception):
    """For some index of a batch, a subset or a concatenation does what its plan has not seen."""


class Runs(enum.Enum):
    """Whose code a step runs, which decides where it may run."""

    ANYWHERE = enum.auto()  # safe on any thread
    IN_WORKER = enum.auto()  # the user's; meant for workers
    IN_CALLER = enum.auto()  # the user's; bound to the calling thread


@stored
class ExplainRow(NamedTuple):
    """One row of `explain()`."""

    step: str
    runs: str
    note: str = ""
    is_batched: bool = True
    function: Any = None  # the per-sample code, for which `explain()` adds advice

    def noting(self, note: str) -> ExplainRow:
        if note in self.note:
            return self
        return self._replace(note=f"{self.note}; {note}" if self.note else note)


class Step:
    """One stage of a plan. It keeps nothing of a batch, so that threads can share it."""

    runs = Runs.ANYWHERE
    label: str
    gets_mxnet = False  # whether it is known to be handed MXNet arrays
    stream = 0  # where the step stood in the pipeline as the user wrote it

    def run(self, batch: Batch) -> None:
        raise NotImplementedError

    def lines(self) -> list[ExplainRow]:
        raise NotImplementedError

    def fallbacks(self) -> Sequence[Step]:
        """The user's per-sample code that this step runs for a batch that it cannot handle."""
        return ()

    def tail_stages(self) -> tuple[Any, ...]:
        """The transforms of the next step, if this one may run them itself on large samples."""
        return ()

    def forget_tail(self) -> None:
        """Leave those to the next step from now on, since a worker's copy of them is outdated."""

    def for_caller(self) -> Step | None:
        """This step for the calling thread, if it leaves its heavy work to the steps after it."""
        return None


class Deliver(Step):
    """Make what the user gets: Gluon's structure, filled with new MXNet arrays."""

    label = "collate"

    def run(self, batch: Batch) -> None:
        result = trees.deliver(batch.split(), arrays.current_library())
        batch.result = (
            result if batch.container is list else trees.contained(result, batch.container)
        )

    def lines(self) -> list[ExplainRow]:
        return [ExplainRow("collate", "batched", "into new arrays on cpu(0)")]


def run_step(step: Step, batch: Batch) -> None:
    """Run one step where it belongs. For steps that hold other steps."""
    try:
        if batch.runner is None or step.runs is Runs.ANYWHERE:
            step.run(batch)
        else:
            batch.runner(step, batch)
    except RowProblem as problem:
        raise problem.error_type(f"{batch.name(problem.row)} {problem.text}") from None
    if batch.failures:
        batch.drop_failed()


def without_bad_rows(action: Callable[[Batch], None], batch: Batch, culprit: str) -> None:
    """Fail the sample of each `RowProblem`, and try again with the others."""
    while len(batch):
        try:
            return action(batch)
        except RowProblem as problem:
            error = problem.error_type(f"the sample {problem.text}")
            row = problem.row
        batch.fail(row, error, culprit)
        batch.drop_failed()


def run_steps(steps: Sequence[Step], batch: Batch) -> Batch:
    """Run and time the steps, until they end or no sample is left."""
    lane = threading.current_thread().name
    start = time.perf_counter()
    for step in steps:
        if not (len(batch.task.positions) and batch.is_planned):
            break
        try:
            if profiler.is_running:
                with profiler.stage(step.label):
                    run_step(step, batch)
            else:
                run_step(step, batch)
        except NotPlanned:
            batch.data, batch.is_planned = (), False
        end = time.perf_counter()
        batch.timings.append(batch.remote_timing or (step.label, start, end - start, lane))
        batch.remote_timing, start = None, end
    return batch

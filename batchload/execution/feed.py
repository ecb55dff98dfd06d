"""Keep a few batches under way, and hand them over in order."""

from __future__ import annotations

import collections
import multiprocessing
import time
import weakref
from typing import TYPE_CHECKING, Iterator

from batchload.execution.threads import Job, Threads
from batchload.sampling.task import Task
from batchload.steps import Batch

if TYPE_CHECKING:
    from batchload.execution.executor import Executor

_CLOSE_PATIENCE = 2.0


class Feed:
    """Reads the sampler as far ahead as Gluon would, whether or not threads do the work."""

    def __init__(self, tasks: Iterator[Task], executor: Executor) -> None:
        self._tasks = tasks
        self._executor = executor
        self._jobs: collections.deque[Job] = collections.deque()
        self._threads: Threads | None = None
        self._fill(executor.prefetch)

    @property
    def ready(self) -> int:
        """The number of batches that are finished and waiting."""
        return sum(job.is_done for job in self._jobs) if self._threads else 0

    def take(self) -> Batch | None:
        """The next batch after the steps that run ahead, or None at the end."""
        executor = self._executor
        if not executor.prefetch and not executor.thread_count:
            task = next(self._tasks, None)
            return None if task is None else executor.load_here(task)
        self._fill(executor.prefetch + 1)
        if not self._jobs:
            return None
        job = self._jobs.popleft()
        if self._threads is None:
            return executor.load_here(job.argument)
        if not job.wait(executor.patience):
            names = Batch(job.argument).names(len(job.argument))
            raise multiprocessing.TimeoutError(
                f"no batch came within {executor.patience:g} s for {names}; "
                f"raise timeout= if the work is just slow. The thread is here:\n{job.stack()}"
            )
        if job.error is not None:
            raise job.error
        return job.result

    def close(self, waits: bool = False) -> None:
        self._jobs.clear()
        if self._threads is not None:
            self._threads.stop()
            if waits:
                self._threads.join(time.monotonic() + _CLOSE_PATIENCE)

    def _fill(self, depth: int) -> None:
        if self._threads is None and self._executor.wants_threads:
            self._threads = self._executor.start_threads()
            weakref.finalize(self, self._threads.stop)
            for job in self._jobs:
                self._threads.submit(job)
        while len(self._jobs) < depth and (task := next(self._tasks, None)) is not None:
            self._jobs.append(Job(task))
            if self._threads is not None:
                self._threads.submit(self._jobs[-1])

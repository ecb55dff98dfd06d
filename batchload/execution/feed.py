"""Keep a few batches under way, and hand them over in order."""

from __future__ import annotations

import collections
import itertools
import multiprocessing
import time
import weakref
from typing import Iterator

from batchload.execution.executor import Executor
from batchload.execution.threads import CLOSE_TIMEOUT, EpochJobs, Job
from batchload.sampling.task import Task
from batchload.steps.batch import Batch

_CLOSED = "the loader was closed during this epoch; iterate over it again"


class Feed:
    """Reads the sampler as far ahead as Gluon would, whether or not threads do the work."""

    def __init__(self, tasks: Iterator[Task], executor: Executor) -> None:
        self._tasks = tasks
        self._executor = executor
        # What has been read ahead: tasks while they run inline, and jobs once there are threads.
        self._waiting: collections.deque[Task] = collections.deque()
        self._jobs: collections.deque[Job] = collections.deque()
        # Second jobs, for the batches that the calling thread has run the user's code on.
        self._resumed: collections.deque[Job] = collections.deque()
        self._on_threads: EpochJobs | None = None
        self._awaited: Job | None = None
        self._is_stopped = False
        self.ready = 0  # the batches that were finished and waiting when the last one was taken
        try:
            self._fill(executor.prefetch)
        except BaseException:
            self.stop()
            raise

    def take(self) -> Batch | None:
        """The next batch after the steps that run ahead, or None at the end."""
        executor, waiting, jobs = self._executor, self._waiting, self._jobs
        if self._is_stopped:
            raise RuntimeError(_CLOSED)
        if not executor.thread_count and len(waiting) == executor.prefetch:
            waiting.extend(itertools.islice(self._tasks, 1))
            return executor.load_here(waiting.popleft()) if waiting else None
        self._fill(executor.prefetch + 1)
        if waiting:
            return executor.load_here(waiting.popleft())
        if executor.needs_caller:
            self._run_users_code()
            jobs = self._resumed
        job = jobs.popleft() if jobs else None
        self._wait_for(job)
        if job is None:
            return None
        if job.error is not None:
            raise job.error
        self.ready = sum(later.is_done for later in jobs)
        return job.result

    def stop(self) -> None:
        """Drop what was read ahead, and end any wait for it. Any thread may call this."""
        self._is_stopped = True
        self._waiting, self._jobs = collections.deque(), collections.deque()
        self._resumed = collections.deque()
        if (job := self._awaited) is not None:
            job.finish()
        if self._on_threads is not None:
            self._on_threads.stop()

    def join(self) -> None:
        if self._on_threads is not None:
            self._on_threads.join(time.monotonic() + CLOSE_TIMEOUT)

    def _wait_for(self, job: Job | None) -> None:
        executor = self._executor
        # Another thread may stop us at any moment: it then finds this job, or we find its flag.
        self._awaited = job
        is_done = self._is_stopped or job is None or job.wait(executor.batch_timeout)
        self._awaited = None
        if self._is_stopped:
            raise RuntimeError(_CLOSED)
        if job is not None and not is_done:
            executor.abandon_stuck_thread()
            batch = job.argument if isinstance(job.argument, Batch) else Batch(job.argument)
            raise multiprocessing.TimeoutError(
                f"no batch came within {executor.batch_timeout:g} s for {batch.names(len(batch))}; "
                f"raise timeout= if the work is just slow. The thread is here:\n{job.stack()}"
            )

    def _run_users_code(self) -> None:
        """On enough batches to keep the threads busy. An error waits for its batch's turn."""
        jobs, resumed, executor = self._jobs, self._resumed, self._executor
        while jobs and self._on_threads is not None and len(resumed) <= executor.thread_count:
            if resumed and resumed[-1].error is not None:
                return
            self._wait_for(job := jobs.popleft())
            if job.error is None:
                try:
                    executor.run_users_code(job.result)
                except Exception as error:
                    job.error = error
            if job.error is None:
                job = _submitted(job.result, self._on_threads)
            else:
                job.finish()  # so that it can be waited for again
            resumed.append(job)

    def _fill(self, depth: int) -> None:
        waiting, jobs = self._waiting, self._jobs
        if self._on_threads is None and self._executor.wants_threads:
            self._on_threads = self._executor.start_jobs()
            weakref.finalize(self, self._on_threads.stop)
            while waiting:
                jobs.append(_submitted(waiting.popleft(), self._on_threads))
        depth -= len(self._resumed)
        while len(waiting) + len(jobs) < depth and (task := next(self._tasks, None)) is not None:
            if self._on_threads is None:
                waiting.append(task)
            else:
                jobs.append(_submitted(task, self._on_threads))


def _submitted(given: Task | Batch, on_threads: EpochJobs) -> Job:
    job = Job(given)
    on_threads.submit(job)
    return job

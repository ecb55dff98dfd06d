"""Choose where the steps of a plan run. `num_workers` is a ceiling."""

from __future__ import annotations

import contextvars
import multiprocessing
import os
import time
import warnings
import weakref
from typing import Callable, Sequence

import numpy as np

from batchload.bridge.modes import Modes
from batchload.common.limits import usable_cores
from batchload.common.text import counted
from batchload.execution import runners
from batchload.execution.processes.launcher import default_start_method
from batchload.execution.processes.pool import Pool, as_worker_calls
from batchload.execution.settings import Settings
from batchload.execution.thread_trial import HAND_OFF_SECONDS, ThreadTrial
from batchload.execution.threads import CLOSE_TIMEOUT, EpochJobs, Threads
from batchload.sampling.task import Task
from batchload.sources.base import Source
from batchload.steps.base import Runs, Step, run_steps
from batchload.steps.batch import Batch, Runner


class Executor:
    """Runs the `ahead` steps inline or on threads, and the `rest` in the calling thread.

    A thread that reaches the user's per-sample code passes the batch on to a worker process, or
    back to the calling thread where the code is not worth a process.
    """

    def __init__(
        self,
        ahead: Sequence[Step],
        rest: Sequence[Step],
        settings: Settings,
        previous: Executor | None = None,
        native: Callable[[Batch], bool] | None = None,
        as_written: Callable[[], Sequence[Step]] | None = None,
    ) -> None:
        self._as_written = as_written  # gives the steps for a batch that is not planned
        self._native = native  # makes a batch without the steps, if it can
        self.has_rest = bool(rest or as_written)
        self._ahead, self._rest, self._settings = ahead, rest, settings
        self._caller: Runner | None = runners.seeded_caller if settings.is_seeded else None
        self._worker: Runner = runners.on_kernel_thread
        self._pool: Pool | None = None
        self._in_caller: int | None = None  # which of the `ahead` steps threads leave to the caller
        self._trial: ThreadTrial | None = None  # while it is undecided
        self._threads: Threads | None = previous._threads if previous else None
        # Also those that were replaced, but that an open epoch still has.
        self._all_threads: weakref.WeakSet[Threads] = (
            previous._all_threads if previous else weakref.WeakSet()
        )
        self._has_started = self._is_automatic = False
        self._was_slow = True
        self.prefetch = settings.prefetch if settings.num_workers else 0
        self.batch_timeout = settings.timeout
        self.thread_count = 0

        backend, workers = settings.backend, settings.num_workers
        users_code = [step for step in ahead if step.runs is Runs.IN_WORKER]
        if not workers or backend == "inline":
            return
        if backend == "threads" or (backend == "auto" and settings.thread_pool and users_code):
            self._worker, self.thread_count = runners.on_pool_thread, workers
        elif (light := _for_caller(users_code, settings)) is not None:
            at = self._in_caller = ahead.index(users_code[0])
            self._ahead = [*ahead[:at], light, *ahead[at + 1 :]]
            self.thread_count = min(workers, usable_cores())
        elif users_code:
            self._use_pool(users_code, previous._pool if previous and previous.is_usable else None)
        else:
            self.thread_count = min(workers, usable_cores())
            self._is_automatic = backend == "auto"

    @property
    def wants_threads(self) -> bool:
        return self.thread_count > 0 and self._trial is None

    @property
    def needs_caller(self) -> bool:
        """Whether a batch takes two jobs, with `run_users_code` between them."""
        return self._in_caller is not None

    @property
    def is_usable(self) -> bool:
        return self._pool is None or self._pool.is_usable

    def expect(self, is_slow: bool) -> None:
        """Under "auto", use threads for a slow source. For any other, time some batches first."""
        if self._is_automatic and is_slow != self._was_slow:
            self.thread_count = min(self._settings.num_workers, usable_cores())
            self._was_slow, self._trial = is_slow, None if is_slow else ThreadTrial()

    def load_here(self, task: Task) -> Batch:
        """The steps that may run ahead, in the calling thread."""
        caller = self._caller if self._in_caller is None else runners.seeded_caller
        batch = Batch(task, (), self._pool or caller, self._settings.skips)
        trial, native, start = self._trial, self._native, time.perf_counter()
        if native is None or not native(batch):
            run_steps(self._ahead, batch)
        if trial is None:
            return batch
        do_threads_pay = trial.do_threads_pay(time.perf_counter() - start, len(task))
        if do_threads_pay is not None:
            self.thread_count *= do_threads_pay
            self._trial = None
        return batch

    def run_users_code(self, batch: Batch) -> None:
        """In the calling thread, with the seeds that a worker process would have."""
        assert self._in_caller is not None
        runner, batch.runner = batch.runner, runners.seeded_caller
        run_steps([self._ahead[self._in_caller]], batch)
        batch.runner = runner

    def finish(self, batch: Batch) -> None:
        """The steps that are bound to the calling thread."""
        steps = self._rest
        if self._as_written and not batch.is_planned:
            steps, batch.is_planned = self._as_written(), True
        if steps:
            batch.runner = self._caller
            run_steps(steps, batch)

    def start_jobs(self) -> EpochJobs:
        """For one epoch, whose batches get the modes that the calling thread has now."""
        steps, runner, skips = self._ahead, self._pool or self._worker, self._settings.skips
        starts_alone = runner is runners.on_pool_thread and not self._has_started
        self._has_started = True
        modes, float_errors, native = Modes.current(), np.geterr(), self._native
        context = contextvars.copy_context()  # as a forked worker would inherit it
        at = len(steps) if self._in_caller is None else self._in_caller
        before, after = steps[:at], steps[at + 1 :]

        def load(given: Task | Batch) -> Batch:
            modes.adopt()
            np.seterr(**float_errors)
            if isinstance(given, Batch):
                return run_steps(after, given)
            batch = Batch(given, (), runner, skips)
            return batch if native and native(batch) else run_steps(before, batch)

        threads = self._threads
        if threads is None or not threads.are_running or threads.count != self.thread_count:
            threads = self._threads = Threads(self.thread_count)
            self._all_threads.add(threads)
        return EpochJobs(
            threads,
            lambda given: context.copy().run(load, given),
            starts_alone and any(step.runs is Runs.IN_WORKER for step in steps),
        )

    def abandon_stuck_thread(self) -> None:
        """Later epochs are not to wait for a thread that is stuck."""
        self._threads = None

    def describe(self) -> str:
        threads = counted(self.thread_count, "thread")
        if self._pool is not None:
            return self._pool.describe()
        if self._in_caller is not None:
            return (
                f"per-sample Python in the calling thread, and its MXNet calls on {threads}, since "
                "each spawned worker would load MXNet"
            )
        if self._trial is not None:
            return f"inline, or on {threads} if a batch takes over {HAND_OFF_SECONDS * 1000:g} ms"
        if self.thread_count:
            return f"on {threads}"
        is_choice = self._settings.num_workers and self._settings.backend == "auto"
        return "inline" + ", since a batch costs less than handing it over" * bool(is_choice)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        # They may hold files, which Windows cannot delete.
        deadline = time.monotonic() + CLOSE_TIMEOUT
        for threads in list(self._all_threads):
            threads.stop()
            threads.join(deadline)

    def _use_pool(self, users_code: list[Step], pool: Pool | None) -> None:
        """Workers outlast a plan wherever they can, since the user's code may have state there."""
        settings, (source, following, *_) = self._settings, [*self._ahead, None]
        if isinstance(source, Source) and following is users_code[0]:
            are_forked = (settings.start_method or default_start_method()) == "fork"
            if source.is_for_workers(are_forked):
                is_outdated = (
                    pool and pool.holds(users_code) and not pool.holds([source, *users_code])
                )
                # Arrays that have changed are sent from then on, so that the workers can stay.
                source.is_read_by_workers = not is_outdated or source.holds_objects
                users_code = [source] * source.is_read_by_workers + users_code
        if pool is not None and not pool.holds(users_code):
            pool = None
            warnings.warn(
                "the dataset or its per-sample code has changed, so batchload starts new workers; "
                "what the old ones had changed, such as a counter of your own, starts over",
                RuntimeWarning,
                stacklevel=5,
            )
        fallbacks = [spare for step in self._ahead for spare in step.fallbacks()]
        self._pool = pool or Pool(users_code, fallbacks, settings)
        self._ahead = as_worker_calls(self._ahead, users_code)
        # One more than the workers, so that none idles while its last batch is finished off.
        self.thread_count = self._pool.size + 1
        # The pool times its workers itself; this only ends a wait for anything else.
        self.batch_timeout = 4 * settings.timeout + 120


def _for_caller(users_code: list[Step], settings: Settings) -> Step | None:
    """The user's step for the calling thread, if that spares workers that each load MXNet."""
    asked = settings.start_method or multiprocessing.get_start_method(allow_none=True)
    must_spawn = asked == "spawn" or not (asked or hasattr(os, "fork"))
    is_open = settings.backend == "auto" and must_spawn and len(users_code) == 1
    return users_code[0].for_caller() if is_open else None

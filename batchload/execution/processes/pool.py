"""A set of workers that stays complete, and the call that lends one to a batch."""

from __future__ import annotations

import collections
import contextlib
import multiprocessing
import os
import threading
import time
import warnings
import weakref
from typing import TYPE_CHECKING, Sequence

import psutil

from batchload.bridge.modes import Modes
from batchload.execution import fork_gate, venues
from batchload.execution.processes import payload
from batchload.execution.processes.launcher import Launcher, Process, StartFailed
from batchload.execution.processes.messages import PackedError, Parcel, Request, compact
from batchload.steps import Batch, SampleError, Step

if TYPE_CHECKING:
    from batchload.execution.executor import Settings

_MOST_DEATHS = 3
_MOST_FAILED_STARTS = 5
_WATCH_SECONDS = 0.2


class Pool:
    """A venue for the user's per-sample steps. Its processes end when it is closed or dropped."""

    def __init__(
        self, steps: Sequence[Step], fallbacks: Sequence[Step], settings: Settings
    ) -> None:
        self._launcher = launcher = Launcher(steps, fallbacks, settings.start_method)
        self._numbers = {step: number for number, step in enumerate([*steps, *fallbacks])}
        self._fallbacks = fallbacks
        self._timeout = settings.timeout
        self._asked = self.size = settings.num_workers
        self._budget = settings.worker_memory or psutil.virtual_memory().available // 2
        if launcher.bytes_with_mxnet:
            self.size = max(min(self._asked, self._budget // launcher.bytes_with_mxnet), 1)
        self._crew = _Crew(launcher, self.size)
        self.close = weakref.finalize(self, self._crew.dismiss)

    @property
    def is_usable(self) -> bool:
        return self._crew.trouble is None and self._crew.owner == os.getpid()

    def __call__(self, step: Step, batch: Batch) -> None:
        if step in self._fallbacks and not self._launcher.has_fallbacks:
            return venues.unasked_thread(step, batch)
        origins = {position: str(origin) for position, origin in batch.origins.items()}
        skips = batch.failures is not None
        request = Request(
            self._numbers[step],
            batch.task,
            compact(batch.data),
            origins,
            skips,
            Modes.current(),
            self._timeout,
        )
        reply = self._ask(request, step, batch).opened()
        if isinstance(reply, PackedError):
            raise reply.unpacked()
        batch.task, batch.data, batch.result, batch.container, failures, batch.remote_timing = reply
        if batch.failures is not None:
            batch.failures.update(
                {
                    at: SampleError(index, error.unpacked())
                    for at, (index, error) in failures.items()
                }
            )
        return None

    def describe(self) -> str:
        launcher = self._launcher
        text = (
            f"per-sample Python in {self.size} process{'es' * (self.size != 1)} ({launcher.method})"
        )
        if launcher.bytes_with_mxnet:
            text += f", each of which loads MXNet ({launcher.bytes_with_mxnet / 1e6:.0f} MB)"
        if self.size < self._asked:
            text += f"; num_workers={self._asked} would not fit in worker_memory={self._budget / 1e6:.0f}MB"
        return text

    def _ask(self, request: Request, step: Step, batch: Batch) -> Parcel:
        parcel = Parcel.of(request, by_value=not self._launcher.shares_history)
        for _ in range(_MOST_DEATHS):
            with fork_gate.waiting():
                process = self._crew.borrow()
                try:
                    reply = self._exchange(process, parcel)
                except (EOFError, OSError):
                    last_words = self._crew.bury(
                        process, f"on {batch.names()}, which are loaded again"
                    )
                    continue
                except BaseException:
                    self._crew.bury(process)
                    raise
                if reply is None:
                    raise multiprocessing.TimeoutError(
                        f"a worker spent over {self._timeout:g} s in {step.label} on {batch.names(len(batch))}; "
                        f"raise timeout= if it is just slow. It was here:\n{self._crew.bury(process)}"
                    )
                self._crew.give_back(process)
                return reply
        raise RuntimeError(
            f"{_MOST_DEATHS} workers died in {step.label} on {batch.names(len(batch))}; one of these "
            f"crashes it or takes too much memory. Try them with num_workers=0.\n{last_words}".strip()
        )

    def _exchange(self, process: Process, parcel: Parcel) -> Parcel | None:
        fitted = parcel.send(process.connection, process.slot)
        deadline = time.monotonic() + self._timeout
        while not process.connection.poll(_WATCH_SECONDS):
            if not process.is_alive():  # a child of its own may be holding the pipe open
                raise EOFError
            if time.monotonic() > deadline:
                return None
        reply = Parcel.receive(process.connection, process.slot)
        if reply.went_by_pipe or not fitted:
            payload.warn_of_small_shared_memory()
        return reply


class _Crew:
    """The processes, and the thread that replaces those that die."""

    def __init__(self, launcher: Launcher, size: int) -> None:
        self.owner = os.getpid()
        self.trouble: BaseException | None = None  # why no more workers will come
        self._launcher, self._size = launcher, size
        self._changed = threading.Condition()
        self._vacancy = threading.Event()
        self._members: set[Process] = set()
        self._idle: collections.deque[Process] = collections.deque()
        self._turns: collections.deque[object] = collections.deque()
        self._supervisor = threading.Thread(
            target=self._supervise, name="batchload supervisor", daemon=True
        )
        self._supervisor.start()

    def borrow(self) -> Process:
        """First come, first served, so that the batch that is due first is started first."""
        with self._changed:
            self._turns.append(turn := object())
            try:
                self._changed.wait_for(
                    lambda: self.trouble or (self._idle and self._turns[0] is turn)
                )
                if self.trouble is not None:
                    raise RuntimeError(
                        f"the loader has no workers: {self.trouble}"
                    ) from self.trouble
                return self._idle.popleft()
            finally:
                self._turns.remove(turn)
                self._changed.notify_all()

    def give_back(self, process: Process) -> None:
        with self._changed:
            if self.trouble is None:
                self._idle.append(process)
                self._changed.notify_all()
                return
        self.bury(process)

    def bury(self, process: Process, circumstances: str = "") -> str:
        """End a worker that the caller holds, and return its last words."""
        last_words = process.last_words()
        process.end()
        with self._changed:
            self._members.discard(process)
        self._vacancy.set()
        if circumstances and self.trouble is None:
            message = (
                f"batchload's worker {process.pid} died {circumstances}; a new one takes its place."
            )
            warnings.warn(f"{message}\n{last_words}".strip(), RuntimeWarning, stacklevel=2)
        return last_words

    def dismiss(self) -> None:
        if self.owner != os.getpid():  # a forked copy, whose descriptors are closed already
            return
        self._stop(RuntimeError("it was closed"))
        for process in list(self._members):
            process.kill()  # a thread that holds one buries it
        if threading.current_thread() is not self._supervisor:
            self._supervisor.join(10)

    def _stop(self, trouble: BaseException) -> None:
        with self._changed:
            self.trouble = self.trouble or trouble
            self._changed.notify_all()
        self._vacancy.set()

    def _supervise(self) -> None:
        failed_starts = 0
        try:
            while self.trouble is None:
                self._vacancy.clear()
                self._bury_idle_dead()
                try:
                    self._fill_vacancies()
                    failed_starts = 0
                except StartFailed:
                    failed_starts += 1
                    if failed_starts == _MOST_FAILED_STARTS:
                        raise
                self._vacancy.wait(_WATCH_SECONDS)
        except Exception as error:
            self._stop(error)
        finally:
            while self._idle:
                self.bury(self._idle.pop())
            self._launcher.close()

    def _bury_idle_dead(self) -> None:
        with self._changed:
            dead = [process for process in self._idle if process.connection.poll()]
            for process in dead:
                self._idle.remove(process)
        for process in dead:
            with contextlib.suppress(
                RuntimeWarning
            ):  # where warnings are errors, nobody hears it here
                self.bury(process, "while idle")

    def _fill_vacancies(self) -> None:
        starting: list[Process] = []
        try:
            while len(self._members) < self._size and self.trouble is None:
                starting.append(process := self._launcher.start())
                with self._changed:
                    self._members.add(process)
                if process.is_ready:  # the very first, which should not wait for the others
                    self._admit(starting)
            while starting and self.trouble is None:
                self._admit(starting)
        finally:
            for process in starting:
                self.bury(process)

    def _admit(self, starting: list[Process]) -> None:
        self._launcher.await_worker(starting[0])
        self.give_back(starting.pop(0))

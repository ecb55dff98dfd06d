"""Keep the right number of workers running, and lend them to threads."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
import time
import warnings

from batchload.execution.processes.launcher import Launcher
from batchload.execution.processes.process import WATCH_SECONDS, Process, StartFailed

_MOST_FAILED_STARTS = 5
_DISMISS_SECONDS = 10


class Supervisor:
    """The processes, and the thread that replaces those that die.

    A member is starting, idle or borrowed. Whoever holds it in that state gives it back or reaps
    it. `size` may be lowered at any time.
    """

    def __init__(self, launcher: Launcher, size: int) -> None:
        self.size = size
        self._owner = os.getpid()
        self._stop_reason: BaseException | None = None  # why no more workers will come
        self._launcher = launcher
        self._failed_starts = 0  # in a row
        self._changed = threading.Condition()
        self._vacancy = threading.Event()
        self._members: set[Process] = set()
        self._idle: collections.deque[Process] = collections.deque()
        self._turns: collections.deque[object] = collections.deque()
        self._thread = threading.Thread(
            target=self._supervise, name="batchload supervisor", daemon=True
        )
        try:
            self._thread.start()
        except BaseException as error:  # such as Ctrl-C
            self._stop(error)
            if not self._thread.is_alive():
                launcher.close()
            raise

    @property
    def is_usable(self) -> bool:
        return self._stop_reason is None and self._owner == os.getpid()

    def borrow(self) -> Process:
        """First come, first served, so that the batch that is due first is started first."""
        with self._changed:
            self._turns.append(turn := object())
            try:
                self._changed.wait_for(
                    lambda: self._stop_reason is not None or (self._idle and self._turns[0] is turn)
                )
                if self._stop_reason is not None:
                    message = f"the loader has no workers: {self._stop_reason}"
                    raise RuntimeError(message) from self._stop_reason
                return self._idle.popleft()
            finally:
                self._turns.remove(turn)
                self._changed.notify_all()

    def give_back(self, process: Process) -> None:
        with self._changed:
            if self._stop_reason is None and len(self._members) <= self.size:
                self._idle.append(process)
                self._changed.notify_all()
                return
            self._members.discard(process)
        process.end()

    def reap(self, process: Process) -> None:
        """End a worker that the caller holds."""
        try:
            process.end()
        finally:
            with self._changed:
                self._members.discard(process)
            self._vacancy.set()

    def warn_dead(self, process: Process, circumstances: str) -> None:
        """Warn of a worker that was reaped because it had died."""
        if self._stop_reason is None:
            name = f"worker {process.pid}" if process.pid else "new worker"
            message = f"batchload's {name} died {circumstances}; another takes its place."
            warnings.warn(
                f"{message}\n{process.crash_report}".strip(), RuntimeWarning, stacklevel=2
            )

    def dismiss(self, waits: bool = True) -> None:
        if self._owner != os.getpid():  # a forked copy, whose descriptors are closed already
            return
        self._stop(RuntimeError("it was closed"))
        if waits and threading.current_thread() is not self._thread:
            self._thread.join(_DISMISS_SECONDS)

    def abandon(self) -> None:
        """Waits only at exit: the garbage collector's thread may hold what the supervisor needs."""
        self.dismiss(waits=not threading.main_thread().is_alive())

    def _stop(self, reason: BaseException) -> None:
        with self._changed:
            if self._stop_reason is None:
                self._stop_reason = reason
            members = list(self._members)
            self._changed.notify_all()
        for process in members:
            process.kill()
        self._vacancy.set()

    def _supervise(self) -> None:
        try:
            while self._stop_reason is None:
                self._vacancy.clear()
                self._reap_idle_dead()
                try:
                    self._fill_vacancies()
                except StartFailed:
                    self._failed_starts += 1
                    if self._failed_starts == _MOST_FAILED_STARTS:
                        raise
                    if self._stop_reason is None:
                        time.sleep(WATCH_SECONDS / 2 * self._failed_starts)
                self._vacancy.wait(WATCH_SECONDS)
        except BaseException as error:
            self._stop(error)
        finally:
            while self._idle:
                self.reap(self._idle.pop())
            self._launcher.close()

    def _reap_idle_dead(self) -> None:
        with self._changed:
            dead = [process for process in self._idle if process.has_hung_up()]
            for process in dead:
                self._idle.remove(process)
        for process in dead:
            self.reap(process)
            self._warn_dead_safely(process, "while idle")

    def _fill_vacancies(self) -> None:
        starting: list[Process] = []
        try:
            while len(self._members) < self.size and self._stop_reason is None:
                starting.append(process := self._launcher.start())
                with self._changed:
                    self._members.add(process)
                if process.is_ready:  # the very first, which should not wait for the others
                    self._admit(starting)
            while starting and self._stop_reason is None:
                self._admit(starting)
        finally:
            for process in starting:
                self.reap(process)

    def _admit(self, starting: list[Process]) -> None:
        try:
            self._launcher.await_worker(starting[0])
        except StartFailed:
            self.reap(process := starting.pop(0))
            self._warn_dead_safely(process, "while starting")
            if not starting:  # or else the others have yet to show whether starting works
                raise
        else:
            self._failed_starts = 0
            self.give_back(starting.pop(0))

    def _warn_dead_safely(self, process: Process, circumstances: str) -> None:
        # Where warnings are errors, nobody would catch this one on the supervisor's thread.
        with contextlib.suppress(RuntimeWarning):
            self.warn_dead(process, circumstances)

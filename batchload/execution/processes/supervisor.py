"""Lend workers to threads, and replace those that die."""

from __future__ import annotations

import contextlib
import os
import threading

from batchload.execution.processes.launcher import Launcher
from batchload.execution.processes.process import Process

_POLL_SECONDS = 0.01  # while only workers that are still starting are free


class Supervisor:
    """Whoever borrows a worker gives it back or replaces it. `size` may be lowered at any time."""

    def __init__(self, launcher: Launcher, size: int) -> None:
        self.size = size
        self._owner = os.getpid()
        self._stop_reason: BaseException | None = None  # why no more workers will come
        self._launcher = launcher
        self._changed = threading.Condition()
        self._members: set[Process] = set()
        self._idle: list[Process] = []
        self._fill_vacancies()

    @property
    def is_usable(self) -> bool:
        return self._stop_reason is None and self._owner == os.getpid()

    def borrow(self) -> Process:
        """The longest idle worker that is no longer starting. It may have died."""
        with self._changed:
            while self._stop_reason is None:
                for process in self._idle:
                    if process.has_started():
                        self._idle.remove(process)
                        return process
                self._changed.wait(_POLL_SECONDS if self._idle else None)
        raise RuntimeError(f"the loader has no workers: {self._stop_reason}") from self._stop_reason

    def give_back(self, process: Process) -> None:
        with self._changed:
            if self._stop_reason is None and len(self._members) <= self.size:
                self._idle.append(process)
                self._changed.notify_all()
                return
            self._members.discard(process)
        process.end()

    def replace(self, process: Process) -> None:
        process.end()
        with self._changed:
            self._members.discard(process)
        with contextlib.suppress(Exception):  # the next `borrow` reports it
            self._fill_vacancies()

    def close(self, reason: BaseException | None = None) -> None:
        """Kill all workers. Those that are borrowed are then released by their threads."""
        if self._owner != os.getpid():  # a forked copy, whose descriptors are closed already
            return
        with self._changed:
            self._stop_reason = self._stop_reason or reason or RuntimeError("it was closed")
            self._changed.notify_all()
            for process in self._members:
                process.kill()
            while self._idle:
                self._idle.pop().end()
            self._launcher.close()

    def _fill_vacancies(self) -> None:
        with self._changed:
            try:
                while self._stop_reason is None and len(self._members) < self.size:
                    self._members.add(process := self._launcher.start())
                    self.give_back(process)
            except BaseException as error:
                self.close(error)
                raise

"""The loader's end of a worker or a template."""

from __future__ import annotations

import contextlib
import multiprocessing
import os

import psutil

from batchload.execution import fork_gate
from batchload.execution.processes.descriptors import nameless_file, private
from batchload.execution.processes.messages import Identity, Ready
from batchload.execution.processes.slot import Slot, send
from batchload.execution.processes.worker_handles import BUSY, STACK_SIGNAL, WorkerHandles

_WATCH_SECONDS = 0.2
_START_SECONDS = 600
_STACK_SECONDS = 3
_REAP_SECONDS = 5


class StartFailed(RuntimeError):
    """A process ended before it was ready."""


class Process:
    """A worker, seen from the loader. One thread uses it at a time, but any may `kill` it."""

    def __init__(self) -> None:
        with fork_gate.busy():  # a child must not inherit what is not yet marked as private
            self.connection, far_connection = map(private, multiprocessing.Pipe())
            far_lifeline, self._lifeline = map(private, multiprocessing.Pipe(duplex=False))
            files = nameless_file(), nameless_file()
            self.handles = WorkerHandles(far_connection, far_lifeline, *files)
        self.slot = Slot(self.handles.slot, self.connection)
        self.is_ready = False
        self.was_at_work = False  # these two are known once it has ended
        self.crash_report = ""
        self._process: psutil.Process | None = None  # which tells a reused pid from its own

    def __str__(self) -> str:
        return f"worker {self._process.pid}" if self._process else "new worker"

    def launched(self, pid: int | None) -> None:
        """Call once the new process has its handles. A template's fork reports its pid later."""
        with fork_gate.busy():
            self.handles.connection.close()
            self.handles.lifeline.close()
        if pid is not None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process = psutil.Process(pid)

    def await_ready(self) -> Ready:
        try:
            if not self.connection.poll(_START_SECONDS):
                raise RuntimeError(f"a worker process took over {_START_SECONDS} s to start")
            ready: Ready = self.connection.recv()
            if ready.error is None:
                self._process = self._process or psutil.Process(ready.pid)
        except (EOFError, OSError, psutil.NoSuchProcess):
            raise StartFailed(
                "a worker process ended while it was starting; it may have run out of memory, or "
                "crashed while loading the dataset's code"
            ) from None
        if ready.error is not None:
            raise ready.error.unpacked()
        self.is_ready = True
        return ready

    def tell(self, identity: Identity | None) -> None:
        with contextlib.suppress(OSError):  # if it has died, the thread that borrows it finds out
            send(self.connection, identity)

    def ask(self, message: list[memoryview], timeout: float) -> list[bytearray]:
        if not self.is_ready:
            self.await_ready()
        self.slot.send(message)
        waited = 0.0  # not by the clock, which also runs while the whole job is suspended
        while not self.connection.poll(min(_WATCH_SECONDS, timeout)):
            if not self.is_alive():  # a child of its own may be holding the pipe open
                raise EOFError
            if not self.handles.is_compiling():
                waited += _WATCH_SECONDS
            if waited >= timeout:
                self._ask_for_stack()
                raise multiprocessing.TimeoutError
        return self.slot.receive()

    def is_alive(self) -> bool:
        handle = self._process
        try:
            return bool(handle and handle.is_running() and handle.status() != psutil.STATUS_ZOMBIE)
        except psutil.Error:
            return False

    def has_started(self) -> bool:
        """Whether it is ready or has died, so that `await_ready` returns at once."""
        try:
            return self.is_ready or self.connection.poll()
        except OSError:
            return True

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            if self._process is not None:
                self._process.kill()

    def end(self, grace: float = 0) -> None:
        """Kill it, unless it ends within `grace` seconds of the hang-up, and release everything."""
        if self.handles.report.closed:
            return
        if grace:
            with fork_gate.busy():
                self.connection.close()
            self._reap(grace)
        self.kill()
        self._reap(_REAP_SECONDS)
        self.handles.report.seek(0)
        report = self.handles.report.read()
        self.was_at_work = report.startswith(BUSY)
        self.crash_report = report.decode(errors="replace").strip()
        with fork_gate.busy():
            for resource in (self.connection, self._lifeline, self.slot, self.handles):
                resource.close()

    def _reap(self, seconds: float) -> None:
        with contextlib.suppress(psutil.Error):
            if self._process is not None and self._process.ppid() == os.getpid():
                self._process.wait(seconds)

    def _ask_for_stack(self) -> None:
        with contextlib.suppress(psutil.Error):
            if STACK_SIGNAL is not None and self._process is not None:
                self._process.send_signal(STACK_SIGNAL)
                self._process.resume()  # one that was stopped could not answer
                self.connection.poll(_STACK_SECONDS)  # it ends once it has written it

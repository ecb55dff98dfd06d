"""Start worker processes, without importing the user's main script again."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from multiprocessing import reduction
from typing import IO, Any, Sequence

import psutil

from batchload.bridge import arrays
from batchload.bridge.modes import Modes
from batchload.execution import fork_gate
from batchload.execution.processes import payload, worker
from batchload.execution.processes.descriptors import fork_keeping, nameless_file, private
from batchload.execution.processes.messages import Ready
from batchload.execution.processes.slot import Slot
from batchload.steps import Step

_START_SECONDS = 600
_BOOTSTRAP = (
    "import sys; sys.path[:] = {path!r}; sys.argv[:] = {argv!r}; "
    "from batchload.execution.processes.worker import run_spawned; run_spawned(*{args!r})"
)


class StartFailed(RuntimeError):
    """A process ended before it was ready."""


class Process:
    """The loader's end of a worker or a template."""

    def __init__(self) -> None:
        self.connection, self.far_end = map(private, multiprocessing.Pipe())
        self.slot = Slot(nameless_file())
        self.report = nameless_file(in_memory=False)
        self.handle: psutil.Process | None = None  # which knows a reused pid from its own
        self.is_ready = False
        self.popen: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self.handle.pid if self.handle else None

    def is_alive(self) -> bool:
        try:
            return bool(
                self.handle
                and self.handle.is_running()
                and self.handle.status() != psutil.STATUS_ZOMBIE
            )
        except psutil.Error:
            return False

    def await_ready(self) -> Ready:
        try:
            if not self.connection.poll(_START_SECONDS):
                raise EOFError
            ready: Ready = self.connection.recv()
            self.handle = self.handle or psutil.Process(ready.pid)
        except (EOFError, OSError, psutil.NoSuchProcess):
            raise StartFailed("a worker process ended while it was starting") from None
        if ready.error is not None:
            raise ready.error.unpacked()
        self.is_ready = True
        return ready

    def last_words(self) -> str:
        """The stack that the process wrote when it crashed or was stuck."""
        with contextlib.suppress(OSError, ValueError):
            self.report.seek(0)
            return self.report.read().decode(errors="replace").strip()
        return ""

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            if self.handle is not None:
                self.handle.kill()

    def end(self, grace: float = 0) -> None:
        """Kill it, unless it ends within `grace` seconds, and release all that it used."""
        if self.handle is not None:
            with contextlib.suppress(psutil.Error):
                if grace:
                    self.handle.wait(grace)
            self.kill()
            with contextlib.suppress(psutil.Error):
                if self.popen is not None:
                    self.popen.wait()
                elif self.handle.ppid() == os.getpid():
                    self.handle.wait(5)
        for resource in (self.connection, self.far_end, self.slot, self.report):
            resource.close()


class Launcher:
    """Starts workers for `steps`, from a template process wherever there is one."""

    def __init__(
        self, steps: Sequence[Step], fallbacks: Sequence[Step], start_method: str | None
    ) -> None:
        self.method = start_method or default_start_method()
        self.has_fallbacks = True
        self.bytes_with_mxnet = 0  # what each worker needs, if each has to load MXNet
        self._steps, self._fallbacks = steps, fallbacks
        self._modes = Modes.current()
        self._lifeline, self._lifeline_holder = (
            private(open(end, mode, buffering=0))
            for end, mode in zip(os.pipe(), ("rb", "wb"))
        )
        self._code: IO[bytes] | None = None
        self._template: Process | None = None
        self._first: Process | None = None
        try:
            if self.method == "fork":
                self._fork_template()
            else:
                self._spawn_first(may_fork=start_method != "spawn" and hasattr(os, "fork"))
        except BaseException:
            self.close()
            raise

    @property
    def shares_history(self) -> bool:
        """Whether workers began as copies of this process."""
        return self._code is None

    def start(self) -> Process:
        """A new worker, to be passed to `await_worker`."""
        if self._first is not None:
            first, self._first = self._first, None
            return first
        if self._template is None:
            return self._spawn()
        if not self._template.is_alive():
            # Forking the loader now, in the middle of training, could hang.
            self._template.end()
            self.method = "forkserver"
            self._spawn_first(may_fork=True)
        process = Process()
        with contextlib.suppress(OSError, RuntimeError):  # if the template just died, so has this
            with socket.socket(fileno=os.dup(self._template.connection.fileno())) as channel:
                files: Any = (process.far_end, process.slot.file, process.report)
                reduction.sendfds(channel, [file.fileno() for file in files])
        process.far_end.close()
        return process

    def await_worker(self, process: Process) -> None:
        if not process.is_ready:
            process.await_ready()
        if process.popen is not None:
            with contextlib.suppress(OSError):  # if it has died since, it is found idle and dead
                process.connection.send(worker.AS_WORKER)

    def close(self) -> None:
        self._lifeline_holder.close()  # which ends the template, and it its workers
        for process in (self._first, self._template):
            if process is not None:
                process.end(grace=2 if process is self._template else 0)
        for file in (self._lifeline, self._code):
            if file is not None:
                file.close()

    def _fork_template(self) -> None:
        template = self._template = Process()
        worker.flush_streams()
        with fork_gate.closed():
            arrays.wait_for_all()  # a fork aborts on an operator's error that nobody has seen
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                pid = fork_keeping(template.far_end, self._lifeline)
                if pid == 0:
                    with worker.exiting():
                        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                        steps = worker.Steps([*self._steps, *self._fallbacks])
                        worker.run_template(template.far_end, self._lifeline, steps)
                template.handle = psutil.Process(pid)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        template.far_end.close()

    def _spawn_first(self, may_fork: bool) -> None:
        """The first process finds out whether the code needs MXNet, and so what it is to be."""
        if self._code is None:
            self._code, self.has_fallbacks = payload.write(self._steps, self._fallbacks)
        process = self._spawn()
        try:
            ready = process.await_ready()
        except BaseException:
            process.end()
            raise
        if self.method == "forkserver" or (may_fork and ready.has_mxnet):
            self.method, self._template = "forkserver", process
            process.connection.send(worker.AS_TEMPLATE)
        else:
            self._first, self.bytes_with_mxnet = process, ready.private_bytes * ready.has_mxnet

    def _spawn(self) -> Process:
        process = Process()
        files: Any = (self._lifeline, process.slot.file, process.report, self._code)
        handles = [process.far_end.fileno(), *map(_handle, files)]
        args = handles, tuple(self._modes), any(step.gets_mxnet for step in self._steps)
        code = _BOOTSTRAP.format(
            path=list(map(str, sys.path)), argv=list(map(str, sys.argv)), args=args
        )
        # The workers are the parallelism, and a pool of threads in each would only take memory.
        environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
        process.popen = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.DEVNULL,
            env=environment,
            **_passing(handles),
        )
        process.handle = psutil.Process(process.popen.pid)
        process.far_end.close()
        return process


def default_start_method() -> str:
    return (
        multiprocessing.get_start_method(allow_none=True)
        or multiprocessing.get_all_start_methods()[0]
    )


def _handle(file: IO[bytes]) -> int:
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.get_osfhandle(file.fileno())
    return file.fileno()


def _passing(handles: list[int]) -> dict[str, Any]:
    """The arguments for a child that inherits these handles, and that Ctrl-C does not reach."""
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        info = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        return {"startupinfo": info, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"pass_fds": handles, "start_new_session": True}

"""Start worker processes, from a template process wherever there can be one."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
from multiprocessing import reduction
from typing import Sequence

from batchload.bridge import arrays
from batchload.bridge.modes import Modes
from batchload.execution import fork_gate
from batchload.execution.processes import interpreter, open_files, payload, worker
from batchload.execution.processes.descriptors import fork_keeping
from batchload.execution.processes.messages import Identity
from batchload.execution.processes.process import Process
from batchload.execution.processes.worker_handles import handle_of
from batchload.steps.base import Step

_WORKER_NAMES = {"fork": "Fork", "forkserver": "ForkServer", "spawn": "Spawn"}
_TEMPLATE_GRACE = 2.0  # for it to end and reap its workers


class Launcher:
    """Starts workers for `steps`. `fallbacks` are steps that they may never be asked for."""

    def __init__(
        self, steps: Sequence[Step], fallbacks: Sequence[Step], start_method: str | None
    ) -> None:
        self.method = start_method or default_start_method()
        self.bytes_with_mxnet = 0  # what each worker needs, if each has to load MXNet
        self._steps, self._fallbacks = steps, fallbacks
        self._modes = Modes.current()
        self._code: payload.Payload | None = None
        self._template: Process | None = None
        self._first: Process | None = None
        try:
            if self.method == "fork":
                self._fork_template()
            else:
                asked = start_method or multiprocessing.get_start_method(allow_none=True)
                self._spawn_first(may_fork=asked != "spawn" and hasattr(os, "fork"))
        except BaseException:
            self.close()
            raise

    @property
    def shares_history(self) -> bool:
        """Whether all workers began as copies of this process."""
        return self._code is None

    @property
    def has_fallbacks(self) -> bool:
        return self._code is None or self._code.has_fallbacks

    def start(self) -> Process:
        """A new worker, which may still be starting."""
        process, self._first = self._first or self._launch(), None
        # Numbered and named as the workers of a `multiprocessing.Pool`, which Gluon's are.
        number = next(multiprocessing.process._process_counter)  # type: ignore[attr-defined]
        loader = multiprocessing.current_process()
        numbers = (*loader._identity, number)
        name = f"{_WORKER_NAMES[self.method]}PoolWorker-{':'.join(map(str, numbers))}"
        process.tell(Identity(name, numbers, loader.name, os.getpid()))
        return process

    def close(self) -> None:
        if self._first is not None:
            self._first.end()
        if self._template is not None:
            self._template.end(_TEMPLATE_GRACE)
        if self._code is not None:
            self._code.memory.close()
            self._code.file.close()

    def _launch(self) -> Process:
        if self._template is None:
            return self._spawn()
        if not self._template.is_alive():
            self._template.end()
            self._replace_template()
        process = Process()
        descriptor = os.dup(self._template.connection.fileno())
        # If the template has just died, the worker is found to have done so too.
        with contextlib.suppress(OSError, RuntimeError), socket.socket(fileno=descriptor) as line:
            reduction.sendfds(line, process.handles.numbers())
        process.launched(None)
        return process

    def _fork_template(self) -> None:
        template = self._template = Process()
        worker.flush_streams()
        steps = [*self._steps, *self._fallbacks]
        files = open_files.noted(steps)
        with fork_gate.closed():
            arrays.wait_for_all()  # a fork aborts on an operator's error that nobody has seen
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                pid = fork_keeping(template.handles.connection)
                if pid == 0:
                    with worker.exiting():
                        worker.run_template(template.handles.connection, steps, files)
                template.launched(pid)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _replace_template(self) -> None:
        """Spawn the new template, since forking the loader in the middle of training could hang."""
        self.method = "forkserver"
        try:
            self._spawn_first(may_fork=True)
        except pickle.PicklingError as error:
            raise RuntimeError(
                "the template process that replaces dead workers was killed too; the next epoch "
                "starts a new one"
            ) from error

    def _spawn_first(self, may_fork: bool) -> None:
        """Spawn one process. If the code needs MXNet, it becomes the template where it can."""
        if self._code is None:
            with fork_gate.busy():
                self._code = payload.write(self._steps, self._fallbacks, self._modes)
        process = self._spawn()
        try:
            ready = process.await_ready()
        except BaseException:
            process.end()
            raise
        if self.method == "forkserver" or (may_fork and ready.bytes_with_mxnet):
            self.method, self._template = "forkserver", process
            process.tell(None)
        else:
            self._first, self.bytes_with_mxnet = process, ready.bytes_with_mxnet

    def _spawn(self) -> Process:
        assert self._code is not None
        process = Process()
        handles = [*process.handles.numbers(), handle_of(self._code.file)]
        try:
            pid = interpreter.start(handles, self._code.start)
        except OSError:
            process.end()
            raise
        process.launched(pid)
        return process


def default_start_method() -> str:
    return (
        multiprocessing.get_start_method(allow_none=True)
        or multiprocessing.get_all_start_methods()[0]
    )

"""The life of a worker process, and of the template process that forks workers."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import signal
import socket
import sys
import traceback
from multiprocessing import process, reduction, util
from typing import Any, Callable, Iterator, Sequence

from batchload.bridge import arrays
from batchload.bridge.modes import Modes
from batchload.bridge.patches import when_loaded
from batchload.execution.processes import open_files, payload, pickling
from batchload.execution.processes.descriptors import fork_keeping, private
from batchload.execution.processes.generators import Generators
from batchload.execution.processes.messages import Message, Ready, Reply, Request, compact
from batchload.execution.processes.packed_error import PackedError
from batchload.execution.processes.slot import Slot
from batchload.execution.processes.worker_handles import WorkerHandles, opened_file
from batchload.sampling import global_seeds
from batchload.steps.base import Step, run_steps
from batchload.steps.batch import Batch

AS_WORKER, AS_TEMPLATE = "worker", "template"

_REAP_SECONDS = 0.5


class Steps:
    """The steps that the loader may ask for. Spare ones are unpickled only if it does."""

    def __init__(
        self, steps: Sequence[Step], load_spare: Callable[[], Sequence[Step]] = tuple
    ) -> None:
        self._steps, self._load_spare = list(steps), load_spare

    def __getitem__(self, number: int) -> Step:
        if number >= len(self._steps):
            self._steps += self._load_spare()
        return self._steps[number]


def run_spawned(numbers: Sequence[int], modes: Sequence[bool], needs_mxnet: bool) -> None:
    """The entry point of a new interpreter."""
    with exiting():
        handles = WorkerHandles.opened(numbers[:-1])
        try:
            when_loaded("mxnet", lambda mxnet: Modes(*modes).adopt())
            if needs_mxnet:
                import mxnet  # noqa: F401
            with opened_file(numbers[-1]) as file:
                loaded, spare = payload.read(file)
            steps = Steps(loaded, lambda: pickling.loads(spare))
            if "mxnet" in sys.modules:
                arrays.wait_for_all()  # a template must not fork with operators queued
        except BaseException as error:
            handles.connection.send(Ready(os.getpid(), 0, PackedError.of(error)))
            return
        handles.connection.send(Ready(os.getpid(), _bytes_with_mxnet()))
        if handles.connection.recv() == AS_TEMPLATE:
            run_template(handles.connection, steps, open_files.noted(loaded))
        else:
            _serve(handles, steps, is_spawned=True)


@contextlib.contextmanager
def exiting() -> Iterator[None]:
    """Never return into the loader's stack, and never run its exit handlers."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the loader's to answer
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)  # or our signals would reach the loader's event loop
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
        yield
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        flush_streams()
        os._exit(0)


def run_template(connection: Any, steps: Steps, files: Sequence[open_files.OpenFile]) -> None:
    """Fork a worker for each request, until the loader hangs up. Here a fork is always safe."""
    gc.freeze()  # or a worker's first collection would copy every page that holds an object
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    line = private(socket.socket(fileno=os.dup(connection.fileno())))
    workers: set[int] = set()
    try:
        while True:
            if connection.poll(_REAP_SECONDS):
                handles = WorkerHandles.opened(reduction.recvfds(line, len(WorkerHandles._fields)))
                workers.add(_fork_worker(handles, steps, files))
                handles.close()
            workers -= {pid for pid in workers if os.waitpid(pid, os.WNOHANG)[0]}
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
        for pid in workers:
            os.waitpid(pid, 0)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _fork_worker(handles: WorkerHandles, steps: Steps, files: Sequence[open_files.OpenFile]) -> int:
    pid = fork_keeping(*handles)
    if pid == 0:
        with exiting():
            try:
                open_files.reopen(files)
            except RuntimeError as error:
                handles.connection.send(Ready(os.getpid(), 0, PackedError.of(error)))
                handles.connection.recv()  # until the loader has read it and hangs up
            # As `multiprocessing` does, or all workers would share a Manager's one connection.
            util._run_after_forkers()  # type: ignore[attr-defined]
            handles.connection.send(Ready(os.getpid()))
            _serve(handles, steps, is_spawned=False)
    return pid


def _serve(handles: WorkerHandles, steps: Steps, is_spawned: bool) -> None:
    handles.die_with_loader()
    handles.report_crashes()
    _set_identity(handles, *handles.connection.recv())
    slot, generators = Slot(handles.slot), Generators()
    while True:
        message = Message.receive(handles.connection, slot)
        try:
            request = message.opened()
            with handles.at_work(request.timeout):
                asked = [steps[number] for number in request.steps]
                generators.seed(asked, request.task.seed_for(asked[-1].stream))
                reply = _reply_to(request, asked, is_spawned)
        except BaseException as error:
            reply = Message.of(PackedError.of(error))
        flush_streams()
        reply.send(handles.connection, slot)


def _set_identity(
    handles: WorkerHandles, name: str, identity: tuple[int, ...], parent: str, pid: int
) -> None:
    """Gluon has no `worker_init_fn`, so code asks `multiprocessing` which worker it is in."""
    vars(process.current_process()).update(_name=name, _identity=identity)
    loader = process._ParentProcess(parent, pid, handles.sentinel(pid))  # type: ignore[attr-defined]
    process._parent_process = loader  # type: ignore[attr-defined]


def _reply_to(request: Request, steps: Sequence[Step], is_spawned: bool) -> Message:
    if "mxnet" in sys.modules:
        Modes(*request.modes).adopt()
    batch = Batch(request.task, request.data, skips=request.skips)
    batch.origins = request.origins
    for step in steps:
        if len(batch):
            _run(step, batch)
    failures = {
        at: (bad.index, PackedError.of(bad.error)) for at, bad in (batch.failures or {}).items()
    }
    lane = f"batchload process {os.getpid()}"
    timings = [(stage, start, seconds, lane) for stage, start, seconds, _ in batch.timings]
    size = _bytes_with_mxnet() if is_spawned else 0
    try:
        task, data = None if batch.task is request.task else batch.task, compact(batch.data)
        return Message.of(Reply(task, data, batch.result, batch.container, failures, timings, size))
    except Exception as error:
        raise TypeError(
            f"what {steps[-1].label} made of {batch.names()} cannot be sent from a worker process "
            f"({error}); return arrays, numbers and text, or pass thread_pool=True"
        ) from error


def _run(step: Step, batch: Batch) -> None:
    try:
        with global_seeds.all_seeded(batch.task.seed_for(step.stream)):
            run_steps([step], batch)
    except (SystemExit, KeyboardInterrupt, GeneratorExit) as error:
        raise RuntimeError(f"{step.label} raised {error!r} on {batch.names()}") from error


def _bytes_with_mxnet() -> int:
    return _private_bytes() if "mxnet" in sys.modules else 0


@functools.lru_cache(maxsize=None)
def _private_bytes() -> int:
    import psutil

    with contextlib.suppress(OSError, psutil.Error):
        return int(psutil.Process().memory_full_info().uss)
    with contextlib.suppress(OSError, psutil.Error):
        return int(psutil.Process().memory_info().rss)
    return 1  # the figure only serves a budget, which then sets no limit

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
from typing import Any, Iterator, Sequence

import psutil

from batchload.bridge import arrays
from batchload.bridge.modes import Modes
from batchload.execution.processes import open_files, payload, pickling
from batchload.execution.processes.descriptors import fork_keeping, private
from batchload.execution.processes.generators import Generators
from batchload.execution.processes.messages import Identity, Ready, Reply, Request, compact
from batchload.execution.processes.open_files import OpenFile
from batchload.execution.processes.packed_error import PackedError
from batchload.execution.processes.slot import Slot
from batchload.execution.processes.worker_handles import WorkerHandles, opened_file
from batchload.kernels import compiling
from batchload.sampling import global_seeds
from batchload.steps.base import Step, run_steps
from batchload.steps.batch import Batch


def run_spawned(numbers: Sequence[int], start: int) -> None:
    """The entry point of a new interpreter."""
    with exiting():
        handles = WorkerHandles.opened(numbers[:-1])
        try:
            with opened_file(numbers[-1]) as file:
                steps = payload.read(file, start)
            if "mxnet" in sys.modules:
                arrays.wait_for_all()  # a template must not fork with operators queued
        except BaseException as error:
            handles.connection.send(Ready(os.getpid(), 0, PackedError.of(error)))
            return
        handles.connection.send(Ready(os.getpid(), _bytes_with_mxnet()))
        identity = handles.connection.recv()
        if identity is None:
            run_template(handles.connection, steps, open_files.noted(steps))
        else:
            _serve(handles, steps, identity, is_spawned=True)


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


def run_template(connection: Any, steps: list[Step], files: Sequence[OpenFile]) -> None:
    """Fork a worker for each request, until the loader hangs up. Here a fork is always safe."""
    gc.freeze()  # or a worker's first collection would copy every page that holds an object
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that dead workers leave no zombies
    line = private(socket.socket(fileno=os.dup(connection.fileno())))
    line.setblocking(True)  # whatever default timeout the program has set
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            handles = WorkerHandles.opened(reduction.recvfds(line, len(WorkerHandles._fields)))
            if fork_keeping(*handles) == 0:
                with exiting():
                    _run_forked(handles, steps, files)
            handles.close()
    with contextlib.suppress(ChildProcessError):
        os.wait()  # for all of them, since SIGCHLD is ignored


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _run_forked(handles: WorkerHandles, steps: list[Step], files: Sequence[OpenFile]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    identity = handles.connection.recv()
    try:
        open_files.reopen(files)
    except RuntimeError as error:
        handles.connection.send(Ready(os.getpid(), 0, PackedError.of(error)))
        return
    # As `multiprocessing` does, or all workers would share a Manager's one connection.
    util._run_after_forkers()  # type: ignore[attr-defined]
    handles.connection.send(Ready(os.getpid()))
    _serve(handles, steps, identity, is_spawned=False)


def _serve(handles: WorkerHandles, steps: list[Step], identity: Identity, is_spawned: bool) -> None:
    handles.die_with_loader()
    handles.report_crashes()
    compiling.listeners[:] = [handles.note_compiling]
    # Gluon has no `worker_init_fn`, so code asks `multiprocessing` which worker it is in.
    vars(process.current_process()).update(_name=identity.name, _identity=identity.numbers)
    loader = identity.loader_name, identity.loader_pid, handles.lifeline
    process._parent_process = process._ParentProcess(*loader)  # type: ignore[attr-defined]
    slot, generators = Slot(handles.slot, handles.connection), Generators()
    while True:
        message = slot.receive()
        try:
            request = pickling.loads(*message)
            with handles.at_work(request.timeout):
                if max(request.steps) >= len(steps):
                    steps += payload.read_fallbacks()
                asked = [steps[number] for number in request.steps]
                generators.seed(asked, request.task.seed_for(asked[-1].stream))
                reply = _reply_to(request, asked, is_spawned)
            flush_streams()
            slot.send(reply)
        except BaseException as error:
            flush_streams()
            slot.send(pickling.packed(PackedError.of(error)))


def _reply_to(request: Request, steps: Sequence[Step], is_spawned: bool) -> list[memoryview]:
    if "mxnet" in sys.modules:
        Modes(*request.modes).adopt()
    batch = Batch(request.task, request.data, skips=request.skips)
    batch.origins = request.origins
    for step in steps:
        if request.has_new_tail:
            step.forget_tail()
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
        reply = Reply(task, data, batch.result, batch.container, failures, timings, size)
        return pickling.packed(reply)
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
    with contextlib.suppress(OSError, psutil.Error):
        return int(psutil.Process().memory_full_info().uss)
    with contextlib.suppress(OSError, psutil.Error):
        return int(psutil.Process().memory_info().rss)
    return 1  # the figure only serves a budget, which then sets no limit

"""The life of a worker process, and of the template process that forks workers."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import signal
import socket
import sys
import threading
import traceback
from multiprocessing import connection as connections
from multiprocessing import reduction
from typing import IO, Any, Callable, Sequence

import psutil

from batchload.bridge.hook import when_mxnet_loads
from batchload.bridge.modes import Modes
from batchload.execution.processes import payload, pickling
from batchload.execution.processes.messages import (
    PackedError,
    Parcel,
    Ready,
    Reply,
    Request,
    compact,
)
from batchload.execution.processes.slot import Slot
from batchload.sampling import global_seeds
from batchload.steps import Batch, Step, run_steps

AS_WORKER, AS_TEMPLATE = "worker", "template"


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


def run_spawned(handles: Sequence[int], modes: Sequence[bool], needs_mxnet: bool) -> None:
    """The entry point of a new interpreter."""
    with exiting():
        connection = _connection(handles[0])
        lifeline, slot, report, code = map(_file, handles[1:])
        try:
            when_mxnet_loads(lambda mxnet: Modes(*modes).adopt())
            if needs_mxnet:
                import mxnet  # noqa: F401
            pickles = payload.read(code)
            steps = Steps(pickling.loads(pickles[0]), lambda: pickling.loads(pickles[1]))
        except Exception as error:
            connection.send(Ready(os.getpid(), False, 0, PackedError.of(error)))
            return
        private_bytes = psutil.Process().memory_full_info().uss
        connection.send(Ready(os.getpid(), "mxnet" in sys.modules, private_bytes))
        if connection.recv() == AS_TEMPLATE:
            run_template(connection, lifeline, steps)
        else:
            serve(connection, lifeline, Slot(slot), report, steps)


@contextlib.contextmanager
def exiting() -> Any:
    """Never return into the loader's stack, and never run its exit handlers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the loader's to answer
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        yield
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        flush_streams()
        os._exit(0)


def run_template(connection: Any, lifeline: IO[bytes], steps: Steps) -> None:
    """Fork a worker for each request. It does nothing else, so forking here is always safe."""
    gc.freeze()  # or a worker's first collection would copy every page that holds an object
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    workers: set[int] = set()
    try:
        with socket.socket(fileno=os.dup(connection.fileno())) as channel:
            while lifeline not in (ready := connections.wait([connection, lifeline], 0.1)):  # type: ignore[list-item]
                workers -= {pid for pid in workers if os.waitpid(pid, os.WNOHANG)[0]}
                if ready:
                    descriptors = reduction.recvfds(channel, 3)
                    workers.add(_fork_worker(descriptors, lifeline, steps, [channel, connection]))
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
        for pid in workers:
            os.waitpid(pid, 0)


def _fork_worker(
    descriptors: list[int], lifeline: IO[bytes], steps: Steps, others: list[Any]
) -> int:
    connection, slot, report = (
        _connection(descriptors[0]),
        _file(descriptors[1]),
        _file(descriptors[2]),
    )
    pid = os.fork()
    if pid == 0:
        with exiting():
            for other in others:
                other.close()
            connection.send(Ready(os.getpid(), "mxnet" in sys.modules, 0))
            serve(connection, lifeline, Slot(slot), report, steps)
    for resource in (connection, slot, report):
        resource.close()
    return pid


def serve(
    connection: Any, lifeline: IO[bytes], slot: Slot, report: IO[bytes], steps: Steps
) -> None:
    threading.Thread(target=_die_with_loader, args=(lifeline,), daemon=True).start()
    faulthandler.enable(report)
    while True:
        parcel = Parcel.receive(connection, slot)
        try:
            reply = _answer(parcel.opened(), steps, report)
        except BaseException as error:
            reply = Parcel.of(PackedError.of(error))
        flush_streams()
        reply.send(connection, slot)


def _answer(request: Request, steps: Steps, report: IO[bytes]) -> Parcel:
    step = steps[request.step]
    if "mxnet" in sys.modules:
        request.modes.adopt()
    batch = Batch(request.task, request.data, skips=request.skips)
    batch.origins = request.origins
    # Just before the loader gives up, note where we are. It needs neither the GIL nor signals.
    report.seek(0)
    report.truncate()
    faulthandler.dump_traceback_later(
        min(max(request.timeout - 0.2, request.timeout / 2), 1e6), file=report
    )
    try:
        with global_seeds.all_seeded(batch.task.seed_for(step.place)):
            run_steps([step], batch)
    finally:
        faulthandler.cancel_dump_traceback_later()
    failures = {
        at: (bad.index, PackedError.of(bad.error)) for at, bad in (batch.failures or {}).items()
    }
    timing = batch.timings[0]._replace(lane=f"batchload process {os.getpid()}")
    try:
        return Parcel.of(
            Reply(batch.task, compact(batch.data), batch.result, batch.container, failures, timing)
        )
    except Exception as error:
        raise TypeError(
            f"what {step.label} made of {batch.names()} cannot be sent from a worker process "
            f"({error}); return arrays, numbers and text, or pass thread_pool=True"
        ) from error


def _die_with_loader(lifeline: IO[bytes]) -> None:
    os.read(
        lifeline.fileno(), 1
    )  # nothing is ever written, so this returns when the loader is gone
    os._exit(0)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _connection(handle: int) -> Any:
    if sys.platform == "win32":
        return connections.PipeConnection(handle)
    os.set_inheritable(handle, False)
    return connections.Connection(handle)


def _file(handle: int) -> IO[bytes]:
    if sys.platform == "win32":
        import msvcrt

        handle = msvcrt.open_osfhandle(handle, 0)
    os.set_inheritable(handle, False)
    return open(handle, "r+b", buffering=0)

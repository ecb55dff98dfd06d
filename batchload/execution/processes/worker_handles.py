"""The pipes and files that join a worker to its loader, and how it reports a crash through them."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import threading
from multiprocessing import connection as connections
from typing import IO, Any, Iterator, NamedTuple, Sequence

from batchload.execution.processes.descriptors import private

# Makes a worker write its stack and end, even in a C call that holds the GIL. Windows has none.
STACK_SIGNAL = getattr(signal, "SIGUSR2", None)
# The first byte of the report tells whether the worker was busy with a batch when it died.
_AT_WORK, _COMPILING, _IDLE = b"\n", b"\t", b" "
BUSY = _AT_WORK, _COMPILING


class WorkerHandles(NamedTuple):
    """The worker's side of each. A template process gets the same."""

    connection: Any
    lifeline: Any  # a pipe that nobody writes, which closes when the loader is gone
    slot: IO[bytes]  # the shared memory for batches
    report: IO[bytes]  # for the stack of a crashed or stuck worker

    @classmethod
    def opened(cls, numbers: Sequence[int]) -> WorkerHandles:
        """From the descriptors, or Windows handles, that `numbers` gave in the loader."""
        pipes = map(_opened_pipe, numbers[:2])
        return cls(*pipes, *map(opened_file, numbers[2:]))

    def numbers(self) -> list[int]:
        pipes = self.connection.fileno(), self.lifeline.fileno()
        return [*pipes, handle_of(self.slot), handle_of(self.report)]

    def close(self) -> None:
        for handle in self:
            handle.close()

    def die_with_loader(self) -> None:
        if sys.platform == "linux":
            import fcntl

            # The kernel does it, so it also ends a worker that is stuck with the GIL.
            with contextlib.suppress(OSError):
                fcntl.fcntl(self.lifeline, fcntl.F_SETOWN, os.getpid())
                fcntl.fcntl(self.lifeline, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(self.lifeline, fcntl.F_SETFL, os.O_ASYNC)
        threading.Thread(target=self._exit_at_hang_up, daemon=True).start()

    def report_crashes(self) -> None:
        faulthandler.disable()
        # MXNet's own handler runs the exit handlers of a broken process, which can hang.
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        faulthandler.enable(self.report)
        if sys.platform != "win32":
            signal.signal(signal.SIGUSR2, signal.SIG_DFL)
            faulthandler.register(signal.SIGUSR2, self.report, chain=True)

    @contextlib.contextmanager
    def at_work(self, timeout: float) -> Iterator[None]:
        self.report.seek(0)
        self.report.write(_AT_WORK)
        if STACK_SIGNAL is None:  # then it has to be written just before the loader gives up
            faulthandler.dump_traceback_later(min(0.9 * timeout, 1e6), file=self.report)
        try:
            yield
        finally:
            if STACK_SIGNAL is None:
                faulthandler.cancel_dump_traceback_later()
                self.report.truncate(0)
            self.report.seek(0)
            self.report.write(_IDLE)

    def note_compiling(self, is_compiling: bool) -> None:
        if sys.platform != "win32" and os.pread(self.report.fileno(), 1, 0) in BUSY:
            os.pwrite(self.report.fileno(), _COMPILING if is_compiling else _AT_WORK, 0)

    def is_compiling(self) -> bool:
        """For the loader, which must not move the position in the file that they share."""
        return sys.platform != "win32" and os.pread(self.report.fileno(), 1, 0) == _COMPILING

    def _exit_at_hang_up(self) -> None:
        connections.wait([self.lifeline])
        os._exit(0)


def handle_of(file: IO[bytes]) -> int:
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.get_osfhandle(file.fileno())
    return file.fileno()


def _opened_pipe(handle: int) -> Any:
    if sys.platform == "win32":
        return private(connections.PipeConnection(handle))
    os.set_inheritable(handle, False)
    return private(connections.Connection(handle))


def opened_file(handle: int) -> IO[bytes]:
    if sys.platform == "win32":
        import msvcrt

        handle = msvcrt.open_osfhandle(handle, 0)
    os.set_inheritable(handle, False)
    return private(open(handle, "r+b", buffering=0))

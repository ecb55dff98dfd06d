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

# Makes a worker write its stack, even inside a C call that holds the GIL. Windows has none.
STACK_SIGNAL = getattr(signal, "SIGUSR2", None)
# The first byte of the report tells whether the worker was busy with a batch when it died.
AT_WORK, _IDLE = b"\n", b" "


class WorkerHandles(NamedTuple):
    """The worker's side of each. A template process gets the same."""

    connection: Any
    lifeline: IO[bytes]  # a pipe that nobody writes, which closes when the loader is gone
    slot: IO[bytes]  # the shared memory for batches
    report: IO[bytes]  # for the stack of a crashed or stuck worker

    @classmethod
    def opened(cls, numbers: Sequence[int]) -> WorkerHandles:
        """From the descriptors, or Windows handles, that `numbers` gave in the loader."""
        if sys.platform == "win32":
            connection = connections.PipeConnection(numbers[0])
        else:
            os.set_inheritable(numbers[0], False)
            connection = connections.Connection(numbers[0])
        return cls(private(connection), *map(opened_file, numbers[1:]))

    def numbers(self) -> list[int]:
        return [self.connection.fileno(), *map(handle_of, (self.lifeline, self.slot, self.report))]

    def close(self) -> None:
        for handle in self:
            handle.close()

    def sentinel(self, loader: int) -> int:
        """What `multiprocessing` can wait on for the end of the process with that pid."""
        if sys.platform == "win32":  # where it cannot wait on a pipe
            import _winapi

            return _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, loader)
        return self.lifeline.fileno()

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
            faulthandler.register(signal.SIGUSR2, self.report)

    @contextlib.contextmanager
    def at_work(self, timeout: float) -> Iterator[None]:
        self.report.seek(0)
        self.report.write(AT_WORK)
        if STACK_SIGNAL is None:  # then it has to be written just before the loader gives up
            faulthandler.dump_traceback_later(min(0.9 * timeout, 1e6), file=self.report)
        try:
            yield
        finally:
            if STACK_SIGNAL is None:
                faulthandler.cancel_dump_traceback_later()
                self.report.truncate(0)
            # Any stack stays: the signal that asked for it may also have ended the wait.
            self.report.seek(0)
            self.report.write(_IDLE)

    def _exit_at_hang_up(self) -> None:
        os.read(self.lifeline.fileno(), 1)
        os._exit(0)


def handle_of(file: IO[bytes]) -> int:
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.get_osfhandle(file.fileno())
    return file.fileno()


def opened_file(handle: int) -> IO[bytes]:
    if sys.platform == "win32":
        import msvcrt

        handle = msvcrt.open_osfhandle(handle, 0)
    os.set_inheritable(handle, False)
    return private(open(handle, "r+b", buffering=0))

"""The threads of one epoch."""

from __future__ import annotations

import contextlib
import contextvars
import os
import queue
import sys
import threading
import time
import traceback
import weakref
from typing import Any, Callable, Iterator

from batchload.bridge import patches
from batchload.execution import fork_gate

CLOSE_TIMEOUT = 2.0

_running: weakref.WeakSet[Threads] = weakref.WeakSet()
_current = threading.local()


class Job:
    """One call, and its outcome once `wait` has returned true."""

    __slots__ = ("_done", "_owner", "argument", "error", "result", "thread")

    def __init__(self, argument: Any) -> None:
        self.argument = argument
        self.result: Any = None
        self.error: BaseException | None = None
        self.thread: int | None = None
        self._done = threading.Lock()
        self._done.acquire()
        self._owner = os.getpid()

    @property
    def is_done(self) -> bool:
        return not self._done.locked()

    def wait(self, seconds: float) -> bool:
        if self._owner != os.getpid():  # a fork copies no threads, so nobody would do it
            raise RuntimeError(
                "this epoch began before the process was forked, and cannot go on in the child; "
                "iterate over the loader again"
            )
        return self._done.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))

    def finish(self) -> None:
        """End the wait. Closing a loader does so before the thread does."""
        with contextlib.suppress(RuntimeError):
            self._done.release()

    def stack(self) -> str:
        frame = sys._current_frames().get(self.thread or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""


class _Ticket:
    """A job's place in the order of submission."""

    __slots__ = ("_before", "_is_over", "_passed")

    def __init__(self, previous: _Ticket | None) -> None:
        self._passed: threading.Lock = threading.Lock()
        self._before = previous._passed if previous else None
        self._passed.acquire()
        self._is_over = False

    def wait(self) -> None:
        before, self._before = self._before, None
        if before is not None:
            before.acquire()

    def pass_on(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._passed.release()


@contextlib.contextmanager
def in_turn() -> Iterator[None]:
    """Run the block once the job before this thread's has run it, or has ended."""
    turn = getattr(_current, "turn", None)
    if turn is not None:
        turn.wait()
    yield
    if turn is not None:
        turn.pass_on()


class Threads:
    """Daemon threads, since one that is stuck in the user's code must not keep Python from exiting.

    With `starts_alone`, the first job ends before any other begins: the first call of a hybridized
    Block crashes if several threads make it.
    """

    def __init__(
        self, count: int, work: Callable[[Any], Any], set_up: Callable[[], None], starts_alone: bool
    ) -> None:
        self._work, self._set_up = work, set_up
        self._jobs: queue.SimpleQueue[tuple[Job, _Ticket] | None] = queue.SimpleQueue()
        self._last_turn: _Ticket | None = None
        self._is_stopped = False
        self._may_join = threading.Event()
        if not starts_alone:
            self._may_join.set()
        self._threads = [
            threading.Thread(
                target=contextvars.copy_context().run,  # as a forked worker would inherit them
                args=(self._serve, number),
                name=f"batchload thread {number}",
                daemon=True,
            )
            for number in range(count)
        ]
        _running.add(self)
        try:
            for thread in self._threads:
                thread.start()
        except BaseException:  # such as Ctrl-C
            self.stop()
            raise

    def submit(self, job: Job) -> None:
        self._last_turn = _Ticket(self._last_turn)
        self._jobs.put((job, self._last_turn))

    def stop(self) -> None:
        """Drop the jobs that have not begun. The others end by themselves."""
        self._is_stopped = True
        self._may_join.set()
        for _ in self._threads:
            self._jobs.put(None)

    def join(self, deadline: float) -> None:
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self, number: int) -> None:
        if number:
            self._may_join.wait()
        self._set_up()
        while self._run(self._jobs.get()):
            if not self._may_join.is_set():
                self._may_join.set()

    def _run(self, entry: tuple[Job, _Ticket] | None) -> bool:
        if entry is None:
            return False
        job, _current.turn = entry
        job.thread = threading.get_ident()
        try:
            if self._is_stopped:
                return False
            with fork_gate.busy():
                job.result = self._work(job.argument)
        except BaseException as error:
            job.error = error
        finally:
            _current.turn.pass_on()
        job.finish()
        return True


def _finish() -> None:
    # A thread that is inside MXNet or a kernel while Python shuts down can crash the exit.
    running, deadline = list(_running), time.monotonic() + CLOSE_TIMEOUT
    for threads in running:
        threads.stop()
    for threads in running:
        threads.join(deadline)


patches.at_exit(_finish)

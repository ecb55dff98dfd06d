"""A loader's threads, and the jobs that each epoch gives them."""

from __future__ import annotations

import contextlib
import functools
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
from batchload.execution.parking import BorrowedThread
from batchload.kernels.compiling import seconds_compiling

CLOSE_TIMEOUT = 2.0
_PARKING_TIMEOUT = 0.1

_all_jobs: weakref.WeakSet[EpochJobs] = weakref.WeakSet()
_all_threads: weakref.WeakKeyDictionary[BorrowedThread, Callable[[], None]]
_all_threads = weakref.WeakKeyDictionary()  # each with what stops it
_stopping: weakref.WeakSet[BorrowedThread] = weakref.WeakSet()  # not parked yet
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
        """Whether it is done within that time, apart from any that goes into compiling kernels."""
        if self._owner != os.getpid():  # a fork copies no threads, so nobody would do it
            raise RuntimeError(
                "this epoch began before the process was forked, and cannot go on in the child; "
                "iterate over the loader again"
            )
        while True:
            before = seconds_compiling()
            if self._done.acquire(timeout=min(seconds, threading.TIMEOUT_MAX)):
                return True
            if (seconds := seconds_compiling() - before) <= 0:
                return False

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
def in_job_order() -> Iterator[None]:
    """Run the block once the job before this thread's has run it, or has ended."""
    turn = getattr(_current, "turn", None)
    if turn is not None:
        turn.wait()
    yield
    if turn is not None:
        turn.pass_on()


class Threads:
    """Threads that serve every epoch of a loader. They are parked when stopped or dropped."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._owner = os.getpid()
        self._is_stopped = threading.Event()
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        # Weak, or `_all_threads` would keep its own keys alive through `stop`.
        self._threads: weakref.WeakSet[BorrowedThread] = weakref.WeakSet()
        self.stop = functools.partial(_stop, self._calls, count, self._threads, self._is_stopped)
        weakref.finalize(self, self.stop).atexit = False
        _await_parking()
        try:
            for number in range(count):
                serve = functools.partial(_serve, self._calls)
                thread = BorrowedThread(serve, f"batchload thread {number}")
                self._threads.add(thread)
                _all_threads[thread] = self.stop
        except BaseException:  # such as Ctrl-C
            self.stop()
            raise

    @property
    def are_running(self) -> bool:
        return self._owner == os.getpid() and not self._is_stopped.is_set()

    def submit(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def join(self, deadline: float) -> None:
        for thread in self._threads:
            thread.join(deadline)


class EpochJobs:
    """Has `threads` do `work` for each job of one epoch.

    With `starts_alone`, the first job ends before any other begins: the first call of a hybridized
    Block crashes if several threads make it.
    """

    def __init__(self, threads: Threads, work: Callable[[Any], Any], starts_alone: bool) -> None:
        self._threads, self._work = threads, work
        self._last_turn: _Ticket | None = None
        self._is_stopped = False
        self._under_way: set[Job] = set()
        self._owner = os.getpid()
        self._may_follow = threading.Event()
        if not starts_alone:
            self._may_follow.set()
        _all_jobs.add(self)

    def submit(self, job: Job) -> None:
        is_first = self._last_turn is None
        self._last_turn = _Ticket(self._last_turn)
        self._threads.submit(functools.partial(self._run, job, self._last_turn, is_first))

    def stop(self) -> None:
        """Drop the jobs that have not begun. The others end by themselves."""
        self._is_stopped = True
        self._may_follow.set()

    def join(self, deadline: float) -> None:
        """Wait for the jobs that other threads have begun."""
        me = threading.get_ident()
        while self._owner == os.getpid() and time.monotonic() < deadline:
            if all(job.thread == me for job in self._under_way.copy()):
                return
            time.sleep(0.001)

    def _run(self, job: Job, turn: _Ticket, is_first: bool) -> None:
        if not is_first:
            self._may_follow.wait()
        job.thread, _current.turn = threading.get_ident(), turn
        self._under_way.add(job)
        try:
            if self._is_stopped:
                return
            with fork_gate.busy():
                job.result = self._work(job.argument)
        except BaseException as error:
            job.error = error
        finally:
            turn.pass_on()
            self._under_way.remove(job)
            if is_first:
                self._may_follow.set()
        job.finish()


def _serve(calls: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    for call in iter(calls.get, None):
        call()
        del call  # or an idle thread would keep its last batch, and its loader's threads


def _stop(
    calls: queue.SimpleQueue[Any],
    count: int,
    threads: weakref.WeakSet[BorrowedThread],
    is_stopped: threading.Event,
) -> None:
    is_stopped.set()
    _stopping.update(threads)
    for _ in range(count):
        calls.put(None)


def _await_parking() -> None:
    """The threads of a loader that was just dropped need a moment before they can be used again."""
    deadline = time.monotonic() + _PARKING_TIMEOUT
    with contextlib.suppress(KeyError):
        while True:
            _stopping.pop().join(deadline)


def _finish() -> None:
    # A thread that is inside MXNet or a kernel while Python shuts down can crash the exit.
    for jobs in list(_all_jobs):
        jobs.stop()
    threads = dict(_all_threads)
    for stop in threads.values():
        stop()
    deadline = time.monotonic() + CLOSE_TIMEOUT
    for thread in threads:
        thread.join(deadline)


patches.at_exit(_finish)

"""Threads that are used again and never end, since MXNet leaks 5 MB for each thread that calls it.

They are daemons, since one that is stuck in the user's code must not keep Python from exiting.
"""

from __future__ import annotations

import ctypes
import os
import queue
import threading
import time
from typing import Callable

from batchload.bridge import patches
from batchload.execution import fork_gate

_parked: list[queue.SimpleQueue[BorrowedThread]] = []  # the inbox of each idle thread
_thread_dict = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))


class BorrowedThread:
    """Makes one call on a parked thread, or on a new one if none is parked."""

    def __init__(self, call: Callable[[], None], name: str) -> None:
        self._call, self._name = call, name
        self._owner = os.getpid()
        self._ident: int | None = None
        self._is_parked = threading.Event()
        try:
            inbox = _parked.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            inbox.put(self)
            threading.Thread(target=_serve, args=(inbox,), name=name, daemon=True).start()
        else:
            inbox.put(self)

    def join(self, deadline: float) -> None:
        """Wait until the call has returned, and the thread is free for the next."""
        if self._owner == os.getpid() and self._ident != threading.get_ident():
            self._is_parked.wait(max(deadline - time.monotonic(), 0))

    def _run(self, inbox: queue.SimpleQueue[BorrowedThread]) -> None:
        thread = threading.current_thread()
        thread.name, self._ident = self._name, thread.ident
        self._call()
        with fork_gate.busy():  # it may free NDArrays
            _clear_thread_locals()
        thread.name = "batchload parked thread"
        _parked.append(inbox)
        self._is_parked.set()


def _serve(inbox: queue.SimpleQueue[BorrowedThread]) -> None:
    while True:
        inbox.get()._run(inbox)


def _clear_thread_locals() -> None:
    """Drop this thread's values in every `threading.local`, as Python does when a thread ends.

    They include our scratch memory, and any file that the user's code opened for each thread.
    """
    ctypes.cast(_thread_dict(), ctypes.py_object).value.clear()


patches.at_fork(after_in_child=_parked.clear)  # a fork copies no threads

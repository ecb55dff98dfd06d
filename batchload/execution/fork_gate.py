"""Keep a fork from happening while one of our threads is inside MXNet or Numba.

MXNet stops its engine to fork, and hangs if another thread uses it meanwhile. Any fork counts,
ours or that of one of Gluon's loaders, so this hooks `os.fork` itself.
"""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  (see the last lines)
import contextlib
import threading
from typing import ContextManager, Iterator

from batchload.bridge import patches

_WAIT_SECONDS = 10.0  # for a busy thread, on which the user's code may never return

_changed = threading.Condition()
_busy: set[int] = set()
_forker: int | None = None  # the thread that has closed the gate
_closings: list[bool] = []  # for each time that it did, whether it was busy itself


def busy() -> ContextManager[None]:
    """Hold forks off, once any that is under way has ended."""
    return _SetBusy(True)


def waiting() -> ContextManager[None]:
    """Allow forks while a busy thread only waits for another process."""
    return _SetBusy(False)


@contextlib.contextmanager
def closed() -> Iterator[None]:
    """Bring all our other threads to a halt between two batches."""
    try:
        _close()
        yield
    finally:
        _open()


class _SetBusy:
    __slots__ = ("_state",)

    def __init__(self, is_busy: bool) -> None:
        self._state = is_busy

    def __enter__(self) -> None:
        self._state = _set_busy(self._state)

    def __exit__(self, *exception: object) -> None:
        _set_busy(self._state)


def _set_busy(is_busy: bool) -> bool:
    me = threading.get_ident()
    with _changed:
        was_busy = me in _busy
        if was_busy and not is_busy:
            _busy.remove(me)
            if _forker is not None:
                _changed.notify_all()
        elif is_busy and not was_busy:
            while _forker not in (None, me):
                _changed.wait()
            _busy.add(me)
    return was_busy


def _close() -> None:
    global _forker
    me = threading.get_ident()
    with _changed:
        was_busy = _set_busy(False)  # or two busy threads that fork would wait for each other
        # We may be holding the lock of another library's hook, which the other fork needs.
        if not _changed.wait_for(lambda: _forker in (None, me), 2 * _WAIT_SECONDS):
            return
        _forker = me
        _closings.append(was_busy)
        if not _changed.wait_for(lambda: not _busy, _WAIT_SECONDS):
            _busy.clear()  # they are stuck, and the next fork need not wait for them again


def _open() -> None:
    global _forker
    with _changed:
        if _forker == threading.get_ident():  # unless our turn never came
            _set_busy(_closings.pop())
            _forker = _forker if _closings else None
            _changed.notify_all()


def _reset() -> None:
    global _changed, _forker
    _changed, _forker = threading.Condition(), None
    _busy.clear()
    _closings.clear()


# The hook that is registered last runs first. Those of `concurrent.futures` and `logging` take
# locks, which a busy thread may need before it can halt.
patches.at_fork(before=_close, after_in_parent=_open, after_in_child=_reset)

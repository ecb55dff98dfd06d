"""Keep a fork from happening while one of our threads is inside MXNet or Numba.

MXNet stops its engine to fork, and hangs if another thread uses it meanwhile. Any fork counts,
ours or that of one of Gluon's loaders, so this hooks `os.fork` itself.
"""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Iterator

_PATIENCE = 10.0  # the user's code on a thread may never return

_changed = threading.Condition()
_busy: set[int] = set()
_forks = 0


@contextlib.contextmanager
def busy() -> Iterator[None]:
    _enter()
    try:
        yield
    finally:
        _leave()


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Allow forks while a busy thread only waits for another process."""
    was_busy = threading.get_ident() in _busy
    _leave()
    try:
        yield
    finally:
        if was_busy:
            _enter()


@contextlib.contextmanager
def closed() -> Iterator[None]:
    """Bring all our other threads to a halt between two batches."""
    _close()
    try:
        yield
    finally:
        _open()


def _enter() -> None:
    with _changed:
        _changed.wait_for(lambda: not _forks)
        _busy.add(threading.get_ident())


def _leave() -> None:
    with _changed:
        _busy.discard(threading.get_ident())
        if _forks:
            _changed.notify_all()


def _close() -> None:
    global _forks
    with _changed:
        _forks += 1
        _changed.wait_for(lambda: _busy <= {threading.get_ident()}, _PATIENCE)


def _open() -> None:
    global _forks
    with _changed:
        _forks = max(_forks - 1, 0)
        _changed.notify_all()


def _reset() -> None:
    global _changed, _forks
    _changed, _forks = threading.Condition(), 0
    _busy.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close, after_in_parent=_open, after_in_child=_reset)

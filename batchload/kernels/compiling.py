"""One thread compiles at a time. This keeps it quiet, and times it.

The profiler reports that time apart, and a `timeout` leaves it out.
"""

from __future__ import annotations

import contextlib
import logging
import threading
from time import perf_counter
from typing import Callable, Iterator

_lock = threading.RLock()
_total = 0.0  # of the compilations that have ended
_began: float | None = None

listeners: list[Callable[[bool], None]] = []  # told whether this process is compiling


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    global _total, _began
    logger = logging.getLogger("numba")
    with _lock:
        # Under the root logger's DEBUG, Numba logs thousands of lines. A level of its own stays.
        level, _began = logger.level, perf_counter()
        try:
            logger.setLevel(level or max(logger.getEffectiveLevel(), logging.WARNING))
            for tell in listeners:
                tell(True)
            yield
        finally:
            _total, _began = seconds_compiling(), None
            logger.setLevel(level)
            for tell in listeners:
                tell(False)


def seconds_compiling() -> float:
    """How long this process has compiled kernels or loaded them from disk, up to this moment."""
    total, began = _total, _began
    return total if began is None else total + perf_counter() - began

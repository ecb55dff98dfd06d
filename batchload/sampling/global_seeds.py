"""Seed the global generators for the user's own random code."""

from __future__ import annotations

import contextlib
import random
import warnings
from typing import ContextManager, Iterator

import numpy as np

from batchload.bridge import patches
from batchload.bridge.seeding import seeded_on_first_draw

_turn = patches.ProcessLock()
_patience = 30.0


def mxnet_seeded(seed: int) -> ContextManager[None]:
    """For threads, which share `random` and `np.random` but each have their own MXNet generator."""
    return seeded_on_first_draw(seed >> 33)


def all_seeded(seed: int, spares_net: bool = False) -> ContextManager[None]:
    """For a worker process, whose generators are nobody else's."""
    random.seed(seed)
    # Three words, or np.random would start from the very state that `random` does.
    np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])
    return seeded_on_first_draw(seed >> 33, spares_net)


@contextlib.contextmanager
def borrowed(seed: int) -> Iterator[None]:
    """For the calling thread, which gets all generators back as they were. Threads take turns."""
    global _patience
    turn = _turn.current
    has_turn = turn.acquire(timeout=_patience)
    if not has_turn and _patience:
        _patience = 0  # the other thread's code may be waiting for this very batch
        warnings.warn(
            "a seeded loader on another thread has kept np.random too long, so seeded loaders "
            "now share it and will not repeat their draws; give one of them num_workers=1",
            RuntimeWarning,
            stacklevel=1,
        )
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    try:
        with all_seeded(seed, spares_net=True):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if has_turn:
            turn.release()

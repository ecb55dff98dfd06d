"""Seed the global generators for the user's own random code."""

from __future__ import annotations

import contextlib
import random
from typing import ContextManager, Iterator

import numpy as np

from batchload.bridge.seeding import seeded_on_first_draw


def mxnet_seeded(seed: int) -> ContextManager[None]:
    """For threads, which share `random` and `np.random` but each have their own MXNet generator."""
    return seeded_on_first_draw(seed >> 33)


def all_seeded(seed: int) -> ContextManager[None]:
    """For a worker process, whose generators are nobody else's."""
    random.seed(seed)
    # Three words, or np.random would start from the very state that `random` does.
    np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])
    return mxnet_seeded(seed)


@contextlib.contextmanager
def borrowed(seed: int) -> Iterator[None]:
    """For the calling thread, which gets `random` and `np.random` back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    try:
        with all_seeded(seed):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

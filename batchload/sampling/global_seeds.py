"""Seed the global generators for the user's own random code."""

from __future__ import annotations

import contextlib
import random
import warnings
from typing import Any, Callable, ContextManager, Iterator

import numpy as np

from batchload.bridge import patches
from batchload.bridge.seeding import exchange, seeded_on_first_draw

_SETTERS = (random, "seed"), (random, "setstate"), (np.random, "seed"), (np.random, "set_state")

_turn = patches.ProcessLock()
_patience = 30.0


def mxnet_seeded(seed: int) -> ContextManager[None]:
    """For threads, which share `random` and `np.random` but each have their own MXNet generator."""
    return seeded_on_first_draw(seed >> 33)


def all_seeded(seed: int, spares_net: bool = False) -> ContextManager[None]:
    """For a worker process, whose generators are nobody else's."""
    _seed(seed)
    return seeded_on_first_draw(seed >> 33, spares_net)


def _seed(seed: int) -> None:
    random.seed(seed)
    # Three words, or np.random would start from the very state that `random` does.
    np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])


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


class Alternating(contextlib.ExitStack):
    """Lends the generators to pieces of code in turn, each of which goes on from its own seed.

    Code that seeds them itself may mean that for the next piece, so from then on all share them.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._current, self._are_shared = seed, False
        self._put_aside: dict[int, Any] = {}  # by seed
        self._set_python, self._set_numpy = random.setstate, np.random.set_state
        for module, name in _SETTERS:
            self.callback(patches.replace(module, name, self._noting))
        self.callback(self.turn_to, seed)

    def turn_to(self, seed: int, sample: Any = None) -> Any:
        """Hands a sample on, so that it can stand among the calls."""
        if self._are_shared or seed == self._current:
            return sample
        own = random.getstate(), _numpy_state()
        states, mxnet = self._put_aside.get(seed, (None, (seed >> 33, len(self._put_aside) + 2)))
        self._put_aside[self._current], self._current = (own, exchange(*mxnet)), seed
        if states is None:
            _seed(seed)
            self._are_shared = False
        else:
            self._set_python(states[0])
            self._set_numpy(states[1])
        return sample

    def _noting(self, setter: Callable[..., Any]) -> Callable[..., Any]:
        def note_and_set(*args: Any, **options: Any) -> Any:
            self._are_shared = True
            return setter(*args, **options)

        return note_and_set


def _numpy_state() -> dict[str, Any]:
    state: dict[str, Any] = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":  # whose words are set sooner from a list
        state["state"]["key"] = state["state"]["key"].tolist()
    return state

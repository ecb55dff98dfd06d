"""Seed the generators of which every worker has a copy, or all would draw the same numbers."""

from __future__ import annotations

import random
import sys
from typing import Any, Sequence

import numpy as np

from batchload.bridge import patches
from batchload.execution.processes import reachable
from batchload.sampling import keys

_KINDS = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)


class Generators:
    """OpenCV's generator, and those that the user's code holds."""

    def __init__(self) -> None:
        self._held: dict[tuple[int, ...], list[Any]] = {}  # by the ids of the steps
        self._seed = 0
        patches.when_loaded("cv2", self._seed_opencv)  # which may be in the middle of a batch

    def seed(self, steps: Sequence[Any], seed: int) -> None:
        self._seed = seed
        self._seed_opencv(sys.modules.get("cv2"))
        ids = tuple(map(id, steps))
        if ids not in self._held:
            self._held[ids] = list(filter(_is_own_generator, reachable.objects(steps)))
        for number, generator in enumerate(self._held[ids], 1):
            _seed(generator, keys.derive(seed, number))

    def _seed_opencv(self, cv2: Any) -> None:
        if hasattr(cv2, "setRNGSeed"):
            cv2.setRNGSeed(keys.derive(self._seed, 0) >> 33)


def _is_own_generator(value: Any) -> bool:
    """The global ones are seeded for each step, as they are without workers."""
    if not issubclass(type(value), _KINDS):
        return False
    numpys: Any = np.random.mtrand._rand
    return value not in (vars(random)["_inst"], numpys, numpys._bit_generator)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):  # which also keeps a spare normal draw
        bits: Any = type(generator._bit_generator)
        generator.set_state({**bits(seed).state, "has_gauss": 0, "gauss": 0.0})
    else:
        bits = getattr(generator, "bit_generator", generator)
        bits.state = type(bits)(seed).state

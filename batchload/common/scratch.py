"""Memory that a thread uses again and again, so that its pages stay in place."""

from __future__ import annotations

import itertools
import threading

import numpy as np


class Scratch(threading.local):
    _memory = np.empty(0, np.uint8)

    def arrays(self, *sizes: int) -> list[np.ndarray]:
        """Uninitialised bytes, valid until this thread's next call. Only the first are aligned."""
        ends = list(itertools.accumulate(sizes))
        if ends[-1] > len(self._memory):
            self._memory = np.empty(max(ends[-1], len(self._memory) * 3 // 2), np.uint8)
        memory = self._memory
        return [memory[end - size : end] for size, end in zip(sizes, ends)]

"""Decoded images in RAM, within a budget.

Nothing is ever evicted. A shuffled epoch visits every sample once, so keeping the first that fit
gains in proportion, where any replacement would lose. Stored pixels are therefore never changed or
freed while the cache lives, and a batch may point into them.
"""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

_BLOCK_BYTES = 32 << 20
_BYTES_PER_ENTRY = 64  # its row in the tables, and its label


class ImageCache:
    def __init__(self, length: int, budget: int) -> None:
        self.addresses = np.zeros(length, np.int64)  # 0 for an image that is not here
        self.sizes = np.zeros((length, 2), np.int32)
        self.labels = np.empty(length, object)
        self.budget = budget
        self.count = 0
        self.is_full = False
        self._unspent = budget
        self._blocks: list[np.ndarray] = []
        self._free = np.empty(0, np.uint8)  # the rest of the last block
        self._lock = threading.Lock()

    def keep(self, index: int, pixels: np.ndarray, label: Any) -> bool:
        """Store a copy if there is room. Any thread may call this."""
        with self._lock:
            if self.addresses[index]:
                return True
            cost = pixels.size + _BYTES_PER_ENTRY
            if cost > self._unspent:
                self.is_full = True
                return False
            if pixels.size > len(self._free):
                # Untouched pages take no RAM, so only what is stored counts against the budget.
                self._free = np.empty(min(max(pixels.size, _BLOCK_BYTES), self._unspent), np.uint8)
                self._blocks.append(self._free)
            place, self._free = self._free[: pixels.size], self._free[pixels.size :]
            self._unspent -= cost
            self.count += 1
            place[:] = pixels.reshape(-1)
            self.sizes[index], self.labels[index] = pixels.shape[:2], label
            self.addresses[index] = place.ctypes.data  # last, since readers take no lock
            return True

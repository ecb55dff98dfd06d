"""Decoded images in RAM, within a budget.

Nothing is ever evicted. A shuffled epoch visits every sample once, so keeping the first that fit
gains in proportion, where any replacement would lose. Stored pixels are therefore never changed or
freed while the cache lives, and a batch may point into them.
"""

from __future__ import annotations

import copy
import threading
from typing import Any, Hashable

import numpy as np

from batchload.bridge import arrays

_BLOCK_BYTES = 32 << 20
_BYTES_PER_ENTRY = 64  # its row in the tables, and its label


class ImageCache:
    """Images by their index in a dataset of `length`, or else by any other key.

    With `copies_labels`, every reader gets arrays of its own, as it would from the file.
    """

    def __init__(self, length: int, budget: int, copies_labels: bool) -> None:
        self.addresses = np.zeros(length, np.int64)  # 0 for an image that is not here
        self.shapes = np.zeros((length, 3), np.int32)
        self.budget = budget
        self.count = 0
        self.others: dict[Hashable, np.ndarray] = {}
        self._labels = np.empty(length, object)
        self._copies_labels = copies_labels
        self._has_copies = False
        self._unspent = budget
        self._blocks: list[np.ndarray] = []
        self._free = np.empty(0, np.uint8)  # the rest of the last block
        self._lock = threading.Lock()

    def has_room(self, size: Any) -> Any:
        return size + _BYTES_PER_ENTRY <= self._unspent

    def labels(self, rows: np.ndarray) -> list[Any]:
        labels = self._labels[rows].tolist()
        return list(map(copy.copy, labels)) if self._has_copies else labels

    def keep_label(self, index: int, label: Any) -> None:
        """Comes before `keep`."""
        if self._copies_labels and isinstance(label, np.ndarray):
            label, self._has_copies = label.copy(), True
        self._labels[index] = label

    def get(self, key: Any) -> np.ndarray | None:
        """The pixels, for reading."""
        if type(key) is not int:
            return self.others.get(key)
        return view_of(self, self.addresses[key], self.shapes[key]) if self.addresses[key] else None

    def keep(self, key: Any, pixels: np.ndarray) -> None:
        """Store a copy if there is room. Any thread may call this."""
        with self._lock:
            if self.get(key) is not None or not self.has_room(pixels.size):
                return
            if pixels.size > len(self._free):
                # Untouched pages take no RAM, so only what is stored counts against the budget.
                self._free = np.empty(min(max(pixels.size, _BLOCK_BYTES), self._unspent), np.uint8)
                self._blocks.append(self._free)
            place, self._free = self._free[: pixels.size], self._free[pixels.size :]
            self._unspent -= pixels.size + _BYTES_PER_ENTRY
            place[:] = pixels.reshape(-1)
            if type(key) is not int:
                self.others[key] = view_of(place, place.ctypes.data, np.array(pixels.shape))
                return
            self.count += 1
            self.shapes[key] = pixels.shape
            self.addresses[key] = place.ctypes.data  # last, since readers take no lock


def view_of(owner: object, address: int, shape: np.ndarray) -> np.ndarray:
    pixels = arrays.view_at(owner, int(address), tuple(shape.tolist()), np.dtype(np.uint8))
    pixels.flags.writeable = False
    return pixels

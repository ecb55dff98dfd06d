"""A dataset's decoded images in RAM, within a budget.

Nothing is ever evicted. A shuffled epoch visits every sample once, so keeping the first that fit
gains in proportion, where any replacement would lose. Stored pixels are therefore never changed or
freed while the cache lives, and a batch may point into them.
"""

from __future__ import annotations

import copy
import threading
from typing import Any

import numpy as np

from batchload.bridge import arrays
from batchload.sources.shared_cache import SharedCache

_BLOCK_BYTES = 32 << 20
_BYTES_PER_ENTRY = 64  # its row in the tables, and its label


class ImageCache:
    """Images by their index in a dataset of `length`.

    With `copies_labels`, every reader gets arrays of its own, as it would from the file.
    """

    def __init__(self, length: int, budget: int, copies_labels: bool) -> None:
        self.addresses = np.zeros(length, np.int64)  # 0 for an image that is not here
        self.shapes = np.zeros((length, 3), np.int32)
        self.budget = budget
        self.count = 0
        self.is_changed = np.zeros(length, bool)  # such a file is read every time
        self._stamps = np.zeros(length, np.int64)  # of each file before it was first read
        self._shared: SharedCache | None = None
        self._labels = np.empty(length, object)
        self._copies_labels = copies_labels
        self._has_copies = False
        self._unspent = budget
        self._blocks: list[np.ndarray] = []
        self._free = np.empty(0, np.uint8)  # the rest of the last block
        self._lock = threading.Lock()

    def share_budget(self, shared: SharedCache) -> None:
        self._shared = shared
        shared.limit_to(self._unspent)

    def has_room(self, size: Any) -> Any:
        return size + _BYTES_PER_ENTRY <= self._unspent - (self._shared.used if self._shared else 0)

    def drop_changed(self, rows: np.ndarray, stamps: np.ndarray) -> None:
        """Forget images whose files have changed, before reading any. A stamp of 0 is ignored."""
        if (self._stamps[rows] == stamps).all():
            return
        with self._lock:
            known = self._stamps[rows]
            self._stamps[rows] = np.where(known, known, stamps)
            changed = np.unique(rows[(known != stamps) & (known != 0) & (stamps != 0)])
            self.count -= np.count_nonzero(self.addresses[changed])
            self.addresses[changed], self.is_changed[changed] = 0, True

    def labels(self, rows: np.ndarray) -> list[Any]:
        labels = self._labels[rows].tolist()
        return list(map(copy.copy, labels)) if self._has_copies else labels

    def keep_label(self, index: int, label: Any) -> None:
        """Store an image's label. Call this before `keep`."""
        if self._copies_labels and isinstance(label, np.ndarray):
            label, self._has_copies = label.copy(), True
        self._labels[index] = label

    def get(self, key: int) -> np.ndarray | None:
        """The pixels, for reading."""
        address = self.addresses[key]
        return view_of(self, address, self.shapes[key]) if address else None

    def keep(self, key: int, pixels: np.ndarray) -> None:
        """Store a copy if there is room. Any thread may call this."""
        with self._lock:
            if self.addresses[key] or self.is_changed[key] or not self.has_room(pixels.size):
                return
            if pixels.size > len(self._free):
                # Untouched pages take no RAM, so only what is stored counts against the budget.
                self._free = np.empty(min(max(pixels.size, _BLOCK_BYTES), self._unspent), np.uint8)
                self._blocks.append(self._free)
            place, self._free = self._free[: pixels.size], self._free[pixels.size :]
            self._unspent -= pixels.size + _BYTES_PER_ENTRY
            place[:] = pixels.reshape(-1)
            if self._shared:
                self._shared.limit_to(self._unspent)
            self.count += 1
            self.shapes[key] = pixels.shape
            self.addresses[key] = place.ctypes.data  # last, since readers take no lock


def view_of(owner: object, address: int, shape: np.ndarray) -> np.ndarray:
    pixels = arrays.view_at(owner, int(address), tuple(shape.tolist()), np.dtype(np.uint8))
    pixels.flags.writeable = False
    return pixels

"""Decode only the parts of JPEGs that crops show, and remember how to find them the next time."""

from __future__ import annotations

import threading
from typing import Hashable, Sequence

import numpy as np

from batchload.common.scratch import Scratch

# A smaller file is as quickly decoded whole, and an entry cannot point into a larger one.
_FEWEST_FILE_BYTES, _MOST_FILE_BYTES = 8000, 1 << 25
_SHARE_OF_FILE = 0.028
_OVERHEAD_BYTES = 140  # of a file in the dictionary
_FEWEST_BYTES = 400  # for a file: below that, fewer files get entries

_scratch = Scratch()


class SeekIndex:
    """The entry points of about `count` files, in at most `budget` bytes. Threads may share it.

    Entries carry their file's checksum, and also prove that all of the file was found sound. So
    whether damage is noticed never depends on the crop.
    """

    def __init__(self, count: int, budget: int) -> None:
        self.budget, self.size = budget, 0
        self._share = max(budget // max(count, 1), _FEWEST_BYTES)
        self._entries: dict[Hashable, bytes] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def decode(
        self,
        files: Sequence[bytes | memoryview],
        keys: Sequence[Hashable],
        shapes: np.ndarray,
        regions: np.ndarray,
        starts: np.ndarray,
        memory: np.ndarray,
    ) -> np.ndarray:
        """Fill at least each region of the image that starts there in `memory`, as it is stored.

        The result is False for an unusual or damaged file, which libjpeg has to decode whole.
        """
        from batchload.kernels import jpeg_scan  # here, since it loads Numba

        sizes = np.fromiter(map(len, files), np.int64, len(files))
        jobs = np.zeros(len(files), jpeg_scan.JOB)
        jobs["size"], jobs["target"], jobs["shape"] = sizes, starts, shapes
        jobs["region"][:, 1::2] = shapes[:, :2]
        seeks = (jobs["region"] != regions).any(axis=1)
        seeks &= (sizes >= _FEWEST_FILE_BYTES) & (sizes < _MOST_FILE_BYTES)
        rows = np.flatnonzero(seeks).tolist()
        known = [self._entries.get(keys[row], b"") for row in rows]
        rooms = [max(self._room(len(files[row])), len(each)) for row, each in zip(rows, known)]
        entries = np.frombuffer(bytearray().join(map(bytes.ljust, known, rooms)), np.uint8)
        if rows:
            jobs["region"][seeks], jobs["room"][seeks] = regions[seeks], rooms
            jobs["known"][seeks] = list(map(len, known))
        jpeg_scan.decode(b"".join(files), jobs, entries, memory, _scratch)

        is_done, start = jobs["is_done"] != 0, 0
        for row, room, length in zip(rows, rooms, jobs["fresh"][seeks].tolist()):
            if length and is_done[row]:
                self._keep(keys[row], entries[start : start + length].tobytes())
            start += room
        return is_done

    def _room(self, file_bytes: int) -> int:
        return int(min(file_bytes * _SHARE_OF_FILE, self._share)) - _OVERHEAD_BYTES

    def _keep(self, key: Hashable, entries: bytes) -> None:
        with self._lock:
            if outdated := self._entries.pop(key, None):
                self.size -= len(outdated) + _OVERHEAD_BYTES
            if self.size + len(entries) + _OVERHEAD_BYTES <= self.budget:
                self.size += len(entries) + _OVERHEAD_BYTES
                self._entries[key] = entries

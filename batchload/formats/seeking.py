"""Decode only the part of a JPEG that a crop shows, and remember how to find it the next time."""

from __future__ import annotations

import functools
import threading
from typing import Callable, Hashable, NamedTuple, Sequence

import numpy as np
import simplejpeg

from batchload.common.scratch import Scratch
from batchload.formats.jpeg import Jpeg

_MOST_FILE_BYTES = 1 << 25  # as far as an entry's position reaches
# With less to leave out than this, decoding all of a file is as quick.
FILE_BYTES, LARGEST_PART = range(8000, _MOST_FILE_BYTES), 0.85
_SHARE_OF_FILE = 0.028
_OVERHEAD_BYTES = 140  # of a file in the dictionary
_FEWEST_BYTES = 400  # for a file: below that, fewer files get entries

# Fills at least its crop's region. False if the file has to be decoded whole, to say what is wrong.
Job = Callable[[], bool]

_scratch = Scratch()


class Crop(NamedTuple):
    jpeg: Jpeg
    key: Hashable
    target: np.ndarray  # for the whole image
    region: Sequence[int]  # within it: top, bottom, left and right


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

    def prepare(self, crops: Sequence[Crop | None]) -> list[Job | None]:
        """A job for each crop, good until this thread's next call."""
        wanted = [crop for crop in crops if crop is not None]
        if not wanted:
            return [None] * len(crops)
        from batchload.kernels import jpeg_splice  # here, since it loads Numba

        sizes = [len(crop.jpeg.data) for crop in wanted]
        state, stream, entries, buffer, out = _scratch.arrays(
            jpeg_splice.STATE.itemsize,
            jpeg_splice.stream_bytes(max(sizes)),
            max(sizes),
            max(crop.target.size for crop in wanted),
            sum(map(jpeg_splice.out_bytes, sizes)),
        )
        memory, splice = (state.view(jpeg_splice.STATE), stream, entries), jpeg_splice.splice()
        # With no room left, entries serve only this once, and may as well be close together.
        share = self._share if self.size + self._share <= self.budget else max(sizes)

        def job(crop: Crop) -> Job:
            nonlocal out
            data, known = np.frombuffer(crop.jpeg.data, np.uint8), self._entries.get(crop.key, b"")
            room = int(min(len(data) * _SHARE_OF_FILE, share) - _OVERHEAD_BYTES)
            most = room // jpeg_splice.ENTRY_BYTES
            fresh, length, top, bottom, left, right = splice(
                data, known, most, *crop.region, *memory, out
            )
            if not length:
                return functools.partial(self._decode_unusual, crop, entries[:fresh].tobytes())
            if fresh:
                self._keep(crop.key, entries[:fresh].tobytes())
            file, out = out[:length], out[length:]
            colours = "GRAY" if crop.target.shape[2] == 1 else "RGB"
            return functools.partial(
                _decode, file, colours, buffer, crop.target[top:bottom, left:right]
            )

        return [crop and job(crop) for crop in crops]

    def _decode_unusual(self, crop: Crop, new_checksum: bytes) -> bool:
        jpeg, key, target, (_, bottom, _, _) = crop
        is_grey = target.shape[2] == 1
        try:
            rows = jpeg.decode(is_grey) if new_checksum else jpeg.decode_down_to(bottom, is_grey)
        except OSError:
            return False
        target[: len(rows)] = rows
        if new_checksum:
            self._keep(key, new_checksum)
        return jpeg.doubt is None

    def _keep(self, key: Hashable, entries: bytes) -> None:
        with self._lock:
            if outdated := self._entries.pop(key, None):
                self.size -= len(outdated) + _OVERHEAD_BYTES
            if self.size + len(entries) + _OVERHEAD_BYTES <= self.budget:
                self.size += len(entries) + _OVERHEAD_BYTES
                self._entries[key] = entries


def _decode(file: np.ndarray, colours: str, buffer: np.ndarray, place: np.ndarray) -> bool:
    try:
        place[...] = simplejpeg.decode_jpeg(file, colours, buffer=buffer)
    except ValueError:  # something odd in the header
        return False
    return True

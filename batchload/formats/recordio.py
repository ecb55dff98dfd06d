"""Read RecordIO files by position, so that threads and forked processes can share one.

A record is one or more parts. A part is the magic number, a word with 3 bits of flag and 29 of
length, the data, and padding to 4 bytes. The writer splits a record wherever its data holds the
magic number, and leaves that out.
"""

from __future__ import annotations

import os
import struct
import threading
import weakref
from typing import Any, Iterator

import numpy as np

from batchload.common.stored import stored

_MAGIC = struct.pack("<I", 0xCED7230A)
_PART_HEADER = struct.Struct("<4sI")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_IMAGE_HEADER = struct.Struct("<If16x")  # the number of labels, a single label, two ids
_SEARCH_BYTES = 2**20

READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_seeking = threading.Lock()


@stored
class DamagedFile(OSError, ValueError):
    """A file whose content cannot be what it should be."""


def _seek_and_read(descriptor: int, length: int, offset: int) -> bytes:
    with _seeking:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)


read_at = getattr(os, "pread", _seek_and_read)  # Windows has no pread


@stored
class RecordFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor = os.open(path, READING)
        weakref.finalize(self, os.close, self.descriptor)

    def __getstate__(self) -> dict[str, str]:
        return {"path": self.path}

    def __setstate__(self, state: dict[str, str]) -> None:
        RecordFile.__init__(self, state["path"])

    def status(self) -> os.stat_result:
        return os.fstat(self.descriptor)

    def read(self, offset: int, size: int) -> bytes:
        """The record at `offset` of the file, which has `size` bytes."""
        parts = [self._read(start, length) for start, length in self._parts(offset, size)]
        return _MAGIC.join(parts)

    def offsets(self, passes_damage: bool = False) -> np.ndarray:
        """Where each record begins, found by walking the file.

        With `passes_damage`, a damaged stretch counts as one record, which reading then reports.
        """

        def walk(size: int) -> Iterator[int]:
            offset = 0
            while offset < size:
                yield offset
                try:
                    *_, (start, length) = self._parts(offset, size)
                    offset = start + length + -length % 4
                except DamagedFile:
                    if not passes_damage:
                        raise
                    offset = self._next_magic(offset + len(_MAGIC), size)

        return np.fromiter(walk(self.status().st_size), np.int64)

    def have_images(self, offsets: np.ndarray) -> np.ndarray:
        """False for each record that ends with its labels. Damage is left for reading to name."""
        size = self.status().st_size

        def has_image(offset: int) -> bool:
            try:
                starts, lengths = zip(*self._parts(offset, size))
                labels = int.from_bytes(self._read(starts[0], 4), "little")
            except DamagedFile:
                return True
            return sum(lengths) + len(_MAGIC) * len(lengths[1:]) != _IMAGE_HEADER.size + 4 * labels

        return np.fromiter(map(has_image, map(int, offsets)), bool, len(offsets))

    def _next_magic(self, start: int, size: int) -> int:
        for offset in range(start, size, _SEARCH_BYTES):
            block = read_at(self.descriptor, _SEARCH_BYTES, offset)
            found = np.flatnonzero(np.frombuffer(block, "S4", len(block) // 4) == _MAGIC)
            if len(found):
                return offset + 4 * int(found[0])
        return size

    def _parts(self, offset: int, size: int) -> Iterator[tuple[int, int]]:
        if not 0 <= offset < size:
            raise DamagedFile(
                f"offset {offset} is past the end of {self.path} ({size} bytes); the file is "
                "truncated, or the index belongs to another one"
            )
        expected = (_WHOLE, _FIRST)
        while True:
            start = offset + _PART_HEADER.size
            magic, word = _PART_HEADER.unpack(self._read(offset, _PART_HEADER.size))
            flag, length = word >> 29, word & (1 << 29) - 1
            if magic != _MAGIC or flag not in expected:
                raise DamagedFile(
                    f"no record begins at byte {offset} of {self.path}; the file is damaged, or "
                    "the index belongs to another one"
                )
            if start + length > size:
                raise self._truncated(offset)
            yield start, length
            if flag in (_WHOLE, _LAST):
                return
            offset, expected = start + length + -length % 4, (_MIDDLE, _LAST)

    def _read(self, offset: int, length: int) -> bytes:
        data = read_at(self.descriptor, length, offset)
        if len(data) < length:
            raise self._truncated(offset)
        return data

    def _truncated(self, offset: int) -> DamagedFile:
        return DamagedFile(
            f"{self.path} is truncated: it ends inside the record at byte {offset}; copy it again"
        )


def image_id(record: bytes | memoryview) -> int:
    """The first id in the header, which im2rec takes from the first column of its list."""
    return int.from_bytes(record[8:16], "little")


def unpack_image(record: bytes | memoryview) -> tuple[bytes | memoryview, Any]:
    """The encoded image of a record, and its label: a float, or an array of float32."""
    start = _IMAGE_HEADER.size
    count, label = _IMAGE_HEADER.unpack_from(record) if len(record) >= start else (0, None)
    if label is None or start + 4 * count > len(record):
        raise DamagedFile("the record has no image header; was it written by im2rec or pack_img?")
    if start + 4 * count == len(record):
        raise DamagedFile(
            "the record holds only labels: after them it is empty, with no image. Face-recognition "
            "sets have such records; batchload.datasets.ImageRecordDataset leaves them out with "
            "images_only=True"
        )
    if count:
        label = np.frombuffer(record, np.float32, count, start).copy()
    return record[start + 4 * count :], label

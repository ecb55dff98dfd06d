"""The shared memory of one worker, reused for every batch in both directions.

Only one side uses it at a time: the loader until it has sent a request, the worker until it has
replied. The reader copies everything out, so no batch ever points into it.
"""

from __future__ import annotations

import mmap
import os
from typing import IO, Sequence

from batchload.execution.processes.descriptors import private

_GRAIN = 1 << 18


class Slot:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._map: mmap.mmap | None = None

    def write(self, buffers: Sequence[memoryview]) -> bool:
        """Store the buffers one after the other, or return False if there is no room for them."""
        size = sum(buffer.nbytes for buffer in buffers)
        if size > self._mapped:
            try:
                self._reserve(size + size // 8)
            except OSError:
                return False
        start = 0
        for buffer in buffers:
            if buffer.nbytes:
                self._map[start : start + buffer.nbytes] = buffer  # type: ignore[index]
                start += buffer.nbytes
        return True

    def read(self, sizes: Sequence[int]) -> list[bytearray]:
        if sum(sizes) > self._mapped:
            self._remap()
        buffers, start = [], 0
        with memoryview(self._map or b"") as memory:
            for size in sizes:
                buffers.append(bytearray(memory[start : start + size]))
                start += size
        return buffers

    def close(self) -> None:
        if self._map is not None:
            self._map.close()
        self.file.close()

    @property
    def _mapped(self) -> int:
        return 0 if self._map is None else len(self._map)

    def _reserve(self, size: int) -> None:
        size += -size % _GRAIN
        descriptor = self.file.fileno()
        present = os.fstat(descriptor).st_size
        if size > present and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
        elif size > present:
            self.file.seek(present)
            while present < size:
                present += self.file.write(bytes(min(size - present, _GRAIN)))
        self._remap()

    def _remap(self) -> None:
        if self._map is not None:
            self._map.close()
        self._map = None
        self._map = private(mmap.mmap(self.file.fileno(), 0))

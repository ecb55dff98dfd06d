"""The shared memory of one worker, reused for every batch in both directions.

Only one side uses it at a time: the loader until it has sent a request, the worker until it has
replied. The reader copies everything out, so no batch ever points into it. It holds the sizes
of some buffers, and then those.
"""

from __future__ import annotations

import functools
import math
import mmap
import os
import struct
import warnings
from typing import IO, Sequence

from batchload.execution.processes.descriptors import private

_GRAIN = 1 << 18


@functools.lru_cache(maxsize=None)
def warn_of_small_shared_memory() -> None:
    warnings.warn(
        "Shared memory is too small for batchload's workers, which carry on a slower way. "
        "Enlarge /dev/shm; for Docker, pass --shm-size.",
        RuntimeWarning,
        stacklevel=2,
    )


class Slot:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._map: mmap.mmap | None = None
        self._refused = math.inf  # asking again would fill the file system for a moment each time

    def write(self, buffers: Sequence[memoryview]) -> bool:
        """Store the buffers, or return False if there is no room for them."""
        sizes = struct.pack(f"{len(buffers)}Q", *(buffer.nbytes for buffer in buffers))
        size = len(sizes) + sum(buffer.nbytes for buffer in buffers)
        if size >= self._refused:
            return False
        try:
            if size > self._mapped:
                self._reserve(size + size // 8)
        except OSError:
            self._refused = size - size // 8
            return False
        memory = self._covering(size)
        memory.seek(0)
        for buffer in (memoryview(sizes), *buffers):
            memory.write(buffer)
        return True

    def read(self, count: int) -> list[bytearray]:
        header = struct.Struct(f"{count}Q")
        sizes = header.unpack_from(self._covering(header.size))
        buffers, start = [], header.size
        with memoryview(self._covering(start + sum(sizes))) as memory:
            for size in sizes:
                buffers.append(bytearray(memory[start : start + size]))
                start += size
        return buffers

    def close(self) -> None:
        if self._map is not None:
            self._map.close()
        self._file.close()

    @property
    def _mapped(self) -> int:
        return 0 if self._map is None else len(self._map)

    def _reserve(self, size: int) -> None:
        size += -size % _GRAIN
        descriptor = self._file.fileno()
        present = os.fstat(descriptor).st_size
        if size > present and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
        elif size > present:
            self._file.seek(present)
            while present < size:
                present += self._file.write(bytes(min(size - present, _GRAIN)))

    def _covering(self, size: int) -> mmap.mmap:
        """The map, renewed if either side has made the file longer."""
        if self._map is not None and len(self._map) < size:
            self._map.close()
            self._map = None
        if self._map is None:
            self._map = private(mmap.mmap(self._file.fileno(), 0))
        return self._map

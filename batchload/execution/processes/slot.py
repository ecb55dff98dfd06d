"""The shared memory of one worker, reused for every batch in both directions.

Only one side uses it at a time: the loader until it has sent a request, the worker until it has
replied. The reader copies everything out, so no batch ever points into it.
"""

from __future__ import annotations

import itertools
import mmap
import os
import pickle
from typing import IO, Any, Sequence

from batchload.execution.processes.descriptors import private, write_all


def send(connection: Any, value: Any) -> None:
    """`connection.send`, for a receiver that may have died.

    The error of that method holds a view of a `BytesIO`, and collecting both crashes Python 3.12.
    """
    connection.send_bytes(pickle.dumps(value))


class Slot:
    def __init__(self, file: IO[bytes], connection: Any) -> None:
        self._file, self._connection = file, connection
        self._map: mmap.mmap | None = None

    def send(self, buffers: Sequence[memoryview]) -> None:
        size, present = sum(buffer.nbytes for buffer in buffers), self._file.seek(0, os.SEEK_END)
        if size > present:
            write_all(self._file, bytes(size + size // 8 - present))
        memory = self._covering(size)
        memory.seek(0)
        for buffer in buffers:
            memory.write(buffer)
        send(self._connection, [buffer.nbytes for buffer in buffers])

    def receive(self) -> list[bytearray]:
        edges = [0, *itertools.accumulate(self._connection.recv())]
        with memoryview(self._covering(edges[-1])) as memory:
            return [bytearray(memory[start:stop]) for start, stop in zip(edges, edges[1:])]

    def close(self) -> None:
        if self._map is not None:
            self._map.close()

    def _covering(self, size: int) -> mmap.mmap:
        """The map, renewed if either side has made the file longer."""
        if self._map is None or len(self._map) < size:
            self.close()
            self._map = private(mmap.mmap(self._file.fileno(), 0))
        return self._map

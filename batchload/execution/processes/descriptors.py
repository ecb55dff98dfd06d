"""Files and pipes that belong to this process alone.

A forked child would otherwise hold them open. A worker would then never see its loader die, and
shared memory would outlive its use.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import weakref
from typing import IO, Any, TypeVar

from batchload.bridge import patches
from batchload.common.memory_files import memory_file

Closable = TypeVar("Closable")

_private: weakref.WeakSet[Any] = weakref.WeakSet()
_inherited = threading.local()


def private(resource: Closable) -> Closable:
    _private.add(resource)
    return resource


def nameless_file(in_memory: bool = True) -> IO[bytes]:
    file = memory_file() if in_memory else None
    return private(file or tempfile.TemporaryFile(buffering=0, prefix="batchload-"))


def write_all(file: IO[bytes], data: Any) -> None:
    rest = memoryview(data)
    try:
        while rest:  # an unbuffered file may take only a part at a time
            rest = rest[file.write(rest) :]
    except OSError as error:
        raise MemoryError(
            f"there is no room for the memory that workers share ({error}); free some memory, "
            "point TMPDIR to a larger disk, or pass thread_pool=True"
        ) from error


def fork_keeping(*kept: Any) -> int:
    _inherited.resources = kept
    try:
        return os.fork()
    finally:
        _inherited.resources = ()


def _close_in_child() -> None:
    kept = getattr(_inherited, "resources", ())
    for resource in list(_private):
        if not any(resource is each for each in kept):
            with contextlib.suppress(OSError, ValueError, BufferError):
                resource.close()
            _private.discard(resource)


patches.at_fork(after_in_child=_close_in_child)

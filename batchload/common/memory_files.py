"""Files that lie in memory, outside /dev/shm, which is small in containers."""

from __future__ import annotations

import ctypes
import sys
from typing import IO

_CLOSE_ON_EXEC = 1


def memory_file() -> IO[bytes] | None:
    """None where the system has no such files."""
    # Conda's Python has no `os.memfd_create`.
    create = getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None
    descriptor = create(b"batchload", _CLOSE_ON_EXEC) if create else -1
    return open(descriptor, "r+b", buffering=0) if descriptor >= 0 else None

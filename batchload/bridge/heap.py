"""Keep glibc's heap from filling up with freed batches.

MXNet asks for aligned memory, for which glibc wants a few bytes more than a freed batch of the same
size has. So the heap grows by dozens of batches before the holes join up and are used again.
Whenever it grows for a batch, the holes were of no use, and their pages go back to the system. A
heap that has stopped growing is left alone, and keeps the speed of reused memory.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Callable

SMALLEST_BYTES = 1 << 20  # holes of smaller batches add up to little
_LARGEST_BYTES = 32 << 20  # a larger block is mapped by itself, and leaves no hole
_REGION_BYTES = 1 << 18

_used_regions: set[int] = set()


def note_block(address: int, size: int) -> None:
    """For the memory of each new array."""
    if not SMALLEST_BYTES <= size < _LARGEST_BYTES:
        return
    regions = range(address // _REGION_BYTES, (address + size) // _REGION_BYTES)
    known = len(_used_regions)
    _used_regions.update(regions)
    if 2 * (len(_used_regions) - known) >= len(regions) and (trim := _malloc_trim()):
        trim(0)


@functools.lru_cache(maxsize=None)
def _malloc_trim() -> Callable[[int], int] | None:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    if trim is not None:
        trim.argtypes = (ctypes.c_size_t,)
    return trim

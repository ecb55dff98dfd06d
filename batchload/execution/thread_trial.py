"""Decide from the times of a plan's first batches whether threads would make it faster."""

from __future__ import annotations

import math

# Below this, handing a batch to a thread and fighting over the GIL costs what it saves.
HAND_OFF_SECONDS = 0.0008
# The first batches also compile, and dozens more can be slowed by faulting the heap in. So one
# quick batch proves the work cheap, while slow ones have to go on for a while.
_FEWEST_BATCHES, _FEWEST_SECONDS = 4, 0.05


class ThreadTrial:
    def __init__(self) -> None:
        self._count = self._largest = 0
        self._fastest = math.inf

    def do_threads_pay(self, seconds: float, samples: int) -> bool | None:
        """Whether threads pay, now that one more batch was timed; None if it is too early."""
        self._largest = max(self._largest, samples)
        if 2 * samples < self._largest:  # an epoch's short last batch says little of the others
            return None
        self._count += 1
        self._fastest = min(self._fastest, seconds)
        if self._count < _FEWEST_BATCHES:
            return None
        if self._fastest < HAND_OFF_SECONDS:
            return False
        return True if self._count * self._fastest >= _FEWEST_SECONDS else None

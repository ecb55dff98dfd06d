"""How far an epoch has come."""

from __future__ import annotations

import dataclasses
from typing import Any

from batchload.common.stored import stored


@stored
@dataclasses.dataclass
class Cursor:
    """All that it takes to go on with an epoch. Only a delivered batch moves it."""

    epoch: int = 0
    # Entries that all ranks together have delivered: samples, or the batches of a batch sampler.
    position: int = 0
    errors: int = 0
    # The rest is settled when the epoch starts.
    key: int | None = None
    carried: list[Any] | None = None  # what rolled over from the epoch before
    numpy_state: dict[str, Any] | None = None  # before an unseeded shuffle
    head: list[int] | None = None  # checksums of what a user's sampler gave first
    # By position, from this one on: a checksum of all that such a sampler gave before it.
    checksums: dict[int, int] | None = None
    history: dict[str, Any] | None = None  # of a user's sampler: see `History.summary`

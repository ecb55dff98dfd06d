"""The loader's arguments that say where and how its steps run."""

from __future__ import annotations

from typing import NamedTuple

from batchload.common.stored import stored


@stored
class Settings(NamedTuple):
    backend: str
    num_workers: int
    prefetch: int
    thread_pool: bool
    timeout: float
    start_method: str | None
    worker_memory: int | None
    is_seeded: bool
    skips: bool

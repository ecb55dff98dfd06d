"""What `batchload run` asks of every loader that a script makes."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any, Callable, Iterator


@dataclasses.dataclass
class ScriptOptions:
    seed: int | None = None
    cache: int | None = None
    explains: bool = False
    skips: bool = False
    loaders: int = 0  # made so far
    sharded: int = 0  # among those

    def next_loader(self, seed: Any, cache: Any, is_sharded: bool = False) -> tuple[int, Any, Any]:
        """Its number from 1, and its `seed` and `cache` where the script gives none."""
        # With one seed, two loaders, or one that is made anew for each epoch, would shuffle alike.
        if seed is None and self.seed is not None:
            # Ranks must agree on a shard's seed, though one may make more loaders of its own.
            seed = self.seed + (self.sharded if is_sharded else self.loaders)
        self.loaders += 1
        self.sharded += is_sharded
        return self.loaders, seed, self.cache if cache is None else cache


options = ScriptOptions()


def explained(batches: Iterator[Any], number: int, explain: Callable[[], Any]) -> Iterator[Any]:
    """Explain after the first batch, since only that shows what the user's code does."""
    for batch in batches:
        show(number, explain())
        yield batch
        break
    yield from batches


def show(number: int, explanation: object) -> None:
    print(f"\nbatchload: loader {number}\n{explanation}\n", file=sys.stderr)

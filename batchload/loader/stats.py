"""The counters that every loader keeps."""

from __future__ import annotations

import collections
import statistics
from typing import Sequence

import numpy as np

from batchload.common.stored import stored
from batchload.steps.batch import Timing

_RECENT_BATCHES = 4096
_EXPLAINED_BATCHES = 8


@stored
class Stats:
    """``loader.stats``: what loading has cost since the loader was made, or since `reset`.

    Reading or keeping them never waits for MXNet. All times are in seconds.

    Attributes
    ----------
    data_time : float
        How long the training loop waited for the last batch.
    total_data_time : float
        The same for all batches.
    batches, samples : int
        How many were delivered.
    stage_times : dict of str to float
        The time spent in each stage of the plan, on whichever thread or process.
    queue_depth : int
        How many further batches were ready when the last one was delivered.

    Examples
    --------
    >>> import batchload
    >>> loader = batchload.DataLoader(np.zeros((10, 3), np.float32), batch_size=4)
    >>> _ = list(loader)
    >>> loader.stats.batches, loader.stats.samples
    (3, 10)
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start counting from zero."""
        self.data_time = self.total_data_time = 0.0
        self.batches = self.samples = self.queue_depth = 0
        self.stage_times: dict[str, float] = {}
        self._loop_time = 0.0
        self._waits: collections.deque[float] = collections.deque(maxlen=_RECENT_BATCHES)
        self._recent: list[tuple[int, Sequence[Timing]]] = []  # samples and timings of batches

    @property
    def throughput(self) -> float:
        """Samples per second of the whole loop, training included."""
        return self.samples / self._loop_time if self._loop_time else 0.0

    @property
    def wait_share(self) -> float:
        """The share of the loop's time that went on waiting for batches."""
        return self.total_data_time / self._loop_time if self._loop_time else 0.0

    def wait_percentile(self, percent: float) -> float:
        """A percentile, from 0 to 100, of the waits for the last 4,096 batches."""
        if not 0 <= percent <= 100:
            raise ValueError(f"percent must be from 0 to 100, not {percent!r}")
        return self._percentiles([percent])[0]

    def as_dict(self) -> dict[str, float]:
        """Every figure under a flat name, for any logger."""
        names = "data_time total_data_time batches samples throughput wait_share queue_depth"
        figures = {name: getattr(self, name) for name in names.split()}
        figures.update(zip(("wait_p50", "wait_p95", "wait_p99"), self._percentiles([50, 95, 99])))
        stages = self.stage_times.copy()  # a logger's thread may call this while batches arrive
        figures.update((f"stage/{name}", seconds) for name, seconds in stages.items())
        return figures

    def __repr__(self) -> str:
        return (
            f"Stats({self.batches} batches, {self.samples} samples, "
            f"{self.throughput:,.0f} samples/s, {self.total_data_time:.3f} s waited)"
        )

    def _percentiles(self, percents: list[float]) -> list[float]:
        return np.percentile(list(self._waits) or [0.0], percents).tolist()


def record(
    stats: Stats, wait: float, lap: float, samples: int, ready: int, timings: Sequence[Timing]
) -> None:
    """Count a delivered batch."""
    stats.data_time = wait
    stats.total_data_time += wait
    stats.batches += 1
    stats.samples += samples
    stats.queue_depth = ready
    stats._loop_time += lap
    stats._waits.append(wait)
    stats._recent = [*stats._recent[1 - _EXPLAINED_BATCHES :], (samples, timings)]
    stage_times = stats.stage_times
    for stage, _, seconds, _ in timings:
        stage_times[stage] = stage_times.get(stage, 0.0) + seconds


def last_batch(stats: Stats) -> tuple[int, Sequence[Timing]]:
    """Its number of samples and its stages' times, for the progress bar and the profiler."""
    return stats._recent[-1] if stats._recent else (0, ())


def seconds_per_sample(stats: Stats) -> dict[str, float]:
    """For each stage, in the latest batches. The lower median leaves compiling out."""
    found = collections.defaultdict(list)
    for samples, timings in stats._recent:
        for stage, _, seconds, _ in timings:
            found[stage].append(seconds / samples)
    return {stage: statistics.median_low(times) for stage, times in found.items()}

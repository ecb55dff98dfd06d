"""Time several contenders in turn, so that a slow spell of the machine hits them all."""

from __future__ import annotations

import contextlib
import statistics
import time
from typing import Any, Callable, Iterable, Mapping, NamedTuple

import psutil

# Does one round of work, waits for its results, and returns the number of images.
Contender = Callable[[], int]


class Rate(NamedTuple):
    """Images per second over several rounds, and the CPU time of all processes for each image."""

    median: float
    low: float
    high: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.median:,.0f} ({self.low:,.0f} to {self.high:,.0f})"


def race(
    contenders: Mapping[str, Contender], rounds: int = 5, warm_up: bool = True
) -> dict[str, Rate]:
    laps: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for contender in contenders.values() if warm_up else ():
        contender()
    for _ in range(rounds):
        for name, contender in contenders.items():
            cpu = _cpu_seconds_of_children() + time.process_time()
            start = time.perf_counter()
            count = contender()
            seconds = time.perf_counter() - start
            cpu = time.process_time() + _cpu_seconds_of_children() - cpu
            laps[name].append((count / seconds, cpu / count))
    return {name: _summary(results) for name, results in laps.items()}


def epochs_of(loader: Iterable[Any], count: int = 1) -> Contender:
    """Whole epochs of a Gluon-style loader, with every batch waited for."""

    def run() -> int:
        return sum(wait_for(batch) for _ in range(count) for batch in loader)

    return run


def for_at_least(seconds: float, contender: Contender) -> Contender:
    """Repeat a contender, so that its round is long enough to time."""

    def run() -> int:
        deadline = time.perf_counter() + seconds
        count = contender()
        while time.perf_counter() < deadline:
            count += contender()
        return count

    return run


def wait_for(batch: Any) -> int:
    fields = batch if isinstance(batch, (list, tuple)) else [batch]
    for field in fields:
        field.wait_to_read()
    return len(fields[0])


def _summary(laps: list[tuple[float, float]]) -> Rate:
    rates, cpu = zip(*laps)
    return Rate(statistics.median(rates), min(rates), max(rates), statistics.mean(cpu))


def _cpu_seconds_of_children() -> float:
    """Finding them costs milliseconds, so read this process's own clock nearer to the work."""
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total

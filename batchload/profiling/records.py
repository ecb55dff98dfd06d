"""What a profiler remembers. All of it is bounded, however long the run."""

from __future__ import annotations

import array
import random
from typing import Any, Callable, Dict, NamedTuple, TypeVar

import numpy as np

DATA, COMPUTE = "data", "compute"
OUTSIDE = "(outside loops)"

_KEPT_TIMES = 2048
_MOST_NAMES = 500
_OVERFLOW = "(all others)"

# A generator of its own: profiling must not change what the program draws.
chance = random.Random(0)

_Value = TypeVar("_Value")


class StepTimes(NamedTuple):
    """``profiler.last``: the latest measured step of the innermost running loop.

    Attributes
    ----------
    loop : str
        The name that the loop was watched under.
    number : int
        The step's place in that loop, from 0, over all epochs.
    data_time : float
        Seconds waited for this step's batch.
    compute_time : float
        Seconds of the latest step that has ended: inside the loop's body, the one before.
    """

    loop: str
    number: int
    data_time: float
    compute_time: float


class Event(NamedTuple):
    """One bar of a timeline. `worker` is the thread or process of a loader's stage, or empty."""

    loop: str
    worker: str
    name: str
    start: float
    seconds: float


class Tally:
    """The calls of one action, of which some or all were timed."""

    def __init__(self) -> None:
        self.calls = self.measured = 0
        self._seconds = 0.0
        self._sample = array.array("d")

    def add(self, seconds: float | None) -> None:
        """Count a call, with its time if it was measured."""
        self.calls += 1
        if seconds is None:
            return
        self.measured += 1
        self._seconds += seconds
        if self.measured <= _KEPT_TIMES:
            self._sample.append(seconds)
        elif (place := int(chance.random() * self.measured)) < _KEPT_TIMES:
            self._sample[place] = seconds  # a uniform sample of the whole run

    @property
    def mean(self) -> float:
        return self._seconds / self.measured if self.measured else 0.0

    @property
    def total(self) -> float:
        return self.mean * self.calls

    def as_dict(self, whole: float) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "measured": self.measured,
            "mean": self.mean,
            "p95": float(np.percentile(self._sample.tolist() or [0.0], 95)),
            "total": self.total,
            "share": self.total / whole if whole else 0.0,
        }


class ByName(Dict[str, _Value]):
    """Makes its values on demand. Names such as f"step {i}" end up sharing one."""

    def __init__(self, make: Callable[[str], _Value]) -> None:
        self._make = make

    def __missing__(self, name: str) -> _Value:
        name = name if len(self) < _MOST_NAMES else _OVERFLOW
        return self.setdefault(name, self._make(name))


class Phase:
    """The start-up or the steady state of one loop."""

    def __init__(self) -> None:
        self.data, self.compute = Tally(), Tally()
        self.sections = ByName(lambda _: Tally())
        self.restarts = Tally()  # `iter`, `reset`, and the call that finds the end
        self.compiling = Tally()  # waits for kernels to compile, which are no part of `waited`
        self.nested = Tally()  # other watched loops, which are no part of `compute`

    @property
    def waited(self) -> float:
        return self.data.total + self.restarts.total

    @property
    def seconds(self) -> float:
        return self.waited + self.compute.total

    def as_dict(self) -> dict[str, Any]:
        whole = self.seconds + self.compiling.total + self.nested.total
        names = (DATA, "restarts", "compiling", COMPUTE, "nested")
        figures = {name: getattr(self, name).as_dict(whole) for name in names}
        sections = {name: tally.as_dict(whole) for name, tally in list(self.sections.items())}
        return {**figures, "sections": sections}


class Loop:
    """All epochs that were watched under one name. The first step of each is start-up."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.source = "other"  # or "batchload", "gluon" or "data_iter"
        self.start_up, self.steady = Phase(), Phase()
        self.stages = ByName(lambda _: Tally())
        self.has_workers = False
        self.backlog = 0.0  # the longest that a prefetcher's operators held up `waitall`
        self.latest_compute = 0.0
        self._chosen = 0

    @property
    def steps(self) -> int:
        return self.start_up.data.calls + self.steady.data.calls

    @property
    def waited(self) -> float:
        return self.start_up.waited + self.steady.waited

    @property
    def seconds(self) -> float:
        return self.start_up.seconds + self.steady.seconds

    @property
    def compiling(self) -> float:
        return self.start_up.compiling.total + self.steady.compiling.total

    @property
    def typical(self) -> Phase:
        """The steady state, if the loop got that far."""
        return self.steady if self.steady.compute.measured else self.start_up

    def measures_next(self, every: int) -> bool:
        """One steady step in each run of `every`, at random: workers deliver in a rhythm."""
        run, place = divmod(self.steady.data.calls, every)
        if run and not place:
            self._chosen = chance.randrange(every)
        return place == self._chosen

    def totals(self) -> dict[str, float]:
        totals = {DATA: self.waited, COMPUTE: self.seconds - self.waited}
        for phase in (self.start_up, self.steady):
            for name, tally in list(phase.sections.items()):
                totals[name] = totals.get(name, 0.0) + tally.total
        return totals

    def as_dict(self) -> dict[str, Any]:
        stages = list(self.stages.items())
        whole = sum(tally.total for _, tally in stages)
        return {
            "steps": self.steps,
            "totals": self.totals(),
            "steady": self.steady.as_dict(),
            "start_up": self.start_up.as_dict(),
            "stages": {name: tally.as_dict(whole) for name, tally in stages},
        }

"""Cut a thread's time into waits for data and steps of compute.

Each moment is charged to one epoch only, the one whose boundary came last, so that nested and
zipped loops add up to the time that passed.
"""

from __future__ import annotations

import collections
import contextlib
import threading
from time import perf_counter
from typing import Any, Iterator, NamedTuple

from batchload.bridge import engine, profiler
from batchload.kernels.compiling import seconds_compiling
from batchload.loader.stats import Stats, last_batch
from batchload.profiling.records import (
    COMPUTE,
    DATA,
    OUTSIDE,
    ByName,
    Event,
    Loop,
    Phase,
    StepTimes,
)

_KEPT_EVENTS = 50_000


class _Lap(NamedTuple):
    """The time between two boundaries of an epoch."""

    start: float
    wall: float
    own: float  # the seconds that were charged to this epoch, and not to a nested one


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.running: list[EpochTimer] = []  # the last is being charged
        self.is_fetching = False


class Recorder:
    def __init__(self, every: int, wait_for: Any) -> None:
        self.every = every
        self.wait_for = wait_for
        self.loops = ByName(Loop)
        self.events: collections.deque[Event] = collections.deque(maxlen=_KEPT_EVENTS)
        self.last: StepTimes | None = None
        self.saw_mx_profiler = False
        self.thread = _PerThread()

    def synchronise(self) -> None:
        self.saw_mx_profiler |= profiler.is_running
        engine.wait_for_compute(self.wait_for)

    def used_loops(self) -> list[Loop]:
        return [loop for loop in list(self.loops.values()) if loop.steps or loop.steady.sections]

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        timer = self.thread.running[-1] if self.thread.running else None
        loop = timer.loop if timer else self.loops[OUTSIDE]
        tally = (timer.phase if timer else loop.steady).sections[name]
        if timer and not timer.is_measured and tally.measured:
            tally.add(None)
            yield
            return
        self.synchronise()
        start = perf_counter()
        try:
            yield
        finally:
            self.synchronise()
            seconds = perf_counter() - start
            tally.add(seconds)
            self.events.append(Event(loop.name, "", name, start, seconds))


class EpochTimer:
    """Call `asking` and `received` around each fetch, and `finish`; then it can begin again."""

    def __init__(self, recorder: Recorder, name: str, stats: Stats | None = None) -> None:
        self.loop = recorder.loops[name]
        self.phase: Phase = self.loop.start_up
        self.is_measured = True
        self._recorder = recorder
        self._stats = stats
        self._running: list[EpochTimer] | None = None  # of its thread, while it is among them
        self._is_computing = False
        self._step: StepTimes | None = None
        self._began = self._resumed = self._own = 0.0
        self._compiled_before = 0.0

    def asking(self) -> None:
        """End the step under way, and start the wait for a batch."""
        recorder, loop = self._recorder, self.loop
        if self._running is None:
            recorder.synchronise()
            self.phase, self.is_measured = loop.start_up, True
            self._running = recorder.thread.running
        else:
            is_measured = loop.measures_next(recorder.every)
            self._end_step(synchronises=is_measured or self.is_measured)
            self.phase, self.is_measured = loop.steady, is_measured
        self._lap()
        self._compiled_before = seconds_compiling()

    def received(self, batch: Any) -> None:
        """End the wait, once the batch has been computed, and start a step."""
        recorder, loop = self._recorder, self.loop
        if self.is_measured:
            engine.wait_for_batch(batch)
        if self.phase is loop.start_up:
            start = perf_counter()
            recorder.synchronise()
            self._note_backlog(perf_counter() - start)
        start, wall, seconds = self._lap()
        seconds = self._without_compiling(seconds)
        self._is_computing = True
        if self.is_measured:
            recorder.last = self._step = StepTimes(
                loop.name, loop.steps, seconds, loop.latest_compute
            )
            recorder.events.append(Event(loop.name, "", DATA, start, wall))
        self.phase.data.add(seconds if self.is_measured else None)
        if self._stats is not None:
            self._note_stages(self._stats)

    def finish(self) -> None:
        """End the epoch. A wait that brought no batch counts towards the restart."""
        if self._running is None:
            return
        try:
            if self._is_computing:
                self._end_step(synchronises=True)
            else:
                self._end_restart()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """End the epoch, and leave out the time since its last boundary."""
        running = self._running
        if running is None:
            return
        self._lap()
        running.remove(self)
        self._running, self._is_computing = None, False
        if running:
            running[-1]._resumed = self._resumed
            self._recorder.last = running[-1]._step or self._recorder.last

    def _end_step(self, synchronises: bool) -> None:
        try:
            if synchronises:
                self._recorder.synchronise()
        finally:  # a step counts even if one of its operators failed
            self._note_step()

    def _note_step(self) -> None:
        recorder, loop = self._recorder, self.loop
        start, wall, seconds = self._lap()
        self._is_computing = False
        self.phase.compute.add(seconds if self.is_measured else None)
        if wall > seconds:
            self.phase.nested.add(wall - seconds)
        if self.is_measured and self._step is not None:
            loop.latest_compute = seconds
            recorder.last = self._step = self._step._replace(compute_time=seconds)
            recorder.events.append(Event(loop.name, "", COMPUTE, start, wall))

    def _end_restart(self) -> None:
        seconds = self._without_compiling(self._lap().own)
        self._recorder.synchronise()
        if self.is_measured:  # otherwise the queued operators are those of unmeasured steps
            queued = self._lap().own
            seconds += queued
            self._note_backlog(queued)
        self.loop.start_up.restarts.add(seconds)

    def _without_compiling(self, wait: float) -> float:
        """Count apart what a wait spent on compiling, which a later run will not repeat."""
        compiling = min(seconds_compiling() - self._compiled_before, wait)
        if compiling <= 0:
            return wait
        self.phase.compiling.add(compiling)
        return wait - compiling

    def _note_backlog(self, seconds: float) -> None:
        """The loop had nothing queued, so whatever the engine still held was a prefetcher's."""
        if self._recorder.wait_for is None:
            self.loop.backlog = max(self.loop.backlog, seconds)

    def _lap(self) -> _Lap:
        """End the current lap, and charge the time from now on to this epoch."""
        running, now = self._running, perf_counter()
        assert running is not None
        if running:
            running[-1]._own += now - running[-1]._resumed
        if self in running:
            running.remove(self)
        running.append(self)
        lap = _Lap(self._began, now - self._began, self._own)
        self._began, self._resumed, self._own = now, now, 0.0
        return lap

    def _note_stages(self, stats: Stats) -> None:
        loop, caller = self.loop, threading.current_thread().name
        _, timings = last_batch(stats)
        for stage, start, seconds, lane in timings:
            loop.stages[stage].add(seconds)
            loop.has_workers |= lane != caller
            self._recorder.events.append(Event(loop.name, lane, stage, start, seconds))

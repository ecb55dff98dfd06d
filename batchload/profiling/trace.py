"""Events in the Trace Event format, which Perfetto and Chrome open."""

from __future__ import annotations

from typing import Any, Sequence

from batchload.profiling.records import Event


def trace_of(events: Sequence[Event]) -> dict[str, Any]:
    """Each loop is a process, with one thread for its steps and one for each worker."""
    origin = min((event.start for event in events), default=0.0)
    loops: dict[str, int] = {}
    lanes: dict[tuple[str, str], int] = {}
    bars = [
        {
            "ph": "X",
            "name": event.name,
            "cat": "stage" if event.worker else "step",
            "pid": loops.setdefault(event.loop, len(loops) + 1),
            "tid": lanes.setdefault((event.loop, event.worker), len(lanes) + 1),
            "ts": (event.start - origin) * 1e6,
            "dur": event.seconds * 1e6,
        }
        for event in sorted(events, key=lambda event: (event.start, -event.seconds))
    ]
    names = [_label("process_name", pid, 0, loop) for loop, pid in loops.items()]
    names += [
        _label("thread_name", loops[loop], tid, worker or "steps")
        for (loop, worker), tid in lanes.items()
    ]
    return {"traceEvents": names + bars, "displayTimeUnit": "ms"}


def _label(kind: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}

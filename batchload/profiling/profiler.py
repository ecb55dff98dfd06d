"""The public `Profiler`."""

from __future__ import annotations

import json
import os
import pathlib
from typing import Any, ContextManager, Iterable

from batchload.bridge.engine import arrays_of
from batchload.common.arguments import Arguments
from batchload.profiling import advice, estimator, report, timeline, trace, watching
from batchload.profiling.recorder import Recorder
from batchload.profiling.records import COMPUTE, DATA, StepTimes


class Profiler:
    """Shows how much of each training step is a wait for data, and how much is compute.

    MXNet runs operators in the background, so a plain timer blames whichever call blocks next.
    The profiler waits for them at each boundary: for the batch when it arrives, and for the
    step's operators before it asks for the next one. All times are in seconds.

    Parameters
    ----------
    every : int
        Measure one step in this many, and leave the others to run without waiting.
    wait_for : Block, Parameter, Module, NDArray, or a list or dict of them, optional
        End a step when the operators that read or write these have finished. By default it ends
        with ``waitall``, which also waits for any operators that a prefetcher has queued.

    Notes
    -----
    The report's "start-up" is the first step of each epoch, and "steady state" is the rest. A job
    is bound by data if it waits for half of the steady state, and partly bound from a tenth.
    Workers that take cores from the network show as slower compute. Memory is bounded: percentiles
    come from a sample of 2,048 calls, and names after the 500th are pooled.

    Examples
    --------
    >>> import time
    >>> profiler = Profiler()
    >>> for batch in profiler.watch(range(3), "train"):
    ...     with profiler.section("forward"):
    ...         time.sleep(0.01)
    >>> list(profiler.totals()), profiler.totals()["forward"] >= 0.03
    (['data', 'compute', 'forward'], True)
    """

    def __init__(self, *, every: int = 1, wait_for: Any = None) -> None:
        arrays_of(wait_for)  # so that a wrong one fails here
        self._recorder = Recorder(Arguments(self).whole("every", every, 1), wait_for)

    @property
    def last(self) -> StepTimes | None:
        """The latest measured step, with its ``data_time``; None before the first batch."""
        return self._recorder.last

    def watch(self, batches: Iterable[Any], name: str = "train") -> Any:
        """Return a wrapper of `batches` that times every loop over it.

        Parameters
        ----------
        batches : iterable
            A loader, an ``mx.io.DataIter``, or anything else. The wrapper has its length and its
            attributes, so ``Module.fit`` and the estimator accept it too.
        name : str
            Loops of one name are added up, and others are reported apart.
        """
        if not any(hasattr(type(batches), method) for method in ("__iter__", "__getitem__")):
            raise TypeError(f"watch needs a loader or an iterable, not {type(batches).__name__}")
        is_iterator = hasattr(type(batches), "__next__")
        wrapper = watching.WatchedIterator if is_iterator else watching.Watched
        return wrapper(batches, self._recorder, _checked(name))

    def section(self, name: str) -> ContextManager[None]:
        """Time a ``with`` block, and the operators that it queues, as a part of compute."""
        if _checked(name) in (DATA, COMPUTE):
            raise ValueError(f"the profiler measures {name!r} itself; give the section a new name")
        return self._recorder.section(name)

    def handler(self, name: str = "train", validation_name: str = "validation") -> Any:
        """Return an event handler for ``Estimator.fit``, which times its validation too."""
        return estimator.make_handler(self._recorder, _checked(name), _checked(validation_name))

    def totals(self, loop: str | None = None) -> dict[str, float]:
        """Map "data", "compute" and each section to seconds, for one loop or for all.

        Start-up is included, and sections are a part of compute. With `every`, the measured steps
        are scaled up to all steps. Waiting for batchload's kernels to compile is left out.
        """
        loops = self._recorder.loops
        if loop is not None and loop not in loops:
            raise ValueError(f"no loop was watched as {loop!r}; the names are {list(loops)}")
        totals = {DATA: 0.0, COMPUTE: 0.0}
        for name in list(loops) if loop is None else [loop]:
            for action, seconds in loops[name].totals().items():
                totals[action] = totals.get(action, 0.0) + seconds
        return totals

    def report(self) -> str:
        """Return a table for each loop, followed by what the figures mean and what to try.

        The result is text. As the value of a notebook's cell, it displays as tables.
        """
        return report.render(self._recorder)

    def as_dict(self) -> dict[str, Any]:
        """Return all that the report shows, as numbers, text, lists and dicts."""
        return {
            "every": self._recorder.every,
            "totals": self.totals(),
            "loops": {loop.name: loop.as_dict() for loop in self._recorder.used_loops()},
            "conclusions": advice.conclusions(self._recorder),
        }

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Write `as_dict` to a JSON file."""
        pathlib.Path(path).write_text(json.dumps(self.as_dict(), indent=2), encoding="ascii")

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the last 50,000 events for Perfetto or Chrome, with a lane for each worker."""
        content = trace.trace_of(list(self._recorder.events))
        pathlib.Path(path).write_text(json.dumps(content), encoding="ascii")

    def plot(self, path: str | os.PathLike[str] | None = None, *, steps: int = 20) -> Any:
        """Return a Matplotlib figure of the last `steps` steps, and save it if given a path."""
        figure = timeline.draw(
            list(self._recorder.events), Arguments(self).whole("steps", steps, 1)
        )
        if path is not None:
            figure.savefig(path)
        return figure


def _checked(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name of a loop or section must be text, not {type(name).__name__}")
    return name

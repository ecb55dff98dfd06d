"""The step that runs per-sample transforms batched, wherever that is known to give the same."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple, Sequence

import numpy as np

from batchload import trees
from batchload.bridge import arrays, gluon_blocks
from batchload.columns import Items
from batchload.naming import location_of, name_of
from batchload.planning import stock
from batchload.planning.tracing.replay import ReplayStep
from batchload.planning.tracing.specs import spec_of
from batchload.planning.tracing.trace import TO_BATCH, Trace
from batchload.planning.tracing.tracer import trace_calls
from batchload.steps import Batch, Line, Step, run_step
from batchload.transforms.base import Transform
from batchload.user_steps import SampleCall, SampleStep

_MOST_VERSIONS = 8
_TOLERANCE = 1e-6

# The check runs the user's Blocks, and a hybridized one crashes if two threads call it first.
_tracing = threading.RLock()


class Version(NamedTuple):
    """What to do with batches of one description, while nothing that the code read has changed."""

    structure: Any
    trace: Trace
    count: int  # type: ignore[assignment]  # how many of the calls run batched
    reason: str  # why the next one does not
    steps: list[Step]


class VectorisedStep(Step):
    """With `is_required`, a call that has to run per sample is an error."""

    def __init__(self, as_written: Sequence[SampleStep], is_required: bool) -> None:
        self.delivers = False
        self._as_written = as_written
        self._calls = [step.calls[0] for step in as_written]
        self._is_required = is_required
        self._versions: list[Version] = []
        self.place = as_written[0].place
        self.label = " + ".join(step.label for step in as_written)

    def run(self, batch: Batch) -> None:
        version = self.version_for(batch)
        if self._is_required and version.count < len(self._calls):
            raise_unbatched(self._lines(version))
        for step in version.steps:
            if len(batch):
                run_step(step, batch)

    def version_for(self, batch: Batch) -> Version:
        data = trees.opened(batch.data)
        structure, fields = _structure(data), trees.fields(data)
        for version in self._versions:
            if (
                version.structure == structure
                and all(
                    spec_of(fields[key], self._is_required) == spec
                    for key, spec in version.trace.specs.items()
                )
                and all(guard() for guard in version.trace.guards)
            ):
                return version
        with _tracing:
            version = self._specialise(batch, data, structure)
            self._versions = [version, *self._versions[: _MOST_VERSIONS - 1]]
        return version

    def lines(self) -> list[Line]:
        if self._versions:
            return self._lines(self._versions[0])
        return [_batched_line(call, "if its samples turn out to allow it") for call in self._calls]

    def fallbacks(self) -> Sequence[Step]:
        return self._as_written

    def _specialise(self, batch: Batch, data: trees.Tree, structure: Any) -> Version:
        trace, count, outputs = trace_calls(self._calls, data, self._is_required)
        reason = str(trace.refusal or "")
        if count and trace.needs_check and not trace.has_drawn:
            if not _agree(self._calls[:count], ReplayStep(outputs, delivers=False), batch):
                count, reason = 0, f"gave other values batched than per sample; {TO_BATCH}"
        is_whole = count == len(self._calls)
        steps: list[Step] = [ReplayStep(outputs, self.delivers and is_whole)] if count else []
        steps += self._as_written[count : count + 1]
        if self._as_written[count + 1 :]:
            steps.append(rest := VectorisedStep(self._as_written[count + 1 :], self._is_required))
            rest.delivers = self.delivers
        return Version(structure, trace, count, reason, steps)

    def _lines(self, version: Version) -> list[Line]:
        lines = [_batched_line(call) for call in self._calls[: version.count]]
        if version.count < len(self._calls):
            lines += SampleStep(
                [self._calls[version.count]._replace(reason=version.reason)]
            ).lines()
        if version.count + 1 < len(self._calls):
            lines += version.steps[-1].lines()
        return lines


def raise_unbatched(lines: Sequence[Line]) -> None:
    problems = [f"{line.step} ({line.note})" for line in lines if not line.is_batched]
    if problems:
        raise ValueError(
            'vectorize="require", but this would run per sample: ' + "; ".join(problems)
        )


def _batched_line(call: SampleCall, condition: str = "") -> Line:
    function = call.function
    if isinstance(function, Transform) or gluon_blocks.is_block(function):
        transform: Any = stock.equivalent(function) or function
        runs, note = "fused kernel", transform._remark()
    else:
        runs, note = "traced, batched", location_of(function)
    return Line(name_of(function), runs, "; ".join(filter(None, (note, condition))))


def _structure(data: trees.Tree) -> Any:
    if isinstance(data, Items):
        return any(issubclass(cls, tuple) for cls in set(map(type, data.values)))
    return (
        (dict, *data)
        if isinstance(data, dict)
        else (len(data),)
        if isinstance(data, tuple)
        else False
    )


def _agree(calls: Sequence[SampleCall], replay: Step, batch: Batch) -> bool:
    """A last safeguard, not the proof: both ways on two real samples."""
    rows = sorted({0, len(batch) - 1})
    try:
        expected = batch.select(rows).samples()
        for call in calls:
            expected = [call.apply(sample) for sample in expected]
        replay.run(trial := batch.select(rows))
        pairs = zip(trees.leaves(tuple(expected)), trees.leaves(tuple(trial.samples())))
        return all(_same(first, second) for first, second in pairs)
    except Exception:
        return False


def _same(expected: Any, actual: Any) -> bool:
    if expected is actual or not hasattr(expected, "dtype"):
        return True if expected is actual else type(expected) is type(actual) and expected == actual
    first, second = (
        np.asarray(arrays.view(x) if arrays.is_mxnet(x) else x) for x in (expected, actual)
    )
    if (first.shape, first.dtype) != (second.shape, second.dtype) or arrays.is_mxnet(
        expected
    ) != arrays.is_mxnet(actual):
        return False
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * float(scale), equal_nan=True)

"""Decide which steps load a batch of a dataset."""

from __future__ import annotations

import itertools
from typing import Any, Callable

from batchload import trees
from batchload.bridge.arrays import Kind
from batchload.planning import screening
from batchload.planning.unwrap import Pipeline, Stage, unwrap
from batchload.planning.vectorised import VectorisedStep, raise_unbatched
from batchload.sampling.task import Task
from batchload.sources.base import IndexSource
from batchload.steps import Batch, Code, Deliver, Line, Step, run_steps
from batchload.transforms.assembly import assemble
from batchload.transforms.base import Transform, runs_as_defined
from batchload.transforms.fused import Use
from batchload.user_steps import BatchifyStep, Passing, SampleCall, SampleStep

_PROBED_SAMPLES = 4
_AS_WRITTEN = "vectorize=False"


class Plan:
    """The steps for a batch: those that may run `ahead` of the training loop, and the `rest`."""

    def __init__(self, steps: list[Step], parts: list[Any]) -> None:
        self.steps = steps
        self.ahead = list(itertools.takewhile(lambda step: step.code is not Code.PER_BATCH, steps))
        self.rest = steps[len(self.ahead) :]
        self.is_slow = getattr(steps[0], "is_slow", False)
        self._parts = parts

    def lines(self) -> list[Line]:
        return [line for step in self.steps for line in step.lines()]

    def is_made_of(self, parts: list[Any]) -> bool:
        return len(parts) == len(self._parts) and all(
            new is old or (type(new) in (str, int) and new == old)
            for new, old in zip(parts, self._parts)
        )


def plan_for(
    dataset: Any,
    batchify: Callable[..., Any] | None,
    vectorize: Any,
    cache: int | None,
    previous: Plan | None,
) -> Plan:
    """The plan for the dataset as it is now, which is `previous` if nothing has changed."""
    pipeline = unwrap(dataset, splits_composes=vectorize is not False)
    parts = [*pipeline.parts, batchify]
    if previous is not None and previous.is_made_of(parts):
        return previous
    plan = Plan(_Planner(pipeline, dataset, vectorize).steps_with(batchify), parts)
    if vectorize == "require":
        raise_unbatched(plan.lines())
    return plan


class _Planner:
    def __init__(self, pipeline: Pipeline, dataset: Any, vectorize: Any) -> None:
        self._pipeline = pipeline
        self._vectorize = vectorize
        self._steps: list[Step] = []
        # A few real samples, carried along for as long as no code of the user's is in the way.
        self._probe: Batch | None = None
        if not isinstance(pipeline.source, IndexSource):
            first = range(min(len(dataset), _PROBED_SAMPLES))
            self._probe = Batch(Task(first, first, key=0), skips=True) if first else None
        self._unprobed: list[Step] = []
        self._add(pipeline.source)

    def steps_with(self, batchify: Callable[..., Any] | None) -> list[Step]:
        stages = self._pipeline.stages
        per_sample = [at + 1 for at, stage in enumerate(stages) if not isinstance(stage, Use)]
        collated = max(per_sample, default=0) if batchify is not None else len(stages)
        self._add_stages(stages[:collated], is_last=batchify is None)
        if batchify is not None:
            is_last = collated == len(stages)
            self._add(_batchify_step(batchify, is_last))
            if is_last and isinstance(self._steps[-1], BatchifyStep):
                return self._steps
            self._add_stages(stages[collated:], is_last=True)
        return [*self._steps, Deliver()]

    def _add_stages(self, stages: list[Stage], is_last: bool) -> None:
        stages = [self._own_transform(stage) for stage in stages]
        groups = [(cls, list(group)) for cls, group in itertools.groupby(stages, type)]
        for number, (cls, group) in enumerate(groups, 1):
            if cls is SampleCall:
                self._add_calls(group, is_last and number == len(groups))  # type: ignore[arg-type]
            else:
                for step in assemble(group) if cls is Use else group:  # type: ignore[arg-type]
                    self._add(step)

    def _own_transform(self, stage: Stage) -> Stage:
        """The user's `Transform` takes batches by its very definition."""
        if (
            isinstance(stage, SampleCall)
            and self._vectorize is not False
            and stage.passing is Passing.FIRST
            and runs_as_defined(stage.function, Transform)
            and not hasattr(stage.function, "_join")
        ):
            return Use(stage.function, stage.place, keeps_kind=True)
        return stage

    def _add_calls(self, calls: list[SampleCall], is_last: bool) -> None:
        opaque: list[SampleCall] = []
        while calls:
            count, reason = self._batchable(calls, is_after_opaque=bool(opaque))
            if count:
                if opaque:
                    self._add(SampleStep(opaque, snapshots=True))
                step, opaque = self._vectorised(calls[:count]), []
                step.delivers = is_last and count == len(calls)
                self._add(step)
                if self._probed(up_to_last=True):
                    step.version_for(self._probe)  # type: ignore[arg-type]
            if count < len(calls):
                opaque.append(calls[count]._replace(reason=reason))
            calls = calls[count + 1 :]
        if opaque:
            self._add(SampleStep(opaque))

    def _batchable(self, calls: list[SampleCall], is_after_opaque: bool) -> tuple[int, str]:
        """How many of the calls can run batched, and why the next one cannot."""
        if self._vectorize is False:
            return 0, calls[0].reason or _AS_WRITTEN
        if not is_after_opaque and self._probed():
            version = self._vectorised(calls).version_for(self._probe)  # type: ignore[arg-type]
            return version.count, version.reason
        for count, call in enumerate(calls):
            if reason := screening.objection(call):
                return count, reason
        return len(calls), ""

    def _vectorised(self, calls: list[SampleCall]) -> VectorisedStep:
        return VectorisedStep([SampleStep([call]) for call in calls], self._vectorize == "require")

    def _add(self, step: Step) -> None:
        if step.code is Code.PER_SAMPLE and self._probed():
            columns = trees.leaves(trees.opened(self._probe.data))  # type: ignore[union-attr]
            step.gets_mxnet = any(column.kind is not Kind.NUMPY for column in columns)
        if step.code is not Code.OURS:
            self._probe = None
        self._steps.append(step)
        self._unprobed.append(step)

    def _probed(self, up_to_last: bool = False) -> bool:
        """Bring the probe up to date, if there is one. It is run only where it is needed."""
        count = len(self._unprobed) - up_to_last
        steps, self._unprobed = self._unprobed[:count], self._unprobed[count:]
        if self._probe is not None:
            try:
                self._probe = run_steps(steps, self._probe) or None
            except Exception:  # a bad sample is reported when its batch is loaded
                self._probe = None
        return self._probe is not None


def _batchify_step(function: Callable[..., Any], is_last: bool) -> Step:
    return BatchifyStep(function, place=-2, is_last=is_last)

"""Decide which steps load a batch of a dataset."""

from __future__ import annotations

import contextlib
import itertools
import operator
import warnings
from typing import Any, Callable

from batchload.bridge.arrays import ArrayLibrary
from batchload.capture import stock
from batchload.capture.deferred.fused import Kernels
from batchload.capture.deferred.step import Compute, DeferredStep, InLoader, can_defer
from batchload.capture.tracer import Tracer
from batchload.planning import files, following, ordering, screening
from batchload.planning.indexing import Indexing, indexing_of, seeding_stream
from batchload.planning.layers import Batched, layers
from batchload.planning.unwrap import Stage, unwrap
from batchload.sampling.task import Task
from batchload.sources.base import IndexSource, Source
from batchload.sources.native import NativePlan
from batchload.sources.photo_column import Decode
from batchload.sources.photos import PhotoSource
from batchload.steps import trees
from batchload.steps.assembly import is_fusable, step_for
from batchload.steps.attached import Attached
from batchload.steps.base import Deliver, ExplainRow, Runs, Step, run_steps
from batchload.steps.batch import Batch
from batchload.steps.batchify import BatchifyStep
from batchload.steps.graph_step import GraphStep, raise_per_sample, users_transform
from batchload.steps.guards import Guards, watch
from batchload.steps.user_code import Passing, SampleCall, SampleStep
from batchload.transforms import Resize
from batchload.transforms.compose import is_per_sample_safe
from batchload.transforms.views import Nesting

_PROBED_SAMPLES = 4
_AS_WRITTEN = "vectorize=False"


class Plan:
    """The steps for a batch: those that may run `ahead` of the training loop, and the `rest`."""

    def __init__(
        self, source: Source, steps: list[Step], guards: Guards, given: tuple[Any, ...]
    ) -> None:
        self.source = source
        self.ahead = list(itertools.takewhile(lambda step: step.runs is not Runs.IN_CALLER, steps))
        self.rest = steps[len(self.ahead) :]
        self.native = _native(source, steps)
        self._guards, self._given = guards, given

    def is_for(self, *given: Any) -> bool:
        return all(map(operator.is_, given, self._given)) and self._guards.hold()

    def lines(self) -> list[ExplainRow]:
        return [line for step in self.ahead + self.rest for line in step.lines()]


def plan_for(
    dataset: Any,
    batchify_fn: Callable[..., Any] | None,
    vectorize: Any,
    cache: int | None,
    previous: Plan | None = None,
    seek_index: int = 0,
) -> Plan:
    """The plan for the dataset as it is now. It is `previous` for as long as that holds."""
    if previous and previous.is_for(dataset, batchify_fn):
        return previous
    splits, guards = vectorize is not False, Guards()
    source, stages, parts = unwrap(dataset, splits)
    following.warn_of_fields_left_behind(stages)
    guards.same_parts(parts, lambda: unwrap(dataset, splits).parts)
    for _, layer in layers(dataset):
        if isinstance(layer, Batched):
            watch(layer.function, guards)
    for stage in stages:
        if isinstance(stage, SampleCall) and isinstance(stage.function, Nesting):
            watch(stage.function, guards)  # since a converted copy runs in its place
    if isinstance(source, PhotoSource):
        source.keep_seek_index(seek_index)
    if cache and isinstance(source, PhotoSource):
        front = _cacheable_front(stages, batchify_fn) if splits else None
        source.cache(cache, front)
        if front is not None:
            watch(stages.pop(0)[0], guards)  # type: ignore[index]
    guards.attribute(source, "is_current")
    probe = _Probe(0 if isinstance(source, IndexSource) else len(dataset))
    steps = None
    if splits and isinstance(source, IndexSource) and isinstance(stages[0], SampleCall):
        found = indexing_of(dataset)
        if isinstance(found, str):
            stages[0] = stages[0]._replace(reason=found or stages[0].reason)
        elif steps := _all_traced(found, stages, len(dataset), batchify_fn, vectorize):
            source, guards = found.source, Guards([guards, found.guards])
        else:
            stages[0] = stages[0]._replace(stream=seeding_stream(stages))
    # A source of photos spends both budgets itself.
    budgets = (None, 0) if isinstance(source, PhotoSource) else (cache, seek_index)
    kernels = InLoader(Kernels(len(dataset) if hasattr(dataset, "__len__") else 0, *budgets))
    steps = steps or _Planner(source, probe, vectorize, kernels).steps(stages, batchify_fn)
    if budgets[0] and not (can_defer() and any(isinstance(step, Compute) for step in steps)):
        warnings.warn(
            f"cache= has no effect on {source.name}: it keeps only images that batchload decodes, "
            "those of image datasets and, in deferred code, of mx.image.imread and imdecode. "
            "Nothing is deferred in NumPy mode or with vectorize=False. Leave cache= out",
            stacklevel=4,
        )
    plan = Plan(source, steps, guards, (dataset, batchify_fn))
    if vectorize == "require":
        raise_per_sample(plan.lines())
    return plan


def _all_traced(
    found: Indexing, stages: list[Stage], length: int, batchify_fn: Any, vectorize: Any
) -> list[Step] | None:
    """Not if any call stays per sample: it may change the dataset, and shares its seeds."""
    planner = _Planner(found.source, _Probe(length), vectorize, InLoader())
    steps = planner.steps([found.call, *stages[1:]], batchify_fn)
    in_worker = (step for step in steps if step.runs is Runs.IN_WORKER)
    return steps if all(isinstance(step, BatchifyStep) for step in in_worker) else None


def _native(source: Source, steps: list[Step]) -> NativePlan | None:
    """For arrays that pass through one graph at most."""
    if len(steps) > 3 or not source.direct_fields() or not isinstance(steps[-1], Deliver):
        return None
    if isinstance(step := steps[1], GraphStep) and step.is_fused:
        return NativePlan(source, step)
    return NativePlan(source, None) if isinstance(step, Deliver) else None


class _Probe:
    """A few real samples, for as long as no code of the user's is in the way of reading them."""

    def __init__(self, length: int) -> None:
        first = range(min(length, _PROBED_SAMPLES))
        self._batch = Batch(Task(first, first, key=0), skips=True) if first else None
        self._pending: list[Step] = []

    def follow(self, step: Step) -> None:
        self._pending.append(step)
        if step.runs is not Runs.ANYWHERE or users_transform(step):
            self._batch = None

    def batch(self) -> Batch | None:
        """The samples after the steps so far, which run only now that someone asks."""
        steps, self._pending = self._pending, []
        if self._batch is not None:
            try:
                self._batch = run_steps(steps, self._batch) or None
            except Exception:  # a bad sample is reported when its batch is loaded
                self._batch = None
        return self._batch


class _Planner:
    def __init__(self, source: Source, probe: _Probe, vectorize: Any, kernels: InLoader) -> None:
        self._probe = probe
        self._kernels = kernels
        self._vectorize = vectorize
        self._steps: list[Step] = []
        self._owes_decoding = False
        self._add(source)
        self._owes_decoding = isinstance(source, PhotoSource)

    def steps(self, stages: list[Stage], batchify_fn: Callable[..., Any] | None) -> list[Step]:
        if batchify_fn is not None:
            collated = _before_batchify(stages)
            self._add_stages(stages[:collated], is_last=False)
            stages = stages[collated:]
            self._add(BatchifyStep(batchify_fn, is_last=not stages))
            if not stages:
                return self._steps
        self._add_stages(stages, is_last=True)
        self._add(Deliver())
        return self._steps

    def _add_stages(self, stages: list[Stage], is_last: bool) -> None:
        runs = itertools.groupby(map(self._own_transform, stages), _may_share_a_graph)
        groups: list[tuple[bool, list[Any]]] = [(shares, list(group)) for shares, group in runs]
        for shares, group in groups:
            delivers = is_last and group is groups[-1][1]
            if shares:
                self._add_graphs(group, delivers)
                continue
            for stage in group:
                is_attached = isinstance(stage, Attached)
                self._add(
                    step_for(stage, delivers and stage is group[-1]) if is_attached else stage
                )

    def _own_transform(self, stage: Stage) -> Stage:
        if (
            isinstance(stage, SampleCall)
            and self._vectorize is not False
            and stage.passing is Passing.FIRST
        ):
            function = stage.function
            if isinstance(function, Nesting):
                function = stock.batched(function)
            if is_per_sample_safe(function) and not is_fusable(function):
                return Attached(function, stage.stream, keeps_library=True)
        return stage

    def _add_graphs(self, stages: list[Attached | SampleCall], delivers: bool) -> None:
        """A graph for each run of stages that allows one, and the other calls per sample."""
        opaque: list[SampleCall] = []
        is_ordered = self._vectorize is False
        while stages:
            step, count, reason = self._front(stages, None if opaque else self._probe, delivers)
            if reason and not is_ordered:
                stages[count] = stages[count]._replace(reason=reason)  # type: ignore[call-arg]
                stages, is_ordered = _kept_in_order(stages), True
                continue
            if step is not None:
                if opaque:
                    self._add_per_sample(opaque, snapshots=bool(step.fallbacks()))
                self._add(step)
                opaque = []
            if reason and isinstance(call := stages[count], SampleCall):
                opaque.append(call._replace(reason=reason))
            stages = stages[count + bool(reason) :]
        if opaque:
            self._add_per_sample(opaque, snapshots=False)

    def _add_per_sample(self, calls: list[SampleCall], snapshots: bool) -> None:
        if self._vectorize is False:
            self._add(SampleStep(calls, snapshots))
        else:
            self._owes_decoding = False
            self._add(DeferredStep(calls, snapshots, self._kernels))
            self._add(Compute(self._kernels))

    def _front(
        self, stages: list[Attached | SampleCall], probe: _Probe | None, delivers: bool
    ) -> tuple[Step | None, int, str]:
        """The step for the first stages that fit one graph, their number, and why no more do."""
        step = self._graph_step(stages, delivers)
        count, reason = self._reach(step, stages, probe)
        if count == len(stages):
            return step, count, reason
        return self._front(stages[:count], probe, False)[0] if count else None, count, reason

    def _graph_step(self, stages: list[Attached | SampleCall], delivers: bool) -> GraphStep:
        # What follows a call may count on being done with a buffer that the call uses again.
        members = [
            SampleStep([stage], snapshots=not (delivers and stage is stages[-1]))
            if isinstance(stage, SampleCall)
            else stage
            for stage in stages
        ]
        return GraphStep(members, Tracer(), delivers, self._vectorize == "require")

    def _reach(
        self, step: GraphStep, stages: list[Attached | SampleCall], probe: _Probe | None
    ) -> tuple[int, str]:
        calls = [(at, call) for at, call in enumerate(stages) if isinstance(call, SampleCall)]
        if calls and self._vectorize is False:
            return calls[0][0], calls[0][1].reason or _AS_WRITTEN
        if calls and probe and (batch := probe.batch()) is not None:
            with contextlib.suppress(Exception):  # a bad sample is reported with its batch
                lowering = step.version_for(batch).lowering
                return lowering.done, lowering.reason
        objections = ((at, screening.objection(call)) for at, call in calls)
        return next((each for each in objections if each[1]), (len(stages), ""))

    def _add(self, step: Step) -> None:
        is_fused = isinstance(step, GraphStep) and step.is_fused
        if self._steps and isinstance(before := self._steps[-1], Compute):
            before.leaves_photos = is_fused
            # Or the batch would go there and back twice, which only the loader's cache repays.
            if step.runs is Runs.IN_WORKER and self._kernels.cache() is None:
                before.runs = Runs.IN_WORKER
        if self._owes_decoding and not is_fused:
            self._owes_decoding = False
            self._add(Decode())
        if step.runs is Runs.IN_WORKER and (probe := self._probe.batch()) is not None:
            columns = trees.leaves(trees.opened(probe.data))
            step.gets_mxnet = any(column.library is not ArrayLibrary.NUMPY for column in columns)
        elif step.runs is Runs.IN_WORKER:
            step.gets_mxnet = any(
                isinstance(stage, Attached) and is_fusable(stage.transform)
                for earlier in self._steps
                for stage in getattr(earlier, "stages", ())
            )
        self._steps.append(step)
        self._probe.follow(step)


def _cacheable_front(stages: list[Stage], batchify_fn: Callable[..., Any] | None) -> Resize | None:
    # A batchify_fn that comes before the resize has to see the images without it.
    if not stages or (batchify_fn is not None and not _before_batchify(stages)):
        return None
    return files.fixed_resize(stages[0])


def _before_batchify(stages: list[Stage]) -> int:
    """How many stages come before a `batchify_fn`. A dataset's own have a negative stream.

    Boxes and keypoints come with photos of mixed sizes, which it could not stack yet.
    """
    are_before = (
        not isinstance(stage, Attached)
        or stage.stream < 0
        or stage.selection.boxes
        or stage.selection.keypoints
        for stage in stages
    )
    return max(itertools.compress(itertools.count(1), are_before), default=0)


def _may_share_a_graph(stage: Stage) -> bool:
    return is_fusable(stage.transform) if isinstance(stage, Attached) else type(stage) is SampleCall


def _kept_in_order(stages: list[Any]) -> list[Attached | SampleCall]:
    runs = itertools.groupby(stages, type)
    return [
        stage
        for cls, run in runs
        for stage in (ordering.kept_in_order(list(run)) if cls is SampleCall else run)
    ]

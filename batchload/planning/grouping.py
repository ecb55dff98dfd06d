"""Group the stages of a pipeline into steps.

Neighbouring stages share one graph if all of them can be traced. If one per-sample call cannot, it
may leave a value for its neighbours, so they all take each sample in turn, as under Gluon. Only the
recognised transforms at either end of such a run stay batched.
"""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, Callable

from batchload.bridge.arrays import ArrayLibrary
from batchload.capture import stock
from batchload.capture.deferred.step import Compute, DeferredReads, DeferredStep
from batchload.capture.rules.calls import is_low_precision
from batchload.capture.tracer import Tracer, why_not_traceable
from batchload.graph.expr import exprs_in
from batchload.graph.operations import is_approximate
from batchload.planning.unwrap import Stage
from batchload.presets.step import PresetStep
from batchload.sampling.task import Task
from batchload.sources.base import Source
from batchload.sources.getitems import GetItemsStep
from batchload.sources.photo_column import Decode
from batchload.sources.photo_reader import PhotoReader
from batchload.sources.photos import PhotoSource
from batchload.steps import trees
from batchload.steps.assembly import is_fusable, step_for
from batchload.steps.attached import Attached
from batchload.steps.base import Deliver, Runs, Step, run_steps
from batchload.steps.batch import Batch
from batchload.steps.batchify import BatchifyStep
from batchload.steps.graph_step import GraphStep, users_transform
from batchload.steps.lowering import Obstacle
from batchload.steps.sample_step import Passing, SampleCall, SampleStep, in_turn_with
from batchload.transforms import Cast
from batchload.transforms.compose import is_per_sample_safe
from batchload.transforms.views import Nesting

_AS_WRITTEN = "runs as written; leave vectorize=False out"
_FIRST_SAMPLES = 4
_LARGEST_BATCHED = 1 << 20  # bytes of a sample that is made for its whole batch, to wait its turn


class FirstSamples:
    """A few real samples, for as long as no code of the user's is in the way of reading them."""

    def __init__(self, length: int) -> None:
        first = range(min(length, _FIRST_SAMPLES))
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


class Grouper:
    def __init__(
        self, source: Source, first_samples: FirstSamples, vectorize: Any, reader: PhotoReader
    ) -> None:
        self._first_samples, self._vectorize, self._reader = first_samples, vectorize, reader
        self._steps: list[Step] = []
        self._owes_decoding = self._has_preset = self._keeps_exact = False
        self._add(source)
        self._owes_decoding = isinstance(source, PhotoSource)

    def steps(
        self, stages: list[Stage], batchify_fn: Callable[..., Any] | None, is_part: bool = False
    ) -> list[Step]:
        """For a part of a concatenation, other steps will take the place of the last."""
        self._has_preset = any(isinstance(stage, PresetStep) for stage in stages)
        if batchify_fn is not None:
            collated = before_batchify(stages)
            before, stages = stages[:collated], stages[collated:]
            batchify = BatchifyStep(batchify_fn, is_last=not stages)
            # The user's own function may round floats, which then have to be MXNet's to the bit.
            self._keeps_exact = batchify.runs is Runs.IN_WORKER and self._vectorize != "require"
            self._add_stages(before, is_last=False)
            self._keeps_exact = False
            self._add(batchify)
            if not stages:
                return self._steps
        self._add_stages(stages, is_last=not is_part)
        self._add(Deliver())
        return self._steps

    def _add_stages(self, stages: list[Stage], is_last: bool) -> None:
        runs = itertools.groupby(map(self._own_transform, stages), _may_share_a_graph)
        groups: list[tuple[bool, list[Any]]] = [(shares, list(group)) for shares, group in runs]
        for shares, group in groups:
            delivers = is_last and group is groups[-1][1]
            if shares:
                self._add_run(group, delivers)
                continue
            for stage in group:
                if isinstance(stage, Attached):
                    self._add(step_for(stage, delivers and stage is group[-1]))
                elif isinstance(stage, GetItemsStep) and self._vectorize is not False:
                    compute = self._compute(None)
                    self._add(DeferredReads(stage, compute))
                    self._add(compute)
                else:
                    self._add(stage)

    def _own_transform(self, stage: Stage) -> Stage:
        """A `Transform` of the user's under `transform_first` can take the whole batch."""
        is_first = isinstance(stage, SampleCall) and stage.passing is Passing.FIRST
        if isinstance(stage, SampleCall) and is_first and self._vectorize is not False:
            function = stage.function
            if isinstance(function, Nesting):
                function = stock.batched(function)
            if is_per_sample_safe(function) and not is_fusable(function):
                return Attached(function, stage.stream, keeps_library=True)
        return stage

    def _add_run(self, stages: list[Any], delivers: bool) -> None:
        """Calls and fusable transforms: as one graph, or else split at the first obstacle."""
        if not stages:
            return
        graph = self._graph(stages, delivers)
        obstacle = self._obstacle(graph)
        if obstacle is None:
            return self._add(graph)
        first = last = obstacle.stage
        while first and _is_call(stages[first]) and _is_call(stages[first - 1]):
            first -= 1
        while last < len(stages) and _is_call(stages[last]):
            last += 1
        self._add_run(stages[:first], delivers=False)
        if first < last:
            stages[obstacle.stage] = stages[obstacle.stage]._replace(reason=obstacle.reason)
            last += len(list(itertools.takewhile(self._may_run_in_parts, stages[last:])))
            self._add_in_turn(stages[first:last], delivers and last == len(stages))
        self._add_run(stages[last:], delivers)

    def _obstacle(self, graph: GraphStep) -> Obstacle | None:
        # Rows of objects are read where a graph starts and padded where it ends. So a stage for
        # another field, which may be one of those, goes into another graph.
        attached = [
            (at, it.selection) for at, it in enumerate(graph.stages) if isinstance(it, Attached)
        ]
        for (_, earlier), (at, later) in itertools.combinations(attached, 2):
            if earlier.fields != later.fields and (earlier.has_objects or later.has_objects):
                return Obstacle(at, "")
        calls = {at: call for at, call in enumerate(graph.stages) if isinstance(call, SampleCall)}
        if calls and self._vectorize is False:
            return Obstacle(min(calls), calls[min(calls)].reason or _AS_WRITTEN)
        if calls and (batch := self._first_samples.batch()) is not None:
            with contextlib.suppress(Exception):  # a bad sample is reported with its batch
                return graph.version_for(batch).lowering.obstacle
        found = (Obstacle(at, why_not_traceable(call)) for at, call in calls.items())
        return next((obstacle for obstacle in found if obstacle.reason), None)

    def _may_run_in_parts(self, stage: Any) -> bool:
        """Boxes and keypoints are padded to the most in their batch."""
        is_fused = isinstance(stage, Attached) and self._vectorize is not False
        return is_fused and not stage.selection.has_objects

    def _add_in_turn(self, stages: list[Any], delivers: bool) -> None:
        """Calls of which one has a reason, and then any attached transforms."""
        if self._vectorize is False:
            calls = [call._replace(reason=call.reason or _AS_WRITTEN) for call in stages]
            return self._add(SampleStep(calls))
        head = list(itertools.takewhile(_stays_batched, stages))
        head = head if head and self._may_go_first(head) else []
        tail = list(itertools.takewhile(_may_be_in_tail, reversed(stages)))[::-1]
        calls = stages[len(head) : len(stages) - len(tail)]
        culprit = next(call for call in calls if call.reason).label
        calls = [
            call._replace(reason=why_not_traceable(call) or in_turn_with(culprit)) for call in calls
        ]
        self._add_run(head, delivers=False)
        compute = self._compute(self._graph(tail, delivers) if tail else None)
        snapshots = self._has_preset or any(map(_is_call, tail))
        self._add(DeferredStep(calls, compute, snapshots))
        self._add(compute)

    def _may_go_first(self, head: list[Any]) -> bool:
        """Not if its samples are large, since all would be in memory before the user's code
        shrinks any. Nor if its floats are approximate, since that code may round them.
        """
        batch, step = self._first_samples.batch(), self._graph(head, delivers=False)
        with contextlib.suppress(Exception):  # a bad sample is reported with its batch
            if batch is not None and (bound := step.version_for(batch).lowering.bound):
                image = next(exprs_in(bound.graph.outputs))
                if not is_approximate(image.operations, bound.graph.inputs[image.source]):
                    trial = run_steps([step], batch.select(range(len(batch))))
                    images = next(trees.leaves(trial.data)).unstacked()
                    return max(each.nbytes for each in images) <= _LARGEST_BATCHED
        return False

    def _graph(self, stages: list[Any], delivers: bool) -> GraphStep:
        as_written: list[Step] = []
        for are_calls, group in (
            itertools.groupby(stages, _is_call) if any(map(_is_call, stages)) else ()
        ):
            if are_calls:
                compute = self._compute(None)
                as_written += DeferredStep(list(group), compute, snapshots=False), compute
            else:
                as_written.append(GraphStep(list(group)))
        tracer = Tracer(self._keeps_exact)
        return GraphStep(stages, tracer, delivers, as_written, self._vectorize == "require")

    def _compute(self, tail: GraphStep | None) -> Compute:
        return Compute(self._reader, tail, self._keeps_exact)

    def _add(self, step: Step) -> None:
        before = self._steps[-1] if self._steps else None
        # Or the batch would go to a worker and back twice, which only kernels or a cache repay.
        if isinstance(before, Compute) and not before.tail and not self._reader.budget:
            before.runs = Runs.IN_WORKER if step.runs is Runs.IN_WORKER else before.runs
        is_fused = isinstance(step, GraphStep) and step.is_fused
        if isinstance(before, Compute):
            before.kernels_follow |= is_fused or isinstance(step, PresetStep)
        if isinstance(step, PresetStep):
            step.is_required = self._vectorize == "require"
        decodes = is_fused or isinstance(step, (SampleStep, PresetStep))
        owes_decoding, self._owes_decoding = self._owes_decoding and not decodes, False
        if owes_decoding:
            self._add(Decode())
        if step.runs is Runs.IN_WORKER:
            step.gets_mxnet = self._holds_mxnet_arrays()
        self._steps.append(step)
        self._first_samples.follow(step)

    def _holds_mxnet_arrays(self) -> bool:
        """Whether the batch is known to, after the steps so far."""
        if (first_samples := self._first_samples.batch()) is not None:
            columns = trees.leaves(trees.opened(first_samples.data))
            return any(column.library is not ArrayLibrary.NUMPY for column in columns)
        graphs = [step.tail if isinstance(step, Compute) else step for step in self._steps]
        stages = [stage for graph in graphs for stage in getattr(graph, "stages", ())]
        return any(isinstance(stage, Attached) and is_fusable(stage.transform) for stage in stages)


def before_batchify(stages: list[Stage]) -> int:
    """How many stages come before a `batchify_fn`. A dataset's own have a negative stream.

    Boxes and keypoints come with photos of mixed sizes, which it could not stack yet.
    """
    are_before = (
        not isinstance(stage, Attached)
        or stage.precedes_batchify
        or stage.stream < 0
        or stage.selection.has_objects
        for stage in stages
    )
    return max(itertools.compress(itertools.count(1), are_before), default=0)


def _is_call(stage: Any) -> bool:
    return type(stage) is SampleCall


def _may_share_a_graph(stage: Stage) -> bool:
    return is_fusable(stage.transform) if isinstance(stage, Attached) else _is_call(stage)


def _stays_batched(stage: Any) -> bool:
    return not _is_call(stage) or (stage.is_recognised and not stage.reason)


def _may_be_in_tail(stage: Any) -> bool:
    """A cast to integers has to see exactly MXNet's floats, which it does only in its turn."""
    transform = stock.batched(stage.function) if _is_call(stage) else None
    return _stays_batched(stage) and not (
        isinstance(transform, Cast) and is_low_precision(transform._dtype)
    )

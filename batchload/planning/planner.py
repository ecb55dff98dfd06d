"""Decide which steps load a batch of a dataset."""

from __future__ import annotations

import functools
import itertools
import operator
import warnings
from typing import Any, Callable, NamedTuple

from batchload.capture.deferred.step import Compute
from batchload.formats.seeking import SeekIndex
from batchload.planning import files, following
from batchload.planning.grouping import FirstSamples, Grouper, before_batchify
from batchload.planning.indexing import Indexing, indexing_of
from batchload.planning.layers import Batched, Picked, layers
from batchload.planning.picker import Pickers
from batchload.planning.unwrap import Stage, unwrap
from batchload.sources.base import IndexSource, Source
from batchload.sources.joined import Joined, JoinedSource
from batchload.sources.native import NativePlan
from batchload.sources.photo_reader import PhotoReader
from batchload.sources.photos import PhotoSource
from batchload.steps.attached import Attached
from batchload.steps.base import Deliver, ExplainRow, Runs, Step
from batchload.steps.batchify import BatchifyStep
from batchload.steps.graph_step import GraphStep, raise_per_sample
from batchload.steps.guards import Guards, watch
from batchload.steps.sample_step import SampleCall
from batchload.transforms import Resize
from batchload.transforms.views import Nesting


class _PlanOptions(NamedTuple):
    batchify_fn: Callable[..., Any] | None
    vectorize: Any
    cache: int | None
    seek_index: int
    pickers: Pickers | None
    is_part: bool = False  # of a concatenation
    first_stream: int = 0


class Plan:
    """The steps for a batch: those that may run `ahead` of the training loop, and the `rest`."""

    def __init__(
        self, source: Source, steps: list[Step], guards: Guards, given: tuple[Any, ...]
    ) -> None:
        self.source, self.steps = source, steps
        self.ahead = list(itertools.takewhile(lambda step: step.runs is not Runs.IN_CALLER, steps))
        self.rest = steps[len(self.ahead) :]
        self.native = _native(source, steps)
        # Gives the steps for a batch for which a subset or a concatenation leaves the plan.
        self.as_written: Any = None
        self.guards, self._given = guards, given

    @property
    def has_run_as_written(self) -> bool:
        return bool(self.as_written and self.as_written.cache_info().currsize)

    def is_for(self, *given: Any) -> bool:
        return all(map(operator.is_, given, self._given)) and self.guards.hold()

    def lines(self) -> list[ExplainRow]:
        return [line for step in self.steps for line in step.lines()]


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
    pickers = Pickers(opens_users=vectorize is not False)
    if _shows_padding(unwrap(dataset, True, pickers).stages, batchify_fn):
        pickers = Pickers(opens_users=False)
    plan = _plan(dataset, _PlanOptions(batchify_fn, vectorize, cache, seek_index, pickers))
    if any(isinstance(layer, Picked) for _, layer in layers(dataset, pickers)):
        plain = _PlanOptions(batchify_fn, vectorize, None, 0, None)
        plan.as_written = functools.lru_cache(None)(lambda: _plan(dataset, plain).steps)
    return plan


def _plan(dataset: Any, options: _PlanOptions) -> Plan:
    batchify_fn, vectorize, cache, seek_index, pickers, is_part, first_stream = options
    splits, guards = vectorize is not False, Guards()
    source, stages, parts = unwrap(dataset, splits, pickers, first_stream)
    following.require_none_left_behind(stages)
    guards.same_parts(parts, lambda: unwrap(dataset, splits, pickers).parts)
    *wrappers, (innermost, _) = layers(dataset, pickers)
    for _, layer in wrappers:
        if isinstance(layer, Batched):
            watch(layer.function, guards)
    for stage in stages:
        if isinstance(stage, SampleCall) and isinstance(stage.function, Nesting):
            watch(stage.function, guards)  # since a converted copy runs in its place
    if isinstance(source, PhotoSource):
        source.keep_seek_index(seek_index)
    if cache and isinstance(source, PhotoSource):
        front = (
            _cacheable_front(stages, batchify_fn) if splits and source.may_cache_resized else None
        )
        source.cache(cache, front)
        if front is not None:
            watch(stages.pop(0)[0], guards)  # type: ignore[index]
    guards.attribute(source, "is_current")
    is_joined = isinstance(source, IndexSource) and type(innermost) is Joined
    if is_joined and (plans := _plans_of_parts(innermost, stages, options)):
        own_steps = [plan.steps[:-1] for plan in plans]
        source = JoinedSource(innermost, source.reorderings[:-1], own_steps)  # without `pairs`
        stages, guards = stages[1:], Guards([guards, *(plan.guards for plan in plans)])
    first_samples = FirstSamples(0 if isinstance(source, IndexSource) else len(dataset))
    steps = None
    if splits and isinstance(source, IndexSource) and isinstance(stages[0], SampleCall):
        found = indexing_of(innermost, source.reorderings)
        if isinstance(found, str):
            stages[0] = stages[0]._replace(reason=found or stages[0].reason)
        elif steps := _all_traced(found, stages, len(dataset), options):
            source, guards = found.source, Guards([guards, found.guards])
    if isinstance(source, PhotoSource):
        reader = source.reader()
    else:
        count = len(dataset) if hasattr(dataset, "__len__") else 0
        reader = PhotoReader(count, SeekIndex(count, seek_index), budget=cache or 0)
    if not steps:
        grouper = Grouper(source, first_samples, vectorize, reader)
        steps = grouper.steps(stages, batchify_fn, is_part)
    if is_part:
        return Plan(source, steps, guards, ())
    is_deferred = any(type(it) is Compute for it in steps)
    if cache and is_deferred:
        reader.cache_files()
    elif cache and not (isinstance(source, PhotoSource) or source.is_slow):
        warnings.warn(
            f"cache= has no effect on {source.name}: it keeps the images of image datasets and, "
            "unless vectorize=False, those that your code reads with MXNet, OpenCV or Pillow. "
            "Leave cache= out",
            stacklevel=5,
        )
    plan = Plan(source, steps, guards, (dataset, batchify_fn))
    if vectorize == "require":
        raise_per_sample(plan.lines())
    return plan


def _shows_padding(stages: list[Stage], batchify_fn: Callable[..., Any] | None) -> bool:
    """Whether per-sample code would get padded boxes, which the user's wrapper gives unpadded."""
    for at, stage in enumerate(stages):
        if isinstance(stage, Attached) and stage.precedes_batchify and stage.selection.has_objects:
            return bool(batchify_fn) or not all(isinstance(it, Attached) for it in stages[at:])
    return False


def _plans_of_parts(joined: Joined, outer: list[Stage], options: _PlanOptions) -> list[Plan] | None:
    """None unless all are batched: the user's code has to get the samples in the batch's order."""
    plans, total = [], sum(len(it) for it in joined.datasets if hasattr(it, "__len__"))
    # A flip in a part and one outside would undo each other if they had the same draws.
    first_stream = max(options.first_stream, *(stage.stream + 1 for stage in outer))
    options = options._replace(batchify_fn=None, is_part=True, first_stream=first_stream)
    for dataset in joined.datasets:
        stages = unwrap(dataset, True, options.pickers).stages
        if any(map(_needs_whole_batch, stages)) or not hasattr(dataset, "__len__"):
            return None
        share = len(dataset) / max(total, 1)
        cache, index = (int((it or 0) * share) for it in (options.cache, options.seek_index))
        own = options._replace(cache=cache, seek_index=index)
        plans.append(_plan(dataset, own))
        if any(step.runs is not Runs.ANYWHERE for step in plans[-1].steps):
            return None
    return plans


def _needs_whole_batch(stage: Stage) -> bool:
    """Boxes, for one, would be padded to the most in each part."""
    return (
        stage.selection.has_objects
        if isinstance(stage, Attached)
        else not isinstance(stage, SampleCall)
    )


def _all_traced(
    found: Indexing, stages: list[Stage], length: int, options: _PlanOptions
) -> list[Step] | None:
    """Not if any call stays per sample: it may change what the dataset reads."""
    grouper = Grouper(found.source, FirstSamples(length), options.vectorize, PhotoReader(0))
    steps = grouper.steps([found.call, *stages[1:]], options.batchify_fn, options.is_part)
    in_worker = (step for step in steps if step.runs is Runs.IN_WORKER)
    return steps if all(isinstance(step, BatchifyStep) for step in in_worker) else None


def _native(source: Source, steps: list[Step]) -> NativePlan | None:
    """For arrays that pass through one graph at most."""
    if len(steps) > 3 or not source.direct_fields() or not isinstance(steps[-1], Deliver):
        return None
    if isinstance(step := steps[1], GraphStep) and step.is_fused:
        return NativePlan(source, step)
    return NativePlan(source, None) if isinstance(step, Deliver) else None


def _cacheable_front(stages: list[Stage], batchify_fn: Callable[..., Any] | None) -> Resize | None:
    # A batchify_fn that comes before the resize has to see the images without it.
    if not stages or (batchify_fn is not None and not before_batchify(stages)):
        return None
    return files.fixed_resize(stages[0])

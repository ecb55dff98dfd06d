"""Decide which steps load a batch of a dataset."""

from __future__ import annotations

import itertools
import operator
import warnings
from typing import Any, Callable

from batchload.capture.deferred.step import Compute
from batchload.formats.seeking import SeekIndex
from batchload.planning import files, following
from batchload.planning.grouping import FirstSamples, Grouper, before_batchify
from batchload.planning.indexing import Indexing, indexing_of
from batchload.planning.layers import Batched, layers
from batchload.planning.unwrap import Stage, unwrap
from batchload.sources.base import IndexSource, Source
from batchload.sources.native import NativePlan
from batchload.sources.photo_reader import PhotoReader
from batchload.sources.photos import PhotoSource
from batchload.steps.base import Deliver, ExplainRow, Runs, Step
from batchload.steps.batchify import BatchifyStep
from batchload.steps.graph_step import GraphStep, raise_per_sample
from batchload.steps.guards import Guards, watch
from batchload.steps.sample_step import SampleCall
from batchload.transforms import Resize
from batchload.transforms.views import Nesting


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
    following.require_none_left_behind(stages)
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
    first_samples = FirstSamples(0 if isinstance(source, IndexSource) else len(dataset))
    steps = None
    if splits and isinstance(source, IndexSource) and isinstance(stages[0], SampleCall):
        found = indexing_of(dataset)
        if isinstance(found, str):
            stages[0] = stages[0]._replace(reason=found or stages[0].reason)
        elif steps := _all_traced(found, stages, len(dataset), batchify_fn, vectorize):
            source, guards = found.source, Guards([guards, found.guards])
    if isinstance(source, PhotoSource):
        reader = source.reader()
    else:
        count = len(dataset) if hasattr(dataset, "__len__") else 0
        reader = PhotoReader(count, SeekIndex(count, seek_index), budget=cache or 0)
    steps = steps or Grouper(source, first_samples, vectorize, reader).steps(stages, batchify_fn)
    is_deferred = any(type(it) is Compute for it in steps)
    if cache and is_deferred:
        reader.cache_files()
    elif cache and not isinstance(source, PhotoSource):
        warnings.warn(
            f"cache= has no effect on {source.name}: it keeps the images of image datasets and, "
            "unless vectorize=False, those that your code reads with MXNet, OpenCV or Pillow. "
            "Leave cache= out",
            stacklevel=4,
        )
    plan = Plan(source, steps, guards, (dataset, batchify_fn))
    if vectorize == "require":
        raise_per_sample(plan.lines())
    return plan


def _all_traced(
    found: Indexing, stages: list[Stage], length: int, batchify_fn: Any, vectorize: Any
) -> list[Step] | None:
    """Not if any call stays per sample: it may change what the dataset reads."""
    grouper = Grouper(found.source, FirstSamples(length), vectorize, PhotoReader(0))
    steps = grouper.steps([found.call, *stages[1:]], batchify_fn)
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

"""Call transforms outside a loader, on one image or on a batch."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.sampling.task import Task
from batchload.steps import trees
from batchload.steps.assembly import assemble, is_fusable, step_as_defined
from batchload.steps.attached import Attached
from batchload.steps.base import Step, run_steps
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Rows

_MAX_CACHED = 64

# Making the steps costs more than running them. The keys are the transforms' ids, which stay
# unique because the steps keep the transforms alive.
_cache: dict[tuple[int, ...], list[Step]] = {}


def apply_directly(transforms: Sequence[Any], images: Any, labels: Any = None) -> Any:
    """The result is of the same family of arrays as `images`, and on the same device."""
    library = _library_of(transforms[0], images)
    is_batch = images.ndim == transforms[0]._ndim_of_batches or labels is not None
    values = arrays.view(images) if is_batch else arrays.view(images)[None]
    data: list[Column] = [Rows(values, None, library)]
    if labels is not None:
        labels = arrays.view(labels) if arrays.is_mxnet(labels) else np.asarray(labels)
        if len(labels) != len(values):
            raise ValueError(
                f"{transforms[0]!r} got {len(values)} images and {len(labels)} labels; it mixes "
                "the samples of a batch, so attach it with transform_batch"
            )
        data.append(Rows(labels, None, library))
    if not len(values):
        raise ValueError(f"{transforms[0]!r} got a batch without samples")
    task = Task.outside_loader(range(len(values)))
    batch = run_steps(_steps_for(transforms), Batch(task, tuple(data)))
    results = [_like(column, images, library, is_batch) for column in trees.leaves(batch.data)]
    return results[0] if labels is None else tuple(results)


def _steps_for(transforms: Sequence[Any]) -> list[Step]:
    key = tuple(map(id, transforms))
    is_cached = all(map(is_fusable, transforms))
    if is_cached and (steps := _cache.get(key)):
        return steps
    stages = [Attached(each, stream, keeps_library=True) for stream, each in enumerate(transforms)]
    steps = [step_as_defined(stages[0])] if len(stages) == 1 else assemble(stages)
    if len(_cache) >= _MAX_CACHED:
        _cache.clear()
    if is_cached:
        _cache[key] = steps
    return steps


def _library_of(transform: object, images: Any) -> ArrayLibrary:
    library = arrays.library_of(images)
    if library is None:
        raise TypeError(
            f"{transform!r} takes an NDArray, an mx.np array or a NumPy array, not "
            f"{type(images).__name__}; convert it, for instance with np.asarray"
        )
    return library


def _like(column: Column, original: Any, library: ArrayLibrary, is_batch: bool) -> Any:
    if library is ArrayLibrary.NUMPY:
        result = column.stacked()
        if np.may_share_memory(result, original):
            result = result.copy()
        return result if is_batch else result[0]
    result = arrays.as_library(column.deliver(library), library)
    return arrays.moved(result if is_batch else result[0], arrays.context_of(original))

"""A last safeguard: compare a trace with the user's own code on two real samples."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.common.errors import InputError, RowProblem
from batchload.steps import trees
from batchload.steps.attached import Attached
from batchload.steps.batch import Batch
from batchload.steps.bound import BoundGraph
from batchload.steps.columns import Items
from batchload.steps.graph_step import GraphStep
from batchload.steps.lowering import GraphStage
from batchload.steps.samples import Handout

_TOLERANCE = 1e-6


def find_mismatch(stages: Sequence[GraphStage], bound: BoundGraph, batch: Batch) -> str:
    """How the two differ, if they do. The trace has shown that the calls have no side effect."""

    def as_written(single: Batch) -> Any:
        for stage in stages:
            if isinstance(stage, Attached):
                GraphStep([stage]).run(single)
            else:
                (sample,) = Handout(single, lambda image: image.decode(), None)
                single.data = Items([stage.apply(sample)])
        return single.samples()[0]

    def batched(single: Batch) -> Any:
        bound.run(single, trees.opened(single.data))
        return single.samples()[0]

    for row in {0, len(batch) - 1}:
        expected, actual = (_outcome(way, batch, row) for way in (as_written, batched))
        errors = [outcome for outcome in (expected, actual) if isinstance(outcome, Exception)]
        is_bad = len(errors) == 2 or batch.task.positions[row] in (batch.failures or ())
        if is_bad or isinstance(actual, (RowProblem, InputError)):
            continue  # it proves nothing, and is dealt with when its batch is loaded
        if errors:
            return f"raised {type(errors[0]).__name__} on a real sample"
        if not _same(expected, actual):
            return "gave other values batched than per sample"
    return ""


def _outcome(way: Callable[[Batch], Any], batch: Batch, row: int) -> Any:
    try:
        return _on_host(way(batch.select([row])))
    except Exception as error:
        return error


def _on_host(sample: Any) -> Any:
    """The sample with each array as (class, values), once the operators that write it are done."""
    if type(sample) is tuple:
        return [_on_host(field) for field in sample]
    if type(sample) is dict:
        return [[key, _on_host(field)] for key, field in sample.items()]
    if arrays.library_of(sample):
        return arrays.library_of(sample), np.array(arrays.view(sample))  # not a view of more
    if isinstance(sample, (np.number, np.bool_)):  # one dtype can have two classes
        return np.generic, np.asarray(sample)
    if isinstance(sample, (int, float)):
        return type(sample), np.asarray(sample)
    return None  # it was passed through


def _same(expected: Any, actual: Any) -> bool:
    if type(expected) is not type(actual):
        return False
    if type(expected) is list:
        return len(expected) == len(actual) and all(map(_same, expected, actual))
    if type(expected) is not tuple:
        return bool(expected == actual)
    (cls, first), (other_cls, second) = expected, actual
    if (cls, first.shape, first.dtype) != (other_cls, second.shape, second.dtype):
        return False
    if first.dtype.kind != "f":
        return first.dtype.kind not in "bui" or np.array_equal(first, second)
    scale = float(np.abs(first[np.isfinite(first)]).max(initial=0))
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)

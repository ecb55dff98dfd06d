"""Turn a `__getitem__` that only indexes and computes into a source and a call to be traced."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from batchload.capture.indexing import ItemCall
from batchload.capture.picking import is_dataset
from batchload.capture.tracer import trace_stages
from batchload.sampling.task import Task
from batchload.sources.reads import Read, TracedSource
from batchload.steps.batch import Batch
from batchload.steps.columns import Items
from batchload.steps.guards import Guards
from batchload.steps.inputs import Inputs
from batchload.steps.sample_step import Passing, SampleCall


class Indexing(NamedTuple):
    source: TracedSource
    call: SampleCall
    guards: Guards


def indexing_of(dataset: Any, reorderings: Sequence[Any]) -> Indexing | str:
    """Or else what its code does that no trace can, if that is known."""
    try:
        length = len(dataset)
    except Exception:  # a sampler of the user's needs none
        return ""
    if not length or not is_dataset(dataset):
        return ""
    function = ItemCall(dataset)
    call = SampleCall(function, Passing.WHOLE, stream=-1)
    reads: list[Read] = []
    ends = [0, length - 1]  # between them, a test of the index cannot give another answer
    function.found = reads
    traced = trace_stages([call], Inputs(Batch(Task(ends, range(2), key=0)), (Items(ends),)))
    function.found = None
    if not traced.results:
        return str(traced.trace.error)
    source = TracedSource(type(dataset).__name__, reorderings, reads)
    return Indexing(source, call, traced.guards[0])

"""Lower per-sample calls, and the transforms between them, to one graph."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.capture import checking, stock
from batchload.capture.captured import Captured
from batchload.capture.indexing import ItemCall
from batchload.capture.samples import Sample
from batchload.capture.sandbox import Sandbox
from batchload.capture.trace import Trace, TraceError, is_plain, subject_of
from batchload.capture.values import Storage
from batchload.common.errors import RowProblem
from batchload.common.naming import location_of, name_of
from batchload.graph.expr import Expr, Graph, Literal, Outputs, exprs_in
from batchload.graph.params import TRIAL_TASK
from batchload.steps.assembly import is_fusable
from batchload.steps.attached import Attached, lowered
from batchload.steps.base import ExplainRow
from batchload.steps.batch import Batch
from batchload.steps.bound import BoundGraph
from batchload.steps.columns import Rows
from batchload.steps.guards import MISSING, Guards, watch
from batchload.steps.inputs import Inputs
from batchload.steps.lowering import GraphStage, Lowerer, Lowering, Obstacle, unchanged
from batchload.steps.sample_step import Passing, SampleCall
from batchload.steps.selection import Arity
from batchload.stock import gluon_blocks
from batchload.transforms.base import Transform

# The check runs the user's Blocks, and a hybridized one crashes if two threads call it first.
_tracing = threading.RLock()


class Traced(NamedTuple):
    trace: Trace  # its `error` says why tracing stopped, if it did
    results: list[Outputs]  # the sample after each stage that was traced
    guards: list[Guards]


class Tracer(Lowerer):
    def __init__(self, keeps_exact: bool = False) -> None:
        self._keeps_exact = keeps_exact

    def lower(
        self, stages: Sequence[GraphStage], batch: Batch, inputs: Inputs, delivers: bool
    ) -> Lowering:
        with _tracing:
            trace, results, guards = trace_stages(stages, inputs, self._keeps_exact)
            reason = str(trace.error or "")
            while results and (mismatch := _mismatch(stages, trace, results, batch)):
                results.pop()
                reason = mismatch
        if len(results) < len(stages):
            return Lowering(None, guards, trace.tests_identity, Obstacle(len(results), reason))
        bound = BoundGraph(Graph(inputs.types, results[-1]), delivers)
        stage_of = {
            id(operation): at
            for at, outputs in reversed(list(enumerate(results)))
            for value in exprs_in(outputs)
            for operation in value.operations
        }
        slow = tuple(stage_of[id(each)] for lane in bound.lanes.values() for each in lane.slow)
        return Lowering(bound, guards, trace.tests_identity, slow=slow)

    def row(self, stage: GraphStage) -> ExplainRow:
        if isinstance(stage, Attached):
            return super().row(stage)
        function = stage.function
        if not (isinstance(function, Transform) or gluon_blocks.is_block(function)):
            return ExplainRow(name_of(function), "traced, batched", location_of(function))
        row = ExplainRow(name_of(function), "fused kernel")
        transform: Any = stock.batched(function)
        if is_fusable(transform):
            return transform._explain_row()._replace(step=row.step)
        return row


def trace_stages(stages: Sequence[GraphStage], inputs: Inputs, keeps_exact: bool = False) -> Traced:
    """Trace stages in order, up to the first that cannot be traced or cannot take its input."""
    results: list[Outputs] = []
    trace, guards = Trace(inputs, keeps_exact), []
    sandbox, outputs, sample = Sandbox(trace), unchanged(inputs), MISSING
    with contextlib.suppress(TraceError):
        for stage in stages:
            guards.append(Guards())
            trace.guards = guards[-1]
            if isinstance(stage, Attached):
                watch(stage.transform, trace.guards)
                try:
                    outputs, sample = lowered(stage, outputs, inputs), MISSING
                except (TypeError, ValueError, RowProblem):
                    if all(isinstance(earlier, Attached) for earlier in stages[: len(results)]):
                        raise
                    break
            else:
                if sample is MISSING:
                    sample = _proxies(sandbox, outputs)
                elif isinstance(subject := subject_of(sample), Sample):
                    subject.array_type()  # a field that is a tuple would be spread over this call
                sample = _apply(sandbox, stage, sample)
                if trace.tests_identity and inputs.holds_singletons():
                    trace.refuse(
                        "may branch on a field that is None or a bool", for_any_input=False
                    )
                outputs = _outputs(trace, sample)
            results.append(outputs)
    if trace.error is not None:
        trace.error.__traceback__ = None  # a kept error must not keep a batch
    return Traced(trace, results, guards)


def why_not_traceable(call: SampleCall) -> str:
    """Why the call cannot be traced on any sample, as tried on a made-up one; or empty text.

    This is for where no real sample can be read without running the user's code.
    """
    count = max(Arity.of(call.function).required, 1) if call.passing is Passing.SPREAD else 1
    label = Rows(np.ones(1, np.int32), None, arrays.ArrayLibrary.NUMPY)
    for library in (arrays.current_library(), arrays.ArrayLibrary.NUMPY):
        image = Rows(np.ones((1, 32, 32, 3), np.uint8), None, library)
        inputs = Inputs(Batch(TRIAL_TASK), (image, *[label] * (count - 1)))
        error = trace_stages([call], inputs).trace.error
        if error is None or error.for_any_input:
            return str(error or "")
    return ""


def _mismatch(
    stages: Sequence[GraphStage], trace: Trace, results: list[Outputs], batch: Batch
) -> str:
    stages = stages[: len(results)]
    if all(isinstance(stage, Attached) for stage in stages):
        return ""
    try:
        bound = BoundGraph(Graph(trace.inputs.types, results[-1]), delivers=False)
    except Exception as error:  # a table holds values that no trial sample had
        return f"raised {type(error).__name__} on a trial sample"
    return (
        checking.find_mismatch(stages, bound, batch)
        if trace.needs_check and not trace.skips_check
        else ""
    )


def _proxies(sandbox: Sandbox, outputs: Any) -> Any:
    if sandbox.trace.inputs.holds_tuples():
        reason, advice = "gets samples whose fields vary in number or type", "return plain tuples"
        sandbox.trace.refuse(reason, advice, for_any_input=False)
    if isinstance(outputs, Expr):
        return Sample(sandbox.trace, sandbox.wrap, outputs, Storage("the dataset's sample")).proxy
    if isinstance(outputs, dict):  # it may be the dataset's own, so it is for reading only
        fields = {key: _proxies(sandbox, output) for key, output in outputs.items()}
        return sandbox.wrap(fields, "the sample")
    if isinstance(outputs, tuple):
        return tuple(_proxies(sandbox, output) for output in outputs)
    return outputs.value


def _apply(sandbox: Sandbox, call: SampleCall, sample: Any) -> Any:
    trace, function = sandbox.trace, call.function
    if call.reason:
        trace.error = TraceError(call.reason, for_any_input=True)
        raise trace.error
    on_proxies: Callable[..., Any]
    if isinstance(function, Transform) or gluon_blocks.is_block(function):
        on_proxies = functools.partial(sandbox.transform, function, stream=call.stream)
    elif isinstance(function, ItemCall):
        on_proxies, trace.needs_check = functools.partial(function.traced, sandbox), True
    else:
        on_proxies, trace.needs_check = sandbox.wrap(function, name_of(function)), True
    result = trace.attempt(call._replace(function=on_proxies).apply, sample)
    if trace.error is not None:
        raise trace.error
    return result


def _outputs(trace: Trace, result: Any) -> Outputs:
    subject = subject_of(result)
    if isinstance(subject, Sample):
        return subject.value()
    if isinstance(subject, Captured) and type(subject.example()) is dict:
        result = dict(result.items())
    if type(result) is tuple and result:
        return tuple(_outputs(trace, field) for field in result)
    if type(result) is dict and result and all(map(is_plain, result)):
        return {key: _outputs(trace, field) for key, field in result.items()}
    if is_plain(result):
        return Literal(result)
    trace.refuse("returns something other than arrays of the sample, numbers, tuples and dicts")

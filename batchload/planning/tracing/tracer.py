"""Trace a run of per-sample calls, as far as that goes."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, Sequence

from batchload import trees
from batchload.bridge import gluon_blocks
from batchload.columns import Column, Items
from batchload.planning.tracing.captured import Sandbox
from batchload.planning.tracing.replay import Literal
from batchload.planning.tracing.specs import spec_of
from batchload.planning.tracing.trace import Refusal, Trace, subject_of
from batchload.planning.tracing.values import Sample, is_plain
from batchload.transforms.base import Transform
from batchload.user_steps import SampleCall


class Traced(NamedTuple):
    trace: Trace
    count: int  # type: ignore[assignment]  # how many of the calls were traced
    outputs: Any  # their result, with a `Recipe` or a `Literal` for each field


def trace_calls(calls: Sequence[SampleCall], data: trees.Tree, trusts_sizes: bool) -> Traced:
    """`trace.refusal` says why the first call that was not traced was not."""
    trace = Trace()
    sandbox = Sandbox(trace)
    count, outputs = 0, None
    try:
        sample = _stand_in_sample(sandbox, data, trusts_sizes)
        for call in calls:
            sample = _apply(sandbox, call, sample)
            count, outputs = count + 1, _outputs(trace, sample)
    except Refusal:
        pass
    return Traced(trace, count, outputs)


def _stand_in_sample(sandbox: Sandbox, data: trees.Tree, trusts_sizes: bool) -> Any:
    if isinstance(data, Items) and any(isinstance(value, tuple) for value in data.values):
        sandbox.trace.refuse("gets samples whose fields vary in number or type", is_inherent=False)
    faces = {
        key: Sample(
            sandbox.trace, sandbox.wrap, key, functools.partial(spec_of, column, trusts_sizes)
        ).face
        for key, column in trees.fields(data).items()
    }
    if isinstance(data, dict):  # it may be the dataset's own, so it is for reading only
        return sandbox.wrap(faces, "the sample")
    return faces[0] if isinstance(data, Column) else tuple(faces.values())


def _apply(sandbox: Sandbox, call: SampleCall, sample: Any) -> Any:
    trace, function = sandbox.trace, call.function
    trace.user_file = ""
    if isinstance(function, Transform) or gluon_blocks.is_block(function):
        twin = functools.partial(sandbox.transform, function, place=call.place)
    else:
        twin, trace.needs_check = sandbox.wrap(function, getattr(function, "__name__", "")), True
    try:
        result = call._replace(function=twin).apply(sample)
    except Exception as error:
        trace.refuse(f"raised {type(error).__name__} on a trial sample", is_inherent=False)
    if trace.refusal is not None:
        raise trace.refusal
    return result


def _outputs(trace: Trace, result: Any) -> Any:
    subject = subject_of(result)
    if isinstance(subject, Sample):
        return subject.recipe()
    if type(result) is tuple and result:
        return tuple(_outputs(trace, field) for field in result)
    if type(result) is dict and result and all(map(is_plain, result)):
        return {key: _outputs(trace, field) for key, field in result.items()}
    if is_plain(result):
        return Literal(result)
    trace.refuse("returns something other than arrays of the sample, numbers, tuples and dicts")

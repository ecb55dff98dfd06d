"""Judge per-sample calls before any sample can be read.

Reading a sample from the user's dataset could have side effects, so a call is tried on made-up
ones. That settles only where the call runs: a batched one is traced again on the real samples.
"""

from __future__ import annotations

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.allowed import users_function
from batchload.capture.bytecode import survey
from batchload.capture.trace import TO_BATCH, TraceError
from batchload.capture.tracer import trace_stages
from batchload.graph.params import TRIAL_TASK
from batchload.steps.batch import Batch
from batchload.steps.columns import Rows
from batchload.steps.inputs import Inputs
from batchload.steps.selection import Arity
from batchload.steps.user_code import Passing, SampleCall

_TELLING_NAMES = frozenset({"random", "asnumpy", "asscalar", "print"})


def objection(call: SampleCall) -> str:
    """Why the call can never run batched, or nothing if it may."""
    errors = _trace_errors(call)
    if not errors:
        return ""
    # The made-up samples may have stopped the trace short of what would end it on any sample.
    function = users_function(call.function)
    telling = sorted(_TELLING_NAMES & survey(function.__code__).names) if function else []
    reasons = [str(error) for error in errors if error.for_any_input]
    return next(iter(reasons + [f"uses {name}; {TO_BATCH}" for name in telling]), "")


def is_pure(call: SampleCall) -> bool:
    """Whether it can be traced on an ordinary image."""
    return not _trace_errors(call)


def _trace_errors(call: SampleCall) -> list[TraceError]:
    """One for each made-up sample, or none if the call can be traced on any of them."""
    if call.reason:
        return [TraceError(call.reason, for_any_input=True)]
    count = max(Arity.of(call.function).required, 1) if call.passing is Passing.SPREAD else 1
    label = Rows(np.ones(1, np.int32), None, ArrayLibrary.NUMPY)
    errors = []
    for library in (arrays.current_library(), ArrayLibrary.NUMPY):
        image = Rows(np.ones((1, 32, 32, 3), np.uint8), None, library)
        inputs = Inputs(Batch(TRIAL_TASK), (image, *[label] * (count - 1)))
        error = trace_stages([call], inputs).trace.error
        if error is None:
            return []
        errors.append(error)
    return errors

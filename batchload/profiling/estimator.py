"""The event handler for `gluon.contrib.estimator`."""

from __future__ import annotations

import math
from typing import Any

from batchload.bridge import engine
from batchload.profiling.recorder import EpochTimer, Recorder


def make_handler(recorder: Recorder, name: str, validation_name: str) -> Any:
    """The estimator goes by a handler's base classes, which only a loaded MXNet has."""
    from mxnet.gluon.contrib.estimator import event_handler as events

    kinds = "TrainBegin TrainEnd EpochBegin EpochEnd BatchBegin BatchEnd".split()
    handler = type("ProfilerHandler", (_Events, *(getattr(events, kind) for kind in kinds)), {})
    return handler(recorder, name, validation_name)


class _Events:
    priority = math.inf  # last, so that the update, metrics and checkpoints are part of the step

    def __init__(self, recorder: Recorder, name: str, validation_name: str) -> None:
        self._recorder = recorder
        self._validation_name = validation_name
        self._timer = EpochTimer(recorder, name)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        validation = type(self)(self._recorder, self._validation_name, self._validation_name)
        self._leave_validation = engine.join_validation(estimator, validation)

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._leave_validation()

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._timer.abandon()  # an exception ends an epoch without an event
        self._timer.asking()

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._timer.abandon()  # since the last batch, other handlers ran, and not the loader

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._timer.received(kwargs.get("batch"))

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._timer.asking()

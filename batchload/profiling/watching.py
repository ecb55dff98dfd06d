"""Wrappers of a loader and its iterators, which tell the recorder where steps begin and end."""

from __future__ import annotations

import sys
import warnings
from typing import Any, Callable

from batchload.loader.stats import Stats
from batchload.profiling.recorder import EpochTimer, Recorder
from batchload.stock import gluon_data


class _Wrapper:
    """Passes for `_target`: the estimator, for one, insists on ``isinstance(x, DataLoader)``."""

    __slots__ = ("__weakref__", "_target")

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_target"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._target, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._target.__class__

    def __len__(self) -> int:
        return len(self._target)

    def __bool__(self) -> bool:
        return bool(self._target)


class Watched(_Wrapper):
    """Each loop over it gets an iterator of its own, whose end shows a `break`."""

    __slots__ = ("_loop_name", "_recorder")

    def __init__(self, source: Any, recorder: Recorder, name: str) -> None:
        self._target, self._recorder, self._loop_name = source, recorder, name

    def __iter__(self) -> Any:
        return begin_epoch(self._target, iter, self._recorder, self._loop_name)


class WatchedIterator(Watched):
    """For sources that are also stepped by hand, as a `DataIter` is."""

    __slots__ = ("_by_hand",)

    def __init__(self, source: Any, recorder: Recorder, name: str) -> None:
        super().__init__(source, recorder, name)
        self._by_hand = _TimedIterator(source, recorder, _timer_for(source, recorder, name))

    def __iter__(self) -> Any:
        self._by_hand._timer.finish()
        return super().__iter__()

    def __next__(self) -> Any:
        return next(self._by_hand)

    next = __next__

    def reset(self) -> Any:
        return self._by_hand.reset()


class _TimedIterator(_Wrapper):
    __slots__ = ("_recorder", "_timer")

    def __init__(self, iterator: Any, recorder: Recorder, timer: EpochTimer) -> None:
        self._target, self._recorder, self._timer = iterator, recorder, timer

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if self._recorder.thread.is_fetching:  # for another watched loop, whose data time this is
            return next(self._target)
        try:
            self._timer.asking()
            batch = _fetch(self._recorder, lambda: next(self._target))
            self._timer.received(batch)
        except BaseException:
            self._timer.finish()
            raise
        return batch

    next = __next__

    def reset(self) -> Any:
        return _restart(self._recorder, self._timer, self._target.reset)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            finish_or_warn(self._timer)


def begin_epoch(source: Any, iterate: Callable[[Any], Any], recorder: Recorder, name: str) -> Any:
    """`iterate(source)`, timed."""
    timer = _timer_for(source, recorder, name)
    return _TimedIterator(_restart(recorder, timer, lambda: iterate(source)), recorder, timer)


def finish_or_warn(timer: EpochTimer) -> None:
    """For where nothing can be raised. MXNet reports an operator's error only once."""
    try:
        timer.finish()
    except Exception as error:
        message = f"an operator failed in the last step of {timer.loop.name!r}: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _timer_for(source: Any, recorder: Recorder, name: str) -> EpochTimer:
    stats = getattr(source, "stats", None)
    timer = EpochTimer(recorder, name, stats if isinstance(stats, Stats) else None)
    timer.loop.source = "batchload" if isinstance(stats, Stats) else _family_of(source)
    return timer


def _restart(recorder: Recorder, timer: EpochTimer, call: Callable[[], Any]) -> Any:
    if recorder.thread.is_fetching:
        return call()
    timer.finish()
    timer.asking()
    try:
        return _fetch(recorder, call)
    finally:
        timer.finish()


def _fetch(recorder: Recorder, call: Callable[[], Any]) -> Any:
    recorder.thread.is_fetching = True
    try:
        return call()
    finally:
        recorder.thread.is_fetching = False


def _family_of(source: Any) -> str:
    """Which of MXNet's ways to load data this is: "gluon", "data_iter" or "other"."""
    mxnet = sys.modules.get("mxnet")
    if mxnet is not None and isinstance(source, gluon_data.stock_loader()):
        return "gluon"
    return "data_iter" if mxnet is not None and isinstance(source, mxnet.io.DataIter) else "other"

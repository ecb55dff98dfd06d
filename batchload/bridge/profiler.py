"""Show the loader's stages in the trace of `mx.profiler`."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Iterator

is_running = False


def watch_state(mxnet: Any) -> None:
    """MXNet cannot be asked whether its profiler runs, so listen to the calls that switch it."""
    global is_running
    is_running = os.environ.get("MXNET_PROFILER_AUTOSTART") == "1"
    switch = mxnet.base._LIB.MXSetProcessProfilerState

    def switch_and_note(state: Any, process: Any, *rest: Any) -> int:
        global is_running
        if process == 0:  # and not a parameter server
            is_running = bool(state.value)
        return switch(state, process, *rest)

    mxnet.base._LIB.MXSetProcessProfilerState = switch_and_note


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    # MXNet writes names into its JSON without escaping them.
    plain = "".join(
        char if char.isascii() and char.isprintable() and char not in '"\\' else "_"
        for char in name
    )
    task = _domain().new_task(plain[:100])
    task.start()
    try:
        yield
    finally:
        task.stop()


@functools.lru_cache(maxsize=None)
def _domain() -> Any:
    from mxnet import profiler

    return profiler.Domain("batchload")

"""Show the loader's stages in MXNet's own profiler, while that runs."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Callable, Iterator

from batchload.bridge import patches

is_running = False

_THIS_PROCESS = 0  # and not a parameter server


def watch_state(mxnet: Any) -> None:
    """MXNet cannot be asked whether its profiler runs, so listen to the calls that switch it."""
    global is_running
    is_running = os.environ.get("MXNET_PROFILER_AUTOSTART") == "1"
    for name, runs_at in (("MXSetProcessProfilerState", 1), ("MXProcessProfilePause", 0)):
        patches.replace(mxnet.base._LIB, name, functools.partial(_listening, runs_at))


def _listening(runs_at: int, switch: Callable[..., int]) -> Callable[..., int]:
    def switch_and_note(state: Any, process: int, *rest: Any) -> int:
        global is_running
        if process == _THIS_PROCESS:
            is_running = getattr(state, "value", state) == runs_at
        return switch(state, process, *rest)

    return switch_and_note


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    """Show a stage of the loader in the trace of `mx.profiler`."""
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

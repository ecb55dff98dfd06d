"""Notice code that tests an array's class with `is`, which a stand-in would answer wrongly."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import sys
import types
from typing import Any, Iterator

from batchload.bridge.interception import NDArray
from batchload.capture.deferred import stand_in
from batchload.capture.deferred.session import Session, local

_MOST_EVENTS = 20_000  # calls and returns; watching them is too slow to go on with
_CLASS_OF = frozenset(["type", "__class__"])


def can_watch() -> bool:
    """Not while a profiler has one of Python's hooks, and a debugger the other."""
    return sys.getprofile() is None or sys.gettrace() is None


@contextlib.contextmanager
def watched(session: Session) -> Iterator[None]:
    """Before such a function starts, all arrays become real, and deferring ends."""
    events = itertools.count()

    def watch(frame: Any, event: str, _: object) -> None:
        if next(events) > _MOST_EVENTS:
            set_hook(None)
        elif event == "call" and not _CLASS_OF.isdisjoint(frame.f_code.co_names) and _asks(frame):
            local.session, session.is_refused = None, True
            session.note_read()
            for array in session.made + session.kept:
                stand_in.make_real(array)

    set_hook = sys.setprofile if sys.getprofile() is None else sys.settrace
    set_hook(watch)
    try:
        yield
    finally:
        set_hook(None)


def _asks(frame: Any) -> bool:
    code, names = frame.f_code, frame.f_globals
    if str(names.get("__name__")).partition(".")[0] in ("batchload", "mxnet"):
        return False
    names_class = any(name == "NDArray" or names.get(name) is NDArray for name in code.co_names)
    return names_class and _tests_identity(code)


@functools.lru_cache(maxsize=256)
def _tests_identity(code: types.CodeType) -> bool:
    steps = dis.get_instructions(code)
    return any(step.opname == "IS_OP" or step.argrepr in ("is", "is not") for step in steps)

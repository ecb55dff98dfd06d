"""The batch that a thread is deferring, and which of the user's lines took part in it."""

from __future__ import annotations

import sys
import threading
from typing import Any

from batchload.bridge import patches
from batchload.capture.deferred.report import CodeLine
from batchload.sources.photo_reader import PhotoReader

_NOT_THE_USERS = ("batchload", "mxnet", "numpy", "copy", "contextlib")
_MOST_PROBES = 8  # for each batch; more would mean that a call's constants are random


class Session:
    """One batch in one thread. Closing its scope makes every lazy array real."""

    def __init__(self, reader: PhotoReader, looks_up_lines: bool) -> None:
        self.reader = reader
        self.scope = patches.Scope()
        self.handles: set[Any] = set()  # of the lazy arrays that are alive
        self.lock = threading.RLock()  # the code may hand its arrays to other threads
        self.lazy_classes: set[type] = set()  # of which there have been lazy arrays
        self.patch_ndarray: Any = None  # called before the first lazy array of each class
        self.viewed_dtypes: set[Any] = set()  # of sources that may be the dataset's own memory
        self.new_bytes = 0  # of the sources that were made since memory was last freed
        self.probes_left = _MOST_PROBES
        self.constants: dict[int, Any] = {}  # views of small real arrays, by the id of the array
        self.checked_blocks: dict[int, Any] = {}  # hybridized ones, by id
        self.stock_blocks: set[int] = set()  # those whose Python can run for their graph
        self.uses_pillow = False
        # Of the arrays that the loader handed over: all, and small ones that were only made real.
        self.lazy_samples = self.wasted_samples = 0
        self.looks_up_lines = looks_up_lines  # which is slow
        self.deferred_lines: set[CodeLine] = set()
        self.forcing_lines: dict[CodeLine, str] = {}  # with the function that needed the values

    def log_deferred(self) -> None:
        line, _ = _caller()
        if line:
            self.deferred_lines.add(line)

    def log_forced(self) -> None:
        line, function = _caller()
        if line:
            self.forcing_lines.setdefault(line, function)


class _ThreadSession(threading.local):
    session: Session | None = None
    recording: Session | None = None  # the session, while MXNet is in a mode that the rules know


current = _ThreadSession()


class suspended:
    """Inside, this thread's calls reach MXNet."""

    def __enter__(self) -> None:
        self._outer = current.session, current.recording
        current.session = current.recording = None

    def __exit__(self, *error: object) -> None:
        current.session, current.recording = self._outer


def _caller() -> tuple[CodeLine | None, str]:
    """The user's innermost line, or else MXNet's outermost, and the function that it called."""
    frame: Any = sys._getframe()
    inside, function = None, ""
    while frame is not None:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if module in ("batchload.steps.sample_step", "batchload.capture.deferred.step"):
            break
        if module.partition(".")[0] not in _NOT_THE_USERS:
            return CodeLine(code.co_filename, frame.f_lineno), function
        if module.startswith("mxnet."):
            inside = CodeLine(code.co_filename, frame.f_lineno)
        function = frame.f_locals.get("name", "") if code.co_name == "method" else code.co_name
        if function == "__call__" and "self" in frame.f_locals:
            function = type(frame.f_locals["self"]).__name__
        frame = frame.f_back
    return inside, function

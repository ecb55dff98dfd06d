"""Watch every loader of a script that knows nothing of the profiler."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import types
import weakref
from typing import Any

from batchload.bridge import patches
from batchload.profiling import report, watching
from batchload.profiling.recorder import Recorder
from batchload.stock import gluon_data


class ScriptProfiler:
    """Loops are named for the line of the script that first iterated over their loader."""

    def __init__(self) -> None:
        self._recorder = Recorder(every=1, wait_for=None)
        # By id, since a loader need not be hashable.
        self._names: dict[int, str] = {}

    def attach(self, mxnet: Any) -> None:
        """Take over `__iter__` in MXNet's loaders and in their subclasses, present and future."""
        for base in (gluon_data.stock_loader(), mxnet.io.DataIter):
            self._watch_class(base)
            patches.replace(base, "__init_subclass__", functools.partial(self._subclass_hook, base))

    def final_report(self) -> str:
        for timer in self._recorder.thread.running[::-1]:
            watching.finish_or_warn(timer)
        return report.render(self._recorder)

    def _subclass_hook(self, base: Any, inherited: object) -> Any:
        def init_subclass(cls: Any, **kwargs: Any) -> None:
            super(base, cls).__init_subclass__(**kwargs)
            self._watch_class(cls)

        return classmethod(init_subclass)

    def _watch_class(self, cls: Any) -> None:
        for subclass in cls.__subclasses__():
            self._watch_class(subclass)
        if vars(cls).get("__iter__") is not None:
            patches.replace(cls, "__iter__", self._watched)

    def _watched(self, iterate: Any) -> Any:
        @functools.wraps(iterate)
        def watched(loader: Any) -> Any:
            is_adapter = type(loader).__module__ == "batchload.loader.data_iter"  # of a watched one
            if is_adapter or self._recorder.thread.is_fetching:
                return iterate(loader)
            return watching.begin_epoch(loader, iterate, self._recorder, self._name(loader))

        return watched

    def _name(self, loader: Any) -> str:
        if id(loader) not in self._names:
            site, taken = _call_site(sys._getframe(2)), set(self._names.values())
            names = itertools.chain([site], (f"{site} #{n}" for n in itertools.count(2)))
            # A loader that is made anew for each epoch takes over the name of the one before.
            self._names[id(loader)] = next(name for name in names if name not in taken)
            weakref.finalize(loader, self._names.pop, id(loader), None)
        return self._names[id(loader)]


def _call_site(frame: types.FrameType) -> str:
    libraries = ("mxnet", "batchload", "tqdm")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in libraries:
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"

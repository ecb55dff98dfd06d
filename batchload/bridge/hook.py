"""Run code once MXNet is loaded, without being the one that loads it."""

from __future__ import annotations

import importlib.machinery
import sys
import types
from typing import Any, Callable, Sequence


def when_mxnet_loads(callback: Callable[[types.ModuleType], None]) -> None:
    """Call `callback(mxnet)` now if MXNet is loaded, and otherwise right after its import."""
    if sys.modules.get("mxnet") is not None:
        callback(sys.modules["mxnet"])
    else:
        sys.meta_path.insert(0, _Finder(callback))


class _Finder:
    """Stays in place until an import succeeds: a mere `find_spec` does not use it up."""

    def __init__(self, callback: Callable[[types.ModuleType], None]) -> None:
        self.callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "mxnet":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, inner: Any, finder: _Finder) -> None:
        self._inner = inner
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: Any) -> None:
        from batchload.bridge.shims import prepare_import

        module.__loader__ = module.__spec__.loader = self._inner
        prepare_import()
        _attach_leftovers()
        self._inner.exec_module(module)
        _attach_leftovers()  # now also to the subpackages that had failed
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)
            self._finder.callback(module)


def _attach_leftovers() -> None:
    """Submodules outlive a failed import, and Python does not attach them to the next attempt."""
    for name, module in list(sys.modules.items()):
        parent, _, child = name.rpartition(".")
        if name.startswith("mxnet.") and sys.modules.get(parent):
            vars(sys.modules[parent]).setdefault(child, module)

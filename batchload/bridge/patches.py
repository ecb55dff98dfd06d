"""Every change that batchload makes to the user's process. docs/installing.md lists them.

Other modules say what a replacement or a hook does; only this one puts it in place.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import os
import sys
import threading
import types
from importlib.machinery import ModuleSpec
from typing import Any, Callable, Iterator, Sequence

from batchload.bridge.versions import version_tuple
from batchload.common import moved

# Given what an attribute holds, returns what it is to hold instead.
Wrap = Callable[[Any], Any]

_LARGEST_HEAP_BLOCK = (32 << 20) - (16 << 10)
_ABSENT = object()

_lock = threading.RLock()
_replaced: dict[tuple[int, str], _Attribute] = {}


def replace(owner: Any, name: str, wrap: Wrap) -> Callable[[], None]:
    """Put `wrap(original)` in the place of `owner.name`, for all threads. Returns how to undo it.

    Replacements of one attribute nest, and may be undone in any order. One `wrap` that several
    callers hold is applied once, until the last lets go. An attribute that is new is given as None.
    """
    key = id(owner), name
    with _lock:
        attribute = _replaced.get(key) or _replaced.setdefault(key, _Attribute(owner, name))
        attribute.hold([*attribute.wraps, wrap])

    def undo() -> None:
        with _lock:
            wraps = list(attribute.wraps)
            wraps.remove(wrap)
            attribute.hold(wraps)
            if not wraps:
                del _replaced[key]

    return undo


@contextlib.contextmanager
def replaced(owner: Any, name: str, wrap: Wrap) -> Iterator[None]:
    """`replace`, for the length of a block."""
    undo = replace(owner, name, wrap)
    try:
        yield
    finally:
        undo()


def original(owner: Any, name: str) -> Any:
    """What `owner.name` would be without our replacements."""
    attribute, value = _replaced.get((id(owner), name)), getattr(owner, name, None)
    return attribute.original if attribute and attribute.is_untouched() else value


class _Attribute:
    def __init__(self, owner: Any, name: str) -> None:
        self.wraps: list[Wrap] = []
        self.original: Any = None
        self._owner, self._name = owner, name
        self._stored = self._ours = object()  # in the owner's own dict: before us, and from us

    def is_untouched(self) -> bool:
        return vars(self._owner).get(self._name, _ABSENT) is self._ours

    def hold(self, wraps: list[Wrap]) -> None:
        owner, name = self._owner, self._name
        if not self.is_untouched():  # then what someone else has put there stays, under ours
            self.original = getattr(owner, name, None)
            self._stored = vars(owner).get(name, _ABSENT)
        value = self.original if wraps else self._stored
        for wrap in dict.fromkeys(wraps):
            value = wrap(value)
        if value is not _ABSENT:
            setattr(owner, name, value)
        elif name in vars(owner):
            delattr(owner, name)
        self.wraps, self._ours = wraps, value


def at_fork(**hooks: Callable[[], None]) -> None:
    """`os.register_at_fork`, where there is one. Before a fork, the latest hook runs first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def at_exit(hook: Callable[[], None]) -> None:
    atexit.register(hook)


def alias_moved_modules() -> None:
    sys.modules.update(moved.aliases())


def raise_allocator_threshold() -> None:
    """Make glibc keep freed batches' memory, which it does once it has freed a block this large.

    Faulting it in again for each batch would cost several times the kernels.
    """
    import numpy as np  # here, so that the doctor runs without it

    np.empty(_LARGEST_HEAP_BLOCK, np.uint8)


def allow_borrowed_bytes(mxnet: types.ModuleType) -> None:
    """MXNet 1.6 can make an array on NumPy's uint8 memory, but does not list that dtype."""
    mxnet.nd.ndarray.DLDataType.TYPE_MAP.setdefault("uint8", (1, 8, 1))


def when_loaded(name: str, callback: Callable[[types.ModuleType], None]) -> None:
    """Call `callback(module)` now if it is loaded, and otherwise right after its import."""
    if sys.modules.get(name) is not None:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    """Stays in place until an import succeeds: a mere `find_spec` does not use it up."""

    def __init__(self, name: str, callback: Callable[[types.ModuleType], None]) -> None:
        self.name, self.callback = name, callback

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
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
        module.__loader__ = module.__spec__.loader = self._inner
        with _importing_mxnet() if self._finder.name == "mxnet" else contextlib.nullcontext():
            self._inner.exec_module(module)
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)
            self._finder.callback(module)


@contextlib.contextmanager
def _importing_mxnet() -> Iterator[None]:
    _prepare_import()
    _attach_leftovers()
    yield
    _attach_leftovers()  # now also to the subpackages that had failed


def _attach_leftovers() -> None:
    """Submodules outlive a failed import, and Python does not attach them to the next attempt."""
    for name, module in list(sys.modules.items()):
        parent, _, child = name.rpartition(".")
        if name.startswith("mxnet.") and sys.modules.get(parent):
            vars(sys.modules[parent]).setdefault(child, module)


def _prepare_import() -> None:
    """Restore the names that MXNet reads while it is imported."""
    import numpy as np

    if "bool" not in vars(np):
        # It has to stay: masked assignment in mx.np reads it much later.
        vars(np)["bool"] = bool
    if "distutils" not in sys.modules and importlib.util.find_spec("distutils") is None:
        _provide_distutils_version()


def _provide_distutils_version() -> None:
    # MXNet only ever compares two versions, and tuples can do that.
    package = importlib.util.module_from_spec(ModuleSpec("distutils", None, is_package=True))
    module = importlib.util.module_from_spec(ModuleSpec("distutils.version", None))
    vars(module).update(LooseVersion=version_tuple, StrictVersion=version_tuple)
    vars(package).update(version=module)
    sys.modules.update({"distutils": package, "distutils.version": module})


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.RLock()


at_fork(after_in_child=_unlock_in_child)

"""Every change that batchload makes to the user's process. docs/contributing.md lists them.

Other modules say what a replacement or a hook does; only this one puts it in place. The
exception is `startup.py`, which has to work before batchload is imported.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import os
import sys
import threading
import types
from importlib.machinery import ModuleSpec
from typing import Any, Callable, Iterator, Sequence

from batchload.common import compat, stored

# Given what an attribute holds, returns what it is to hold instead.
Wrap = Callable[[Any], Any]

_LARGEST_HEAP_BLOCK = (32 << 20) - (16 << 10)
_ABSENT, _NOTHING = object(), object()

_attributes: dict[tuple[int, str], _Attribute] = {}


class _OpenScopes(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


_open = _OpenScopes()


def replace(owner: Any, name: str, wrap: Wrap) -> Callable[[], None]:
    """Put `wrap(original)` in the place of `owner.name`, for all threads. Returns how to undo it.

    Replacements of one attribute nest, and may be undone in any order. One `wrap` that several
    callers hold is applied once, until the last lets go. An attribute that is new is given as None.
    """
    attribute, holder = _attribute(owner, name), object()
    attribute.set(holder, wrap)
    return functools.partial(attribute.set, holder, None)


@contextlib.contextmanager
def replaced(owner: Any, name: str, wrap: Wrap) -> Iterator[None]:
    """`replace`, for the length of a block."""
    undo = replace(owner, name, wrap)
    try:
        yield
    finally:
        undo()


class Scope:
    """Changes that last while the user's code runs, where Ctrl-C may come at any instruction.

    So each change's undoing is noted before it is made, and is safe to repeat.
    """

    def __init__(self) -> None:
        self._undos: list[Callable[[], None]] = []
        self._siblings = _open.scopes
        self._siblings.append(self)

    def replace(self, owner: Any, name: str, wrap: Wrap) -> None:
        attribute = _attribute(owner, name)
        self._undos.append(functools.partial(attribute.set, self, None))
        attribute.set(self, wrap)

    def on_close(self, undo: Callable[[], None]) -> None:
        self._undos.append(undo)

    def close(self) -> None:
        while self._undos:
            self._undos[-1]()
            self._undos.pop()
        if self in self._siblings:
            self._siblings.remove(self)


def closing_scopes(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function`, and close every `Scope` that it opened, even after Ctrl-C.

    An interrupt may cut the closing itself short, so that is done twice.
    """
    scopes = _open.scopes
    outer = len(scopes)
    try:
        try:
            return function(*args)
        finally:
            while len(scopes) > outer:
                scopes[-1].close()
    finally:
        while len(scopes) > outer:
            scopes[-1].close()


def original(owner: Any, name: str) -> Any:
    """What `owner.name` would be without our replacements."""
    attribute, value = _attributes.get((id(owner), name)), getattr(owner, name, None)
    return attribute.original if attribute and attribute.is_ours() else value


def _attribute(owner: Any, name: str) -> _Attribute:
    key = id(owner), name
    return _attributes.get(key) or _attributes.setdefault(key, _Attribute(owner, name))


class _Attribute:
    def __init__(self, owner: Any, name: str) -> None:
        self.original: Any = None
        self._owner, self._name, self._vars = owner, name, vars(owner)
        self._wraps: dict[object, Wrap] = {}  # by who holds them
        self._stored: Any = _ABSENT  # in the owner's own dict, before us
        # What we put there last, and before that: an interrupt may leave either in place.
        self._latest = self._previous = _NOTHING

    def is_ours(self) -> bool:
        stored = self._vars.get(self._name, _ABSENT)
        return stored is self._latest or stored is self._previous

    def set(self, holder: object, wrap: Wrap | None) -> None:
        """Add the holder's wrap, or take it away."""
        owner, name = self._owner, self._name
        with _lock.current:
            if self.is_ours():
                self._previous = self._vars[name]
            else:  # what someone else has put there stays, under ours
                self.original = getattr(owner, name, None)
                self._stored = self._vars.get(name, _ABSENT)
            if wrap is None:
                self._wraps.pop(holder, None)
            else:
                self._wraps[holder] = wrap
            value = self._stored
            if self._wraps:
                value = self.original
                for each in dict.fromkeys(self._wraps.values()):
                    value = self._latest = each(value)
            if value is not _ABSENT:
                setattr(owner, name, value)
            elif name in self._vars:
                delattr(owner, name)
            self._previous = _NOTHING
            if not self._wraps:
                self._latest = _NOTHING


def at_fork(**hooks: Callable[[], None]) -> None:
    """`os.register_at_fork`, where there is one. Before a fork, the latest hook runs first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class ProcessLock:
    """A re-entrant lock, `current`, that a forked child replaces with a free one.

    A fork copies no other threads, so one that held the lock would never release it there.
    """

    def __init__(self) -> None:
        self._renew()
        at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.current = threading.RLock()


def at_exit(hook: Callable[[], None]) -> None:
    atexit.register(hook)


def add_paths_for_old_pickles() -> None:
    for name in compat.DELETED_MODULES:
        sys.modules[name] = compat.add_old_names(types.ModuleType(name), stored.find)
    for name in compat.PACKAGES:
        compat.add_old_names(importlib.import_module(name), stored.find)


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
                    spec.loader = _CallingLoader(spec.loader, self)  # type: ignore[assignment]
                return spec
        return None


class _CallingLoader:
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
    _attach_leftovers()
    yield
    _attach_leftovers()  # now also to the subpackages that had failed


def _attach_leftovers() -> None:
    """Submodules outlive a failed import, and Python does not attach them to the next attempt."""
    for name, module in list(sys.modules.items()):
        parent, _, child = name.rpartition(".")
        if name.startswith("mxnet.") and sys.modules.get(parent):
            vars(sys.modules[parent]).setdefault(child, module)


_lock = ProcessLock()

"""Pickle for the way to a worker and back: arrays apart from the rest, and classes by identity.

A class that cannot be imported (the main script's, a notebook's, a function's) goes to a spawned
worker by value, and comes back as the loader's id for it. So an exception arrives as the very type
that the user catches. A forked worker has the same ids to begin with.
"""

from __future__ import annotations

import functools
import io
import pickle
import sys
from typing import Any

import cloudpickle
import numpy as np

from batchload.bridge import arrays, handles
from batchload.execution.processes import reachable

_ARRAY_MAKER = np.empty(0).__reduce_ex__(5)[0]

_loader_ids: dict[type, tuple[int, str]] = {}  # in a spawned worker


class Pickler(cloudpickle.Pickler):
    """`by_value` is for a process that is no copy of ours; `apart` collects arrays in `buffers`."""

    def __init__(self, by_value: bool, apart: bool) -> None:
        self.buffers: list[memoryview] = []
        self._stream = io.BytesIO()
        self._by_value = by_value
        self._copied_classes: list[type] = []
        buffers = self.buffers
        super().__init__(
            self._stream, 5, (lambda buffer: buffers.append(buffer.raw())) if apart else None
        )

    def dumps(self, value: Any) -> bytes:
        self.dump(value)
        self.dump({cls: _identity(cls) for cls in self._copied_classes})
        return self._stream.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if _is_ordinary(value):
            return NotImplemented
        if isinstance(value, type) and not _is_importable(value):
            if not self._by_value:
                return _class_with, _loader_ids.get(value) or _identity(value)
            self._copied_classes.append(value)
        if type(value) is reachable.CachedFunction and not _is_importable(value):
            kept = [value()] if reachable.keeps_settings(value) else []
            return _cached, (value.__wrapped__, value.cache_info().maxsize, kept)
        if type(value) is functools.cached_property:  # whose lock cannot be pickled
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        library = arrays.library_of(value)
        if library is arrays.ArrayLibrary.NUMPY and type(value) in (np.ndarray, np.memmap):
            # Only a contiguous array is kept out of the pickle itself.
            return np.require(value, requirements=["C", "E"]).__reduce_ex__(5)
        if library in (arrays.ArrayLibrary.LEGACY, arrays.ArrayLibrary.MX_NP):
            return arrays.copy_in, (arrays.view(value), library)
        return handles.reduced(value) or super().reducer_override(value)


def packed(value: Any, by_value: bool = False) -> list[memoryview]:
    """The pickle and then its arrays, which are the arguments of `loads`."""
    pickler = Pickler(by_value, apart=True)
    return [memoryview(pickler.dumps(value)), *pickler.buffers]


def loads(data: bytes | bytearray | memoryview, *buffers: bytearray) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data), buffers=buffers)
    value = unpickler.load()
    _loader_ids.update(unpickler.load())
    return value


def _cached(function: Any, maxsize: int | None, kept: list[Any]) -> Any:
    """The function under `lru_cache` again. Its first result is the loader's, if that was kept."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return kept.pop() if kept else function(*args, **kwargs)

    return functools.lru_cache(maxsize, typed=True)(call)


def _is_ordinary(value: Any) -> bool:
    """A quick answer for what every message holds, which plain pickle gets right."""
    cls = type(value)
    if cls is np.ndarray:
        return bool(value.flags.c_contiguous)
    if isinstance(value, type):
        return value is np.dtype or _is_ours(value)
    return value is _ARRAY_MAKER or _is_ours(cls) or isinstance(value, np.dtype)


def _is_ours(cls: type) -> bool:
    return str(cls.__module__).startswith("batchload.") and "<" not in cls.__qualname__


def _identity(cls: type) -> tuple[int, str]:
    return id(cls), cls.__qualname__  # which a copy made by value does not keep


def _is_importable(cls: Any) -> bool:
    if cls.__module__ == "builtins":
        return True
    found: Any = sys.modules.get(cls.__module__) if cls.__module__ != "__main__" else None
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls


@functools.lru_cache(maxsize=64)
def _class_with(identity: int, name: str) -> type:
    classes: list[type] = [object]
    for cls in classes:  # which grows meanwhile
        if _identity(cls) == (identity, name):
            return cls
        subclasses: list[type] = type.__subclasses__(cls)
        classes += [each for each in subclasses if each.__base__ is cls]
    raise pickle.UnpicklingError(f"the class {name} exists in only one of loader and worker")

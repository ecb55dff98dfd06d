"""MXNet's operators: their handles, and calls on NumPy data where no kernel gives their result."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple, TypeVar

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary

_Entry = TypeVar("_Entry")


@functools.lru_cache(maxsize=None)
def handle_of(name: str) -> int | None:
    import mxnet as mx

    if name.encode() not in all_names():  # an error can abort the process under MXNet 1.6
        return None
    handle = ctypes.c_void_p()
    return None if mx.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)) else handle.value


@functools.lru_cache(maxsize=None)
def all_names() -> frozenset[bytes]:
    """The names of this build's operators, with their aliases."""
    import mxnet as mx

    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    mx.base.check_call(mx.base._LIB.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names)))
    return frozenset(names[: count.value])


def go_through_ctypes() -> bool:
    """Whether operators are called from Python. In a build with Cython they cannot be wrapped."""
    import mxnet as mx

    return bool(mx.nd.NDArray.__base__.__module__ == "mxnet._ctypes.ndarray")


def by_handle(table: dict[str, _Entry]) -> dict[int, _Entry]:
    """The entries for this build's operators. A name may have aliases, which share its handle."""
    return {handle: entry for name, entry in table.items() if (handle := handle_of(name))}


@functools.lru_cache(maxsize=None)
def flags() -> tuple[bool, ...]:
    """The last arguments of `_imperative_invoke`, all False. Versions differ in how many."""
    from mxnet._ctypes.ndarray import _imperative_invoke as invoke

    return (False,) * (invoke.__code__.co_argcount - 5)


class Operator(NamedTuple):
    """Calls MXNet itself, whatever is being deferred. Its inputs may be NumPy arrays."""

    name: str

    def __call__(self, *inputs: Any, **parameters: Any) -> Any:
        from mxnet._ctypes.ndarray import _imperative_invoke as invoke

        given = [_as_ndarray(each) if isinstance(each, np.ndarray) else each for each in inputs]
        return invoke(
            handle_of(self.name), given, list(parameters), parameters.values(), None, *flags()
        )


def _as_ndarray(values: np.ndarray) -> Any:
    owner = arrays.owner_of(values)
    return arrays.copy_in(values, ArrayLibrary.LEGACY) if owner is None else owner


def decode(data: bytes | memoryview, is_grey: bool) -> np.ndarray:
    encoded = np.frombuffer(data, np.uint8)
    return arrays.view(Operator("_cvimdecode")(encoded, flag=int(not is_grey)))

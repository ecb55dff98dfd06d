"""The methods and properties that replace NDArray's own while lazy arrays exist."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import mxnet as mx
import numpy as np

from batchload.bridge.interception import HANDLE_SLOT, NDArray, NumpyNDArray, is_cpu
from batchload.capture.deferred import lazy
from batchload.capture.deferred.lazy import LazyHandle
from batchload.capture.deferred.session import Session, current
from batchload.capture.rules import layout
from batchload.capture.rules.calls import Change, NoRule
from batchload.graph.expr import Expr
from batchload.graph.types import ArrayType

_LARGEST_REWRITTEN = 1 << 15  # elements

_get_handle, _set_handle = HANDLE_SLOT.__get__, HANDLE_SLOT.__set__


# The functions up to `_setitem` get a lazy array's handle and class, and then the arguments of the
# method. They return None to leave the call to MXNet.


def _copyto(handle: LazyHandle, cls: type, other: Any) -> Any:
    return (
        lazy.new(handle.session, handle.expr, cls) if other is not None and is_cpu(other) else None
    )


def _as_other_class(handle: LazyHandle, cls: type) -> Any:
    other = NDArray if cls is NumpyNDArray else NumpyNDArray
    return _view(handle, other, Change((), handle.expr.type), 0)


def _reshape(handle: LazyHandle, cls: type, *sizes: Any, shape: Any = None, **rest: Any) -> Any:
    sizes = sizes or (shape,)
    sizes = tuple(sizes[0]) if len(sizes) == 1 and type(sizes[0]) in (tuple, list) else sizes
    return None if rest else _view(handle, cls, layout.reshape(handle.expr.type, sizes), 0)


def _getitem(handle: LazyHandle, cls: type, key: Any) -> Any:
    if type(key) is slice and key.start is key.stop is None and key.step in (None, 1):
        return None  # the array itself
    change, first = layout.indexed(handle.expr.type, key)
    if first is None:
        return lazy.new(handle.session, lazy.expr_after(handle, change), cls)
    return _view(handle, cls, change, first)


def _view(handle: LazyHandle, cls: type, change: Change, first: int) -> Any:
    view = lazy.new(handle.session, lazy.expr_after(handle, change), cls)
    memory = _get_handle(view).memory = handle.memory = handle.memory or lazy.SharedMemory(handle)
    memory.starts[_get_handle(view)] = memory.starts[handle] + first
    return view


def _setitem(handle: LazyHandle, cls: type, key: Any, value: Any) -> Any:
    """A number that is written into a small array, such as a label."""
    given = handle.expr.type
    if not isinstance(value, mx.base.numeric_types) or math.prod(given.shape) > _LARGEST_REWRITTEN:
        return None
    parts, _ = layout.spans_of(given.shape, key)
    layout.require(lazy.is_stored_alike(value, given.dtype))
    values = lazy.values_of(handle).copy()
    values[tuple(parts)] = value
    return lazy.write(handle, Expr(values, (), given)) or None


def _method(answer: Callable[..., Any]) -> Callable[[Any], Any]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        name = original.__name__

        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            handle, result = _get_handle(self), None
            if type(handle) is LazyHandle and handle.expr and handle.session is current.recording:
                try:
                    result = answer(handle, type(self), *args, **kwargs)
                except NoRule:
                    result = None
            if result is None:
                return original(self, *args, **kwargs)
            return None if name == "__setitem__" else result

        return method

    return wrap


def _known(read: Callable[[ArrayType], Any]) -> Callable[[Any], Any]:
    """For a property that the expression's type can answer."""

    def wrap(original: property) -> property:
        real: Any = original.fget

        def get(self: Any) -> Any:
            handle = _get_handle(self)
            expr = handle.expr if type(handle) is LazyHandle else None
            return real(self) if expr is None else read(expr.type)

        return property(get)

    return wrap


def _filling(_: Any) -> property:
    def get(self: Any) -> Any:
        handle = _get_handle(self)
        if type(handle) is LazyHandle and handle.expr is not None:
            lazy.fill(handle)
        return handle

    return property(get, _set_handle)


def _reading(original: Callable[[Any], np.ndarray]) -> Callable[[Any], np.ndarray]:
    def asnumpy(self: Any) -> np.ndarray:
        handle = lazy.handle_of(self)
        return original(self) if handle is None else np.array(lazy.values_of(handle), order="C")

    return asnumpy


def _writing(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    def copy_from(self: Any, values: Any) -> None:
        lazy.before_write(self)
        original(self, values)

    return copy_from


def _forgetting(original: Callable[[Any], None]) -> Callable[[Any], None]:
    def delete(self: Any) -> None:
        handle = _get_handle(self)
        if type(handle) is LazyHandle and handle.expr is not None:
            handle.forget()
        else:
            original(self)

    return delete


_ATTRIBUTES = {
    "__del__": _forgetting,
    "handle": _filling,
    "asnumpy": _reading,
    "_sync_copyfrom": _writing,  # the one write that is no operator
    "shape": _known(lambda given: given.shape),
    "dtype": _known(lambda given: given.dtype.type),
    "context": _known(lambda given: mx.cpu(0)),
    "stype": _known(lambda given: "default"),
    "copyto": _method(_copyto),
    "reshape": _method(_reshape),
    "__getitem__": _method(_getitem),
    "__setitem__": _method(_setitem),
    "as_np_ndarray": _method(_as_other_class),
}
# Those that the class of NumPy mode does not inherit.
_NUMPY_MODE_ATTRIBUTES = {
    "ctx": _ATTRIBUTES["context"],
    "as_nd_ndarray": _method(_as_other_class),
    **{name: _ATTRIBUTES[name] for name in ("copyto", "__getitem__", "__setitem__")},
}


def patch_ndarray(session: Session, cls: type) -> None:
    """Replace the methods that lazy arrays of `cls` need, until the session's scope is closed."""
    if cls is NumpyNDArray and NDArray not in session.lazy_classes:
        patch_ndarray(session, NDArray)
    for name, wrap in (_ATTRIBUTES if cls is NDArray else _NUMPY_MODE_ATTRIBUTES).items():
        session.scope.replace(cls, name, wrap)
    session.scope.on_close(functools.partial(lazy.fill_all, session))
    session.lazy_classes.add(cls)

"""Lazy arrays: instances of `NDArray` itself, whose handle is empty and holds an expression.

Whatever MXNet does with an array, it first reads `array.handle`. While lazy arrays exist, that is a
property which computes the values and fills the handle in. So a call that we do not know gets a
real array, and no test of its class can differ.

In NumPy mode the class is `mxnet.np.ndarray`. Expressions are the same for both classes.
"""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any, Callable

import mxnet as mx
import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.bridge.interception import ARRAY_CLASSES, HANDLE_SLOT, NDArray, NumpyNDArray, is_cpu
from batchload.capture.deferred.evaluate import evaluate, source_type
from batchload.capture.deferred.session import Session, current
from batchload.capture.rules import layout
from batchload.capture.rules.calls import Change, NoRule
from batchload.graph import operations as op
from batchload.graph.expr import Expr
from batchload.graph.types import ArrayType

FEW_VALUES = 16  # as in a label or a mean, which cost nothing to compute

_LONGEST_CHAIN = 48
_MOST_NEW_BYTES = 24 << 20
_LARGEST_REWRITTEN = 1 << 15  # elements

_blank = object.__new__
_get_handle, _set_handle = HANDLE_SLOT.__get__, HANDLE_SLOT.__set__


class LazyHandle(ctypes.c_void_p):
    """A null handle, until `fill` has computed `expr` and set that to None."""

    __slots__ = ("expr", "has_dependents", "memory", "session")
    __hash__: Any = object.__hash__

    expr: Any
    has_dependents: bool  # whether another expression was derived from it
    memory: _SharedMemory | None
    session: Session  # which holds it for as long as it is lazy

    def forget(self) -> None:
        self.session.handles.discard(self)
        if self.memory is not None:
            self.memory.starts.pop(self, None)
        self.expr = self.memory = None


class _SharedMemory:
    """An array and its views, with the element at which each starts. A write makes all real."""

    def __init__(self, handle: LazyHandle) -> None:
        self.whole: Expr = handle.expr
        self.starts = {handle: 0}


def handle_of(array: Any) -> LazyHandle | None:
    """None unless the NDArray is lazy."""
    handle = _get_handle(array)
    return handle if type(handle) is LazyHandle and handle.expr is not None else None


def expr_of(array: Any) -> Expr | None:
    handle = _get_handle(array)
    return handle.expr if type(handle) is LazyHandle else None


def expr_for(source: Any) -> Expr:
    return Expr(source, (), _type_of(source.shape, source.dtype))


@functools.lru_cache(maxsize=32)
def _type_of(shape: tuple[int, ...], dtype: np.dtype) -> ArrayType:
    return ArrayType(ArrayLibrary.LEGACY, shape, dtype)


def start(session: Session, source: Any, cls: type) -> Any:
    """A lazy array of a NumPy array that nobody will change, or of an encoded image."""
    if session.new_bytes > _MOST_NEW_BYTES:
        _free_memory(session)
    session.new_bytes += own_bytes(source)
    return new(session, expr_for(source), cls)


def own_bytes(source: Any) -> int:
    """The memory that a source keeps in use. A view of a dataset or a cache is read-only."""
    return 0 if type(source) is np.ndarray and not source.flags.writeable else source.nbytes


def new(session: Session, expr: Expr, cls: type) -> Any:
    if not session.has_lazy_arrays:
        _patch_ndarray(session)
    handle = LazyHandle()
    handle.expr, handle.has_dependents, handle.memory = expr, False, None
    handle.session = session
    session.handles.add(handle)
    array: Any = _blank(cls)
    _set_handle(array, handle)
    array.writable = True
    if session.looks_up_lines:
        session.log_deferred()
    return array


def expr_after(handle: LazyHandle, change: Change) -> Expr:
    """The expression after a change. It starts from computed values where being lazy would cost.

    That is a long chain, work that a second expression would repeat, and a rounding that could
    turn a kernel's last bit into another integer.
    """
    expr = handle.expr
    if (
        handle.has_dependents
        or len(expr.operations) > _LONGEST_CHAIN
        or (change.rounds and op.is_approximate(expr.operations, source_type(expr)))
    ):
        expr = Expr(values_of(handle, is_forced=False), (), expr.type)
    handle.has_dependents = True
    return Expr(expr.source, expr.operations + change.operations, change.type)


def write(handle: LazyHandle, expr: Expr) -> bool:
    """Give the array a new value. False if it has views, whose sharing is left to MXNet."""
    if handle.memory is not None and len(handle.memory.starts) > 1:
        return False
    handle.expr, handle.has_dependents, handle.memory = expr, False, None
    return True


def values_of(handle: LazyHandle, is_forced: bool = True) -> np.ndarray:
    """For reading. The array keeps them, so that nothing is computed twice."""
    expr = handle.expr
    if not expr.operations and type(expr.source) is np.ndarray:
        return expr.source
    session, values = current.session, evaluate(expr)
    if session and is_forced and session.looks_up_lines and values.size > FEW_VALUES:
        session.log_forced()
    if 2 * values.size < math.prod(expr.source.shape):  # a view would keep all of the source
        values = values.copy()
    with handle.session.lock:
        handle.session.new_bytes += values.nbytes
        if handle.expr is expr:  # another thread may have made it real
            handle.expr = Expr(values, (), expr.type)
    return values


def fill(handle: LazyHandle) -> None:
    """Make the array real, and all that share its memory."""
    with handle.session.lock:
        expr, memory, session = handle.expr, handle.memory, current.session
        if expr is None:
            return
        if session and session.looks_up_lines and math.prod(expr.type.shape) > FEW_VALUES:
            session.log_forced()
        if memory is None or len(memory.starts) == 1:
            return _take_over(handle, _real_array(expr))
        flat = _real_array(memory.whole).reshape(-1)
        for view, first in list(memory.starts.items()):
            if view.expr is not None:
                shape = view.expr.type.shape
                _take_over(view, flat[first : first + math.prod(shape)].reshape(shape))


def before_write(array: Any) -> None:
    """Make real whatever would still read this array, as a large sample reads its dataset."""
    session = current.session
    if not (session and session.reads_dataset and type(array) in ARRAY_CLASSES):
        return
    if handle_of(array) is None and array.size and arrays.on_host(array):
        target = arrays.view(array)
        for handle in list(session.handles):
            source = handle.expr and handle.expr.source
            if type(source) is np.ndarray and np.may_share_memory(source, target):
                fill(handle)


def _real_array(expr: Expr) -> Any:
    values = evaluate(expr)
    is_mxnets_result = expr.operations and type(expr.operations[-1]) in (op.Resize, op.Pointwise)
    owner = arrays.owner_of(values) if is_mxnets_result else None
    return arrays.copy_in(values, ArrayLibrary.LEGACY) if owner is None else owner


def _take_over(handle: LazyHandle, real: Any) -> None:
    pointer, real.handle.value = real.handle.value, None
    handle.value = pointer
    handle.forget()


def _free_memory(session: Session) -> None:
    """Compute the arrays that are smaller than their sources, which can then be freed."""
    session.new_bytes = 0
    session.constants.clear()
    for handle in list(session.handles):
        if (expr := handle.expr) is not None:
            size = math.prod(expr.type.shape) * expr.type.dtype.itemsize
            if 2 * size < own_bytes(expr.source):
                write(handle, Expr(np.array(evaluate(expr), order="C"), (), expr.type))


# NDArray's own methods. Each gets a lazy array's handle and class, and returns None to leave the
# call to MXNet.


def _copyto(handle: LazyHandle, cls: type, other: Any) -> Any:
    return new(handle.session, handle.expr, cls) if other is not None and is_cpu(other) else None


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
        return new(handle.session, expr_after(handle, change), cls)
    return _view(handle, cls, change, first)


def _view(handle: LazyHandle, cls: type, change: Change, first: int) -> Any:
    view = new(handle.session, expr_after(handle, change), cls)
    memory = _get_handle(view).memory = handle.memory = handle.memory or _SharedMemory(handle)
    memory.starts[_get_handle(view)] = memory.starts[handle] + first
    return view


def _setitem(handle: LazyHandle, cls: type, key: Any, value: Any) -> Any:
    """A number that is written into a small array, such as a label."""
    given = handle.expr.type
    if not isinstance(value, mx.base.numeric_types) or math.prod(given.shape) > _LARGEST_REWRITTEN:
        return None
    parts, _ = layout.spans_of(given.shape, key)
    layout.require(is_stored_alike(value, given.dtype))
    values = values_of(handle).copy()
    values[tuple(parts)] = value
    return write(handle, Expr(values, (), given)) or None


def is_stored_alike(value: Any, dtype: np.dtype) -> bool:
    """Whether NumPy and MXNet surely store this number alike."""
    return bool(abs(value) < 2**24 if dtype == np.float32 else value in range(128))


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
            fill(handle)
        return handle

    return property(get, _set_handle)


def _reading(original: Callable[[Any], np.ndarray]) -> Callable[[Any], np.ndarray]:
    def asnumpy(self: Any) -> np.ndarray:
        handle = handle_of(self)
        return original(self) if handle is None else np.array(values_of(handle), order="C")

    return asnumpy


def _writing(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    def copy_from(self: Any, values: Any) -> None:
        before_write(self)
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


def _patch_ndarray(session: Session) -> None:
    def fill_all() -> None:
        """Those that the user's code has kept. No lazy array may outlive the patches."""
        current.recording, session.looks_up_lines = None, False
        errors = []
        for handle in list(session.handles):
            try:
                fill(handle)
            except Exception as error:  # MXNet refuses an empty array, but a null one crashes it
                _take_over(handle, NDArray(mx.nd.ndarray._new_empty_handle()))
                errors.append(error)
        if errors:
            raise errors[0]

    for name, wrap in _ATTRIBUTES.items():
        session.scope.replace(NDArray, name, wrap)
    for name, wrap in _NUMPY_MODE_ATTRIBUTES.items():
        session.scope.replace(NumpyNDArray, name, wrap)
    session.scope.on_close(fill_all)
    session.has_lazy_arrays = True

"""Lazy arrays: instances of `NDArray` itself, whose handle is empty and holds an expression.

Whatever MXNet does with an array, it first reads `array.handle`. While lazy arrays exist, that is a
property which computes the values and fills the handle in. So a call that we do not know gets a
real array, and no test of its class can differ.

`lazy_methods.py` has that property, and the other methods that are replaced meanwhile.

In NumPy mode the class is `mxnet.np.ndarray`. Expressions are the same for both classes.
"""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

import mxnet as mx
import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.bridge.interception import ARRAY_CLASSES, HANDLE_SLOT, NDArray
from batchload.capture.deferred.evaluate import evaluate, is_approximate
from batchload.capture.deferred.session import Session, current
from batchload.capture.rules.calls import Change
from batchload.graph import operations as op
from batchload.graph.expr import Expr
from batchload.graph.types import ArrayType
from batchload.steps.samples import LARGE_BYTES

FEW_VALUES = 16  # as in a label or a mean, which cost nothing to compute

_LONGEST_CHAIN = 48
_MOST_NEW_BYTES = 24 << 20

_blank = object.__new__
_get_handle, _set_handle = HANDLE_SLOT.__get__, HANDLE_SLOT.__set__


class LazyHandle(ctypes.c_void_p):
    """A null handle, until `fill` has computed `expr` and set that to None."""

    __slots__ = ("expr", "has_dependents", "memory", "session")
    __hash__: Any = object.__hash__

    expr: Any
    has_dependents: bool  # whether another expression was derived from it
    memory: SharedMemory | None
    session: Session  # which holds it for as long as it is lazy

    def forget(self) -> None:
        self.session.handles.discard(self)
        if self.memory is not None:
            self.memory.starts.pop(self, None)
        self.expr = self.memory = None


class SharedMemory:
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
    if cls not in session.lazy_classes:
        session.patch_ndarray(session, cls)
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
    """The expression after a change. In three cases the earlier operations are computed first.

    Those are a long chain, work that a second expression would repeat, and a rounding that could
    turn a kernel's last bit into another integer.
    """
    expr = handle.expr
    if (
        handle.has_dependents
        or len(expr.operations) > _LONGEST_CHAIN
        or (change.rounds and is_approximate(expr))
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
    """The array's values, for reading. It keeps them, so that nothing is computed twice."""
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
        if not (expr.operations or handle.has_dependents or own_bytes(expr.source)):
            handle.session.wasted_samples += expr.source.nbytes < LARGE_BYTES
        if memory is None or len(memory.starts) == 1:
            return _take_over(handle, _real_array(expr))
        flat = _real_array(memory.whole).reshape(-1)
        for view, first in list(memory.starts.items()):
            if view.expr is not None:
                shape = view.expr.type.shape
                _take_over(view, flat[first : first + math.prod(shape)].reshape(shape))


def fill_all(session: Session) -> None:
    """Make real the lazy arrays that the user's code has kept, before the patches are removed."""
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


def before_write(array: Any) -> None:
    """Make real whatever would still read this array, as a large sample reads its dataset."""
    session = current.session
    if not (session and session.viewed_dtypes and type(array) in ARRAY_CLASSES):
        return
    if np.dtype(array.dtype) not in session.viewed_dtypes:  # which spares waiting for the array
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


def is_stored_alike(value: Any, dtype: np.dtype) -> bool:
    """Whether NumPy and MXNet surely store this number alike."""
    return bool(abs(value) < 2**24 if dtype == np.float32 else value in range(128))

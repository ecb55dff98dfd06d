"""The hooks that replace MXNet's functions and Block calls while a thread runs deferred code.

Each hook either returns a lazy array, or has MXNet make the call.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

import mxnet as mx
import numpy as np

from batchload.bridge import interception, operators
from batchload.bridge.interception import NDArray, NumpyNDArray
from batchload.capture.deferred import lazy, lazy_methods, operator_calls, reading
from batchload.capture.deferred.eager import EAGER
from batchload.capture.deferred.operator_calls import RULES_BY_HANDLE
from batchload.capture.deferred.session import Session, current
from batchload.capture.rules import images
from batchload.capture.rules.calls import NoRule
from batchload.capture.rules.layout import require
from batchload.stock import gluon_blocks

_EAGER = operators.by_handle(EAGER)
_READS = operators.by_handle({"_cvimread": reading.imread, "_cvimdecode": reading.imdecode})
_KNOWN = frozenset([*RULES_BY_HANDLE, *_EAGER])
# These do not write the pixels that stay as they are, such as the middle line of an odd size.
_LEAVE_GAPS = frozenset(
    operators.handle_of(f"_image_{name}")
    for name in (
        *("flip_left_right", "flip_top_bottom", "random_flip_left_right", "random_flip_top_bottom"),
        *("random_hue", "random_color_jitter", "adjust_lighting", "random_lighting"),
    )
)


def begin(session: Session, makes_blocks: bool) -> None:
    """Defer this thread's calls until the session's scope is closed."""
    outer = current.session, current.recording

    def end() -> None:
        current.session, current.recording = outer

    session.scope.on_close(end)
    session.patch_ndarray = lazy_methods.patch_ndarray
    hooks = interception.Hooks(_invoke, _array, _numpy_array, _astype, _hybridized, _switching_mode)
    interception.intercept(session.scope, hooks, makes_blocks)
    current.session = session
    current.recording = session if interception.is_ordinary_mode() else None


def _switching_mode(original: Callable[..., int]) -> Callable[..., int]:
    def switch(*args: Any) -> int:
        status = original(*args)
        if current.session is not None:
            current.recording = current.session if interception.is_ordinary_mode() else None
        return status

    return switch


def _invoke(original: Callable[..., Any]) -> Callable[..., Any]:
    def invoke(operator: int, inputs: Any, keys: Any, values: Any, out: Any, *flags: Any) -> Any:
        session = current.recording
        cls, gives_list = NumpyNDArray if flags[0] else NDArray, any(flags[1:])
        if session and not gives_list and (out is None or (inputs and out is inputs[0])):
            try:
                if operator in RULES_BY_HANDLE:
                    return operator_calls.record(
                        session, operator, inputs, tuple(keys), values, out
                    )
            except NoRule:
                pass
            if operator in _EAGER:
                with contextlib.suppress(NoRule):
                    return operator_calls.compute_now(
                        session, _EAGER[operator], inputs, keys, values, out, cls
                    )
        if operator in _READS and current.session and out is None:
            with contextlib.suppress(NoRule):
                options = dict(zip(keys, map(str, values)))
                return _READS[operator](current.session, inputs, options, cls)
        if out is not None:
            for target in out if isinstance(out, (list, tuple)) else [out]:
                lazy.before_write(target)
        elif session and operator in _LEAVE_GAPS and len(inputs) == 1:
            out = inputs[0].copy()
        return original(operator, inputs, keys, values, out, *flags)

    return invoke


def _array(original: Callable[..., Any]) -> Callable[..., Any]:
    def array(source_array: Any, ctx: Any = None, dtype: Any = None) -> Any:
        if (session := current.recording) and interception.is_cpu(ctx):
            try:
                if type(source_array) is NDArray:
                    wanted = source_array.dtype if dtype is None else dtype
                    return operator_calls.cast(session, source_array, wanted)
                return operator_calls.convert(session, source_array, dtype, NDArray)
            except NoRule:
                pass
        return original(source_array, ctx, dtype)

    return array


@functools.lru_cache(maxsize=4)
def _numpy_array(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def array(object: Any, dtype: Any = None, ctx: Any = None) -> Any:
        if (session := current.recording) and interception.is_cpu(ctx):
            with contextlib.suppress(NoRule):
                own = getattr(object, "dtype", None)
                wanted = _default_dtype(original, own) if dtype is None else dtype
                if type(object) is NumpyNDArray:
                    return operator_calls.cast(session, object, wanted)
                return operator_calls.convert(session, object, wanted, NumpyNDArray)
        return original(object, dtype, ctx)

    return array


@functools.lru_cache(maxsize=32)
def _default_dtype(array: Callable[..., Any], own: Any) -> Any:
    """Versions of MXNet differ in whether `mx.np.array` keeps a NumPy array's dtype."""
    require(own is None or own in images.DTYPES)
    return None if own is None else array(np.zeros(1, own)).dtype


def _astype(original: Callable[..., Any]) -> Callable[..., Any]:
    def astype(self: Any, dtype: Any, *args: Any, **options: Any) -> Any:
        session = current.recording if not args and options.keys() <= {"copy"} else None
        if session and (options.get("copy", True) or np.dtype(dtype) != self.dtype):
            try:
                return operator_calls.cast(session, self, dtype)
            except NoRule:
                pass
        return original(self, dtype, *args, **options)

    return astype


def _hybridized(original: Callable[..., Any]) -> Callable[..., Any]:
    """A Block's own Python has run once and must not again, so its graph is recorded instead."""

    def call(self: Any, *args: Any) -> Any:
        is_single = len(args) == 1 and type(args[0]) is interception.result_class(self)
        if not (current.recording and is_single and operator_calls.is_on_cpu(args[0])):
            return original(self, *args)
        session = current.recording
        if id(self) not in session.checked_blocks:
            session.checked_blocks[id(self)] = self
            if gluon_blocks.does_what_its_graph_does(self):
                session.stock_blocks.add(id(self))
        if id(self) in session.stock_blocks:
            return self.hybrid_forward(mx.nd, *args)
        nodes, values = interception.graph_of(self), list(args)
        # A node without an input may leave its shape for the whole graph to infer.
        if not nodes or not all(node.inputs and node.operator in _KNOWN for node in nodes):
            return original(self, *args)
        for node in nodes:
            values.append(interception.invoke(node, [values[at] for at in node.inputs]))
        return values[-1]

    return call

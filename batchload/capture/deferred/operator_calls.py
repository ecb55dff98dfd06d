"""Turn one call of an MXNet operator into a lazy array, or raise `NoRule` to leave it to MXNet."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
from typing import Any, Callable, NamedTuple

import mxnet as mx
import numpy as np

from batchload.bridge import arrays, interception, operators
from batchload.bridge.arrays import ArrayLibrary
from batchload.bridge.interception import ARRAY_CLASSES
from batchload.capture.deferred import lazy
from batchload.capture.deferred.evaluate import EVALUATORS
from batchload.capture.deferred.session import Session, current
from batchload.capture.rules import images, probing
from batchload.capture.rules.calls import Call, Change, Effect, NoRule, Rule
from batchload.capture.rules.layout import require
from batchload.capture.rules.table import RULES
from batchload.graph import operations as op
from batchload.graph.types import ArrayType

# Copying a larger array to start an expression would cost more than it can save.
_LARGEST_CONVERTED, _LARGEST_COPIED, _LARGEST_SHRUNK = 4 << 20, 1 << 20, 1 << 16  # bytes
_SMALLEST_PROBED = 64  # elements; a smaller array is usually read right after the call

RULES_BY_HANDLE = operators.by_handle(RULES)
_CROPS = frozenset(map(operators.handle_of, ("slice", "slice_axis", "_image_crop")))
_NAMES = operators.by_handle({name: name for name in RULES})


class _Operand(NamedTuple):
    """The second array of an operator, in a form that can be a key of a cache."""

    dtype: np.dtype
    shape: tuple[int, ...]
    data: bytes


def record(session: Session, operator: int, inputs: Any, keys: Any, values: Any, out: Any) -> Any:
    """Append an operator to its first input's expression. A second input has to be small."""
    if len(inputs) not in (1, 2):
        raise NoRule
    if (handle := lazy.handle_of(inputs[0])) is None:
        require(out is None and type(inputs[0]) in ARRAY_CLASSES)
        return _record_on_real(session, operator, inputs, keys, values)
    given = handle.expr.type
    change = _change(session, operator, given, inputs, keys, values)
    if out is None:
        return lazy.new(session, lazy.expr_after(handle, change), type(inputs[0]))
    is_alike = change.type.shape == given.shape and change.type.dtype == given.dtype
    require(is_alike and lazy.write(handle, lazy.expr_after(handle, change)))
    return out


def _record_on_real(session: Session, operator: int, inputs: Any, keys: Any, values: Any) -> Any:
    """Start an expression from a copy of an image, or of a crop, if that is small enough."""
    array, shape = inputs[0], inputs[0].shape
    require(len(shape) == 3 and (dtype := np.dtype(array.dtype)) in images.DTYPES)
    size = math.prod(shape)
    # Checked first, since a random operator must not draw and then go to MXNet.
    require(size and (size * dtype.itemsize <= _LARGEST_COPIED or operator in _CROPS))
    require(is_on_cpu(array))
    given = ArrayType(ArrayLibrary.LEGACY, shape, dtype)
    change = _change(session, operator, given, inputs, keys, values)
    needed, is_crop = math.prod(change.type.shape), list(map(type, change.operations)) == [op.Crop]
    require((needed if is_crop else size) * dtype.itemsize <= _LARGEST_COPIED)
    require(is_crop or size * dtype.itemsize <= _LARGEST_SHRUNK or 2 * needed > size)
    source = arrays.view_at(array, arrays.ready_address(array), shape, dtype)
    if is_crop:
        crop = EVALUATORS[op.Crop](change.operations[0], source)
        return lazy.start(session, crop.copy(), type(array))
    return _started(session, source.copy(), change, type(array))


def _change(
    session: Session, operator: int, given: ArrayType, inputs: Any, keys: Any, values: Any
) -> Change:
    operand = _small_operand(session, inputs[1]) if len(inputs) == 2 else None
    try:
        change = _by_hand(operator, given, operand, keys, *values)
    except TypeError:  # a list among the values
        values = list(map(str, values))
        change = _by_hand(operator, given, operand, keys, *values)
    return change or _drawn_or_probed(operator, given, operand, keys, values)


def is_on_cpu(array: Any) -> bool:
    return interception.is_cpu(interception.context_of(array))


def _started(session: Session, source: np.ndarray, change: Change, cls: type) -> Any:
    array = lazy.start(session, source, cls)
    handle: Any = lazy.handle_of(array)
    lazy.write(handle, lazy.expr_after(handle, change))
    return array


def _drawn_or_probed(
    operator: int, given: ArrayType, operand: Any, keys: Any, values: Any
) -> Change:
    rule = RULES_BY_HANDLE[operator]
    if rule.effect is Effect.RANDOM:
        return _call(operator, operand, keys, values).by_hand(given)
    require(rule.effect is not Effect.IMAGE and math.prod(given.shape) >= _SMALLEST_PROBED)
    if rule.effect is Effect.LAYOUT:
        change = _probed(operator, given, operand, keys, *values)
    else:  # one probe serves images of any size
        sizes = tuple([min(size, lazy.FEW_VALUES + 1) for size in given.shape])
        change = _probed(operator, given._replace(shape=sizes), operand, keys, *values)
        change = change and change._replace(type=given._replace(dtype=change.type.dtype))
    if change is None:
        raise NoRule
    return change


# Small, since random crops fill it, and that many objects would set off a full garbage collection.
@functools.lru_cache(maxsize=512, typed=True)
def _by_hand(operator: int, given: ArrayType, operand: Any, keys: Any, *values: Any) -> Any:
    with contextlib.suppress(NoRule):
        require(RULES_BY_HANDLE[operator].effect is not Effect.RANDOM)
        require(operand is None or operand.dtype == given.dtype)
        return _call(operator, operand, keys, values).by_hand(given)
    return None


@functools.lru_cache(maxsize=256, typed=True)
def _probed(operator: int, given: ArrayType, operand: Any, keys: Any, *values: Any) -> Any:
    session: Any = current.recording
    session.probes_left -= 1
    require(session.probes_left >= 0)  # an error is not cached, so a later batch may probe it
    with contextlib.suppress(NoRule, mx.base.MXNetError):
        return probing.probe(_call(operator, operand, keys, values), given)
    return None


def _call(operator: int, operand: Any, keys: Any, values: Any) -> Call:
    rule: Rule = RULES_BY_HANDLE[operator]
    others: list[Any] = (
        [] if operand is None else [np.ndarray(operand.shape, operand.dtype, operand.data)]
    )
    function: Any = operators.Operator(_NAMES[operator])
    return Call(rule, function, [None, *others, *map(_parsed, values)], keys, 0)


def _parsed(value: Any) -> Any:
    """A parameter as MXNet reads it, which is from its text."""
    return value if type(value) in (int, float, bool) else _literal(str(value))


@functools.lru_cache(maxsize=4096)
def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text
    return tuple(value) if isinstance(value, list) else value


def _small_operand(session: Session, array: Any) -> _Operand:
    if id(array) in session.constants:  # a mean, which every sample uses
        arrays.wait(array)
        values = session.constants[id(array)]
    else:
        require(math.prod(array.shape) <= lazy.FEW_VALUES)
        values = _values(array)
        if lazy.handle_of(array) is None:
            session.constants[id(array)] = values  # which keeps the array, and so its id
    return _Operand(values.dtype, values.shape, values.tobytes())


def _values(array: Any) -> np.ndarray:
    """The values of a lazy array or an ordinary real one. Read them before anything is written."""
    if (handle := lazy.handle_of(array)) is not None:
        return lazy.values_of(handle)
    require(type(array) in ARRAY_CLASSES and is_on_cpu(array) and array.size)
    require(array.ndim and np.dtype(array.dtype) in images.DTYPES)
    return arrays.view(array)


def compute_now(
    session: Session,
    function: Callable[..., Any],
    inputs: Any,
    keys: Any,
    values: Any,
    out: Any,
    cls: type,
) -> Any:
    """Run NumPy's version of an operator at once, and start a new expression from its result."""
    first = lazy.handle_of(inputs[0]) if inputs else None
    require(not inputs or (first is not None and len({array.dtype for array in inputs}) == 1))
    try:
        with np.errstate(all="ignore"):
            result = function(*map(_values, inputs), **dict(zip(keys, map(_parsed, values))))
    except (TypeError, ValueError, LookupError):
        raise NoRule from None
    if out is None or first is None:
        return lazy.start(session, result, cls)
    require(result.shape == out.shape and lazy.write(first, lazy.expr_for(result)))
    return out


def convert(session: Session, source: Any, dtype: Any, cls: type) -> Any:
    """A lazy array in the place of `mx.nd.array(source)`."""
    is_array = type(source) is np.ndarray or hasattr(type(source), "__array_interface__")
    require(is_array or (type(source) in (list, tuple) and _holds_numbers(source)))
    try:
        values = np.asarray(source) if is_array else source
    except Exception as error:
        # MXNet's own error. It must not try again: Pillow would then give it partial pixels.
        raise TypeError("source_array must be array like object") from error
    try:
        wanted = np.dtype(np.float32 if dtype is None else dtype)
        require(wanted in images.DTYPES and not (is_array and values.nbytes > _LARGEST_CONVERTED))
        # Bytes are copied as they are, and converted on their way into the batch.
        values = np.array(values, np.uint8 if is_array and values.dtype == np.uint8 else wanted)
    except Exception:  # MXNet has the right error
        raise NoRule from None
    require(values.ndim and values.size)
    if values.dtype == wanted:
        return lazy.start(session, values, cls)
    given = ArrayType(ArrayLibrary.LEGACY, values.shape, values.dtype)
    return _started(session, values, images.cast(given, wanted), cls)


def _holds_numbers(values: Any) -> bool:
    """Whether the first item, at any depth, is a number or text, which a label list may hold."""
    while type(values) in (list, tuple) and values:
        values = values[0]
    return isinstance(values, (int, float, str, np.generic, np.ndarray))


def cast(session: Session, array: Any, dtype: Any) -> Any:
    return record(session, _CAST, (array,), ("dtype",), (_name_of(dtype),), None)


@functools.lru_cache(maxsize=64)
def _name_of(dtype: Any) -> str:
    return "float32" if dtype is None else np.dtype(dtype).name


_CAST = operators.handle_of("Cast") or 0

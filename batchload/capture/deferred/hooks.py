"""What answers MXNet's functions and Blocks while a thread runs deferred code."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from typing import Any, Callable, Iterator

import mxnet as mx
import numpy as np

from batchload.bridge import arrays, interception, operators
from batchload.bridge.interception import NDArray
from batchload.capture.deferred import photos, rules
from batchload.capture.deferred.edits import cast, changed
from batchload.capture.deferred.notes import Note, note_of
from batchload.capture.deferred.session import Session, local, suspended
from batchload.capture.deferred.stand_in import StandIn, combined, new, readable
from batchload.stock import gluon_blocks

# Takes an operator's arrays, and the names and texts of its parameters. None leaves it to MXNet.
Answer = Callable[[Any, Any, Any], "Note | None"]

_LARGEST_FILLED = 1 << 15


@contextlib.contextmanager
def deferring(session: Session) -> Iterator[None]:
    outer, blocks = (local.session, local.made), interception.blocks_named()
    wraps = {"invoke": _invoke, "array": _array, "astype": _astype, "hybridized": _hybridized}
    with interception.intercepted(session.makes_blocks, **wraps):
        local.session, local.made = session, session.listener()
        try:
            yield
        finally:
            local.session, local.made = outer
            session.makes_blocks = interception.blocks_named() > blocks


def _invoke(original: Callable[..., Any]) -> Callable[..., Any]:
    answers, names = _answers(), _rule_names()

    def invoke(handle: int, inputs: Any, keys: Any, values: Any, out: Any, *flags: Any) -> Any:
        if out is None and handle in answers and local.session is not None:
            note = inputs[0].writable if len(inputs) == 1 and handle in names else None
            if type(note) is tuple:  # the commonest case, which is `_by_rule` with fewer calls
                try:
                    change = _change_for(handle, note[0], note[1], *keys, *values)
                except TypeError:  # a list among the values
                    change = _change_for(handle, note[0], note[1], *keys, *map(str, values))
                if change:
                    shape, dtype, steps, numbers = change
                    return new((shape, dtype, note[2], note[3] + steps, note[4] + numbers))
            elif note := answers[handle](inputs, tuple(keys), tuple(map(str, values))):
                return new(note)
        return original(handle, inputs, keys, values, out, *flags)

    return invoke


@functools.lru_cache(maxsize=4096, typed=True)
def _change_for(handle: int, shape: Any, dtype: type, *pairs: Any) -> rules.Change | None:
    """`pairs` are the names of the parameters, and then their values."""
    keys, values = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
    return rules.change_for(_rule_names()[handle], shape, dtype, keys, tuple(map(str, values)))


def _array(original: Callable[..., Any]) -> Callable[..., Any]:
    def array(source_array: Any, ctx: Any = None, dtype: Any = None) -> Any:
        is_deferred = local.session is not None and interception.is_cpu(ctx)
        note = _converted(source_array, dtype) if is_deferred else None
        return original(source_array, ctx, dtype) if note is None else new(note)

    return array


def _converted(source: Any, dtype: Any) -> Note | None:
    if isinstance(source, NDArray):
        note = _note(source)
        return note and cast(note, note[1] if dtype is None else dtype)
    try:
        wanted = np.dtype(np.float32 if dtype is None else dtype).type
        if wanted not in rules.DTYPES.values():
            return None
        # Bytes are copied as they are, and converted on their way into the batch.
        is_bytes = type(source) is np.ndarray or hasattr(type(source), "__array_interface__")
        values = np.asarray(source) if is_bytes else source
        is_bytes = is_bytes and values.dtype == np.uint8
        values = np.array(values, np.uint8 if is_bytes else wanted)
    except Exception:
        return None
    if not (values.ndim and values.size):
        return None
    return cast(note_of(values), wanted)


def _astype(original: Callable[..., Any]) -> Callable[..., Any]:
    def astype(self: Any, dtype: Any, copy: bool = True) -> Any:
        note = _note(self) if local.session is not None and copy else None
        note = note and cast(note, dtype)
        return original(self, dtype, copy) if note is None else new(note)

    return astype


def _hybridized(original: Callable[..., Any]) -> Callable[..., Any]:
    """A Block's own Python has run once and must not again, so it is its graph that is noted."""
    answers = _answers()

    def call(self: Any, *args: Any) -> Any:
        if local.session is None or len(args) != 1 or not _suits(args[0]):
            return original(self, *args)
        if gluon_blocks.does_what_its_graph_does(self):
            return self.hybrid_forward(mx.nd, *args)
        nodes, values = interception.graph_of(self), list(args)
        if not nodes or not all(operators.handle_of(it.name) in answers for it in nodes):
            return original(self, *args)
        for name, inputs, keys, texts in nodes:
            values.append(interception.invoke(name, [values[at] for at in inputs], keys, texts))
        return values[-1]

    return call


def _suits(array: Any) -> bool:
    return type(array) is StandIn or (type(array) is NDArray and interception.is_cpu(array.context))


def _note(array: Any) -> Note | None:
    """A stand-in's note, or one of a copy of a real image."""
    if type(array) is StandIn and (note := array.writable) is not True:
        return note
    values = readable(array) if type(array) is NDArray and array.ndim == 3 else None
    return None if values is None else note_of(values.copy())


# Answers


def _by_rule(name: str, inputs: Any, keys: Any, texts: Any) -> Note | None:
    # Copying a real array to take a part of it would cost more than it saves.
    if len(inputs) != 1 or (name.startswith("slice") and type(inputs[0]) is not StandIn):
        return None
    note = _note(inputs[0])
    change = note and rules.change_for(name, note[0], note[1], keys, texts)
    return note and change and changed(note, change)


def _with_parameters(answer: Callable[..., Note | None]) -> Answer:
    def call(inputs: Any, keys: Any, texts: Any) -> Note | None:
        try:
            return answer(inputs, **dict(zip(keys, map(rules.parsed, texts))))
        except (TypeError, ValueError, LookupError):
            return None

    return call


def _imread(inputs: Any, keys: Any, texts: Any) -> Note | None:
    options = dict(zip(keys, texts))
    path = options.pop("filename", "")
    return _photo(functools.partial(photos.from_file, path), options)


def _imdecode(inputs: Any, keys: Any, texts: Any) -> Note | None:
    data = readable(inputs[0]) if len(inputs) == 1 else None
    if data is None or data.dtype != np.uint8:
        return None
    return _photo(functools.partial(photos.from_bytes, data.tobytes()), dict(zip(keys, texts)))


def _photo(opened: Callable[..., Any], options: dict[str, str]) -> Note | None:
    flag, to_rgb = options.pop("flag", "1"), options.pop("to_rgb", "1")
    if options or flag not in ("0", "1") or to_rgb not in ("0", "1", "False", "True"):
        return None
    cache = local.session and local.session.cache
    with suspended():  # since finding the size may try MXNet's decoder
        source = opened(flag == "0", cache)
    if source is None:
        return None
    note = note_of(source)
    if flag == "0" or rules.parsed(to_rgb):
        return note
    return _flipped(note, 2)


def _flipped(note: Note, axis: int) -> Note | None:
    change = rules.change_for("reverse", note[0], note[1], ("axis",), (str(axis),))
    return change and changed(note, change)


def _flip(name: str, axis: int, inputs: Any, keys: Any, texts: Any) -> Note | None:
    note = _note(inputs[0]) if len(inputs) == 1 and not keys else None
    if note is None or len(note[0]) != 3 or note[0][2] not in (1, 3):
        return None
    if "random" in name:
        # The operator itself tosses the coin, on four pixels, so MXNet's draws stay as they were.
        with suspended():
            corners = interception.invoke(name, [_corners()], [], [])
        if ctypes.string_at(arrays.ready_address(corners), 1) == b"\0":
            return note
    return _flipped(note, axis)


@functools.lru_cache(maxsize=None)
def _corners() -> Any:
    return arrays.copy_in(np.arange(4, dtype=np.uint8).reshape(2, 2, 1), arrays.ArrayLibrary.LEGACY)


def _binary(kind: str, broadcasts: bool, inputs: Any, keys: Any, texts: Any) -> Note | None:
    if keys or len(inputs) != 2 or not (broadcasts or inputs[0].shape == inputs[1].shape):
        return None
    note = _note(inputs[0])
    return note and combined(note, kind, inputs[1])


def _filled(inputs: Any, shape: Any, ctx: str, dtype: str = "float32", value: Any = 0) -> Any:
    shape = shape if isinstance(shape, tuple) else (shape,)
    is_held = abs(value) < 2**24 if dtype == "float32" else value in range(128)
    if ctx != "cpu(0)" or not (is_held and shape and 0 < math.prod(shape) <= _LARGEST_FILLED):
        return None
    return note_of(np.full(shape, value, rules.DTYPES[dtype]))


def _values(inputs: Any) -> list[np.ndarray]:
    """For operators that NumPy does at once, where the next steps may be noted again."""
    found = [readable(array) if type(array) is StandIn else None for array in inputs]
    if any(values is None or values.dtype != inputs[0].dtype for values in found):
        raise TypeError
    return found  # type: ignore[return-value]


def _stack(inputs: Any, axis: int = 0, num_args: int = 0) -> Note:
    return note_of(np.stack(_values(inputs), axis))


def _concat(inputs: Any, dim: int = 1, num_args: int = 0) -> Note:
    return note_of(np.concatenate(_values(inputs), int(dim)))


def _clip(inputs: Any, a_min: float, a_max: float) -> Note | None:
    if inputs[0].dtype is not np.float32 or not a_min <= a_max:
        return None
    return note_of(_values(inputs)[0].clip(np.float32(a_min), np.float32(a_max)))


def _sum(inputs: Any, axis: Any, keepdims: bool = False) -> Note | None:
    """Over the three colours, with the compensated additions that MXNet makes."""
    if inputs[0].dtype is not np.float32 or axis not in (2, -1) or inputs[0].shape[2:] != (3,):
        return None
    red, green, blue = np.moveaxis(_values(inputs)[0], 2, 0)
    with np.errstate(all="ignore"):
        total = red + green
        total += blue - ((total - red) - green)
    return note_of(total[..., None] if keepdims else total) if np.isfinite(total).all() else None


@functools.lru_cache(maxsize=None)
def _rule_names() -> dict[int | None, str]:
    return {operators.handle_of(name): name for name in rules.RULES}


@functools.lru_cache(maxsize=None)
def _answers() -> dict[int | None, Answer]:
    answers: dict[str, Answer] = {name: functools.partial(_by_rule, name) for name in rules.RULES}
    answers.update(
        _cvimread=_imread,
        _cvimdecode=_imdecode,
        _zeros=_with_parameters(_filled),
        _ones=_with_parameters(functools.partial(_filled, value=1)),
        _full=_with_parameters(_filled),
        stack=_with_parameters(_stack),
        Concat=_with_parameters(_concat),
        clip=_with_parameters(_clip),
        sum=_with_parameters(_sum),
    )
    for kind in ("add", "sub", "mul", "div"):
        answers[f"broadcast_{kind}"] = functools.partial(_binary, kind, True)
        answers[f"elemwise_{kind}"] = functools.partial(_binary, kind, False)
    for axis, way in enumerate(("top_bottom", "left_right")):
        for name in (f"_image_flip_{way}", f"_image_random_flip_{way}"):
            answers[name] = functools.partial(_flip, name, axis)
    return {operators.handle_of(name): answer for name, answer in answers.items()}

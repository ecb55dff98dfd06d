"""The default rule: make the user's own call on a made-up array, and see what it did."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.rules import moves
from batchload.capture.rules.calls import Call, Change, Effect, NoRule, is_low_precision
from batchload.common.errors import InputError
from batchload.graph import operations as op
from batchload.graph.types import ArrayType
from batchload.steps.inputs import sample_of, type_of_value


def probe(call: Call, given: ArrayType) -> Change:
    """A call that changes the layout needs a type whose sizes are all fixed."""
    if call.rule.effect in (Effect.IMAGE, Effect.RANDOM):
        raise NoRule
    return _moved(call, given) if call.rule.effect is Effect.LAYOUT else _mapped(call, given)


def ones(given: ArrayType, shape: tuple[int, ...]) -> Any:
    return sample_of(given, np.broadcast_to(given.dtype.type(1), shape))


def is_numeric(given: ArrayType) -> bool:
    """Whether kernels can take it: real numbers, and at most height and width left open."""
    shape, dtype = given.without_params().shape, given.dtype
    is_real = dtype.kind in "buif" and dtype.itemsize <= 8
    is_sized = None not in (given.without_params().channels, *shape[3:])
    return given.is_exact and is_real and is_sized and 0 not in shape


def may_alias(first: Any, second: Any) -> bool:
    if not (arrays.library_of(first) and arrays.library_of(second)):
        return False
    return first is second or np.may_share_memory(arrays.view(first), arrays.view(second))


def _moved(call: Call, given: ArrayType) -> Change:
    shape, is_numpy = given.shape, given.library is ArrayLibrary.NUMPY and given.shape
    example = np.broadcast_to(given.dtype.type(1), shape) if is_numpy else ones(given, shape)
    after = type_of_value(call.tried(example))
    if (
        not after
        or 0 in after.shape
        or (after.library, after.dtype) != (given.library, given.dtype)
    ):
        raise NoRule("makes an empty array, or one of another type")
    operations = moves.operations_for(call, given.library, shape, after.shape)
    layout = op.result_of(operations, given).layout
    return Change(tuple(operations), after._replace(layout=layout), may_alias=True)


def _mapped(call: Call, given: ArrayType) -> Change:
    lengths, sizes = _constant_lengths(call, given), given.without_params().shape
    shape = tuple(lengths.get(axis, min(size or 2, 2)) for axis, size in enumerate(sizes))
    result = call.tried(example := ones(given, shape))
    after = type_of_value(result)
    if after is None or after.shape != shape or not _may_become(given, after):
        raise NoRule("changes the shape or the type of the sample in arithmetic")
    after = after._replace(shape=given.shape, layout=given.layout)
    operation: op.Operation
    if after.library is ArrayLibrary.NUMPY and not given.shape:
        on_numbers = NumberCall(call, given, after)
        operation = op.OnNumbers(on_numbers, after, on_numbers.is_cast)
    else:
        is_uniform = not any(call.constant_shapes())
        operation = op.Pointwise(call.__call__, given.library, after, lengths, is_uniform)
    rounds = call.rule.rounds or is_low_precision(after.dtype)
    return Change((operation,), after, rounds, may_alias(result, example))


def _constant_lengths(call: Call, given: ArrayType) -> dict[int, int]:
    """The length of each axis of the array along which the call's constants differ."""
    sizes, lengths = given.without_params().shape, {}
    for shape in call.constant_shapes():
        for axis, length in enumerate(shape, len(sizes) - len(shape)):
            if axis < 0 or length not in (1, sizes[axis]):
                raise NoRule("broadcasts the sample to another shape")
            if length > 1:
                lengths[axis] = length
    return lengths


def _may_become(before: ArrayType, after: ArrayType) -> bool:
    """Whether a batch can follow the sample from one library to another."""
    if not is_numeric(after):
        return False
    if not before.shape:  # MXNet gives a number another dtype than it gives an array of them
        return after.library in (before.library, ArrayLibrary.NUMPY)
    return before.library in (after.library, ArrayLibrary.NUMPY)


@dataclasses.dataclass(frozen=True, eq=False)
class NumberCall:
    """The call on single numbers, which promote, overflow and fail otherwise than arrays do."""

    call: Call
    before: ArrayType
    after: ArrayType

    @property
    def is_cast(self) -> bool:
        """Whether it is a C cast that cannot fail."""
        is_safe = self.after.dtype.kind == "f" or np.can_cast(self.before.dtype, self.after.dtype)
        return self.call.rule.effect is Effect.CAST and is_safe

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        call, before, after = self.call, self.before, self.after
        dtype = after.dtype
        if self.is_cast:
            return numbers.astype(dtype)
        # By their bits, which keep 0.0 and -0.0 apart.
        distinct, rows = np.unique(numbers.view(f"u{numbers.itemsize}"), return_inverse=True)
        try:
            results = [call(sample_of(before, number)) for number in distinct.view(numbers.dtype)]
        except Exception as error:
            raise InputError(f"a traced operation raised {error!r}") from None
        values = np.array(results)
        if values.dtype != dtype or set(map(type, results)) != {after.scalar_type or np.ndarray}:
            raise InputError(
                f"a traced operation gave {values.dtype} for some numbers, not {dtype}"
            )
        return values[rows]

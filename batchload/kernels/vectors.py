"""SIMD vectors for kernels, where the compiler finds no good vector code by itself.

`load` gives a vector of any number of lanes, and LLVM splits it into the registers that the
processor has. Operators work lane by lane. Unlike Numba's numbers, lanes never widen: a number
beside a vector takes its dtype, and integers wrap. Places and counts are in elements.
"""

from __future__ import annotations

import operator
from typing import Any, Callable, Sequence

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from batchload.kernels.intrinsics import element_pointer, intrinsic

operation = intrinsic(prefer_literal=True)  # a number of lanes is part of a type

_INT32 = ir.IntType(32)

ZERO = -1  # in the order of a shuffle


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@extending.register_model(Vector)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.lanes))


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), list(order))
    return builder.shuffle_vector(first, second, mask)


def _join(builder: Any, first: Any, second: Any) -> Any:
    return _shuffle(builder, first, second, range(2 * first.type.count))


def _as(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """`value` as the type `wanted`. A number goes into every lane."""
    if isinstance(kind, Vector):
        return value
    if not isinstance(wanted, Vector):
        return context.cast(builder, value, kind, wanted)
    blank = context.get_value_type(wanted)(None)
    one = builder.insert_element(blank, context.cast(builder, value, kind, wanted.dtype), _INT32(0))
    return _shuffle(builder, one, blank, [0] * wanted.lanes)


def _alike(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    wanted = signature.return_type
    return [_as(context, builder, *each, wanted) for each in zip(values, signature.args)]


def _lane(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, Vector) else kind


def _like(kind: Any, dtype: Any) -> Any:
    return Vector(dtype, kind.lanes) if isinstance(kind, Vector) else dtype


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind, [kind] * len(values)),
        f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}",
    )
    return builder.call(function, values)


# Memory, as flat arrays


def _vector_pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int) -> Any:
    pointer = element_pointer(context, builder, kind, array, at, at.type(lanes))
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(pointer, vector.as_pointer())


@operation
def load(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _vector_pointer(
            context, builder, array, values[0], values[1], lanes.literal_value
        )
        return builder.load(pointer, align=1)

    return Vector(array.dtype, lanes.literal_value)(array, numba.int64, lanes), generate


@operation
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _vector_pointer(context, builder, array, values[0], values[1], vector.lanes)
        builder.store(values[2], pointer, align=1)

    return numba.void(array, numba.int64, vector), generate


def _clipped(context: Any, builder: Any, kind: Any, values: Any, vector: Vector) -> Any:
    """Where a vector starts, room for a copy, whether the array ends in it, and the bytes left."""
    array = context.make_array(kind)(context, builder, values[0])
    left = builder.sub(array.nitems, values[1])
    start = element_pointer(context, builder, kind, values[0], values[1], left.type(1))
    is_cut = builder.icmp_signed("<", left, left.type(vector.lanes))
    pointer = builder.bitcast(start, context.get_value_type(vector).as_pointer())
    with builder.goto_entry_block():
        spare = builder.alloca(pointer.type.pointee)
    return pointer, spare, is_cut, builder.mul(left, array.itemsize)


@operation
def load_clipped(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Lanes past the array's end hold anything. So a loop needs no second one for its tail."""
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, spare, is_cut, left = _clipped(context, builder, array, values, vector)
        with builder.if_then(is_cut, likely=False):
            cgutils.raw_memcpy(builder, spare, pointer, left, 1)
        return builder.load(builder.select(is_cut, spare, pointer), align=1)

    return vector(array, numba.int64, lanes), generate


@operation
def store_clipped(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Lanes past the array's end are dropped."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, spare, is_cut, left = _clipped(context, builder, array, values, vector)
        builder.store(values[2], builder.select(is_cut, spare, pointer), align=1)
        with builder.if_then(is_cut, likely=False):
            cgutils.raw_memcpy(builder, pointer, spare, left, 1)

    return numba.void(array, numba.int64, vector), generate


@operation
def gather(_: Any, array: Any, at: Any, offsets: Any, lanes: Any) -> Any:
    """`lanes` elements from `at` plus each of a vector of `offsets`. Counts are powers of 2."""
    count = lanes.literal_value
    result, bits = Vector(array.dtype, count * offsets.lanes), count * array.dtype.bitwidth
    run = ir.VectorType(ir.IntType(min(bits, 64)), max(bits // 64, 1))  # or LLVM moves each element

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        runs = []
        for lane in map(_INT32, range(offsets.lanes)):
            offset = builder.sext(builder.extract_element(values[2], lane), values[1].type)
            start = builder.add(values[1], offset)
            pointer = _vector_pointer(context, builder, array, values[0], start, count)
            runs.append(builder.load(builder.bitcast(pointer, run.as_pointer()), align=1))
        while len(runs) > 1:
            runs = [_join(builder, *pair) for pair in zip(runs[::2], runs[1::2])]
        return builder.bitcast(runs[0], context.get_value_type(result))

    return result(array, numba.int64, offsets, lanes), generate


# Lanes


@operation
def repeat(_: Any, number: Any, lanes: Any) -> Any:
    def generate(*args: Any) -> Any:
        return _alike(*args)[0]

    return Vector(number, lanes.literal_value)(number, lanes), generate


@operation
def lane(_: Any, vector: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, numba.int64), generate


@operation
def join(_: Any, first: Any, second: Any) -> Any:
    """Two vectors of one type as one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _join(builder, *values)

    return Vector(first.dtype, 2 * first.lanes)(first, first), generate


def shuffle(order: Sequence[int]) -> Any:
    """An operation that makes a vector out of these lanes of another."""

    def shuffled(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lanes = [vector.lanes if lane == ZERO else lane for lane in order]
            return _shuffle(builder, values[0], values[0].type(None), lanes)

        return Vector(vector.dtype, len(order))(vector), generate

    return operation(shuffled)


@operation
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another dtype, the low bytes first."""
    result = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), generate


# Arithmetic


@operation
def convert(_: Any, value: Any, dtype: Any) -> Any:
    """A C cast of a vector or a number. A float must fit into the integer that it becomes."""
    old, new = _lane(value), dtype.dtype

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if old == new:
            return values[0]
        widens = new.bitwidth > old.bitwidth
        if isinstance(old, types.Float):
            name = "fptosi" if getattr(new, "signed", True) else "fptoui"
            name = ("fpext" if widens else "fptrunc") if isinstance(new, types.Float) else name
        elif isinstance(new, types.Float):
            name = "sitofp" if old.signed else "uitofp"
        else:
            name = ("sext" if old.signed else "zext") if widens else "trunc"
        return getattr(builder, name)(values[0], context.get_value_type(signature.return_type))

    return _like(value, new)(value, dtype), generate


@operation
def clamp(_: Any, value: Any, low: Any, high: Any) -> Any:
    """A vector or a signed number, brought between two numbers. NaN becomes `low`."""
    value = types.unliteral(value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, *limits = _alike(context, builder, signature, values)
        is_float = isinstance(_lane(value), types.Float)
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        for relation, limit in zip("><", limits):
            result = builder.select(compare(relation, result, limit), result, limit)
        return result

    return value(value, low, high), generate


@operation
def rint(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _llvm(builder, "rint", *values)

    return vector(vector), generate


@operation
def multiply_add(_: Any, vector: Any, factor: Any, term: Any) -> Any:
    """Rounded once where the processor has an instruction for that, and otherwise twice."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _llvm(builder, "fmuladd", *_alike(context, builder, signature, values))

    return vector(vector, factor, term), generate


def _define(function: Callable[[Any, Any], Any], on_integers: str, on_floats: str) -> None:
    @extending.type_callable(function)
    def result_type(context: Any) -> Any:
        def of(left: Any, right: Any) -> Any:
            vectors = {kind for kind in (left, right) if isinstance(kind, Vector)}
            return vectors.pop() if len(vectors) == 1 else None

        return of

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = on_floats if isinstance(signature.return_type.dtype, types.Float) else on_integers
        return getattr(builder, name)(*_alike(context, builder, signature, values))

    extending.lower_builtin(function, Vector, types.Any)(generate)
    extending.lower_builtin(function, types.Number, Vector)(generate)


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, "", "fdiv")
_define(operator.rshift, "ashr", "")
_define(operator.and_, "and_", "")
_define(operator.or_, "or_", "")

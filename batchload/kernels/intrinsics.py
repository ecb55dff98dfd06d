"""The few machine operations that Numba has no words for."""

from __future__ import annotations

from typing import Any, Sequence

import numba
from llvmlite import ir
from numba import extending
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # its annotation takes the typing context for an argument

_BYTES = ir.IntType(8).as_pointer()
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)

MIRRORED_PIXELS = 16


@intrinsic
def call_kernel(
    _: Any, address: Any, source: Any, target: Any, args: Any, constants: Any, work: Any
) -> Any:
    """Call the kernel at `address` with five more addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kernel_type = ir.FunctionType(ir.VoidType(), [_BYTES] * 5)
        kernel = builder.inttoptr(values[0], kernel_type.as_pointer())
        builder.call(kernel, [builder.inttoptr(value, _BYTES) for value in values[1:]])

    return numba.void(*[numba.int64] * 6), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start reading a cache line. Any address is allowed."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0i8")
        for_reading, keep_close, is_data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(
            function, [builder.inttoptr(values[0], _BYTES), for_reading, keep_close, is_data]
        )

    return numba.void(numba.int64), generate


@intrinsic
def copy_into(_: Any, target: Any, source: Any) -> Any:
    """`target[:] = source` for flat arrays, without the test for overlap, which allocates."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, of = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values)
        )
        fewer = builder.icmp_signed("<", to.nitems, of.nitems)
        count = builder.select(fewer, to.nitems, of.nitems)
        cgutils.raw_memcpy(builder, to.data, of.data, count, to.itemsize)

    return numba.void(target, source), generate


def _pointer(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: Any) -> Any:
    """The address of `count` elements of a flat array, under bounds checks if those are on."""
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        past_end = builder.add(array.nitems, array.nitems.type(1))
        for edge in (start, builder.add(start, count)):
            cgutils.do_boundscheck(context, builder, edge, past_end)
    return builder.gep(array.data, [start])


def _vector_pointer(
    context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int
) -> Any:
    pointer = _pointer(context, builder, kind, array, start, start.type(count))
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.bitcast(pointer, vector.as_pointer())


def _shuffled(builder: Any, vector: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(
        vector, vector, ir.Constant(ir.VectorType(_INT32, len(order)), order)
    )


@intrinsic
def copy_span(_: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """`target[to:to + count] = source[start:start + count]`, without the cost of two slices."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        after = _pointer(context, builder, signature.args[0], values[0], values[1], values[4])
        before = _pointer(context, builder, signature.args[2], values[2], values[3], values[4])
        cgutils.raw_memcpy(builder, after, before, values[4], signature.args[0].dtype.bitwidth // 8)

    return numba.void(target, numba.int64, source, numba.int64, numba.int64), generate


def _mirror_intrinsic(channels: int) -> Any:
    order = [
        pixel * channels + at
        for pixel in reversed(range(MIRRORED_PIXELS))
        for at in range(channels)
    ]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        after = _vector_pointer(
            context, builder, signature.args[0], values[0], values[1], len(order)
        )
        before = _vector_pointer(
            context, builder, signature.args[2], values[2], values[3], len(order)
        )
        builder.store(_shuffled(builder, builder.load(before, align=1), order), after, align=1)

    def mirror(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
        """Copy `MIRRORED_PIXELS` pixels in reverse order."""
        return numba.void(target, numba.int64, source, numba.int64), generate

    return intrinsic(mirror)


mirror_grey, mirror_colour = _mirror_intrinsic(1), _mirror_intrinsic(3)


@intrinsic
def blend_four_pixels(
    _: Any, blended: Any, x: Any, image: Any, row: Any, starts: Any, weights: Any
) -> Any:
    """Pixels x to x + 3 of a resized line of 3 channels: (left * near + right * far) >> 4.

    Left and right are the pixel at `row + starts[x]` of `image` and the next one. It reads 2 bytes
    past those and 8 `weights` past its own 24, and spoils the 4 entries after its own 12.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = dict(
            zip(("blended", "x", "image", "row", "starts", "weights"), zip(signature.args, values))
        )
        x, row = values[1], values[3]

        def vector_at(name: str, start: Any, count: int) -> Any:
            return _vector_pointer(context, builder, *arrays[name], start, count)

        offsets = builder.load(vector_at("starts", x, 4), align=1)
        words = ir.Constant(ir.VectorType(_INT64, 4), None)
        for pixel in map(_INT32, range(4)):
            start = builder.add(row, builder.zext(builder.extract_element(offsets, pixel), _INT64))
            word = builder.bitcast(vector_at("image", start, 8), _INT64.as_pointer())
            words = builder.insert_element(words, builder.load(word, align=1), pixel)
        order = [8 * pixel + at + side for pixel in range(4) for at in range(3) for side in (0, 3)]
        pairs = _shuffled(
            builder, builder.bitcast(words, ir.VectorType(ir.IntType(8), 32)), order + [0] * 8
        )
        wide = ir.VectorType(_INT32, 32)
        factors = builder.load(vector_at("weights", builder.mul(x, x.type(6)), 32), align=1)
        products = builder.mul(builder.zext(pairs, wide), builder.sext(factors, wide))
        total = builder.add(
            *(_shuffled(builder, products, list(range(side, 32, 2))) for side in (0, 1))
        )
        result = builder.trunc(
            builder.lshr(total, ir.Constant(total.type, [4] * 16)),
            ir.VectorType(ir.IntType(16), 16),
        )
        builder.store(result, vector_at("blended", builder.mul(x, x.type(3)), 16), align=1)

    return numba.void(blended, numba.int64, image, numba.int64, starts, weights), generate

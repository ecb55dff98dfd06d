"""The few machine operations that Numba has no words for."""

from __future__ import annotations

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_BYTES = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)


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
        for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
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

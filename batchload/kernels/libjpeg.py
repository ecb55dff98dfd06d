"""Drive libjpeg through one rectangle of a JPEG, without the GIL. For 64-bit Linux and ABI 6.2.

libjpeg has no return codes: its error handler must never return. So this is compiled code, where
the handler can `longjmp` back. Any error or warning just ends in "not decoded".
"""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import carray
from numba.core import cgutils

from batchload.kernels.compiler import Kernel, compile_cached, helper, sizes
from batchload.kernels.intrinsics import intrinsic

FUNCTIONS = (
    "jpeg_std_error",
    "jpeg_CreateDecompress",
    "jpeg_mem_src",
    "jpeg_read_header",
    "jpeg_start_decompress",
    "jpeg_crop_scanline",
    "jpeg_skip_scanlines",
    "jpeg_read_scanlines",
    "jpeg_destroy_decompress",
)
_ERRORS, _CREATE, _SOURCE, _HEADER, _START, _CROP, _SKIP, _READ, _DESTROY, _ESCAPE = range(10)

# libjpeg refuses a version or a size of `jpeg_decompress_struct` that is not its own.
_VERSION, _STRUCT_BYTES = 62, 632
_HEADER_OK, _RGB = 1, 2
# The work memory in words of 8 bytes. It begins with that struct, whose first is the error manager.
_MANAGER, _JUMP, _ROW, _COLUMNS, IS_DECODED, WORK_WORDS = 96, 128, 192, 193, 194, 195
_ERROR_EXIT, _OUTPUT_MESSAGE = _MANAGER, _MANAGER + 2
_WIDTH, _HEIGHT, _COMPONENTS, _OUT_COLOURS = 12, 13, 14, 16  # of the struct, in words of 4 bytes

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def _call(_: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    """Call a C function of up to three integers or pointers. They all travel in registers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_INT32, [_INT64] * 3)
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return numba.int32(*[numba.int64] * 4), generate


@intrinsic
def _setjmp(_: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_INT32, [_INT64])
        function = cgutils.get_or_insert_function(builder.module, kind, "_setjmp")
        function.attributes.add("returns_twice")
        return builder.call(function, values)

    return numba.int32(numba.int64), generate


@intrinsic
def _longjmp(_: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_INT64, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "_longjmp")
        builder.call(function, [values[0], _INT32(1)])

    return numba.void(numba.int64), generate


def _escape(state: int) -> None:
    _longjmp(state + 8 * _JUMP)


@functools.lru_cache(maxsize=None)
def escape() -> Any:
    """The handler. Its address follows those of `FUNCTIONS`, and it must outlive their use."""
    compiler = functools.partial(numba.cfunc, numba.void(numba.int64))
    return compile_cached(compiler, _escape, "jpeg")


@helper
def _decode(data: Any, pixels: Any, args: Any, functions: Any, work: Any) -> bool:
    size, height, width = sizes(args, 0)
    top, bottom, left = sizes(args, 3)
    words, fields = carray(work, WORK_WORDS, np.int64), carray(work, 2 * WORK_WORDS, np.uint32)
    state = np.int64(words.ctypes.data)
    _call(functions[_CREATE], state, _VERSION, _STRUCT_BYTES)
    _call(functions[_SOURCE], state, data, size)
    if _call(functions[_HEADER], state, 1, 0) != _HEADER_OK:
        return False
    # The target has room for just what the caller read from the header.
    if fields[_HEIGHT] != height or fields[_WIDTH] != width:
        return False
    if fields[_COMPONENTS] != 3 or fields[_OUT_COLOURS] != _RGB:
        return False
    _call(functions[_START], state, 0, 0)
    fields[2 * _COLUMNS], fields[2 * _COLUMNS + 1] = left, int(args[6]) - left
    _call(functions[_CROP], state, state + 8 * _COLUMNS, state + 8 * _COLUMNS + 4)
    first_column = np.int64(fields[2 * _COLUMNS])  # moved left, to the edge of a block
    if top and _call(functions[_SKIP], state, top, 0) != top:
        return False
    for y in range(top, bottom):
        words[_ROW] = pixels + 3 * (y * width + first_column)
        if _call(functions[_READ], state, state + 8 * _ROW, 1) != 1:
            return False
    return True


@Kernel
def decode_rectangle(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Write the rectangle to its place in an RGB image, and set `work[IS_DECODED]`.

    Args: the file's bytes, the image's height and width, then top, bottom, left and right.
    Constants: the addresses. `work` is zeros.
    """
    functions, words = carray(constants, _ESCAPE + 1, np.int64), carray(work, WORK_WORDS, np.int64)
    state = np.int64(words.ctypes.data)
    words[0] = state + 8 * _MANAGER
    _call(functions[_ERRORS], words[0], 0, 0)
    words[_ERROR_EXIT] = words[_OUTPUT_MESSAGE] = functions[_ESCAPE]
    if _setjmp(state + 8 * _JUMP) == 0:
        data, pixels = carray(source, 1).ctypes.data, carray(target, 1).ctypes.data
        words[IS_DECODED] = _decode(np.int64(data), np.int64(pixels), args, functions, work)
    _call(functions[_DESTROY], state, 0, 0)

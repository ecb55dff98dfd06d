"""Read the bits of a JPEG scan.

In a file, each byte 0xFF of a scan is followed by a 0, which tells it from a marker. A `stream` is
a scan without those zeros, and a `position` counts its bits.
"""

from __future__ import annotations

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from batchload.kernels.compiler import helper
from batchload.kernels.intrinsics import element_pointer, intrinsic

int64: Any = numba.int64  # as conversions, which their annotations do not allow for
uint64: Any = numba.uint64

_ONES, _HIGH_BITS = 0x0101010101010101, 0x8080808080808080
_MIXER = 0x9E3779B97F4A7C15


def _word_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data, at = values[:2]
    pointer = element_pointer(context, builder, signature.args[0], data, at, at.type(8))
    return builder.bitcast(pointer, ir.IntType(64).as_pointer())


@intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes, of which the first is the lowest."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_word_pointer(context, builder, signature, values), align=1)

    return uint64(data, int64), generate


@intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _word_pointer(context, builder, signature, values), align=1)

    return numba.void(data, int64, uint64), generate


@intrinsic
def _reversed_bytes(_: Any, word: Any) -> Any:
    return uint64(uint64), lambda context, builder, signature, values: builder.bswap(values[0])


@intrinsic
def _trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return int64(uint64), generate


@intrinsic
def keep_apart(_: Any) -> Any:
    """Neither inline the calling function nor unroll its loops, which would take seconds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.discard("alwaysinline")
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("optsize")

    return numba.void(), generate


@helper
def _first_ff(word: int) -> int:
    """The number of bytes before the first 0xFF, or 8."""
    return _trailing_zeros((~word - uint64(_ONES)) & word & uint64(_HIGH_BITS)) >> 3


@helper
def peek(stream: Any, position: int) -> int:
    """At least 57 bits, from the top of the word down."""
    return _reversed_bytes(load_word(stream, position >> 3)) << uint64(position & 7)


@helper
def checksum(data: Any) -> int:
    """Of at least 8 bytes. No step waits for a product of the step before."""
    total, salt = load_word(data, len(data) - 8), uint64(len(data))
    for at in range(0, len(data) - 7, 8):
        salt += uint64(_MIXER)
        mixed = (load_word(data, at) ^ salt) * uint64(_MIXER)
        total += mixed ^ (mixed >> uint64(29))
    return total


@helper
def unstuff(data: Any, at: int, stream: Any, length: int) -> tuple[int, int]:
    """Append to the stream up to the next marker. Returns where that is, and the new length."""
    while at + 1 < len(data):
        if at + 9 < len(data):
            word = load_word(data, at)
            store_word(stream, length, word)
            plain = _first_ff(word)
            if plain == 8:
                at, length = at + 8, length + 8
                continue
            at, length = at + plain, length + plain
        byte = data[at]
        if byte == 0xFF and data[at + 1] != 0:
            break
        stream[length] = byte
        at, length = at + 1 + (byte == 0xFF), length + 1
    return at, length

"""Read the Huffman codes of JPEG blocks, or pass over several at a time without their values.

A table is a row of uint32, most of which are entries. From its lowest byte up, an entry holds: the
bits that its codes and their values take, the coefficients before its last code, all its
coefficients, and the size of its value. An entry of 0 stands for no code.

An entry for reading holds: those bits, the coefficients, and in two bytes what to add to the bits
to get the value. That depends on the value's first bit, so a code has two such entries.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.kernels.compiler import helper
from batchload.kernels.jpeg_bits import int64, keep_apart, peek, uint64

_SIZES = 12  # of a value. With its code, it then takes at most 27 bits
_BITS = 11  # that are looked up at once
# The parts of a table. All the codes in a value of n bits are at `1 << n | value`.
_SEVERAL = 1 << _BITS
_FIRST = 2 * _SEVERAL  # only the first code, by the same value
_READING = _FIRST + _SEVERAL
_LIMITS = _READING + _SEVERAL  # by length: the first 16 bits past its codes
_RANKS = _LIMITS + 17  # by length: the number of codes up to there
_SYMBOLS = _RANKS + 17  # by rank
_DEFINITION = _SYMBOLS + 256  # as the file has it, so that like files share their tables
_STAGE = _DEFINITION + 16 + 256
TABLE_LENGTH = _STAGE + 8

_BLANK, _BUILT, _COMBINED = range(3)
_BLOCK = 64


@helper
def _fill(table: Any, start: int, count: int, entry: int) -> None:
    for at in range(start, start + count):
        table[uint64(at)] = entry


@helper
def forget(table: Any) -> None:
    table[_STAGE] = _BLANK


@helper
def build(table: Any, data: Any, start: int, end: int, is_dc: bool) -> int:
    """From 16 counts and the symbols. Returns where they end; past `end` if they are no code."""
    count = changes = 0
    for at in range(start, min(start + 16, end)):
        count += data[uint64(at)]
    if start + 16 + count > end or not 0 < count <= 256:
        return end + 1
    for at in range(16 + count):
        changes |= table[uint64(_DEFINITION + at)] ^ data[uint64(start + at)]
        table[uint64(_DEFINITION + at)] = data[uint64(start + at)]
    if changes or table[_STAGE] == _BLANK:
        table[_STAGE] = _BUILT if _fill_codes(table, is_dc) else _BLANK
    return end + 1 if table[_STAGE] == _BLANK else start + 16 + count


@helper
def _fill_codes(table: Any, is_dc: bool) -> bool:
    code = rank = 0
    _fill(table, _FIRST, 2 * _SEVERAL, 0)
    for length in range(1, 17):
        code, count = code << 1, int64(table[_DEFINITION + length - 1])
        if code + count >= 1 << length:
            return False
        for _ in range(count):
            symbol = int64(table[_DEFINITION + 16 + rank])
            if (symbol if is_dc else symbol & 15) >= _SIZES:
                return False
            zeros, size = symbol >> 4, symbol & 15
            coefficients = zeros + 1 if size or zeros == 15 else _BLOCK
            table[_SYMBOLS + rank] = entry = length + size | coefficients << 16 | size << 24
            if length <= _BITS:
                _fill(table, _FIRST + (code << (_BITS - length)), 1 << (_BITS - length), entry)
            for bit in range(2 if length < _BITS else 0):
                span = 1 << (_BITS - length - 1)
                reading = _for_reading(entry, (2 * code + bit) << (63 - length))
                _fill(table, _READING + (2 * code + bit) * span, span, reading)
            code, rank = code + 1, rank + 1
        table[_LIMITS + length], table[_RANKS + length] = code << (16 - length), rank
    return True


@helper
def combine(table: Any) -> None:
    """Add what `pass_block` needs."""
    keep_apart()
    if table[_STAGE] == _COMBINED:
        return
    table[_STAGE] = _COMBINED
    for bits in range(1, _BITS + 1):
        for value in range(1 << bits):
            entry = int64(table[uint64(_FIRST + (value << (_BITS - bits)))])
            taken, coefficients = entry & 0xFF, entry >> 16 & 0xFF
            entry = entry & 0xFFFFFF if taken - (entry >> 24) <= bits else 0
            if entry and taken < bits and coefficients < _BLOCK:
                left = 1 << (bits - taken)
                rest = int64(table[uint64(left | value & (left - 1))])
                entry += rest + (coefficients << 8 if rest else 0)
            table[uint64(1 << bits | value)] = entry


@helper
def _first_code(table: Any, window: int) -> int:
    entry = int64(table[uint64(_FIRST) + (window >> uint64(64 - _BITS))])
    if entry:
        return entry
    top, length = int64(window >> uint64(48)), _BITS + 1
    for shorter in range(_BITS + 1, 17):
        length += top >= table[_LIMITS + shorter]
    if length > 16:
        return 0
    from_last = (table[uint64(_LIMITS + length)] - 1 - top) >> (16 - length)
    return int64(table[uint64(_SYMBOLS + table[uint64(_RANKS + length)] - 1 - from_last)])


@helper
def _top_bits(window: int, entry: int) -> int:
    return int64(uint64(window) >> uint64(-entry & 63))


@helper
def _for_reading(entry: int, window: int) -> int:
    bits, ones = _top_bits(window, entry), (1 << (entry >> 24)) - 1
    value = (bits & ones) - (0 if 2 * (bits & ones) > ones else ones)  # a first bit of 0 is a minus
    return entry & 0xFF | entry >> 8 & 0xFF00 | (value - bits & 0xFFFF) << 16


@helper
def _next_entry(table: Any, window: int) -> int:
    entry = int64(table[uint64(_READING) + (window >> uint64(64 - _BITS))])
    if entry:
        return entry
    entry = _first_code(table, window)
    return _for_reading(entry, window) if entry else 0


@helper
def _value(window: int, entry: int) -> Any:
    return np.int16(_top_bits(window, entry) + (entry >> 16))


@helper
def read_difference(stream: Any, position: int, table: Any) -> tuple[int, int]:
    """A block's DC value less the one before, and where it ends, or -1 after a bad code."""
    window = peek(stream, position)
    entry = _next_entry(table, window)
    return _value(window, entry), position + (entry & 0xFF) if entry else -1


@helper
def read_block(stream: Any, position: int, table: Any, coefficients: Any) -> int:
    """Like `pass_block`, and writes the coefficients that are not 0."""
    # The window has `count` bits that end at a byte, so topping it up need not wait for a code.
    window, at, count = peek(stream, position), (position >> 3) + 7, 56 - (position & 7)
    last = 0
    while True:
        window |= peek(stream, at << 3) >> uint64(count)
        at, count = at + (63 - count >> 3), count | 56
        for _ in range(2):
            entry = _next_entry(table, window)
            if not entry:
                return -1
            last += entry >> 8 & 0xFF
            coefficients[uint64(last)] = value = _value(window, entry)
            window, count = window << uint64(entry & 63), count - (entry & 0xFF)
            if last >= _BLOCK - 1:
                return -1 if last >= _BLOCK and value else 8 * at - count


@helper
def pass_block(stream: Any, position: int, ac_table: Any) -> int:
    """From after the DC value to the block's end, within 256 bytes. -1 after a bad code."""
    window, done = peek(stream, position), 1
    while done < _BLOCK:
        entry = int64(ac_table[uint64(_SEVERAL) + (window >> uint64(64 - _BITS))])
        if not entry or done + (entry >> 8 & 0xFF) >= _BLOCK:  # a long code, or the next block's
            entry = _first_code(ac_table, window)
            if not entry:
                return -1
        # Read from the old position, so that the read does not wait for the entry.
        window = peek(stream, position) << uint64(entry & 63)
        position, done = position + (entry & 0xFF), done + (entry >> 16 & 0xFF)
    return position

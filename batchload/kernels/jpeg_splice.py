"""Cut a rectangle out of a baseline JPEG, as a small JPEG, without decoding it.

Codes vary in length and each DC value is a difference, so a scan can only be entered where the
position and the three DC values are known. One pass notes them for evenly spaced MCUs. A row of the
rectangle is found from the entry before it, and copied bit for bit but for its first differences.

An entry has 12 bits for each DC value, and the position above them. The first would be all zeros,
and holds the file's checksum instead.
"""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np

from batchload.kernels import jpeg_bits, jpeg_header
from batchload.kernels.compiler import helper, without_gil
from batchload.kernels.intrinsics import copy_span
from batchload.kernels.jpeg_bits import Writer, int64, keep_apart, load_word, store_word, uint64
from batchload.kernels.jpeg_codes import DC_CODES, DC_SIZES, TABLE_LENGTH, pass_block

ENTRY_BYTES = 8

_DC_LIMIT = 1 << 11
_MCU_BYTES = 256 * jpeg_header.MOST_BLOCKS  # at most
# libjpeg-turbo takes its slow way for the last bytes of its input, so those had better be unused.
_TAIL_BYTES = 512 * jpeg_header.MOST_BLOCKS
_RESTART, _END = 0xD0, 0xD9

STATE = np.dtype(
    [
        *jpeg_header.FRAME.descr,
        ("tables", np.uint32, (jpeg_header.TABLES, TABLE_LENGTH)),
        ("bits", np.int64),  # in the stream so far
        ("step", np.int64),  # the MCUs between two entries
        ("mcu", np.int64),  # the next one to read
        ("position", np.int64),  # after the one before it, or -1 once anything is amiss
        ("dc", np.int64, 3),
        ("written_dc", np.int64, 3),
    ]
)


def stream_bytes(file_bytes: int) -> int:
    return file_bytes + _MCU_BYTES


@helper
def out_bytes(file_bytes: int) -> int:
    return 2 * file_bytes + 4 * _TAIL_BYTES


@helper
def _restart(state: Any) -> None:
    state.position = (state.position + 7) & -8
    state.dc[0] = state.dc[1] = state.dc[2] = 0


@helper
def _walk(state: Any, stream: Any, target: int) -> None:
    """Pass over the MCUs before `target`."""
    keep_apart()
    while state.mcu < target and state.position >= 0:
        if state.mcu % state.interval == 0:
            _restart(state)
        stop = min(target, (state.mcu // state.interval + 1) * state.interval)
        position = state.position
        for _ in range(stop - state.mcu):
            for block in range(state.block_count):
                component, dc_table, ac_table = _block(state, block)
                difference, _, position = pass_block(stream, position, dc_table, ac_table)
                if not 0 <= position <= state.bits:
                    state.position = -1
                    return
                state.dc[component] += difference
        state.mcu, state.position = stop, position


@helper
def _block(state: Any, block: int) -> tuple[int, Any, Any]:
    blocks, at = state.blocks, uint64(block)
    dc_table, ac_table = state.tables[uint64(blocks[at, 1])], state.tables[uint64(blocks[at, 2])]
    return uint64(blocks[at, 0]), dc_table, ac_table


@helper
def _seek(state: Any, stream: Any, entries: Any, target: int) -> None:
    """Go forward to an MCU, or to the end."""
    number = min(target // state.step, len(entries) // ENTRY_BYTES - 1)
    if number * state.step > state.mcu and state.position >= 0:
        entry = load_word(entries, number * ENTRY_BYTES)
        state.mcu, state.position = number * state.step, int64(entry >> uint64(36))
        for component in range(3):
            state.dc[component] = (int64(entry) >> 12 * component & 0xFFF) - _DC_LIMIT
        if state.position > state.bits:
            state.position = -1
    _walk(state, stream, target)


@helper
def _note_entry(state: Any, entries: Any) -> None:
    entry = state.position << 36
    for component in range(3):
        if abs(state.dc[component]) >= _DC_LIMIT:
            state.position = -1
        entry |= (state.dc[component] + _DC_LIMIT) << 12 * component
    store_word(entries, state.mcu // state.step * ENTRY_BYTES, uint64(entry))


@helper
def _read_scan(data: Any, state: Any, stream: Any, entries: Any, mcus: int, is_new: bool) -> bool:
    """Fill the stream. Of a new file, note the entries, and check that all is as it should be."""
    at, length = state.scan, 0
    state.mcu = state.position = 0
    for number, first in enumerate(range(0, mcus, state.interval)):
        stop = min(first + state.interval, mcus)
        at, length = jpeg_bits.unstuff(data, at, stream, length)
        if at + 1 >= len(data) or data[at + 1] != (_END if stop == mcus else _RESTART + number % 8):
            return False
        at, state.bits = at + 2, 8 * length
        while is_new and state.mcu < stop and state.position >= 0:
            if state.mcu and state.mcu % state.step == 0:
                _note_entry(state, entries)
            _walk(state, stream, min(stop, (state.mcu // state.step + 1) * state.step))
        if is_new and (state.position < 0 or (state.position + 7) >> 3 != length):
            return False
    state.mcu = state.position = 0
    return True


@helper
def _copy_run(state: Any, stream: Any, entries: Any, stop: int, out: Any, writer: Writer) -> Writer:
    """Append the MCUs from here to `stop`, among which is no restart marker."""
    keep_apart()
    if state.mcu % state.interval == 0:
        _restart(state)
    for block in range(state.block_count):
        component, dc_table, ac_table = _block(state, block)
        difference, after_dc, state.position = pass_block(
            stream, state.position, dc_table, ac_table
        )
        state.dc[component] += difference
        difference = state.dc[component] - state.written_dc[component]
        state.written_dc[component] = state.dc[component]
        size = 0
        while abs(difference) >> size:
            size += 1
        if size >= DC_SIZES or not 0 <= state.position <= state.bits:
            state.position = -1
            return writer
        code = int64(dc_table[DC_CODES + size])
        value = (difference - (difference < 0)) & ((1 << size) - 1)
        writer = jpeg_bits.put(out, writer, (code >> 8) << size | value, (code & 0xFF) + size)
        writer = jpeg_bits.copy(out, writer, stream, after_dc, state.position)
    state.mcu, start = state.mcu + 1, state.position
    _seek(state, stream, entries, stop)
    for component in range(3):
        state.written_dc[component] = state.dc[component]
    if writer[0] + (state.position - start) // 4 + 2 * _MCU_BYTES + _TAIL_BYTES > len(out):
        state.position = -1
    return jpeg_bits.copy(out, writer, stream, start, state.position)


@helper
def _covering(low: int, high: int, size: int, mcu_size: int) -> tuple[int, int]:
    """The first MCU for pixels `low` to `high` of an axis, and the one after the last."""
    # Subsampled colour depends on its neighbours, and a very narrow image gets another method.
    margin = 1 if mcu_size > 8 else 0
    low = max(min(low - margin, size - 8), 0)
    return low // mcu_size, (min(max(high + margin, low + 1), size) - 1) // mcu_size + 1


def _splice(
    data: np.ndarray,
    known: bytes,
    most_entries: int,
    top: int,
    bottom: int,
    left: int,
    right: int,
    states: np.ndarray,
    stream: np.ndarray,
    entries: np.ndarray,
    out: np.ndarray,
) -> tuple[int, int, int, int, int, int]:
    """Write a JPEG that covers the rectangle to `out`, given what is `known` from an earlier call.

    `entries` has room for `most_entries`, and the other arrays are of the sizes above. Returns the
    bytes of `entries` to keep, or 0 if `known` still holds; the JPEG's length, or 0 if the file is
    unusual or damaged; and the JPEG's own rectangle.
    """
    state, checksum, out = states[0], jpeg_bits.checksum(data), out[: out_bytes(len(data))]
    is_new = not ENTRY_BYTES <= len(known) <= len(entries) or load_word(known, 0) != checksum
    store_word(entries, 0, checksum)
    unusual = ENTRY_BYTES if is_new else 0, 0, 0, 0, 0, 0
    if len(known) == ENTRY_BYTES and not is_new:
        return unusual
    length = jpeg_header.translate(data, state, state.tables, out)
    if not length:
        return unusual
    columns = (state.width - 1) // state.mcu_width + 1
    mcus = columns * ((state.height - 1) // state.mcu_height + 1)
    state.interval = state.interval or mcus
    state.step = (mcus - 1) // (most_entries if is_new else len(known) // ENTRY_BYTES) + 1
    entries = entries[: ((mcus - 1) // state.step + 1) * ENTRY_BYTES]
    if not is_new:
        copy_span(entries, 0, known, 0, len(entries))
    if not _read_scan(data, state, stream, entries, mcus, is_new):
        return unusual

    first_row, end_row = _covering(top, bottom, state.height, state.mcu_height)
    first_column, end_column = _covering(left, right, state.width, state.mcu_width)
    top, left = first_row * state.mcu_height, first_column * state.mcu_width
    bottom = min(end_row * state.mcu_height, state.height)
    right = min(end_column * state.mcu_width, state.width)
    jpeg_header.write_number(out, state.size_at, bottom - top)
    jpeg_header.write_number(out, state.size_at + 2, right - left)
    state.written_dc[0] = state.written_dc[1] = state.written_dc[2] = 0
    writer = length, 0, 0
    for row in range(first_row, end_row):
        _seek(state, stream, entries, row * columns + first_column)
        end = row * columns + end_column
        while state.mcu < end and state.position >= 0:
            stop = min(end, (state.mcu // state.interval + 1) * state.interval)
            writer = _copy_run(state, stream, entries, stop, out, writer)
        if state.position < 0:
            return unusual
    length = jpeg_bits.put(out, writer, 0x7F, 7)[0]
    jpeg_header.write_number(out, length, 0xFF00 | _END)
    return len(entries) if is_new else 0, length + _TAIL_BYTES, top, bottom, left, right


@functools.lru_cache(maxsize=None)
def splice() -> Any:
    data, memory = numba.types.Array(numba.uint8, 1, "C", readonly=True), numba.uint8[::1]
    state = numba.from_dtype(STATE)[::1]
    return without_gil(_splice, data, numba.typeof(b""), *[int64] * 5, state, *[memory] * 3)

"""Decode a rectangle of each of several baseline JPEGs, in one call and without the GIL.

Codes vary in length and each DC value is a difference, so a scan can only be entered where the
position and the three DC values are known. The first pass over a file notes them for evenly spaced
MCUs, and checks all of it. Later, each row of the rectangle is found from the entry before it.

An entry has 12 bits for each DC value, and the position above them. The first would be all zeros,
and holds the file's checksum instead.

Whatever is unusual or damaged is left to libjpeg.
"""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np

from batchload.common.scratch import Scratch
from batchload.kernels import jpeg_bits, jpeg_codes, jpeg_header, jpeg_pixels
from batchload.kernels.compiler import helper, without_gil
from batchload.kernels.jpeg_bits import int64, keep_apart, load_word, store_word, uint64
from batchload.kernels.jpeg_pixels import MARGIN

_ENTRY_BYTES = 8
_CACHE_LINE = 64
_DC_LIMIT = 1 << 11
_MCU_BYTES = 256 * jpeg_header.MOST_BLOCKS  # at most
_MCU_SLACK = 32  # how far the MCUs that cover a region can exceed it
_RESTART, _END = 0xD0, 0xD9

JOB = np.dtype(
    [
        ("size", np.int64),  # of its file, which follows that of the job before
        ("target", np.int64),  # where its image begins
        ("shape", np.int64, 3),
        ("region", np.int64, 4),  # top, bottom, left and right
        ("room", np.int64),  # for its entries, after that of the job before; 0 for none
        ("known", np.int64),  # the bytes there from an earlier call
        ("fresh", np.int64),  # the bytes there to keep from this one, or 0 if the known ones hold
        ("is_done", np.int64),
    ]
)
STATE = np.dtype(
    [
        *jpeg_pixels.BLOCK.descr,
        *jpeg_header.FRAME.descr,
        ("columns", np.int64),  # of MCUs
        *((name, np.int64) for name in ("first_row", "end_row", "first_column", "end_column")),
        *((name, np.int64) for name in ("stride", "plane_bytes", "wanted_components")),
        ("bits", np.int64),  # in the stream so far
        ("step", np.int64),  # the MCUs between two entries
        ("mcu", np.int64),  # the next one to read
        ("position", np.int64),  # after the one before it
        ("dc", np.int64, 3),
    ]
)


def decode(
    files: bytes, jobs: np.ndarray, entries: np.ndarray, images: np.ndarray, scratch: Scratch
) -> None:
    """Do the jobs, and fill in their last two fields."""
    top, bottom, left, right = jobs["region"].T
    plane = ((bottom - top + _MCU_SLACK) * (right - left + _MCU_SLACK + 2 * MARGIN)).max()
    state, stream, planes = scratch.arrays(
        STATE.itemsize + _CACHE_LINE, int(jobs["size"].max()) + _MCU_BYTES, 3 * int(plane)
    )
    states: np.ndarray = np.ndarray(1, STATE, state, -state.ctypes.data % _CACHE_LINE)
    _compiled()(np.frombuffer(files, np.uint8), jobs, entries, images, states, stream, planes)


@helper
def _read_mcu(state: Any, stream: Any, planes: Any) -> bool:
    """Decode the next MCU if it is in the rectangle, and otherwise pass over it."""
    row, column = state.mcu // state.columns, state.mcu % state.columns
    is_inside = state.first_row <= row < state.end_row
    is_inside &= state.first_column <= column < state.end_column
    position = state.position
    if state.mcu % state.interval == 0:
        position = (position + 7) & -8
        state.dc[0] = state.dc[1] = state.dc[2] = 0
    across, down = state.across, state.down
    for component in range(state.components):
        own = uint64(component)
        dc_table = state.tables[uint64(state.dc_table[own])]
        ac_table = state.tables[uint64(state.ac_table[own])]
        for block in range(across * down):
            difference, position = jpeg_codes.read_difference(stream, position, dc_table)
            state.dc[own] += difference
            if position < 0 or abs(state.dc[own]) >= _DC_LIMIT:
                return False
            if is_inside and component < state.wanted_components:
                state.coefficients[0] = state.dc[own]
                position = jpeg_codes.read_block(stream, position, ac_table, state.coefficients)
                y = (row - state.first_row) * down + (block >> across - 1)
                x = (column - state.first_column) * across + (block & across - 1)
                at = component * state.plane_bytes + 8 * (y * state.stride + x) + MARGIN
                quantiser = state.quantisers[uint64(state.quantiser[own])]
                jpeg_pixels.store_block(state, quantiser, planes, at, state.stride)
            else:
                position = jpeg_codes.pass_block(stream, position, ac_table)
            if not 0 <= position <= state.bits:
                return False
        across = down = 1
    state.mcu, state.position = state.mcu + 1, position
    return True


@helper
def _read_to(state: Any, stream: Any, planes: Any, stop: int) -> bool:
    keep_apart()
    is_sound = True
    while is_sound and state.mcu < stop:
        is_sound = _read_mcu(state, stream, planes)
    return is_sound


@helper
def _seek(state: Any, entries: Any, mcu: int) -> None:
    """Go to the entry before an MCU, if that is a step forward."""
    number = mcu // state.step
    if number * state.step > state.mcu:
        entry = load_word(entries, number * _ENTRY_BYTES)
        state.mcu = number * state.step
        state.position = min(int64(entry >> uint64(36)), state.bits)
        for component in range(3):
            state.dc[component] = (int64(entry) >> 12 * component & 0xFFF) - _DC_LIMIT


@helper
def _note_entry(state: Any, entries: Any) -> None:
    entry = state.position << 36
    for component in range(3):
        entry |= (state.dc[component] + _DC_LIMIT) << 12 * component
    store_word(entries, state.mcu // state.step * _ENTRY_BYTES, uint64(entry))


@helper
def _read_scan(
    data: Any, state: Any, stream: Any, planes: Any, entries: Any, mcus: int, is_new: bool
) -> bool:
    """Of a new file, read every MCU and note the entries. Otherwise seek to the rectangle's."""
    keep_apart()
    at, length = state.scan, 0
    state.mcu = state.position = 0
    for number, first in enumerate(range(0, mcus, state.interval)):
        stop = min(first + state.interval, mcus)
        at, length = jpeg_bits.unstuff(data, at, stream, length)
        if at + 1 >= len(data) or data[at + 1] != (_END if stop == mcus else _RESTART + number % 8):
            return False
        at, state.bits = at + 2, 8 * length
        while is_new and state.mcu < stop:
            if state.mcu and state.mcu % state.step == 0:
                _note_entry(state, entries)
            next_entry = (state.mcu // state.step + 1) * state.step
            if not _read_to(state, stream, planes, min(next_entry, stop)):
                return False
        if is_new and (state.position + 7) >> 3 != length:
            return False
    for row in range(state.first_row, 0 if is_new else state.end_row):
        _seek(state, entries, row * state.columns + state.first_column)
        if not _read_to(state, stream, planes, row * state.columns + state.end_column):
            return False
    return True


@helper
def _covering(low: int, high: int, size: int, blocks: int) -> tuple[int, int]:
    """The first MCU for pixels `low` to `high` of an axis, and the one after the last."""
    margin = blocks - 1  # subsampled colour depends on its neighbours
    return max(low - margin, 0) // (8 * blocks), (min(high + margin, size) - 1) // (8 * blocks) + 1


@helper
def _decode(data: Any, job: Any, entries: Any, state: Any, stream: Any, planes: Any) -> bool:
    is_new = True
    if job.room:
        checksum = jpeg_bits.checksum(data)
        is_new = not job.known or load_word(entries, 0) != checksum
        store_word(entries, 0, checksum)
        job.fresh = _ENTRY_BYTES if is_new else 0
    (height, width, channels), (top, bottom, left, right) = job.shape, job.region
    if not jpeg_header.read(data, state) or state.height != height or state.width != width:
        return False
    state.columns = (state.width - 1) // (8 * state.across) + 1
    mcus = state.columns * ((state.height - 1) // (8 * state.down) + 1)
    state.interval = state.interval or mcus
    state.step = (mcus - 1) // max((job.room if is_new else job.known) // _ENTRY_BYTES, 1) + 1
    state.first_row, state.end_row = _covering(top, bottom, height, state.down)
    state.first_column, state.end_column = _covering(left, right, width, state.across)
    state.stride = 8 * state.across * (state.end_column - state.first_column) + 2 * MARGIN
    state.plane_bytes = 8 * state.down * (state.end_row - state.first_row) * state.stride
    state.wanted_components = channels
    if job.room or channels < state.components:
        for component in range(state.components):
            jpeg_codes.combine(state.tables[state.ac_table[component]])
    jpeg_pixels.begin(state)
    if not _read_scan(data, state, stream, planes, entries, mcus, is_new):
        return False
    if not jpeg_pixels.was_in_range(state):
        return False
    if job.fresh:
        job.fresh = ((mcus - 1) // state.step + 1) * _ENTRY_BYTES
    return True


def _decode_all(
    files: np.ndarray,
    jobs: np.ndarray,
    entries: np.ndarray,
    images: np.ndarray,
    states: np.ndarray,
    stream: np.ndarray,
    planes: np.ndarray,
) -> None:
    state = states[0]
    for table in range(jpeg_header.TABLES):
        jpeg_codes.forget(state.tables[table])
    for job in jobs:
        data, files = files[: job.size], files[job.size :]
        own, entries = entries[: job.room], entries[job.room :]
        if _decode(data, job, own, state, stream, planes):
            jpeg_pixels.store_image(state, planes, job, images[job.target :])
            job.is_done = 1


@functools.lru_cache(maxsize=None)
def _compiled() -> Any:
    files, array = numba.types.Array(numba.uint8, 1, "C", readonly=True), numba.uint8[::1]
    jobs, states = (numba.from_dtype(each)[::1] for each in (JOB, STATE))
    return without_gil(_decode_all, files, jobs, array, array, states, array, array)

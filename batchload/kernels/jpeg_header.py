"""Read the header of a baseline JPEG: grey, or YCbCr with at most half as many colours each way.

An MCU is the smallest rectangle that is coded as a whole: a few blocks of each component.
"""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np

from batchload.kernels import jpeg_codes, jpeg_pixels
from batchload.kernels.compiler import helper, without_gil
from batchload.kernels.jpeg_bits import keep_apart

MOST_BLOCKS = 6  # of an MCU
TABLES = 8  # four for DC, then four for AC

FRAME = np.dtype(
    [
        ("quantisers", np.int32, (4, 64)),
        *((name, np.int64) for name in ("height", "width", "components")),
        *((name, np.int64) for name in ("down", "across")),  # an MCU's blocks of brightness
        ("interval", np.int64),  # the MCUs between two restart markers, or 0
        ("scan", np.int64),  # where the coded data begins in the file
        *((name, np.int64, 3) for name in ("dc_table", "ac_table", "quantiser")),  # by component
        ("tables", np.uint32, (TABLES, jpeg_codes.TABLE_LENGTH)),
    ]
)

_BASELINE, _EXTENDED, _HUFFMAN, _SCAN, _QUANTISATION, _INTERVAL = 0xC0, 0xC1, 0xC4, 0xDA, 0xDB, 0xDD
_FIRST_METADATA, _ADOBE = 0xE0, 0xEE
_JFIF = int.from_bytes(b"JFIF", "big")
_YCBCR, _RED = 1, ord("R")  # Adobe's transform; the first component's name in an RGB file
_LONGEST_SIDE, _NARROWEST = 65500, 5  # libjpeg refuses more, and enlarges fewer in another way


@helper
def _number(data: Any, at: int) -> int:
    return np.int64(data[at]) << 8 | data[at + 1]


@helper
def read(data: Any, frame: Any) -> bool:
    """Fill `frame`, whose tables are blank or an earlier file's. False for another kind of file."""
    keep_apart()
    frame.interval = start = defined = 0  # a bit for each table, and then for each quantiser
    at, is_ycbcr = 2, True
    while at + 4 <= len(data) and data[at] == 0xFF:
        code, end = data[at + 1], at + 2 + _number(data, at + 2)
        at += 4
        if not at <= end <= len(data):
            return False
        if code == _HUFFMAN:
            while at < end and not data[at] & 0xEC:
                which = (data[at] >> 2 | data[at]) & 7
                at = jpeg_codes.build(frame.tables[which], data, at + 1, end, which < 4)
                defined |= 1 << which
        elif code == _QUANTISATION:
            while at + 65 <= end and data[at] < 4:
                jpeg_pixels.store_quantiser(frame.quantisers[data[at]], data, at + 1)
                at, defined = at + 65, defined | 1 << TABLES + data[at]
        elif code == _INTERVAL and end == at + 2:
            frame.interval, at = _number(data, at), end
        elif _BASELINE <= code <= _EXTENDED and not start and at + 6 <= end:
            start, at = at, at + 6 + 3 * data[at + 5]
        elif code == _SCAN and start and end == at + 4 + 2 * data[start + 5]:
            frame.scan = end
            return _lay_out(data, start, at, frame, defined) and (is_ycbcr or frame.components == 1)
        elif _FIRST_METADATA <= code < 0xFF:
            if code == _ADOBE and at + 12 <= end:
                is_ycbcr &= data[at + 11] == _YCBCR
            at = end
        else:
            return False
        if at != end:
            return False
    return False


@helper
def _lay_out(data: Any, start: int, scan: int, frame: Any, defined: int) -> bool:
    """From the frame's and the scan's segments, if that one scan holds all of the picture."""
    keep_apart()
    frame.height, frame.width = _number(data, start + 1), _number(data, start + 3)
    frame.components = count = data[start + 5]
    if data[start] != 8 or (count != 1 and count != 3) or data[scan] != count:
        return False
    across, down = data[start + 7] >> 4, data[start + 7] & 15
    frame.across, frame.down = (across, down) if count > 1 else (1, 1)
    is_plain = 0 < across <= 2 and 0 < down <= 2 and data[start + 6] != _RED
    for component in range(count):
        own, in_scan = start + 6 + 3 * component, scan + 1 + 2 * component
        dc, ac, quantiser = data[in_scan + 1] >> 4, data[in_scan + 1] & 15, data[own + 2]
        needed = 1 << dc | 1 << 4 + ac | 1 << TABLES + (quantiser & 3)
        is_plain &= dc | ac | quantiser < 4 and not needed & ~defined and data[own] == data[in_scan]
        is_plain &= component == 0 or (data[own + 1] == 0x11 and data[own] > data[own - 3])
        frame.dc_table[component], frame.ac_table[component] = dc, 4 + ac
        frame.quantiser[component] = quantiser
    is_sized = 0 < frame.height <= _LONGEST_SIDE and _NARROWEST <= frame.width <= _LONGEST_SIDE
    return is_plain and is_sized


def _jfif_sizes(files: np.ndarray, lengths: np.ndarray, shapes: np.ndarray) -> None:
    """Each joined file's height and width, if it is a tidy baseline JFIF file, and otherwise 0."""
    for file, length in enumerate(lengths):
        data, files = files[:length], files[length:]
        shapes[file, 0] = shapes[file, 1] = 0
        is_jfif = length > 10 and _number(data, 0) == 0xFFD8 and data[3] == _FIRST_METADATA
        if not (is_jfif and _number(data, 6) << 16 | _number(data, 8) == _JFIF and data[10] == 0):
            continue
        at = 2
        while at + 10 <= length and data[at] == 0xFF:
            code = data[at + 1]
            if _BASELINE <= code <= _EXTENDED:
                shapes[file, 0], shapes[file, 1] = _number(data, at + 5), _number(data, at + 7)
            if code != _QUANTISATION and code != _HUFFMAN and not _FIRST_METADATA <= code < 0xFF:
                break
            at += 2 + _number(data, at + 2)


@functools.lru_cache(maxsize=None)
def jfif_sizes() -> Any:
    files = numba.types.Array(numba.uint8, 1, "C", readonly=True)
    return without_gil(_jfif_sizes, files, numba.int64[::1], numba.int64[:, ::1])

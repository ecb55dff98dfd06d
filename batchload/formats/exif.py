"""Read an image's EXIF orientation: as the standard means it, or as MXNet's OpenCV does.

An EXIF block is a small TIFF file. Its header points to a directory: a count, and then entries of
12 bytes, each with a tag, a type, a number of values, and the value or its offset.
"""

from __future__ import annotations

import contextlib
import struct
from typing import Iterable

UPRIGHT = 1

_ORIENTATION = 0x0112
_ENTRY_BYTES = 12
_NAME = b"Exif\0\0"

# What OpenCV 3.4 knows of JPEG markers. It stops looking for the block at any other.
_APP1 = 0xE1
_WITHOUT_LENGTH = (0xD8, 0xD9)
_SKIPPED = frozenset(
    {0xC0, 0xC2, 0xC4, 0xDA, 0xDB, 0xDD, 0xFE, *range(0xD0, 0xD8), *range(0xE0, 0xF0)} - {_APP1}
)
# The tags whose values it reads: text, one short number, or so many fractions of 8 bytes.
_TEXTS = (0x010E, 0x010F, 0x0110, 0x0131, 0x0132, 0x8298)
_SHORTS = (_ORIENTATION, 0x0128, 0x0213)
_FRACTIONS = {0x011A: 1, 0x011B: 1, 0x013E: 2, 0x013F: 6, 0x0211: 3, 0x0214: 6}


def orientation(blocks: Iterable[bytes]) -> int:
    """The first orientation in these blocks. Pillow's reader would warn of every other bad tag."""
    for block in blocks:
        tiff = block[len(_NAME) :] if block.startswith(_NAME) else block
        order = {b"II*\0": "<", b"MM\0*": ">"}.get(tiff[:4])
        if order is not None:
            with contextlib.suppress(struct.error):  # the pixels are sound all the same
                (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
                for entry in range(*struct.unpack_from(f"{order}H", tiff, directory)):
                    start = directory + 2 + _ENTRY_BYTES * entry
                    tag, value = struct.unpack_from(f"{order}H6xH", tiff, start)
                    if tag == _ORIENTATION:
                        return value
    return UPRIGHT


def opencv_orientation(jpeg: bytes | memoryview) -> int:
    """The orientation that OpenCV 3.4, which MXNet's wheels contain, finds in a JPEG.

    Its reader departs from the standard in ways that real files meet, and batches must equal
    Gluon's. It takes the first APP1 segment whatever its name, and gives up on the whole block if
    any tag that it knows points outside.
    """
    try:
        tiff = _first_app1(jpeg)
        return _read_directory(tiff) if tiff else UPRIGHT
    except struct.error:  # something lies past the end
        return UPRIGHT


def _first_app1(jpeg: bytes | memoryview) -> bytes:
    """What follows the name. Fill bytes before a marker end the search."""
    at = 0
    while True:
        code, length = struct.unpack_from(">xBH", jpeg, at)  # the marker's 0xFF is not checked
        if code in _WITHOUT_LENGTH:
            at += 2
        elif code in _SKIPPED and length >= 2:
            at += 2 + length
        elif code == _APP1:
            # OpenCV forgets that the length counts itself, and so takes two bytes too many.
            start, size = at + 4 + len(_NAME), max(length - len(_NAME), 0)
            return bytes(jpeg[start : start + size]).ljust(size, b"\0")
        else:
            return b""


def _read_directory(tiff: bytes) -> int:
    order = "<" if tiff.startswith(b"II") else ">"

    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from(order + kind, tiff, at)[0])

    if number("H", 2) != 42:
        return UPRIGHT
    found = []
    for entry in range(number("H", 8)):  # where the count usually is, wherever the directory is
        start = (number("I", 4) + 2 + _ENTRY_BYTES * entry) % 2**32
        tag, end = number("H", start), 0
        if tag in _TEXTS:
            size = number("I", start + 4)
            end = size + (number("I", start + 8) if size > 4 else 8)
        elif tag in _FRACTIONS:
            end = number("I", start + 8) + 8 * _FRACTIONS[tag]
        elif tag in _SHORTS:
            value = number("H", start + 8)
            found += [value] if tag == _ORIENTATION else []
        if end > len(tiff):
            return UPRIGHT
    return found[0] if found else UPRIGHT

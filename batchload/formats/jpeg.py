"""Decode JPEG with libjpeg-turbo."""

from __future__ import annotations

import itertools
import struct
from typing import Iterator

import numpy as np
import simplejpeg

from batchload.formats import jpeg_repair, pillow
from batchload.formats.jpeg_repair import APP1, END_CODE, FRAMES, SCAN, segments
from batchload.formats.recordio import DamagedFile

_FRAME = struct.Struct(">5xHHB")
# The quick search for the frame also ends at any marker that begins no plain segment.
_ENDS_SEARCH = frozenset({0x00, 0x01, *range(0xD0, SCAN + 1), 0xFF}) | FRAMES
_LOSSLESS_FRAMES = (0xC3, 0xC7, 0xCB, 0xCF)


class Jpeg:
    doubt: str | None = None  # set by `decode`, if the file cannot be told from a damaged one

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data
        at = _frame_of_tidy(data)
        self.is_plain_jfif = at is not None and data[3] == 0xE0 and data[6:11] == b"JFIF\0"
        if at is None:
            at = next((each.start for each in self._header() if each.code in FRAMES), len(data))
        if at + _FRAME.size > len(data):
            raise DamagedFile("the JPEG is truncated or damaged: its header is incomplete")
        self.height, self.width, self.components = _FRAME.unpack_from(data, at)
        self._frame = at

    @property
    def is_440(self) -> bool:
        """Whether colours are stored for every second row, and every column."""
        return self.components == 3 and self.data[self._frame + 11 : self._frame + 12] == b"\x12"

    def exif(self) -> list[bytes]:
        return [
            bytes(self.data[start + 4 : end]) for code, start, end in self._header() if code == APP1
        ]

    def decode(self, is_grey: bool, buffer: np.ndarray) -> np.ndarray:
        """The whole image, perhaps in `buffer`, or an error if anything in the file is damaged."""
        colours = "CMYK" if self.components == 4 else "GRAY" if is_grey else "RGB"
        try:
            pixels = simplejpeg.decode_jpeg(
                self.data, colours, buffer=None if colours == "CMYK" else buffer
            )
        except ValueError as error:
            if self.data[self._frame + 1] in _LOSSLESS_FRAMES:
                raise DamagedFile(
                    f"the JPEG is lossless, a kind that is not supported ({error}); save it as PNG"
                ) from None
            pixels, self.doubt = jpeg_repair.decode(
                bytes(self.data), colours, (self.width, self.height)
            )
        if colours != "CMYK":
            return pixels
        inks, black = pixels[..., :3].astype(np.int32), pixels[..., 3:]
        pixels = (black - ((255 - inks) * black >> 8)).astype(np.uint8)  # as OpenCV converts
        return pillow.grey(pixels) if is_grey else pixels

    def _header(self) -> Iterator[jpeg_repair.Segment]:
        return itertools.takewhile(
            lambda each: each.code not in (SCAN, END_CODE), segments(self.data)
        )


def _frame_of_tidy(data: bytes | memoryview) -> int | None:
    """Where the frame's segment begins, if only whole segments come before it."""
    at = 2
    while at + 3 < len(data) and data[at] == 0xFF:
        if (code := data[at + 1]) in _ENDS_SEARCH:
            return at if code in FRAMES else None
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None

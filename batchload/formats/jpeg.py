"""Decode JPEG with libjpeg-turbo."""

from __future__ import annotations

import contextlib
import itertools
import struct

import numpy as np
import simplejpeg

from batchload.formats import jpeg_repair, pillow
from batchload.formats.jpeg_repair import APP1, END_CODE, FRAMES, SCAN, segments
from batchload.formats.recordio import DamagedFile

_FRAME = struct.Struct(">5xHHB")
# A quick walk over the segments ends at what it looks for, or at anything that is no plain segment.
_NOT_PLAIN = frozenset({0x00, 0x01, *range(0xD0, SCAN + 1), 0xFF})
_TO_FRAME, _TO_EXIF = _NOT_PLAIN | FRAMES, _NOT_PLAIN | {APP1}
# Colour is stored in blocks of up to 16 rows, and a row's colour also depends on the next block.
_ROW_MARGIN = 16
# Where a progressive file lacks fine detail, libjpeg makes it up from two more rows of blocks.
_PROGRESSIVE_MARGIN_BLOCKS = 4
_LOSSLESS_FRAMES = (0xC3, 0xC7, 0xCB, 0xCF)


class Jpeg:
    doubt: str | None = None  # set by `decode`, if the file cannot be told from a damaged one

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data
        code, at = _walk(data, _TO_FRAME)
        is_tidy = code in FRAMES
        if not is_tidy:
            at = next((each.start for each in self._header() if each.code in FRAMES), len(data))
        if at + _FRAME.size > len(data):
            raise DamagedFile("the JPEG is truncated or damaged: its header is incomplete")
        self.height, self.width, self.components = _FRAME.unpack_from(data, at)
        self._frame = at
        self.is_plain_jfif = is_tidy and data[3] == 0xE0 and data[6:11] == b"JFIF\0"

    @property
    def is_440(self) -> bool:
        """Whether colours are stored for every second row, and every column."""
        return self.components == 3 and self.data[self._frame + 11 : self._frame + 12] == b"\x12"

    def exif(self) -> list[bytes]:
        if _walk(self.data, _TO_EXIF)[0] == SCAN:
            return []
        return [
            bytes(self.data[start + 4 : end]) for code, start, end in self._header() if code == APP1
        ]

    def decode(self, is_grey: bool, buffer: np.ndarray | None = None) -> np.ndarray:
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

    def decode_down_to(self, bottom: int, is_grey: bool) -> np.ndarray:
        """At least these rows of a file that is known to be sound."""
        frame, height = self._frame, bottom + _ROW_MARGIN
        if self.data[frame + 1] in jpeg_repair.PROGRESSIVE_FRAMES:
            samplings = self.data[frame + 11 : frame + 10 + 3 * self.components : 3]
            block = 8 * max(each & 0xF for each in samplings)
            height = (bottom // block + _PROGRESSIVE_MARGIN_BLOCKS) * block
        if height < self.height and self.components != 4:
            # Told that the image ends earlier, the decoder passes over the rest of each scan.
            data = bytearray(self.data)
            struct.pack_into(">H", data, frame + 5, height)
            with contextlib.suppress(ValueError):
                return simplejpeg.decode_jpeg(data, "GRAY" if is_grey else "RGB", strict=False)
        return self.decode(is_grey)

    def _header(self) -> list[jpeg_repair.Segment]:
        return list(
            itertools.takewhile(lambda each: each.code not in (SCAN, END_CODE), segments(self.data))
        )


def _walk(data: bytes | memoryview, stops: frozenset[int]) -> tuple[int | None, int]:
    """The code and the place of the first such marker. No code, if the walk loses its way."""
    at = 2
    try:
        while data[at] == 0xFF:
            if (code := data[at + 1]) in stops:
                return code, at
            at += 2 + (data[at + 2] << 8 | data[at + 3])
    except IndexError:
        pass
    return None, at

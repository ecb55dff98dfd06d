"""TIFF, where each of two decoders knows a part of the format.

MXNet's libtiff knows every arrangement of the values, but few compressions, and passes over damage.
Pillow knows every compression and reports damage, but misreads the rarer arrangements.
"""

from __future__ import annotations

import contextlib
import io

import numpy as np
from PIL import TiffImagePlugin as tiff

from batchload.bridge import decoder
from batchload.formats import pillow
from batchload.formats.recordio import DamagedFile

_ORIENTATION = 274
_WHITE_IS_ZERO, _UNCOMPRESSED = 0, 1
_MXNET_COMPRESSIONS = (_UNCOMPRESSED, 2, 3, 4, 5, 32773)  # three for faxes, LZW and PackBits


class Tiff:
    """Always upright, whatever its orientation tag says."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = data = bytes(data)
        self._is_big = b"+" in data[:4]
        try:
            tags = tiff.ImageFileDirectory_v2(data[: 16 if self._is_big else 8])
            file = io.BytesIO(data)
            file.seek(tags.next)
            tags.load(file)
            sizes = int(tags[tiff.IMAGELENGTH]), int(tags[tiff.IMAGEWIDTH])
            self._bits = int(max(tags.get(tiff.BITSPERSAMPLE, [1])))
            starts = tags.get(tiff.STRIPOFFSETS) or tags[tiff.TILEOFFSETS]
            counts = tags.get(tiff.STRIPBYTECOUNTS) or tags.get(tiff.TILEBYTECOUNTS, ())
            self._is_cut = any(start + count > len(data) for start, count in zip(starts, counts))
        except Exception as error:  # Pillow has no one type for a damaged file
            raise DamagedFile(f"the TIFF's header is truncated or damaged: {error!r}") from None
        if self._bits > 16 or set(tags.get(tiff.SAMPLEFORMAT, ())) & {2, 3}:
            raise pillow.wide_numbers("TIFF")
        self._tags, self._orientation = tags, tags.get(_ORIENTATION)
        self.height, self.width = sizes[::-1] if self._orientation in (5, 6, 7, 8) else sizes

    def exif(self) -> list[bytes]:
        return []

    def decode(self, is_grey: bool, buffer: np.ndarray) -> np.ndarray:
        tags = self._tags
        compression, colours = tags.get(tiff.COMPRESSION, 1), tags.get(262, _WHITE_IS_ZERO)
        bands = tags.get(tiff.SAMPLESPERPIXEL, 1)
        is_planar = tags.get(tiff.PLANAR_CONFIGURATION) == 2
        is_plain = self._bits <= 8 and not is_planar and (bands == 1 or (bands, colours) == (3, 2))
        if not is_plain and compression in _MXNET_COMPRESSIONS and not self._is_big:
            if self._is_cut:
                raise DamagedFile("the TIFF is truncated")
            image = self._opened()
            if image is not None and compression != _UNCOMPRESSED and not is_planar:
                image.decode(is_grey, buffer)  # only to find damage
            with contextlib.suppress(OSError):
                return self._upright(decoder.decode(self._data, is_grey))
        image = self._opened()
        is_misread = colours == _WHITE_IS_ZERO or (is_planar and compression == _UNCOMPRESSED)
        if image is None or (is_misread and self._bits > 8):
            raise DamagedFile(
                f"this kind of TIFF is not supported ({bands} bands of {self._bits} bits, "
                f"compression {compression}); save it as a classic TIFF with LZW or no "
                "compression, or read it in a dataset of your own"
            )
        return image.decode(is_grey, buffer)

    def _opened(self) -> pillow.PillowFile | None:
        try:
            return pillow.PillowFile(self._data)
        except DamagedFile:
            return None

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        """libtiff mirrors for orientations 5 to 8 as it does for 1 to 4, and swaps no axes."""
        if self._orientation not in (5, 6, 7, 8):
            return pixels
        step = 1 if self._orientation % 2 else -1
        return pixels.swapaxes(0, 1)[::step, ::step]

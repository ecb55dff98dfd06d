"""Decode PNG: the usual kinds with ISA-L's inflate, and the rest, or any in doubt, with Pillow."""

from __future__ import annotations

import struct
import sys
import zlib

import numpy as np
from isal import isal_zlib
from PIL import Image

from batchload.bridge import decoder
from batchload.formats import pillow
from batchload.formats.recordio import DamagedFile

START = b"\x89PNG\r\n\x1a\n"

_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">12x4sII5s")
# By the header's depth, colour type and methods: 8 bits, no palette, not interlaced.
_USUAL_BANDS = {
    bytes([8, kind, 0, 0, 0]): bands for kind, bands in {0: 1, 4: 2, 2: 3, 6: 4}.items()
}
_HAS_COLOUR = 2


class Png:
    def __init__(self, data: bytes | memoryview) -> None:
        if len(data) < _HEADER.size:
            raise DamagedFile("the PNG is truncated: its header is incomplete")
        name, self.width, self.height, self._kind = _HEADER.unpack_from(data)
        if name != b"IHDR":
            raise DamagedFile("the PNG is damaged: it does not begin with its header")
        self._data = data

    def exif(self) -> list[bytes]:
        return [bytes(chunk[8:-4]) for name, chunk in self._chunks() if name == b"eXIf"]

    def decode(self, is_grey: bool, buffer: np.ndarray) -> np.ndarray:
        pixels = self._decode_usual(buffer)
        if pixels is None:
            # Pillow refuses a file for a flaw in an optional chunk, and libpng does not.
            needed = [chunk for name, chunk in self._chunks() if not name[:1].islower()]
            pixels = pillow.Other(b"".join([START, *needed])).decode(is_grey, buffer)
        if is_grey and self._kind[1] & _HAS_COLOUR:
            # libpng's grey depends on gamma and depth, in ways that only libpng repeats.
            return decoder.decode(self._data, is_grey)
        if pixels.shape[2] == buffer.shape[2]:
            return pixels
        return (
            pixels[..., :3] if pixels.shape[2] == 4 else pixels[..., :1].repeat(buffer.shape[2], 2)
        )

    def _decode_usual(self, buffer: np.ndarray) -> np.ndarray | None:
        bands = _USUAL_BANDS.get(self._kind)
        if bands is None:
            return None
        deflated = b"".join([chunk[8:-4] for name, chunk in self._chunks() if name == b"IDAT"])
        stream, size = isal_zlib.decompressobj(), self.height * (self.width * bands + 1)
        try:
            filtered = stream.decompress(deflated, size + 1)
        except isal_zlib.error:  # type: ignore[misc]
            return None
        if len(filtered) < size:  # Pillow would fill the rest with black
            raise DamagedFile("the PNG is truncated or damaged: some of its rows are missing")
        if len(filtered) > size or not stream.eof:  # the stream's checksum comes at its end
            return None
        shape = self.height, self.width, bands
        pixels = buffer if buffer.shape == shape else np.empty(shape, np.uint8)
        return pixels if _unfilter(filtered, pixels) else None

    def _chunks(self) -> list[tuple[bytes, bytes | memoryview]]:
        data, chunks, start, name = self._data, [], len(START), b""
        try:
            while name != b"IEND":
                length, name = _CHUNK.unpack_from(data, start)
                chunks.append((name, data[start : start + 12 + length]))
                start += 12 + length
        except struct.error:
            raise DamagedFile("the PNG is truncated or damaged: its end is missing") from None
        return chunks


def _unfilter(filtered: bytes, pixels: np.ndarray) -> bool:
    """Fill `pixels` from the inflated rows. False if a row names a filter that does not exist."""
    if "numba" in sys.modules:
        from batchload.kernels import png

        return bool(png.unfilter()(filtered, pixels))
    # Pillow is slower than our kernel, but loading Numba would cost each worker 100 MB.
    height, width, bands = pixels.shape
    mode = ("L", "LA", "RGB", "RGBA")[bands - 1]
    try:
        image = Image.frombytes(mode, (width, height), zlib.compress(filtered, 0), "zip", mode)
    except ValueError:
        return False
    pixels[...] = np.atleast_3d(np.asarray(image))
    return True

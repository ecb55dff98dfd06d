"""Decode PNG: the usual kinds with ISA-L's inflate, and the rest, or any in doubt, with Pillow."""

from __future__ import annotations

import itertools
import struct
import sys
import zlib
from typing import Any, Iterable, Sequence

import numpy as np
from isal import isal_zlib
from PIL import Image

from batchload.bridge import decoder
from batchload.formats import pillow
from batchload.formats.recordio import DamagedFile

START = b"\x89PNG\r\n\x1a\n"

_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">12x4sII5s")
_HAS_COLOUR, _RGB, _PALETTE = 2, 2, 3
# By the header's depth, colour type and methods: 8 bits, not interlaced.
_USUAL_BANDS = {
    bytes([8, kind, 0, 0, 0]): bands
    for kind, bands in {0: 1, 4: 2, _RGB: 3, 6: 4, _PALETTE: 1}.items()
}
_COLOUR_SPACE = (b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP")
_TALL_ROWS = 500_000  # libpng refuses a million, and MXNet then returns unfilled memory


class Png:
    def __init__(self, data: bytes | memoryview) -> None:
        if len(data) < _HEADER.size:
            raise DamagedFile("the PNG is truncated: its header is incomplete")
        self.header = bytes(data[: _HEADER.size])
        name, self.width, self.height, self.kind = _HEADER.unpack(self.header)
        if name != b"IHDR":
            raise DamagedFile("the PNG is damaged: it does not begin with its header")
        self.data = data

    def exif(self) -> list[bytes]:
        return [bytes(chunk[8:-4]) for name, chunk in self.chunks() if name == b"eXIf"]

    def decode(self, is_grey: bool, buffer: np.ndarray) -> np.ndarray:
        if (pixels := self._decode_usual(buffer)) is not None:
            stack = _converted(self.kind, [self], pixels[None], is_grey)
            if stack is not None:
                return stack[0]
        # Pillow refuses a file for a flaw in an optional chunk, and libpng does not.
        needed = [chunk for name, chunk in self.chunks() if not name[:1].islower()]
        pixels = pillow.PillowFile(b"".join([START, *needed])).decode(is_grey, buffer)
        return decoder.decode(self.data, True) if is_grey and self.kind[1] & _HAS_COLOUR else pixels

    def colour_space(self) -> bytes:
        """The chunks that describe it. They count only before the palette and the pixels."""
        early = itertools.takewhile(lambda each: each[0] not in (b"PLTE", b"IDAT"), self.chunks())
        return b"".join([chunk for name, chunk in early if name in _COLOUR_SPACE])

    def stored_bands(self) -> np.ndarray | None:
        """The values as stored, such as a palette's indices. None for an unusual file."""
        names = [name for name, _ in itertools.groupby(name for name, _ in self.chunks())]
        return self._decode_usual(np.empty(0)) if names.count(b"IDAT") == 1 else None

    def _decode_usual(self, buffer: np.ndarray) -> np.ndarray | None:
        if (bands := _USUAL_BANDS.get(self.kind)) is None:
            return None
        deflated = b"".join([chunk[8:-4] for name, chunk in self.chunks() if name == b"IDAT"])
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

    def chunks(self) -> list[tuple[bytes, bytes | memoryview]]:
        data, chunks, start, name = self.data, [], len(START), b""
        try:
            while name != b"IEND":
                length, name = _CHUNK.unpack_from(data, start)
                chunks.append((name, data[start : (start := start + 12 + length)]))
        except struct.error:
            raise DamagedFile("the PNG is truncated or damaged: its end is missing") from None
        return chunks


def decode_alike(files: Sequence[bytes | memoryview], is_grey: bool) -> np.ndarray | None:
    """A stack of files with one header, or None if any of them has to be decoded alone."""
    from batchload.kernels import png  # here, since it loads Numba

    first = Png(files[0])
    if (bands := _USUAL_BANDS.get(first.kind)) is None:
        return None
    stack = png.decode_alike(files, (first.height, first.width, bands))
    try:
        return None if stack is None else _converted(first.kind, map(Png, files), stack, is_grey)
    except OSError:  # MXNet refused the stack
        return None


def _converted(kind: bytes, files: Iterable[Png], stack: np.ndarray, is_grey: bool) -> Any:
    """From the files' own bands to RGB or grey. None for a faulty palette."""
    if kind[1] == _PALETTE:
        files = list(files)
        indices, stack = stack[..., 0], np.empty((*stack.shape[:3], 3), np.uint8)
        for file, image, target in zip(files, indices, stack):
            chunk = bytes(dict(file.chunks()).get(b"PLTE", b""))
            colours = len(chunk) // 3 - 4
            if chunk != _chunk(b"PLTE", chunk[8:][: 3 * colours]) or image.max() >= colours:
                return None
            np.ndarray((colours, 3), np.uint8, chunk, 8).take(image, 0, target, "clip")
    if not kind[1] & _HAS_COLOUR:
        return stack[..., :1] if is_grey else stack[..., :1].repeat(3, axis=3)
    return _grey(files, stack[..., :3]) if is_grey else stack[..., :3]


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


def _grey(files: Iterable[Png], stack: np.ndarray) -> np.ndarray:
    """libpng's grey depends on the colour space, in ways that only libpng repeats.

    So MXNet gets all images of one colour space as one tall PNG, which is not compressed.
    """
    _, height, width, _ = stack.shape
    groups: dict[tuple[bytes, int], list[int]] = {}
    for row, file in enumerate(files):
        groups.setdefault((file.colour_space(), row * height // _TALL_ROWS), []).append(row)
    grey = np.empty((len(stack), height, width, 1), np.uint8)
    for (space, _), rows in groups.items():
        lines = np.zeros((len(rows) * height, 1 + 3 * width), np.uint8)  # each with filter 0
        lines[:, 1:] = stack[rows].reshape(len(lines), -1)
        header = struct.pack(">IIBB3x", width, len(lines), 8, _RGB)
        pixels = _chunk(b"IDAT", zlib.compress(lines.data, 0))
        tall = b"".join([START, _chunk(b"IHDR", header), space, pixels, _chunk(b"IEND", b"")])
        grey[rows] = decoder.decode(tall, True).reshape(-1, height, width, 1)
    return grey


def _chunk(name: bytes, body: bytes) -> bytes:
    checksum = isal_zlib.crc32(body, isal_zlib.crc32(name))
    return b"".join([_CHUNK.pack(len(body), name), body, checksum.to_bytes(4, "big")])

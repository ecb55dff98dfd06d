"""Photos for per-sample code, which has to hear of damage before it goes on.

The first read of a file decodes all of it. After that its checksum shows that it is sound, so
decoding can wait until the crop is known.
"""

from __future__ import annotations

import mmap
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from isal import isal_zlib

from batchload.formats.decoding import Decoding, Encoded
from batchload.steps.base import ExplainRow

if TYPE_CHECKING:
    from batchload.formats.seeking import SeekIndex
    from batchload.sources.cache import ImageCache

_STARTS = (b"\xff\xd8", b"\x89PNG")  # MXNet itself reports damage in the other formats
_MOST_PIXELS = 1 << 30  # OpenCV's limit
_BUCKET = 4  # places in the table where a checksum may be


class PhotoReader:
    """For about `count` files. Only the loader's process has a seek index and a cache."""

    def __init__(
        self, count: int, seek_index: SeekIndex | None = None, cache: ImageCache | None = None
    ) -> None:
        self._count, self._seek_index, self._cache = count, seek_index, cache
        self._process = os.getpid() if seek_index is not None else 0
        # The checksums of sound files. It never grows, and forked workers share it.
        self._places = min(max(4 * count, 1 << 16), 1 << 24)
        self._sound = memoryview(mmap.mmap(-1, 8 * (self._places + _BUCKET))).cast("Q")

    def __reduce__(self) -> Any:
        return PhotoReader, (self._count,)

    @property
    def is_in_loader(self) -> bool:
        return os.getpid() == self._process

    @property
    def seek_index(self) -> SeekIndex | None:
        return self._seek_index if self.is_in_loader else None

    @property
    def cache(self) -> ImageCache | None:
        return self._cache if self.is_in_loader else None

    def read(self, data: bytes, is_grey: bool, name: str) -> Encoded | np.ndarray | None:
        """`checked` for a file that the user's code reads. None if MXNet has to decode it."""
        if not data.startswith(_STARTS):
            return None
        key, cache = (_checksum(data), is_grey), self.cache
        if cache is not None and (pixels := cache.get(key)) is not None:
            return pixels
        image = Encoded(data, Decoding(is_grey, max_pixels=_MOST_PIXELS), key, lambda _: name)
        if image.equals_mxnets:
            return self.checked(image, key[0])
        image.decode()
        return None

    def checked(self, image: Encoded, checksum: int = 0) -> Encoded | np.ndarray:
        """The image if it is known to be sound, and otherwise its pixels, or a `DamagedFile`."""
        checksum, cache = checksum or _checksum(image.data), self.cache
        place = (checksum >> 32) % self._places
        bucket = self._sound[place : place + _BUCKET].tolist()
        if checksum in bucket:
            return image
        pixels = image.decode()
        self._sound[place + (bucket.index(0) if 0 in bucket else checksum % _BUCKET)] = checksum
        if cache is not None:
            cache.keep(image.key, pixels)
        return pixels

    def cached(self, source: Encoded | np.ndarray) -> Encoded | np.ndarray:
        """For an image that comes from a worker, which cannot look into the cache."""
        cache = self._cache and self.cache
        pixels = cache.get(source.key) if cache and type(source) is Encoded else None
        return source if pixels is None else pixels

    def lines(self) -> list[ExplainRow]:
        cache = self.cache
        if cache is None or len(cache.addresses):  # a source of photos has a row for its own
            return []
        count, budget = len(cache.others), cache.budget / 1e6
        note = f"{count:,} images from imread and imdecode so far, within {budget:,.0f} MB"
        advice = "" if count else "; it has no effect on what OpenCV or Pillow read"
        return [ExplainRow("cache", "batched", note + advice)]


def _checksum(data: Any) -> int:
    """64 bits: among a million files, 32 would be the same for some."""
    return isal_zlib.crc32(data) << 32 | isal_zlib.adler32(data) ^ len(data) & 0xFFFFFFFF

"""Photos for per-sample code, in which a damaged file must raise at the call that reads it.

The first read of a file decodes all of it. After that its checksum shows that it is sound, so
decoding can wait until the crop is known.
"""

from __future__ import annotations

import mmap
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
from isal import isal_zlib

from batchload.formats.batch_decoding import decode_one
from batchload.formats.decoding import Decoding, Encoded
from batchload.sources.shared_cache import KEY_BYTES, SharedCache
from batchload.steps.base import ExplainRow

if TYPE_CHECKING:
    from batchload.formats.seeking import SeekIndex
    from batchload.sources.cache import ImageCache

_STARTS = (b"\xff\xd8", b"\x89PNG")  # MXNet itself reports damage in the other formats
_MOST_PIXELS = 1 << 30  # OpenCV's limit
_BUCKET = 4  # places in the table where a checksum may be


class _Cached(Encoded):
    """A worker's image that is in the cache. It goes to the loader as its file, which is small."""

    __slots__ = ("pixels",)
    pixels: np.ndarray

    def decode(self) -> np.ndarray:
        return self.pixels


class PhotoReader:
    """For about `count` files. `cache` is that of a dataset of ours, whose keys are its indices.

    Only the loader's process has that, and a seek index. What the user's code reads is in `shared`.
    """

    def __init__(
        self,
        count: int,
        seek_index: SeekIndex | None = None,
        cache: ImageCache | None = None,
        budget: int = 0,
        shared: SharedCache | None = None,
    ) -> None:
        self._count, self._seek_index, self._cache = count, seek_index, cache
        self.budget, self.shared = budget, shared
        self._process = os.getpid() if seek_index is not None else 0
        # The checksums of sound files. It never grows, and forked workers share it.
        self._places = min(max(4 * count, 1 << 16), 1 << 24)
        self._sound = memoryview(mmap.mmap(-1, 8 * (self._places + _BUCKET))).cast("Q")

    def __reduce__(self) -> Any:
        return PhotoReader, (self._count, None, None, self.budget, self.shared)

    def cache_files(self) -> None:
        """Keep what the user's code reads, within the same budget as the dataset's cache."""
        self.shared = SharedCache.create(min(self.budget, psutil.virtual_memory().total))
        if self._cache is not None:
            self._cache.share_budget(self.shared)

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
        """`checked` for a file that MXNet is asked to read. None if MXNet has to decode it."""
        if not data.startswith(_STARTS):
            return None
        total = checksum(data)
        key = key_for(total, f"mxnet {is_grey}")
        pixels = self.shared.get(key) if self.shared else None
        if pixels is not None and self.is_in_loader:
            return pixels
        make = Encoded if pixels is None else _Cached
        image = make(data, Decoding(is_grey, max_pixels=_MOST_PIXELS), key, lambda _: name)
        if isinstance(image, _Cached) and pixels is not None:
            image.pixels = pixels
            return image
        if image.equals_mxnets:
            return self.checked(image, total)
        image.decode()
        return None

    def checked(self, image: Encoded, total: int = 0) -> Encoded | np.ndarray:
        """The image if it is known to be sound, and otherwise its pixels, or a `DamagedFile`."""
        total = total or checksum(image.data)
        if self.is_sound(total):
            return image
        pixels = decode_one(image)
        self.note_sound(total)
        if cache := self._cache_for(image):
            cache.keep(image.key, pixels)
        return pixels

    def is_sound(self, total: int) -> bool:
        """Whether a file with this checksum has been decoded without an error."""
        place = (total >> 32) % self._places
        return total in self._sound[place : place + _BUCKET].tolist()

    def note_sound(self, total: int) -> None:
        place = (total >> 32) % self._places
        bucket = self._sound[place : place + _BUCKET].tolist()
        self._sound[place + (bucket.index(0) if 0 in bucket else total % _BUCKET)] = total

    def cached(self, source: Encoded | np.ndarray) -> Encoded | np.ndarray:
        """The cached pixels of an image that comes from a worker, or else the image itself."""
        if isinstance(source, Encoded) and (cache := self._cache_for(source)):
            pixels = cache.get(source.key)
            return source if pixels is None else pixels
        return source

    def lines(self) -> list[ExplainRow]:
        count = self.shared.count() if self.shared else 0
        if self.shared is None or (self._cache and not count):  # which has a row of its own
            return []
        note = f"{count:,} images that your code read so far, within {self.budget / 1e6:,.0f} MB"
        return [ExplainRow("cache", "batched", note)]

    def _cache_for(self, image: Encoded) -> Any:
        return self.cache if type(image.key) is int else self.shared


def checksum(data: Any) -> int:
    """A checksum of 64 bits, since one of 32 would collide among a million files."""
    return isal_zlib.crc32(data) << 32 | isal_zlib.adler32(data) ^ len(data) & 0xFFFFFFFF


def key_for(total: int, decoder: str) -> bytes:
    """The cache key for a file's checksum and the name and settings of its decoder."""
    return (total.to_bytes(8, "big") + decoder.encode()).ljust(KEY_BYTES)

"""The pixels of files that per-sample code reads with Pillow or OpenCV.

The cache knows a file by its content, so a changed one is read again. Whatever is unusual or
damaged goes to the library that the user called, which has the right error or the right pixels.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
from typing import Any

import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin

from batchload.bridge import patches
from batchload.formats.batch_decoding import decode_jpeg
from batchload.formats.decoding import Decoding, Encoded
from batchload.formats.png import Png
from batchload.sources.photo_reader import PhotoReader, checksum, key_for
from batchload.sources.shared_cache import SharedCache

CODECS = {JpegImagePlugin.JpegImageFile: "jpeg", PngImagePlugin.PngImageFile: "zip"}
CORE = "_im" if hasattr(Image.Image, "im") else "im"  # where an image has its pixels

_MODES = ("L", "P", "RGB", "LA", "RGBA", "CMYK", "I", "I;16")  # whose arrays hold their raw bytes
_SAMPLINGS = ([(1, 1)], *([first, (1, 1), (1, 1)] for first in [(1, 1), (2, 1), (2, 2)]))


def read_by_opencv(imread: Any, cache: SharedCache, path: Any, flags: int = 1) -> Any:
    if (data := file_bytes(path)) is None:
        return imread(path, flags)
    key = key_for(checksum(data), f"cv2 {flags} {isinstance(path, str)}")  # old ones refuse a Path
    if (pixels := cache.get(key)) is not None:
        return pixels.copy()
    image = imread(path, flags)
    # OpenCV reads the file itself, which may have changed in between.
    if image is not None and cache.has_room(image.nbytes) and file_bytes(path) == data:
        cache.keep(key, image)
    return image


def file_bytes(path: Any) -> bytes | None:
    if os.path.isfile(path):  # a pipe can be read only once
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            return file.readall()
    return None


def is_unread(image: Any) -> bool:
    """Whether it is a still JPEG or PNG, just as `Image.open` gave it."""
    if type(image) not in CODECS or vars(image).get(CORE) is not None or image.decoderconfig:
        return False
    return (
        [tile[:2] for tile in image.tile] == [(CODECS[type(image)], (0, 0, *image.size))]
        and image.mode in _MODES
        and type(image.fp) in (io.BufferedReader, io.BytesIO)
        and not image.fp.closed
        and not (image.info.get("interlace") or getattr(image, "is_animated", False))
    )


def source_of(image: Any, reader: PhotoReader, uses_kernels: bool) -> Encoded | np.ndarray | None:
    """The pixels or the JPEG of an unread image. None if Pillow must load it, or just has."""
    if not _agrees(image.format, uses_kernels):
        return None
    image.fp.seek(0)
    data, cache = image.fp.read(), reader.shared
    # Inverted, since a file that is sound enough for MXNet may not be for Pillow.
    total = checksum(data) ^ (1 << 64) - 1
    key = key_for(total, f"pillow {image.mode} {bool(ImageFile.LOAD_TRUNCATED_IMAGES)}")
    if cache and (pixels := cache.get(key)) is not None:
        return pixels if pixels.shape[1::-1] == image.size else None
    is_kept = cache and cache.has_room(image.height * image.width * len(image.getbands()))
    if uses_kernels and not is_kept and _is_plain_jpeg(image) and reader.is_sound(total):
        return _jpeg(image, data, key)
    pixels = _decoded(image, data) if uses_kernels else None
    if pixels is not None:
        reader.note_sound(total)
    if cache and is_kept:
        if pixels is None:
            patches.original(ImageFile.ImageFile, "load")(image)
        cache.keep(key, np.atleast_3d(image if pixels is None else pixels))
    return pixels


def load_one_pixel(image: Any) -> None:
    """Have Pillow do all that loading does, such as closing the file, but decode nothing."""
    if CORE == "_im":  # older versions insist on allocating all of it
        image.im = Image.new(image.mode, (1, 1), None).im
    image.tile = [("raw", (0, 0, 1, 1), image.tile[0][2], (image.mode, 0, 1))]
    image.load()


def _is_plain_jpeg(image: Any) -> bool:
    """Whether it is a baseline JPEG with usual sampling. Versions of libjpeg differ on others."""
    is_baseline = image.format == "JPEG" and "progressive" not in image.info
    return is_baseline and [layer[1:3] for layer in image.layer] in _SAMPLINGS


def _jpeg(image: Any, data: bytes, key: bytes = b"") -> Encoded:
    return Encoded(data, Decoding(image.mode == "L", max_pixels=1 << 32, never_rotates=True), key)


def _decoded(image: Any, data: bytes) -> np.ndarray | None:
    """The pixels from our own decoders, or None if the file has any flaw."""
    pixels = None
    with contextlib.suppress(OSError, ValueError):
        if _is_plain_jpeg(image):
            pixels = decode_jpeg(_jpeg(image, data))
        elif image.format == "PNG":
            pixels = Png(data).stored_bands()
    shape = image.height, image.width, len(image.getbands())
    return pixels if pixels is not None and pixels.shape == shape else None


@functools.lru_cache(maxsize=None)
def _agrees(format: str, uses_kernels: bool) -> bool:
    """Whether small files load as they do in the installed Pillow."""
    noise = Image.frombytes("RGB", (37, 29), np.random.RandomState(0).bytes(37 * 29 * 3))
    modes = ("RGB", "RGB", "RGB", "L") if format == "JPEG" else ("RGB", "P", "RGBA", "L")
    try:
        for number, mode in enumerate(modes):
            noise.convert(mode).save(file := io.BytesIO(), format, subsampling=number % 3)
            theirs, ours = (Image.open(io.BytesIO(file.getvalue())) for _ in range(2))
            patches.original(ImageFile.ImageFile, "load")(theirs)
            if uses_kernels:
                pixels: Any = _decoded(ours, file.getvalue())
                if not np.array_equal(pixels, np.atleast_3d(np.asarray(theirs))):
                    return False
            load_one_pixel(ours)
            if ours.info != theirs.info or ours.getpalette() != theirs.getpalette():
                return False
    except Exception:  # a later Pillow may fail in any way
        return False
    return True

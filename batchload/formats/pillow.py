"""The rarer formats, through Pillow, but out of reach of its process-wide settings."""

from __future__ import annotations

import io
import types
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from batchload.formats.recordio import DamagedFile

_FORMATS = ("PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF")

# Many scripts set this switch, which hides damage. Other threads may rely on it, so it stays as it
# is, and we use a copy of the function that sees it off.
_load_strictly = types.FunctionType(
    ImageFile.ImageFile.load.__code__, {**vars(ImageFile), "LOAD_TRUNCATED_IMAGES": False}
)


class PillowFile:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data = bytes(data)
        image = _opened(self._data)
        if image.mode == "F":
            raise wide_numbers(image.format)
        self.height, self.width, self._exif = image.height, image.width, image.info.get("exif", b"")

    def exif(self) -> list[bytes]:
        return [self._exif]

    def decode(self, is_grey: bool, buffer: np.ndarray) -> np.ndarray:
        image = _opened(self._data)
        try:
            _opened(self._data).verify()  # loading alone skips a PNG's checksums
            if image.format == "TIFF":  # which alone applies Pillow's size limit when it allocates
                image.im = Image.new(image.mode, (image.tag_v2[256], image.tag_v2[257]), None).im
            if image.tile and image.tile[0][0] != "libtiff":  # libtiff is always strict
                _load_strictly(image)
            if image.mode.startswith("I"):
                pixels = (np.asarray(image) >> 8).astype(np.uint8)[..., None]
            elif image.mode in ("1", "L", "LA"):
                pixels = np.asarray(image.convert("L"))[..., None]
            else:
                mode = "RGB" if image.mode == "RGB" else "RGBA"
                pixels = np.asarray(image.convert(mode))[..., :3]
        except MemoryError:
            raise
        except Exception as error:  # Pillow has no one type for a damaged file
            raise DamagedFile(f"the image is truncated or damaged: {error}") from None
        if pixels.shape[2] == 1:
            return pixels if is_grey else pixels.repeat(3, axis=2)
        return grey(pixels) if is_grey else pixels


def grey(pixels: np.ndarray) -> np.ndarray:
    """With OpenCV's 14-bit weights."""
    total = pixels @ np.array([[4899], [9617], [1868]], np.int32)
    return ((total + (1 << 13)) >> 14).astype(np.uint8)


def wide_numbers(name: str) -> DamagedFile:
    return DamagedFile(
        f"the {name} image holds floats, or signed or 32-bit integers; convert it to 8 or 16 bits, "
        "or read it in a dataset of your own"
    )


def _opened(data: bytes) -> Any:
    """As `Image.open`, but without its limit on the size: ours takes its place."""
    Image.init()
    for name in _FORMATS:
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory is not None and accepts is not None and accepts(data[:16]) is True:
            try:
                return factory(io.BytesIO(data), "")
            except Exception as error:
                raise DamagedFile(f"the {name} image's header is damaged: {error}") from None
    found = f"it begins with {data[:12]!r}" if data else "it is empty"
    raise DamagedFile(f"this is not an image in a known format: {found}")

"""Turn an encoded image into the pixels that `mx.image.imdecode` gives: uint8, HWC, RGB or grey."""

from __future__ import annotations

import warnings
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np

from batchload.bridge import decoder
from batchload.common.stored import stored
from batchload.formats import exif, pillow
from batchload.formats.jpeg import Jpeg
from batchload.formats.png import Png
from batchload.formats.recordio import DamagedFile
from batchload.formats.tiff import Tiff

MAX_PIXELS = 250_000_000

# By the first two bytes. Each class takes the data, and has a height, a width, `exif()` and
# `decode(is_grey, buffer)`, whose result may lie in the buffer.
_FORMATS: dict[bytes, Any] = {b"\xff\xd8": Jpeg, b"\x89P": Png, b"II": Tiff, b"MM": Tiff}


class _Turn(NamedTuple):
    """How a stored image becomes upright. A step of -1 mirrors that axis, after any swap."""

    swaps_axes: bool
    down: int
    across: int


_UPRIGHT = {  # by EXIF orientation
    2: _Turn(False, 1, -1),
    3: _Turn(False, -1, -1),
    4: _Turn(False, -1, 1),
    5: _Turn(True, 1, 1),
    6: _Turn(True, 1, -1),
    7: _Turn(True, -1, -1),
    8: _Turn(True, -1, 1),
}

_warned_of: set[str] = set()


@stored
class Decoding(NamedTuple):
    """How to decode. By default, an image is turned by its EXIF orientation if Gluon turns it."""

    is_grey: bool = False
    always_rotates: bool = False
    max_pixels: int = MAX_PIXELS
    never_rotates: bool = False
    like_record_iter: bool = False


class Encoded:
    """An image whose shape is known, and whose pixels have taken no memory yet.

    Its `key` is the same in every epoch, and `origin(key)` names it in a warning.
    """

    __slots__ = ("_decoding", "_origin", "data", "file", "key", "shape", "turn")
    dtype = np.dtype(np.uint8)

    def __init__(
        self,
        data: bytes | memoryview,
        decoding: Decoding,
        key: Any = None,
        origin: Callable[[Any], str] = str,
    ) -> None:
        self.data, self.key, self._decoding, self._origin = data, key, decoding, origin
        self.file = file = _FORMATS.get(bytes(data[:2]), pillow.PillowFile)(data)
        height, width = file.height, file.width
        if not height * width:
            raise DamagedFile(f"the image's header claims a size of {width}×{height}")
        if height * width > decoding.max_pixels:
            raise DamagedFile(
                f"the image's header claims {width}×{height} pixels, over the limit of "
                f"{decoding.max_pixels:,}; if that is true, raise max_pixels= of the dataset class "
                "in batchload.datasets"
            )
        self.turn = _UPRIGHT.get(_orientation(file, decoding))
        if self.turn is not None and self.turn.swaps_axes:
            height, width = width, height
        self.shape = height, width, 1 if decoding.is_grey else 3

    def __reduce__(self) -> Any:
        origin = {self.key: self._origin(self.key)}.get
        return Encoded, (bytes(self.data), self._decoding, self.key, origin)

    @property
    def nbytes(self) -> int:
        return len(self.data)

    @property
    def equals_mxnets(self) -> bool:
        """MXNet's older libjpeg-turbo enlarges the colours of 4:4:0 files in another way."""
        return not (type(self.file) is Jpeg and self.file.is_440)

    def decode(self) -> np.ndarray:
        pixels = np.empty(self.shape, np.uint8)
        self.decode_into(pixels)
        return pixels

    def decode_into(self, target: np.ndarray) -> None:
        file = self.file
        stored = target if self.turn is None else as_stored(target, (), self.turn)[0]
        pixels = file.decode(self.shape[2] == 1, target)
        if pixels.shape != stored.shape:
            raise DamagedFile(
                f"the image has {pixels.shape[1]}×{len(pixels)} pixels, but its header claims "
                f"{file.width}×{file.height}"
            )
        stored[...] = pixels  # which NumPy skips if they are there already
        if type(file) is Jpeg and file.doubt is not None:
            _warn_once(self._origin(self.key), file.doubt)


def _orientation(file: Any, decoding: Decoding) -> int:
    if decoding.always_rotates:
        return exif.orientation(file.exif())
    if not isinstance(file, Jpeg):
        return exif.UPRIGHT
    if decoding.like_record_iter:
        applies_exif = decoder.iterator_applies_exif
    elif file.is_plain_jfif or decoding.never_rotates:
        return exif.UPRIGHT  # Gluon turns only the JPEGs whose size it fails to find by itself
    else:
        applies_exif = decoder.applies_exif
    orientation = exif.opencv_orientation(file.data)
    return orientation if orientation in _UPRIGHT and applies_exif() else exif.UPRIGHT


def as_stored(
    upright: np.ndarray, region: Sequence[int], turn: _Turn
) -> tuple[np.ndarray, list[int]]:
    """A view of the image, and the region, as they lie in the file."""
    down, across = turn.down, turn.across
    rows, columns = (
        [edge if step > 0 else size - edge for edge in edges[::step]]
        for edges, size, step in zip((region[:2], region[2:]), upright.shape, (down, across))
    )
    view = upright[::down, ::across]
    return (view.swapaxes(0, 1), columns + rows) if turn.swaps_axes else (view, rows + columns)


def _warn_once(origin: str, doubt: str) -> None:
    if origin not in _warned_of:
        _warned_of.add(origin)
        warnings.warn(
            f"{origin} {doubt}. It is loaded as Gluon loads it; look at it, since damage can have "
            "the same signs. Saving it again ends this warning.",
            stacklevel=2,
        )

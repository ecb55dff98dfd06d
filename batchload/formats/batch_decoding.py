"""Decode many images in a few calls. For small ones, a call each costs more than the pixels."""

from __future__ import annotations

import collections
import math
import sys
from typing import Any, Callable, Sequence

import numpy as np

from batchload.formats import png
from batchload.formats.decoding import Decoding, Encoded, as_stored
from batchload.formats.jpeg import Jpeg
from batchload.formats.seeking import SeekIndex

_LONGEST_SIDE_TO_SHARE = 128  # of a PNG
_SMALL_FILE_BYTES = 20_000  # above it, an object for each costs little beside the decoding
_FEWEST_KERNEL_BYTES = 8000  # of a single JPEG; libjpeg is quicker to call for a smaller one

EVERYTHING = 0, 2**31 - 1, 0, 2**31 - 1  # as a region
NO_INDEX = SeekIndex(0, 0)


class LikeImages(Sequence[Encoded]):
    """Small, upright files of one format. An `Encoded` is made only for one that is indexed."""

    def __init__(self, files: Sequence[Any], keys: Sequence[Any], make: Callable[..., Encoded]):
        self.files, self.keys, self._make = files, keys, make

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return LikeImages(self.files[row], self.keys[row], self._make)
        return self._make(self.files[row], key=self.keys[row])


def shapes_if_alike(files: Sequence[Any], decoding: Decoding) -> np.ndarray | None:
    """Each file's shape if all are small JFIF files or PNGs with one header, and else None."""
    from batchload.kernels import jpeg_header  # here, since it loads Numba

    lengths = np.fromiter(map(len, files), np.int64, len(files))
    if decoding.always_rotates or decoding.like_record_iter or lengths.mean() > _SMALL_FILE_BYTES:
        return None
    shapes = np.full((len(files), 3), 1 if decoding.is_grey else 3, np.int64)
    if files[0][: len(png.START)] == png.START:
        try:
            first = png.Png(files[0])
        except OSError:
            return None
        header, size = first.header, len(first.header)
        if b"".join([file[:size] for file in files]) != header * len(files):
            return None
        shapes[:, :2] = first.height, first.width
    else:
        jpeg_header.jfif_sizes()(np.frombuffer(b"".join(files), np.uint8), lengths, shapes)
    pixels = shapes[:, :2].prod(axis=1, dtype=float)
    return shapes if pixels.min() > 0 and pixels.max() <= decoding.max_pixels else None


def decode(
    images: Sequence[Encoded | None],
    shapes: np.ndarray,
    regions: np.ndarray,
    starts: np.ndarray,
    memory: np.ndarray,
    index: SeekIndex,
) -> np.ndarray:
    """Fill at least each region of the image that starts there in `memory`.

    A region is top, bottom, left and right, without the bottom row and the right column. The result
    is False for the images that are left to `decode_into`, which includes any that are damaged.
    """
    if isinstance(images, LikeImages):
        if images.files[0][: len(png.START)] == png.START:
            return np.full(len(images), _decode_pngs(images.files, shapes[0], starts, memory))
        regions = inside(regions, shapes)
        return index.decode(images.files, images.keys, shapes, regions, starts, memory)
    is_done = np.zeros(len(images), bool)
    jpegs: dict[int, Encoded] = {}
    pngs: dict[Any, dict[int, Encoded]] = collections.defaultdict(dict)
    for row, image in enumerate(images):
        if image is None:
            is_done[row] = True
        elif type(image.file) is Jpeg:
            jpegs[row] = image
        elif type(image.file) is png.Png and image.turn is None:
            pngs[image.file.header, image.shape][row] = image
    if rows := list(jpegs):
        own = shapes[rows], regions[rows], starts[rows]
        is_done[rows] = _decode_jpegs(list(jpegs.values()), *own, memory, index)
    for group in pngs.values():
        rows, files = list(group), [image.data for image in group.values()]
        is_done[rows] = _decode_pngs(files, shapes[rows[0]], starts[rows], memory)
    return is_done


def decode_one(image: Encoded) -> np.ndarray:
    """`image.decode()`, with the kernels where they are faster and Numba is loaded already."""
    is_large_jpeg = type(image.file) is Jpeg and image.nbytes >= _FEWEST_KERNEL_BYTES
    if type(image) is Encoded and is_large_jpeg and "numba" in sys.modules:
        pixels = decode_jpeg(image)
        if pixels is not None:
            return pixels
    return image.decode()


def decode_jpeg(
    jpeg: Encoded,
    region: Any = EVERYTHING,
    index: SeekIndex = NO_INDEX,
    memory: np.ndarray | None = None,
) -> np.ndarray | None:
    """Decode at least `region` with the kernels. None for an unusual or damaged file."""
    memory = np.empty(math.prod(jpeg.shape), np.uint8) if memory is None else memory
    shapes, regions, starts = np.array([jpeg.shape]), np.array([region]), np.zeros(1, np.int64)
    is_done = _decode_jpegs([jpeg], shapes, regions, starts, memory, index)[0]
    return memory.reshape(jpeg.shape) if is_done else None


def _decode_pngs(
    files: Sequence[Any], shape: np.ndarray, starts: np.ndarray, memory: np.ndarray
) -> bool:
    is_shared = len(files) > 1 and shape.max() <= _LONGEST_SIDE_TO_SHARE
    stack = png.decode_alike(files, shape[2] == 1) if is_shared else None
    if stack is not None:
        size = stack[0].size
        # Overlapping rows, of which row i begins at byte i, so that one assignment places all.
        places: np.ndarray = np.ndarray((len(memory) - size + 1, size), np.uint8, memory, 0, (1, 1))
        places[starts] = stack.reshape(len(files), size)
    return stack is not None


def _decode_jpegs(
    images: list[Encoded],
    shapes: np.ndarray,
    regions: np.ndarray,
    starts: np.ndarray,
    memory: np.ndarray,
    index: SeekIndex,
) -> np.ndarray:
    """A turned photo is decoded as it is stored, and its region is then turned in place."""
    regions = inside(regions, shapes)
    turned = {}
    for row, image in enumerate(images):
        if image.turn is not None:
            upright = memory[starts[row] :][: shapes[row].prod()].reshape(image.shape)
            turned[row], regions[row] = as_stored(upright, regions[row].tolist(), image.turn)
            shapes[row] = turned[row].shape
    files, keys = [image.data for image in images], [image.key for image in images]
    is_done = index.decode(files, keys, shapes, regions, starts, memory)
    for row, view in turned.items():
        top, bottom, left, right = regions[row].tolist()
        stored = memory[starts[row] :][: view.size].reshape(view.shape)
        view[top:bottom, left:right] = stored[top:bottom, left:right].copy()
    return is_done


def inside(regions: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """A crop may reach past the edge, or lie outside, and then shows the pixels at the edge."""
    result = np.empty_like(regions)
    firsts = result[:, ::2] = np.minimum(np.maximum(regions[:, ::2], 0), shapes[:, :2] - 1)
    result[:, 1::2] = np.minimum(np.maximum(regions[:, 1::2], firsts + 1), shapes[:, :2])
    return result

"""Decode many images in a few calls. For small ones, a call each costs more than the pixels."""

from __future__ import annotations

import collections
from typing import Sequence

import numpy as np

from batchload.formats import png
from batchload.formats.decoding import Encoded, as_stored
from batchload.formats.jpeg import Jpeg
from batchload.formats.seeking import SeekIndex

_LONGEST_SIDE_TO_SHARE = 128  # of a PNG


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
    is_done = np.zeros(len(images), bool)
    jpegs: dict[int, Encoded] = {}
    pngs: dict[tuple[bytes, int], dict[int, png.Png]] = collections.defaultdict(dict)
    for row, image in enumerate(images):
        if image is None:
            is_done[row] = True
        elif type(file := image.file) is Jpeg:
            jpegs[row] = image
        elif type(file) is png.Png and image.turn is None:
            pngs[file.header, image.shape[2]][row] = file
    if rows := list(jpegs):
        own = shapes[rows], regions[rows], starts[rows]
        is_done[rows] = _decode_jpegs(list(jpegs.values()), *own, memory, index)
    for files in pngs.values():
        rows = list(files)
        height, width, channels = shapes[rows[0]].tolist()
        if len(rows) > 1 and max(height, width) <= _LONGEST_SIDE_TO_SHARE:
            pixels = png.decode_alike(list(files.values()), channels == 1)
            if pixels is not None:
                _places(memory, pixels[0].size)[starts[rows]] = pixels.reshape(len(rows), -1)
                is_done[rows] = True
    return is_done


def _decode_jpegs(
    images: list[Encoded],
    shapes: np.ndarray,
    regions: np.ndarray,
    starts: np.ndarray,
    memory: np.ndarray,
    index: SeekIndex,
) -> np.ndarray:
    # A crop may reach past the edge, or lie outside, and then shows the pixels at the edge.
    regions[:, ::2] = np.minimum(np.maximum(regions[:, ::2], 0), shapes[:, :2] - 1)
    regions[:, 1::2] = np.minimum(np.maximum(regions[:, 1::2], regions[:, ::2] + 1), shapes[:, :2])
    turned = {}
    for row, image in enumerate(images):
        if image.turn is not None:
            upright = memory[starts[row] :][: shapes[row].prod()].reshape(image.shape)
            turned[row], regions[row] = as_stored(upright, regions[row].tolist(), image.turn)
            shapes[row] = turned[row].shape
    files, keys = [image.file for image in images], [image.key for image in images]
    is_done = index.decode(files, keys, shapes, regions, starts, memory)
    for row, view in turned.items():
        top, bottom, left, right = regions[row].tolist()
        stored = memory[starts[row] :][: view.size].reshape(view.shape)
        view[top:bottom, left:right] = stored[top:bottom, left:right].copy()
    return is_done


def _places(memory: np.ndarray, size: int) -> np.ndarray:
    """Row i is the `size` bytes from byte i on."""
    return np.ndarray((len(memory) - size + 1, size), np.uint8, memory, 0, (1, 1))

"""What recipes share: the images and labels that they get, and the operations that end them."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import RowProblem
from batchload.common.shapes import Run, Size
from batchload.fusion import rules
from batchload.graph import operations as op
from batchload.graph.types import ArrayType
from batchload.kernels import channels
from batchload.kernels.compiler import Kernel
from batchload.steps.columns import Column, Rows
from batchload.steps.kernel_pass import run_program
from batchload.targets import base

LEGACY, NUMPY = ArrayLibrary.LEGACY, ArrayLibrary.NUMPY
_MARGIN = 3  # pixels beyond a warp's corners that interpolation and rounding may read


class Unusual(Exception):
    """The samples are not those that a recipe is for, so the preset's own code gets them."""


class Images:
    """A column of RGB bytes, of any sizes. A photo is decoded only as far as it is needed."""

    def __init__(self, column: Column, library: ArrayLibrary = LEGACY) -> None:
        if column.library is not library:
            raise Unusual
        try:
            self._pixels = pixels = column.pixels()
        except RowProblem:
            raise Unusual from None
        if pixels.dtype != np.uint8 or len(pixels.shape) != 3 or np.any(pixels.shape[2] != 3):
            raise Unusual
        self.heights, self.widths = (np.full(len(column), size) for size in pixels.shape[:2])
        if not (self.heights * self.widths).all():
            raise Unusual

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """Each one's width and height, as GluonCV's functions take them."""
        return list(zip(self.widths.tolist(), self.heights.tolist()))

    def through(self, *operations: Any, library: ArrayLibrary = LEGACY) -> Column:
        """The images after the operations, in which a number may be an array over the samples."""
        return run_program(rules.program_for(operations, self._pixels), self._pixels, library)

    def warped(
        self, matrices: Sequence[np.ndarray], height: int, width: int, flips: Any = False
    ) -> np.ndarray:
        """Flip where `flips` says so, and warp with OpenCV, whose rounding varies by release."""
        import cv2

        result, pixels = np.empty((len(matrices), height, width, 3), np.uint8), self._pixels
        flips, widths = np.broadcast_to(flips, len(result)), self.widths[:, None]
        inverses = np.array(list(map(cv2.invertAffineTransform, matrices)))
        corners = inverses @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        reach = np.dstack([corners.min(axis=2) - _MARGIN, corners.max(axis=2) + _MARGIN])
        rows = reach[:, 1].clip(0, self.heights[:, None]).astype(np.int64)
        columns = reach[:, 0].clip(0, widths).astype(np.int64)
        stored = np.where(flips[:, None], widths - columns[:, ::-1], columns)

        runs = (
            pixels.load(np.hstack([rows, stored])) if pixels.load else [Run(0, pixels.rows, None)]
        )
        for start, places, decode in runs:
            if decode is not None:
                decode()
            for at, place in enumerate(places.tolist(), start):
                shape = int(self.heights[at]), int(self.widths[at]), 3
                image = arrays.view_at(
                    runs, pixels.base + place * pixels.stride, shape, pixels.dtype
                )
                if flips[at]:
                    part, image = image[slice(*rows[at]), slice(*stored[at])], np.empty_like(image)
                    if part.size:
                        cv2.flip(part, 1, image[slice(*rows[at]), slice(*columns[at])])
                cv2.warpAffine(image, matrices[at], (width, height), result[at], cv2.INTER_LINEAR)
        return result

    @classmethod
    def of(cls, batch: np.ndarray) -> Images:
        return cls(Rows(batch, None, NUMPY), NUMPY)


def boxes_in(column: Column) -> list[np.ndarray]:
    """For each sample, NumPy rows that start with xmin, ymin, xmax, ymax and the class."""
    labels = column.samples()
    for row, label in enumerate(labels):
        if type(label) is np.ndarray and label.shape == (0,):
            raise RowProblem(row, "has no boxes, which the preset cannot take; leave it out")
        is_table = type(label) is np.ndarray and label.ndim == 2 and label.shape[1] >= 5
        if not is_table or label.dtype.kind not in "if":
            raise Unusual
    return labels


def padded(labels: list[np.ndarray]) -> np.ndarray:
    """The labels in one array, padded with rows of -1."""
    return base.padded(labels, base.Targets._columns)


def normalized(preset: Any) -> tuple[op.Operation, ...]:
    """The operations that turn bytes into exactly the preset's tensor."""
    means, stds = (tuple(part.tolist()) for part in _moments(preset))
    return op.ToTensor(), op.Normalize(means, stds)


def normalizing(preset: Any) -> np.ndarray:
    """The same arithmetic as a colour matrix: 4×4, for (red, green, blue, 1)."""
    means, stds = _moments(preset)
    matrix = np.diag([*1 / (255 * stds), 1])
    matrix[:3, 3] = -means / stds
    return matrix


def mixed(matrices: np.ndarray, height: Size, width: Size) -> op.Remake:
    """Apply a colour matrix to each image of this size, which makes it float32."""
    return _by_matrix(channels.mix, matrices, (height, width, 3))


def mixed_to_planes(matrices: np.ndarray, height: int, width: int, flips: Any = False) -> op.Remake:
    """Like `mixed`, but into CHW, and flipped left to right where `flips` says so."""
    return _by_matrix(channels.mix_to_planes, matrices, (3, height, width), flips)


def _by_matrix(kernel: Kernel, matrices: np.ndarray, shape: Any, *more: Any) -> op.Remake:
    weights: Any = [matrices[..., row, column][()] for row in range(3) for column in range(4)]
    after = ArrayType(LEGACY, shape, np.dtype(np.float32))
    return op.Remake(op.RunKernel(kernel, (*weights, *more)), after)


def _moments(preset: Any) -> list[np.ndarray]:
    return [np.broadcast_to(np.ravel(it), 3).astype(float) for it in (preset._mean, preset._std)]

"""Targets that are maps with a Gaussian around each point."""

from __future__ import annotations

import functools
import math
from typing import Any, Sequence

import numpy as np

from batchload.bridge.arrays import ArrayLibrary
from batchload.common.arguments import Arguments, height_width
from batchload.common.errors import RowProblem
from batchload.graph.coordinates import PADDING
from batchload.sampling.draws import Draws
from batchload.targets.base import FLOAT32, Targets, class_numbers, filled

_OVERLAP = 0.7  # the IoU that a box must keep with itself when its corners move by the radius


class CenterNet(Targets):
    """A heat map of the centres of each class, with the boxes' sizes (Zhou et al., 2019).

    The boxes are replaced by five fields, on a grid of ``height // scale_factor`` rows and
    ``width // scale_factor`` columns, and in units of its cells:

    - heat maps, (N, num_class, rows, columns);
    - sizes and their mask, each (N, 2, rows, columns): the width and height, at a box's centre;
    - offsets and their mask, likewise: where in its cell the centre is.

    Parameters
    ----------
    num_class : int
        The number of classes.
    scale_factor : int
        The pixels from one cell to the next.

    Examples
    --------
    >>> _, heatmaps, sizes, *others = CenterNet(2)(np.zeros((1, 3, 32, 32)), [[[0, 8, 16, 16, 1]]])
    >>> float(heatmaps[0, 1, 3, 2]), sizes[0, :, 3, 2].tolist()
    (1.0, [4.0, 2.0])
    """

    def __init__(self, num_class: int, scale_factor: int = 4) -> None:
        check = Arguments(self)
        self._num_class = check.whole("num_class", num_class, 1)
        self._scale_factor = check.whole("scale_factor", scale_factor, 1)

    def _make(
        self, rows: np.ndarray, sizes: np.ndarray, rng: Draws, library: ArrayLibrary
    ) -> Sequence[Any]:
        height, width = self._one_size(sizes)
        grid = height // self._scale_factor, width // self._scale_factor
        rows[..., :4] *= (grid[1] / width, grid[0] / height) * 2
        return self._encode(rows, grid, library)

    def _encode(
        self, boxes: np.ndarray, grid: tuple[int, int], library: ArrayLibrary
    ) -> tuple[Any, ...]:
        """The five targets, for boxes whose coordinates count cells of the grid."""
        has_area = (boxes[..., 2:4] > boxes[..., :2]).all(axis=2)
        samples, rows = has_area.nonzero()[0], boxes[has_area]
        classes = class_numbers(rows[:, 4], samples, self._num_class)
        sides = rows[:, 2:4] - rows[:, :2]
        centres = ((rows[:, :2] + rows[:, 2:4]) / 2).astype(FLOAT32)
        cells = centres.astype(np.int64)
        for sample in samples[((cells < 0) | (cells >= grid[::-1])).any(axis=1)].tolist():
            raise RowProblem(sample, "has a box whose centre is outside the image; clip the boxes")

        heatmaps, view = filled((len(boxes), self._num_class, *grid), 0, library)
        for sample, number, (x, y), side in zip(samples, classes, cells.tolist(), sides.tolist()):
            radius = _radius(*map(math.ceil, side))
            top, left = max(y - radius, 0), max(x - radius, 0)
            window = view[sample, number, top : y + radius + 1, left : x + radius + 1]
            peak = _peak(radius)[top - y + radius :, left - x + radius :]
            np.maximum(window, peak[: window.shape[0], : window.shape[1]], out=window)

        def spread(values: Any) -> Any:
            array, view = filled((len(boxes), 2, *grid), 0, library)
            view[samples, :, cells[:, 1], cells[:, 0]] = values
            return array

        return heatmaps, spread(sides), spread(1), spread(centres - cells), spread(1)


def _radius(width: int, height: int) -> int:
    """CornerNet's Gaussian radius. Of its three candidates, this one is always the smallest."""
    linear = 2 * _OVERLAP * (height + width)
    constant = 4 * (4 * _OVERLAP) * ((_OVERLAP - 1) * width * height)
    return int((math.sqrt(linear**2 - constant) - linear) / 2)


@functools.lru_cache(maxsize=128)
def _peak(radius: int) -> np.ndarray:
    squares, sigma = np.arange(-radius, radius + 1) ** 2, (2 * radius + 1) / 6
    return np.exp(-(squares + squares[:, None]) / (2 * sigma * sigma)).astype(FLOAT32)


class PoseHeatmaps(Targets):
    """A heat map for each joint of one person, as in Simple Pose (Xiao et al., 2018).

    Attach it with ``keypoints=``. A sample has a row of ``x, y`` and an optional visibility for
    each joint; without a visibility, ``-1, -1`` is a hidden joint. They are replaced by two fields:

    - heat maps, (N, joints, rows, columns), which are empty unless the visibility is above 0.5;
    - weights, (N, joints, 1, 1): the visibility, or 0 if the Gaussian is outside the map.

    Parameters
    ----------
    size : int or (width, height)
        The size of a heat map.
    sigma : float
        The Gaussian's standard deviation, in cells. It is cut off at three times that.

    Examples
    --------
    >>> _, heatmaps, weights = PoseHeatmaps(16)(np.zeros((1, 3, 64, 64)), [[[8, 20, 1], [9, 9, 0]]])
    >>> float(heatmaps[0, 0, 5, 2]), weights.ravel().tolist()
    (1.0, [1.0, 0.0])
    """

    _argument, _columns = "keypoints", ("x", "y")

    def __init__(self, size: Any, sigma: float = 2) -> None:
        check = Arguments(self)
        self._size = check.size(size)
        self._sigma = check.number("sigma", sigma)
        check.require(sigma > 0, "sigma", sigma, "positive")

    def _make(
        self, rows: np.ndarray, sizes: np.ndarray, rng: Draws, library: ArrayLibrary
    ) -> Sequence[Any]:
        points = rows[..., :2]
        visibility = rows[..., 2].clip(0) if rows.shape[2] > 2 else (points != PADDING).any(axis=2)
        return self._encode(points, visibility, self._one_size(sizes), library)

    def _encode(
        self, points: np.ndarray, visibility: np.ndarray, size: Any, library: ArrayLibrary
    ) -> tuple[Any, Any]:
        grid, reach = np.array(height_width(self._size)), 3 * self._sigma
        # These round toward zero, as GluonCV does. The last axis is y, x.
        centres = (points[..., ::-1] / (np.array(size) / grid) + 0.5).astype(np.int64)
        starts, ends = (centres - reach).astype(np.int64), (centres + reach + 1).astype(np.int64)
        weights, weights_view = filled((*visibility.shape, 1, 1), 0, library)
        weights_view[..., 0, 0] = visibility * ((starts < grid) & (ends >= 0)).all(axis=2)

        squares = (np.arange(2 * reach + 1, dtype=FLOAT32) - (2 * reach + 1) // 2) ** 2
        peak = np.exp(-(squares + squares[:, None]) / (2 * self._sigma**2))
        heatmaps, view = filled((*visibility.shape, *grid.tolist()), 0, library)
        shown = np.flatnonzero(weights_view > 0.5)
        windows = np.concatenate([starts.clip(0), ends.clip(None, grid)], axis=2).reshape(-1, 4)
        parts = windows - np.tile(starts.reshape(-1, 2), 2)  # of the peak
        maps = view.reshape(-1, *grid)
        for at, window, part in zip(shown.tolist(), windows[shown].tolist(), parts[shown].tolist()):
            top, left, bottom, right = window
            maps[at, top:bottom, left:right] = peak[part[0] : part[2], part[1] : part[3]]
        return heatmaps, weights

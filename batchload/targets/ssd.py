"""SSD's targets."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.bridge.arrays import ArrayLibrary
from batchload.common.arguments import Arguments
from batchload.kernels import matching
from batchload.sampling.draws import Draws
from batchload.targets.base import FLOAT32, Targets, anchor_rows, box_norm_of, filled


class SSD(Targets):
    """The class and the offsets that each anchor of an SSD should predict (Liu et al., 2016).

    Each box gets the free anchor that overlaps it most, and the other anchors get their best box if
    it overlaps enough. The boxes are replaced by two fields, as ``SSDMultiBoxLoss`` takes them:

    - classes, (N, anchors): the box's class plus 1, or 0 for the background;
    - offsets, (N, anchors, 4): from the anchor to its box, or 0.

    An image without objects gets zeros, where GluonCV's offsets are infinite.

    Parameters
    ----------
    anchors : array of shape (..., 4)
        The centre's x and y, the width and the height of each, in pixels. GluonCV's SSD returns
        them as its third output under ``autograd.train_mode()``.
    iou_thresh : float
        The intersection over union from which an anchor matches a box.
    box_norm : tuple of 4 floats
        What the offsets are divided by.

    Examples
    --------
    >>> ssd = SSD([[8, 8, 16, 16], [24, 24, 16, 16]])
    >>> images, classes, offsets = ssd(np.zeros((1, 3, 32, 32)), [[[16, 16, 32, 32, 6]]])
    >>> classes.tolist()
    [[0.0, 7.0]]
    """

    def __init__(
        self,
        anchors: Any,
        iou_thresh: float = 0.5,
        box_norm: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    ) -> None:
        check = Arguments(self)
        centres, sides = np.split(anchor_rows(check, anchors, 4).T, 2)
        self._anchors = np.vstack([centres - sides / 2, centres + sides / 2]).copy("C")
        self._iou_thresh = check.number("iou_thresh", iou_thresh)
        self._box_norm = box_norm_of(check, box_norm)

    def _make(
        self, rows: np.ndarray, sizes: np.ndarray, rng: Draws, library: ArrayLibrary
    ) -> Sequence[Any]:
        self._one_size(sizes)
        return self._encode(rows, library)

    def _encode(self, boxes: np.ndarray, library: ArrayLibrary) -> tuple[Any, Any]:
        shape = len(boxes), self._anchors.shape[1]
        classes, classes_view = filled(shape, 0, library)
        offsets, offsets_view = filled((*shape, 4), 0, library)
        boxes, norm = np.array(boxes, FLOAT32, order="C"), np.array(self._box_norm, FLOAT32)
        matching.ssd()(self._anchors, boxes, self._iou_thresh, norm, classes_view, offsets_view)
        return classes, offsets

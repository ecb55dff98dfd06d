"""YOLOv3's targets."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.arguments import Arguments
from batchload.sampling.draws import Draws
from batchload.targets import base
from batchload.targets.base import FLOAT32, Targets


class YOLO3(Targets):
    """The targets of YOLOv3 that do not depend on its predictions (Redmon and Farhadi, 2018).

    Each box goes to the anchor whose shape fits it best, in the cell that holds its centre. The
    image's size may change between batches. The boxes are replaced by six fields:

    - objectness, (N, anchors, 1): 1 or the mix ratio for an anchor with a box, and 0 otherwise;
    - centres, scales and weights, each (N, anchors, 2);
    - classes, (N, anchors, num_class): one-hot, or -1 for an anchor without a box;
    - the boxes, (N, most, 4), which GluonCV's net takes first: ``net(images, boxes, *others)``.

    As in GluonCV, a sample's boxes end at the first one with a negative coordinate.

    Parameters
    ----------
    anchors : list of arrays
        For each level, the width and height of its anchors in pixels. Or see `from_net`.
    num_class : int
        The number of classes.
    strides : tuple of int
        For each level, the pixels from one cell to the next.
    mixup : bool
        Whether a box's last column is its mix ratio, as ``MixupDetection`` gives it.

    Examples
    --------
    >>> yolo = YOLO3([[(30, 30)], [(8, 8)]], num_class=3, strides=(32, 16))
    >>> images, objectness, *others = yolo(np.zeros((1, 3, 32, 32)), [[[20, 2, 30, 12, 1]]])
    >>> objectness.ravel().tolist()
    [0.0, 0.0, 1.0, 0.0, 0.0]
    """

    def __init__(
        self,
        anchors: Sequence[Any],
        num_class: int,
        strides: Sequence[int] = (32, 16, 8),
        mixup: bool = False,
    ) -> None:
        check = Arguments(self)
        levels = [base.anchor_rows(check, level, 2) for level in check.iterable("anchors", anchors)]
        self._anchors, self._counts = np.vstack(levels), np.array(list(map(len, levels)))
        check.require((self._anchors > 0).all(), "anchors", anchors, "positive")
        self._num_class = check.whole("num_class", num_class, 1)
        self._strides = base.strides_of(check, strides, levels)
        self._mixup = bool(mixup)
        if mixup:
            self._columns = (*self._columns, "mix ratio")

    @classmethod
    def from_net(cls, net: Any, mixup: bool = False) -> YOLO3:
        """With the anchors, classes and strides of one of GluonCV's YOLOv3 nets."""
        Arguments().require(hasattr(net, "yolo_outputs"), "net", type(net), "GluonCV's YOLOV3")
        anchors = [level.anchors.value for level in net.yolo_outputs]
        return cls(anchors, len(net.classes), [it._stride for it in net.yolo_outputs], mixup)

    def _make(
        self, rows: np.ndarray, sizes: np.ndarray, rng: Draws, library: ArrayLibrary
    ) -> Sequence[Any]:
        size = self._one_size(sizes)
        corners = arrays.copy_as(rows[..., :4].astype(FLOAT32), library)
        return *self._encode(rows, size, base.grids_for(size, self._strides), library), corners

    def _encode(
        self, boxes: np.ndarray, size: tuple[int, int], grids: Any, library: ArrayLibrary
    ) -> tuple[Any, ...]:
        boxes = boxes.astype(FLOAT32, copy=False)
        is_used = np.logical_and.accumulate((boxes[..., :4] >= 0).all(axis=2), axis=1)
        samples, rows = is_used.nonzero()[0], boxes[is_used]
        classes = base.class_numbers(rows[:, 4], samples, self._num_class)
        sides = rows[:, 2:4] - rows[:, :2]
        best = self._best_anchors(sides)

        # The result has the levels in turn, in each the cells by rows, and in each the anchors.
        grids, counts = np.array(grids), self._counts
        lengths = grids.prod(axis=1) * counts
        levels = np.searchsorted(counts.cumsum(), best, side="right")
        centres = (rows[:, :2] + sides / 2) / np.array(size[::-1], float) * grids[levels, ::-1]
        cells = centres.astype(np.int64)
        within = (cells[:, 1] * grids[levels, 1] + cells[:, 0]) * counts[levels]
        within += best - (counts.cumsum() - counts)[levels]
        kept = within < lengths[levels]  # a centre below the image has no cell
        places = samples[kept], ((lengths.cumsum() - lengths)[levels] + within)[kept]

        def spread(values: np.ndarray, elsewhere: float = 0) -> Any:
            shape = len(boxes), int(lengths.sum()), values.shape[1]
            array, view = base.filled(shape, elsewhere, library)
            view[places] = values[kept]  # of several boxes in one place, the last one stays
            return array

        shares = sides.prod(axis=1, keepdims=True).astype(float) / size[1] / size[0]
        return (
            spread(rows[:, -1:] if self._mixup else np.ones((len(rows), 1))),
            spread(centres - cells),
            spread(np.log(np.maximum(sides, 1) / self._anchors[best])),
            spread(2 - shares.repeat(2, axis=1)),
            spread(classes[:, None] % self._num_class == np.arange(self._num_class), -1),
        )

    def _best_anchors(self, sides: np.ndarray) -> np.ndarray:
        """By intersection over union, if they had the same centre."""
        sides = sides.clip(0)[:, None]
        shared = np.minimum(sides, self._anchors).prod(axis=2)
        return (shared / (self._anchors.prod(axis=1) + sides.prod(axis=2) - shared)).argmax(axis=1)

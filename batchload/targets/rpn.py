"""The targets of Faster R-CNN's region proposal network."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.arguments import Arguments
from batchload.kernels import matching
from batchload.sampling.draws import Draws
from batchload.targets import base
from batchload.targets.base import FLOAT32, Targets


class RPN(Targets):
    """Sampled anchors for a region proposal network, on one level or a pyramid (Ren et al., 2015).

    Images may differ in size. The targets then fit the feature maps of the images once those are
    padded below and to the right, as by ``batchify.Pad(axis=(1, 2))``. The boxes stay, padded with
    -1, and three fields follow them, with the levels in turn:

    - classes, (N, anchors): 1 for an object, 0 for the background, -1 for an anchor to ignore;
    - offsets, (N, anchors, 4): from the anchor to its box, or 0;
    - masks, (N, anchors, 4): 1 where the class is 1, and 0 otherwise.

    Anchors that cross an image's edge are ignored. The sampling follows the loader's ``seed=``.

    Parameters
    ----------
    anchors : array of shape (A, 4), or a list of those
        The corners of the anchors of the top-left cell, for each level. Or see `from_net`.
    strides : int, or a list of those
        The pixels from one cell to the next, for each level.
    num_sample : int
        The most anchors of an image that are not ignored.
    pos_iou_thresh, neg_iou_thresh : float
        An anchor is an object if it overlaps a box that much, or more than any other anchor does.
        It is background in any case if it overlaps every box less than `neg_iou_thresh`.
    pos_ratio : float
        The greatest share of objects among `num_sample`.
    box_norm : tuple of 4 floats
        What the offsets are divided by.

    Examples
    --------
    >>> rpn = RPN([[0, 0, 15, 15]], strides=16)
    >>> images, boxes, classes, offsets, masks = rpn(np.zeros((1, 3, 16, 40)), [[[16, 0, 31, 15]]])
    >>> classes.tolist()
    [[0.0, 1.0, -1.0]]
    """

    _columns = Targets._columns[:4]

    def __init__(
        self,
        anchors: Any,
        strides: Any,
        num_sample: int = 256,
        pos_iou_thresh: float = 0.7,
        neg_iou_thresh: float = 0.3,
        pos_ratio: float = 0.5,
        box_norm: Sequence[float] = (1.0, 1.0, 1.0, 1.0),
    ) -> None:
        check = Arguments(self)
        if not isinstance(strides, (list, tuple)):
            anchors, strides = [anchors], [strides]
        levels = [base.anchor_rows(check, level, 4) for level in check.iterable("anchors", anchors)]
        self._anchors, self._counts = np.vstack(levels), np.array(list(map(len, levels)))
        self._strides = base.strides_of(check, strides, levels)
        self._num_sample = check.whole("num_sample", num_sample, 1)
        self._pos_iou_thresh = check.number("pos_iou_thresh", pos_iou_thresh)
        self._neg_iou_thresh = check.number("neg_iou_thresh", neg_iou_thresh)
        self._pos_ratio = check.probability("pos_ratio", pos_ratio)
        self._box_norm = base.box_norm_of(check, box_norm)

    @classmethod
    def from_net(cls, net: Any, **options: Any) -> RPN:
        """With the anchors and strides of one of GluonCV's Faster R-CNN nets."""
        Arguments().require(hasattr(net, "rpn"), "net", type(net), "GluonCV's FasterRCNN")
        generator = net.rpn.anchor_generator
        levels = [generator] if hasattr(generator, "anchors") else generator
        first_rows = [arrays.view(level.anchors.value)[0, 0, 0] for level in levels]
        strides = [round(row[1, 0] - row[0, 0]) for row in first_rows]
        return cls([row[0] for row in first_rows], strides, **options)

    def _make(
        self, rows: np.ndarray, sizes: np.ndarray, rng: Draws, library: ArrayLibrary
    ) -> Sequence[Any]:
        grids = [base.grids_for(size, self._strides) for size in sizes.tolist()]
        padded_grids = base.grids_for(sizes.max(axis=0).tolist(), self._strides)
        boxes = arrays.copy_as(rows.astype(FLOAT32), library)
        return boxes, *self._encode(rows, sizes, grids, padded_grids, rng, library)

    def _encode(
        self,
        boxes: np.ndarray,
        sizes: Any,
        grids: Any,
        padded_grids: Any,
        rng: Draws,
        library: ArrayLibrary,
    ) -> tuple[Any, Any, Any]:
        """`grids` has the rows and columns of each sample's own feature maps."""
        levels = np.column_stack([self._counts, self._strides, padded_grids]).astype(np.int64, "C")
        shape = len(boxes), int((self._counts * np.prod(padded_grids, axis=1)).sum())
        classes, classes_view = base.filled(shape, -1, library)
        offsets, offsets_view = base.filled((*shape, 4), 0, library)
        masks, masks_view = base.filled((*shape, 4), 0, library)
        matching.rpn()(
            self._anchors,
            levels,
            np.minimum(grids, padded_grids).astype(np.int64, "C"),
            np.array(sizes, FLOAT32, order="C"),
            np.array(boxes, FLOAT32, order="C"),
            self._pos_iou_thresh,
            self._neg_iou_thresh,
            round(self._num_sample * self._pos_ratio),
            rng.random(self._num_sample),
            np.array(self._box_norm, FLOAT32),
            classes_view,
            offsets_view,
            masks_view,
        )
        return classes, offsets, masks

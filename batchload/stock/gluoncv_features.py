"""The sizes of a Faster R-CNN's feature maps, which its preset and batchify function both need."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple


class _InferredSizes(NamedTuple):
    """Inferring shapes takes longer than loading an image, so each side is inferred only once."""

    features: Any
    rows: dict[int, list[int]]  # of each level, by the image's height
    columns: dict[int, list[int]]


_inferred: weakref.WeakKeyDictionary[Any, _InferredSizes] = weakref.WeakKeyDictionary()


def feature_sizes(owner: Any, height: int, width: int) -> list[tuple[int, int]]:
    """The rows and columns of each output of `owner._feat_sym`, for an image of this size."""
    import mxnet as mx

    sizes = _inferred.get(owner)
    if sizes is None or sizes.features is not owner._feat_sym:
        sizes = _inferred[owner] = _InferredSizes(owner._feat_sym, {}, {})
    if height not in sizes.rows or width not in sizes.columns:
        _, shapes, _ = mx.sym.Group(list(sizes.features)).infer_shape(data=(1, 3, height, width))
        sizes.rows[height] = [shape[2] for shape in shapes]
        sizes.columns[width] = [shape[3] for shape in shapes]
    return list(zip(sizes.rows[height], sizes.columns[width]))

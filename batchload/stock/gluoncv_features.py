"""The sizes of a Faster R-CNN's feature maps, which its preset and batchify function both need."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple


class _Known(NamedTuple):
    """Inferring shapes takes longer than loading an image, so each side is inferred only once."""

    features: Any
    rows: dict[int, list[int]]  # of each level, by the image's height
    columns: dict[int, list[int]]


_known: weakref.WeakKeyDictionary[Any, _Known] = weakref.WeakKeyDictionary()


def feature_sizes(owner: Any, height: int, width: int) -> list[tuple[int, int]]:
    """The rows and columns of each output of `owner._feat_sym`, for an image of this size."""
    import mxnet as mx

    known = _known.get(owner)
    if known is None or known.features is not owner._feat_sym:
        known = _known[owner] = _Known(owner._feat_sym, {}, {})
    if height not in known.rows or width not in known.columns:
        _, shapes, _ = mx.sym.Group(list(known.features)).infer_shape(data=(1, 3, height, width))
        known.rows[height] = [shape[2] for shape in shapes]
        known.columns[width] = [shape[3] for shape in shapes]
    return list(zip(known.rows[height], known.columns[width]))

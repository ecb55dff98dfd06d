"""`transform_batch`: attach a function to a dataset's batches."""

from __future__ import annotations

from typing import Any, Callable

from mxnet.gluon.data import Dataset

from batchload.common.stored import stored
from batchload.planning.declared import BatchTransformed, batch_members
from batchload.planning.following import require_followable
from batchload.steps.selection import Selection


def transform_batch(
    dataset: Any,
    fn: Callable[..., Any],
    fields: Any = None,
    masks: Any = None,
    boxes: Any = None,
    keypoints: Any = None,
    min_visibility: float = 0.0,
    *,
    labels: Any = None,
    instances: Any = None,
    layout: str | None = None,
) -> Dataset:
    """Return a dataset whose batches pass through `fn`.

    Every Gluon dataset has this as a method; the function is for lists and bare arrays. The result
    chains with all other dataset methods. Gluon's own loader reads it in batches of one, which
    does not suit `MixUp`, `CutMix` and `MultiScale`.

    Parameters
    ----------
    dataset : Dataset, list or array
        The samples.
    fn : callable
        Receives whole batches as NDArrays, or as ``mx.np`` arrays in NumPy mode. A transform, a
        Block or a function of one argument gets the first field, and the others pass through. A
        function with an argument for each field, or ``*args``, gets all and returns the new ones.
    fields : int, key, tuple of those, or "all", optional
        Says outright which fields `fn` gets and replaces. A transform gives all of them the same
        draws, which suits paired images; for different ones, see `Views`. Their sizes may differ
        by whole factors, and a crop's size then counts the pixels of the smallest.
    masks : int, key or tuple of those, optional
        Fields of shape (H, W) or (H, W, C) that follow the image's geometry by nearest neighbour,
        and take no change of colour or dtype.
    boxes : int, key or tuple of those, optional
        Fields with any number of rows of ``xmin, ymin, xmax, ymax`` in pixels, and any extra
        columns. They follow the image, are clipped to it, and arrive as float32 of shape
        (N, most, columns), padded with -1.
    keypoints : int, key or tuple of those, optional
        Likewise, with rows of ``x, y`` and an optional visibility. A point that leaves the image
        keeps its row, and gets a visibility of 0, or else -1 as x and y. With the shape
        (objects, points, 2 or 3) they are a set for each box, and are dropped with it.
    min_visibility : float
        A box is dropped if less than this share of its area is left, or nothing at all.
    labels : int, key or tuple of those, optional
        Fields with a row for each box, such as its class. Rows are dropped and moved up with their
        boxes, and padded with -1, for which bool and unsigned dtypes are widened. ``()`` says that
        there are none, where a field only happens to be as long as the boxes.
    instances : int, key or tuple of those, optional
        Fields of shape (objects, H, W), with a mask for each box. They move as masks do, are
        dropped with their boxes, and are padded with 0.
    layout : {"HWC", "CHW"}, optional
        Where the channels are, for images with so many that their shape does not tell.

    Notes
    -----
    - Your functions, and all steps after them, run in the calling thread. A ``batchify_fn`` runs
      after the last per-sample step and before the batch steps that follow, except those with
      `boxes`, `instances` or `keypoints`: it gets their results, already padded.
    - Box corners lie between pixels, so ``0, 0, W, H`` is the whole image. A keypoint is a pixel's
      centre. After a rotation, a box is the smallest one around its visible part.
    - A batch without boxes has one row of padding. Give empty samples a shape such as (0, 6) to fix
      its columns; ``[]`` takes those of the latest batch, or else 5.
    - With ``boxes=(1, 2), labels=(3, 4)``, each field of labels follows its own boxes. If the
      counts differ, all follow the first. Coordinates are in the pixels of the first of `fields`.
    - Without `layout`, a last axis of at most 4 means (H, W, C), and otherwise a first axis of 1 or
      3 means (C, H, W). Failing that, an end axis that stands out holds the channels.

    Examples
    --------
    >>> import numpy as np
    >>> doubled = transform_batch(np.arange(6, dtype="float32").reshape(3, 2), lambda x: 2 * x)
    >>> doubled[1].asnumpy().tolist()
    [4.0, 6.0]
    """
    if isinstance(fn, type) or not callable(fn):
        hint = f"; did you mean {fn.__name__}()?" if isinstance(fn, type) else ""
        hint = "; wrap several transforms in Compose" if isinstance(fn, (list, tuple)) else hint
        raise TypeError(f"transform_batch takes a function, Block or transform, not {fn!r}{hint}")
    followers = {"masks": masks, "boxes": boxes, "keypoints": keypoints, "instances": instances}
    selection = Selection.parse(fields, labels, min_visibility, layout, **followers)
    name = selection.following
    if name and not any(hasattr(member, "apply_masks") for member in batch_members(fn)):
        raise ValueError(
            f"{name}= needs batchload's transforms, which know their geometry; a function can take "
            f"the images and the {name} as two arguments"
        )
    if name:
        require_followable([fn, *batch_members(fn)], selection)
    return BatchTransformDataset(dataset, fn, selection)


@stored
class BatchTransformDataset(BatchTransformed, Dataset):
    """The result of `transform_batch`."""

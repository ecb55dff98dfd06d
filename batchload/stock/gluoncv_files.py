"""Look inside GluonCV's datasets of annotated photos. Importing this does not load GluonCV."""

from __future__ import annotations

import copy
import pathlib
from typing import Any, Callable, NamedTuple

import numpy as np

from batchload.stock.gluoncv_code import is_released
from batchload.stock.known import recognise


class Annotated(NamedTuple):
    """Sample i is the photo at `path(i)`, and `label(i)`, which is a new object each time."""

    length: Callable[[], int]
    path: Callable[[int], str]
    label: Callable[[int], Any]
    has_masks: bool = False  # then Pillow reads the photo, and both become float32 NDArrays
    aspect_ratio: Callable[[int], float] | None = None  # width over height, as annotated
    columns: int = 0  # of the boxes, where a photo without any has an array that does not tell
    image_id: Callable[[int], int] | None = None  # a third field
    preset: Any = None  # the dataset's own `transform=`


def annotated(dataset: Any, is_preset: Callable[[Any], Any] = lambda _: False) -> Annotated | None:
    """How to read a stock dataset, or None. Its `transform=` may only be a preset.

    Any other function could write to the boxes that the dataset keeps.
    """
    name = recognise(dataset)
    if name == "VOCDetection" and (dataset._transform is None or is_preset(dataset._transform)):
        # Without a cache, labels are parsed on the loader's threads, where no user's code may run.
        has_cache = getattr(dataset, "_label_cache", None)
        if not (has_cache or recognise(dataset, "_load_label", "_validate_label")):
            return None
        return Annotated(
            lambda: len(dataset._items),
            lambda index: dataset._image_path.format(*dataset._items[index]),
            lambda index: _voc_boxes(dataset, index),
            aspect_ratio=lambda index: _voc_aspect_ratio(dataset, index),
            columns=6,
            preset=dataset._transform,
        )
    if name == "COCODetection" and dataset._transform is None:
        return Annotated(
            lambda: len(dataset._items),
            lambda index: dataset._items[index],
            lambda index: np.array(dataset._labels[index]),
            aspect_ratio=lambda index: _coco_aspect_ratio(dataset, index),
        )
    if name == "COCOKeyPoints":
        return Annotated(
            lambda: len(dataset._items),
            lambda index: dataset._items[index],
            lambda index: copy.deepcopy(dataset._labels[index]),
            image_id=lambda index: int(pathlib.PurePath(dataset._items[index]).stem),
        )
    if name == "VOCSegmentation" and dataset.mode == "testval" and dataset.transform is None:
        return Annotated(
            lambda: len(dataset.images),
            lambda index: dataset.images[index],
            lambda index: _voc_mask(dataset.masks[index]),
            has_masks=True,
        )
    return None


def has_flat_labels(dataset: Any) -> bool:
    """Whether it is a dataset of colour photos, with boxes in im2rec's format."""
    return (
        recognise(dataset) in ("LstDetection", "RecordFileDetection")
        and is_released("data.lst.detection", "data.recordio.detection")
        and dataset._flag == 1
        and getattr(dataset, "_transform", None) is None
    )


def boxes_of(dataset: Any, flat_label: Any, height: int, width: int) -> np.ndarray:
    """The boxes in a label of a dataset that `has_flat_labels`, for a photo of this size."""
    from gluoncv.data.recordio.detection import _transform_label

    return _transform_label(flat_label, *((height, width) if dataset._coord_normalized else ()))


def _voc_boxes(dataset: Any, index: int) -> np.ndarray:
    cache = dataset._label_cache
    return cache[index].copy() if cache else dataset._load_label(index)


def _voc_aspect_ratio(dataset: Any, index: int) -> float:
    """Known once the label is loaded, unless a subclass does that. Otherwise 0."""
    width, height = getattr(dataset, "_im_shapes", {}).get(index, (0, 0))
    return width / height if height else 0


def _coco_aspect_ratio(dataset: Any, index: int) -> float:
    ratios = getattr(dataset, "_im_aspect_ratios", None) or ()
    return ratios[index] if len(ratios) == len(dataset._items) else 0


def _voc_mask(path: str) -> np.ndarray:
    from PIL import Image

    with Image.open(path) as image:
        classes = np.asarray(image)
    mask = classes.astype(np.float32)
    mask[classes == 255] = -1
    return mask

"""Look inside GluonCV's VOC and COCO datasets. Nothing here imports GluonCV."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import numpy as np

from batchload.stock.known import recognise


class Annotated(NamedTuple):
    """Sample i is the photo at `path(i)`, and `label(i)`, which is a new array each time."""

    length: Callable[[], int]
    path: Callable[[int], str]
    label: Callable[[int], np.ndarray]
    has_masks: bool = False  # then Pillow reads the photo, and both become float32 NDArrays


def annotated(dataset: Any) -> Annotated | None:
    name = recognise(dataset)
    if name == "VOCDetection" and dataset._transform is None:
        # Without a cache, labels are parsed on the loader's threads, where no user's code may run.
        has_cache = getattr(dataset, "_label_cache", None)
        if not (has_cache or recognise(dataset, "_load_label", "_validate_label")):
            return None
        return Annotated(
            lambda: len(dataset._items),
            lambda index: dataset._image_path.format(*dataset._items[index]),
            lambda index: _voc_boxes(dataset, index),
        )
    if name == "COCODetection" and dataset._transform is None:
        return Annotated(
            lambda: len(dataset._items),
            lambda index: dataset._items[index],
            lambda index: np.array(dataset._labels[index]),
        )
    if name == "VOCSegmentation" and dataset.mode == "testval" and dataset.transform is None:
        return Annotated(
            lambda: len(dataset.images),
            lambda index: dataset.images[index],
            lambda index: _voc_mask(dataset.masks[index]),
            has_masks=True,
        )
    return None


def _voc_boxes(dataset: Any, index: int) -> np.ndarray:
    cache = dataset._label_cache
    return cache[index].copy() if cache else dataset._load_label(index)


def _voc_mask(path: str) -> np.ndarray:
    from PIL import Image

    with Image.open(path) as image:
        classes = np.asarray(image)
    mask = classes.astype(np.float32)
    mask[classes == 255] = -1
    return mask

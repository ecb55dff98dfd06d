"""The sources for GluonCV's datasets, whose photos come with boxes or a mask."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.formats.decoding import Decoding
from batchload.graph.types import ArrayType, Role
from batchload.sampling.task import Indices
from batchload.sources.photos import PhotoSource
from batchload.sources.stores import FileStore, Store
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items
from batchload.stock.gluoncv_files import Annotated, boxes_of


class _Entries(Sequence[Any]):
    """A store's table of paths and labels, which follows the dataset's own lists."""

    def __init__(self, length: Callable[[], int], entry: Callable[[int], tuple[str, Any]]) -> None:
        self._length, self._entry = length, entry

    def __len__(self) -> int:
        return self._length()

    def __getitem__(self, index: Any) -> Any:
        return self._entry(index)


def listed_files(dataset: Any) -> FileStore:
    """The store of an `LstDetection`."""
    return FileStore(
        _Entries(dataset.__len__, lambda at: (dataset._items[at], dataset._labels[at]))
    )


class FlatLabelSource(PhotoSource):
    """For `LstDetection` and `RecordFileDetection`, whose boxes depend on the photo's size."""

    may_cache_resized = False

    def __init__(
        self, name: str, reorderings: Sequence[Sequence[Any]], store: Store, dataset: Any
    ) -> None:
        super().__init__(name, reorderings, store, Decoding())
        self._dataset = dataset

    def read(self, indices: Indices, batch: Batch) -> tuple[Column, ...]:
        photos, flat_labels = super().read(indices, batch)
        boxes: list[Any] = [None] * len(photos)
        for row, (label, size) in enumerate(zip(flat_labels.values, _sizes(photos))):
            try:
                if label is not None:  # or the photo has failed
                    boxes[row] = boxes_of(self._dataset, label, *size)
            except (ValueError, IndexError) as error:
                batch.fail(row, error, self.name)
        return photos, Items(boxes)


class AnnotatedSource(PhotoSource):
    def __init__(self, name: str, reorderings: Sequence[Sequence[Any]], dataset: Annotated) -> None:
        decoding = Decoding(never_rotates=dataset.has_masks)
        # The store's label is the index, so that no cache holds the real ones.
        entries = _Entries(dataset.length, lambda index: (dataset.path(index), index))
        super().__init__(name, reorderings, FileStore(entries), decoding)
        self._dataset = dataset

    def read(self, indices: Indices, batch: Batch) -> tuple[Column, ...]:
        photos, numbers = super().read(indices, batch)
        labels: list[Any] = [None] * len(numbers)
        ids, image_id = labels.copy(), self._dataset.image_id
        for row, (index, size) in enumerate(zip(numbers.values, _sizes(photos))):
            try:
                if index is not None:
                    labels[row] = self._dataset.label(index)
                    ids[row] = image_id and image_id(index)
                    self._require_upright(index, *size)
            except Exception as error:  # a parser's, of any type
                batch.fail(row, error, self.name)
        if self._dataset.columns:
            boxes = ArrayType(photos.library, (None, self._dataset.columns), np.dtype(float))
            batch.settled = {1: boxes._replace(role=Role.BOXES)}
        column = Items(labels, arrays.current_library() if self._dataset.has_masks else None)
        return (photos, column, Items(ids)) if image_id else (photos, column)

    def _require_upright(self, index: int, height: int, width: int) -> None:
        """Labelling tools and MXNet differ in when they obey an EXIF orientation."""
        aspect_ratio = self._dataset.aspect_ratio
        if aspect_ratio is None or self._front is not None or height == width:
            return
        if math.isclose(aspect_ratio(index), height / width):
            raise ValueError(
                f"the photo is {width} wide and {height} high, but its annotated size has those "
                "swapped, so its boxes lie elsewhere. Save it as it was annotated, without an EXIF "
                "orientation, or correct the annotation's size"
            )


def _sizes(photos: Column) -> list[tuple[int, int]]:
    """The height and width of each."""
    return list(zip(*(np.full(len(photos), side).tolist() for side in photos.pixels().shape[:2])))

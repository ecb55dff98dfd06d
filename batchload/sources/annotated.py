"""The source for GluonCV's datasets, whose photos come with boxes or a mask."""

from __future__ import annotations

import math
from typing import Any, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.formats.decoding import Decoding
from batchload.graph.types import ArrayType, Role
from batchload.sampling.task import Indices
from batchload.sources.photos import PhotoSource
from batchload.sources.stores import FileStore
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items
from batchload.stock.gluoncv_files import Annotated


class _Entries(Sequence[Any]):
    """A store's table, with the index as the label. So no cache holds the real labels."""

    def __init__(self, dataset: Annotated) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return self._dataset.length()

    def __getitem__(self, index: Any) -> Any:
        return self._dataset.path(index), index


class AnnotatedSource(PhotoSource):
    def __init__(self, name: str, reorderings: Sequence[Sequence[Any]], dataset: Annotated) -> None:
        decoding = Decoding(never_rotates=dataset.has_masks)
        super().__init__(name, reorderings, FileStore(_Entries(dataset)), decoding)
        self._dataset = dataset

    def read(self, indices: Indices, batch: Batch) -> tuple[Column, ...]:
        photos, numbers = super().read(indices, batch)
        labels: list[Any] = [None] * len(numbers)
        ids, image_id = labels.copy(), self._dataset.image_id
        heights, widths = (np.broadcast_to(size, len(labels)) for size in photos.pixels().shape[:2])
        for row, index in enumerate(numbers.values):
            try:
                if index is not None:
                    labels[row] = self._dataset.label(index)
                    ids[row] = image_id and image_id(index)
                    self._require_upright(index, int(heights[row]), int(widths[row]))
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

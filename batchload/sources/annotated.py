"""The source for GluonCV's datasets, whose photos come with boxes or a mask."""

from __future__ import annotations

from typing import Any, Sequence

from batchload.bridge import arrays
from batchload.formats.decoding import Decoding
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

    def read(self, indices: Indices, batch: Batch) -> tuple[Column, Items]:
        photos, numbers = super().read(indices, batch)
        labels: list[Any] = [None] * len(numbers)
        for row, index in enumerate(numbers.values):
            try:
                labels[row] = None if index is None else self._dataset.label(index)
            except Exception as error:  # a parser's, of any type
                batch.fail(row, error, self.name)
        return photos, Items(labels, arrays.current_library() if self._dataset.has_masks else None)

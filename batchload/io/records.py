"""The records that an iterator reads: its part of a file, with labels of its width."""

from __future__ import annotations

import decimal
import os
from typing import Any

import numpy as np

from batchload.datasets import tables
from batchload.datasets.labels import NUMBER
from batchload.formats.decoding import Decoding, Encoded
from batchload.formats.recordio import DamagedFile, RecordFile, image_id, unpack_image
from batchload.io.options import Options
from batchload.sources.photo_dataset import PhotoDataset
from batchload.sources.stores import RecordStore, StoredImage


class IteratorDataset(PhotoDataset):
    _transform = None

    def __init__(self, options: Options) -> None:
        self._decoding = Decoding(options.data_shape[0] == 1, like_record_iter=True)
        self._records = _PartStore(options)

    def first_shape(self) -> tuple[int, int, int]:
        return Encoded(self._records.fetch(0)[0], self._decoding).shape

    def _store(self) -> RecordStore:
        return self._records


class _PartStore(RecordStore):
    """MXNet cuts an indexed file into runs of equally many records, and others by their bytes."""

    def __init__(self, options: Options) -> None:
        file = RecordFile(os.path.abspath(options.path_imgrec))
        parts = options.num_parts
        ends = np.array([options.part_index, options.part_index + 1], np.int64)  # on Windows too
        if options.path_imgidx:
            offsets = np.sort(tables.read_offsets(options.path_imgidx))
            start, stop = ends * -(-len(offsets) // parts)
        else:
            offsets = file.offsets(passes_damage=options.on_error == "skip")
            start, stop = offsets.searchsorted(ends * 4 * -(-file.status().st_size // (4 * parts)))
        super().__init__(file, offsets[start:stop])
        if not len(self):
            raise ValueError(
                f"{options.path_imgidx or file.path} has {len(offsets)} records"
                + f", and none in part {ends[0]} of {parts}; lower num_parts" * bool(len(offsets))
            )
        self._width, self._list = options.label_width, options.path_imglist
        self._listed = _listed_labels(self._list, self._width) if self._list else None

    def unpack(self, record: bytes | memoryview) -> StoredImage:
        data, label = unpack_image(record)
        if self._listed is not None:
            label = self._listed.get(image_id(record))
            if label is None:
                raise DamagedFile(f"{self._list} has no line for the id {image_id(record)}")
        count = 1 if isinstance(label, float) else len(label)
        if count != self._width:
            raise DamagedFile(f"the record has {count} label(s), but label_width is {self._width}")
        if count == 1:
            label = np.float32(label if isinstance(label, float) else label[0])
        return data, label


def _listed_labels(path: str, width: int) -> dict[int, Any]:
    text, labels = tables.Text.read(path), {}
    for number, line in text:
        key, *cells = line.split(maxsplit=width + 1)
        if not NUMBER.fullmatch(key):  # a header or a comment, which MXNet takes too
            continue
        try:
            labels[int(decimal.Decimal(key))] = np.array(cells[:width], np.float32).reshape(width)
        except (ValueError, OverflowError):
            # MXNet reads a word as 0. Unlike a `DamagedFile`, this error lets its iterator run.
            cause = f"not an id and label_width={width} number(s)"
            raise OSError(text.describe_line(number, cause)) from None
    return labels

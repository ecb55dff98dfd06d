"""The sources for record files and image files."""

from __future__ import annotations

import functools
import math
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from batchload.formats.batch_decoding import LikeImages, shapes_if_alike
from batchload.formats.decoding import Decoding, Encoded
from batchload.formats.seeking import SeekIndex
from batchload.sampling.task import Indices, as_array
from batchload.sources.base import Source, checked_rows
from batchload.sources.cache import ImageCache
from batchload.sources.photo_column import Decoder, Photos
from batchload.sources.photo_reader import PhotoReader
from batchload.sources.stores import RecordStore, Store
from batchload.steps import trees
from batchload.steps.base import ExplainRow
from batchload.steps.batch import Batch
from batchload.steps.columns import Items

_CACHED_BATCHES_TO_BE_FAST = 8


class _Origins(Mapping[int, str]):
    """The file or record at each position of a batch, looked up only for a message."""

    def __init__(self, store: Store, positions: Indices, rows: np.ndarray) -> None:
        self._store, self._positions, self._rows = store, positions, rows

    def __getitem__(self, position: int) -> str:
        found = np.flatnonzero(as_array(self._positions) == position)
        if not len(found):
            raise KeyError(position)
        return self._store.origin(int(self._rows[found[0]]))

    def __iter__(self) -> Iterator[int]:
        return iter(as_array(self._positions).tolist())

    def __len__(self) -> int:
        return len(self._rows)


class RecordSource(Source):
    """Raw records, for the user's own code to unpack."""

    def __init__(self, name: str, reorderings: Sequence[Sequence[Any]], store: RecordStore) -> None:
        super().__init__(name, reorderings)
        self._store = store

    def read(self, indices: Indices, batch: Batch) -> trees.Tree:
        rows = checked_rows(indices, len(self._store))
        batch.origins = _Origins(self._store, batch.task.positions, rows)
        records: list[bytes | None] = [None] * len(rows)
        for row, index in enumerate(rows.tolist()):
            try:
                records[row] = self._store.record(index)
            except OSError as error:
                batch.fail(row, error, self.name)
        return Items(records)

    def lines(self) -> list[ExplainRow]:
        return [ExplainRow(self.name, "batched reads")]


class PhotoSource(Source):
    """Gives (image, label). A file is checked in full the first time, whatever the crop."""

    may_cache_resized = True  # not if the labels need a photo's own size

    def __init__(
        self, name: str, reorderings: Sequence[Sequence[Any]], store: Store, decoding: Decoding
    ) -> None:
        super().__init__(name, reorderings)
        self._store, self._decoding = store, decoding
        self._length = len(store)
        self._index = SeekIndex(self._length, 0)
        self._cache: ImageCache | None = None
        self._cached_entries: list[Any] = []
        self._cached_batches = 0  # the latest ones in a row that needed no file
        self._front: Any = None

    @property
    def store(self) -> Store:
        return self._store

    @property
    def decoding(self) -> Decoding:
        return self._decoding

    def keep_seek_index(self, budget: int) -> None:
        self._index = SeekIndex(self._length, budget)

    def cache(self, budget: int, front: Any) -> None:
        """Keep images as they are after `front`, which is then this source's to apply."""
        self._cache = ImageCache(len(self._store), budget, self._store.owns_labels)
        self._cached_entries, self._front = self._store.snapshot(), front

    def reader(self) -> PhotoReader:
        """For per-sample code, which shares this source's seek index and cache."""
        budget = self._cache.budget if self._cache else 0
        return PhotoReader(self._length, self._index, self._cache, budget)

    @property
    def is_slow(self) -> bool:
        is_all_cached = self._cache is not None and self._cache.count == self._length
        return not is_all_cached and self._cached_batches < _CACHED_BATCHES_TO_BE_FAST

    @property
    def is_current(self) -> bool:
        if len(self._store) != self._length:
            return False
        if self._cache is not None and 4 * self._cache.is_changed.sum() > self._length:
            return False  # a new cache can hold those files again
        try:
            return self._cache is None or self._cached_entries == self._store.snapshot()
        except ValueError:  # a label that is an array has been replaced
            return False

    def read(self, indices: Indices, batch: Batch) -> tuple[Any, ...]:
        rows, cache = checked_rows(indices, self._length), self._cache
        batch.origins = _Origins(self._store, batch.task.positions, rows)
        decoder = Decoder(
            self._index,
            cache if self._front is None else None,
            functools.partial(self._fail, batch, batch.task.positions, rows),
        )
        if cache is None:
            addresses, shapes = np.zeros(len(rows), np.int64), np.zeros((len(rows), 3), np.int32)
            labels = [None] * len(rows)
        else:
            cache.drop_changed(rows, self._store.stamps(rows.tolist()))
            addresses, shapes, labels = (
                cache.addresses[rows],
                cache.shapes[rows],
                cache.labels(rows),
            )
        if addresses.all():
            self._cached_batches += 1
            return Photos(None, decoder, shapes, addresses, cache), Items(labels)

        self._cached_batches = 0
        images: list[Encoded | None] = [None] * len(rows)
        missing, found, resized = np.flatnonzero(addresses == 0), [], []
        fetch, origin, decoding = self._store.fetch, self._store.origin, self._decoding
        wanted = rows[missing].tolist()
        fetched: list[Any] = self._store.fetch_many(wanted)
        if cache is None and all(fetched):
            files, own_labels = zip(*fetched)
            if (known := shapes_if_alike(files, decoding)) is not None:
                make = functools.partial(Encoded, decoding=decoding, origin=origin)
                alike = LikeImages(files, wanted, make)
                return Photos(alike, decoder, known, addresses), Items(list(own_labels))
        for row, index, stored in zip(missing.tolist(), wanted, fetched):
            shape = (1, 1, 1)
            try:
                data, labels[row] = stored or fetch(index)
                image = Encoded(data, decoding, index, origin)
                if self._front is None:
                    images[row], shape = image, image.shape
                else:
                    resized.append(self._front(image.decode()))
                    addresses[row], shape = resized[-1].ctypes.data, resized[-1].shape
                if cache is not None and cache.has_room(math.prod(shape)):
                    cache.keep_label(index, labels[row])
                    if self._front is not None:
                        cache.keep(index, resized[-1])
            except OSError as error:
                batch.fail(row, error, self.name)
            found.append(shape)
        shapes[missing] = found
        return Photos(images, decoder, shapes, addresses, (cache, resized)), Items(labels)

    def lines(self) -> list[ExplainRow]:
        cache, index = self._cache, self._index
        noted = f"{len(index):,} of {self._length:,} images so far, {index.size / 1e6:,.2f} MB"
        lines = [
            ExplainRow(self.name, "batched reads", "decodes without the GIL"),
            ExplainRow("JPEG seek index", "batched", f"{noted} of {index.budget / 1e6:,.0f} MB"),
        ]
        if self._front is not None:
            lines.append(self._front._explain_row())
        if cache is not None:
            held = f"{cache.count:,} of {self._length:,} images so far"
            lines.append(
                ExplainRow("cache", "batched", f"{held}, within {cache.budget / 1e6:,.0f} MB")
            )
        return lines

    def _fail(
        self, batch: Batch, positions: Indices, rows: np.ndarray, image: Encoded, error: OSError
    ) -> None:
        # By position, since the rows move up as other samples are skipped.
        failed = as_array(positions)[rows == image.key]
        for row in np.flatnonzero(np.isin(as_array(batch.task.positions), failed)).tolist():
            batch.fail(row, error, self.name)

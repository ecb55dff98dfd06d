"""Where encoded images lie: in a record file, in tar shards, or each in a file of its own."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import time
import zlib
from typing import Any, Callable, Mapping, NamedTuple, Sequence, Tuple, Union

import numpy as np

from batchload.common.stored import stored
from batchload.formats import tar
from batchload.formats.recordio import READING, DamagedFile, RecordFile, read_at, unpack_image
from batchload.kernels import reading

StoredImage = Tuple[Union[bytes, memoryview], Any]  # an encoded image, and its label

_TICK = 0.02  # seconds; a file system's clock moves on within that
_MIXING = np.array([0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F, 1], np.int64)


@stored
class Store:
    entries: Any  # the dataset's own table, with an entry for each sample
    owns_labels = False  # whether each read makes a new label

    def __len__(self) -> int:
        return len(self.entries)

    def snapshot(self) -> list[Any]:
        """Compares equal to a later one if the table has not changed."""
        return list(self.entries)

    def fetch(self, index: int) -> StoredImage:
        raise NotImplementedError

    def fetch_many(self, indices: Sequence[int]) -> list[StoredImage | None]:
        """The quick way, with None for what has to be fetched alone."""
        return [None] * len(indices)

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        """For each image, a number that changes when its file is written."""
        raise NotImplementedError

    def origin(self, index: int) -> str:
        raise NotImplementedError


class RecordStore(Store):
    owns_labels = True

    def __init__(self, file: RecordFile, offsets: Any) -> None:
        self.entries = offsets
        self._file = file

    def record(self, index: int) -> bytes:
        return self._file.read(int(self.entries[index]), self._file.status().st_size)

    def unpack(self, record: bytes | memoryview) -> StoredImage:
        return unpack_image(record)

    def fetch(self, index: int) -> StoredImage:
        return self.unpack(self.record(index))

    def fetch_many(self, indices: Sequence[int]) -> list[StoredImage | None]:
        try:
            records = reading.records(self._file.descriptor, [self.entries[at] for at in indices])
            return [None if record is None else self.unpack(record) for record in records]
        except (DamagedFile, OverflowError):
            return super().fetch_many(indices)

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        return _stamps([self._file.descriptor]).repeat(len(indices))

    def origin(self, index: int) -> str:
        return f"record {index} of {self._file.path}, at byte {self.entries[index]}"


class FileStore(Store):
    """`advice` is added to the error for a missing file."""

    def __init__(self, items: Sequence[tuple[str, Any]], advice: str = "") -> None:
        self.entries = items
        self._advice = advice

    def snapshot(self) -> list[Any]:
        return list(map(tuple, self.entries))

    def fetch(self, index: int) -> StoredImage:
        path, label = self.entries[index][:2]
        try:
            with open(path, "rb", buffering=0) as file:
                return file.read(), label
        except FileNotFoundError as error:
            error.strerror = f"{error.strerror}{self._advice}"
            raise

    def fetch_many(self, indices: Sequence[int]) -> list[StoredImage | None]:
        items = [self.entries[index] for index in indices]
        files = reading.files([item[0] for item in items])
        return [None if data is None else (data, item[1]) for data, item in zip(files, items)]

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        paths = [self.entries[index][0] for index in indices]
        return _stamps(paths, reading.statuses(paths))

    def origin(self, index: int) -> str:
        return os.fspath(self.entries[index][0])


class JoinedStore(Store):
    """The images of several stores, one store after the other."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores
        self.starts = list(itertools.accumulate(map(len, stores), initial=0))
        self.owns_labels = any(store.owns_labels for store in stores)

    def __len__(self) -> int:
        return self.starts[-1]

    def snapshot(self) -> list[Any]:
        return [store.snapshot() for store in self._stores]

    def fetch(self, index: int) -> StoredImage:
        return self._from_each([index], lambda store, own: [store.fetch(*own)])[0]

    def fetch_many(self, indices: Sequence[int]) -> list[StoredImage | None]:
        return self._from_each(indices, lambda store, own: store.fetch_many(own))

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        return np.array(self._from_each(indices, lambda store, own: store.stamps(own)), np.int64)

    def origin(self, index: int) -> str:
        return self._from_each([index], lambda store, own: [store.origin(*own)])[0]

    def _from_each(self, indices: Sequence[int], ask: Callable[..., Any]) -> list[Any]:
        """What `ask(store, its own indices)` gives for each index."""
        numbers = [bisect.bisect_right(self.starts, index) - 1 for index in indices]
        own: dict[int, list[int]] = {}
        for number, index in zip(numbers, indices):
            own.setdefault(number, []).append(index - self.starts[number])
        found = {number: iter(ask(self._stores[number], own[number])) for number in own}
        return [next(found[number]) for number in numbers]


class TarShard(NamedTuple):
    path: str
    samples: np.ndarray  # rows of an image's offset, size and header CRC, and the label
    faults: dict[int, str]  # by row: what a sample lacks


class TarStore(Store):
    """Each image is read with its header, which shows that it has not moved.

    No shard stays open, since there may be more of them than a process can have.
    """

    _faults: Mapping[int, str] = {}

    def __init__(self, shards: Sequence[TarShard]) -> None:
        starts = itertools.accumulate((len(shard.samples) for shard in shards), initial=0)
        self._faults = {
            start + row: fault
            for start, shard in zip(starts, shards)
            for row, fault in shard.faults.items()
        }
        self._paths = [shard.path for shard in shards]
        self.entries = np.concatenate(
            [np.insert(shard.samples, 0, number, axis=1) for number, shard in enumerate(shards)]
        )

    def snapshot(self) -> list[Any]:
        return []  # the table is private, and never changes

    def fetch(self, index: int) -> StoredImage:
        shard, offset, size, header_crc, label = self.entries[index].tolist()
        if fault := self._faults.get(index % len(self)):
            raise DamagedFile(fault)
        path = self._paths[shard]
        descriptor = os.open(path, READING)
        try:
            header = read_at(descriptor, tar.BLOCK, offset - tar.BLOCK)
            data = read_at(descriptor, size, offset)
        finally:
            os.close(descriptor)
        if zlib.crc32(header) != header_crc or len(data) < size:
            raise DamagedFile(f"{path} was cut or rewritten while in use; make the dataset again")
        return data, label

    def fetch_many(self, indices: Sequence[int]) -> list[StoredImage | None]:
        if self._faults and any(index % len(self) in self._faults for index in indices):
            return super().fetch_many(indices)
        shards, offsets, sizes, header_crcs, labels = self.entries[list(indices)].T
        paths = [self._paths[shard] for shard in shards.tolist()]
        members = reading.files(paths, np.column_stack([offsets - tar.BLOCK, sizes + tar.BLOCK]))
        return [
            (data[tar.BLOCK :], label) if data and zlib.crc32(data[: tar.BLOCK]) == crc else None
            for data, crc, label in zip(members, header_crcs.tolist(), labels.tolist())
        ]

    def stamps(self, indices: Sequence[int]) -> np.ndarray:
        shards, places = np.unique(self.entries[list(indices), 0], return_inverse=True)
        paths = [self._paths[shard] for shard in shards]
        return _stamps(paths, reading.statuses(paths))[places]

    def origin(self, index: int) -> str:
        shard, offset = self.entries[index, :2].tolist()
        path = self._paths[shard]
        return f"{tar.name_at(path, offset)!r} in {path}, at byte {offset}"


def _stamps(files: Sequence[Any], statuses: np.ndarray | None = None) -> np.ndarray:
    """For paths or descriptors, with what `reading.statuses` has found. 0 for a deleted file."""
    found = np.zeros((len(files), 4), np.int64) if statuses is None else statuses
    for row in np.flatnonzero(found[:, 3] == 0).tolist():
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(files[row])
            found[row] = hash(status.st_ino), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if (abs(time.time() - found[:, 3] / 1e9) < _TICK).any():
        time.sleep(_TICK)  # or the next write could get the same time
    return found @ _MIXING

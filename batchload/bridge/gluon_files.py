"""Look inside Gluon's file-backed datasets."""

from __future__ import annotations

import os
from typing import Any, Callable, NamedTuple, Sequence

from batchload.bridge.stock_code import is_stock, stock_method


class Offsets:
    """Where item i of an indexed record file begins. It reads the dataset's own tables."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def __len__(self) -> int:
        return len(self._reader.keys)

    def __getitem__(self, index: int) -> int:
        return self._reader.idx[self._reader.keys[index]]

    def __iter__(self) -> Any:
        return map(self._reader.idx.__getitem__, self._reader.keys)

    def record(self, index: int) -> bytes | None:
        """What the dataset's own reader finds there, if anything."""
        from mxnet.base import MXNetError

        try:
            return self._reader.read_idx(self._reader.keys[index])
        except (MXNetError, ValueError):
            return None


class Records(NamedTuple):
    path: str
    offsets: Offsets
    flag: int | None  # None where the items are the raw records
    function: Callable[..., Any] | None


class Folder(NamedTuple):
    items: Sequence[tuple[str, Any]]
    classes: Sequence[str]
    flag: int
    function: Callable[..., Any] | None


def files_of(dataset: Any) -> Records | Folder | None:
    from mxnet import image, recordio
    from mxnet.gluon.data import RecordFileDataset, vision

    cls = type(dataset)
    getter = stock_method(dataset, "__getitem__")
    if getter is vision.ImageFolderDataset.__getitem__ and is_stock(image, "imread"):
        return Folder(dataset.items, dataset.synsets, dataset._flag, dataset._transform)
    if getter is vision.ImageRecordDataset.__getitem__:
        # Its call to super() could reach a mixin's method before Gluon's.
        if super(vision.ImageRecordDataset, cls).__getitem__ is not RecordFileDataset.__getitem__:
            return None
        if not (is_stock(image, "imdecode") and is_stock(recordio, "unpack")):
            return None
        flag, function = dataset._flag, dataset._transform
    elif getter is RecordFileDataset.__getitem__:
        flag = function = None
    else:
        return None
    reader = dataset._record
    reads = is_stock(RecordFileDataset, "__getitem__") and is_stock(
        type(reader), "read_idx", "read"
    )
    if not reads or "read_idx" in vars(reader):
        return None
    is_local_file = type(reader) is recordio.MXIndexedRecordIO and "://" not in str(reader.uri)
    path = reader.uri.value.decode() if hasattr(reader.uri, "value") else reader.uri
    return Records(path, Offsets(reader), flag, function) if is_local_file else None


def local_base() -> type:
    """A class to go between Gluon's MNIST or CIFAR and their base, so that `root` may be a file."""
    from mxnet.gluon.data import dataset

    class LocalDataset(dataset._DownloadedDataset):
        def __init__(self, root: str, transform: Callable[..., Any] | None) -> None:
            self._root, self._transform = os.path.expanduser(root), transform
            if os.path.isfile(self._root):
                self._get_data()
                return
            if self._root.lower().endswith((".gz", ".tgz", ".tar", ".zip", ".npz", ".csv")):
                os.stat(self._root)  # a mistyped file is not to become a folder to download to
            super().__init__(root, transform)

    return LocalDataset

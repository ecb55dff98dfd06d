"""Look inside Gluon's file-backed datasets."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence

from batchload.stock.known import recognise
from batchload.stock.stock_code import is_stock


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
    from mxnet.gluon.data import RecordFileDataset
    from mxnet.recordio import MXIndexedRecordIO

    name = recognise(dataset)
    if name == "ImageFolderDataset":
        return Folder(dataset.items, dataset.synsets, dataset._flag, dataset._transform)
    if name in ("ImageRecordDataset", "RecordFileDetection"):
        # Their calls to super() could reach a mixin's method before Gluon's.
        classes = [cls for cls in type(dataset).__mro__ if "__getitem__" in vars(cls)]
        called = classes[: classes.index(RecordFileDataset) + 1]
        if not all(is_stock(cls, "__getitem__") for cls in called):
            return None
        flag, function = dataset._flag, dataset._transform
    elif name == "RecordFileDataset":
        flag = function = None
    else:
        return None
    reader = dataset._record
    if type(reader) is not MXIndexedRecordIO or not recognise(reader) or "://" in str(reader.uri):
        return None
    path = reader.uri.value.decode() if hasattr(reader.uri, "value") else reader.uri
    return Records(path, Offsets(reader), flag, function)

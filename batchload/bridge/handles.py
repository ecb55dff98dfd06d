"""Pickle the MXNet objects that hold a C handle, which their own pickling gets wrong."""

from __future__ import annotations

import sys
from typing import Any


def reduced(value: Any) -> Any:
    """How to pickle `value`, or None if it is no such object. Never loads MXNet."""
    mx = sys.modules.get("mxnet")
    if mx is None:
        return None
    if isinstance(value, mx.nd.CachedOp):
        return _not_built, ()
    if isinstance(value, mx.nd.sparse.BaseSparseNDArray):  # whose own way fails in NumPy mode
        names = ("data", "indices", "indptr") if value.stype == "csr" else ("data", "indices")
        parts = tuple(getattr(value, name).asnumpy() for name in names)
        return _sparse, (parts, value.shape)
    if isinstance(value, mx.recordio.MXRecordIO) and value.is_open:
        if value.writable:  # its own way would close it, and the copy would empty the file
            raise TypeError("a RecordIO file is open for writing")
        try:
            return value.__reduce_ex__(4)
        finally:
            if not value.is_open:  # being pickled closes the original
                value.open()
    return None


def _not_built() -> None:
    """A hybridized Block that lacks its graph builds it on the next call."""


def _sparse(parts: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    from mxnet import cpu, nd

    make = nd.sparse.csr_matrix if len(parts) == 3 else nd.sparse.row_sparse_array
    return make(parts, shape, cpu(0), parts[0].dtype)

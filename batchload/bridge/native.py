"""What compiled code needs in order to read and make NDArrays by itself."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any, Callable, NamedTuple

import numpy as np

from batchload.bridge import arrays


class NativeApi(NamedTuple):
    functions: np.ndarray  # the addresses of: create, get data, wait to read, and madvise or 0
    array_class: Callable[[ctypes.c_void_p], Any]


def native_api() -> NativeApi | None:
    """For the calling thread's mode. None for a build with 64-bit sizes, which has other calls."""
    api = arrays._api()
    if api.has_large_arrays:
        return None
    names = "MXNDArrayCreateEx", "MXNDArrayGetData", "MXNDArrayWaitToRead"
    functions = [getattr(api.quick, name) for name in names]
    functions.append(arrays._madvise() if sys.platform == "linux" else 0)
    array_class = api.classes[arrays.current_library()]
    return NativeApi(_addresses(functions), array_class)


@functools.lru_cache(maxsize=None)
def locating_functions() -> np.ndarray | None:
    """The addresses of the C functions that `kernels.locating` calls. None as for `native_api`."""
    api, names = arrays._api(), ("GetShapeEx", "GetDType", "GetContext", "WaitToRead", "GetData")
    if api.has_large_arrays:
        return None
    return _addresses([*(getattr(api.quick, f"MXNDArray{name}") for name in names), ctypes.memmove])


def check_status(status: int) -> None:
    arrays._api().check(status)


def _addresses(functions: list[Any]) -> np.ndarray:
    return np.array([ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions], np.int64)


def np_scope_reader() -> Callable[[], object]:
    """A C function that gives one object for as long as the calling thread's NumPy mode stays."""
    return functools.partial(
        getattr, arrays._api().mx.util._NumpyArrayScope._current, "value", None
    )


def type_code(dtype: np.dtype) -> int:
    return arrays._TYPE_CODES[dtype]

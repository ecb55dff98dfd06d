"""Find and copy many NDArrays in one call. Asking MXNet from Python costs more than the copy."""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np

from batchload.kernels.compiler import compile_cached
from batchload.kernels.driver import call_c
from batchload.kernels.intrinsics import view

FOUND, UNLIKE, FAILED = 0, 1, -1  # the last is MXNet's own status

_GPU = 2


def _locate(
    handles: Any, shape: Any, type_code: int, mxnet: Any, addresses: Any, target: int, size: int
) -> int:
    """Wait for host arrays of one shape and dtype, and store where each lies.

    `addresses` has two words to spare, for MXNet's answers. Unless `target` is 0, each array's
    `size` bytes are copied there, one after the other.
    """
    get_shape, get_dtype, get_context = mxnet[0], mxnet[1], mxnet[2]
    wait, get_data, copy, start = mxnet[3], mxnet[4], mxnet[5], np.int64(addresses.ctypes.data)
    first, second = start + 8 * len(handles), start + 8 * len(handles) + 8
    number = view(first, 1, np.int32)
    for at in range(len(handles)):
        handle = handles[at]
        if call_c(get_dtype, (handle, first)) or number[0] != type_code:
            return UNLIKE
        if call_c(get_context, (handle, first, second)) or number[0] == _GPU:
            return UNLIKE
        if call_c(get_shape, (handle, first, second)) or number[0] != len(shape):
            return UNLIKE
        sizes = view(addresses[len(handles) + 1], len(shape), np.int32)
        for axis in range(len(shape)):
            if sizes[axis] != shape[axis]:
                return UNLIKE
        if call_c(wait, (handle,)) or call_c(get_data, (handle, start + 8 * at)):
            return FAILED
        if target:
            call_c(copy, (target + at * size, addresses[at], size))
    return FOUND


@functools.lru_cache(maxsize=None)
def compiled() -> Any:
    words, fixed = numba.int64[::1], numba.types.Array(numba.int64, 1, "C", readonly=True)
    signature = numba.int64(fixed, words, numba.int64, words, words, numba.int64, numba.int64)
    compiler = functools.partial(numba.njit, signature, nogil=True)
    return compile_cached(compiler, _locate, "arrays").overloads[signature.args].entry_point

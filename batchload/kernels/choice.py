"""A kernel that passes each sample on to another kernel, of the sample's own choice."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba import carray

from batchload.kernels.compiler import Kernel, helper
from batchload.kernels.intrinsics import call_kernel


@functools.lru_cache(maxsize=None)
def addresses(kernels: tuple[Kernel, ...], dtype: np.dtype) -> np.ndarray:
    """The constants of `one_of`, for kernels that keep the dtype and have no constants."""
    return np.array([kernel.address(dtype, dtype) for kernel in kernels], np.int64)


@helper
def _address(pointer: Any) -> Any:
    return np.int64(carray(pointer, 1).ctypes.data)


@Kernel
def one_of(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """Own args: the one number that the chosen kernel reads, and that kernel's index."""
    chosen = int(args[7])
    kernel = carray(constants, chosen + 1, np.int64)[chosen]
    scratch = np.int64(carray(work, 1, np.uint8).ctypes.data)
    call_kernel(kernel, _address(source), _address(target), _address(args), 0, scratch)

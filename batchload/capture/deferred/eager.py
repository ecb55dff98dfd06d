"""Operators that start a new expression: NumPy computes them at once, for less than MXNet would.

Each takes the values of its arrays and then the operator's own arguments.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import numpy as np

from batchload.capture.deferred.lazy import is_stored_alike
from batchload.capture.rules.images import DTYPES
from batchload.capture.rules.layout import listed, require
from batchload.capture.rules.table import NUMPY_MODE_TWINS

_LARGEST_FILLED = 1 << 15  # elements
_UFUNCS: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def _filled(shape: Any, ctx: str, dtype: str = "float32", value: Any = 0) -> np.ndarray:
    require(
        ctx == "cpu(0)" and np.dtype(dtype) in DTYPES and is_stored_alike(value, np.dtype(dtype))
    )
    require(listed(shape) and 0 < math.prod(listed(shape)) <= _LARGEST_FILLED)
    return np.full(shape, value, dtype)


def _arithmetic(ufunc: np.ufunc, broadcasts: bool, first: Any, second: Any) -> np.ndarray:
    require(first.dtype == np.float32 and (broadcasts or first.shape == second.shape))
    return ufunc(first, second)


def _sum(image: np.ndarray, axis: Any, keepdims: bool = False) -> np.ndarray:
    """Over the three colours, with the compensated additions that MXNet makes."""
    require(image.dtype == np.float32 and axis in (2, -1) and image.shape[2:] == (3,))
    red, green, blue = np.moveaxis(image, 2, 0)
    total = red + green
    total += blue - ((total - red) - green)
    require(np.isfinite(total).all())
    return total[..., None] if keepdims else total


EAGER: dict[str, Callable[..., np.ndarray]] = {
    "_zeros": _filled,
    "_ones": functools.partial(_filled, value=1),
    "_full": _filled,
    "stack": lambda *values, axis=0, num_args=0: np.stack(values, axis),
    "Concat": lambda *values, dim=1, num_args=0: np.concatenate(values, int(dim)),
    "sum": _sum,
    **{
        f"{form}_{kind}": functools.partial(_arithmetic, ufunc, form == "broadcast")
        for kind, ufunc in _UFUNCS.items()
        for form in ("broadcast", "elemwise")
    },
}
EAGER.update({name: EAGER[twin] for name, twin in NUMPY_MODE_TWINS.items() if twin in EAGER})
EAGER["_npi_stack"] = EAGER["stack"]

"""Hand batches to NumPy and PyTorch, on the memory that they already have."""

from __future__ import annotations

import functools
import importlib
from typing import Any, Callable

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.sample_list import SampleList
from batchload.common import nesting


def converter(output: str) -> Callable[[Any], Any]:
    """A function that gives a batch the arrays of `output`, which is "numpy" or "torch"."""
    if output == "numpy":
        return functools.partial(_converted, None)
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise ImportError('output="torch" needs PyTorch. Run: pip install torch') from error
    return functools.partial(_converted, torch.from_numpy)


def _converted(to_tensor: Callable[[np.ndarray], Any] | None, value: Any) -> Any:
    # `nesting.map_leaves` would take a large share of a small batch's time.
    if type(value) is list:
        return [_converted(to_tensor, part) for part in value]
    if isinstance(value, np.ndarray):
        value = value if value.flags.writeable else value.copy()
    elif arrays.is_mxnet(value):
        arrays.wait_to_write(value)  # an operator that still reads it must not see the user's edits
        value = arrays.view(value)
    elif (parts := nesting.items_of(value)) is not None:
        parts = [_converted(to_tensor, part) for part in parts]
        is_samples = isinstance(value, SampleList)
        return SampleList(parts) if is_samples else nesting.in_same_class(value, parts)
    else:
        return value
    if to_tensor is None:
        return value
    try:
        return to_tensor(value)
    except TypeError:  # PyTorch has no tensors of text or objects
        return value
    except ValueError:  # nor negative strides, nor the other byte order
        return to_tensor(value.astype(value.dtype.newbyteorder("="), order="C"))

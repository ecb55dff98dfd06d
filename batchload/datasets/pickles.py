"""Unpickle arrays and plain data, and nothing else.

Not even NumPy's own functions are called, since their arguments could forge an array of pointers.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np


class _Dtype:
    def __init__(self, code: str | bytes, *flags: object) -> None:
        code = _text(code)
        if not re.fullmatch("[uif][1248]|[SU][0-9]{1,4}", code):
            raise pickle.UnpicklingError(f"it holds an array of {code!r}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _PickledArray:
    def __init__(self, *unused: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.values = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


_REPLACEMENTS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): None,
    ("numpy.core.multiarray", "_reconstruct"): _PickledArray,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: _from_buffer(
        data, dtype, (), "C"
    ).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    # Python 3 writes bytes this way for Python 2.
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin-1"),
    ("__builtin__", "bytes"): lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy._core", "numpy.core"), name
        if key not in _REPLACEMENTS:
            raise pickle.UnpicklingError(f"it asks for {f'{module}.{name}'!r}")
        return _REPLACEMENTS[key]


def load_dict(content: bytes) -> dict[str, Any]:
    """Keys become text. A faulty pickle may raise any exception."""
    # The unpickler takes memory for the lengths and memo indices that it is told, unchecked.
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
            raise pickle.UnpicklingError("it claims more objects than it has bytes")
    loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    return {
        _text(key): value.values if isinstance(value, _PickledArray) else value
        for key, value in loaded.items()
    }


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value

"""Copy samples into one new array, stacked or padded."""

from __future__ import annotations

import collections
import contextlib
import math
import multiprocessing
import numbers
import operator
import struct
import sys
from typing import Any, Hashable, Sequence

import numpy as np

from batchload.bridge import arrays, native
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import InputError, RowProblem, shape_text
from batchload.common.shapes import Pixels
from batchload.graph.types import ArrayType

_SCALARS = (numbers.Number, np.bool_)
_TO_BATCH = "convert it, return a tuple for several fields, or keep it with batchify.List"
_handle_of = operator.attrgetter("handle")


def are_numbers(values: Sequence[Any]) -> bool:
    return all(issubclass(cls, _SCALARS) for cls in set(map(type, values)))


def numeric(row: int, value: Any, fix: str = _TO_BATCH) -> np.ndarray:
    """One sample as a NumPy array, for reading. If it is none, the error suggests `fix`."""
    if type(value) is list and value and type(value[0]) is int:
        # Token lists: `struct` reads them several times as fast as NumPy, and refuses floats.
        with contextlib.suppress(struct.error):
            return np.frombuffer(struct.pack(f"{len(value)}l", *value), "l")
    if arrays.is_mxnet(value):
        return arrays.view(value)
    if isinstance(value, (list, tuple)) and not are_numbers(value):
        parts = [numeric(row, part, fix) for part in value]
        if len({part.shape for part in parts}) > 1:
            raise RowProblem(row, f"holds a list with parts of different shapes; {fix}")
        return np.asarray(parts)
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        held = f"dtype {array.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        raise RowProblem(row, f"holds {held}, which is no array of numbers; {fix}", InputError)
    return array


def stack(
    samples: list[Any], library: ArrayLibrary, dtype: np.dtype | None = None, promotes: bool = True
) -> Any:
    """One new array in host memory. Unless it `promotes`, the samples must have one dtype.

    MXNet's operator is not used, since it copies element by element.
    """
    if dtype is None and (result := stack_alike(samples, library)) is not None:
        return result
    if are_numbers(samples) and arrays.supports((labels := np.asarray(samples)).dtype):
        return arrays.copy_in(labels if dtype is None else labels.astype(dtype), library)
    values = all_numeric(samples)
    require_one_shape([value.shape for value in values])
    if not promotes:
        require_one_dtype(values)
    shape = (len(values), *values[0].shape)
    result, target = arrays.empty(shape, _dtype_for(values, dtype), library)
    for row, value in enumerate(values):
        target[row] = value
    return result


def stack_alike(samples: list[Any], library: ArrayLibrary, most_bytes: float = math.inf) -> Any:
    """Stack NDArrays of one shape and dtype in one native call. None for any other samples."""
    first = _first_ndarray(samples)
    if first is None or math.prod(first.shape) * first.dtype.itemsize > most_bytes:
        return None
    result, address = arrays.allocate((len(samples), *first.shape), first.dtype, library)
    return result if _locate(samples, first, address) else None


def locate(samples: list[Any]) -> Pixels | None:
    """Where the samples lie, if they are NDArrays of one shape and dtype in host memory."""
    first = _first_ndarray(samples)
    return first and _locate(samples, first)


def _first_ndarray(samples: list[Any]) -> ArrayType | None:
    """The type of the first sample, if it is an NDArray that `kernels/locating.py` can read."""
    first, library = samples[0], arrays.library_of(samples[0])
    if library in (None, ArrayLibrary.NUMPY) or len(set(map(type, samples))) > 1:
        return None
    # Workers run no kernels, Gluon's or ours: Numba would cost each of them about 100 MB.
    if "numba" not in sys.modules or "PoolWorker" in multiprocessing.current_process().name:
        return None
    shape = first.shape
    is_readable = shape and 0 not in shape and arrays.on_host(first)
    return ArrayType(library, shape, np.dtype(first.dtype)) if is_readable else None


def _locate(samples: list[Any], first: ArrayType, copy_to: int = 0) -> Pixels | None:
    from batchload.kernels import locating

    if (functions := native.locating_functions()) is None:
        return None
    handles = np.frombuffer(b"".join(map(_handle_of, samples)), np.int64)
    addresses, shape = np.empty(len(samples) + 2, np.int64), np.array(first.shape, np.int64)
    code, size = native.type_code(first.dtype), math.prod(first.shape) * first.dtype.itemsize
    status = locating.compiled()(handles, shape, code, functions, addresses, copy_to, size)
    if status == locating.UNLIKE:
        return None
    native.check_status(status)  # an operator's error, which MXNet raises only once
    return Pixels(0, 1, addresses[:-2], first.shape, first.dtype, samples)


def all_numeric(samples: list[Any], fix: str = _TO_BATCH) -> list[np.ndarray]:
    is_numpy = set(map(type, samples)) == {np.ndarray}
    if is_numpy and all(map(arrays.supports, {sample.dtype for sample in samples})):
        return samples
    return [numeric(row, sample, fix) for row, sample in enumerate(samples)]


def padded(
    samples: list[Any], axes: Sequence[int], fill: Any, round_to: int, dtype: np.dtype | None
) -> tuple[Any, np.ndarray]:
    """The batch, and each sample's length along each of the axes."""
    values = [numeric(row, sample) for row, sample in enumerate(samples)]
    dtype, library = _dtype_for(values, dtype), arrays.current_library()
    _require_fit(fill, dtype)
    values = _with_empty_lists_shaped(values, axes)
    require_same([value.ndim for value in values], "has {} axes, but the batch has {}")
    rank = values[0].ndim
    if not all(-rank <= axis < rank for axis in axes):
        raise RowProblem(
            0,
            f"is {shape_text(values[0].shape)}, so it has no axis {max(axes, key=abs)} to pad; "
            "count the axes of a sample, or use Stack",
        )
    axes = [axis % rank for axis in axes]
    shapes = np.array([value.shape for value in values], np.int32)
    if len(set(axes)) < rank:
        require_one_shape(
            [tuple("?" if at in axes else n for at, n in enumerate(v.shape)) for v in values],
            "add the axis that differs to Pad's axis=",
        )
    shape = shapes.max(axis=0).tolist()
    for axis in axes:
        shape[axis] += -shape[axis] % round_to
        # Outside NumPy mode, MXNet takes a size of 0 for an unknown one.
        if not shape[axis] and library is ArrayLibrary.LEGACY:
            shape[axis] = round_to
    result, target = arrays.empty((len(values), *shape), dtype, library)
    if rank == 1:  # short rows, for which one fill costs less than a call for each
        target[...] = fill
        for row, value in enumerate(values):
            target[row, : len(value)] = value
    else:
        for target_row, value in zip(target, values):
            write_padded(target_row, value, axes, fill)
    return result, shapes[:, axes]


def require_one_shape(shapes: list[tuple[Any, ...]], fix: str = "") -> None:
    if shapes.count(shapes[0]) != len(shapes):
        # Suggest resizing only for images: labels have one axis, and boxes two with few columns.
        are_images = all(len(shape) > 2 for shape in shapes) or (
            all(len(shape) == 2 for shape in shapes) and max(shape[1] for shape in shapes) > 16
        )
        fix = fix or "add Resize or a crop, or " * are_images + "use Pad in the batchify_fn"
        require_same(list(map(shape_text, shapes)), "is {}, but the batch is {}; " + fix)


def require_one_dtype(values: Sequence[Any]) -> None:
    dtypes = [value.dtype for value in values]
    if dtypes.count(dtypes[0]) != len(dtypes):
        require_same(
            [np.dtype(dtype).name for dtype in dtypes],
            "has dtype {}, but the batch has {}; cast every sample to one dtype",
        )


def require_same(traits: Sequence[Hashable], message: str) -> None:
    """Raise for the first row that differs from the majority."""
    if traits.count(traits[0]) != len(traits):
        usual = collections.Counter(traits).most_common(1)[0][0]
        row = next(row for row, trait in enumerate(traits) if trait != usual)
        raise RowProblem(row, message.format(traits[row], usual))


def write_padded(target_row: np.ndarray, value: np.ndarray, axes: Sequence[int], fill: Any) -> None:
    inside = tuple(map(slice, value.shape))
    target_row[inside] = value
    for axis in axes:
        target_row[(*inside[:axis], slice(value.shape[axis], None))] = fill


def _with_empty_lists_shaped(values: list[np.ndarray], axes: Sequence[int]) -> list[np.ndarray]:
    """An image without boxes often has `[]`, where the others have shape (n, 4)."""
    model = next((value for value in values if value.shape != (0,)), values[0])
    if model.ndim < 2:
        return values
    shape = [0 if {at, at - model.ndim} & set(axes) else n for at, n in enumerate(model.shape)]
    return [np.empty(shape) if value.shape == (0,) else value for value in values]


def _dtype_for(values: list[np.ndarray], asked: np.dtype | None) -> np.dtype:
    if asked is not None:
        return asked
    # NumPy calls an empty list float64, which must not decide for the batch.
    dtypes = {value.dtype for value in values if value.size} or {values[0].dtype}
    dtype = np.result_type(*dtypes).newbyteorder("=")
    if not arrays.supports(dtype):
        row = next((row for row, value in enumerate(values) if value.dtype == dtype), 0)
        raise RowProblem(row, arrays.dtype_advice(dtype), InputError)
    return dtype


def _require_fit(fill: Any, dtype: np.dtype) -> None:
    if dtype.kind == "f":
        fits = not float(np.finfo(dtype).max) < abs(fill) < np.inf
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = low <= fill <= high and fill == int(fill)
    if not fits:
        raise ValueError(f"pad_val={fill!r} does not fit dtype {dtype}; change it, or pass dtype=")

"""Columns: one field of a batch, in whichever form the last step left it.

Each form converts to the others on demand, so a step asks for what it needs and data is copied
only where the form has to change. `deliver` never returns memory that the dataset holds.
"""

from __future__ import annotations

import pathlib
from typing import Any, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import RowProblem
from batchload.common.shapes import Pixels, Shape
from batchload.steps import collate
from batchload.steps.collate import require_one_dtype, require_one_shape, require_same

_READ_IN_PLACE_BYTES = 1 << 16  # stacking smaller samples is faster than finding their addresses
_TO_TRANSFORM = (
    "a transform needs arrays, so load or convert it in the dataset, or name another field"
)
TEXT = (str, bytes, pathlib.PurePath)  # what is listed, and not stacked


class Column:
    """The values of one field, for every sample of a batch. No ABC: its `isinstance` is slow."""

    __slots__ = ()

    library: ArrayLibrary  # the family of arrays that per-sample code receives

    @property
    def has_rows(self) -> bool:
        return True

    def __len__(self) -> int:
        raise NotImplementedError

    def samples(self) -> list[Any]:
        """The values one by one, as per-sample code expects them."""
        raise NotImplementedError

    def stacked(self) -> np.ndarray:
        """The values as one NumPy array, for reading."""
        raise NotImplementedError

    def unstacked(self) -> list[np.ndarray]:
        """A NumPy array for each sample, for reading. Their shapes may differ."""
        return list(self.stacked())

    def pixels(self) -> Pixels:
        return Rows(self.stacked(), None, self.library).pixels()

    def undecoded(self) -> Column:
        """For per-sample code, which decodes each photo in its turn."""
        return self

    def deliver(self, library: ArrayLibrary) -> Any:
        """The field as the user gets it."""
        return _deliver_numpy(self.stacked(), library)

    def select(self, rows: Sequence[int]) -> Column:
        return Rows(self.stacked()[list(rows)], None, self.library)


class Rows(Column):
    """Rows of an array, not read yet. `indices` are in range, or None for every row."""

    __slots__ = ("array", "indices", "library")

    def __init__(
        self, array: np.ndarray, indices: np.ndarray | None, library: ArrayLibrary
    ) -> None:
        self.array = array
        self.indices = indices
        self.library = library

    def __len__(self) -> int:
        return len(self.array if self.indices is None else self.indices)

    def samples(self) -> list[Any]:
        if self.library is ArrayLibrary.NUMPY or not arrays.supports(self.array.dtype):
            return list(self.stacked())
        return Delivered(self.deliver(self.library)).samples()

    def stacked(self) -> np.ndarray:
        return self.array if self.indices is None else self.array[self.indices]

    def unstacked(self) -> list[np.ndarray]:
        return list(
            self.array if self.indices is None else map(self.array.__getitem__, self.indices)
        )

    def pixels(self) -> Pixels:
        array, rows = self.array, self.indices
        layout = row_layout(array)
        if layout is None:
            arrays.require_room((len(self), *array.shape[1:]))
            packed = np.require(self.stacked(), array.dtype.newbyteorder("="), ["C", "A"])
            return Rows(packed, None, self.library).pixels()
        if rows is None:
            rows = np.arange(len(array), dtype=np.int64)
        return Pixels(layout.base, layout.stride, rows, array.shape[1:], array.dtype, array)

    def deliver(self, library: ArrayLibrary) -> Any:
        array, indices = self.array, self.indices
        if indices is None or array.ndim == 1:
            return _deliver_numpy(self.stacked(), library)
        shape = (len(indices), *array.shape[1:])
        # `take` would first copy the whole of an array that is strided or unaligned.
        if not (array.flags.c_contiguous and array.flags.aligned and arrays.supports(array.dtype)):
            arrays.require_room(shape)
            return _deliver_numpy(self.stacked(), library)
        result, target = arrays.empty(shape, array.dtype, library)
        array.take(indices, 0, target, "clip")  # the default mode goes through a buffer
        return result

    def select(self, rows: Sequence[int]) -> Column:
        chosen = np.asarray(rows, np.int64)
        return Rows(
            self.array, chosen if self.indices is None else self.indices[chosen], self.library
        )


class Delivered(Column):
    """A field as the user will get it: an MXNet array, or whatever a `batchify_fn` made."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def library(self) -> ArrayLibrary:  # type: ignore[override]
        return arrays.library_of(self.value) or ArrayLibrary.NUMPY

    @property
    def has_rows(self) -> bool:
        return isinstance(self.value, list) or getattr(self.value, "ndim", 0) > 0

    def __len__(self) -> int:
        return len(self.value)

    def samples(self) -> list[Any]:
        if not arrays.is_mxnet(self.value):
            return list(self.value)
        if self.library is ArrayLibrary.LEGACY and self.value.ndim == 1:
            # An NDArray cannot be a scalar, and rows of shape (1,) would stack to (N, 1).
            return list(self.value.asnumpy())
        return arrays.rows(self.value)

    def stacked(self) -> np.ndarray:
        if arrays.is_mxnet(self.value) or isinstance(self.value, np.ndarray):
            return arrays.view(self.value)
        return Items(list(self.value)).stacked()

    def deliver(self, library: ArrayLibrary) -> Any:
        return self.value

    def select(self, rows: Sequence[int]) -> Column:
        return (
            Items(self.value).select(rows) if isinstance(self.value, list) else super().select(rows)
        )


class Items(Column):
    """One Python object for each sample. With a `library`, NumPy arrays to be converted to it."""

    __slots__ = ("_library", "values")

    def __init__(self, values: list[Any], library: ArrayLibrary | None = None) -> None:
        self.values = values
        self._library = library

    @property
    def library(self) -> ArrayLibrary:  # type: ignore[override]
        return (
            self._library
            or (arrays.library_of(self.values[0]) if self.values else None)
            or ArrayLibrary.NUMPY
        )

    @property
    def stands_for_mxnet(self) -> bool:
        return self._library not in (None, ArrayLibrary.NUMPY)

    def __len__(self) -> int:
        return len(self.values)

    def samples(self) -> list[Any]:
        if not self.stands_for_mxnet:
            return self.values
        return [arrays.copy_in(value, self.library) for value in self.values]

    def stacked(self) -> np.ndarray:
        if collate.are_numbers(self.values):
            return np.asarray(self.values)
        if collate.locate(self.values):
            return collate.stack(self.values, ArrayLibrary.NUMPY)
        values = self.unstacked()
        require_one_shape([value.shape for value in values])
        return np.asarray(values)

    def pixels(self) -> Pixels:
        if collate.are_numbers(self.values):
            return super().pixels()
        if located := collate.locate(self.values):
            return located
        values = self.unstacked()
        require_same([value.ndim for value in values], "has {} axes, but the batch has {}")
        is_one_dtype = len({value.dtype for value in values}) == 1
        stays = is_one_dtype and values[0].nbytes >= _READ_IN_PLACE_BYTES
        is_one_shape = len({value.shape for value in values}) == 1
        if is_one_shape and self.library is ArrayLibrary.NUMPY and not stays:
            return Rows(np.asarray(values), None, self.library).pixels()
        require_one_dtype(values)
        dtype = values[0].dtype.newbyteorder("=")
        values = [
            np.asarray(value, dtype, "C")
            if value.flags.aligned
            else np.array(value, dtype, order="C")
            for value in values
        ]
        addresses = np.array([value.__array_interface__["data"][0] for value in values], np.int64)
        shape = common_shape([value.shape for value in values])
        return Pixels(0, 1, addresses, shape, values[0].dtype, values)

    def deliver(self, library: ArrayLibrary) -> Any:
        values, types = self.values, set(map(type, self.values))
        if any(issubclass(cls, (*TEXT, list)) for cls in types) and any(map(_is_text, values)):
            held = ["text" if _is_text(it) or _is_empty_list(it) else "no text" for it in values]
            require_same(held, "holds {}, but the batch holds {}")
            return _copied(values)
        first = values[0]
        are_mxnet = arrays.is_mxnet(first) and (
            len(types) == 1 or all(map(arrays.is_mxnet, values))
        )
        # The operator takes no array without elements, and on MXNet 1.6 no booleans.
        by_operator = are_mxnet and arrays.needs_operator(first)
        if by_operator and 0 not in first.shape and first.dtype != np.bool_:
            require_one_shape([value.shape for value in values])
            require_one_dtype(values)
            return arrays.stack_by_operator(values, library)
        return collate.stack(values, library, promotes=not (are_mxnet or self.stands_for_mxnet))

    def select(self, rows: Sequence[int]) -> Column:
        return Items([self.values[row] for row in rows], self._library)

    def unstacked(self) -> list[np.ndarray]:
        return collate.all_numeric(self.values, _TO_TRANSFORM)


class RowLayout(NamedTuple):
    base: int  # the address of row 0
    stride: int  # the bytes from one row to the next


def row_layout(array: np.ndarray) -> RowLayout | None:
    """None unless kernels can read the rows where they lie."""
    is_readable = array.flags.aligned and array.dtype.isnative and array[:1].flags.c_contiguous
    return RowLayout(array.ctypes.data, array.strides[0]) if is_readable else None


def common_shape(shapes: Sequence[tuple[int, ...]]) -> Shape:
    """The shapes of all samples as one, with arrays for the sizes that differ."""
    return tuple(
        sizes[0] if len(set(sizes)) == 1 else np.array(sizes, np.int64) for sizes in zip(*shapes)
    )


def _deliver_numpy(values: np.ndarray, library: ArrayLibrary) -> Any:
    if arrays.supports(values.dtype) or arrays.supports(values.dtype.newbyteorder("=")):
        return arrays.copy_in(values, library)
    if values.dtype.kind in "US":
        return values.tolist()
    raise RowProblem(0, arrays.dtype_advice(values.dtype), TypeError)


def _is_text(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and _is_text(value[0])
    return isinstance(value, TEXT)


def _copied(values: list[Any]) -> list[Any]:
    return [_copied(value) if isinstance(value, list) else value for value in values]


def _is_empty_list(value: object) -> bool:
    return isinstance(value, list) and not value

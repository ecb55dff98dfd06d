"""All that a trace may know about a field's samples."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import Kind
from batchload.columns import Column, Finished, Items, Rows, Shape, common_shape
from batchload.planning.tracing.operations import as_library_array

# Fewer samples than this may agree in size by chance, and a trace for each size would not pay.
_ENOUGH_TO_TRUST_SIZES = 4
_ANY_SIZE = 4096


class Spec(NamedTuple):
    kind: Kind
    shape: tuple[int | None, ...]  # None for a size that differs between samples
    dtype: np.dtype
    scalar_type: type | None = None

    @property
    def is_sized(self) -> bool:
        return None not in self.shape

    @classmethod
    def of_value(cls, value: Any) -> Spec | None:
        if type(value) in (int, float) or isinstance(value, (np.number, np.bool_)):
            dtype = np.asarray(value).dtype
            return cls(Kind.NUMPY, (), dtype, type(value)) if dtype.kind in "buif" else None
        kind = arrays.kind_of(value)
        if kind is None or not (
            type(value) is np.ndarray if kind is Kind.NUMPY else arrays.on_host(value)
        ):
            return None
        return cls(kind, tuple(value.shape), np.dtype(value.dtype))

    def example(self) -> Any:
        """A sample of ones, with 1 for the sizes that vary."""
        if self.scalar_type is not None:
            return self.scalar_type(1)
        shape = [1 if size is None else size for size in self.shape]
        return as_library_array(np.ones(shape, self.dtype), self.kind)

    def chain_shape(self) -> Shape:
        return tuple(np.array([_ANY_SIZE]) if size is None else size for size in self.shape)

    def with_chain(self, shape: Shape, dtype: np.dtype) -> Spec:
        return Spec(self.kind, _sizes(shape), dtype)


def spec_of(column: Any, trusts_sizes: bool) -> Spec | None:
    """None unless all samples are numbers, or arrays of one family, dtype and rank."""
    if isinstance(column, Rows):
        spec = _spec_of_rows(column.kind, column.array.shape[1:], column.array.dtype)
    elif isinstance(column, Finished):
        whole = Spec.of_value(column.value)
        spec = whole and _spec_of_rows(whole.kind, whole.shape[1:], whole.dtype)
    elif isinstance(column, Column):
        spec = _spec_of_items(column) if isinstance(column, Items) else _spec_of_pixels(column)
        if spec and not (spec.is_sized and (trusts_sizes or len(column) >= _ENOUGH_TO_TRUST_SIZES)):
            kept = spec.shape[2:] if len(spec.shape) == 3 else ()
            spec = spec._replace(shape=(None,) * (len(spec.shape) - len(kept)) + kept)
    else:
        return None
    is_usable = (
        spec and spec.dtype.kind in "buif" and spec.dtype.isnative and spec.dtype.itemsize <= 8
    )
    return (
        spec if spec and is_usable and 0 not in spec.shape and None not in spec.shape[2:] else None
    )


def _spec_of_rows(kind: Kind, shape: tuple[Any, ...], dtype: np.dtype) -> Spec:
    if not shape and kind is not Kind.MX_NP:
        return Spec(Kind.NUMPY, (), dtype, dtype.type)
    return Spec(kind if arrays.supports(dtype) else Kind.NUMPY, shape, dtype)


def _spec_of_items(column: Items) -> Spec | None:
    values = column.values
    first = Spec.of_value(values[0])
    if first is None or len(set(map(type, values))) > 1:
        return None
    if first.scalar_type is not None:
        return first if np.asarray(values).dtype == first.dtype else None
    shapes = [value.shape for value in values]
    if len(set(map(len, shapes))) > 1 or len({value.dtype for value in values}) > 1:
        return None
    return Spec(column.kind, _sizes(common_shape(shapes)), first.dtype)


def _spec_of_pixels(column: Column) -> Spec:
    pixels = column.pixels()
    return Spec(column.kind, _sizes(pixels.shape), pixels.dtype)


def _sizes(shape: Shape) -> tuple[int | None, ...]:
    return tuple(None if isinstance(size, np.ndarray) else int(size) for size in shape)

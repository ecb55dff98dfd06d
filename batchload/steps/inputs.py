"""Find the types of a batch's fields, from which a graph is made."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Hashable

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import InputError
from batchload.graph.types import ArrayType, fixed_sizes
from batchload.steps import collate, trees
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows, common_shape


class Inputs:
    """A batch's fields. Each is typed on first use, as one that passes through may hold anything.

    With `any_size`, the types leave height and width open.
    """

    def __init__(self, batch: Batch, data: trees.Tree, any_size: bool = False) -> None:
        self.data = data
        self.fields = trees.fields(data)
        self.seen: dict[Hashable, ArrayType | None] = {}
        self.types: dict[Hashable, ArrayType] = {}  # the same, with a `Param` for each open size
        self._settled = batch.settled
        self._any_size = any_size

    def describe(self, key: Hashable) -> ArrayType | None:
        """The type of a field, or None if it holds neither numbers nor arrays."""
        if key not in self.seen:
            found, settled = type_of(self.fields[key]), self._settled.get(key)
            if found and settled and settled.shape == found.shape:
                found = found._replace(layout=settled.layout, role=settled.role)
            self.seen[key] = found.of_any_size() if found and self._any_size else found
        return self.seen[key]

    def look(self, key: Hashable) -> ArrayType | None:
        """As `describe`, but for a graph: it has a `Param` for each size that varies."""
        if key not in self.types and (found := self.describe(key)) is not None:
            self.types[key] = found.with_params()
        return self.types.get(key)

    def require(self, key: Hashable, culprit: str) -> ArrayType:
        """The type of a field that a kernel is to read."""
        found = self.look(key)
        if found is None:
            column_of(self.fields[key], key, culprit).pixels()  # which names the sample at fault
        if found is None or found.dtype.kind not in "buif" or found.dtype.itemsize > 8:
            held = f"dtype {found.dtype}" if found else "none"
            raise InputError(f"{culprit} needs real numbers, but field {key!r} has {held}")
        return found

    def holds_singletons(self) -> bool:
        """Whether `is None`, `is True` or `is False` could be true of a field."""
        return any(
            isinstance(field, Items) and not {type(None), bool}.isdisjoint(map(type, field.values))
            for field in self.fields.values()
        )

    def holds_tuples(self) -> bool:
        """Whether it has samples that are tuples, and could not be taken apart."""
        return isinstance(self.data, Items) and any(
            issubclass(cls, tuple) for cls in set(map(type, self.data.values))
        )


def column_of(field: object, key: Hashable, culprit: str) -> Column:
    if not isinstance(field, Column):
        raise InputError(
            f"{culprit} needs an array, but field {key!r} holds a {type(field).__name__}"
        )
    return field


def type_of(field: trees.Tree) -> ArrayType | None:
    """None unless the samples are numbers, or can be read as arrays of one dtype and rank."""
    if not isinstance(field, Column):
        return None
    if isinstance(field, Rows):
        return _type_of_known_rows(field.library, field.array.shape[1:], field.array.dtype)
    if isinstance(field, Delivered) and (whole := type_of_value(field.value)):
        return type_of_rows(whole.library, whole.shape[1:], whole.dtype)
    if isinstance(field, Items) and (found := _type_of_items(field)):
        return found
    try:
        pixels = field.pixels()
    except Exception:  # it is raised again if anything reads the field
        return None
    is_exact = not isinstance(field, (Items, Delivered))
    return ArrayType(field.library, fixed_sizes(pixels.shape), pixels.dtype, is_exact=is_exact)


def type_of_value(value: Any) -> ArrayType | None:
    """For a number, or an ordinary array in host memory."""
    if type(value) in (int, float) or isinstance(value, (np.number, np.bool_)):
        return ArrayType(ArrayLibrary.NUMPY, (), np.asarray(value).dtype, type(value))
    library = arrays.library_of(value)
    if library is ArrayLibrary.NUMPY:
        is_ordinary = type(value) is np.ndarray and value.dtype.isnative
    else:
        is_ordinary = library is not None and arrays.on_host(value)
    return (
        ArrayType(library, value.shape, np.dtype(value.dtype)) if library and is_ordinary else None
    )


def type_of_rows(library: ArrayLibrary, shape: tuple[Any, ...], dtype: np.dtype) -> ArrayType:
    """The samples that per-sample code gets from a batch of such rows."""
    if not dtype.isnative:
        return type_of_rows(library, shape, dtype.newbyteorder("="))._replace(is_exact=False)
    if not arrays.supports(dtype):
        library = ArrayLibrary.NUMPY
    if not shape and library is not ArrayLibrary.MX_NP:
        return ArrayType(ArrayLibrary.NUMPY, (), dtype, dtype.type)
    return ArrayType(library, shape, dtype)


_type_of_known_rows = functools.lru_cache(maxsize=256)(type_of_rows)


def sample_of(given: ArrayType, values: Any) -> Any:
    """A sample of that type, with these values."""
    if given.scalar_type is not None:
        return given.scalar_type(values)
    return arrays.copy_as(np.asarray(values), given.library)


def _type_of_items(column: Items) -> ArrayType | None:
    values = column.values
    first = type_of_value(values[0])
    if first is None or first.dtype.kind not in "buif" or len(set(map(type, values))) > 1:
        return None
    if first.scalar_type is not None:
        return first if np.asarray(values).dtype == first.dtype else None
    if collate.locate(values):
        return first
    shapes = [value.shape for value in values]
    if len(set(map(len, shapes))) > 1 or len({value.dtype for value in values}) > 1:
        return None
    if 0 in itertools.chain(*shapes):
        return None
    return ArrayType(column.library, fixed_sizes(common_shape(shapes)), first.dtype)

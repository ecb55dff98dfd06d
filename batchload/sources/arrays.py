"""Datasets that are arrays in memory, or mapped into it: one batched read for each field."""

from __future__ import annotations

import ctypes
import functools
import numbers
import operator
from typing import Any, Hashable, Iterable, Iterator, Sequence

import numpy as np
from isal import isal_zlib

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common import nesting
from batchload.common.errors import shape_text
from batchload.sampling.task import Indices
from batchload.sources.base import INTEGERS, Source, checked_rows, items_at
from batchload.steps import samples, trees
from batchload.steps.base import PER_SAMPLE, ExplainRow
from batchload.steps.batch import Batch
from batchload.steps.columns import TEXT, Column, Items, Rows
from batchload.steps.guards import Guards

_SINGLE = (numbers.Number, np.generic, *TEXT)
_SEQUENCES = (list, tuple, range)
_PIECE = 1 << 15  # values that are summed at a time


class Field:
    """A sequence whose items can be read without calling the user's code."""

    def __init__(self, values: Any) -> None:
        self.values = self.held = values  # as it is read, and as the dataset holds it

    def __reduce__(self) -> tuple[Any, ...]:
        return Field.of, (self.held,)  # addresses mean nothing in another process

    @staticmethod
    def of(values: Any) -> Field | None:
        if type(values) in (np.ndarray, np.memmap) and values.ndim:
            return _NumpyField(values) if values.dtype.kind not in "OV" else Field(values)
        if arrays.library_of(values) in (ArrayLibrary.LEGACY, ArrayLibrary.MX_NP):
            return _MxnetField(values) if values.ndim and arrays.on_host(values) else None
        return Field(values) if type(values) in _SEQUENCES else None

    def __len__(self) -> int:
        return len(self.values)

    def gather(self, rows: np.ndarray) -> Column:
        return Items(items_at(self.values, rows))

    def is_for_workers(self, are_forked: bool) -> bool:
        """Yes for objects, whose state has to last, and for arrays too large to send."""
        return self.holds_objects() or any(
            _is_large(leaf) and (are_forked or isinstance(leaf, np.memmap))
            for leaf in self._first_leaves()
        )

    def holds_objects(self) -> bool:
        return not all(
            leaf is None or isinstance(leaf, (np.ndarray, *_SINGLE)) or arrays.is_mxnet(leaf)
            for leaf in self._first_leaves()
        )

    def checksum(self) -> int:
        """A checksum of all values. The user's own objects count only by their identity."""
        if isinstance(self.held, np.ndarray) and self.held.dtype != object:
            return _checksum_of(self.held)
        leaves = list(_leaves(list(self.values)))
        # A list that oversamples holds the same array many times.
        distinct = dict(zip(map(id, leaves), leaves))
        sums = dict(zip(distinct, map(_checksum_of, distinct.values())))
        return hash(tuple(map(sums.__getitem__, map(id, leaves))))

    def _first_leaves(self) -> Iterable[Any]:
        return _leaves(self.values[0]) if len(self) else ()

    def watch(self, guards: Guards) -> int:
        """Guard where the rows lie. Returns the handle of an NDArray, and otherwise 0."""
        return 0

    def is_batched(self) -> bool:
        return not len(self) or isinstance(self.values[0], _SINGLE)

    def __str__(self) -> str:
        return "a list"


class _NumpyField(Field):
    _library = ArrayLibrary.NUMPY

    def gather(self, rows: np.ndarray) -> Column:
        return Rows(np.asarray(self.values), rows, self._library)

    def is_for_workers(self, are_forked: bool) -> bool:
        """Sending a large sample would copy all of it, however little of it the code reads."""
        is_shared = are_forked or isinstance(self.held, np.memmap)
        return is_shared and self.values[:1].nbytes >= samples.LARGE_BYTES

    def checksum(self) -> int:
        return _checksum_of(self.held)

    def watch(self, guards: Guards) -> int:
        guards.equal(operator.attrgetter("shape", "strides", "dtype"), self.values)
        # `resize` moves the memory. This is NumPy's `PyArray_DATA`; `.ctypes` would run Python.
        pointer = ctypes.c_void_p.from_address(id(self.values) + object.__basicsize__)
        guards.equal(getattr, pointer, "value")
        return 0

    def is_batched(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"{shape_text(self.values.shape)} {self.values.dtype}"


class _MxnetField(_NumpyField):
    def __init__(self, owner: Any) -> None:
        self.held = owner
        self._library = arrays.library_of(owner) or ArrayLibrary.LEGACY
        self._look(arrays.ready_address(owner))

    def gather(self, rows: np.ndarray) -> Column:
        # An operator queued since the last batch may still be writing, or may have moved it.
        address = arrays.ready_address(self.held)
        if address != self._address:
            self._look(address)
        return Rows(self.values, rows, self._library)

    def watch(self, guards: Guards) -> int:
        return guards.attribute(self.held, "handle").value

    def _look(self, address: int) -> None:
        values = arrays.view(self.held)
        # An item of a flat NDArray has shape (1,).
        self.values = (
            values[:, None] if values.ndim == 1 and self._library is ArrayLibrary.LEGACY else values
        )
        self._address = address


class ArraySource(Source):
    """`fields` is one `Field`, or a tuple of them for samples that are tuples."""

    def __init__(
        self, name: str, reorderings: Sequence[Sequence[Any]], fields: Field | tuple[Field, ...]
    ) -> None:
        super().__init__(name, reorderings)
        self._is_tuple = isinstance(fields, tuple)
        self._fields = fields if isinstance(fields, tuple) else (fields,)
        self._has_only_lists = all(type(field.values) in _SEQUENCES for field in self._fields)
        self.is_mxnet = isinstance(self._fields[0], _MxnetField)

    def is_for_workers(self, are_forked: bool) -> bool:
        return any(field.is_for_workers(are_forked) for field in self._fields)

    @property
    def holds_objects(self) -> bool:
        return any(field.holds_objects() for field in self._fields)

    @functools.cached_property
    def signature(self) -> Hashable:
        """Identifies the contents as they were when workers got their copy."""
        return self._contents()

    @property
    def is_current(self) -> bool:
        return not self.is_read_by_workers or self.signature == self._contents()

    def _contents(self) -> Hashable:
        return tuple((id(field.held), field.checksum()) for field in self._fields)

    def direct_fields(self) -> dict[Hashable, Field]:
        return dict(enumerate(self._fields))

    def read(self, indices: Indices, batch: Batch) -> trees.Tree:
        columns: tuple[Column, ...]
        if self._has_only_lists:  # which check the indices themselves
            columns = tuple([Items(items_at(field.values, indices)) for field in self._fields])
        elif isinstance(indices, list) and not INTEGERS.issuperset(map(type, indices)):
            items = (samples.copied(items_at(field.held, indices)) for field in self._fields)
            columns = tuple(map(Items, items))
        else:
            rows = checked_rows(indices, min([len(field.values) for field in self._fields]))
            columns = tuple([field.gather(rows) for field in self._fields])
        return columns if self._is_tuple else columns[0]

    def lines(self) -> list[ExplainRow]:
        if all(field.is_batched() for field in self._fields):
            return [ExplainRow(self.name, "batched read", ", ".join(map(str, self._fields)))]
        note = "holds a list of objects; if they have one shape, stack them into arrays"
        return [ExplainRow(self.name, PER_SAMPLE, note, is_batched=False)]


def _leaves(item: Any) -> Iterator[Any]:
    """An object of the user's own class is a leaf, even if it is a tuple or a dict."""
    return nesting.leaves(
        item, lambda part: nesting.items_of(part) if type(part) in (tuple, list, dict) else None
    )


def _is_host_array(leaf: Any) -> bool:
    return arrays.library_of(leaf) is not None and (
        not arrays.is_mxnet(leaf) or arrays.on_host(leaf)
    )


def _is_large(leaf: Any) -> bool:
    return _is_host_array(leaf) and leaf.size * np.dtype(leaf.dtype).itemsize >= samples.LARGE_BYTES


def _checksum_of(leaf: Any) -> int:
    if isinstance(leaf, _SINGLE):
        return hash(leaf if isinstance(leaf, TEXT) else repr(leaf))  # -1 and -2 have one hash
    if not _is_host_array(leaf):
        return id(leaf)
    root = values = arrays.view(leaf)
    while isinstance(root.base, np.ndarray):
        root = root.base
    if getattr(root, "mode", None) not in ("c", None):  # a file's changes reach the workers anyway
        return hash((id(leaf), values.shape))
    if values.flags.c_contiguous and values.dtype.kind in "buif":  # which needs no copy
        return hash((values.shape, values.dtype, isal_zlib.crc32(values.ravel().data)))
    flags: Any = ["external_loop", "buffered", "zerosize_ok", "refs_ok"]
    pieces: Any = np.nditer(values, flags, buffersize=_PIECE)
    total = 0
    for piece in pieces:
        total = isal_zlib.crc32(piece.tobytes(), total)
    return hash((values.shape, values.dtype, total))

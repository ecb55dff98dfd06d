"""What a trace records, and how each record is applied to a whole batch.

No arithmetic is modelled here. A pointwise operation is the user's own call, made on a batch or on
the 256 values of a table. A change of layout is the user's own call too, made once on the numbers
of the elements. So both follow the dtype rules and quirks of whichever library the sample is from.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Union

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import Kind
from batchload.kernels import pointwise
from batchload.kernels.chain import Chain
from batchload.sampling.draws import Draws
from batchload.transforms.base import Fusable

MANY_AXES = -1


def as_library_array(values: np.ndarray, kind: Kind) -> Any:
    return np.array(values) if kind is Kind.NUMPY else arrays.copy_in(values, kind)


class Pointwise(Fusable):
    """`function` on arrays of `kind`. Its constants differ along `axis`, which has `length`."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        kind: Kind,
        dtype: np.dtype,
        axis: int | None,
        length: int,
    ) -> None:
        self.dtype = dtype  # of the result
        self.function = function
        self.kind = kind
        self.axis = axis
        self._length = length

    def try_join(self, chain: Chain) -> bool:
        return self.axis != MANY_AXES and chain.tabulate(self._on_table, self.axis)

    def _join(self, chain: Chain, rng: Draws) -> None:
        self._require(self.try_join(chain), chain, "was traced for bytes")

    def _on_table(self, values: np.ndarray) -> np.ndarray:
        shape = list(values.shape)
        if self.axis is not None:
            shape[self.axis + 1] = self._length
        table = as_library_array(np.broadcast_to(values, shape), self.kind)
        return np.array(arrays.view(self.function(table)))


class Rearrangement(Fusable):
    """Element i of the result is element `places[i]` of a sample of shape `before`."""

    def __init__(self, before: tuple[int, ...], places: np.ndarray) -> None:
        self._before = before
        self._places = np.array(places, np.uint32, order="C")
        in_order = np.arange(np.prod(before, dtype=int)).reshape(before)
        flat = self._places.ravel()
        self._keeps_order = np.array_equal(flat, in_order.ravel())
        self._splits = len(before) == 3 and np.array_equal(
            flat, in_order.transpose(2, 0, 1).ravel()
        )

    def then(self, other: Rearrangement) -> Rearrangement:
        return Rearrangement(self._before, self._places.ravel()[other._places])

    def _join(self, chain: Chain, rng: Draws) -> None:
        shape = self._places.shape
        if not (self._keeps_order or (self._splits and chain.tabulate_split())):
            chain.move(pointwise.rearrange, shape=shape, constants=self._places)
        elif chain.shape != shape:
            chain.reshape(shape)
        chain.layout = None


class Transformation(NamedTuple):
    """A built-in transform, and the place that keys its draws."""

    transform: Fusable
    place: int


Operation = Union[Pointwise, Rearrangement, Transformation]


def appended(operations: tuple[Operation, ...], new: Operation) -> tuple[Operation, ...]:
    """Layout changes go before uniform arithmetic and merge, so that bytes are what gets moved."""
    if isinstance(new, Rearrangement) and operations:
        *earlier, last = operations
        if isinstance(last, Rearrangement):
            return (*earlier, last.then(new))
        if isinstance(last, Pointwise) and last.axis is None:
            return (*appended(tuple(earlier), new), last)
    return (*operations, new)

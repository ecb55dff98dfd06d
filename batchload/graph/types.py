"""All that a graph knows about a field of a sample."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np

from batchload.bridge.arrays import ArrayLibrary
from batchload.graph.params import Param

_TRIAL_SIZE = 4096


class Layout(enum.Enum):
    HWC = "height × width × channels"
    CHW = "channels × height × width"

    __hash__ = object.__hash__  # Enum's own is Python code, and types are hashed for every call


class Role(enum.Enum):
    """What a field is to the transforms that are attached to it."""

    PLAIN = enum.auto()
    IMAGE = enum.auto()
    MASK = enum.auto()
    LABEL = enum.auto()
    BOXES = enum.auto()
    KEYPOINTS = enum.auto()
    BOX_LABELS = enum.auto()
    INSTANCES = enum.auto()

    __hash__ = object.__hash__


class ArrayType(NamedTuple):
    """A size that differs between samples is None in a batch's type, and a `Param` in a graph."""

    library: ArrayLibrary
    shape: tuple[Any, ...]
    dtype: np.dtype
    scalar_type: type | None = None  # for a number that is no array
    layout: Layout | None = None  # once a transform has settled it
    role: Role = Role.PLAIN
    is_exact: bool = True  # false where the samples have to be converted to be of this type

    @property
    def is_ragged(self) -> bool:
        return not all(isinstance(size, int) for size in self.shape)

    @property
    def likely_layout(self) -> Layout:
        """The layout that is settled, or else the one that the shape suggests."""
        if self.layout is not None:
            return self.layout
        return Layout.CHW if self.may_start_with((1, 3)) and self.ends_wide else Layout.HWC

    @property
    def layout_in_doubt(self) -> bool:
        """Whether the shape fits no ordinary image, and nothing has settled the layout."""
        is_ordinary = len(self.shape) != 3 or not self.ends_wide or self.may_start_with((1, 3))
        return self.layout is None and not is_ordinary

    def looks_like(self, layout: Layout) -> bool:
        """Whether that layout's axis of channels stands out from the other two, and only that."""
        first, last = _stands_out(*self.shape), _stands_out(*self.shape[::-1])
        return first != last and first == (layout is Layout.CHW)

    def may_start_with(self, channels: tuple[int, ...]) -> bool:
        return len(self.shape) == 3 and isinstance(self.shape[0], int) and self.shape[0] in channels

    @property
    def ends_wide(self) -> bool:
        """Whether the last axis is too long to be the channels of an ordinary image."""
        return not isinstance(self.shape[-1], int) or self.shape[-1] > 4

    @property
    def size(self) -> tuple[Any, ...]:
        """An image's height and width."""
        return self.shape[1:] if self.likely_layout is Layout.CHW else self.shape[:2]

    @property
    def channels(self) -> Any:
        if self.likely_layout is Layout.CHW:
            return self.shape[0]
        return self.shape[2] if len(self.shape) == 3 else 1

    def resized(self, height: Any, width: Any) -> ArrayType:
        return self._replace(shape=(height, width, *self.shape[2:]))

    def with_size(self, height: Any, width: Any) -> ArrayType:
        """Like `resized`, in either layout."""
        if self.likely_layout is Layout.CHW:
            return self._replace(shape=(self.shape[0], height, width))
        return self.resized(height, width)

    def of_any_size(self) -> ArrayType:
        return self._replace(shape=self.with_size(None, None).shape[: len(self.shape)])

    def covers(self, other: ArrayType) -> bool:
        """Whether a graph for batches of this type is right for those of the other."""
        return (
            len(self.shape) == len(other.shape)
            and self == other._replace(shape=self.shape)
            and all(size in (None, its) for size, its in zip(self.shape, other.shape))
            and self.likely_layout is other.likely_layout
        )

    def with_params(self) -> ArrayType:
        sizes = (Param(np.array([_TRIAL_SIZE])) if size is None else size for size in self.shape)
        return self._replace(shape=tuple(sizes))

    def without_params(self) -> ArrayType:
        return self._replace(shape=fixed_sizes(self.shape))


def _stands_out(size: Any, *others: Any) -> bool:
    """Whether it looks like channels: fixed, and at most half the others or beside a square."""
    fixed = [other for other in others if isinstance(other, int)]
    is_square = len(fixed) == 2 and fixed[0] == fixed[1]
    return isinstance(size, int) and (
        all(2 * size <= other for other in fixed) or (is_square and size != fixed[0])
    )


def fixed_sizes(shape: tuple[Any, ...]) -> tuple[int | None, ...]:
    return tuple(None if getattr(size, "ndim", 0) else int(size) for size in shape)

"""Sizes that may differ between samples, and samples as kernels read them."""

from __future__ import annotations

from typing import Callable, NamedTuple, Tuple, Union

import numpy as np

# A size is one number for the batch, or an array with a number for each sample.
Size = Union[int, np.ndarray]
Shape = Tuple[Size, ...]


class Run(NamedTuple):
    """The samples from number `start` on. `decode` fills their memory; the next run reuses it."""

    start: int
    rows: np.ndarray
    decode: Callable[[], None] | None


class Pixels(NamedTuple):
    """Samples as kernels read them: sample i is C-contiguous at `base + rows[i] * stride`."""

    base: int
    stride: int
    rows: np.ndarray
    shape: Shape
    dtype: np.dtype
    owner: object  # keeps the memory alive
    # For samples that are decoded on demand. It takes a row for each: the top, bottom, left and
    # right of what is read.
    load: Callable[[np.ndarray], list[Run]] | None = None

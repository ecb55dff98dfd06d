"""The kernel for slices and transposes of any rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.kernels.compiler import Kernel, elements
from batchload.kernels.intrinsics import copy_span, view


def plan(shape: tuple[int, ...], offset: int, strides: tuple[int, ...]) -> np.ndarray:
    """The constants of `copy_view`: the rank and the offset, then each axis's size and stride."""
    axes = [[1, 0], [1, 1]]
    for size, stride in zip(shape, strides):
        if size > 1 and (axes[-1][0] == 1 or axes[-1][1] == size * stride):  # they adjoin
            axes[-1] = [axes[-1][0] * size, stride]
        elif size > 1:
            axes.append([size, stride])
    return np.array([[len(axes), offset], *axes], np.int64)


@Kernel
def copy_view(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    before, after = view(source, elements(args, 0)), view(target, elements(args, 3))
    rank = view(constants, 1, np.int64)[0]
    axes = view(constants, (rank + 1, 2), np.int64)
    width, step, height, down = axes[rank, 0], axes[rank, 1], axes[rank - 1, 0], axes[rank - 1, 1]
    for plane in range(len(after) // (height * width)):
        start, rest = axes[0, 1], plane
        for axis in range(rank - 2, 0, -1):
            start += rest % axes[axis, 0] * axes[axis, 1]
            rest //= axes[axis, 0]
        for y in range(height):
            to, row = (plane * height + y) * width, start + y * down
            if step == 1:
                copy_span(after, to, before, row, width)
            else:
                for x in range(width):
                    after[np.uintp(to + x)] = before[np.uintp(row + x * step)]

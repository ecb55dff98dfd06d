"""Mix the channels of colour images by a matrix, into float32.

Own args of each kernel: a 3×4 matrix by rows. A row has a channel's three weights and its offset.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.kernels.compiler import Kernel, elements, helper, sizes
from batchload.kernels.intrinsics import view

_f = np.float32


@helper
def _matrix_row(args: Any, channel: int) -> Any:
    at = 6 + 4 * channel
    return _f(args[at]), _f(args[at + 1]), _f(args[at + 2]), _f(args[at + 3])


@helper
def _mixed(matrix: Any, image: Any, pixel: Any) -> Any:
    red, green, blue = _f(image[3 * pixel]), _f(image[3 * pixel + 1]), _f(image[3 * pixel + 2])
    first, second, third = matrix
    return (
        first[0] * red + first[1] * green + first[2] * blue + first[3],
        second[0] * red + second[1] * green + second[2] * blue + second[3],
        third[0] * red + third[1] * green + third[2] * blue + third[3],
    )


@Kernel
def mix(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """From HWC to HWC."""
    count = elements(args, 0)
    before, after = view(source, count), view(target, count)
    matrix = _matrix_row(args, 0), _matrix_row(args, 1), _matrix_row(args, 2)
    for at in range(count // 3):
        after[3 * at], after[3 * at + 1], after[3 * at + 2] = _mixed(matrix, before, at)


@Kernel
def mix_to_planes(source: Any, target: Any, args: Any, constants: Any, work: Any) -> None:
    """From HWC to CHW. After the matrix: whether to flip left and right."""
    height, width, _ = sizes(args, 0)
    before, after = view(source, (height, 3 * width)), view(target, (3, height, width))
    matrix, flips = (_matrix_row(args, 0), _matrix_row(args, 1), _matrix_row(args, 2)), args[18]
    for y in range(height):
        line, red, green, blue = before[y], after[0, y], after[1, y], after[2, y]
        if flips:  # a loop for each direction, so that both become vector code
            for x in range(width):
                to = np.uintp(width - 1 - x)
                red[to], green[to], blue[to] = _mixed(matrix, line, x)
        else:
            for x in range(width):
                red[x], green[x], blue[x] = _mixed(matrix, line, x)

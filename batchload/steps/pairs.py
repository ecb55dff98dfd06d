"""Images of one sample whose sizes differ by whole factors, as in super-resolution.

A transform counts in the pixels of the smallest. The rules for `Role.IMAGE` scale its operations
up for the others, so that all show the same part of the scene.
"""

from __future__ import annotations

import functools
from typing import Any, Sequence

import numpy as np

from batchload.common.errors import InputError, shape_text
from batchload.graph.operations import Check
from batchload.graph.params import Number, Param, compute, examples
from batchload.graph.types import ArrayType


def may_differ(images: Sequence[ArrayType]) -> bool:
    (height, width), *others = (image.size for image in images)
    return any(((height == size[0]) & (width == size[1])) is not True for size in others)


def smallest_size(images: Sequence[ArrayType]) -> tuple[Number, ...]:
    sides = zip(*(image.size for image in images))
    return tuple(functools.reduce(lambda a, b: compute(_smaller, a, b), side) for side in sides)


def factor_of(
    size: tuple[Number, ...], smallest: tuple[Number, ...], owner: str
) -> tuple[Number, Check]:
    """How many times as large an image is, and the check that this is a whole number."""
    sides = size[0], smallest[0]
    factor: Any
    if any(isinstance(side, Param) for side in sides):
        factor = Param(np.array([_factor(*examples(sides))]), _factor, sides)
    else:
        factor = _factor(*sides)
    holds = (size[0] == factor * smallest[0]) & (size[1] == factor * smallest[1])
    complaint = (
        f"has an image of {{}} that is no whole multiple of {{}}, so {owner} would not show the "
        "same part of all its fields=; Resize them to one size first"
    ).format
    if holds is False:
        raise InputError(f"a sample {complaint(shape_text(size), shape_text(smallest))}")
    return factor, Check(holds, (size, smallest), complaint)


def _smaller(first: Any, second: Any) -> Any:
    return np.minimum(first, second) if np.ndim(first) or np.ndim(second) else min(first, second)


def _factor(side: Any, smallest: Any) -> Any:
    """A plain number where all samples agree, so that a crop still gives them one size."""
    factors = np.ravel(side // np.maximum(smallest, 1))
    return factors if np.ptp(factors) else int(factors[0])

"""Tell a list of samples from a list of fields, which is how Gluon delivers a tuple."""

from __future__ import annotations

from typing import Any, Iterable, List

import numpy as np

from batchload.bridge import arrays
from batchload.common.stored import stored


@stored
class SampleList(List[Any]):
    """One field of a batch, with an entry for each sample."""

    __slots__ = ()


def holds_arrays(values: Iterable[Any]) -> bool:
    """At any depth. Gluon's list of fields does, and a list of samples such as words does not."""
    return any(
        isinstance(value, (np.ndarray, SampleList))
        or arrays.is_mxnet(value)
        or (isinstance(value, (list, tuple)) and holds_arrays(value))
        or (isinstance(value, dict) and holds_arrays(value.values()))
        for value in values
    )

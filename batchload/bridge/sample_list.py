"""Tell a list of samples from a list of fields, which is how Gluon delivers a tuple."""

from __future__ import annotations

from typing import Any, Iterable, List

import numpy as np

from batchload.bridge import arrays
from batchload.common import nesting
from batchload.common.stored import stored


@stored
class SampleList(List[Any]):
    """One field of a batch, with an entry for each sample."""

    __slots__ = ()


def holds_arrays(values: list[Any]) -> bool:
    """At any depth. Gluon's list of fields does, and a list of samples such as words does not."""
    return any(
        isinstance(leaf, (np.ndarray, SampleList)) or arrays.is_mxnet(leaf)
        for value in values
        for leaf in nesting.leaves(value, _outside_sample_lists)
    )


def batch_fields(batch: Any) -> Iterable[Any] | None:
    """The fields of a delivered batch, or None if it is a single field. For `common.nesting`."""
    return (
        None
        if isinstance(batch, list) and not holds_arrays(batch)
        else _outside_sample_lists(batch)
    )


def _outside_sample_lists(value: Any) -> Iterable[Any] | None:
    return None if isinstance(value, SampleList) else nesting.items_of(value)

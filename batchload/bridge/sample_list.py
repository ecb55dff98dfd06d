"""Tell a list of samples from a list of fields, which is how Gluon delivers a tuple."""

from __future__ import annotations

from typing import Any, List


class SampleList(List[Any]):
    """One field of a batch, with an entry for each sample."""

    __slots__ = ()

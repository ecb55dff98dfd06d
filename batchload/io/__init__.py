"""Faster replacements for the iterators in ``mx.io``."""

from batchload.io.record_iter import ImageRecordIter

__all__ = ["ImageRecordIter"]

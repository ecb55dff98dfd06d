"""Copy delivered batches to pinned memory and to devices. The copies are queued, not awaited."""

from __future__ import annotations

import itertools
from typing import Any, Callable

from batchload.bridge import arrays


def is_context(value: object) -> bool:
    import mxnet as mx

    return isinstance(value, mx.Context)


def pinned(batch: Any, device_id: int) -> Any:
    import mxnet as mx

    return _each_field(batch, lambda field: _moved(field, mx.cpu_pinned(device_id)))


def placed(batch: Any, ctx: Any) -> Any:
    """The batch on one context, or each field as a list of slices for a list of contexts."""
    if is_context(ctx):
        return _each_field(batch, lambda field: _moved(field, ctx))
    return _each_field(batch, lambda field: _split(field, ctx))


def _split(field: Any, contexts: list[Any]) -> Any:
    if not (isinstance(field, list) or getattr(field, "ndim", 0)):
        return field
    size, extra = divmod(len(field), len(contexts))
    ends = [0, *itertools.accumulate(size + (at < extra) for at in range(len(contexts)))]
    # A batch with fewer samples than contexts leaves the last contexts out.
    return [
        _moved(field[start:end], ctx)
        for start, end, ctx in zip(ends, ends[1:], contexts)
        if end > start
    ]


def _moved(field: Any, context: Any) -> Any:
    return arrays.moved(field, context) if arrays.is_mxnet(field) else field


def _each_field(batch: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(batch, dict):
        return {key: _each_field(field, change) for key, field in batch.items()}
    if isinstance(batch, tuple) or (isinstance(batch, list) and _holds_array(batch)):
        fields = [_each_field(field, change) for field in batch]
        return tuple(fields) if isinstance(batch, tuple) else fields
    return change(batch)


def _holds_array(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)):
        return any(map(_holds_array, value.values() if isinstance(value, dict) else value))
    return arrays.is_mxnet(value)

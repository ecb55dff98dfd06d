"""Copy delivered batches to pinned memory and to devices. The copies are queued, not awaited."""

from __future__ import annotations

import itertools
from typing import Any, Callable

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.sample_list import batch_fields, holds_arrays
from batchload.common import nesting


def pinned(batch: Any, device_id: int) -> Any:
    import mxnet as mx

    return _each_field(batch, lambda field: _moved(field, mx.cpu_pinned(device_id)))


def placed(batch: Any, ctx: Any) -> Any:
    """The batch on one context, or each field as a list of slices for a list of contexts."""
    if not isinstance(ctx, list):
        return _each_field(batch, lambda field: _moved(_as_mxnet(field), ctx))
    return _each_field(batch, lambda field: _split(_as_mxnet(field), ctx))


def _split(field: Any, contexts: list[Any]) -> Any:
    if not (isinstance(field, list) or getattr(field, "shape", ()) != ()):
        return field
    size, extra = divmod(len(field), len(contexts))
    ends = [0, *itertools.accumulate(size + (at < extra) for at in range(len(contexts)))]
    # A batch with fewer samples than contexts leaves the last contexts out.
    return [
        _moved(_sliced(field, start, end), ctx)
        for start, end, ctx in zip(ends, ends[1:], contexts)
        if end > start
    ]


def _sliced(field: Any, start: int, end: int) -> Any:
    if getattr(field, "stype", None) == "row_sparse":  # which MXNet cannot slice
        return field.tostype("default")[start:end].tostype("row_sparse")
    return field[start:end]


def _as_mxnet(field: Any) -> Any:
    if isinstance(field, np.ndarray) and field.ndim and arrays.supports(field.dtype):
        return arrays.copy_in(field, arrays.current_library())
    return field


def _moved(field: Any, context: Any) -> Any:
    if isinstance(field, list) and holds_arrays(field):  # arrays in a list of samples
        return [_each_field(sample, lambda part: _moved(part, context)) for sample in field]
    return arrays.moved(field, context) if arrays.is_mxnet(field) else field


def _each_field(batch: Any, change: Callable[[Any], Any]) -> Any:
    return nesting.map_leaves(batch, change, batch_fields, nesting.in_same_class)


def default_context() -> Any:
    """The context of the `with` block that this thread is in, or None for cpu(0)."""
    import mxnet as mx

    context = mx.context.current_context()
    return None if context == mx.cpu(0) else context

"""Lazy arrays on their way into and out of the user's code."""

from __future__ import annotations

import functools
from typing import Any

from batchload.bridge import arrays
from batchload.bridge.interception import ARRAY_CLASSES
from batchload.capture.deferred import lazy
from batchload.capture.deferred.columns import Fields, LazyColumn
from batchload.capture.deferred.session import Session, current
from batchload.capture.rules.images import DTYPES
from batchload.steps import trees
from batchload.steps.columns import Items
from batchload.steps.samples import LARGE_BYTES


class LazyFields(Fields):
    def __init__(self, session: Session) -> None:
        self._session = session
        self.expr_of = lazy.expr_of
        if current.recording:
            self.make_lazy = functools.partial(_sample, session)

    def size(self, value: Any) -> int:
        expr = lazy.expr_of(value) if type(value) in ARRAY_CLASSES else None
        return lazy.own_bytes(expr.source) if expr and not expr.operations else super().size(value)

    def recorded(self, tree: trees.Tree) -> trees.Tree:
        """With a `LazyColumn` for each field of like NDArrays, if any of those is lazy."""
        if not self._session.handles:
            return tree
        fields = trees.opened(tree)
        if not isinstance(fields, Items):
            return trees.map_columns(fields, self.recorded)
        values = fields.values
        cls, *others = set(map(type, values))
        exprs: Any = list(map(lazy.expr_of, values)) if cls in ARRAY_CLASSES and not others else ()
        if not any(exprs):
            return tree
        for row in [row for row, expr in enumerate(exprs) if expr is None]:
            if not (arrays.on_host(values[row]) and values[row].size and values[row].ndim):
                return tree
            exprs[row] = lazy.expr_for(arrays.view(values[row].as_nd_ndarray()))
        is_alike = len({(len(expr.type.shape), expr.type.dtype) for expr in exprs}) == 1
        return LazyColumn(exprs, arrays.library_for(cls)) if is_alike else tree


def _sample(session: Session, source: Any, library: arrays.ArrayLibrary) -> Any:
    if source.dtype not in DTYPES or not source.shape or 0 in source.shape:
        return arrays.copy_in(source, library)
    session.lazy_samples += 1
    is_view = getattr(source, "base", None) is not None  # and no photo that was just read
    if is_view and source.nbytes >= LARGE_BYTES:
        session.viewed_dtypes.add(source.dtype)
    return lazy.start(session, source, arrays.class_for(library))

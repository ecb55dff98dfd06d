"""The operations that no program can hold, each as a pass over the whole batch."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import shape_text
from batchload.fusion import rules
from batchload.graph import coordinates
from batchload.graph import operations as op
from batchload.graph.coordinates import PADDING
from batchload.graph.types import Role
from batchload.steps import objects
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows
from batchload.steps.inputs import column_of
from batchload.steps.kernel_pass import GraphRun, run_program
from batchload.steps.user_code import call_on_batch

# Larger samples are computed one by one, which stays in the cache and spares MXNet a broadcast.
_LARGE_ELEMENTS = 1 << 16


def by_library(operation: op.Pointwise, column: Column, *_: object) -> Column:
    """Arithmetic that no table can hold, done by NumPy or MXNet."""
    function, library = operation.function, operation.library
    is_large = isinstance(column, (Rows, Delivered)) and _has_large_rows(column)
    if isinstance(column, (Rows, Delivered)) and not is_large:
        values = column.stacked() if library is ArrayLibrary.NUMPY else column.deliver(library)
    else:
        samples = column.unstacked()
        if samples[0].size >= _LARGE_ELEMENTS or len({sample.shape for sample in samples}) > 1:
            return _one_by_one(operation, column, samples)
        values = arrays.copy_as(np.asarray(samples), library)
    result = function(values)
    return Delivered(result) if arrays.is_mxnet(result) else Rows(result, None, ArrayLibrary.NUMPY)


def _one_by_one(operation: op.Pointwise, column: Column, samples: list[Any]) -> Column:
    library = operation.library
    if library is not ArrayLibrary.NUMPY:
        if isinstance(column, Rows) and column.indices is not None:
            samples = arrays.shared_rows(column.array, column.indices.tolist(), library)
        else:
            samples = [arrays.copy_in(sample, library) for sample in samples]
    # A result that is its own input may be the dataset's memory.
    pairs = zip(samples, map(operation.function, samples))
    results = [result.copy() if result is given else result for given, result in pairs]
    if len(results) == 1 and arrays.library_of(results[0]) is ArrayLibrary.LEGACY:
        return Delivered(results[0].reshape((1, *results[0].shape)))  # which copies nothing
    return Items(list(map(arrays.view, results)), operation.after.library)


def _has_large_rows(column: Rows | Delivered) -> bool:
    whole = column.array if isinstance(column, Rows) else column.value
    return math.prod(getattr(whole, "shape", ())[1:]) >= _LARGE_ELEMENTS


def _on_numbers(operation: op.OnNumbers, column: Column, run: GraphRun, _: ArrayLibrary) -> Column:
    return Rows(operation.function(column.stacked()), None, ArrayLibrary.NUMPY)


def _mix(mix: op.Mix, column: Column, run: GraphRun, library: ArrayLibrary) -> Column:
    images = _in_one_array(column)
    pixels, kernel = images.pixels(), run.of(mix.kernel)
    partners = pixels.rows[run.of(mix.partners)]
    kernel = kernel._replace(args=(*kernel.args, partners), constants=images.array)
    return run_program(rules.program_for([kernel], pixels), pixels, library)


def _in_one_array(column: Column) -> Rows:
    """Rows of an array that a kernel can index. The dataset's own array is not gathered first."""
    if isinstance(column, Rows):
        flags = column.array.flags
        if flags.c_contiguous and flags.aligned and column.array.dtype.isnative:
            return column
    values = column.stacked()
    return Rows(
        np.require(values, values.dtype.newbyteorder("="), ["C", "A"]), None, column.library
    )


def _mix_labels(
    labels: op.MixLabels, column: Column, run: GraphRun, library: ArrayLibrary
) -> Column:
    mix = labels.mix
    weights, own = mix.as_weights(column.stacked()), run.of(mix.shares).astype(np.float32)[:, None]
    return Rows(weights * own + weights.take(run.of(mix.partners), 0) * (1 - own), None, library)


def _annotate(operation: op.Annotate, column: Column, run: GraphRun, _: ArrayLibrary) -> Column:
    rows, boxes = run.of(operation.rows), operation.boxes
    if operation.role is Role.BOXES:
        objects.require_no_unnamed_rows(operation, run)
        values = coordinates.in_order(rows[..., :-1], objects.kept_rows(operation, run))
        return Rows(values.astype(np.float32), None, arrays.current_library())
    if boxes is not None and rows.ndim == 4:
        objects.require_row_for_each(operation.role, column, boxes, run)
        rows = coordinates.in_order(rows, _rows_left(boxes, run))
    return Rows(coordinates.finished_points(rows), None, arrays.current_library())


def _follow_boxes(follow: op.FollowBoxes, column: Column, run: GraphRun, _: ArrayLibrary) -> Column:
    if follow.boxes is None:
        counts = objects.row_counts(column)
        order = coordinates.rows_first(np.arange(counts.max()) < counts[:, None])
        return follow.read(column, order, run, follow)
    result = follow.read(column, _rows_left(follow.boxes, run), run, follow)
    objects.require_row_for_each(follow.role, column, follow.boxes, run)
    return result


def _rows_left(boxes: op.Annotate, run: GraphRun) -> np.ndarray:
    """As `objects.kept_rows`, with -1 also for the boxes that the user's `apply_boxes` drops."""
    order = objects.kept_rows(boxes, run)
    if boxes.users_rule is not None:
        column = _annotate(boxes, Items([]), run, ArrayLibrary.NUMPY)
        moved = _call_user(boxes.users_rule, column, run, ArrayLibrary.NUMPY).stacked()
        order[(moved[..., :4] == PADDING).all(axis=-1)] = PADDING
    return order


def _call_user(call: op.CallUser, column: Column, run: GraphRun, library: ArrayLibrary) -> Column:
    """Samples of different sizes go as one batch for each size. They keep their draws."""
    if not run.users_draws:
        groups = _rows_by_shape(column_of(run.fields[call.lead], call.lead, call.name))
        for shape, rows in groups.items():
            part = _part(run.batch, rows)
            params = call_on_batch(call.draw, part, part.draws(call.stream), shape)
            run.users_draws.append((rows, params))
    results: list[Any] = [None] * len(run.batch)
    for rows, params in run.users_draws:
        is_whole = len(rows) == len(results)
        values = (column if is_whole else column.select(rows)).stacked().view()
        values.flags.writeable = False
        result = call_on_batch(call.apply, _part(run.batch, rows), values, params)
        if arrays.library_of(result) is None or result.shape[:1] != (len(rows),):
            what = shape_text(result.shape) if hasattr(result, "shape") else type(result).__name__
            raise ValueError(
                f"{call.name} returned {what} for {len(rows)} samples; it must return an array "
                "with a row for each"
            )
        # Copied, since it may be a view of the input or a buffer that is filled again.
        result = arrays.view(result)
        if is_whole and library is not ArrayLibrary.NUMPY and arrays.supports(result.dtype):
            return Delivered(arrays.copy_in(result, library))
        if is_whole:
            return Rows(result.copy(), None, ArrayLibrary.NUMPY)
        for row, value in zip(rows, result.copy()):
            results[row] = value
    return Items(results, library)


def _part(batch: Batch, rows: list[int]) -> Batch:
    return batch if len(rows) == len(batch) else Batch(batch.task.select(rows))


def _rows_by_shape(column: Column) -> dict[tuple[int, ...], list[int]]:
    if not isinstance(column, Items):
        values = column.array if isinstance(column, Rows) else column.stacked()
        return {values.shape[1:]: list(range(len(column)))}
    groups: dict[tuple[int, ...], list[int]] = {}
    for row, value in enumerate(column.unstacked()):
        groups.setdefault(value.shape, []).append(row)
    return groups


PASSES: dict[type, Callable[[Any, Column, GraphRun, ArrayLibrary], Column]] = {
    op.Pointwise: by_library,
    op.OnNumbers: _on_numbers,
    op.Mix: _mix,
    op.MixLabels: _mix_labels,
    op.CallUser: _call_user,
    op.Annotate: _annotate,
    op.FollowBoxes: _follow_boxes,
}

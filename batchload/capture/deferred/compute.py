"""Compute the expressions of one field: a program for each group of samples that are alike."""

from __future__ import annotations

import collections
import math
import operator
from typing import Any, Hashable, Iterable, Iterator, NamedTuple, Sequence, cast

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.deferred.columns import LazyColumn
from batchload.capture.deferred.evaluate import evaluate
from batchload.fusion import rules
from batchload.graph import operations as op
from batchload.graph.expr import Expr
from batchload.graph.types import ArrayType
from batchload.sources.photo_column import Photos
from batchload.sources.photo_reader import PhotoReader
from batchload.steps.batch_passes import by_library
from batchload.steps.columns import Column, Delivered, Items, common_shape
from batchload.steps.kernel_pass import run_program

_LEGACY = ArrayLibrary.LEGACY
_FEWEST_ELEMENTS = 8192  # in a group of samples; with fewer, NumPy is faster than kernels
_MOST_BETWEEN_PASSES = 1 << 22  # elements

# The fields of each operation in which the samples of one program may differ.
VARYING: dict[type, tuple[str, ...]] = {
    op.Crop: ("top", "left", "height", "width"),
    op.CropAroundBoxes: ("top", "left", "height", "width"),
    op.Pad: ("sides",),
    op.Flip: ("where",),
    op.Resize: ("height", "width", "interpolation"),
    op.PillowResize: ("height", "width"),
    op.QuarterTurns: ("turns",),
    op.Rotate: ("degrees",),
    op.Affine: ("matrix",),
    op.Perspective: ("matrix",),
    op.Scale: ("factors", "offsets", "divisors"),
    op.Colour: ("amounts",),
    op.RunKernel: ("args", "work_bytes"),
    op.FillBox: ("args",),
    op.OneOf: ("choice", "amount"),
    **dict.fromkeys((op.Transpose, op.Reshape, op.View, op.Gather, op.Remake), ()),
    **dict.fromkeys((op.Cast, op.ToTensor, op.Normalize, op.Pointwise), ()),
}
_NEED_ONE_SHAPE = (op.Transpose, op.Reshape, op.View, op.Gather)


class _Group(NamedTuple):
    """Rows of a batch and their operations, which hold an array wherever the rows differ."""

    rows: list[int]
    given: ArrayType
    operations: list[op.Operation]


def computed(column: LazyColumn, reader: PhotoReader, kernels_follow: bool) -> Column:
    """With `kernels_follow`, samples without operations are left for those to read or decode."""
    exprs, library = column.exprs, column.library
    sources = [reader.cached(expr.source) for expr in exprs]
    if kernels_follow and not any(expr.operations for expr in exprs):
        return _column(sources, reader, library)
    shapes, first = [expr.type.shape for expr in exprs], exprs[0].type
    target: Any = [None] * len(exprs)
    result: Column = Items(target, library)
    if shapes.count(first.shape) == len(shapes):
        array, target = arrays.empty((len(exprs), *first.shape), first.dtype, library)
        result = Delivered(array)
    for rows in _alike(exprs):
        size = len(rows) * max(math.prod(sources[rows[0]].shape), math.prod(shapes[rows[0]]))
        is_decoded = all(type(sources[row]) is np.ndarray for row in rows)
        if is_decoded and (size < _FEWEST_ELEMENTS or not exprs[rows[0]].operations):
            for row in rows:
                target[row] = evaluate(Expr(sources[row], exprs[row].operations))
            continue
        for group in _groups(rows, exprs):
            _run(group, _column([sources[row] for row in group.rows], reader), target)
    return result


def _column(sources: list[Any], reader: PhotoReader, library: Any = None) -> Column:
    is_decoded = set(map(type, sources)) == {np.ndarray}
    return Items(sources, library) if is_decoded else Photos.of(sources, reader)


def _alike(exprs: list[Expr]) -> Iterable[list[int]]:
    """The rows whose operations are of the same classes, and whose sources one program can read.

    Samples that differ only by one flip get a no-op flip, so that random flips split no batch.
    """
    kinds = _split(range(len(exprs)), map(_kind, exprs))
    for (source, classes), rows in list(kinds.items()):
        flips = [at for at, cls in enumerate(classes) if cls is op.Flip]
        for at in flips if (source, classes) in kinds else ():
            idle = cast(op.Flip, exprs[rows[0]].operations[at])._replace(where=False)
            for row in kinds.pop((source, classes[:at] + classes[at + 1 :]), ()):
                own = exprs[row].operations
                exprs[row] = Expr(exprs[row].source, (*own[:at], idle, *own[at:]), exprs[row].type)
                rows.append(row)
    return kinds.values()


def _kind(expr: Expr) -> tuple[Hashable, tuple[type, ...]]:
    """Only the sources of images may differ in size within one program."""
    shape = expr.source.shape
    fixed = shape[2:] if 1 < len(shape) < 4 else shape
    return (expr.source.dtype, len(shape), fixed), tuple(map(type, expr.operations))


def _split(rows: Sequence[int], keys: Iterable[Hashable]) -> dict[Any, list[int]]:
    parts: dict[Any, list[int]] = collections.defaultdict(list)
    for row, key in zip(rows, keys):
        parts[key].append(row)
    return parts


def _groups(rows: list[int], exprs: list[Expr]) -> Iterator[_Group]:
    """For rows that are `_alike`. They are split wherever an operation cannot serve them all."""
    sources = [exprs[row].source for row in rows]
    given = ArrayType(_LEGACY, common_shape([each.shape for each in sources]), sources[0].dtype)
    operations, now = [], given
    for column in zip(*[exprs[row].operations for row in rows]):
        first = column[0]
        is_same = all(map(operator.is_, column, column[1:]))
        keys: list[Any] = [None] * len(rows) if is_same else _fixed_fields(column)
        if type(first) in _NEED_ONE_SHAPE and now.is_ragged:
            keys = list(
                zip(keys, *(np.broadcast_to(size, len(rows)).tolist() for size in now.shape))
            )
        if keys.count(keys[0]) < len(keys):
            for part in _split(rows, keys).values():
                yield from _groups(part, exprs)
            return
        if not is_same and (names := VARYING[type(first)]):
            fields = {
                name: _stacked(list(map(operator.attrgetter(name), column))) for name in names
            }
            first = first._replace(**fields)
        operations.append(first)
        now = first.result(now)
    # Arithmetic that no table holds is a pass of its own, which keeps its input for all its rows.
    is_probed = op.Pointwise in map(type, operations)
    most = max(_MOST_BETWEEN_PASSES // int(np.max(math.prod(given.shape))), 1) if is_probed else 0
    if 0 < most < len(rows) and len(rules.grouped(operations, given)) > 1:
        for start in range(0, len(rows), most):
            yield from _groups(rows[start : start + most], exprs)
    else:
        yield _Group(rows, given, operations)


def _fixed_fields(column: Sequence[Any]) -> list[Hashable]:
    """For each operation, all of it that has to be equal within a program."""
    if not isinstance(column[0], tuple):
        return list(column)
    varying = VARYING[type(column[0])]
    fields = [
        map(len if name in varying else _comparable, values)
        for name, values in zip(column[0]._fields, zip(*column))  # type: ignore[attr-defined]
        if name not in varying or type(values[0]) is tuple
    ]
    return list(zip(*fields)) or [None] * len(column)


def _comparable(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_comparable, value))
    return (value.shape, value.tobytes()) if type(value) is np.ndarray else value


def _stacked(values: Sequence[Any]) -> Any:
    """One number if all are equal, and otherwise an array. Tuples go part by part."""
    if type(values[0]) is tuple:
        return tuple(map(_stacked, zip(*values)))
    return values[0] if values.count(values[0]) == len(values) else np.array(values)


def _run(group: _Group, column: Column, target: Any) -> None:
    """Fill the group's rows of an array, or of a list where the samples differ in shape."""
    passes = rules.grouped(group.operations, group.given)
    last = passes.pop() if passes and isinstance(passes[-1], list) else []
    for each in passes:
        if isinstance(each, list):
            pixels = column.pixels()
            column = run_program(rules.program_for(each, pixels), pixels, _LEGACY)
        else:
            column = by_library(each, column)  # type: ignore[arg-type]
    pixels = column.pixels()
    program = rules.program_for(last, pixels)  # type: ignore[arg-type]
    if type(target) is list:
        for row, values in zip(group.rows, program.run_ragged(pixels)):
            target[row] = values
        return
    # Kernels trust their arguments, so a wrong rule must not get as far as them.
    assert program.dtype == target.dtype and len(program.shape) == target.ndim - 1
    for made, own in zip(program.shape, target.shape[1:]):
        assert (made == own).all() if type(made) is np.ndarray else made == own
    program.scatter(pixels, target.ctypes.data, group.rows)

"""From operations to kernel calls: a rule for each, which adds it to a chain."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, Iterable, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.common.errors import InputError, RowProblem, shape_text
from batchload.common.shapes import Pixels
from batchload.fusion.chain import FLOAT16, FLOAT32, FLOAT64, Chain
from batchload.fusion.program import Program
from batchload.graph import operations as op
from batchload.graph.params import examples
from batchload.graph.types import ArrayType
from batchload.kernels import (
    affine,
    arithmetic,
    choice,
    colour,
    pointwise,
    resize,
    strided,
    turns,
    warp,
)

_MOST_TABLES = 16  # one for each channel; more would not stay in cache
_MOVES = (op.Crop, op.Flip, op.Transpose, op.Reshape, op.View, op.Gather)
_COLOUR_KERNELS = {
    "brightness": colour.brightness,
    "contrast": colour.contrast,
    "saturation": colour.stock_saturation,
    "hue": colour.hue,
    "lighting": colour.shift_channels,
}

Operations = Sequence[op.Operation]


def add_to(chain: Chain, operations: Iterable[op.Operation]) -> Chain:
    """The operations must hold numbers, and no `Param`."""
    for operation in operations:
        _RULES[type(operation)](operation, chain)
    return chain


def program_for(operations: Iterable[op.Operation], pixels: Pixels) -> Program:
    return add_to(Chain(pixels.shape, pixels.dtype), operations).finish()


def grouped(
    operations: Operations, given: ArrayType | None
) -> list[list[op.Operation] | op.Operation]:
    """A list for each run that fuses into one program, and the other operations between those."""
    groups: list[list[op.Operation] | op.Operation] = []
    # Whether arithmetic fits a table depends on what came before it, which only a chain knows.
    is_traced = any(isinstance(operation, op.Pointwise) for operation in operations)
    chain = Chain(examples(given.shape), given.dtype, is_dry=True) if given and is_traced else None
    for operation in _moves_first(operations):
        if isinstance(operation, op.OnNumbers) and operation.is_cast:
            operation = op.Cast(operation.after.dtype)
        fuses = type(operation) in _RULES
        if chain is not None and isinstance(operation, (op.Pointwise, op.OnNumbers)):
            fuses = isinstance(operation, op.Pointwise) and _tabulated(operation, chain)
            chain = chain if fuses else Chain(chain.shape, operation.after.dtype, is_dry=True)
        elif chain is not None:
            add_to(chain, [examples(operation)])
        if not fuses:
            groups.append(operation)
        elif groups and isinstance(groups[-1], list):
            groups[-1].append(operation)
        else:
            groups.append([operation])
    return groups


def _moves_first(operations: Operations) -> list[op.Operation]:
    """Moves go before uniform arithmetic, so that bytes are moved and the arithmetic merges."""
    ordered: list[op.Operation] = []
    for operation in operations:
        at = len(ordered)
        while at and isinstance(operation, _MOVES):
            if not getattr(ordered[at - 1], "suits_any_shape", False):
                break
            at -= 1
        ordered.insert(at, operation)
    return ordered


def _rotate(rotate: op.Rotate, chain: Chain) -> None:
    chain.call(warp.rotate_bilinear, rotate.degrees, rotate.zoom, work_bytes=warp.WORK_BYTES)


def _warp(operation: op.Affine, chain: Chain) -> None:
    matrix, fill = operation.matrix, operation.fill
    is_affine, work = len(matrix) == 6, affine.work_bytes(chain.shape[1], chain.channels)
    if operation.interpolation == op.NEAREST:
        kernel = warp.affine_nearest if is_affine else warp.perspective_nearest
        chain.move(kernel, *matrix, constants=fill, work_bytes=work)
    else:
        last_row = (0, 0, 1) if is_affine else ()
        chain.call(affine.bilinear, *matrix, *last_row, constants=fill, work_bytes=work)


def _quarter_turns(operation: op.QuarterTurns, chain: Chain) -> None:
    shape = (*operation.size_after(*chain.shape[:2]), *chain.shape[2:])
    chain.move(turns.quarter_turns, operation.turns, shape=shape)


def _pillow_resize(operation: Any, chain: Chain) -> None:
    if operation.interpolation == op.NEAREST:
        chain.resize(operation.height, operation.width, resize.BY_CENTRES)
    else:
        chain.resize_antialiased(*operation)


def _transpose(transpose: op.Transpose, chain: Chain) -> None:
    shape: Any = chain.shape
    if transpose.axes == (2, 0, 1) and chain.tabulate_split():
        return
    if transpose.axes == (2, 0, 1) and chain.dtype == FLOAT32:
        chain.call(pointwise.divide_and_split, 1, shape=(shape[2], *shape[:2]))
    else:
        # Padding may have made the samples' sizes equal, and still leaves one for each.
        shape = [int(size[0]) if np.ndim(size) and not np.ptp(size) else size for size in shape]
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in transpose.axes)
        _view(op.View(tuple(shape[axis] for axis in transpose.axes), 0, strides), chain)


def _view(view: op.View, chain: Chain) -> None:
    chain.move(strided.copy_view, shape=view.shape, constants=strided.plan(*view))


def _gather(gather: op.Gather, chain: Chain) -> None:
    chain.move(pointwise.rearrange, shape=gather.indices.shape, constants=gather.indices)


def _to_tensor(operation: op.ToTensor, chain: Chain) -> None:
    if chain.tabulate_split():
        chain.tabulate(_to_unit_range)
        return
    if chain.dtype in (FLOAT16, np.bool_):
        chain.cast(FLOAT32)
    height, width, channels = chain.shape
    chain.call(pointwise.divide_and_split, 255, shape=(channels, height, width), dtype=FLOAT32)


def _to_unit_range(images: np.ndarray) -> np.ndarray:
    # Multiplying by 1/255 instead would change 126 of the 256 results.
    return np.divide(images, 255, dtype=np.promote_types(images.dtype, FLOAT32)).astype(FLOAT32)


def _normalize(normalize: Any, chain: Chain) -> None:
    dtype = chain.dtype
    if dtype != FLOAT64:
        chain.cast(FLOAT32)
    offsets = tuple(-mean for mean in normalize.means)
    _scale(op.Scale(0, (), offsets, normalize.stds), chain)
    chain.cast(dtype)


def _scale(scale: Any, chain: Chain) -> None:
    parts = scale.factors, scale.offsets, scale.divisors
    is_constant = not any(type(number) is np.ndarray for part in parts for number in part)
    if is_constant and chain.tabulate(scale, scale.axis):
        return
    channels = max(map(len, parts))
    # Adding -0 leaves even a zero's sign as it is.
    full = [(part or (neutral,)) * channels for part, neutral in zip(parts, (1, -0.0, 1))]
    operands = [part[channel] for channel in range(channels) for part in full]
    args = channels, bool(scale.axis), *operands
    chain.call(arithmetic.scale, *args, work_bytes=arithmetic.WORK_BYTES)


def _pointwise(operation: op.Pointwise, chain: Chain) -> None:
    is_held = _tabulated(operation, chain)
    assert is_held, "`grouped` leaves out the arithmetic that no table holds"


def _tabulated(operation: op.Pointwise, chain: Chain) -> bool:
    lengths = operation.lengths
    if len(lengths) > 1 or max(lengths.values(), default=1) > _MOST_TABLES:
        return False
    return chain.tabulate(_on_table(operation), next(iter(lengths), None))


@functools.lru_cache(maxsize=256)  # tables are cached by the identity of their steps
def _on_table(operation: op.Pointwise) -> Callable[[np.ndarray], np.ndarray]:
    def step(values: np.ndarray) -> np.ndarray:
        shape = [operation.lengths.get(axis, size) for axis, size in enumerate(values.shape, -1)]
        table = arrays.copy_as(np.broadcast_to(values, shape), operation.library)
        return np.array(arrays.view(operation.function(table)))

    return step


def _run_kernel(run: op.RunKernel, chain: Chain) -> None:
    add: Callable[..., None] = chain.move if run.only_copies else chain.call
    add(run.kernel, *run.args, constants=run.constants, work_bytes=run.work_bytes)


def _remake(remake: op.Remake, chain: Chain) -> None:
    run, shape, dtype = remake.kernel, remake.after.shape, remake.after.dtype
    memory: Any = {"constants": run.constants, "work_bytes": run.work_bytes}
    chain.call(run.kernel, *run.args, shape=shape, dtype=dtype, **memory)


def _one_of(one: op.OneOf, chain: Chain) -> None:
    kernels = choice.addresses(one.kernels, chain.dtype)
    chain.call(choice.one_of, one.amount, one.choice, constants=kernels, work_bytes=one.work_bytes)


def _branch(branch: Any, chain: Chain) -> None:
    with chain.only(branch.chosen):
        add_to(chain, branch.operations)


def _check(check: Any, chain: Chain) -> None:
    if not chain.is_dry and not np.all(check.holds):  # a dry chain has only a trial sample
        row = int(np.argmin(check.holds))
        own = ([size[row] if np.ndim(size) else size for size in each] for each in check.shapes)
        raise RowProblem(row, check.complaint(*map(shape_text, own)), InputError)


_RULES: dict[type, Callable[[Any, Chain], None]] = {
    op.Crop: lambda crop, chain: chain.crop(*crop),
    op.CropAroundBoxes: lambda crop, chain: chain.crop(*crop),
    op.Pad: lambda pad, chain: chain.pad(pad.sides, pad.mode, pad.fill),
    op.Flip: lambda flip, chain: chain.flip(flip.axis, flip.where),
    op.Resize: lambda resize, chain: chain.resize(*resize),
    op.PillowResize: _pillow_resize,
    op.QuarterTurns: _quarter_turns,
    op.Rotate: _rotate,
    op.Affine: _warp,
    op.Perspective: _warp,
    op.Transpose: _transpose,
    op.Reshape: lambda reshape, chain: chain.reshape(reshape.shape),
    op.View: _view,
    op.Gather: _gather,
    op.Cast: lambda cast, chain: chain.cast(cast.dtype),
    op.ToTensor: _to_tensor,
    op.Normalize: _normalize,
    op.Scale: _scale,
    op.Colour: lambda it, chain: chain.call(_COLOUR_KERNELS[it.kind], *it.amounts),
    op.Pointwise: _pointwise,
    op.RunKernel: _run_kernel,
    op.FillBox: _run_kernel,
    op.Remake: _remake,
    op.OneOf: _one_of,
    op.Branch: _branch,
    op.Check: _check,
}

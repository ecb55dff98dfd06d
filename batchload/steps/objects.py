"""Keep the fields that have a row for each box in step with the boxes, as those are dropped."""

from __future__ import annotations

from typing import Any, Hashable

import numpy as np

from batchload.bridge import arrays
from batchload.common.errors import InputError, shape_text
from batchload.fusion import rules
from batchload.graph import coordinates
from batchload.graph import operations as op
from batchload.graph.coordinates import PADDING
from batchload.graph.params import Param
from batchload.graph.types import Role
from batchload.steps import collate, trees
from batchload.steps.columns import Column, Delivered, Items, Rows
from batchload.steps.kernel_pass import GraphRun
from batchload.steps.selection import ARGUMENTS

FORMS = {
    Role.BOXES: "rows of xmin, ymin, xmax, ymax and any extra columns",
    Role.KEYPOINTS: "rows of x, y and an optional visibility, or a set of those for each object",
    Role.BOX_LABELS: "numbers with a row for each box, such as classes.index(name)",
    Role.INSTANCES: "masks of shape (objects, H, W)",
}


class UnnamedField(InputError):
    """A field seems to have a row for each box, and nothing says so."""


def numbers_in(column: Column, role: Role) -> list[np.ndarray]:
    """An array for each sample. For text or uneven lists, the error says what the role takes."""
    values = column.values if isinstance(column, Items) else column.unstacked()
    return collate.all_numeric(values, f"{ARGUMENTS[role]}= takes {FORMS[role]}")


def kept_rows(boxes: op.Annotate, run: GraphRun) -> np.ndarray:
    """For each row of the output boxes, its row in the input, or -1 for padding."""
    return coordinates.rows_first(coordinates.is_kept(run.of(boxes.rows), boxes.min_visibility))


def row_counts(field: Any, axis: int = 0) -> np.ndarray:
    """Each sample's length along an axis. It is -1 without that axis, and for encoded photos."""
    if isinstance(field, Rows) or (isinstance(field, Delivered) and hasattr(field.value, "shape")):
        shape = (field.array if isinstance(field, Rows) else field.value).shape
        return np.full(len(field), shape[1 + axis] if len(shape) > 1 + axis else -1)
    if isinstance(field, (Items, Delivered)) and field.has_rows:
        values = field.values if isinstance(field, Items) else field.value
        return np.array([length(value, axis) for value in values])
    return np.array([-1])


def length(value: Any, axis: int = 0) -> int:
    if hasattr(value, "shape"):
        return value.shape[axis] if len(value.shape) > axis else -1
    return len(value) if isinstance(value, (list, tuple)) and not axis else -1


def _has_row_for_each(counts: np.ndarray, boxes: op.Annotate, run: GraphRun) -> np.ndarray:
    """For each sample, whether `counts` equals its number of boxes, with or without padding."""
    is_real = run.of(boxes.given)[..., -1] != PADDING
    unpadded = (is_real * np.arange(1, is_real.shape[1] + 1)).max(axis=1)
    return (counts == unpadded) | (counts == row_counts(run.fields[boxes.field]))


def require_row_for_each(role: Role, column: Column, boxes: op.Annotate, run: GraphRun) -> None:
    """Report the samples in which a field of that role has another number of rows."""
    counts = row_counts(column)
    expected = (run.of(boxes.given)[..., -1] != PADDING).sum(axis=1)
    for row in np.flatnonzero(~_has_row_for_each(counts, boxes, run)).tolist():
        found = f"for {counts[row]}" if counts[row] >= 0 else "that are no list or array"
        text = f"there are {expected[row]} boxes, but {ARGUMENTS[role]} {found}"
        run.batch.fail(row, InputError(f"{text}; give a row for each box"), "transform_batch")


def require_no_unnamed_rows(boxes: op.Annotate, run: GraphRun) -> None:
    """Refuse to drop a box while a field that seems to describe the boxes would keep its row."""
    if not boxes.others:
        return
    is_real = run.of(boxes.given)[..., -1] != PADDING
    is_kept = coordinates.is_kept(run.of(boxes.rows), boxes.min_visibility)
    moves_up = (is_kept[:, 1:] > is_kept[:, :-1]).any()
    if not (moves_up or (is_real > is_kept).any()):
        return
    # Losing only the last boxes leaves masks and keypoints right: those rows are empty by now.
    for other in (it for it in boxes.others if moves_up or it.role is Role.PLAIN):
        for field in trees.leaves(run.fields[other.field]):
            counts = row_counts(field, axis=2 if other.role is Role.MASK else 0)
            is_flat = other.role is not Role.KEYPOINTS or _are_flat(field)
            if is_flat and _has_row_for_each(counts, boxes, run).all():
                raise _unnamed_field(other.key, other.role)


def _are_flat(keypoints: Column) -> bool:
    return all(sample.ndim < 3 for sample in numbers_in(keypoints, Role.KEYPOINTS))


def _unnamed_field(key: Hashable, role: Role) -> UnnamedField:
    fix = {
        Role.MASK: f"Give it the shape (objects, H, W), and name it with instances={key!r}",
        Role.KEYPOINTS: "Give it the shape (objects, points, 2 or 3)",
    }.get(role, f"Name it with labels={key!r}, or with instances= or keypoints= if it holds those")
    return UnnamedField(
        f"field {key!r} has an entry for each box, but would not follow when a box is dropped and "
        f"the others move up. {fix}. If it is not about the boxes, pass labels=()"
    )


class LabelReader:
    """Gives the labels of the boxes that are kept, padded with -1."""

    def __init__(self) -> None:
        self._latest = np.empty(0, np.int64)  # the dtype and axes for a batch of only `[]`

    def __call__(
        self, column: Column, order: np.ndarray, run: GraphRun, _: op.FollowBoxes
    ) -> Column:
        samples = numbers_in(column, Role.BOX_LABELS)
        template = self._latest = _template(samples, self._latest)
        result = np.full((*order.shape, *template.shape[1:]), PADDING, _signed(template.dtype))
        for row, (labels, rows) in enumerate(zip(samples, order)):
            if labels.size and labels.shape[1:] != template.shape[1:]:
                like = shape_text(("?", *template.shape[1:]))
                text = f"the labels are {shape_text(labels.shape)}, but need {like} like the others"
                run.batch.fail(row, InputError(text), "transform_batch")
            elif labels.size and labels.ndim:
                is_kept = (rows >= 0) & (rows < len(labels))
                result[row, is_kept] = labels[rows[is_kept]]
        return Rows(result, None, arrays.current_library())


def _template(samples: list[np.ndarray], otherwise: np.ndarray) -> np.ndarray:
    """An array without rows, of the dtype and the further axes that the samples have."""
    # NumPy calls an empty list float64, which must not decide for the batch.
    informative = [sample for sample in samples if sample.size] or [
        sample for sample in samples if sample.ndim > 1 or sample.dtype != np.float64
    ]
    if not informative:
        return otherwise
    shapes = [sample.shape[1:] for sample in informative]
    dtype = np.result_type(*{sample.dtype for sample in informative}).newbyteorder("=")
    return np.empty((0, *max(set(shapes), key=shapes.count)), dtype)


def _signed(dtype: np.dtype) -> np.dtype:
    """One of MXNet's dtypes that holds both these values and -1."""
    if dtype.kind in "if" and arrays.supports(dtype):
        return dtype
    return np.dtype(np.int32 if dtype.itemsize < 4 else np.int64 if dtype.kind != "f" else float)


class InstanceReader:
    """Gives the masks of the boxes that are kept. Kernels treat each mask as one sample."""

    def __init__(self) -> None:
        self._latest = np.empty(0, np.uint8)

    def __call__(
        self, column: Column, order: np.ndarray, run: GraphRun, follow: op.FollowBoxes
    ) -> Column:
        samples = numbers_in(column, Role.INSTANCES)
        self._latest = _template(samples, self._latest)
        before, after = (_size_of_each(size, run) for size in follow.sizes)
        order, dtype = _without_bad_masks(order, samples, before, run), self._latest.dtype
        owners, slots = np.nonzero(order >= 0)
        if len(owners):
            pairs = zip(owners.tolist(), order[owners, slots].tolist())
            pixels = Items(
                [samples[row][at].astype(dtype, copy=False) for row, at in pairs]
            ).pixels()
            program = rules.program_for(_for_each_mask(follow.operations, run, owners), pixels)
        if len(set(after)) == 1 and arrays.supports(dtype):
            result, target = arrays.empty(
                (*order.shape, *after[0]), dtype, arrays.current_library()
            )
            target[order < 0] = 0
            if len(owners):
                program.scatter(pixels, target.ctypes.data, np.flatnonzero(order >= 0).tolist())
            return Delivered(result)
        results = [np.zeros((order.shape[1], *size), dtype) for size in after]
        for row, slot, mask in zip(
            owners, slots, program.run_ragged(pixels) if len(owners) else ()
        ):
            results[row][slot] = mask
        return Items(results, arrays.current_library() if arrays.supports(dtype) else None)


def _size_of_each(size: tuple[Any, ...], run: GraphRun) -> list[tuple[int, ...]]:
    return list(zip(*(np.broadcast_to(side, len(run.batch)).tolist() for side in run.of(size))))


def _without_bad_masks(
    order: np.ndarray, samples: list[np.ndarray], sizes: list[tuple[int, ...]], run: GraphRun
) -> np.ndarray:
    """Report samples with masks of the wrong size, and drop rows that kernels cannot read."""
    counts = []
    for row, (masks, size) in enumerate(zip(samples, sizes)):
        counts.append(len(masks) if masks.shape[1:] == size else 0)
        if masks.size and not counts[-1]:
            need = f"objects×{shape_text(size)}, a mask of the image's size for each"
            error = InputError(f"the instances are {shape_text(masks.shape)}, but need {need}")
            run.batch.fail(row, error, "transform_batch")
    return np.where(order < np.array(counts)[:, None], order, PADDING)


def _for_each_mask(value: Any, run: GraphRun, owners: np.ndarray) -> Any:
    """Like `run.of`, but each sample's numbers are repeated for all of its masks."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_for_each_mask(part, run, owners) for part in value])
    if not isinstance(value, Param):
        return value
    numbers = run.of(value)
    return numbers[owners] if np.ndim(numbers) else numbers

"""What all targets share: the step that finds their fields, and the checks of those."""

from __future__ import annotations

from typing import Any, Hashable, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.arguments import Arguments
from batchload.common.errors import InputError, RowProblem, shape_text
from batchload.graph.coordinates import PADDING
from batchload.graph.types import ArrayType, Layout
from batchload.sampling.draws import Draws
from batchload.sampling.task import Task
from batchload.steps import trees
from batchload.steps.attached import Attached
from batchload.steps.base import ExplainRow, Step, run_step, without_bad_rows
from batchload.steps.batch import Batch
from batchload.steps.columns import Delivered, Items
from batchload.steps.inputs import column_of
from batchload.steps.selection import ARGUMENTS
from batchload.transforms.base import BuiltIn

FLOAT32 = np.dtype(np.float32)


class Targets(BuiltIn):
    """Replaces a field of boxes or keypoints by what a loss compares a net's output with."""

    _joins_neighbours = False
    _argument = "boxes"  # of `transform_batch`, which names the field
    _columns: Sequence[str] = ("xmin", "ymin", "xmax", "ymax", "class")  # that a row needs

    def forward(self, images: Any, rows: Any = None) -> tuple[Any, ...]:
        """Return a batch of images and its targets, which are in the same family of arrays."""
        library = arrays.library_of(images)
        if library is None or images.ndim != 4 or rows is None or len(rows) != len(images):
            raise InputError(
                f"{type(self).__name__} takes a batch of images and the {self._argument} of each; "
                f"attach it with transform_batch(..., {self._argument}=1)"
            )
        data = Delivered(images), Items(rows) if isinstance(rows, list) else Delivered(rows)
        batch = Batch(Task.outside_loader(range(len(images))), data)
        run_step(TargetStep(Attached(self, stream=0), library), batch)
        return tuple(trees.deliver(batch.data, library))

    def _make(
        self, rows: np.ndarray, sizes: np.ndarray, rng: Draws, library: ArrayLibrary
    ) -> Sequence[Any]:
        """The new fields. `rows` are padded, and `sizes` has each image's height and width."""
        raise NotImplementedError

    def _one_size(self, sizes: np.ndarray) -> tuple[int, int]:
        if (sizes != sizes[0]).any():
            raise InputError(f"{type(self).__name__} needs images of one size; resize them first")
        return int(sizes[0, 0]), int(sizes[0, 1])

    def _with_later_members(self, rest: list[Any]) -> list[Any]:
        if rest:
            raise InputError(
                f"{type(self).__name__} must be the last in its Compose, since targets cannot "
                f"follow the image through {rest[0]!r}"
            )
        return [self]

    def _step_of_its_own(self, attached: Attached) -> Step:
        return TargetStep(attached)

    def __repr__(self) -> str:
        return f"targets.{type(self).__name__}"  # its anchors would fill pages


class TargetStep(Step):
    def __init__(self, stage: Attached, library: ArrayLibrary | None = None) -> None:
        self.label, self.stream = repr(stage.transform), stage.stream
        self._targets, self._selection, self._library = stage.transform, stage.selection, library

    def lines(self) -> list[ExplainRow]:
        return [ExplainRow(self.label, "batched")]

    def run(self, batch: Batch) -> None:
        without_bad_rows(self._replace_field, batch, self.label)

    def _replace_field(self, batch: Batch) -> None:
        fields = trees.fields(batch.split())
        image = self._selection.chosen(list(fields))[0]
        key = self._key_of_rows(list(fields), image)
        rows = padded(column_of(fields[key], key, self.label).unstacked(), self._targets._columns)
        library = self._library or arrays.current_library()
        sizes = self._sizes(batch, image)
        made = self._targets._make(rows, sizes, batch.draws(self.stream), library)
        columns = tuple(map(Delivered, made))
        if isinstance(batch.data, dict):  # in which a key cannot be repeated
            batch.data = {**fields, key: columns}
        else:
            batch.data = tuple(
                each for at in fields for each in (columns if at == key else [fields[at]])
            )
        batch.settled = {}

    def _key_of_rows(self, keys: list[Hashable], image: Hashable) -> Hashable:
        """The field that the user named, or else the only one beside the image."""
        argument, roles = self._targets._argument, self._selection.followers(keys)
        found = [key for key in roles if ARGUMENTS[roles[key]] == argument]
        found = found or [key for key in keys if key != image and key not in roles]
        if len(found) != 1:
            raise InputError(
                f"{self.label} needs one field of {argument}, and the samples have {len(keys)} "
                f"fields; name it, as in transform_batch(..., {argument}=1)"
            )
        return found[0]

    def _sizes(self, batch: Batch, key: Hashable) -> np.ndarray:
        """The height and width of each image."""
        column = column_of(trees.fields(batch.data)[key], key, self.label)
        samples = column.unstacked() if isinstance(column, Items) else column.stacked()
        shapes = np.array([image.shape for image in samples])
        if shapes.shape[1] not in (2, 3):
            raise InputError(f"{self.label} needs images, not {shape_text(shapes[0])} in {key!r}")
        image = ArrayType(column.library, tuple(shapes.max(axis=0).tolist()), FLOAT32)
        told = self._selection.layout if image.layout_in_doubt else None
        layout = Layout[told] if told else batch.settled.get(key, image).likely_layout
        return shapes[:, -2:] if layout is Layout.CHW else shapes[:, :2]


def padded(samples: Sequence[np.ndarray], columns: Sequence[str] = ()) -> np.ndarray:
    """Each sample's rows in one array of floats, with at least one row, padded with -1."""
    given = [(at, rows) for at, rows in enumerate(samples) if rows.size]
    width = max([len(columns), *(given[0][1].shape[1:2] if given else ())])
    for at, rows in given:
        if rows.shape[1:] != (width,):
            text = f"has {shape_text(rows.shape)}, where rows of {width} numbers are needed"
            raise RowProblem(at, f"{text}, which start with {', '.join(columns)}", InputError)
    dtype = np.result_type(FLOAT32, *{rows.dtype for _, rows in given})
    result = np.full((len(samples), max(1, *map(len, samples)), width), PADDING, dtype)
    for at, rows in given:
        result[at, : len(rows)] = rows
    for at in np.flatnonzero(~np.isfinite(result[..., : len(columns)]).all(axis=(1, 2))).tolist():
        raise RowProblem(at, f"has NaN or infinity among its {', '.join(columns)}")
    return result


def filled(shape: tuple[int, ...], value: float, library: ArrayLibrary) -> tuple[Any, np.ndarray]:
    """A new float32 array, and a view to write to it."""
    array, view = arrays.empty(shape, FLOAT32, library)
    if value:
        view.fill(value)
    else:
        view.view(np.uint8).fill(0)  # which is memset, and faster
    return array, view


def class_numbers(classes: np.ndarray, samples: np.ndarray, count: int) -> np.ndarray:
    """Check the classes, and return them as integers. As in GluonCV, -1 is the last class."""
    for at in np.flatnonzero((classes < -1) | (classes >= count)):
        text = f"has a box of class {classes[at]:g}, but num_class={count} allows 0 to {count - 1}"
        raise RowProblem(int(samples[at]), text)
    return classes.astype(np.int64)


def anchor_rows(check: Arguments, anchors: Any, columns: int) -> np.ndarray:
    """A float32 copy of an argument, with that many numbers in a row."""
    values = np.array(arrays.view(anchors) if arrays.is_mxnet(anchors) else anchors)
    holds = values.dtype.kind in "iuf" and values.size and not values.size % columns
    check.require(holds, "anchors", anchors, f"an array with {columns} numbers for each anchor")
    return values.astype(FLOAT32).reshape(-1, columns)


def box_norm_of(check: Arguments, box_norm: Any) -> tuple[float, ...]:
    values = check.numbers("box_norm", box_norm)
    holds = np.shape(values) == (4,) and min(values) > 0
    check.require(holds, "box_norm", box_norm, "4 positive numbers")
    return values


def strides_of(check: Arguments, strides: Any, anchors: Any) -> tuple[int, ...]:
    holds = isinstance(strides, (list, tuple)) and 0 < len(strides) == len(anchors)
    check.require(holds, "strides", strides, f"one for each of {len(anchors)} levels of anchors")
    return tuple(check.whole("strides", stride, 1) for stride in strides)


def grids_for(size: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The rows and columns of each level's feature map."""
    height, width = size
    return [(-(-height // stride), -(-width // stride)) for stride in strides]

"""Steps that run other steps: on some of the samples, once for each view, or on frames."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable, Hashable, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.common.errors import InputError, RowProblem, shape_text
from batchload.graph.builder import Builder
from batchload.graph.types import ArrayType, Layout
from batchload.sampling.draws import Draws
from batchload.steps import objects, trees
from batchload.steps.attached import Attached, Emitter
from batchload.steps.base import ExplainRow, Runs, Step, run_step, run_steps
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows
from batchload.steps.followers import ROLES
from batchload.steps.graph_step import GraphStep
from batchload.steps.guards import Guards
from batchload.steps.inputs import column_of
from batchload.steps.selection import Selection


class _NoTransform(Emitter):
    thread_safe = _joins_neighbours = True

    def _emit_operations(self, image: Builder) -> None:
        pass

    def _watch_settings(self, guards: Guards) -> list[Any]:
        return []

    def __repr__(self) -> str:
        return "transform_batch"


def padding_steps(selection: Selection) -> list[Step]:
    """Steps that only pad boxes, keypoints, labels and instances into their output form."""
    return [GraphStep([Attached(_NoTransform(), 0, selection)])] if selection.has_objects else []


class NestedStep(Step):
    """Each of `chains` is a list of steps that runs on a batch of its own."""

    def __init__(self, stage: Attached, chains: Sequence[Sequence[Step]], title: str) -> None:
        self.chains, self.stream, self.label = chains, stage.stream, stage.label
        self._stage, self._title = stage, title
        self._padding = padding_steps(stage.selection)
        if self._padding and any(map(_takes_clips, itertools.chain(*chains))):
            self._padding = [ClipStep(stage, [[]], title)]
        if any(step.runs is not Runs.ANYWHERE for steps in chains for step in steps):
            self.runs = Runs.IN_CALLER

    def inner(self, batch: Batch) -> Batch:
        """The batch that a chain gets."""
        inner = Batch(batch.task, batch.split(), batch.runner)
        inner.origins, inner.settled = batch.origins, batch.settled
        return inner

    def lines(self) -> list[ExplainRow]:
        inner = [row for steps in self.chains for step in steps for row in step.lines()]
        runs = "batched" if self.runs is Runs.ANYWHERE else "batched, in the calling thread"
        own = ExplainRow(self._title, runs)
        return [own, *(row._replace(step=f"  {row.step}") for row in inner)]

    def _pad(self, batch: Batch) -> None:
        for step in self._padding:
            run_step(step, batch)

    def _keys(self, batch: Batch) -> list[Hashable]:
        """The images, and the fields that follow them."""
        keys, selection = list(trees.fields(batch.split())), self._stage.selection
        return [*selection.chosen(keys), *selection.followers(keys)]

    def _run_chain(self, steps: Sequence[Step], inner: Batch) -> dict[Hashable, trees.Tree]:
        keys, positions = list(trees.fields(inner.data)), inner.task.positions
        fields = trees.fields(run_steps(steps, inner).split())
        if inner.failures:
            positions = np.extract(~np.isin(positions, list(inner.failures)), positions)
        if list(fields) != keys or len(inner) != len(positions):
            raise ValueError(f"what {self.label} applies must keep the fields and the samples")
        return fields


def _takes_clips(step: Step) -> bool:
    held = itertools.chain(*step.chains) if isinstance(step, NestedStep) else ()
    return isinstance(step, ClipStep) or any(map(_takes_clips, held))


class SubsetStep(NestedStep):
    """A choice among code that cannot be fused: each chain sees only the samples that drew it."""

    runs = Runs.IN_CALLER

    def __init__(
        self,
        stage: Attached,
        chains: Sequence[Sequence[Step]],
        choose: Callable[[Draws], np.ndarray],
        mismatch: Callable[[], Exception],
    ) -> None:
        super().__init__(stage, chains, f"{stage.label}(p={stage.transform.p})")
        self._choose, self._mismatch = choose, mismatch

    def run(self, batch: Batch) -> None:
        self._pad(batch)
        choices, tree = self._choose(batch.draws(self.stream)), batch.split()
        fields = trees.fields(tree)
        for number, steps in enumerate(self.chains):
            if rows := np.flatnonzero(choices == number).tolist():
                subset = batch.select(rows)
                before = trees.fields(subset.data)
                for key, column in self._run_chain(steps, subset).items():
                    if not _is_same(column, before[key]):
                        fields[key] = self._merged(key, fields[key], column, rows)
        batch.data = trees.with_fields(tree, fields)
        if len(batch):
            self._pad(batch)

    def _merged(self, key: Hashable, old: trees.Tree, new: trees.Tree, rows: list[int]) -> Column:
        column = column_of(old, key, self.label)
        values, changed = column.unstacked(), column_of(new, key, self.label).unstacked()
        if (values[0].dtype, values[0].ndim) != (changed[0].dtype, changed[0].ndim):
            raise self._mismatch()
        for row, value in zip(rows, changed):
            values[row] = value
        library = column.library if self._stage.keeps_library else arrays.current_library()
        return Items(values, library if values[0].ndim else ArrayLibrary.NUMPY)


def _is_same(first: trees.Tree, second: trees.Tree) -> bool:
    return list(map(id, trees.leaves(first))) == list(map(id, trees.leaves(second)))


class ViewsStep(NestedStep):
    """Every chain gets the same batch, whose photos the planner has had decoded."""

    def run(self, batch: Batch) -> None:
        self._pad(batch)
        if not len(batch):
            return
        keys, fields = self._keys(batch), trees.fields(batch.data)
        results = [self._run_chain(steps, self.inner(batch)) for steps in self.chains]
        views = {key: tuple(_unshared(each[key], fields[key]) for each in results) for key in keys}
        # Views are nested in a dict, whose keys cannot repeat, and under `transform_first`.
        if isinstance(batch.data, dict) or self._stage.keeps_library:
            batch.data = trees.with_fields(batch.data, {**fields, **views})
        else:
            batch.data = tuple(each for key in fields for each in views.get(key, [fields[key]]))
        batch.settled = {}


def _unshared(view: trees.Tree, original: trees.Tree) -> trees.Tree:
    """A copy of a view that no transform changed, so that two fields never share memory."""
    if view is original and isinstance(view, Delivered):
        return view.select(range(len(view)))
    return view


class _Frames(NamedTuple):
    """One field of a batch of clips, with a row for each frame."""

    column: Column
    counts: np.ndarray  # of each clip's frames


class ClipStep(NestedStep):
    """The chain gets the frames as samples. Each has its clip's position, and so its draws."""

    def run(self, batch: Batch) -> None:
        inner = self.inner(batch)
        inner.failures = batch.failures  # so a bad frame takes its whole clip with it
        if not any(isinstance(step, GraphStep) for step in self.chains[0][:1]):  # which pads too
            self._pad(inner)
        after = self._run_chain(self.chains[0], inner)
        batch.settled = inner.settled  # the types of frames, for the next Clip
        batch.drop_failed()
        if not len(batch):
            return
        keys, fields = self._keys(batch), trees.fields(batch.data)
        counts = self._frames(fields[keys[0]], keys[0]).counts
        for key in keys:
            fields[key] = _as_clips(column_of(after[key], key, self.label), counts)
        batch.data = trees.with_fields(batch.data, fields)

    def inner(self, batch: Batch) -> Batch:
        keys, fields = self._keys(batch), trees.fields(batch.data)
        roles = self._stage.selection.followers(list(fields))
        for key in fields.keys() & set(keys) - roles.keys():
            if key not in batch.settled:
                self._require_time_first(fields[key], key)
        frames = {
            key: _rows_of_frames(fields[key])
            if roles.get(key) in ROLES
            else self._frames(fields[key], key)
            for key in keys
        }
        counts = frames[keys[0]].counts
        for key, (_, own) in frames.items():
            for row in np.flatnonzero(own != counts)[:1].tolist():
                text = f"has {counts[row]} frames, but {own[row]} entries in field {key!r}"
                raise RowProblem(row, f"{text}; Clip needs one for each frame", InputError)
        owners = np.repeat(np.arange(len(batch)), counts).tolist()
        # Other fields are split into frames only for the check that none has a row for each box.
        selection, blank = self._stage.selection, Items([None] * len(owners))
        for key in fields.keys() - frames.keys():
            is_needed = selection.boxes and selection.labels is None
            spread = functools.partial(_for_each_frame, counts=counts)
            fields[key] = trees.map_columns(fields[key], spread) if is_needed else blank
        fields.update((key, column) for key, (column, _) in frames.items())
        inner = super().inner(batch)
        inner.task, inner.data = batch.task.select(owners), trees.with_fields(batch.data, fields)
        return inner

    def _require_time_first(self, field: trees.Tree, key: Hashable) -> None:
        """Video nets take (C, T, H, W), whose channels would pass for frames."""
        column = column_of(field, key, self.label)
        if self._stage.selection.layout:
            return
        shape = column.select([0]).unstacked()[0].shape
        frame = ArrayType(column.library, shape[1:], np.dtype(np.uint8))
        if frame.layout_in_doubt and shape[0] <= 4 and not frame.looks_like(Layout.HWC):
            text = (
                f"is {shape_text(shape)} in field {key!r}, but Clip needs the layout (T, H, W, C)"
            )
            fix = 'transpose it, or if that is its layout, pass transform_batch(..., layout="HWC")'
            raise RowProblem(0, f"{text}; {fix}", InputError)

    def _frames(self, field: trees.Tree, key: Hashable) -> _Frames:
        column = column_of(field, key, self.label)
        if isinstance(column, Rows) and column.array.flags.c_contiguous and column.array.ndim > 3:
            clips, count = column.array, column.array.shape[1]
            if count:  # the frames can be read without a copy
                first = np.arange(len(clips)) if column.indices is None else column.indices
                rows = (first[:, None] * count + np.arange(count, dtype=np.int64)).ravel()
                frames = clips.reshape(len(clips) * count, *clips.shape[2:])
                return _Frames(Rows(frames, rows, column.library), np.full(len(column), count))
        samples = column.unstacked()
        for row, clip in enumerate(samples):
            if clip.ndim < 3 or not len(clip):
                text = f"is {shape_text(clip.shape)} in field {key!r}, but Clip needs frames"
                raise RowProblem(row, f"{text} along the first of 3 or 4 axes", InputError)
        counts = np.array([len(clip) for clip in samples])
        return _Frames(Items([frame for clip in samples for frame in clip], column.library), counts)


def _per_sample(column: Any) -> list[Any]:
    """The samples as they are, since the lists of a clip's frames may differ in length."""
    if isinstance(column, Items):
        return [arrays.view(each) if arrays.is_mxnet(each) else each for each in column.values]
    is_list = isinstance(column, Delivered) and isinstance(column.value, list)
    return column.value if is_list else column.unstacked()


def _rows_of_frames(field: trees.Tree) -> _Frames:
    """As `ClipStep._frames`, for a field that has any number of rows for each frame."""
    counts = objects.row_counts(field).clip(0)
    clips = _per_sample(field) if counts.all() else []
    return _Frames(Items([frame for clip in clips for frame in clip]), counts)


def _for_each_frame(column: Column, counts: np.ndarray) -> Column:
    """A field's entry for each frame if it has those, and otherwise its value for the clip."""
    frames: list[Any] = []
    for value, count in zip(_per_sample(column), counts.tolist()):
        has_entries = objects.length(value) == count and objects.length(value[0]) >= 0
        frames.extend(value if has_entries else [value] * count)
    return Items(frames)


def _as_clips(frames: Column, counts: np.ndarray) -> Column:
    if isinstance(frames, (Rows, Delivered)) and (counts == counts[0]).all():
        whole = frames.value if isinstance(frames, Delivered) else frames.stacked()
        clips = whole.reshape((len(counts), int(counts[0]), *whole.shape[1:]))
        return Delivered(clips) if arrays.is_mxnet(clips) else Rows(clips, None, frames.library)
    values, ends = frames.unstacked(), np.cumsum(counts).tolist()
    return Items([np.stack(values[a:b]) for a, b in zip([0, *ends], ends)], frames.library)

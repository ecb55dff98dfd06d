"""GluonCV's `VideoClsCustom` on folders of frames, under one of its group transforms."""

from __future__ import annotations

import bisect
import itertools
import os
from typing import Any, Sequence, cast

import numpy as np

from batchload.common.errors import RowProblem, shape_text
from batchload.formats.decoding import Decoding
from batchload.graph import operations as op
from batchload.presets import fields, video
from batchload.presets.fields import NUMPY, Images
from batchload.sampling.draws import Draws, branch
from batchload.sampling.task import Indices, Task
from batchload.sources.base import checked_rows
from batchload.sources.photos import PhotoSource
from batchload.sources.stores import FileStore
from batchload.steps.base import ExplainRow, Step, without_bad_rows
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items, Rows
from batchload.stock.gluoncv_code import is_released
from batchload.stock.known import recognise

_OWN_STREAM = -1  # the random stream of the dataset, apart from those of its transforms
_AS_OPENCV = Decoding(always_rotates=True, max_pixels=1 << 30)


def has_frames(dataset: Any) -> bool:
    """Whether it is a stock `VideoClsCustom`, set up so that its reshaping keeps frames whole."""
    return (
        recognise(dataset) == "VideoClsCustom"
        and is_released("data.video_custom.classification")
        and hasattr(dataset, "clips")
        and not dataset.video_loader
        and dataset.name_pattern.lower().endswith((".jpg", ".jpeg", ".png"))
        and video.recipe_for(dataset.transform) is not None
        and video.size_of(dataset.transform) == (dataset.target_height, dataset.target_width)
        and dataset.skip_length == dataset.new_length * dataset.new_step
        and len(_order(dataset)) > 0
        and not (dataset.slowfast and (dataset.num_crop != 1 or dataset.new_length == 1))
    )


class _Paths(Sequence[Any]):
    """A store's table of all frames, clip after clip."""

    def __init__(self, dataset: Any) -> None:
        self.clips, self._dataset = list(dataset.clips), dataset
        self.starts = [0, *itertools.accumulate(max(length, 1) for _, length, _ in self.clips)]

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, index: Any) -> Any:
        clip = bisect.bisect_right(self.starts, index) - 1
        name = self._dataset.name_pattern % (index - self.starts[clip] + 1)
        return os.path.join(self.clips[clip][0], name), None


class _FrameStore(FileStore):
    def snapshot(self) -> list[Any]:
        return []  # the source compares the clips, which are far fewer


class FrameSource(PhotoSource):
    """Gives for each clip the indices of its frames in the store, and its label."""

    def __init__(self, name: str, reorderings: Sequence[Sequence[Any]], dataset: Any) -> None:
        self._dataset, self._paths = dataset, _Paths(dataset)
        super().__init__(name, reorderings, _FrameStore(self._paths), _AS_OPENCV)

    @property
    def is_current(self) -> bool:
        return self._paths.clips == list(self._dataset.clips) and super().is_current

    def read(self, indices: Indices, batch: Batch) -> tuple[Column, Column]:
        paths = self._paths
        rows = checked_rows(indices, len(paths.clips)).tolist()
        _, durations, labels = zip(*(paths.clips[row] for row in rows))
        rng = batch.draws(branch(_OWN_STREAM, 0))
        numbers = frame_numbers(self._dataset, rng, np.array(durations))
        in_store = numbers - 1 + [[paths.starts[row]] for row in rows]
        return Rows(in_store, None, NUMPY), Items(list(labels))

    def frames(self, indices: np.ndarray, batch: Batch) -> Column:
        """The photos, for a batch with a row for each."""
        return super().read(indices, batch)[0]


def frame_numbers(dataset: Any, rng: Draws, durations: np.ndarray) -> np.ndarray:
    """For each clip, the numbers of the files to read, segment after segment."""
    durations, segments, step = durations[:, None], dataset.num_segments, dataset.new_step
    room = durations - dataset.skip_length + 1  # the number of frames at which a segment can start
    if dataset.train and not dataset.test_mode:
        share, draws = room // segments, rng.random(segments)
        spread = share * np.arange(segments) + (share * draws).astype(np.int64)
        anywhere = np.sort(room * draws) * (durations > max(segments, dataset.skip_length))
        starts = np.where(share > 0, spread, anywhere)
    else:
        share = room / segments
        starts = share / 2 + share * np.arange(segments)
        starts *= room > (0 if dataset.test_mode else segments)
    firsts, lasts = starts.astype(np.int64)[..., None] + 1, durations[..., None]
    steps = np.minimum(np.arange(dataset.new_length), (lasts - 1 - firsts).clip(0) // step)
    numbers = firsts + step * steps
    if dataset.temporal_jitter:
        later = numbers + rng.integers(0, step, (1, dataset.new_length))
        numbers = np.where(later <= lasts, later, numbers)
    return numbers[..., _order(dataset)].reshape(len(numbers), -1)


def _order(dataset: Any) -> list[int]:
    """Which frames of a segment are used. For SlowFast, the fast ones and then the slow ones."""
    if not dataset.slowfast:
        return list(range(dataset.new_length))
    fast = range(dataset.fast_temporal_stride - 1, dataset.new_length, dataset.fast_temporal_stride)
    return [*fast, *(at for at in fast if not (at + 1) % dataset.slow_temporal_stride)]


class ClipsStep(Step):
    """Makes each clip's frames into an array of shape (segments, 3, frames, height, width)."""

    stream = _OWN_STREAM

    def __init__(self, dataset: Any, source: FrameSource) -> None:
        self._dataset, self._source, self._preset = dataset, source, dataset.transform
        self._recipe = cast(video.Recipe, video.recipe_for(self._preset))
        self.label = type(self._preset).__name__

    def lines(self) -> list[ExplainRow]:
        return [ExplainRow(self.label, "batched", "GluonCV's preset")]

    def run(self, batch: Batch) -> None:
        without_bad_rows(self._transform, batch, self.label)

    def _transform(self, batch: Batch) -> None:
        clips, labels = cast("tuple[Column, Column]", batch.data)
        indices, per_clip = clips.stacked().ravel(), clips.stacked().shape[1]
        names = [index for index in batch.task.indices for _ in range(per_clip)]
        frames = Batch(Task.outside_loader(names), skips=batch.failures is not None)
        photos = self._source.frames(indices, frames)
        if frames.failures:  # their files cannot even be opened
            _fail_their_clips(frames, batch)
            batch.drop_failed()
            return self.run(batch)
        images, dataset = Images(photos, photos.library), self._dataset
        sizes, operations = np.column_stack([images.heights, images.widths]), []
        if dataset.new_height > 0 and dataset.new_width > 0:
            sizes[:] = dataset.new_height, dataset.new_width
            operations.append(op.Resize(dataset.new_height, dataset.new_width, op.BILINEAR))
        height, width = video.size_of(self._preset)
        windows = self._recipe(self._preset, batch.draws(self.stream), sizes[::per_clip])
        operations += _cut_out(windows, sizes, height, width)
        pixels = images.through(*operations, library=NUMPY).stacked()
        _fail_their_clips(frames, batch)

        # A segment's frames, one below the other, are an image with the planes of the result.
        length, colours = len(_order(dataset)), video.normalizing(self._preset)
        flips = np.broadcast_to(windows.flips, len(clips)).repeat(per_clip // length)
        segments = Images.of(pixels.reshape(-1, length * height, width, 3))
        planes = segments.through(fields.mixed_to_planes(colours, length * height, width, flips))
        time = () if dataset.new_length == 1 else (length,)
        shape = len(clips), dataset.num_segments, 3, *time, height, width
        batch.data = Delivered(planes.deliver(photos.library).reshape(shape)), labels


def _fail_their_clips(frames: Batch, clips: Batch) -> None:
    for row, failure in (frames.failures or {}).items():
        assert clips.failures is not None
        position = clips.task.positions[row * len(clips) // len(frames)]
        clips.failures.setdefault(int(position), failure)


def _cut_out(windows: video.Windows, sizes: np.ndarray, height: int, width: int) -> list[Any]:
    """The operations that give the windows at that size. `sizes` has a row for each frame."""
    per_clip, operations = len(sizes) // len(windows.starts), []
    if windows.scaled is not None:
        sizes = windows.scaled.repeat(per_clip, axis=0)
        operations.append(op.Resize._make([*sizes.T, op.BILINEAR]))
    starts, sides = (
        windows.starts.repeat(per_clip, axis=0),
        np.tile((height, width), (len(sizes), 1)),
    )
    if windows.sides is not None:  # a later frame may be smaller than the first, and cut it short
        sides = np.minimum(windows.sides.repeat(per_clip, axis=0), sizes - starts)
    fits = ((starts >= 0) & (sides > 0) & (starts + sides <= sizes)).all(axis=1)
    for at in np.flatnonzero(~fits).tolist():
        text = f"has a frame of {shape_text(sizes[at])}, which is too small for its crop"
        raise RowProblem(at // per_clip, f"{text}; check new_height, new_width and the transform")
    return [*operations, op.Crop(*starts.T, *sides.T), op.Resize(height, width, op.BILINEAR)]

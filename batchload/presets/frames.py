"""GluonCV's `VideoClsCustom` on folders of frames, under one of its group transforms."""

from __future__ import annotations

import functools
import os
from typing import Any, Sequence, cast

import numpy as np

from batchload.common.errors import RowProblem, shape_text, with_origin
from batchload.formats.decoding import Decoding, Encoded
from batchload.formats.seeking import SeekIndex
from batchload.graph import operations as op
from batchload.presets import fields, video
from batchload.presets.fields import NUMPY, Images
from batchload.sampling.draws import Draws, branch
from batchload.sampling.task import Indices
from batchload.sources.base import checked_rows
from batchload.sources.photo_column import Photos
from batchload.sources.photos import PhotoSource
from batchload.sources.stores import FileStore
from batchload.steps.base import ExplainRow, Step, without_bad_rows
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Delivered, Items
from batchload.stock.gluoncv_code import is_released
from batchload.stock.known import recognise

_OWN_STREAM = -1  # a dataset's own, which moves no transform's
_AS_OPENCV = Decoding(always_rotates=True, max_pixels=1 << 30)


def has_frames(dataset: Any) -> bool:
    """Whether it is one, with settings under which its reshaping keeps each frame whole."""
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


class FrameSource(PhotoSource):
    """Gives for each clip a list of its frames, which are not decoded yet, and its label."""

    def __init__(self, name: str, reorderings: Sequence[Sequence[Any]], dataset: Any) -> None:
        super().__init__(name, reorderings, FileStore(dataset.clips), _AS_OPENCV)
        self._dataset = dataset

    def keep_seek_index(self, budget: int) -> None:
        self._index = SeekIndex(sum(duration for _, duration, _ in self._store.entries), budget)

    def read(self, indices: Indices, batch: Batch) -> tuple[Column, Items]:
        dataset, rows = self._dataset, checked_rows(indices, self._length).tolist()
        folders, durations, labels = zip(*(self._store.entries[row] for row in rows))
        batch.origins = dict(zip(batch.task.positions, folders))
        numbers = frame_numbers(dataset, batch.draws(branch(_OWN_STREAM, 0)), np.array(durations))
        clips: list[Any] = [None] * len(rows)
        for row, (folder, own) in enumerate(zip(folders, numbers.tolist())):
            try:
                clips[row] = self._frames(
                    [os.path.join(folder, dataset.name_pattern % n) for n in own]
                )
            except OSError as error:
                batch.fail(row, error, self.name)
        return Items(clips), Items(list(labels))

    def lines(self) -> list[ExplainRow]:
        rows = [ExplainRow(self.name, "batched reads", "decodes its frames without the GIL")]
        if cache := self._cache:
            held = f"{len(cache.others):,} frames so far, within {cache.budget / 1e6:,.0f} MB"
            rows.append(ExplainRow("cache", "batched", held))
        return rows

    def _frames(self, paths: list[str]) -> list[Any]:
        cached = self._cache.others if self._cache else {}
        found: dict[str, Any] = {path: cached.get(path) for path in paths}
        files = FileStore([(path, path) for path, pixels in found.items() if pixels is None])
        for at, file in enumerate(files.fetch_many(range(len(files))) if len(files) else ()):
            data, path = file or files.fetch(at)
            try:
                found[path] = Encoded(data, _AS_OPENCV, path)
            except OSError as error:
                raise with_origin(error, path) from None
        return [found[path] for path in paths]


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
        clips, labels = cast("tuple[Items, Items]", batch.data)
        frames = [frame for clip in clips.values for frame in clip]
        photos = Photos.of(frames, self._source.reader(), functools.partial(self._fail, batch))
        images, dataset = Images(photos, photos.library), self._dataset
        sizes, operations = np.column_stack([images.heights, images.widths]), []
        if dataset.new_height > 0 and dataset.new_width > 0:
            sizes[:] = dataset.new_height, dataset.new_width
            operations.append(op.Resize(dataset.new_height, dataset.new_width, op.BILINEAR))
        per_clip, (height, width) = len(frames) // len(clips), video.size_of(self._preset)
        windows = self._recipe(self._preset, batch.draws(self.stream), sizes[::per_clip])
        operations += _cut_out(windows, sizes, height, width)
        pixels = images.through(*operations, library=NUMPY).stacked()

        # A segment's frames, one below the other, are an image with the planes of the result.
        length, colours = len(_order(dataset)), video.normalizing(self._preset)
        flips = np.broadcast_to(windows.flips, len(clips)).repeat(per_clip // length)
        segments = Images.of(pixels.reshape(-1, length * height, width, 3))
        planes = segments.through(fields.mixed_to_planes(colours, length * height, width, flips))
        time = () if dataset.new_length == 1 else (length,)
        shape = len(clips), dataset.num_segments, 3, *time, height, width
        batch.data = Delivered(planes.deliver(photos.library).reshape(shape)), labels

    def _fail(self, batch: Batch, frame: Encoded, error: OSError) -> None:
        for row, clip in enumerate(cast("tuple[Items, Items]", batch.data)[0].values):
            if any(each is frame for each in clip):
                batch.fail(row, with_origin(error, frame.key), self._source.name)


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

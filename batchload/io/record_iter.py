"""`ImageRecordIter`: MXNet's iterator, run as a plan."""

from __future__ import annotations

import math
import os
import warnings
from typing import Any

import mxnet as mx
import numpy as np

from batchload.bridge import arrays, devices
from batchload.common.arguments import Arguments
from batchload.common.errors import shape_text
from batchload.common.text import escaped
from batchload.execution.executor import Executor
from batchload.execution.feed import Feed
from batchload.execution.settings import Settings
from batchload.formats.recordio import DamagedFile
from batchload.io.augmenter import augmenter
from batchload.io.options import Lacking, Options, parsed
from batchload.io.order import Pass
from batchload.io.records import IteratorDataset
from batchload.planning.declared import BatchTransformed
from batchload.planning.explain import Explanation
from batchload.planning.planner import plan_for
from batchload.sampling.task import as_array
from batchload.steps.batch import Batch, SampleError
from batchload.steps.selection import Selection

_MOST_AHEAD = 16  # batches, as in MXNet. Each thread works on one of its own.
_LARGEST_CACHED_SIDE = 128
_SMALLEST_SIDE_TO_GAIN_UNCACHED = 64  # below it, our Python for each image outweighs the rest


class ImageRecordIter(mx.io.DataIter):
    """``mx.io.ImageRecordIter``, with its keyword arguments, defaults and batches.

    An option that it lacks raises `NotImplementedError`. Under `batchload.install`, MXNet's own
    iterator takes over then.

    Parameters
    ----------
    cache : int or str
        A RAM budget for decoded images. By default 1 GB if `data_shape` is 128×128 or smaller.
    seek_index : int or str
        As for `batchload.DataLoader`, but None means the default. 0 turns it off.
    on_error : {"raise", "skip"}
        "skip" leaves damaged records out. Their batch is filled with repeats, which `pad` counts.
    max_errors : int
        How many records an epoch may skip before that is an error. By default 100.

    Attributes
    ----------
    provide_data, provide_label : list of DataDesc
        The name, shape and dtype of the images and of the labels.
    errors : list of SampleError
        The records that the latest epoch skipped, each with an ``index`` and an ``error``.

    Notes
    -----
    It lacks: folders, lists and URLs as the path; 4 channels; another `aug_seq`; and an
    `inter_method` of 2, 4, 9 or 10 with rotation, shear, scale or an aspect ratio outside
    `random_resized_crop`. Besides the differences that the manual lists:

    - With `random_h`, `random_s` or `random_l`, under one value in 500 is rounded the other way.
    - A batch larger than the file repeats records, and a partial ``.idx`` gives only its records.
    - A list as `rotate_list` keeps its first angle, and a `mean_img` that is too small is an error.
    - A random crop that is resized to its image's own size is right, unlike MXNet's.
    - It uses up to 16 threads. Batches are on ``cpu(0)``, and pinned only if there is a GPU.
    - JPEGs are turned by their EXIF orientation if the installed MXNet's iterator turns them.

    Examples
    --------
    >>> batches = ImageRecordIter(
    ...     path_imgrec="train.rec", data_shape=(3, 32, 32), batch_size=128, shuffle=True,
    ...     pad=4, rand_crop=True, rand_mirror=True,
    ... )  # doctest: +SKIP
    >>> batches.next().data[0].shape  # doctest: +SKIP
    (128, 3, 32, 32)
    """

    def __init__(self, **options: Any) -> None:
        check = Arguments(self)
        self._options = given = parsed(options, check)
        self._cache = cache = check.byte_count("cache", _cache(given))
        seek_index = check.byte_count("seek_index", given.seek_index) or 0
        super().__init__(given.batch_size)
        self._records = records = IteratorDataset(given)
        has_mean_image = given.mean_img and given.dtype != "uint8"
        mean_image = _mean_image(given) if has_mean_image else None
        dataset = BatchTransformed(records, augmenter(given, mean_image), Selection())
        self._plan = plan_for(dataset, None, "auto", cache, None, seek_index)
        self._executor = Executor(self._plan.ahead, self._plan.rest, _settings(given))
        self._pins = given.ctx == "gpu" and given.device_id >= 0 and mx.context.num_gpus() > 0
        self._repeats = False
        self._begin(Pass(given, len(records)))
        # As in MXNet, a file or an option that cannot work fails now.
        self._is_peeked = self._advance()
        if not self._is_peeked:  # every record was skipped
            raise self.errors[0].error
        data, label = self.getdata(), self.getlabel()
        self.provide_data = [mx.io.DataDesc(given.data_name, data.shape, data.dtype)]
        self.provide_label = [mx.io.DataDesc(given.label_name, label.shape, label.dtype)]

    def reset(self) -> None:
        """Begin the next epoch. With `round_batch`, it starts after the records that padded."""
        if not self._is_peeked:  # otherwise nothing of this epoch has been delivered yet
            self._feed.stop()
            self._begin(self._pass.following(self._reached))

    def iter_next(self) -> bool:
        is_peeked, self._is_peeked = self._is_peeked, False
        return is_peeked or (self._repeats and self._reached > 0) or self._advance()

    def next(self) -> mx.io.DataBatch:
        if not self.iter_next():
            raise StopIteration
        return mx.io.DataBatch([self.getdata()], [self.getlabel()], self.getpad(), self.getindex())

    def getdata(self) -> Any:
        return self._fields[0]

    def getlabel(self) -> Any:
        return self._fields[1]

    def getpad(self) -> int:
        return self._pad

    def getindex(self) -> np.ndarray:
        return np.zeros(self.batch_size, np.uint64)  # MXNet's iterator never fills it in either

    def debug_skip_load(self) -> None:
        """Repeat one batch without end, to time a network without its loading."""
        self._repeats = True

    def explain(self) -> Explanation:
        """Say how each step runs. The result prints as a table."""
        return Explanation(self._plan.lines(), self._executor.describe())

    def _begin(self, following: Pass) -> None:
        self._pass, self._reached, self._pad = following, 0, 0
        self._skipped: list[SampleError] = []
        self._executor.expect(is_slow=self._plan.source.is_slow)
        self._feed = Feed(following.tasks(), self._executor)
        self._batches = iter(self._feed.take, None)

    def _advance(self) -> bool:
        self.errors = self._skipped  # not in `reset`, so that the user can still read them
        for batch in self._batches:
            self._executor.finish(batch)
            if batch.failures:
                self._report(list(batch.failures.values()))
            own = np.count_nonzero(as_array(batch.task.positions) < self._pass.length)
            if own:
                self._fields, self._pad = self._delivered(batch), self.batch_size - own
                self._reached = batch.task.cursor_after
                return True
        self._feed.stop()
        return False

    def _delivered(self, batch: Batch) -> list[Any]:
        legacy, fields = arrays.ArrayLibrary.LEGACY, batch.result
        if len(batch) < self.batch_size:  # a bound Module takes no other shape
            rows = np.arange(self.batch_size) % len(batch)
            fields = [arrays.copy_in(arrays.view(field)[rows], legacy) for field in fields]
        fields = [arrays.as_library(field, legacy) for field in fields]
        return devices.pinned(fields, self._options.device_id) if self._pins else fields

    def _report(self, failures: list[SampleError]) -> None:
        for failure in failures:
            if any(failure.index == known.index for known in self.errors):  # it came again, to pad
                continue
            self.errors.append(failure)
            reason = escaped(f"{type(failure.error).__name__}: {failure.error}")
            if len(self.errors) > self._options.max_errors:
                raise RuntimeError(
                    f"more than max_errors={self._options.max_errors} records failed in this "
                    f"epoch; see the iterator's errors, or raise the limit. The last was {reason}"
                ) from failure.error
            message = f"batchload skipped record {failure.index}: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def in_place_of_mxnets(options: dict[str, Any]) -> ImageRecordIter:
    """Raises `Lacking` where MXNet's iterator would be faster, or may take what ours refuses."""
    try:
        iterator = ImageRecordIter(**options)
    except DamagedFile:
        raise
    except (ValueError, OSError) as error:
        raise Lacking(f"batchload cannot run this iterator ({error})") from error
    if iterator._options.on_error == "skip":  # which MXNet's cannot
        return iterator
    records, size = iterator._records, iterator._options.data_shape
    try:
        shape = records.first_shape()
    except OSError:  # which its batch will report
        return iterator
    needed = len(records) * math.prod(shape)
    if max(*shape, *size) < _SMALLEST_SIDE_TO_GAIN_UNCACHED and (iterator._cache or 0) < needed / 2:
        iterator._feed.stop()
        raise Lacking(
            "batchload's ImageRecordIter is faster on such small images only if it caches them "
            f"(cache='{math.ceil(needed * 1.1 / 1e6)}MB' would do)"
        )
    return iterator


def _cache(options: Options) -> str:
    """Decoding a small image costs many times as much as all the rest, and keeping it little."""
    if options.cache != "auto":
        return options.cache
    return "1GB" if max(options.data_shape) <= _LARGEST_CACHED_SIDE else "0"


def _settings(options: Options) -> Settings:
    threads = min(options.preprocess_threads, _MOST_AHEAD)
    return Settings(
        backend="auto",
        num_workers=threads,
        prefetch=min(max(options.prefetch_buffer, threads + 1), _MOST_AHEAD),
        thread_pool=False,
        timeout=float("inf"),
        start_method=None,
        worker_memory=None,
        is_seeded=True,
        skips=options.on_error == "skip",
    )


def _mean_image(options: Options) -> np.ndarray:
    """As in MXNet, a file that is missing is made from the augmented images of one epoch."""
    path = options.mean_img
    if not os.path.exists(path):
        plain = options._replace(mean_img="", dtype="float32")
        total, count = np.zeros(options.data_shape), 0
        for batch in ImageRecordIter(**plain._asdict()):
            own = arrays.view(batch.data[0])[: options.batch_size - batch.pad]
            total, count = total + own.sum(axis=0, dtype=float), count + len(own)
        unfinished = f"{path}.{os.getpid()}"  # since other ranks may be looking for it
        mx.nd.save(unfinished, {"mean_img": mx.nd.array(total / count)})
        os.replace(unfinished, path)
    saved = mx.nd.load(path)
    images = list(saved.values() if isinstance(saved, dict) else saved)
    shapes = [image.shape for image in images]
    if list(map(len, shapes)) != [3] or np.less(shapes[0], options.data_shape).any():
        raise DamagedFile(  # MXNet would read past its end
            f"mean_img must hold one array of at least {shape_text(options.data_shape)}, but "
            f"{path} has {', '.join(map(shape_text, shapes)) or 'none'}; to have a mean computed, "
            "name a file that does not exist yet"
        )
    # Of a larger one, MXNet takes the top left corner, wherever the crop lies.
    return np.ascontiguousarray(images[0].asnumpy()[tuple(map(slice, options.data_shape))])

"""Give file-backed datasets, Gluon's and ours, their batched source."""

from __future__ import annotations

import functools
import os
import warnings
import weakref
from typing import Any, Callable, NamedTuple, Sequence

from batchload import transforms as T
from batchload.capture import stock
from batchload.formats.decoding import Decoding
from batchload.formats.recordio import RecordFile
from batchload.presets.catalogue import recipe_for
from batchload.presets.frames import ClipsStep, FrameSource, has_frames
from batchload.presets.mixup import MixupStep, is_mixup
from batchload.sources.annotated import AnnotatedSource, FlatLabelSource, listed_files
from batchload.sources.base import Source
from batchload.sources.joined import Joined
from batchload.sources.photo_dataset import PhotoDataset, opened
from batchload.sources.photos import PhotoSource, RecordSource
from batchload.sources.stores import FileStore, JoinedStore, RecordStore, Store
from batchload.steps.attached import Attached
from batchload.steps.base import Step
from batchload.steps.sample_step import Passing, SampleCall
from batchload.steps.selection import Selection
from batchload.stock import gluon_files, gluoncv_files
from batchload.stock.known import recognise
from batchload.transforms.geometry import is_random

_warned: weakref.WeakSet[Any] = weakref.WeakSet()


class FileSource(NamedTuple):
    source: Source
    function: Callable[..., Any] | None  # the dataset's own `transform=`
    parts: list[Any]
    stages: tuple[Attached | Step, ...] = ()  # what its `__getitem__` does after decoding


def source_for(dataset: Any, reorderings: Sequence[Sequence[Any]]) -> FileSource | None:
    name = type(dataset).__name__
    if getattr(type(dataset), "__getitem__", None) is PhotoDataset.__getitem__:
        store, decoding, function = opened(dataset)
        return FileSource(
            PhotoSource(name, reorderings, store, decoding), function, [store.entries]
        )
    if (annotated := gluoncv_files.annotated(dataset, recipe_for)) is not None:
        stages = (Attached(T.Cast(), -1, keeps_library=True),) * annotated.has_masks
        source: Source = AnnotatedSource(name, reorderings, annotated)
        return FileSource(source, annotated.preset, [dataset, AnnotatedSource], stages)
    if is_mixup(dataset):
        return _mixed_up(dataset, reorderings)
    files = gluon_files.files_of(dataset)
    if recognise(dataset) in ("LstDetection", "RecordFileDetection"):
        return _with_flat_labels(dataset, reorderings, files)
    if files is None or files.flag not in (None, 0, 1):
        return None
    if isinstance(files, gluon_files.Folder):
        _warn_of_hidden(dataset, files.classes)
        images: Store = FileStore(files.items)
        parts: list[Any] = [files.items]
    elif (records := _same_records(files)) is not None:
        images, parts = records, [dataset, files.path]
        if files.flag is None:
            return FileSource(RecordSource(name, reorderings, records), None, parts)
    else:
        return None
    source = PhotoSource(name, reorderings, images, Decoding(is_grey=not files.flag))
    return FileSource(source, files.function, [*parts, files.flag])


def frames_for(dataset: Any, reorderings: Sequence[Sequence[Any]]) -> FileSource | None:
    """For a dataset of videos, which is read together with its transform."""
    if not has_frames(dataset):
        return None
    source = FrameSource(type(dataset).__name__, reorderings, dataset)
    parts = [dataset, dataset.clips, dataset.transform]
    return FileSource(source, None, parts, (ClipsStep(dataset, source),))


def joined_source(joined: Joined, reorderings: Sequence[Any]) -> FileSource | None:
    """One source, and so one cache, for datasets of photos that are decoded alike."""
    found: list[Any] = [source_for(dataset, ()) for dataset in joined.datasets]
    for each in found:
        if each is None or type(each.source) is not PhotoSource or each.stages:
            return None
        if (each.function, each.source.decoding) != (found[0].function, found[0].source.decoding):
            return None
    store = JoinedStore([each.source.store for each in found])
    reorderings = [*reorderings, functools.partial(joined.numbered, store.starts)]
    source = PhotoSource(joined.name, reorderings, store, found[0].source.decoding)
    parts = [part for each in found for part in each.parts]
    return FileSource(source, found[0].function, [*parts, *store.starts])


def fixed_resize(stage: Any) -> T.Resize | None:
    """The transform, if this stage does nothing but resize the image, always alike."""
    if isinstance(stage, Attached) and stage.selection == Selection():
        transform = stage.transform
    elif isinstance(stage, SampleCall) and stage.passing is Passing.FIRST:
        transform = stock.batched(stage.function)
    else:
        return None
    return transform if type(transform) is T.Resize and not is_random(transform) else None


def _with_flat_labels(
    dataset: Any, reorderings: Sequence[Sequence[Any]], records: Any
) -> FileSource | None:
    if recognise(dataset) == "LstDetection":
        store: Store | None = listed_files(dataset)
    else:
        store = None if records is None else _same_records(records)
    if store is None or not gluoncv_files.has_flat_labels(dataset):
        return None
    source = FlatLabelSource(type(dataset).__name__, reorderings, store, dataset)
    return FileSource(source, None, [dataset, FlatLabelSource, records and records.path])


def _mixed_up(dataset: Any, reorderings: Sequence[Sequence[Any]]) -> FileSource | None:
    inner = source_for(dataset._dataset, reorderings)
    if inner is None or inner.stages or inner.function:
        return None
    if not isinstance(inner.source, (AnnotatedSource, FlatLabelSource)):
        return None
    step = MixupStep(dataset, inner.source)
    return inner._replace(parts=[dataset, *inner.parts], stages=(step,))


def _same_records(files: gluon_files.Records) -> RecordStore | None:
    """None if the path no longer leads to the file that MXNet has open.

    The file may have been moved or replaced, or the working folder may have changed.
    """
    if not os.path.isfile(files.path):
        return None
    store = RecordStore(RecordFile(files.path), files.offsets)
    for index in {0, len(store) // 2, len(store) - 1} if len(store) else ():
        try:
            record = store.record(index)
        except OSError:  # reported with its batch; one read past the end would end MXNet's reader
            continue
        if record != files.offsets.record(index):
            return None
    return store


def _warn_of_hidden(dataset: Any, classes: Sequence[str]) -> None:
    hidden = [name for name in classes if name.startswith(".")]
    if hidden and dataset not in _warned:
        _warned.add(dataset)
        warnings.warn(
            f"Gluon's ImageFolderDataset counts the hidden folder {hidden[0]} as class "
            f"{classes.index(hidden[0])}, which shifts the labels after it. They are kept as they "
            "are; delete the folder or use batchload.datasets.ImageFolderDataset.",
            stacklevel=2,
        )

"""For a step that stays per sample: what it is, its share of the time, and what would help most."""

from __future__ import annotations

import os
from typing import NamedTuple

from batchload import transforms as T
from batchload.capture.survey import library_calls
from batchload.common.limits import usable_cores
from batchload.common.naming import library_of, location_of
from batchload.steps.base import ExplainRow
from batchload.steps.sample_step import IN_TURN

_SMALL_SHARE, _LARGE_SHARE = 0.1, 0.5
# For one sample: less does not repay a worker, and of more, decoding is the smaller part.
_WORKER_SECONDS, _HEAVY_SECONDS = 100e-6, 8e-3
_MOST_WORKERS = 8
_OVERLOAD = 1.5  # running threads for each core
_READERS = {  # those that `cache=` covers
    "cv2.imread": "OpenCV",
    "PIL.open": "Pillow",
    **dict.fromkeys(["mxnet.imread", "mxnet.imdecode"], "MXNet"),
    **dict.fromkeys(["mxnet.ImageFolderDataset", "mxnet.ImageRecordDataset"], "MXNet"),
}
_EQUIVALENTS = {  # beside the Blocks, which have the same names
    "Resize": "imresize resize_short ResizeAug ForceResizeAug",
    "RandomResizedCrop": "random_size_crop RandomSizedCropAug",
    "RandomCrop": "random_crop RandomCropAug",
    "CenterCrop": "center_crop CenterCropAug",
    "RandomFlipLeftRight": "random_flip_left_right HorizontalFlipAug",
    "RandomColorJitter": "random_color_jitter ColorJitterAug",
    "RandomLighting": "random_lighting LightingAug",
    "ToTensor": "to_tensor",
    "Normalize": "normalize color_normalize ColorNormalizeAug",
}


class Situation(NamedTuple):
    """What is known of a step and its loader. Times and shares are None before any batch."""

    share: float | None = None  # of all the time that a batch takes
    seconds: float | None = None  # for one sample
    wait_share: float | None = None  # of the training loop's time; None until it has settled
    reads_photos: bool = False  # whether the dataset is one of photos
    is_vectorized: bool = True
    has_cache: bool = False
    spare_cores: int = 0  # that further workers could use for this step
    workers: int = 0
    is_left_to_caller: bool = False  # in the place of spawned workers


def spare_cores(workers: int) -> int:
    """None on a machine that is overloaded, where further workers would slow the loader down."""
    load = os.getloadavg()[0] if hasattr(os, "getloadavg") else 0
    is_overloaded = load > _OVERLOAD * (os.cpu_count() or 1)
    return 0 if is_overloaded or usable_cores() == 1 else usable_cores() - workers


def advised(row: ExplainRow, situation: Situation) -> ExplainRow:
    """The row's note is a reason, and after a semicolon perhaps what would get its code traced."""
    reason, _, fix = row.note.partition("; ")
    share = "" if situation.share is None else f"{situation.share:.0%} of the time"
    if situation.is_vectorized and IN_TURN not in reason:
        calls, uses_only_mxnet = library_calls(row.function)
        readers = sorted({_READERS[call] for call in calls & _READERS.keys()})
        library = library_of(row.function)
        # Tracing stops at the first call that it does not know, which says little about such code.
        if readers or library not in ("", "Gluon", "batchload"):
            what = f"reads images with {' and '.join(readers)}" if readers else "runs as written"
            place = f"{library}'s code" if library else f"{location_of(row.function)}:"
            reason, fix = f"{place} {what}".lstrip(": "), ""
        fix = "" if row.step.endswith(".__getitem__") else fix
        if uses_only_mxnet and not library:
            fix = _replacement(calls) or fix
        fix = _change(situation, fix, bool(readers) or situation.reads_photos)
    return row._replace(note="; ".join(filter(None, [reason, share, fix])))


def _replacement(calls: set[str]) -> str:
    called = {call.partition(".")[2] for call in calls if call.startswith(("mxnet.", "batchload."))}
    names = [name for name, equals in _EQUIVALENTS.items() if called & {name, *equals.split()}]
    names += sorted(called & set(T.__all__) - {*names, "Compose", "Transform"})
    if names:
        return f"do its image work with transform_batch and batchload's {', '.join(names)}"
    return "use batchload.datasets.ImageListDataset" if "mxnet.imread" in calls else ""


def _change(situation: Situation, fix: str, reads_images: bool) -> str:
    share, seconds, wait_share = situation.share, situation.seconds, situation.wait_share
    if wait_share is not None and wait_share < _SMALL_SHARE:
        return "nothing to gain, since the loop hardly waits"
    is_large = share is not None and share >= _LARGE_SHARE
    if situation.is_left_to_caller and is_large and (wait_share or 1) >= _LARGE_SHARE:
        return 'the loop waits mostly for this code, so pass backend="processes"'
    is_small = share is not None and wait_share is not None and share < _SMALL_SHARE
    cache = workers = ""
    if reads_images and not situation.has_cache:
        cache = 'pass cache="4GB", or as much RAM as you can spare'
    if situation.spare_cores > 0 and (seconds or 0) >= _WORKER_SECONDS:
        count = min(situation.workers + situation.spare_cores, _MOST_WORKERS)
        workers = f"pass num_workers={count}" if count > situation.workers else ""
    if is_small:
        return cache or "nothing to gain"
    if (seconds or 0) >= _HEAVY_SECONDS:
        ranked = [workers, cache, fix]
    else:
        ranked = [fix, cache, workers] if is_large else [cache, fix, workers]
    return next(filter(None, ranked), "" if share is None else "no simple change would help")

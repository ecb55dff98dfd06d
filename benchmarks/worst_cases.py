"""The pipelines on which batchload comes nearest to being slower than Gluon, or larger."""

from __future__ import annotations

import argparse
import gc
import pathlib
import tempfile
import warnings
from typing import Any, Callable

import numpy as np
from mxnet import gluon
from PIL import Image

import batchload
from benchmarks import hard_pipelines, probes
from benchmarks.report import Section, Target, number, table
from benchmarks.timing import epochs_of, for_at_least, race

_PHOTOS, _PHOTO_SIZE = 64, (2400, 1800)
_METHOD = (
    "Each case leaves little to batch, and runs unchanged under both loaders. Times are CPU "
    "microseconds for a sample, those of workers included, over whole epochs in turns. "
    f"`{hard_pipelines.EXCEPTION.__name__}` is the one kind that is slower by design: a large "
    "sample of a writable NumPy array is copied before your code gets it."
)
_MEMORY = (
    f"What one batch of {_PHOTOS} photos of {_PHOTO_SIZE[0]}×{_PHOTO_SIZE[1]} adds to the "
    "process at its peak, where the dataset's code shrinks each photo:"
)


def run(options: argparse.Namespace) -> Section:
    times = {
        case.__name__: cpu_microseconds(case, rounds=1 if options.quick else 5)
        for case in (*hard_pipelines.CASES, hard_pipelines.EXCEPTION)
    }
    gains = {name: stock / ours for name, (stock, ours) in times.items()}
    peaks = _peak_megabytes()
    growth = {name: ours / stock for name, (stock, ours) in peaks.items()}
    slowest = min((case.__name__ for case in hard_pipelines.CASES), key=gains.__getitem__)
    largest = max(growth, key=growth.__getitem__)
    parts = [
        _METHOD,
        table(["Case", "Gluon", "batchload", "Gain"], _rows(times, gains)),
        _MEMORY,
        table(["Case", "Gluon, MB", "batchload, MB", "Ratio"], _rows(peaks, growth)),
    ]
    targets = [
        Target.at_least(f"The slowest, `{slowest}`", gains[slowest], 0.95, aim=1),
        Target.at_most(f"Peak memory over Gluon's, `{largest}`", growth[largest], 2, "×"),
    ]
    return Section("Worst cases", parts, targets)


def cpu_microseconds(case: Callable[[], Any], rounds: int) -> list[float]:
    """For a sample, under Gluon's loader and under ours."""
    gc.collect()  # ends the workers of Gluon's last loader
    (theirs, their_options), (ours, our_options) = case(), case()
    stock = gluon.data.DataLoader(theirs, **their_options)
    with warnings.catch_warnings(), batchload.DataLoader(ours, **our_options) as loader:
        warnings.simplefilter("ignore")  # ours, about the copies
        # The system counts the CPU time of other processes only in steps of 10 ms.
        seconds = 0.5 if "num_workers" in our_options else 0.15
        loaders = {"Gluon": stock, "batchload": loader}
        contenders = {name: for_at_least(seconds, epochs_of(it)) for name, it in loaders.items()}
        return [1e6 * rate.cpu_seconds for rate in race(contenders, rounds).values()]


def _peak_megabytes() -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as root:
        folder = pathlib.Path(root, "photos")
        folder.mkdir()
        photo = Image.fromarray(hard_pipelines.noise(18, 24, 3, dtype=np.uint8)).resize(_PHOTO_SIZE)
        for count in range(_PHOTOS):
            photo.putpixel((0, 0), (4 * count, 0, 0))  # so that no cache takes them for one
            photo.save(folder / f"{count}.jpg")
        return {
            case: [
                probes.fresh(probes.peak_memory_of_shrunk_photos, root, case, is_ours)
                for is_ours in (False, True)
            ]
            for case in hard_pipelines.SHRINKERS
        }


def _rows(figures: dict[str, list[float]], ratios: dict[str, float]) -> list[tuple[str, ...]]:
    return [
        (f"`{name}`", *map(number, pair), number(ratios[name]) + "×")
        for name, pair in figures.items()
    ]

"""JPEGs in RecordIO and in folders: speed, the cache, very long indices and memory."""

from __future__ import annotations

import argparse
import pathlib
import statistics
import tempfile

import numpy as np
from mxnet import gluon

import batchload
from benchmarks import data, limits, lineup, peers, photo_sets, probes, workloads
from benchmarks.lineup import Lineup, Pace
from benchmarks.probes import fresh
from benchmarks.report import Section, Target, table
from benchmarks.timing import epochs_of, for_at_least, race

_RECORDS = 1280
_MANY_RECORDS = 1_300_000
_THUMBNAILS = 10_000
_BATCH_MB = data.BATCH_SIZES["photos"] * 3 * data.CROP**2 * 4 / 1e6
# Four are prefetched, one is being fetched, one is held, and each thread has decoded photos.
_MOST_BATCHES = 8

_LATER = "batchload, 2 threads"
_FIRST = "batchload, 2 threads, first epoch"
_ONE_THREAD = "batchload, 1 thread"
_CACHED = 'batchload, 2 threads, `cache="4GB"`'
_RECIPES = {
    "imagenet": "The ImageNet recipe, which adds colour jitter and lighting",
    "validation": "Resize(256), CenterCrop(224), ToTensor, Normalize",
}


def run(options: argparse.Namespace) -> Section:
    jpegs, origin = photo_sets.as_asked(options, _RECORDS)
    pace = Pace(7, 1).as_asked(options)
    method = (
        f"{len(jpegs):,} JPEGs {origin}, of {statistics.mean(map(len, jpegs)) / 1000:.0f} kB on "
        f"average, repeated to {_RECORDS:,} records that are in the system's file cache. Batch 64: "
        f"RandomResizedCrop(224), random flip, ToTensor, Normalize. {pace}. batchload gets Gluon's "
        "own `ImageRecordDataset` and transforms. Its first epoch is that of a new dataset and "
        "loader; the other rows are later epochs. PyTorch and DALI read the same JPEGs as files."
    )
    section = Section("Photos", [method, lineup.METHOD, lineup.peers_note()])
    with tempfile.TemporaryDirectory(prefix="batchload-photos-") as name:
        folder = pathlib.Path(name)
        photo_sets.write(folder, jpegs, _RECORDS)
        _add_speed(section, folder, jpegs, pace)
        for workload in _RECIPES:
            _add_recipe(section, folder, workload, pace)
        _add_thumbnails(section, folder, Pace(5, 0.3).as_asked(options))
        _add_long_index(section, folder)
        _add_memory(section, folder, jpegs)
    return section


def _add_speed(section: Section, folder: pathlib.Path, jpegs: list[bytes], pace: Pace) -> None:
    def records() -> gluon.data.Dataset:
        return workloads.stock_way("photos", workloads.source("photos", folder))

    def first_epoch() -> int:
        with batchload.DataLoader(
            records(), data.BATCH_SIZES["photos"], True, num_workers=2
        ) as new:
            return epochs_of(new)()

    files = workloads.stock_way(
        "photos", gluon.data.vision.ImageFolderDataset(str(folder / "images"))
    )
    with Lineup("photos", pace, folder) as loaders:
        loaders.add_peers()
        loaders.add_batchload(_ONE_THREAD, records(), num_workers=1)
        loaders.add_batchload(_LATER, records(), num_workers=2)
        loaders.add(_FIRST, first_epoch)
        loaders.add_batchload(f"{_LATER}, `ImageFolderDataset`", files, num_workers=2)
        loaders.add_batchload(_CACHED, records(), num_workers=2, cache="4GB")
        loaders.add("Limit: decoding whole photos, 2 threads", limits.decode_alone(jpegs))
        results = loaders.race()
    section.parts.append(results.table())
    section.chart["JPEG photos, cropped, resized and normalised"] = results.chart(
        {"batchload, import swapped": _LATER}
    )
    gain = results[_LATER] / results[_ONE_THREAD]
    rivals = [peers.DALI, peers.FFCV]
    section.targets += [
        *results.against("Uncached, over stock", _LATER, peers.STOCK, 3.5),
        *results.against("Uncached, over `ImageRecordIter`", _LATER, [peers.RECORD_ITER], 3),
        *results.against("Uncached, over DALI", _LATER, [peers.DALI], 1.15),
        *results.against("Uncached, over the faster of DALI and FFCV", _LATER, rivals, 2.3, 2.5),
        Target.at_least("Uncached, 2 threads over 1", gain, 1.7, aim=1.9),
        *results.against("Cached, over stock", _CACHED, peers.STOCK, 15),
    ]


def _add_recipe(section: Section, folder: pathlib.Path, workload: str, pace: Pace) -> None:
    dataset = workloads.stock_way(workload, workloads.source(workload, folder))
    with Lineup(workload, pace, folder) as loaders:
        loaders.add_peers()
        loaders.add_batchload(_LATER, dataset, num_workers=2)
        results = loaders.race()
    section.parts += [f"### {_RECIPES[workload]}", results.table()]
    measure, aim = f"{_RECIPES[workload]}, over stock", 4 if workload == "validation" else None
    section.targets += results.against(measure, _LATER, peers.STOCK, 3, aim)


def _add_thumbnails(section: Section, folder: pathlib.Path, pace: Pace) -> None:
    images = data.arrays("cifar")[0][:_THUMBNAILS]
    photo_sets.write_thumbnails(folder / "thumbnails", images)
    sources = {
        "Arrays": gluon.data.ArrayDataset(images, np.zeros(len(images), np.int64)),
        "A cached folder": gluon.data.vision.ImageFolderDataset(str(folder / "thumbnails")),
    }
    arguments = {"shuffle": True, "num_workers": 2, "seed": 0, "cache": "4GB"}
    loaders = {
        name: batchload.DataLoader(
            workloads.batch_way("cifar", source), data.BATCH_SIZES["cifar"], **arguments
        )
        for name, source in sources.items()
    }
    for _ in range(2):  # the epoch that fills the cache, and one that reads it
        for expected, actual in zip(*loaders.values()):
            np.testing.assert_array_equal(actual[0].asnumpy(), expected[0].asnumpy())
    contenders = {
        name: for_at_least(pace.seconds, epochs_of(each)) for name, each in loaders.items()
    }
    rates = race(contenders, pace.rounds)
    section.parts += [
        "### A cached folder of small images",
        f"{_THUMBNAILS:,} PNG files of 32×32 through `cifar`'s transforms, beside the same pixels "
        f"in an array. The batches are checked to be equal. {pace}.",
        table(["Source", "Images per second"], list(rates.items())),
    ]
    gain = rates["A cached folder"].median / rates["Arrays"].median
    section.targets.append(
        Target.at_least("A cached folder of 32 px images, over arrays", gain, 0.9)
    )


def _add_long_index(section: Section, folder: pathlib.Path) -> None:
    small, large = folder / "photos.rec", folder / "long.rec"
    photo_sets.write_long_index(large, small, _MANY_RECORDS)
    costs = {
        name: fresh(probes.cost_of_records, str(small), str(large), name == "batchload's")
        for name in ("Gluon's", "batchload's")
    }
    header = ["`ImageRecordDataset`", "Dataset, s", "Dataset, MB", "Loader, s", "Loader, MB"]
    rows = [(name, *(f"{value:.2f}" for value in cost.values())) for name, cost in costs.items()]
    section.parts += [
        "### 1.3 million records",
        f"An index of {_MANY_RECORDS:,} lines that point into the same records. The figures are "
        f"what it costs beyond one of {_RECORDS:,} lines, in a new process: first to make the "
        "dataset, then to make a shuffling loader and take its first batch.",
        table(header, rows),
    ]
    seconds, size = (max(c[key] for c in costs.values()) for key in ("loader seconds", "loader MB"))
    section.targets += [
        Target.at_most("1.3 million records: time that the loader adds", seconds, 1, " s"),
        Target.at_most("1.3 million records: memory that the loader adds", size, 50, " MB"),
    ]


def _add_memory(section: Section, folder: pathlib.Path, jpegs: list[bytes]) -> None:
    peaks = {}
    for count in (_RECORDS // 2, _RECORDS * 5):
        path = folder / f"{count}.rec"
        photo_sets.write_records(path, jpegs, count)
        peaks[count] = fresh(probes.peak_memory_of_photos, str(path))
    small, large = peaks.values()
    section.parts += [
        "### Memory without a cache",
        "The most resident memory that an epoch on 2 threads adds, read after each batch, with a "
        f"pause in which the prefetch queue fills. A batch is {_BATCH_MB:.1f} MB.",
        table(["Records", "MB"], [(f"{count:,}", f"{peak:.0f}") for count, peak in peaks.items()]),
    ]
    section.targets += [
        Target.at_most("Memory, in batches", max(small, large) / _BATCH_MB, _MOST_BATCHES),
        Target.at_most("Memory at 10× the dataset", large / small, 1.1, "×"),
    ]

"""What surrounds the decoder: the seek index, the GIL, and folders of small files."""

from __future__ import annotations

import argparse
import pathlib
import re
import tempfile

from mxnet import gluon
from mxnet.gluon.data.vision import transforms

import batchload
from benchmarks import data, gil, photo_sets, workloads
from benchmarks.lineup import Pace
from benchmarks.report import Section, Target, number, table
from benchmarks.timing import epochs_of, for_at_least, race

_RECORDS = 640
_THUMBNAILS = 4096


def run(options: argparse.Namespace) -> Section:
    jpegs, origin = photo_sets.as_asked(options, _RECORDS)
    pace = Pace(3, 0.5).as_asked(options)
    section = Section("Decoding", [f"{len(jpegs):,} JPEGs {origin}, as {_RECORDS:,} records."])
    with tempfile.TemporaryDirectory(prefix="batchload-decoding-") as name:
        folder = pathlib.Path(name)
        photo_sets.write_records(folder / "photos.rec", jpegs, _RECORDS)
        _add_costs(section, folder, pace)
        for suffix in ("png", "jpg"):
            photo_sets.write_small_photos(folder / suffix, jpegs, _THUMBNAILS, suffix)
        _add_small_files(section, folder, pace)
    return section


def _add_costs(section: Section, folder: pathlib.Path, pace: Pace) -> None:
    dataset = workloads.stock_way("photos", workloads.source("photos", folder))
    loader = batchload.DataLoader(dataset, data.BATCH_SIZES["photos"], shuffle=True)
    epochs_of(loader, 2)()
    held = gil.share_held(epochs_of(loader, 2 * pace.rounds))
    index_mb = float(re.search(r"seek index.* ([\d.]+) MB of", str(loader.explain()))[1])
    index_share = index_mb * 1e6 / (folder / "photos.rec").stat().st_size
    section.parts.append(
        "The `photos` workload runs in the calling thread, where a timer's signal notes whether "
        f"the GIL is held. It is {held:.1%} of the time, so the GIL would be busy all the time at "
        f"{1 / held:.0f} threads. That is a bound: only {data.CORES} cores were measured."
    )
    section.targets += [
        Target.at_most("Share of a photo's time that holds the GIL", 100 * held, 3, "%"),
        Target.at_most("The seek index, over the size of the files", 100 * index_share, 3, "%"),
    ]


def _add_small_files(section: Section, folder: pathlib.Path, pace: Pace) -> None:
    rows = []
    for suffix, flag, kind, least in (
        ("png", 1, "PNGs", 4.2),
        ("jpg", 1, "JPEGs", 4.2),
        ("png", 0, "colour PNGs with `flag=0`", 1.5),
    ):
        normalize = transforms.Normalize(*((data.MEAN, data.STD) if flag else (0.5, 0.25)))
        dataset = gluon.data.vision.ImageFolderDataset(str(folder / suffix), flag)
        dataset = dataset.transform_first(transforms.Compose([transforms.ToTensor(), normalize]))
        loaders = {
            (name, workers): make(dataset, data.BATCH_SIZES["cifar"], True, num_workers=workers)
            for name, make, counts in (
                ("Gluon", gluon.data.DataLoader, (0, 2)),
                ("batchload", batchload.DataLoader, (0, 1, 2)),
            )
            for workers in counts
        }
        rates = race(
            {key: for_at_least(pace.seconds, epochs_of(each)) for key, each in loaders.items()},
            pace.rounds,
        )
        stock = max(rates["Gluon", workers].median for workers in (0, 2))
        rows += [
            (f"{kind}, {name}, {workers} workers", rate, number(rate.cpu_seconds * 1e6))
            for (name, workers), rate in rates.items()
        ]
        gain = rates["batchload", 2].median / stock
        section.targets.append(Target.at_least(f"32 px {kind}, over stock", gain, least, aim=10))
        if flag:
            gain = rates["batchload", 2].median / rates["batchload", 1].median
            section.targets.append(Target.at_least(f"32 px {kind}, 2 threads over 1", gain, 1.3))
    section.parts += [
        "### Uncached folders of small files",
        f"{_THUMBNAILS:,} files of 32×32, cut from the photos, through ToTensor and Normalize. "
        f"{pace}.",
        table(["Loader", "Images per second", "CPU µs per image"], rows),
    ]

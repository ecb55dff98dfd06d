"""Long label lists, and tar shards beside a record file."""

from __future__ import annotations

import argparse
import contextlib
import io
import multiprocessing
import pathlib
import resource
import tarfile
import tempfile
import time
from typing import Sequence

import numpy as np
import psutil
from PIL import Image

import batchload
from batchload import datasets
from batchload import transforms as T
from benchmarks import photo_sets
from benchmarks.report import Section, Target, table
from benchmarks.timing import epochs_of, race

_MEMBERS = 100_000
_LISTS = {
    "`.lst`": ("", "{0}\t{1}.000000\tn{1:08}/{0:08}.JPEG\n"),
    "CSV with class names": ("path,label\n", "n{1:08}/{0:08}.JPEG,n{1:08}\n"),
}


def run(options: argparse.Namespace) -> Section:
    section = Section("Label lists and tar shards", [])
    with tempfile.TemporaryDirectory(prefix="batchload-files-") as name:
        folder = pathlib.Path(name)
        _add_lists(section, folder, 10**6 if options.quick else 10**7)
        _add_shards(section, folder, options)
    return section


def _add_lists(section: Section, folder: pathlib.Path, most: int) -> None:
    rows = []
    for name, (header, line) in _LISTS.items():
        costs = []
        for count in (most // 10, most):
            with open(folder / "list", "w", encoding="ascii") as file:
                file.write(header)
                file.writelines(line.format(index, index % 1000) for index in range(count))
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                seconds, megabytes = fresh.apply(_list_cost, (folder / "list", count))
            rows.append((name, f"{count:,}", f"{seconds:.1f}", f"{megabytes:,.0f}"))
            costs.append(seconds)
        section.targets.append(
            Target.at_most(f"{name}: time for ten times the lines", costs[1] / costs[0], 13, "×")
        )
    section.parts += [
        "Making an `ImageListDataset` in a new interpreter, and the most memory that this adds.",
        table(["List", "Lines", "CPU seconds", "MB"], rows),
    ]


def _list_cost(path: pathlib.Path, count: int) -> tuple[float, float]:
    before, start = psutil.Process().memory_info().rss, time.process_time()
    dataset = datasets.ImageListDataset(path)
    seconds = time.process_time() - start
    assert len(dataset) == count
    return seconds, (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e6


def _add_shards(section: Section, folder: pathlib.Path, options: argparse.Namespace) -> None:
    photos = (
        photo_sets.from_folder(options.photos, 200)
        if options.photos
        else photo_sets.from_scikit_image(40)
    )
    thumbnails = [_thumbnail(photo) for photo in photos]
    cropping = T.Compose([T.RandomResizedCrop(224), T.ToTensor()])
    rows = []
    for name, jpegs, count, transform in (
        ("Photos", photos, 640, cropping),
        ("32×32 JPEGs", thumbnails, 6400, T.ToTensor()),
    ):
        photo_sets.write_records(folder / "data.rec", jpegs, count)
        shards = [_write_shard(folder / f"{part}.tar", jpegs, count // 4) for part in range(4)]
        sources = {
            "tar": datasets.ImageTarDataset(shards),
            "records": datasets.ImageRecordDataset(folder / "data.rec"),
        }
        with contextlib.ExitStack() as stack:
            loaders = {
                kind: batchload.DataLoader(each.transform_batch(transform), 64, True, num_workers=2)
                for kind, each in sources.items()
            }
            contenders = {kind: epochs_of(stack.enter_context(x)) for kind, x in loaders.items()}
            rates = race(contenders, 3 if options.quick else 7)
        rows.append((name, rates["tar"], rates["records"]))
        ratio = rates["tar"].median / rates["records"].median
        section.targets.append(Target.at_least(f"{name}: tar over records", ratio, 0.9))
    many = _write_shard(folder / "many.tar", thumbnails, _MEMBERS // 2)
    start = time.perf_counter()
    datasets.ImageTarDataset(many)
    seconds = time.perf_counter() - start
    section.targets.append(Target.at_most(f"Indexing {_MEMBERS:,} members", seconds, 10, " s"))
    section.parts += [
        "Images per second from four shards and from a record file, shuffled, on 2 threads. All "
        "are in the system's file cache, and each member has a pax header.",
        table(["Images", "Tar shards", "Record file"], rows),
    ]


def _thumbnail(jpeg: bytes) -> bytes:
    file = io.BytesIO()
    Image.open(io.BytesIO(jpeg)).convert("RGB").resize((32, 32)).save(file, "JPEG")
    return file.getvalue()


def _write_shard(path: pathlib.Path, jpegs: Sequence[bytes], count: int) -> pathlib.Path:
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as shard:
        for index, label in enumerate(np.arange(count) % len(jpegs)):
            for extension, content in (("cls", b"%d" % label), ("jpg", jpegs[label])):
                member = tarfile.TarInfo(f"{index:08}.{extension}")
                member.size, member.mtime = len(content), 0.5  # a fraction needs a pax header
                shard.addfile(member, io.BytesIO(content))
    return path

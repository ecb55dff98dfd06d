"""The pipelines that call MXNet, where workers have to be spawned."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from typing import Any

import mxnet as mx
import psutil

import batchload
from benchmarks import photo_sets
from benchmarks.pipelines import mxnet_calls
from benchmarks.pipelines.check import leaves
from benchmarks.pipelines.material import Material
from benchmarks.report import Section, Target, number, table
from benchmarks.timing import Contender, for_at_least, race

_METHOD = """\
The `mxnet` cases of the pipelines suite, with `start_method="spawn"`. The photos are {origin}.

Memory is the private memory (USS) of all processes that the loader has started, after two epochs \
with `num_workers=8`. Images per second are in wall time, over whole epochs with `num_workers=2`. \
Gluon's workers are forked, and the time to start them is left out."""


def run(options: argparse.Namespace) -> Section:
    jpegs, origin = photo_sets.as_asked(options, 256)
    rows, gains = [], []
    with tempfile.TemporaryDirectory() as folder:
        data = Material(jpegs, folder)
        built = {case.__name__: case(data) for case in mxnet_calls.CASES}
        # First, while no process of Gluon's is about.
        sizes = [_megabytes_of_processes(*case) for case in built.values()]
        for (name, case), size in zip(built.items(), sizes):
            stock, ours = _rates(*case, rounds=1 if options.quick else 5)
            gains.append(ours / stock)
            rows.append([f"`{name}`", *map(number, (size, stock, ours)), number(gains[-1]) + "×"])
    header = ["Case", "Processes, MB", "Gluon, images/s", "batchload, images/s", "Gain"]
    targets = [
        Target.at_most("Memory of all processes, in the worst case", max(sizes), 100, " MB"),
        Target.at_least("Against Gluon, geometric mean", statistics.geometric_mean(gains), 2),
    ]
    parts = [_METHOD.format(origin=origin), table(header, rows)]
    return Section("MXNet code under spawn", parts, targets)


def _megabytes_of_processes(dataset: Any, options: dict[str, Any]) -> float:
    with batchload.DataLoader(dataset, **options, num_workers=8, start_method="spawn") as loader:
        for _ in range(2):
            _epoch_of(loader)()
        children = psutil.Process().children(recursive=True)
        return sum(child.memory_full_info().uss for child in children) / 1e6


def _rates(dataset: Any, options: dict[str, Any], rounds: int) -> list[float]:
    stock = mx.gluon.data.DataLoader(dataset, **options, num_workers=2)
    with batchload.DataLoader(dataset, **options, num_workers=2, start_method="spawn") as ours:
        loaders = {"Gluon": stock, "batchload": ours}
        contenders = {name: for_at_least(0.3, _epoch_of(it)) for name, it in loaders.items()}
        return [rate.median for rate in race(contenders, rounds).values()]


def _epoch_of(loader: Any) -> Contender:
    def count(batch: Any) -> int:
        fields = [field for _, field in leaves(batch) if isinstance(field, mx.nd.NDArray)]
        for field in fields:
            field.wait_to_read()
        return len(fields[0])

    return lambda: sum(map(count, loader))

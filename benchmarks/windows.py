"""Memory and start-up beside Gluon where every worker is a new Python, as on Windows."""

from __future__ import annotations

import argparse
import itertools
import pathlib
import subprocess
import sys
from typing import NamedTuple

from benchmarks.report import Section, Target, table
from benchmarks.worker_loads import BATCH_SIZE, CIFAR_COUNT

_CODES = {"stock": "Gluon's transforms", "numpy": "NumPy function", "ndarray": "NDArray function"}

_METHOD = f"""\
MXNet's CPU build for Windows, under Wine: run it with `bash scripts/wine.sh -m benchmarks windows`.
Windows itself starts processes at another speed, and a CUDA build takes more memory in each.

A script imports MXNet and loads {CIFAR_COUNT:,} images of CIFAR's size in batches of {BATCH_SIZE}.
Gluon's transforms are a flip, `ToTensor` and `Normalize`. The two functions flip and blank a square
at random, and cannot be batched. Each figure is from one new process, with the kernels on disk.
Memory is private memory once all workers have started. The first batch includes making the
loader, and the rate is that of a later epoch's first batches. batchload starts no process for the
NDArray function. Each cell has Gluon's figure, then batchload's."""


class _Run(NamedTuple):
    seconds: float
    rate: float
    own: float
    workers: float


def run(options: argparse.Namespace) -> Section:
    rows, targets = [], []
    _run("batchload", "stock", 0)  # compiles the kernels
    for code, count in itertools.product(_CODES, (3,) if options.quick else (3, 8)):
        gluons, ours = runs = [_run(loader, code, count) for loader in ("gluon", "batchload")]
        name = f"{_CODES[code]}, {count} workers"
        rows.append([name, *map(" → ".join, zip(*map(_cells, runs)))])
        share, ratio = 100 * ours.workers / gluons.workers, gluons.seconds / ours.seconds
        targets += [
            Target.at_most(f"Workers' memory, of Gluon's: {name}", share, 20, "%"),
            Target.at_least(f"First batch, sooner than Gluon: {name}", ratio, 5),
            Target.at_least(f"Throughput against Gluon: {name}", ours.rate / gluons.rate, 1),
        ]
    header = ["Code", "All processes, MB", "The workers, MB", "First batch, s", "Images/s"]
    return Section("Windows", [_METHOD, table(header, rows)], targets)


def _cells(run: _Run) -> list[str]:
    memory = f"{run.own + run.workers:,.0f}", f"{run.workers:,.0f}"
    return [*memory, f"{run.seconds:.2f}", f"{run.rate:,.0f}"]


def _run(loader: str, code: str, workers: int) -> _Run:
    command = [sys.executable, "-m", "benchmarks.cifar_script", loader, code, str(workers)]
    root = pathlib.Path(__file__).resolve().parent.parent
    seconds, rate, *sizes = subprocess.check_output(command, cwd=root, text=True).split()
    return _Run(float(seconds), float(rate), *(int(size) / 1e6 for size in sizes))

"""Memory, start-up and throughput of worker processes, beside Gluon's."""

from __future__ import annotations

import argparse
import pathlib
import subprocess
import sys
from typing import NamedTuple

import batchload
from benchmarks import worker_loads
from benchmarks.report import Section, Target, table
from benchmarks.timing import epochs_of, race
from benchmarks.worker_loads import BATCH_SIZE, CIFAR_COUNT, WORKERS

_CODES = {"numpy": "NumPy function", "own": "NumPy, own dataset", "ndarray": "NDArray function"}
# Code and start method, and the most that a worker may take in MB.
_MEMORY_GOALS = {
    ("numpy", "spawn"): 50,
    ("numpy", "fork"): 12,
    ("own", "spawn"): 50,
    ("ndarray", "fork"): 25,
    ("ndarray", "forkserver"): 25,
    ("ndarray", "spawn"): 12,
}
_MOST_GROWTH_MB = 1
# Gluon's loader takes long to start unless it forks, so it is left out of some rows.
_BESIDE_GLUON = {("numpy", "spawn"), ("numpy", "fork"), ("ndarray", "fork")}
# Code, num_workers and our start method; the samples in a round, and the least ratio to Gluon.
_SPEED_GOALS = {
    ("numpy", 2, "fork"): (CIFAR_COUNT, 2),
    ("ndarray", 2, "fork"): (5120, 1),
    ("ndarray", 2, "spawn"): (5120, 1),
    ("numpy", 0, None): (CIFAR_COUNT, 1),
    ("ndarray", 0, None): (5120, 1),
}

_METHOD = f"""\
The code flips each 32×32×3 uint8 image at random and blanks a random square, in NumPy or with
NDArray calls. It draws from `np.random` and branches on the draw, so it cannot be batched. The
batch size is {BATCH_SIZE}, shuffled.

Memory and start-up: {WORKERS} workers over {CIFAR_COUNT:,} images, each figure from a new process.
Memory is the private memory (USS) of the largest worker after about 100 batches. The time to the
first batch includes making the loader. Under spawn the NDArray code starts no process, so its
memory is 0. Gluon's loader hangs in that row: on Linux, a spawned worker cannot get its NDArray.

Throughput: images per second, as the median and range of 5 epochs, taken in turn with Gluon's
loader at the same `num_workers`. Gluon's workers are forked in every row. An epoch of the NDArray
code has {_SPEED_GOALS["ndarray", 0, None][0]:,} images."""


class _Start(NamedTuple):
    seconds: float
    megabytes: float


def run(options: argparse.Namespace) -> Section:
    memory, memory_targets = _memory()
    speed, speed_targets = _speed()
    return Section("Worker processes", [_METHOD, memory, speed], memory_targets + speed_targets)


def _start(name: str, code: str, method: str, count: int = CIFAR_COUNT) -> _Start:
    command = [sys.executable, "-m", worker_loads.__name__, name, code, method, str(count)]
    root = pathlib.Path(__file__).resolve().parent.parent
    seconds, size = subprocess.check_output(command, cwd=root, text=True).split()
    return _Start(float(seconds), int(size) / 1e6)


def _memory() -> tuple[str, list[Target]]:
    rows, targets = [], []
    for (code, method), goal in _MEMORY_GOALS.items():
        name = f"{_CODES[code]}, {method}"
        ours = _start("batchload", code, method)
        larger = _start("batchload", code, method, 10 * CIFAR_COUNT)
        gluons = _start("gluon", code, method) if (code, method) in _BESIDE_GLUON else None
        sizes = (f"{start.megabytes:.1f}" if start else "" for start in (gluons, ours, larger))
        times = (f"{start.seconds:.2f}" if start else "" for start in (gluons, ours))
        rows.append([name, *sizes, *times])
        targets.append(Target.at_most(f"Memory of a worker: {name}", ours.megabytes, goal, " MB"))
        if code != "ndarray":
            growth, measure = larger.megabytes - ours.megabytes, f"Growth at 10× the data: {name}"
            targets.append(Target.at_most(measure, growth, _MOST_GROWTH_MB, " MB"))
        if gluons and method == "spawn":
            ratio = gluons.seconds / ours.seconds
            targets.append(Target.at_least(f"First batch, sooner than Gluon: {name}", ratio, 5))
    header = ["Code", "Gluon, MB", "batchload, MB", "at 10× the data, MB"]
    return table([*header, "Gluon's first batch, s", "batchload's, s"], rows), targets


def _speed() -> tuple[str, list[Target]]:
    from mxnet import gluon

    rows, targets = [], []
    for (code, workers, method), (count, goal) in _SPEED_GOALS.items():
        data = worker_loads.dataset(code, count)
        arguments = {"batch_size": BATCH_SIZE, "shuffle": True, "num_workers": workers}
        stock = gluon.data.DataLoader(data, **arguments)
        with batchload.DataLoader(data, **arguments, start_method=method) as loader:
            if loader.explain().batched:
                raise RuntimeError(f"the {_CODES[code]} was batched, so it measures no workers")
            rates = race({"gluon": epochs_of(stock), "ours": epochs_of(loader)})
        name = f"{_CODES[code]}, {workers} workers" + f", {method}" * bool(method)
        ratio = rates["ours"].median / rates["gluon"].median
        rows.append([name, rates["gluon"], rates["ours"], f"{ratio:.2f}×"])
        targets.append(Target.at_least(f"Throughput against Gluon: {name}", ratio, goal))
    return table(["Code", "Gluon, images/s", "batchload, images/s", "Ratio"], rows), targets

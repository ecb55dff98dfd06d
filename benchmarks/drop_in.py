"""Scripts that gain nothing from batching, and so must at least lose nothing."""

from __future__ import annotations

import argparse
import tempfile
import tracemalloc
from typing import Any, Callable, Iterator

import mxnet as mx
import numpy as np
from mxnet.gluon import data, nn

import batchload
from benchmarks.report import Section, Target, number, table
from benchmarks.timing import epochs_of, for_at_least, race

METHOD = (
    "Each row is one dataset under both loaders, with the same arguments. The volumes are "
    "128×256×256 bytes, and a patch is 32×32×32 of them. Small samples are 16 floats. "
    "Writable volumes are slower by design: each is copied before your code gets it."
)


class Indexed(data.Dataset):
    def __init__(self, rows: Any) -> None:
        self.rows, self.reads = rows, 0

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        self.reads += 1  # so that it cannot be traced
        return self.rows[index], index


def patch(volume: Any) -> Any:
    z, y, x = np.random.randint(0, 90, 3).tolist()
    return volume[z : z + 32, y : y + 32, x : x + 32].copy()


def centred(sample: Any) -> Any:
    return sample - sample.mean()


def run(options: argparse.Namespace) -> Section:
    rows, targets = [], []
    with tempfile.NamedTemporaryFile() as file:
        volumes = np.memmap(file, np.uint8, "w+", shape=(32, 128, 256, 256))
        for name, dataset, shared, own in _cases(volumes):
            with batchload.DataLoader(dataset, **shared, **own) as loader:
                loaders = {"Gluon": data.DataLoader(dataset, **shared), "batchload": loader}
                contenders = {key: for_at_least(0.2, epochs_of(it)) for key, it in loaders.items()}
                stock, ours = race(contenders, 1 if options.quick else 5).values()
                rows.append((name, stock, ours, number(_peak_megabytes(epochs_of(loader)))))
            targets.append(Target.at_least(name, ours.median / stock.median, 1))
    header = ["Samples/s", "Gluon", "batchload", "Our peak, MB"]
    return Section("Where batching cannot help", [METHOD, table(header, rows)], targets)


def _cases(volumes: np.ndarray) -> Iterator[tuple[str, Any, dict, dict]]:
    """A name, a dataset, the arguments of both loaders, and those of ours alone."""

    def patches(held: Any) -> data.Dataset:
        return data.ArrayDataset(held, np.arange(len(held))).transform_first(patch)

    few, many, workers = {"batch_size": 8}, {"batch_size": 64}, {"num_workers": 2}
    read_only = np.memmap(volumes.filename, volumes.dtype, "r", shape=volumes.shape)
    for kind, mapped in (("read-only", read_only), ("writable", volumes)):
        yield f"Patches of {kind} mapped volumes", patches(mapped), few, {}
        yield "The same, with 2 workers", patches(mapped), {**few, **workers}, {}
    yield (
        "Patches of NDArray volumes",
        patches(mx.nd.ones(volumes.shape, dtype="uint8")),
        few,
        {},
    )
    for library, mode in ((mx.nd, False), (mx.np, True)):
        mx.npx.set_np(mode, mode)
        rows, name = library.ones((2048, 16)), "mx.np" if mode else "NDArray"
        yield f"A list of small {name} samples", list(zip(rows, range(2048))), many, {}
        yield f"Small {name} samples from `__getitem__`", Indexed(rows), many, {}
    mx.npx.reset_np()
    small = data.ArrayDataset(mx.nd.ones((2048, 16)), np.arange(2048))
    yield "An NDArray function", small.transform_first(centred), many, {}
    yield "The same, with 2 workers", small.transform_first(centred), {**many, **workers}, {}
    block = nn.Activation("relu")
    block.hybridize()
    yield "A hybridized Block under `seed=`", small.transform_first(block), many, {"seed": 0}


def _peak_megabytes(work: Callable[[], int]) -> float:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()

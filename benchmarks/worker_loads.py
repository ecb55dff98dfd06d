"""Per-sample code that no loader can batch, and one measurement of workers in a new process.

`python -m benchmarks.worker_loads LOADER CODE METHOD COUNT` prints the seconds to the first batch
and the largest private memory of a worker, if any. MXNet is imported inside functions alone, so
that the NumPy code does not bring it along.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import sys
import time
from typing import Any, Iterator

import numpy as np

import batchload

BATCH_SIZE = 128
CIFAR_COUNT = 50_000
WORKERS = 8


def numpy_cutout(image: np.ndarray) -> np.ndarray:
    """Flip at random, and blank a random square."""
    image = (image[:, ::-1] if np.random.rand() < 0.5 else image).copy()
    top, left = np.random.randint(25), np.random.randint(25)
    image[top : top + 8, left : left + 8] = 0
    return image


def ndarray_cutout(image: Any) -> Any:
    image = image.flip(axis=1) if np.random.rand() < 0.5 else image.copy()
    top, left = np.random.randint(25), np.random.randint(25)
    image[top : top + 8, left : left + 8] = 0
    return image


class OwnDataset:
    """The NumPy code inside a dataset that holds its arrays itself."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[np.ndarray, Any]:
        return numpy_cutout(self.images[index]), self.labels[index]


def dataset(code: str, count: int, function: Any = None) -> Any:
    """`code` is "numpy", "own" or "ndarray", unless there is a `function` of NDArrays."""
    import mxnet as mx

    images = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8)
    labels = np.arange(count, dtype=np.int32) % 10
    if code == "own":
        return OwnDataset(images, labels)
    if code == "ndarray" or function is not None:
        pairs = mx.gluon.data.ArrayDataset(mx.nd.array(images, dtype="uint8"), labels)
        return pairs.transform_first(ndarray_cutout if function is None else function)
    return mx.gluon.data.ArrayDataset(images, labels).transform_first(numpy_cutout)


def _measure(name: str, code: str, method: str, count: int) -> tuple[float, int]:
    import mxnet as mx

    multiprocessing.set_start_method(method)
    data = dataset(code, count)
    make = batchload.DataLoader if name == "batchload" else mx.gluon.data.DataLoader
    start = time.perf_counter()
    loader = make(data, BATCH_SIZE, shuffle=True, num_workers=WORKERS)
    batches = iter(loader)
    next(batches)[0].wait_to_read()
    first_batch = time.perf_counter() - start
    workers = settled_workers(batches, WORKERS)
    return first_batch, max((worker.memory_full_info().uss for worker in workers), default=0)


def settled_workers(batches: Iterator[Any], count: int) -> list[Any]:
    """The worker processes, once all have started and made some batches."""
    for rounds in (4, 8):
        for _ in range(rounds * count):
            next(batches)
        family = _settled_family()
    return [child for child in family if not child.children()]


def _settled_family() -> list[Any]:
    """All descendants, once none comes, goes or grows."""
    import psutil

    def sizes() -> dict[Any, Any]:
        return {child: child.memory_info() for child in psutil.Process().children(recursive=True)}

    while True:
        with contextlib.suppress(psutil.NoSuchProcess):  # importing MXNet runs short commands
            before = sizes()
            time.sleep(2)
            if sizes() == before:
                return list(before)


if __name__ == "__main__":
    print(*_measure(*sys.argv[1:4], int(sys.argv[4])))

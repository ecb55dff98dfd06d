"""A CIFAR script as users write it, with MXNet imported at the top, which measures its own start.

`python -m benchmarks.cifar_script LOADER CODE WORKERS` prints the seconds to the first batch, the
images per second after that, and the private bytes of this process and of all its workers.
"""

from __future__ import annotations

import itertools
import sys
import time

import psutil
from mxnet import gluon
from mxnet.gluon.data.vision import transforms

import batchload
from benchmarks import worker_loads
from benchmarks.timing import wait_for

TIMED_BATCHES = 100


def private_bytes(process: psutil.Process) -> int:
    if sys.platform == "win32":  # where this is the private memory; Wine cannot give the USS
        return process.memory_info().pagefile
    return process.memory_full_info().uss


def main(name: str, code: str, workers: int) -> None:
    steps = [
        transforms.RandomFlipLeftRight(),
        transforms.ToTensor(),
        transforms.Normalize(0.5, 0.2),
    ]
    stock = transforms.Compose(steps) if code == "stock" else None
    dataset = worker_loads.dataset(code, worker_loads.CIFAR_COUNT, stock)
    make = batchload.DataLoader if name == "batchload" else gluon.data.DataLoader
    start = time.perf_counter()
    loader = make(dataset, worker_loads.BATCH_SIZE, shuffle=True, num_workers=workers)
    batches = iter(loader)
    next(batches)[0].wait_to_read()
    seconds = time.perf_counter() - start
    family = worker_loads.settled_workers(batches, workers)
    sizes = private_bytes(psutil.Process()), sum(map(private_bytes, family))
    start = time.perf_counter()  # of a new epoch, so that no batch is ready
    count = sum(map(wait_for, itertools.islice(loader, TIMED_BATCHES)))
    print(seconds, count / (time.perf_counter() - start), *sizes)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))

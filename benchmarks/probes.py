"""Measurements that need a new interpreter: start-up times and memory."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import os
import pathlib
import statistics
import subprocess
import sys
import threading
import time
from typing import Any, Callable

from benchmarks import data, workloads
from benchmarks.peers import ROOT
from benchmarks.timing import epochs_of, wait_for

# isort: split
import numpy as np
import psutil
from mxnet import gluon, nd

_WAYS = {"batch": workloads.batch_way, "stock": workloads.stock_way}


def fresh(probe: Callable[..., Any], *arguments: Any, **environment: str) -> Any:
    """Call one of this module's functions in a new interpreter. Arguments travel as JSON."""
    command = [sys.executable, "-m", __name__, probe.__name__, json.dumps(arguments)]
    # An installed package has its bytecode, so let the checkout have it too.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **environment}
    output = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def seconds_to_first_batch(workload: str, way: str) -> float:
    source = workloads.source(workload)
    dataset = workloads.stock_way(workload, source) if way == "stock" else None
    nd.waitall()
    start = time.perf_counter()
    import batchload

    dataset = dataset or workloads.batch_way(workload, source)
    wait_for(next(iter(batchload.DataLoader(dataset, data.BATCH_SIZES[workload], shuffle=True))))
    return time.perf_counter() - start


def cpu_seconds_of_imagenet_batch(folder: str) -> float:
    """The processor time of the first batch, which includes compiling or loading its kernels."""
    import batchload

    dataset = workloads.stock_way("imagenet", workloads.source("imagenet", pathlib.Path(folder)))
    start = time.process_time()
    wait_for(next(iter(batchload.DataLoader(dataset, 8, shuffle=True))))
    return time.process_time() - start


def planning_seconds(workload: str) -> float:
    """The median time to make a loader over new stock transforms, once its kernels are loaded."""
    import batchload

    source, times = workloads.source(workload), []
    for _ in range(8):
        dataset = workloads.stock_way(workload, source)
        start = time.perf_counter()
        loader = batchload.DataLoader(dataset, data.BATCH_SIZES[workload], shuffle=True)
        is_batched = loader.explain().batched
        times.append(time.perf_counter() - start)
        if not is_batched:
            raise RuntimeError(f"{workload} was not batched:\n{loader.explain()}")
        next(iter(loader))
    return statistics.median(times[1:])


def kernels_compiled_for_variants() -> int:
    """How many files other constants and shapes add to a cache that has seen `mnist`."""
    import batchload

    def first_batch(side: int, divisor: float, batch_size: int) -> None:
        images = gluon.data.ArrayDataset(nd.ones((200, side, side, 1), dtype="uint8"), range(200))
        scaled = images.transform_first(lambda x: nd.moveaxis(x, 2, 0).astype("float32") / divisor)
        next(iter(batchload.DataLoader(scaled, batch_size, vectorize="require")))

    cache = pathlib.Path(os.environ["NUMBA_CACHE_DIR"])
    first_batch(28, 255, 100)
    before = set(cache.rglob("*.nbc"))
    if not before:
        raise RuntimeError(f"no compiled kernel is in {cache}, so none can be counted")
    first_batch(28, 127.5, 100)
    first_batch(45, 3, 7)
    return len(set(cache.rglob("*.nbc")) - before)


def memory_over_epochs(workload: str, way: str, epoch_count: int) -> dict[str, float]:
    """Megabytes that the loader adds, once a small loader has brought in Numba and the kernels."""
    import batchload

    def epoch_of(dataset: Any) -> Callable[[], int]:
        size = data.BATCH_SIZES[workload]
        return epochs_of(
            batchload.DataLoader(_WAYS[way](workload, dataset), size, True, num_workers=2)
        )

    source = workloads.source(workload)
    small = epoch_of(gluon.data.ArrayDataset(*(field.copy() for field in source[:2000])))
    small()  # it stays alive, or freeing it would offset what is measured
    before, epoch, resident, held = _megabytes_held(), epoch_of(source), [], []
    for number in range(epoch_count):
        epoch()
        resident.append(_megabytes() - before)
        if number in (0, epoch_count - 1):
            held.append(_megabytes_held() - before)
    dataset = data.arrays(workload)[0].nbytes / 1e6
    return {"dataset": dataset, "first": held[0], "last": held[-1], "most": max(resident)}


def cost_of_records(small: str, large: str, own_class: bool) -> dict[str, float]:
    """What the first batch of a large record file takes beyond that of a small one."""
    import batchload

    home = batchload.datasets if own_class else gluon.data.vision
    kept, costs = [], []
    for path in (small, small, small, large):  # the first ones load kernels and grow the heap
        marks = [(time.perf_counter(), _megabytes())]
        dataset = workloads.batch_way("photos", home.ImageRecordDataset(path))
        marks.append((time.perf_counter(), _megabytes()))
        kept.append(iter(batchload.DataLoader(dataset, data.BATCH_SIZES["photos"], shuffle=True)))
        wait_for(next(kept[-1]))
        marks.append((time.perf_counter(), _megabytes()))
        costs.append(np.diff(marks, axis=0).ravel())
    names = ("dataset seconds", "dataset MB", "loader seconds", "loader MB")
    return dict(zip(names, np.maximum(costs[-1] - costs[-2], 0)))


def peak_memory_of_photos(path: str) -> float:
    """Megabytes that an epoch adds at most, with a pause that lets the prefetch queue fill."""
    import batchload

    dataset = workloads.batch_way("photos", gluon.data.vision.ImageRecordDataset(path))
    wait_for(next(iter(batchload.DataLoader(dataset, 2))))
    before = peak = _megabytes()
    loader = batchload.DataLoader(dataset, data.BATCH_SIZES["photos"], True, num_workers=2)
    for position, _ in enumerate(loader):
        if position == 2:
            _wait_until_idle()
        peak = max(peak, _megabytes())
    return peak - before


def peak_memory_of_shrunk_photos(folder: str, case: str, is_ours: bool) -> float:
    """Megabytes that one batch of the whole folder adds at most, while it is being made."""
    import batchload
    from benchmarks.hard_pipelines import SHRINKERS

    dataset = SHRINKERS[case](folder)
    loader_class = batchload.DataLoader if is_ours else gluon.data.DataLoader
    wait_for(next(iter(loader_class(dataset, 1))))  # loads the kernels
    seen, is_done = [_megabytes_held()], threading.Event()

    def watch() -> None:
        while not is_done.wait(0.002):
            seen.append(_megabytes())

    threading.Thread(target=watch).start()
    try:
        wait_for(next(iter(loader_class(dataset, len(dataset)))))
    finally:
        is_done.set()
    return max(seen) - seen[0]


def _wait_until_idle() -> None:
    busy = True
    while busy:
        start = time.process_time()
        time.sleep(0.3)
        busy = time.process_time() - start > 0.005


def _megabytes() -> float:
    """Resident memory, less mapped files, which the system can take back at any time."""
    memory = psutil.Process().memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def _megabytes_held() -> float:
    """The same without what is free: glibc keeps a varying number of freed batches resident."""
    gc.collect()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return _megabytes()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))

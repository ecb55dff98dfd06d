"""The loaders of the installed MXNet."""

from __future__ import annotations

import pathlib
from typing import Any, Iterator

from benchmarks import data, workloads
from benchmarks.timing import wait_for

# isort: split
import mxnet as mx


def without_workers(workload: str, folder: pathlib.Path | None, workers: int = 0) -> Iterator[Any]:
    dataset = workloads.stock_way(workload, workloads.source(workload, folder))
    size = data.BATCH_SIZES[workload]
    loader = mx.gluon.data.DataLoader(dataset, size, shuffle=True, num_workers=workers)
    while True:
        for batch in loader:
            wait_for(batch)
            yield batch


def with_workers(workload: str, folder: pathlib.Path | None) -> Iterator[Any]:
    return without_workers(workload, folder, data.CORES)


def array_iter(workload: str, folder: None) -> Iterator[Any]:
    images, labels = data.arrays(workload)
    converted = images.transpose(0, 3, 1, 2).astype("float32") / 255
    size = data.BATCH_SIZES[workload]
    return _endless(mx.io.NDArrayIter(converted, labels, size, shuffle=True))


def record_iter(workload: str, folder: pathlib.Path) -> Iterator[Any]:
    iterator = mx.io.ImageRecordIter(
        path_imgrec=str(folder / "photos.rec"),
        path_imgidx=str(folder / "photos.idx"),
        data_shape=(3, data.CROP, data.CROP),
        batch_size=data.BATCH_SIZES[workload],
        shuffle=True,
        preprocess_threads=data.CORES,
        random_resized_crop=True,
        min_random_area=0.08,
        max_random_area=1,
        min_aspect_ratio=3 / 4,
        max_aspect_ratio=4 / 3,
        inter_method=1,
        rand_mirror=True,
        **dict(zip(("mean_r", "mean_g", "mean_b"), data.MEAN_255)),
        **dict(zip(("std_r", "std_g", "std_b"), data.STD_255)),
    )
    return _endless(iterator)


def _endless(iterator: mx.io.DataIter) -> Iterator[Any]:
    while True:
        for batch in iterator:
            fields = [batch.data[0], batch.label[0]]
            wait_for(fields)
            yield fields
        iterator.reset()

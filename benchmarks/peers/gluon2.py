"""MXNet 2.0's C++ loader. `try_nopython=True` raises where it would fall back to Python."""

from __future__ import annotations

import pathlib
from typing import Any, Iterator

import mxnet as mx
from mxnet.gluon.data.vision import transforms

from benchmarks import data


def batches(workload: str, folder: pathlib.Path | None) -> Iterator[Any]:
    if folder is None:
        fields = [mx.np.array(field, dtype=field.dtype) for field in data.arrays(workload)]
        dataset = mx.gluon.data.ArrayDataset(*fields)
    else:
        dataset = mx.gluon.data.vision.ImageRecordDataset(str(folder / "photos.rec"))
    loader = mx.gluon.data.DataLoader(
        dataset.transform_first(_transform(workload)),
        data.BATCH_SIZES[workload],
        shuffle=True,
        num_workers=data.CORES,
        try_nopython=True,
    )
    while True:
        for images, labels in loader:
            images.wait_to_read()
            labels.wait_to_read()
            yield images, labels


def _transform(workload: str) -> mx.gluon.HybridBlock:
    if workload == "mnist":
        return transforms.HybridCompose([transforms.ToTensor()])
    crops = {
        "cifar": transforms.RandomCrop(32, pad=data.PAD),
        "photos": transforms.RandomResizedCrop(data.CROP),
    }
    flip, normalize = transforms.RandomFlipLeftRight(), transforms.Normalize(data.MEAN, data.STD)
    return transforms.HybridCompose([crops[workload], flip, transforms.ToTensor(), normalize])

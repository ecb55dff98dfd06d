"""The workloads as Gluon datasets: written the stock way, and with `transform_batch`.

batchload is imported only where it is used, so that Gluon is measured without it.
"""

from __future__ import annotations

import pathlib
import sys
from typing import Any

if sys.version_info >= (3, 12):
    import batchload  # noqa: F401  (MXNet does not import there without its shims)

import mxnet as mx
import numpy as np
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as stock_transforms

from benchmarks import data


def source(workload: str, folder: pathlib.Path | None = None) -> gluon.data.Dataset:
    """The untransformed dataset. The photo workloads read what is in `folder`."""
    if folder is not None:
        return gluon.data.vision.ImageRecordDataset(str(folder / "photos.rec"))
    samples, labels = data.arrays(workload)
    return gluon.data.ArrayDataset(nd.array(samples, dtype=samples.dtype), labels)


def stock_way(workload: str, dataset: gluon.data.Dataset) -> gluon.data.Dataset:
    if workload.startswith("mnist"):
        return dataset.transform_first(channels_first_and_scaled)
    if workload.startswith("dense"):
        return dataset.transform_first(dense_net(workload))
    steps = [_stock_random_crop()] if workload == "cifar" else []
    return dataset.transform_first(_composed(stock_transforms, workload, steps))


def batch_way(workload: str, dataset: gluon.data.Dataset) -> gluon.data.Dataset:
    from batchload import transforms

    if workload.startswith("mnist"):
        return dataset.transform_batch(transforms.ToTensor())
    if workload.startswith("dense"):
        return dataset.transform_batch(dense_net(workload))
    steps = [transforms.RandomCrop(32, pad=data.PAD)] if workload == "cifar" else []
    return dataset.transform_batch(_composed(transforms, workload, steps))


def channels_first_and_scaled(image: nd.NDArray) -> nd.NDArray:
    return nd.moveaxis(image, 2, 0).astype("float32") / 255


def unbatchable(image: nd.NDArray) -> nd.NDArray:
    """The result of `channels_first_and_scaled`, by a route that reads the pixels."""
    return nd.array(np.moveaxis(image.asnumpy(), 2, 0) / np.float32(255))


def has_gluoncv() -> bool:
    return not isinstance(_stock_random_crop(), _RandomCrop)


def _composed(library: Any, workload: str, steps: list[Any]) -> Any:
    if workload in ("photos", "imagenet"):
        steps.append(library.RandomResizedCrop(data.CROP))
    if workload == "validation":
        steps += [library.Resize(data.SHORT_SIDE, keep_ratio=True), library.CenterCrop(data.CROP)]
    else:
        steps.append(library.RandomFlipLeftRight())
    if workload == "imagenet":
        steps += [library.RandomColorJitter(0.4, 0.4, 0.4), library.RandomLighting(0.1)]
    return library.Compose([*steps, library.ToTensor(), library.Normalize(data.MEAN, data.STD)])


def dense_net(workload: str) -> gluon.Block:
    net = gluon.nn.HybridSequential()
    for weight in data.dense_weights():
        constant = mx.init.Constant(nd.array(weight))
        net.add(gluon.nn.Dense(len(weight), in_units=weight.shape[1], weight_initializer=constant))
    net.initialize()
    net.hybridize(workload == "dense-hybridized")
    return net


def _stock_random_crop() -> gluon.Block:
    try:
        from gluoncv.data.transforms import RandomCrop
    except ImportError:
        return _RandomCrop()
    return RandomCrop(32, pad=data.PAD)


class _RandomCrop(gluon.Block):
    """Gluon 1 has no random crop. This does the work of GluonCV's where that is not installed."""

    def forward(self, image: nd.NDArray) -> nd.NDArray:
        padded = np.pad(image.asnumpy(), ((data.PAD, data.PAD), (data.PAD, data.PAD), (0, 0)))
        return mx.image.random_crop(nd.array(padded), (32, 32))[0]

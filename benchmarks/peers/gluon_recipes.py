"""GluonCV's own recipes, and SimCLR's in Gluon's transforms, under Gluon's loader."""

from __future__ import annotations

import functools
import itertools
import pathlib
import random
from typing import Any, Iterator

import batchload  # noqa: F401  (a checkout that is not installed has to come before MXNet)

# isort: split
import cv2
import gluoncv
import mxnet as mx
from mxnet.gluon.data.vision import transforms as G

from benchmarks import data, voc


def batches(workload: str, folder: pathlib.Path, workers: int) -> Iterator[Any]:
    cv2.setNumThreads(0)
    dataset, size = _dataset(workload, folder), voc.BATCH_SIZES[workload]
    mx.nd.waitall()  # before the fork
    loader = mx.gluon.data.DataLoader(dataset, size, shuffle=True, num_workers=workers)
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        for field in batch:
            field.wait_to_read()
        yield batch


without_workers = functools.partial(batches, workers=0)
with_workers = functools.partial(batches, workers=data.CORES)


def anchors() -> Any:
    """The 24,564 of GluonCV's SSD for 512 px on VGG-16, which need no net to be run."""
    net = gluoncv.model_zoo.get_model("ssd_512_vgg16_atrous_voc", pretrained_base=False)
    net.anchor_generators.initialize()
    maps = (mx.nd.zeros((1, 1, side, side)) for side in (64, 32, 16, 8, 4, 2, 1))
    parts = [make(each).reshape(1, -1, 4) for make, each in zip(net.anchor_generators, maps)]
    return mx.nd.concat(*parts, dim=1)


def _dataset(workload: str, folder: pathlib.Path) -> Any:
    to_tensor = G.Compose([G.ToTensor(), G.Normalize(data.MEAN, data.STD)])
    if workload == "segments":
        sizes = {"base_size": voc.BASE_SIZE, "crop_size": voc.CROP_SIZE}
        return gluoncv.data.VOCSegmentation(str(folder), transform=to_tensor, **sizes)
    photos = gluoncv.data.VOCDetection(str(folder), voc.SPLITS)
    if workload == "ssd-targets":
        preset = gluoncv.data.transforms.presets.ssd.SSDDefaultTrainTransform
        return photos.transform(preset(voc.SSD_SIZE, voc.SSD_SIZE, anchors()))
    is_small = workload == "small-views"
    crop = G.Compose([G.RandomResizedCrop(32 if is_small else data.CROP), G.RandomFlipLeftRight()])
    jitter, grey = G.RandomColorJitter(0.4, 0.4, 0.4, 0.1), mx.nd.array([[0.299, 0.587, 0.114]] * 3)

    def view(image: Any) -> Any:
        image = crop(image)
        if random.random() < 0.8:
            image = jitter(image)
        if random.random() < 0.2:
            image = mx.nd.dot(image.astype("float32"), grey, transpose_b=True).astype("uint8")
        if not is_small and random.random() < 0.5:
            blurred = cv2.GaussianBlur(image.asnumpy(), (23, 23), random.uniform(0.1, 2))
            image = mx.nd.array(blurred, dtype="uint8")
        return to_tensor(image)

    if is_small:
        images, labels = data.arrays("cifar")
        photos = mx.gluon.data.ArrayDataset(mx.nd.array(images, dtype="uint8"), labels)
    return photos.transform(lambda image, _: (view(image), view(image)))

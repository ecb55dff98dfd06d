"""DALI without a GPU. Its batches stay in its own reused buffers."""

from __future__ import annotations

import pathlib
from typing import Any, Iterator

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from benchmarks import data


def batches(workload: str, folder: pathlib.Path | None) -> Iterator[Any]:
    pipeline = _pipeline(
        workload,
        folder,
        batch_size=data.BATCH_SIZES[workload],
        num_threads=data.CORES,
        device_id=None,
    )
    pipeline.build()
    while True:
        yield [np.asarray(field.as_tensor()) for field in pipeline.run()]


@pipeline_def
def _pipeline(workload: str, folder: pathlib.Path | None) -> Any:
    if folder is not None:
        images, labels = _photos(folder)
    else:
        images, labels = fn.external_source(_gathered(workload), num_outputs=2, layout=["HWC"])
    if workload == "mnist":
        return fn.crop_mirror_normalize(images, std=255), labels
    if workload == "cifar":
        offsets = list(range(-data.PAD, data.PAD + 1))
        corner = fn.random.uniform(values=offsets, shape=[2], dtype=types.INT32)
        images = fn.slice(
            images, start=corner, shape=[32, 32], axes=[0, 1], out_of_bounds_policy="pad"
        )
    flips = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mirror=flips, mean=data.MEAN_255, std=data.STD_255)
    return images, labels


def _photos(folder: pathlib.Path) -> Any:
    """The decoder draws the crop, so that it can skip the rest of the photo."""
    paths, numbers = data.photo_files(folder)
    jpegs, labels = fn.readers.file(
        files=[str(path) for path in paths], labels=numbers, shuffle_after_epoch=True
    )
    crops = fn.decoders.image_random_crop(jpegs, device="cpu", random_area=[0.08, 1.0])
    return fn.resize(crops, size=[data.CROP, data.CROP], antialias=False), labels


def _gathered(workload: str) -> Iterator[Any]:
    (images, labels), size = data.arrays(workload), data.BATCH_SIZES[workload]
    while True:
        order = np.random.permutation(len(images))
        for indices in order[: len(order) // size * size].reshape(-1, size):
            yield images[indices], labels[indices]

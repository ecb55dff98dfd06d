"""FFCV, from a file of its own that is written first and not timed.

Its batches stay in its own reused buffers, with the channels last in memory.
"""

from __future__ import annotations

import itertools
import os
import pathlib
import tempfile
from typing import Any, Iterator

import numpy as np
from ffcv import fields, transforms
from ffcv.fields import decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from PIL import Image

from benchmarks import data


def batches(workload: str, folder: pathlib.Path | None) -> Iterator[Any]:
    if folder is None:
        samples, field = list(zip(*data.arrays(workload))), fields.RGBImageField("raw")
        crop = [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(data.PAD)]
    else:
        samples, field = _Photos(folder), fields.RGBImageField("jpg")
        crop = [decoders.RandomResizedCropRGBImageDecoder((data.CROP, data.CROP))]
    path = os.path.join(tempfile.gettempdir(), "samples.beton")
    writer = DatasetWriter(
        path, {"image": field, "label": fields.IntField()}, num_workers=data.CORES
    )
    writer.from_indexed_dataset(samples)
    images = [
        *crop,
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(np.array(data.MEAN_255), np.array(data.STD_255), np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    loader = Loader(
        path,
        data.BATCH_SIZES[workload],
        num_workers=data.CORES,
        order=OrderOption.RANDOM,
        os_cache=True,
        pipelines={"image": images, "label": [decoders.IntDecoder(), transforms.ToTensor()]},
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))


class _Photos:
    def __init__(self, folder: pathlib.Path) -> None:
        self._paths, self._labels = data.photo_files(folder)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return np.asarray(Image.open(self._paths[index]).convert("RGB")), self._labels[index]

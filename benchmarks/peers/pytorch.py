"""PyTorch's loader, set up as torchvision advises: v2 transforms on uint8 tensors."""

from __future__ import annotations

import itertools
import pathlib
from typing import Any, Iterator

import torch
import torchvision
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from benchmarks import data


def per_sample(workload: str, folder: pathlib.Path | None) -> Iterator[Any]:
    loader = DataLoader(
        _Samples(workload, folder),
        data.BATCH_SIZES[workload],
        shuffle=True,
        num_workers=data.CORES,
        persistent_workers=True,
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))


def per_batch(workload: str, folder: None, threads: int = 1) -> Iterator[Any]:
    """The fastest way for a transform without draws: no loader, and one index for each batch."""
    torch.set_num_threads(threads)
    images, labels = map(torch.from_numpy, data.arrays(workload))
    while True:
        for indices in torch.randperm(len(images)).split(data.BATCH_SIZES[workload]):
            batch = images.index_select(0, indices).permute(0, 3, 1, 2)
            yield batch.float().div_(255), labels[indices]


def per_batch_threaded(workload: str, folder: None) -> Iterator[Any]:
    return per_batch(workload, folder, data.CORES)


class _Samples(Dataset):
    def __init__(self, workload: str, folder: pathlib.Path | None) -> None:
        if folder is None:
            images, labels = data.arrays(workload)
            self._items = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
            self._labels = labels.tolist()
        else:
            self._items, self._labels = data.photo_files(folder)
        self._transform = _transform(workload)

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        item = self._items[index]
        if isinstance(item, pathlib.Path):
            item = torchvision.io.decode_image(str(item), mode="RGB")
        return self._transform(item), self._labels[index]


def _transform(workload: str) -> v2.Transform:
    scale = v2.ToDtype(torch.float32, scale=True)
    if workload == "mnist":
        return scale
    crops = {
        "cifar": v2.RandomCrop(32, padding=data.PAD),
        "photos": v2.RandomResizedCrop(data.CROP, antialias=False),
    }
    normalize = v2.Normalize(data.MEAN, data.STD, inplace=True)
    return v2.Compose([crops[workload], v2.RandomHorizontalFlip(), scale, normalize])

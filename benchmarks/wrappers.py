"""What a subset or a concatenation costs, beside the dataset that it wraps."""

from __future__ import annotations

import argparse
import pathlib
import tempfile
from typing import Any, Callable, Sequence

import numpy as np
from mxnet.gluon.data import ArrayDataset, Dataset

from batchload import DataLoader, datasets
from batchload import transforms as T
from benchmarks import photo_sets, timing
from benchmarks.lineup import Pace
from benchmarks.report import Section, Target, number, table

_SAMPLES, _PHOTOS = 16_384, 256
_SUBSET, _CONCATENATION = 1.5, 2.5  # the most that each may cost


class Part(Dataset):
    def __init__(self, whole: Any, rows: Sequence[int]) -> None:
        self.whole, self.rows = whole, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        return self.whole[self.rows[index]]


class Both(Dataset):
    def __init__(self, first: Any, second: Any) -> None:
        self.first, self.second = first, second

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, index: int) -> Any:
        count = len(self.first)
        return self.first[index] if index < count else self.second[index - count]


def _arrays(*shape: int) -> Any:
    return ArrayDataset(np.ones((_SAMPLES, *shape), np.uint8), np.arange(_SAMPLES))


def run(options: argparse.Namespace) -> Section:
    jpegs, origin = photo_sets.as_asked(options, _PHOTOS)
    pace = Pace(5, 0.2).as_asked(options)
    rows, targets = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "photos.rec")
        photo_sets.write_records(path, jpegs, _PHOTOS)

        def photos() -> Any:
            return datasets.ImageRecordDataset(path)

        workloads: dict[str, tuple[Callable[[], Any], list[Any], str | None]] = {
            "28×28 arrays": (lambda: _arrays(28, 28, 1), [], None),
            "32×32×3 arrays, cropped": (lambda: _arrays(32, 32, 3), [T.RandomCrop(32, 4)], None),
            "photos": (photos, [T.RandomResizedCrop(224)], None),
            "photos, cached": (photos, [T.RandomResizedCrop(224)], "1GB"),
        }
        for title, (make, transforms, cache) in workloads.items():
            transform = T.Compose([*transforms, T.ToTensor()])
            costs = _costs(*(make().transform_batch(transform) for _ in range(2)), cache, pace)
            alone, *others = costs.values()
            ratios = [cost / alone for cost in others]
            rows.append((title, number(1e6 * alone), *(f"{ratio:.2f}" for ratio in ratios)))
            targets += [
                Target.at_most(f"{title}: a subset", max(ratios[:2]), _SUBSET),
                Target.at_most(f"{title}: a concatenation", max(ratios[2:]), _CONCATENATION),
            ]
    method = (
        "CPU time for each sample of a shuffled loader without workers, as a multiple of that of "
        f"the wrapped dataset. Subsets hold a list of indices. The photos are {origin}. {pace}."
    )
    header = ["Dataset", "Alone, µs", *list(costs)[1:]]
    return Section("Subsets and concatenations", [method, table(header, rows)], targets)


def _costs(first: Any, second: Any, cache: str | None, pace: Pace) -> dict[str, float]:
    indices = np.random.RandomState(0).permutation(len(first)).tolist()
    wrapped = {
        "alone": first,
        "`Subset`": datasets.Subset(first, indices),
        "Own subset": Part(first, indices),
        "`ConcatDataset`": datasets.ConcatDataset([first, second]),
        "Own concatenation": Both(first, second),
    }
    loaders = {name: DataLoader(it, 128, shuffle=True, cache=cache) for name, it in wrapped.items()}
    timed = {
        name: timing.for_at_least(pace.seconds, timing.epochs_of(loader))
        for name, loader in loaders.items()
    }
    timing.race(timed, rounds=1)  # a second epoch loads the kernels that read the cache
    return {name: rate.cpu_seconds for name, rate in timing.race(timed, pace.rounds).items()}

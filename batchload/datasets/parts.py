"""Parts of a dataset, and several datasets as one."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
from typing import Any, Iterable, Sequence

import numpy as np
from mxnet.gluon.data import Dataset, SimpleDataset

from batchload.bridge import arrays
from batchload.common.arguments import Arguments
from batchload.common.errors import InputError
from batchload.common.stored import stored


@stored
class Subset(Dataset):
    """Some samples of a dataset. It keeps that dataset's batched read, transforms and cache.

    Parameters
    ----------
    dataset : Dataset, list or array
        The whole.
    indices : sequence of int
        Which samples, in which order. They may repeat.

    Attributes
    ----------
    dataset, indices
        A list, range or NumPy array of indices is kept as it was given, and may be changed.

    Examples
    --------
    >>> list(Subset(["a", "b", "c"], [2, 0]))
    ['c', 'a']
    """

    def __init__(self, dataset: Any, indices: Iterable[int]) -> None:
        self.dataset = _checked(self, "dataset", dataset)
        self.indices: Any = Arguments(self).iterable("indices", indices)
        if arrays.is_mxnet(indices):  # whose default dtype is float32
            values = arrays.view(indices)
            self.indices = values if (values % 1).any() else values.astype(np.int64)
        elif type(indices) not in (list, range, np.ndarray):
            self.indices = list(indices)
        found, length = np.asarray(self.indices), len(dataset)
        if found.ndim != 1 or (found.size and found.dtype.kind not in "iu"):
            raise InputError(
                f"Subset: indices must be a flat sequence of integers, not {found.dtype} of shape "
                f"{found.shape}; for a mask, pass np.flatnonzero(mask)"
            )
        for index in found[(found < -length) | (found >= length)][:1]:
            raise IndexError(f"Subset: index {index} is out of range in a dataset of {length}")

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]


@stored
class ConcatDataset(Dataset):
    """Several datasets, one after the other. Each keeps its batched read, transforms and cache.

    It is fastest where all have the same transforms, or none. `MixUp` and `CutMix` then mix samples
    of different datasets too. If they differ and one needs per-sample Python, all are read one
    sample at a time, and their random transforms draw as your own code does.

    Parameters
    ----------
    datasets : iterable of Dataset, list or array
        At least one. Their lengths are taken now.

    Attributes
    ----------
    datasets : list
    cumulative_sizes : list of int
        Where each dataset ends.

    Examples
    --------
    >>> list(ConcatDataset([["a", "b"], ["c"]]))
    ['a', 'b', 'c']
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        check = Arguments(self)
        is_list = isinstance(datasets, Iterable) and not isinstance(datasets, Dataset)
        check.require(is_list, "datasets", type(datasets).__name__, "a list of datasets")
        given = [_checked(self, "each dataset", each) for each in datasets]
        self.datasets = [
            SimpleDataset(each) if isinstance(each, (list, np.ndarray)) else each for each in given
        ]
        check.require(self.datasets, "datasets", self.datasets, "at least one dataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: int) -> Any:
        ends = self.cumulative_sizes
        position = index + ends[-1] if index < 0 else index
        number = bisect.bisect_right(ends, position)
        if number == len(ends) or (number == 0 and position < 0):
            raise IndexError(f"index {index} is out of range in a dataset of {ends[-1]}")
        return self.datasets[number][position - ends[number - 1] if number else position]


def random_split(dataset: Any, lengths: Sequence[float], seed: int | None = None) -> list[Subset]:
    """Split a dataset at random into subsets that share no sample.

    Parameters
    ----------
    dataset : Dataset, list or array
        The whole. Split it before you attach transforms that only training should have.
    lengths : sequence of int, or of float
        Counts that add up to the dataset's length, or shares that add up to 1. Shares are rounded
        down, and the samples that are left go to the first shares above 0, one each.
    seed : int, optional
        Fixes the split. Without it, the split follows ``np.random.seed``, and so differs between
        runs and between the ranks of a distributed job.

    Examples
    --------
    >>> train, validation = random_split(range(10), [0.8, 0.2], seed=0)
    >>> len(train), len(validation)
    (8, 2)
    """
    check, total = Arguments(), len(_checked(None, "dataset", dataset))
    sizes = [check.number("each length", size, 0) for size in check.iterable("lengths", lengths)]
    if math.isclose(sum(sizes), 1) and not all(isinstance(it, numbers.Integral) for it in sizes):
        wanted = np.flatnonzero(sizes)
        sizes = [math.floor(total * share + 1e-9) for share in sizes]
        for at in wanted[: total - sum(sizes)]:
            sizes[at] += 1
    expected = f"counts that add up to {total}, or shares that add up to 1"
    check.require(sum(sizes) == total, "lengths", lengths, expected)
    ends = np.cumsum([check.whole("each length", size, 0, total) for size in sizes])
    generator = np.random if seed is None else np.random.RandomState(check.whole("seed", seed))
    parts = np.split(generator.permutation(total), ends[:-1])
    return [Subset(dataset, indices.tolist()) for indices in parts]


def _checked(owner: object, name: str, dataset: Any) -> Any:
    is_dataset = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    Arguments(owner).require(is_dataset, name, type(dataset).__name__, "a Dataset, list or array")
    return dataset

"""Subsets and concatenations as people write them. Spawned workers import this module."""

import bisect
import itertools

import numpy as np
from mxnet.gluon.data import Dataset

from batchload.datasets import ConcatDataset, Subset


class Part(Dataset):
    def __init__(self, whole, rows):
        self.whole, self.rows = whole, rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.whole[self.rows[index]]


class Picks(Dataset):
    """`pick(self, index)` is its `__getitem__`, with `a` and `b` as its datasets."""

    def __init__(self, pick, a, b):
        self.pick, self.a, self.b, self.both = pick, a, b, [a, b]
        self.ends = list(itertools.accumulate(map(len, self.both)))
        self.bounds = np.array([0, *self.ends])
        self.pairs = [(number, at) for number in (1, 0) for at in range(len(self.both[number]))]
        self.table = np.array(self.pairs, np.int32)
        self.owners = {at: (self.both[number], row) for at, (number, row) in enumerate(self.pairs)}
        self.is_second = np.arange(self.ends[-1]) % 3 == 0
        self.offset, self.rows = 1, None

    def __len__(self):
        return len(self.a) + len(self.b)

    def __getitem__(self, index):
        return self.pick(self, index)


def by_length(self, index):
    return self.a[index] if index < len(self.a) else self.b[index - len(self.a)]


def by_loop(self, index):
    for dataset in self.both:
        if index < len(dataset):
            return dataset[index]
        index -= len(dataset)
    raise IndexError(index)


def by_bisect(self, index):
    if index < 0:
        index += len(self)
    number = bisect.bisect_right(self.ends, index)
    return self.both[number].__getitem__(index - self.ends[number - 1] if number else index)


def by_searchsorted(self, index):
    number = np.searchsorted(self.bounds, index, side="right") - 1
    return self.both[number][int(index - self.bounds[number])]


def by_pairs(self, index):
    number, row = self.pairs[index]
    return self.both[number][row]


def by_table(self, index):
    return self.both[self.table[index][0]][self.table[index][1]]


def by_owners(self, index):
    dataset, row = self.owners[index]
    return dataset[row]


def by_flags(self, index):
    dataset = self.b if self.is_second[index] else self.a
    return dataset[index % len(dataset)]


def in_turns(self, index):
    row, number = divmod(index, 2)
    return self.both[number][row % len(self.both[number])]


def clamped(self, index):
    return self.a[min(int(index / 2) + self.offset, len(self.a) - 1)]


def with_option(self, index):
    assert 0 <= index < len(self)
    sample = self.a[-1 - index * 5 % len(self.a)]
    return sample if self.rows is None else None


CONCATENATIONS = [by_length, by_loop, by_bisect, by_searchsorted]
PICKS = [*CONCATENATIONS, by_pairs, by_table, by_owners, by_flags, in_turns, clamped, with_option]

WRAPPERS = {
    **{pick.__name__: lambda a, b, pick=pick: Picks(pick, a, b) for pick in PICKS},
    "list": lambda a, b: Part(a, [2, 0, -1, 2]),
    "array": lambda a, b: Part(a, np.array([2, 0, 1], np.int32)),
    "range": lambda a, b: Part(a, range(len(a) - 1, 0, -2)),
    "ours": lambda a, b: ConcatDataset([Subset(b, [1, 0]), a, b.take(0), b]),
    "folds": lambda a, b: ConcatDataset([Subset(a, [2, 1]), a.take(2)]),
    "nested": lambda a, b: Picks(by_loop, Picks(by_length, b, Part(a, [2, 1])).take(5), a),
}


class Noisy(Dataset):
    """Per-sample code that draws, and shows the class of its index."""

    def __init__(self, scale):
        self.scale = scale

    def __len__(self):
        return 6

    def __getitem__(self, index):
        image = np.random.randint(0, 9, (4, 4, 3)).astype(np.uint8) * np.uint8(self.scale)
        return image, np.dtype(type(index)).itemsize + 10 * (type(index) is int)

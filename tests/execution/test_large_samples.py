"""A worker shrinks large samples before it sends them, and the batches do not show it."""

import random

import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as stock

from batchload import DataLoader
from batchload import transforms as T
from tests.execution.support import shared_bytes
from tests.helpers import assert_same

RANDOM = np.random.RandomState(0)
SIZES = [(400, 400), (40, 50), (400, 400), (380, 420), (900, 900), (400, 400)]


class Photos(gluon.data.Dataset):
    def __init__(self, sizes, form=lambda it: nd.array(it, dtype="uint8")):
        self.photos = [form(RANDOM.randint(0, 256, (*size, 3), np.uint8)) for size in sizes]

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return random.choice(self.photos), index


def cropped(dataset):
    return dataset.transform_first(stock.Compose([stock.RandomResizedCrop(16), stock.ToTensor()]))


def cropped_in_batches(dataset):
    return dataset.transform_batch(T.Compose([T.RandomCrop(16), T.RandomFlipLeftRight()]))


@pytest.mark.parametrize("attach", [cropped, cropped_in_batches])
@pytest.mark.parametrize("sizes", [SIZES[:1], SIZES])
def test_only_the_crops_are_sent_and_they_are_those_without_workers(load, attach, sizes):
    dataset, before = attach(Photos(sizes)), shared_bytes()
    expected = list(DataLoader(dataset, 4, seed=1))
    assert_same(list(load(dataset, "fork")), expected)
    assert shared_bytes() - before < 400 * 400 * 3


def test_a_transform_that_does_not_shrink_is_left_to_the_loader(load):
    dataset, before = Photos(SIZES[:1], np.array).transform_batch(T.ToTensor()), shared_bytes()
    assert len(list(load(dataset, "fork", num_workers=1))) == 2
    assert 1 <= (shared_bytes() - before) / (400 * 400 * 3) < 8  # four as floats would give 16


@pytest.mark.parametrize("sizes", [SIZES[:1], SIZES[4:5]])
def test_a_change_to_the_transforms_takes_effect(load, sizes):
    chain = T.Compose([T.CenterCrop(16)])
    loader = load(Photos(sizes).transform_batch(chain), "fork", num_workers=1)
    assert [images.shape for images, _ in loader] == [(4, 16, 16, 3)] * 2
    chain.add(T.CenterCrop(8))
    assert [images.shape for images, _ in loader] == [(4, 8, 8, 3)] * 2

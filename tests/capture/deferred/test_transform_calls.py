"""A recognised transform among the user's calls gives what it gives in a batch."""

import os
import random

import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T
from batchload.steps.assembly import is_fusable
from tests.capture.deferred.support import is_real
from tests.helpers import assert_same, image_dataset, needs_fork
from tests.transforms.support import CASES

FUSABLE = [name for name, case in CASES.items() if is_fusable(case.make())]


def opaque(x):
    os.getpid()
    return x


def reading(x):
    return nd.array(x.asnumpy(), dtype=x.dtype)


def batches(images, steps, **options):
    dataset = gluon.data.ArrayDataset(images, np.arange(len(images)))
    for step in steps:
        dataset = dataset.transform_first(step)
    with DataLoader(dataset, 4, seed=3, **options) as loader:
        return list(loader)


@pytest.mark.parametrize(
    ("form", "after"), [(nd.array, opaque), (nd.array, reading), (np.array, opaque)]
)
@pytest.mark.parametrize("name", FUSABLE)
def test_every_transform(name, form, after):
    images = CASES[name].images(8, 40, 36)
    images, transform = form(images, dtype=images.dtype), CASES[name].make()
    expected = batches(images, [lambda x: x, transform], vectorize="require")
    assert_same(batches(images, [opaque, transform, after]), expected)


@needs_fork
def test_its_kernels_come_back_from_a_worker():
    images, steps = image_dataset(height=40, width=30)._data[0], [T.RandAugment(), G.RandomHue(0.2)]
    actual = batches(images, [opaque, *steps, opaque], num_workers=1, start_method="fork")
    assert_same(actual, batches(images, [lambda x: x, *steps]))


def test_it_leaves_the_sample_lazy_and_the_generators_alone():
    are_real = []

    def last(x):
        are_real.append(is_real(x))
        return x

    dataset = image_dataset().transform_first(opaque).transform_first(G.RandomResizedCrop(4))
    state = random.getstate()
    list(DataLoader(dataset.transform_first(last), 4))
    assert are_real == [False] * 12 and random.getstate() == state


def test_a_setting_that_the_code_changes_shows_in_that_sample():
    flip = T.RandomApply(T.RandomFlipLeftRight(1), p=0)

    def sets(x, label):
        flip.p = int(label) % 2
        return x, label

    dataset = image_dataset()
    ((images, _),) = DataLoader(
        dataset.transform(sets).transform_first(flip).transform_first(opaque), 12
    )
    expected = [dataset[row][0].flip(1) if row % 2 else dataset[row][0] for row in range(12)]
    assert_same(images, nd.stack(*expected))

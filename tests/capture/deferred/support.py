"""Datasets that run a function, and Gluon's batches of them under the same seeds."""

import random

import mxnet as mx
import numpy as np
from mxnet import gluon
from PIL import Image

from batchload import DataLoader
from batchload.capture.deferred import lazy
from tests.capture.support import gluon_batches
from tests.formats.files import COMPARABLE
from tests.helpers import assert_same


class Calls(gluon.data.Dataset):
    def __init__(self, function, count=8):
        self.function, self.count = function, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        random.getstate()  # which no trace can follow
        return self.function(index)


def seeded(action):
    """Its result, and the next draw of each generator."""
    for module in (random, np.random, mx.random):
        module.seed(3)
    return action(), random.random(), mx.nd.random.uniform().asscalar()


def assert_invisible(make, batch_size=4, tolerance=0.0, **options):
    """`make` gives a new dataset each time, since its code may have side effects."""
    expected, *draws = seeded(lambda: gluon_batches(make(), batch_size))
    loader = DataLoader(make(), batch_size, **options)
    actual, *our_draws = seeded(lambda: list(loader))
    assert_same(actual, expected, tolerance)
    assert our_draws == draws
    return loader


def is_real(array):
    return lazy.handle_of(array) is None


def rows_of(loader, runs):
    return [line for line in loader.explain()._lines if line.runs == runs]


def write_photos(folder, count=8, suffix="jpg"):
    paths = [str(folder / f"{row}.{suffix}") for row in range(count)]
    for row, path in enumerate(paths):
        shape = 150 + 8 * (row % 3), 200 - 6 * (row % 4), 3
        pixels = np.random.RandomState(row).randint(0, 256, shape, np.uint8)
        Image.fromarray(pixels).save(path, **COMPARABLE)
    return paths

"""The generators that the user's code holds give each batch its own draws in workers."""

import functools
import random

import numpy as np
import pytest

from tests.execution import light
from tests.execution.support import METHODS, numbers


def noisy_dataset():
    named = random.Random()

    class Noisy:
        shared = random.Random()

        def __init__(self):
            self.generators = {"new": np.random.default_rng(), "old": np.random.RandomState()}
            self.draw = functools.partial(np.random.default_rng().uniform, 0)

        @staticmethod
        def noise():
            return named.random()

        def __len__(self):
            return 12

        def __getitem__(self, index):
            new, old = self.generators.values()
            drawn = self.draw(), self.shared.random(), self.noise()
            return np.array([new.random(), old.randn(), *drawn])

    return Noisy()


def two_epochs(loader):
    return [value for _ in range(2) for batch in loader for value in batch.asnumpy().flat]


def test_held_generators_never_repeat_and_follow_the_seed(load):
    draws = two_epochs(load(noisy_dataset(), batch_size=3))
    assert len(set(draws)) == 120
    assert two_epochs(load(noisy_dataset(), "spawn", batch_size=3, num_workers=1)) == draws
    assert two_epochs(load(noisy_dataset(), batch_size=3, seed=2)) != draws


def test_without_workers_they_are_left_alone(load):
    dataset = light.Indexed(4, lambda _, held: held.randint(99), np.random.RandomState(3))
    expected = np.random.RandomState(3).randint(99, size=8).tolist()
    assert two_epochs(load(dataset, num_workers=0)) == expected


@pytest.mark.parametrize("method", sorted({METHODS[0], "spawn"}))
def test_opencvs_generator_is_seeded(load, method):
    pytest.importorskip("cv2")

    def draw(_):
        import cv2

        return cv2.randu(np.zeros((1, 1)), 0, 1)

    draws = two_epochs(load(numbers(draw), method))
    assert len(set(draws)) == 48
    assert two_epochs(load(numbers(draw), num_workers=1)) == draws

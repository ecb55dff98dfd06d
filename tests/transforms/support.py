"""Ways to run a transform, and the list that the contract tests go through."""

import copy
from typing import Any, Callable, NamedTuple

import mxnet as mx
import numpy as np
from mxnet import gluon

from batchload import DataLoader, transform_batch
from batchload import transforms as T
from tests.helpers import random_images


class Case(NamedTuple):
    make: Callable[[], Any]
    takes_tensors: bool = False
    is_random: bool = True

    def images(self, count=6, height=11, width=9, channels=3):
        images = random_images(count, height, width, channels)
        return as_tensors(images) if self.takes_tensors else images


class RandomInvert(T.Transform):
    def __init__(self, p=0.5):
        self.p = p

    def draw(self, rng, shape):
        return rng.coin(self.p, size=(1, 1, 1))

    def apply_batch(self, images, inverted):
        return np.where(inverted, 255 - images, images)


def resized(transform):
    """For those that give each sample another size."""
    return T.Compose([transform, T.Resize((8, 10))])


CASES = {
    "AutoAugment": Case(lambda: T.AutoAugment("svhn", fill=9)),
    "Cast": Case(lambda: T.Cast("float32"), is_random=False),
    "CenterCrop": Case(lambda: T.CenterCrop([5, 8]), is_random=False),
    "Compose": Case(lambda: T.Compose([T.RandomCrop(7, pad=2), T.RandomHue(0.2), T.ToTensor()])),
    "CropResize": Case(lambda: T.CropResize(1, 2, 5, 7, size=[8, 3]), is_random=False),
    "Cutout": Case(lambda: T.Cutout([3, 4], fill=7)),
    "GaussianBlur": Case(lambda: T.GaussianBlur([5, 23], (0.3, 3))),
    "GaussianNoise": Case(lambda: T.GaussianNoise(0.1, [0.05, 0.2])),
    "Letterbox": Case(lambda: T.Letterbox([12, 7], 5, 2, antialias=True), is_random=False),
    "MultiScale": Case(lambda: T.MultiScale([(7, 12)], every=2), is_random=False),
    "Normalize": Case(lambda: T.Normalize([0.4], [0.3]), takes_tensors=True, is_random=False),
    "Pad": Case(lambda: T.Pad([1, 2, 3, 0], mode="reflect"), is_random=False),
    "RandAugment": Case(lambda: T.RandAugment(3, 20)),
    "RandomAffine": Case(lambda: T.RandomAffine(30, [0.1, 0.2], (0.8, 1.2), 9, 1, fill=7)),
    "RandomApply": Case(lambda: T.RandomApply([T.RandomFlipTopBottom(1), T.RandomContrast(0.5)])),
    "RandomBrightness": Case(lambda: T.RandomBrightness(0.5)),
    "RandomChoice": Case(
        lambda: T.RandomChoice([T.RandomCrop(7), [T.Pad(2), T.Resize(7)]], [2, 1])
    ),
    "RandomColorJitter": Case(lambda: T.RandomColorJitter(0.4, 0.4, 0.4, 0.2)),
    "RandomContrast": Case(lambda: T.RandomContrast(0.5)),
    "RandomCrop": Case(lambda: T.RandomCrop([6, 7], pad=[1, 0, 2, 3], pad_value=9)),
    "RandomErasing": Case(lambda: T.RandomErasing(0.8)),
    "RandomExpand": Case(lambda: resized(T.RandomExpand(3, 40, keep_ratio=False, p=0.8))),
    "RandomFlipLeftRight": Case(T.RandomFlipLeftRight),
    "RandomFlipTopBottom": Case(lambda: T.RandomFlipTopBottom(p=0.4)),
    "RandomGray": Case(T.RandomGray),
    "RandomHue": Case(lambda: T.RandomHue(0.3)),
    "RandomIoUCrop": Case(lambda: resized(T.RandomIoUCrop(constraints=[(0.2, None)]))),
    "RandomLighting": Case(lambda: T.RandomLighting(0.3)),
    "RandomPerspective": Case(lambda: T.RandomPerspective(0.6, 0.8, fill=7)),
    "RandomRescale": Case(lambda: resized(T.RandomRescale((0.5, 1.5), 12))),
    "RandomResizedCrop": Case(lambda: T.RandomResizedCrop([7, 5], scale=[0.2, 1])),
    "RandomRotate90": Case(lambda: resized(T.RandomRotate90(0.9))),
    "RandomRotation": Case(lambda: T.RandomRotation([-40, 40], True, False, 0.7), True),
    "RandomSaturation": Case(lambda: T.RandomSaturation(0.8)),
    "RandomSolarize": Case(lambda: T.RandomSolarize(100)),
    "Resize": Case(lambda: T.Resize(13, keep_ratio=True), is_random=False),
    "Rotate": Case(lambda: T.Rotate(25), takes_tensors=True, is_random=False),
    "ToTensor": Case(T.ToTensor, is_random=False),
    "Transform": Case(RandomInvert),
    "TrivialAugment": Case(T.TrivialAugment),
}


def as_tensors(images):
    return np.ascontiguousarray(np.moveaxis(images, -1, -3)) / np.float32(255)


def nd(values):
    return mx.nd.array(values, dtype=values.dtype)


def dataset_of(*fields):
    return gluon.data.ArrayDataset(*fields)


def load(dataset, batch_size=None, **options):
    """Each field of one seeded epoch, as one NumPy array."""
    with DataLoader(dataset, batch_size or len(dataset), seed=3, **options) as loader:
        batches = [batch if isinstance(batch, (list, tuple)) else [batch] for batch in loader]
    fields = [np.concatenate([part.asnumpy() for part in field]) for field in zip(*batches)]
    return fields[0] if len(fields) == 1 else fields


def batched(transform, images, batch_size=None):
    return load(transform_batch(images, transform), batch_size)


def seeded(function, *args):
    np.random.seed(5)
    return function(*args)


def with_draws(transform, images):
    """The result of a direct call, and the parameters that it drew."""
    spy, drawn = copy.copy(transform), []

    def draw(*args):
        drawn.append(transform._draw(*args))
        return drawn[-1]

    spy._draw = draw
    return spy(images), drawn[-1]  # the first was the graph's trial


def assert_same_distribution(first, second):
    """Kolmogorov and Smirnov's test, at a level of one in a million."""
    first, second = np.sort(np.ravel(first)), np.sort(np.ravel(second))
    points = np.concatenate([first, second])
    shares = [np.searchsorted(each, points, "right") / len(each) for each in (first, second)]
    assert np.abs(shares[0] - shares[1]).max() < 2.7 * np.sqrt(1 / len(first) + 1 / len(second))

"""Fields that follow the image in one step of a pipeline, and not in another."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.data.vision import transforms as gluon

from batchload import DataLoader, transform_batch
from batchload import transforms as T
from tests.transforms.support import CASES

FLIP = T.RandomFlipLeftRight(1)
DATASET = mx.gluon.data.SimpleDataset([(mx.nd.zeros((8, 8, 3), dtype="uint8"), [[1, 2, 3, 4]])] * 2)


def flipped(dataset):
    return transform_batch(dataset, FLIP, boxes=1)


def complaints_of(dataset):
    try:
        next(iter(DataLoader(dataset, 2)))
    except ValueError as error:
        assert "moves the image" in str(error)
        return [str(error)]
    return []


@pytest.mark.parametrize(
    ("name", "dataset"),
    [
        ("Resize", flipped(DATASET.transform_first(gluon.Resize(4)))),
        ("Pad", flipped(DATASET.transform_first(T.Compose([T.RandomGray(), T.Pad(1)])))),
        ("RandomAffine", flipped(transform_batch(DATASET, T.RandomApply(T.RandomAffine(9))))),
        ("CenterCrop", transform_batch(flipped(DATASET), T.CenterCrop(4))),
        ("RandAugment", transform_batch(flipped(DATASET), T.Views([T.RandAugment()]))),
        ("RandomFlipLeftRight", flipped(DATASET).transform_first(FLIP)),
        ("Pad", flipped(transform_batch(transform_batch(DATASET, T.Pad(1)), lambda x: x / 2))),
        ("RandomRotate90", flipped(transform_batch(DATASET, T.RandomChoice([T.RandomRotate90()])))),
    ],
)
def test_a_transform_that_leaves_the_boxes_behind_is_named(name, dataset):
    (text,) = complaints_of(dataset)
    assert text.startswith(name) and "transform_batch(..., boxes=1)" in text


@pytest.mark.parametrize(
    "dataset",
    [
        flipped(flipped(DATASET)),
        transform_batch(flipped(DATASET), FLIP, boxes=-1),
        transform_batch(flipped(DATASET), T.Compose([T.RandomGray(), T.ToTensor()])),
        flipped(DATASET.transform_first(T.Resize(16)).transform(lambda x, b: (x, np.array(b) * 2))),
        transform_batch(flipped(DATASET).transform(lambda x, b: x), T.Resize(4)),
        transform_batch(flipped(DATASET.transform(lambda x, b: (x, b, x))), FLIP, fields=2),
    ],
)
def test_no_error_where_nothing_is_known_to_stay_behind(dataset):
    assert not complaints_of(dataset)


@pytest.mark.parametrize("name", sorted(set(CASES) - {"Transform"}))
def test_every_transform_that_moves_boxes_is_refused(name):
    case, box = CASES[name], [1, 2, 5, 7]
    samples = [(image, [box]) for image in case.images(32)]
    moved = transform_batch(samples, case.make(), boxes=1)
    _, boxes = next(iter(DataLoader(moved, 32, seed=0)))
    twice = transform_batch(
        transform_batch(samples, T.Cast(samples[0][0].dtype), boxes=1), case.make()
    )
    assert bool(complaints_of(twice)) == (boxes.asnumpy() != box).any()


def test_so_is_one_that_takes_the_first_field_of_a_dict_or_names_only_some_masks():
    image = np.zeros((8, 8, 3), np.uint8)
    samples = [{"image": image, "mask": image, "depth": image}] * 2
    for named in ({}, {"fields": "image", "masks": "mask"}):
        dataset = transform_batch(samples, FLIP, **named)
        (text,) = complaints_of(dataset.transform_batch(FLIP, "image", masks=("mask", "depth")))
        assert "masks=('mask', 'depth')" in text
    as_images = transform_batch(samples, FLIP, ("image", "mask"))
    assert not complaints_of(as_images.transform_batch(FLIP, "image", masks="mask"))


def test_two_steps_may_not_each_name_another_field():
    sample = (*DATASET[0], [[2, 2, 5, 5]])
    first = flipped(mx.gluon.data.SimpleDataset([sample] * 2))
    assert complaints_of(transform_batch(first, FLIP, boxes=2))
    assert not complaints_of(transform_batch(first, FLIP, boxes=-2))

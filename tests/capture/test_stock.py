"""Gluon's and GluonCV's transforms are recognised, and keep their arithmetic."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T
from batchload.capture import stock
from tests.capture.support import assert_like_gluon, gluon_batches, numpy_dataset
from tests.helpers import assert_same, image_dataset, mx_array, random_images

needs_1_7 = pytest.mark.skipif(not hasattr(G, "RandomApply"), reason="new in MXNet 1.7")


def sequential(*blocks):
    container = gluon.nn.HybridSequential()
    container.add(*blocks)
    container.hybridize()
    return container


FIXED = {
    "Cast": lambda: G.Cast("float16"),
    "Resize": lambda: G.Resize((5, 9), interpolation=0),
    "keep_ratio": lambda: G.Resize(12, keep_ratio=True),
    "CenterCrop": lambda: G.CenterCrop((4, 10)),
    "CropResize": lambda: G.CropResize(1, 2, 4, 3, size=6, interpolation=1),
    "nested": lambda: G.Compose([G.Compose([G.CenterCrop(4), G.ToTensor()]), G.Normalize(0.5, 2)]),
    "hybridized": lambda: sequential(G.Resize(4), G.ToTensor()),
    "inheriting": lambda: type("Mine", (G.ToTensor,), {})(),
    "empty": lambda: G.Compose([]),
}


@pytest.mark.parametrize("make", FIXED.values(), ids=FIXED)
def test_fixed_transforms(make):
    assert_like_gluon(image_dataset().transform_first(make()))


@needs_1_7
def test_rotate():
    compose = G.Compose([G.ToTensor(), G.Rotate(30.0, zoom_in=True)])
    assert_like_gluon(image_dataset().transform_first(compose), tolerance=2e-6)


def assert_same_distribution(transform, count=250):
    """The mean and the spread of each pixel, over many copies of one image."""
    image = random_images(1, 8, 6) // 2 + 40
    copies = gluon.data.SimpleDataset(mx_array(image.repeat(count, 0))).transform(transform)
    mx.random.seed(0)
    (ours,) = DataLoader(copies, count, vectorize="require", seed=0)
    # Copies, since GluonCV's RandomErasing paints on what it is given.
    fresh = gluon.data.SimpleDataset(mx_array(image.repeat(count, 0))).transform(transform)
    (theirs,) = gluon_batches(fresh, count)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    ours, theirs = (batch.asnumpy().astype(np.float64) for batch in (ours, theirs))
    spread = theirs.std(0).mean()
    assert spread > 0
    assert np.abs(ours.mean(0) - theirs.mean(0)).mean() < 0.25 * spread
    assert np.abs(ours.std(0) - theirs.std(0)).mean() < 0.25 * spread


RANDOM = {
    "RandomFlipLeftRight": (),
    "RandomFlipTopBottom": (),
    "RandomResizedCrop": (4, (0.3, 1.0)),
    "RandomBrightness": (0.4,),
    "RandomContrast": (0.4,),
    "RandomSaturation": (0.4,),
    "RandomHue": (0.2,),
    "RandomColorJitter": (0.1, 0.2, 0.5, 0.05),
    "RandomLighting": (0.1,),
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_transforms(name):
    assert_same_distribution(getattr(G, name)(*RANDOM[name]))


@needs_1_7
def test_random_apply_and_rotation():
    assert_same_distribution(G.RandomApply(G.Compose([G.RandomBrightness(0.5)]), 0.3))
    rotation = G.RandomRotation((10, 40), rotate_with_proba=0.7)
    assert_same_distribution(G.Compose([G.ToTensor(), rotation]), count=120)


def test_explain_mentions_the_blue_only_saturation():
    blocks = [G.RandomSaturation(0.1), G.RandomColorJitter(saturation=0.1)]
    blocks += [G.RandomApply(blocks[0])] if hasattr(G, "RandomApply") else []
    for block in blocks:
        assert "blue alone" in str(DataLoader(image_dataset().transform_first(block), 5).explain())


def test_a_block_with_code_of_its_own_runs_it(monkeypatch):
    class Mine(G.ToTensor):
        def hybrid_forward(self, F, x):
            return x + 1

    named_alike = type("ToTensor", (gluon.Block,), {"forward": lambda self, x: x + 1})
    patched = G.Resize(4)
    patched.forward = lambda x: x + 1
    monkeypatch.setattr(G.RandomFlipLeftRight, "hybrid_forward", lambda self, F, x: x + 1)
    for block in (Mine(), named_alike(), patched, G.RandomFlipLeftRight()):
        assert_like_gluon(image_dataset().transform_first(block), is_batched=False)


def test_what_gluon_rejects_is_still_rejected():
    with pytest.raises((AssertionError, ValueError)):
        list(DataLoader(numpy_dataset().transform_first(G.ToTensor()), 5))


@pytest.fixture(scope="module")
def gluoncv():
    return pytest.importorskip("gluoncv.data.transforms.block")


def test_gluoncvs_cifar_recipe(gluoncv):
    steps = [gluoncv.RandomCrop(6, pad=2), G.RandomFlipLeftRight(), G.ToTensor()]
    assert_same_distribution(G.Compose([*steps, G.Normalize([0.5, 0.4, 0.3], [0.2, 0.2, 0.3])]))


@pytest.mark.parametrize("pad", [None, 0, ((1, 3), (2, 0), (0, 0))])
def test_gluoncvs_crop(gluoncv, pad):
    assert_same_distribution(gluoncv.RandomCrop((4, 6), pad))


def test_gluoncvs_erasing(gluoncv):
    assert_same_distribution(gluoncv.RandomErasing(0.9, mean=(0.0, 10.0, 250.0)), count=400)


SETTINGS = [
    ("Cast", ("float16",)),
    ("Normalize", ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))),
    ("Resize", (7, True, 2)),
    ("CenterCrop", ((4, 5), 0)),
    ("CropResize", (1, 2, 3, 4, (5, 6), 3)),
    ("RandomResizedCrop", ((4, 5), (0.3, 0.9), (0.6, 1.7), 2)),
    ("RandomFlipLeftRight", ()),
    ("RandomFlipTopBottom", ()),
    *[
        (f"Random{name}", (spread,))
        for name in "Brightness Contrast Saturation Hue Lighting".split()
        for spread in (0.3, 1.5)
    ],
    ("RandomColorJitter", (0.1, 0.2, 0.3, 0.4)),
    pytest.param("Rotate", (30.0, False, True), marks=needs_1_7),
    pytest.param("RandomRotation", ((10, 40), True, False, 0.7), marks=needs_1_7),
]


def assert_same_settings(found, expected):
    assert isinstance(found, type(expected))
    np.testing.assert_equal(vars(found), vars(expected))


@pytest.mark.parametrize(("name", "args"), SETTINGS)
def test_recognised_parameters_are_exact(name, args):
    assert_same_settings(stock.equivalent(getattr(G, name)(*args)), getattr(T, name)(*args))


@needs_1_7
def test_the_parameters_of_random_apply():
    found = stock.equivalent(G.RandomApply(G.RandomHue(0.2), 0.3))
    assert found.p == 0.3
    assert_same_settings(*found.transforms, T.RandomHue(0.2))


def test_the_parameters_of_gluoncvs_transforms(gluoncv):
    found = stock.equivalent(gluoncv.RandomCrop((4, 6), ((1, 3), (2, 0), (0, 0)), 3))
    assert_same_settings(found, T.RandomCrop((4, 6), (1, 3, 2, 0), interpolation=3))
    args = 0.9, 0.1, 0.2, 0.4, (1.0, 2.0, 3.0)
    assert_same_settings(stock.equivalent(gluoncv.RandomErasing(*args)), T.RandomErasing(*args))


@pytest.mark.parametrize(
    "name",
    ["RandomBrightness", "RandomContrast", "RandomHue", "RandomLighting", "RandomColorJitter"],
)
def test_a_recognised_colour_transform_gives_the_batches_of_ours(name):
    theirs, ours = (image_dataset().transform_first(getattr(each, name)(0.4)) for each in (G, T))
    assert_same(list(DataLoader(theirs, 5, seed=1)), list(DataLoader(ours, 5, seed=1)))


def test_arithmetic_after_a_resize_that_only_some_samples_need():
    crop = G.Compose([G.Cast(), G.RandomResizedCrop(20, (0.9, 1), (1, 1))])
    cropped = image_dataset(32, height=20, width=20).transform_first(crop)
    scaled = DataLoader(cropped.transform_first(lambda x: x / 255), 8, vectorize="require", seed=0)
    assert_same(list(scaled), [[x / 255, y] for x, y in DataLoader(cropped, 8, seed=0)])


def test_explain_keeps_the_start_of_a_long_name():
    def halve(x):
        return x / 2

    halve.__name__ = halve.__qualname__ = "halve_" * 15
    assert "halve_" * 5 in str(DataLoader(image_dataset().transform_first(halve), 4).explain())

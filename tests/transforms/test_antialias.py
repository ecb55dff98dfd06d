"""`antialias=True` and the resizing of masks, with Pillow as the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from batchload import datasets, transform_batch
from batchload import transforms as T
from tests.helpers import assert_same, random_images
from tests.transforms.support import load

FILTERS = {0: Image.NEAREST, 1: Image.BILINEAR, 2: Image.BICUBIC}
SIDES = st.integers(1, 90)


def by_pillow(image, size, code):
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(image, 2, 0))
    return np.dstack([plane.resize(size, FILTERS[code]) for plane in planes])


@settings(max_examples=150)
@given(st.integers(4, 90), SIDES, SIDES, SIDES, st.sampled_from([1, 2, 3, 3, 4]), st.integers(1, 2))
def test_every_byte_is_pillows(height, width, new_height, new_width, channels, code):
    (image,), size = random_images(1, height, width, channels), (new_width, new_height)
    resize = T.Resize(size, interpolation=code, antialias=True)
    result, mask = load(transform_batch([(image, image)], resize, masks=1))
    assert_same(result[0], by_pillow(image, size, code))
    assert_same(mask[0], by_pillow(image, size, 0))


AROUND = [
    ([], [T.RandomCrop(20)]),
    ([], [T.RandomFlipLeftRight(), T.RandomCrop(20), T.RandomFlipTopBottom(), T.ToTensor()]),
    ([], [T.RandomCrop(70, pad_if_needed=True, pad_value=9), T.ToTensor(), T.Normalize(1, 2)]),
    ([], [T.Pad(60, 7), T.RandomCrop(20)]),
    ([], [T.RandomCrop(30), T.Pad(4, mode="reflect"), T.RandomCrop(25)]),
    ([], [T.Cast(), T.RandomResizedCrop(20)]),
    ([T.RandomCrop(30)], [T.RandomResizedCrop(20)]),
    ([T.RandomExpand(p=1)], [T.CenterCrop(20), T.Resize(9, antialias=True)]),
    (
        [T.RandomFlipLeftRight(), T.RandomBrightness(0.3)],
        [T.RandomApply(T.Pad(2)), T.CenterCrop(9)],
    ),
]


@pytest.mark.parametrize("before, after", AROUND)
@pytest.mark.parametrize("code", [1, 2])
def test_only_a_part_of_a_photo_is_computed_and_it_is_the_same(before, after, code, tmp_path):
    (tmp_path / "class").mkdir()
    for number in range(6):
        (noise,) = random_images(1, 150 + 9 * number, 230 - 11 * number, 3)
        Image.fromarray(noise).save(tmp_path / "class" / f"{number}.jpg")

    class ByPillow(T.Transform):
        def apply_batch(self, images, params):
            return np.stack([by_pillow(image, (55, 41), code) for image in images])

    photos = datasets.ImageFolderDataset(str(tmp_path))
    ours, pillows = (
        photos.transform_batch(T.Compose([*before, resize, *after]))
        for resize in (T.Resize((55, 41), interpolation=code, antialias=True), ByPillow())
    )
    order = {"batch_size": 6, "sampler": [*range(6)] * 3}  # later reads decode only a region
    assert_same(load(ours, **order), load(pillows, **order))


@pytest.mark.parametrize(
    "transform, window",
    [
        (T.CenterCrop(60, antialias=True), np.s_[:, 5:45]),
        (T.RandomCrop((100, 80), antialias=True), np.s_[:]),
        (T.CropResize(3, 4, 30, 20, (9, 7), antialias=True), np.s_[4:24, 3:33]),
        (T.RandomResizedCrop(9, (1, 1), (1.25, 1.25), antialias=True), np.s_[:]),
        (T.RandomRescale((0.5, 0.5), antialias=True), np.s_[:]),
        (T.MultiScale([16], antialias=True), np.s_[:]),
        (T.Letterbox((10, 8), antialias=True), np.s_[:]),
    ],
)
def test_every_resizing_transform_takes_it(transform, window):
    (image,) = random_images(1, 40, 50, 3)
    result = transform(image)
    assert_same(result, by_pillow(image[window], result.shape[1::-1], 1))


def test_what_pillow_does_not_have_is_refused():
    with pytest.raises(ValueError, match=r"1 \(bilinear\) or 2 \(cubic\) with antialias"):
        T.Resize(8, interpolation=3, antialias=True)
    with pytest.raises(ValueError, match="needs uint8 with antialias=True"):
        T.Resize(8, antialias=True)(np.zeros((9, 9, 3), np.float32))

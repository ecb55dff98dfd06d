"""Paired images whose sizes differ, and images whose layout their shape does not tell."""

import numpy as np
import pytest

from batchload import DataLoader, transform_batch
from batchload import transforms as T
from tests.helpers import assert_same, random_images
from tests.transforms.support import load


def enlarged(image, factor=4):
    return image.repeat(factor, axis=-3).repeat(factor, axis=-2)


def pairs_of(sizes):
    return [(small, enlarged(small)) for size in sizes for small in random_images(1, *size, 3)]


@pytest.mark.parametrize("sizes", [[(20, 24)] * 6, [(20 + n, 26 - n) for n in range(6)]])
@pytest.mark.parametrize("fields", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    "members",
    [
        [T.RandomCrop(16), T.RandomFlipLeftRight(), T.RandomRotate90()],
        [T.RandomCrop((30, 12), pad=2, pad_if_needed=True), T.Cutout(5), T.RandomErasing(1)],
        [T.RandomExpand(2, p=1), T.CenterCrop(18), T.Pad((1, 2, 3, 4)), T.RandomBrightness(0.3)],
        [T.RandomChoice([T.CropResize(1, 2, 9, 9), [T.RandomGray(), T.RandomCrop(9)]])],
        [T.RandomAffine(0, (0.3, 0.3)), T.RandomIoUCrop(0.8), T.RandomCrop(9)],
    ],
)
def test_both_show_the_same_part_of_the_scene(members, fields, sizes):
    small, large = load(transform_batch(pairs_of(sizes), T.Compose(members), fields))
    assert_same(large, enlarged(small))


@pytest.mark.parametrize(
    "transform",
    [
        T.RandomResizedCrop(20, antialias=True),
        T.Compose([T.RandomRescale(), T.RandomCrop(12)]),
        T.Letterbox(30),
        T.RandomAffine(40, (0.2, 0.2), interpolation=1),
        T.RandomPerspective(p=1),
        T.RandomApply([T.RandomCrop(16), T.GaussianBlur(3), T.Pad((8, 8, 12, 12))], 1),
    ],
)
def test_resampled_pairs_agree_on_average(transform):
    y, x = (np.indices((128, 160)) * 1.5).astype(np.uint8)
    large = np.dstack([y, x, np.full_like(x, 255)])
    small = large.reshape(32, 4, 40, 4, 3).mean(axis=(1, 3)).round().astype(np.uint8)
    small, large = load(transform_batch([(small, large)] * 8, transform, (0, 1)))
    count, height, width, _ = small.shape
    shrunk = large.reshape(count, height, 4, width, 4, 3).mean(axis=(2, 4))
    is_inside = (small[..., 2] == 255) & (shrunk[..., 2] == 255)
    assert np.abs(small - shrunk)[is_inside].mean() < 0.6


def test_masks_and_boxes_are_in_the_pixels_of_the_first_field():
    small = np.zeros((20, 20, 3), np.uint8)
    small[6:14, 8:12] = 1
    samples = [(enlarged(small), small, enlarged(small)[..., 0], [[32, 24, 48, 56]])] * 8
    crops = T.Compose([T.RandomIoUCrop(0.8), T.RandomCrop(15)])
    large, _, masks, boxes = load(transform_batch(samples, crops, (0, 1), masks=2, boxes=3))
    assert_same(masks, large[..., 0])
    for mask, ((left, top, right, bottom),) in zip(masks, boxes.astype(int)):
        assert mask.sum() == mask[top:bottom, left:right].sum() == (bottom - top) * (right - left)


@pytest.mark.parametrize("first", [(30, 36), (40, 48)])
@pytest.mark.parametrize("transform", [T.RandomCrop(8), T.Pad(1), T.Cutout(3), T.RandomAffine(9)])
def test_other_sizes_are_refused_until_they_are_resized(transform, first):
    small = np.zeros((20, 24, 3), np.uint8)
    samples = [(small, np.zeros((*size, 3), np.uint8)) for size in (first, (30, 36))]
    with pytest.raises(ValueError, match=r"30×36 that is no whole multiple of 20×24.*Resize"):
        load(transform_batch(samples, transform, (0, 1)))
    members = [T.RandomFlipLeftRight(), T.GaussianBlur(), T.Resize(16), transform]
    first, second = load(transform_batch(samples, T.Compose(members), (0, 1)))
    assert first.shape == second.shape


@pytest.mark.parametrize("shape", [(5, 32, 32), (4, 32, 40), (200, 9, 9), (20, 32, 24)])
def test_a_layout_in_doubt_is_asked_for(shape):
    images, cutout = np.ones((4, *shape), np.float32), T.Cutout(4)
    for transform, fields in ((cutout, {}), (T.CutMix(4), {}), (T.Cast(), {"boxes": 1})):
        with pytest.raises(ValueError, match="layout="):
            load(
                transform_batch([(image, [[0, 0, 3, 3]]) for image in images], transform, **fields)
            )
    for layout, axis in (("CHW", 1), ("HWC", 3)):
        is_blank = load(transform_batch(images, cutout, layout=layout)) == 0
        assert is_blank.any() and (is_blank.any(axis) == is_blank.all(axis)).all()


@pytest.mark.parametrize("transform", [T.RandomFlipLeftRight(), T.Resize(8), T.ToTensor()])
def test_channels_that_stand_out_are_not_taken_for_rows(transform):
    with pytest.raises(ValueError, match='layout="HWC"'):
        transform(np.ones((5, 32, 32), np.float32))
    assert len(load(transform_batch(np.ones((2, 5, 32, 32), "f4"), transform, layout="HWC"))) == 2
    for shape in ((32, 40, 13), (9, 9, 200)):
        assert shape[2] in transform(T.Cutout(2)(np.ones(shape, np.float32))).shape


def test_a_layout_that_an_earlier_step_settled_is_in_no_doubt():
    samples = [(np.zeros((40, 40, 13), np.float32), 1)] * 2
    mixed = transform_batch(samples, T.Compose([T.RandomCrop((16, 20)), T.CutMix(2)]))
    assert load(mixed)[0].shape == (2, 20, 16, 13)
    twice = T.Compose([T.Clip(T.ToTensor()), T.Clip(T.Cutout(3))])
    assert load(transform_batch(np.zeros((1, 2, 20, 20, 5), "f4"), twice)).shape[2] == 5


def test_nor_are_they_rotated_as_columns():
    with pytest.raises(ValueError, match='layout="CHW"'):
        T.Rotate(9)(np.ones((32, 32, 5), np.float32))


@pytest.mark.parametrize(
    "shape", [(3, 8, 100, 120), (3, 16, 12, 10), (2, 64, 100, 120), (1, 8, 9, 9)]
)
def test_a_clip_with_its_channels_first_is_refused(shape):
    clips = np.zeros((2, *shape), np.uint8)
    with pytest.raises(ValueError, match=r"layout \(T, H, W, C\)"):
        next(iter(DataLoader(transform_batch(clips, T.Clip(T.RandomFlipLeftRight())), 2)))
    flipped = transform_batch(clips, T.Clip(T.RandomFlipLeftRight()), layout="HWC")
    assert load(flipped).shape == clips.shape

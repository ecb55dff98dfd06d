import numpy as np
import pytest

from batchload import transform_batch
from batchload import transforms as T
from tests.helpers import assert_same, random_images
from tests.transforms.support import dataset_of, load

IMAGES = random_images(24, 15, 12, 1) // 2 + 1


def with_masks(transform, images, masks):
    return load(dataset_of(images, masks).transform_batch(transform, masks=1))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32"])
@pytest.mark.parametrize("has_channels", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        T.RandomFlipLeftRight(),
        T.RandomCrop((9, 20), pad=3),
        T.Pad(4, mode="reflect"),
        T.RandomResizedCrop(17, interpolation=0),
        T.Compose([T.Resize(20, True, 0), T.CenterCrop(9), T.CropResize(1, 2, 5, 6, 11, 0)]),
        T.RandomApply([T.RandomFlipTopBottom(), T.RandomCrop((12, 15), pad=2)]),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_mask_moves_as_its_image_does(transform, has_channels, dtype):
    masks = (IMAGES if has_channels else IMAGES[..., 0]).astype(dtype)
    images, moved = with_masks(transform, IMAGES, masks)
    assert_same(moved, (images if has_channels else images[..., 0]).astype(dtype))


def test_a_mask_goes_by_centres_unless_its_image_takes_opencvs_nearest_rule():
    nearest, *others, mixed = (
        with_masks(T.RandomResizedCrop(20, interpolation=code), IMAGES, IMAGES)
        for code in (0, 1, 2, 9, 10)
    )
    centred = others[0][1]
    assert all(np.array_equal(masks, centred) for _, masks in others)
    is_nearest = (mixed[0] == nearest[0]).all(axis=(1, 2, 3), keepdims=True)
    assert 0 < is_nearest.sum() < len(IMAGES)
    assert_same(mixed[1], np.where(is_nearest, nearest[0], centred))


def test_a_mask_takes_no_change_of_colour_or_dtype():
    changes = [T.RandomColorJitter(0.5, 0.5), T.RandomErasing(1), T.Cutout(5), T.RandomGray(1)]
    transform = T.Compose([*changes, T.ToTensor(), T.Normalize(1, 2), T.Cast("float16")])
    assert_same(with_masks(transform, IMAGES, IMAGES)[1], IMAGES)


def test_a_masks_border_has_its_own_value():
    images, masks = with_masks(T.RandomCrop(15, 6, 200, mask_value=-1), IMAGES, IMAGES.astype("i4"))
    assert (images == 200).any()
    assert_same(masks, np.where(images == 200, -1, images).astype("i4"))


@pytest.mark.parametrize("zooms", [(False, False), (True, False), (False, True)])
def test_a_mask_follows_a_rotation(zooms):
    places = np.dstack([*np.indices((21, 30)), np.full((21, 30), 255)]).astype(np.uint8)
    places = np.repeat(places[None], 12, axis=0)
    rotation = T.RandomRotation((-180, 180), *zooms, 0.8, mask_value=99)
    images, masks = with_masks(T.Compose([T.ToTensor(), rotation]), places, places)
    images = images.transpose(0, 2, 3, 1) * 255
    inside, outside = images[..., 2] > 254.99, images[..., 2] == 0
    assert inside.mean() > 0.3 and np.abs(images - masks)[inside].max() < 0.51
    assert (masks[outside] == 99).all()


def test_a_mask_follows_the_geometry_of_randaugment_alone():
    images = np.repeat(IMAGES[:1], 300, axis=0)
    results, masks = with_masks(T.RandAugment(1, 30, fill=222, mask_value=222), images, images)
    is_moved = (masks != images).any(axis=(1, 2, 3))
    assert is_moved.mean() == pytest.approx(5 / 14, abs=0.1)
    assert_same(masks[is_moved], results[is_moved])


def test_masks_by_key_and_of_different_sizes():
    samples = [
        {"label": row, "image": image[row:], "mask": image[row:, :, 0]}
        for row, image in enumerate(IMAGES[:5])
    ]
    crop = T.RandomResizedCrop(8, interpolation=0)
    for row, sample in enumerate(transform_batch(samples, crop, fields="image", masks="mask")):
        assert sample["label"] == row
        assert_same(sample["mask"], sample["image"][:, :, 0])


def test_a_mask_of_another_size_is_refused():
    with pytest.raises(ValueError, match="image of 15×12 and a mask of 14×12"):
        with_masks(T.RandomFlipLeftRight(), IMAGES, IMAGES[:, 1:])

"""Each operation against Pillow, which defined them."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from batchload import transforms as T
from batchload.transforms.randaugment import Edit
from tests.helpers import assert_same, random_images
from tests.transforms.support import assert_same_distribution, with_draws

ENHANCERS = {
    Edit.BRIGHTNESS: ImageEnhance.Brightness,
    Edit.COLOUR: ImageEnhance.Color,
    Edit.CONTRAST: ImageEnhance.Contrast,
    Edit.SHARPNESS: ImageEnhance.Sharpness,
}


def by_pillow(image, operation, level, is_wide=False):
    shear, degrees, factor, bits = (0.99, 135, 0.99, 6) if is_wide else (0.3, 30, 0.9, 4)
    across, down = (32 if is_wide else 150 / 331 * size for size in image.size)

    def affine(xy=0, x_shift=0, yx=0, y_shift=0):
        width, height = image.size
        matrix = (1, xy, x_shift - xy * height / 2, yx, 1, y_shift - yx * width / 2)
        return image.transform(image.size, Image.AFFINE, matrix)

    if operation in ENHANCERS:
        return ENHANCERS[operation](image).enhance(1 + factor * level)
    return {
        Edit.IDENTITY: lambda: image,
        Edit.SHEAR_X: lambda: affine(xy=shear * level),
        Edit.SHEAR_Y: lambda: affine(yx=shear * level),
        Edit.TRANSLATE_X: lambda: affine(x_shift=int(across * level)),
        Edit.TRANSLATE_Y: lambda: affine(y_shift=int(down * level)),
        Edit.ROTATE: lambda: image.rotate(degrees * level),
        Edit.POSTERIZE: lambda: ImageOps.posterize(image, 8 - round(bits * abs(level))),
        Edit.SOLARIZE: lambda: ImageOps.solarize(image, round(255 * (1 - abs(level)), 9)),
        Edit.AUTO_CONTRAST: lambda: ImageOps.autocontrast(image),
        Edit.EQUALIZE: lambda: ImageOps.equalize(image),
    }[operation]()


def forced(variants, magnitude=9):
    transform = T.RandAugment(len(variants), magnitude)
    transform._draw = lambda rng: np.array([variants] * len(rng))
    return transform


@pytest.mark.parametrize("operation", Edit, ids=lambda operation: operation.name)
@pytest.mark.parametrize("shape", [(41, 46, 3), (38, 33, 1), (2, 5, 3), (3, 3, 3)])
def test_each_operation_is_pillows(operation, shape):
    image = random_images(1, *shape)[0] // 3 + np.array([20, 90, 160][: shape[2]], np.uint8)
    picture = Image.fromarray(image[..., 0] if shape[2] == 1 else image)
    for magnitude, sign in [(0, 1), (9, 1), (9, -1), (23, 1), (29, -1)]:
        result = forced([2 * operation + (sign < 0)], magnitude)(image).astype(int)
        expected = np.asarray(by_pillow(picture, operation, sign * magnitude / 30)).reshape(shape)
        if operation in (Edit.COLOUR, Edit.CONTRAST):  # Pillow rounds the grey first
            assert np.abs(result - expected).max() <= 1
        elif operation in (Edit.SHEAR_X, Edit.SHEAR_Y, Edit.ROTATE):
            # Pillow's fixed point may settle a line that lies half way between two pixels.
            assert (result != expected).mean() < 0.03
        else:
            np.testing.assert_array_equal(result, expected)


def test_a_flat_image_survives_the_histogram_operations():
    images = np.full((1, 20, 20, 3), 77, np.uint8)
    assert_same(forced([2 * Edit.AUTO_CONTRAST, 2 * Edit.EQUALIZE])(images), images)


def test_each_sample_gets_its_own_operations_in_turn():
    images = random_images(60, 12, 10)
    results, variants = with_draws(T.RandAugment(3), images)
    for image, result, turns in zip(images, results, variants):
        for variant in turns:
            image = forced([variant])(image)
        assert_same(result, image)


def test_operations_and_directions_are_equally_likely():
    _, variants = with_draws(T.RandAugment(), random_images(8000, 1, 1))
    assert_same_distribution(variants, np.tile(np.arange(28), 1000))
    assert len(np.unique(variants)) == 28


def test_no_operations_change_nothing():
    assert_same(T.RandAugment(0)(random_images()), random_images())


def assert_near(result, picture):
    assert (np.abs(result.astype(int) - np.asarray(picture)) > 1).mean() < 0.04


def test_trivial_augment_draws_one_wide_operation_at_any_level():
    image = random_images(1, 40, 44)[0] // 2 + 30
    results, variants = with_draws(T.TrivialAugment(8), np.repeat(image[None], 3000, axis=0))
    assert_same_distribution(variants, np.arange(8 * 28).repeat(14))
    for variant, row in zip(*np.unique(variants, return_index=True)):
        level, operation = variant // 28 / 7 * (-1) ** variant, Edit(variant % 28 // 2)
        assert_near(results[row], by_pillow(Image.fromarray(image), operation, level, True))


@pytest.mark.parametrize(
    "policy, first, second, share",
    [
        # Each is in one pair of its policy, which gives the share: 1/25 of both probabilities.
        ("imagenet", (Edit.POSTERIZE, 8), (Edit.ROTATE, 9), 0.4 * 0.6),
        ("cifar10", (Edit.SHARPNESS, 1), (Edit.SHARPNESS, 3), 0.8 * 0.9),
        ("svhn", (Edit.SHEAR_Y, 4), (Edit.SOLARIZE, 9), 0.8 * 0.8),  # which inverts
    ],
)
def test_auto_augment_follows_its_policy(policy, first, second, share):
    image = random_images(1, 20, 22)[0] // 2 + 30
    results, variants = with_draws(T.AutoAugment(policy), np.repeat(image[None], 20000, axis=0))
    wanted = [28 * level + 2 * operation for operation, level in (first, second)]
    assert (variants // 2 * 2 == wanted).all(axis=1).mean() == pytest.approx(share / 25, rel=0.25)
    picture = Image.fromarray(image)
    for operation, level in (first, second):
        picture = by_pillow(picture, operation, level / 9)
    assert_near(results[(variants == wanted).all(axis=1).argmax()], picture)


@pytest.mark.parametrize("magnitude", range(0, 31, 2))
def test_solarize_inverts_from_a_whole_threshold_up(magnitude):
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    result = forced([2 * Edit.SOLARIZE], magnitude)(levels)
    assert np.flatnonzero(result != levels)[0] == 255 * (30 - magnitude) // 30

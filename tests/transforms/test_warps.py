"""Letterboxes, quarter turns, perspectives, choices and noise, against NumPy and OpenCV."""

import numpy as np
import pytest
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader, transform_batch
from batchload import transforms as T
from tests.helpers import assert_same, random_images
from tests.transforms.support import assert_same_distribution, batched, with_draws


@pytest.mark.parametrize(
    "shape, expected",
    [
        ((100, 400), (250, 1000)),
        ((375, 500), (600, 800)),
        ((500, 200), (1000, 400)),
        ((4, 9000), (1, 1000)),
    ],
)
def test_max_size_limits_the_longer_side(shape, expected):
    resize = T.Resize(600, keep_ratio=True, max_size=1000)
    assert resize(np.zeros((*shape, 1), np.uint8)).shape[:2] == expected


def test_a_letterbox_centres_images_of_any_size():
    sizes = {(20, 60): (13, 40), (50, 25): (30, 15), (6, 8): (30, 40), (4, 900): (1, 40)}
    images = [random_images(1, *size, 3)[0] for size in sizes]
    results = batched(T.Letterbox((40, 30), fill=(1, 2, 3)), images)
    for image, (height, width), result in zip(images, sizes.values(), results):
        expected = np.tile(np.uint8([1, 2, 3]), (30, 40, 1))
        top, left = (30 - height) // 2, (40 - width) // 2
        expected[top : top + height, left : left + width] = T.Resize((width, height))(image)
        assert_same(result, expected)


@pytest.mark.parametrize(
    "shape", [(9, 9, 3), (7, 12, 3), (4, 1, 3), (12, 5, 1), (11, 13, 4), (5, 6)]
)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_quarter_turns_are_numpys(shape, dtype):
    image, seen = np.random.randint(0, 256, shape).astype(dtype), set()
    for _ in range(30):
        result, (turns,) = with_draws(T.RandomRotate90(), image)
        assert_same(result, np.ascontiguousarray(np.rot90(image, turns)))
        seen.add(turns)
    assert seen == {0, 1, 2, 3}


@pytest.mark.parametrize("channels, dtype", [(3, "uint8"), (1, "uint8"), (4, "float32")])
@pytest.mark.parametrize("code", [0, 1])
def test_a_perspective_is_opencvs(channels, dtype, code):
    cv2 = pytest.importorskip("cv2")
    images = T.GaussianBlur(sigma=1)(random_images(12, 37, 45, channels)).astype(dtype)
    results, (chosen, matrix) = with_draws(T.RandomPerspective(0.6, 0.7, code, fill=9), images)
    assert 0 < chosen.sum() < 12
    assert_same(results[~chosen], images[~chosen])
    to_centre = np.array([[1, 0, -22], [0, 1, -18], [0, 0, 1]])
    matrices = np.linalg.inv(to_centre) @ np.stack(matrix, -1).reshape(-1, 3, 3) @ to_centre
    for image, result, own in zip(images[chosen], results[chosen], matrices[chosen]):
        flags = code | cv2.WARP_INVERSE_MAP
        expected = cv2.warpPerspective(image, own, (45, 37), flags=flags, borderValue=[9] * 4)
        # OpenCV rounds places to a 32nd of a pixel.
        assert np.abs(np.atleast_3d(expected) - result.astype(float)).max() <= 5 * code


@pytest.mark.parametrize("scale", [0.4, 1])
def test_the_corners_move_inwards_and_never_fold_the_image(scale):
    corners = np.array([[0, 0], [60, 0], [60, 40], [0, 40]])
    samples = [(np.zeros((40, 60, 1), np.uint8), corners - 0.5)] * 2000
    dataset = transform_batch(samples, T.RandomPerspective(scale, p=1), keypoints=1)
    moved = next(iter(DataLoader(dataset, 2000, seed=0)))[1].asnumpy() + 0.5
    sides = np.roll(moved, -1, axis=1) - moved
    assert (np.cross(sides, np.roll(sides, -1, axis=1)) > 0).all()
    if scale < 0.5:
        shares = (moved - corners) / ([30, 20] - corners)
        assert_same_distribution(shares, np.random.uniform(0, scale, 9999))


def plus_one(images):
    return images + 1


@pytest.mark.parametrize("second", [T.Pad(0), plus_one, G.RandomFlipTopBottom()])
def test_each_sample_gets_one_choice_by_its_weight(second):
    images = np.zeros((3000, 4, 4, 1), np.uint8)
    choice = T.RandomChoice(
        [T.Cutout(99, 7), second, [T.Cutout(99, 9)], T.Cutout(99, 5)], (1, 2, 5, 0)
    )
    values = batched(choice, images)[:, 0, 0, 0]
    shares = [np.isin(values, own).mean() for own in (7, (0, 1), 9, 5)]
    assert shares == pytest.approx([1 / 8, 2 / 8, 5 / 8, 0], abs=0.03)
    assert_same(batched(choice, images[:50], 7)[:, 0, 0, 0], values[:50])
    assert choice(images[0]).shape == (4, 4, 1)


def test_a_choice_starts_from_the_image_as_it_came():
    images = np.repeat(random_images(1, 30, 30, 3), 40, axis=0)
    options = [T.Resize(8), T.CropResize(10, 10, 20, 20, 8), T.CenterCrop(8)]
    dataset = transform_batch(images, T.RandomChoice(options)).transform(lambda x: x.T)
    loader = DataLoader(dataset, 40, seed=0)
    results = {result.T.tobytes() for result in next(iter(loader)).asnumpy()}
    assert results == {option(images[0]).tobytes() for option in options}
    assert loader.explain().batched


@pytest.mark.parametrize("value, unit", [(np.uint8(128), 255), (np.float32(0.5), 1)])
def test_noise_is_normal_and_independent(value, unit):
    images = np.full((2, 61, 67, 3), value)
    noise = (T.GaussianNoise(0.02, 0.1)(images).astype(float) - value) / unit
    assert_same_distribution(noise, np.rint(np.random.normal(0.02, 0.1, 99999) * 255) / 255)
    lines = noise.reshape(2, -1)
    shifted = [np.roll(lines[0], shift) for shift in (1, 2, 3, 4, 32, 201)]
    assert np.abs(np.corrcoef(lines[0], [lines[1], *shifted])[0, 1:]).max() < 0.04


def test_noise_is_clipped_only_to_a_range_that_the_image_has():
    noise, bright = T.GaussianNoise(sigma=(0.2, 0.3)), np.ones((3, 20, 20), np.float32)
    assert noise(bright).max() == 1 and noise(0 * bright).min() == 0
    assert T.GaussianNoise(clip=False)(bright).max() > 1 and noise(2 * bright).min() > 0.5
    assert np.median(noise(np.full((20, 20, 3), 255, np.uint8))) > 245


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: T.Resize(8, max_size=9), "max_size must be None without keep_ratio"),
        (lambda: T.RandomChoice([]), "a list with one for each choice"),
        (lambda: T.RandomChoice([T.Pad(1)], p=0.5), "1 weights"),
        (lambda: T.RandomChoice([T.MixUp(2)]), "cannot hold MixUp"),
        (lambda: T.RandomChoice([T.ToTensor(), T.Pad(1)]), "new dtype or layout"),
        (lambda: T.GaussianNoise(sigma=10), "shares of 255"),
        (lambda: T.RandomPerspective(2), "distortion_scale must be a number from 0 to 1"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()(np.zeros((9, 9, 3), np.uint8))

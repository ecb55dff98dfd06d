"""Transforms that a user writes, and the user's functions among the built-in ones."""

import numba
import numpy as np
import pytest
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader, transform_batch
from batchload import transforms as T
from tests.helpers import assert_same, image_dataset, random_images
from tests.transforms.support import RandomInvert, batched, dataset_of, load, nd

IMAGES = random_images(16)


class RandomRoll(T.Transform):
    def draw(self, rng, shape):
        return rng.integers(0, shape[1])

    def apply_batch(self, images, shifts):
        return np.stack([np.roll(image, shift, 1) for image, shift in zip(images, shifts)])

    apply_masks = apply_batch


@numba.njit(nogil=True)
def roll(images, shifts):
    result = np.empty_like(images)
    for row, y, x, channel in np.ndindex(images.shape):
        result[row, y, (x + shifts[row]) % images.shape[2], channel] = images[row, y, x, channel]
    return result


class CompiledRoll(RandomRoll):
    def apply_batch(self, images, shifts):
        return roll(images, shifts)


def test_numpy_and_numba_get_the_same_draws_in_any_loader():
    expected = batched(RandomRoll(), IMAGES)
    assert (expected != IMAGES).any()
    assert_same(batched(CompiledRoll(), IMAGES, batch_size=3), expected)
    dataset = dataset_of(IMAGES).transform_batch(RandomRoll())
    assert_same(load(dataset, 5, num_workers=2, backend="threads"), expected)


def test_it_is_seeded_like_a_built_in_one():
    class Flip(T.Transform):
        def draw(self, rng, shape):
            return rng.coin(0.5, size=(1, 1, 1))

        def apply_batch(self, images, flipped):
            return np.where(flipped, images[:, :, ::-1], images)

    def chain(flip):
        return T.Compose([T.RandomCrop(5), flip, T.RandomApply([flip, T.Cutout(2)]), T.ToTensor()])

    assert_same(batched(chain(Flip()), IMAGES), batched(chain(T.RandomFlipLeftRight()), IMAGES))


def test_masks_stay_unless_it_moves_them():
    dataset = dataset_of(IMAGES, IMAGES)
    assert_same(*load(dataset.transform_batch(RandomRoll(), masks=1)))
    assert_same(load(dataset.transform_batch(RandomInvert(1), masks=1)), [255 - IMAGES, IMAGES])


def test_it_takes_photos_of_different_sizes_before_a_resize():
    photos = [image[row % 3 :] for row, image in enumerate(IMAGES)]
    dataset = dataset_of(photos, np.arange(16)).transform_first(
        T.Compose([RandomRoll(), T.Resize(4)])
    )
    assert_same(load(dataset), load(dataset, 1))


@pytest.mark.parametrize(
    ("apply_batch", "message"),
    [
        (lambda self, images, params: images.__imul__(2), "read-only"),
        (lambda self, images, params: images[0], "Broken returned 8×6×3 for 16 samples"),
        (lambda self, images, params: None, "Broken returned NoneType"),
        (T.Transform.apply_batch, "Broken must define apply_batch"),
    ],
)
def test_mistakes_in_apply_batch(apply_batch, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        type("Broken", (T.Transform,), {"apply_batch": apply_batch})()(IMAGES)


def test_a_subclass_that_overrides_forward_is_called():
    class Brighter(T.ToTensor):
        def forward(self, images):
            return super().forward(images) + 1

    expected = T.ToTensor()(IMAGES) + 1
    assert_same(batched(T.Compose([Brighter()]), IMAGES), expected)
    assert_same(load(dataset_of(nd(IMAGES)).transform_first(Brighter())), expected)


def test_a_built_in_one_refuses_hooks_that_it_would_ignore():
    with pytest.raises(TypeError, match=r"Mine defines draw.*subclass Transform"):
        type("Mine", (T.RandomHue,), {"draw": lambda self, rng, shape: None})


@pytest.mark.parametrize("role", ["boxes", "keypoints"])
@pytest.mark.parametrize("wrap", [lambda own: own, lambda own: T.Views([T.RandomApply([own])])])
def test_a_built_in_one_refuses_fields_that_would_miss_its_own_code(role, wrap):
    hook = type("Hook", (), {f"apply_{role}": lambda self, rows, params: rows})
    mine = type("Mine", (hook, T.RandomHue), {})(0.1)
    with pytest.raises(ValueError, match=f"Mine defines apply_{role}.*subclass Transform"):
        transform_batch(IMAGES, wrap(mine), **{role: 1})
    assert mine(IMAGES).shape == IMAGES.shape
    mine = type("Mine", (T.Pad,), {"forward": lambda self, images: T.Pad.forward(self, images)})(1)
    with pytest.raises(ValueError, match=f"Mine overrides how it is called, so {role}="):
        transform_batch(IMAGES, wrap(mine), **{role: 1})


def test_a_subclass_draws_alike_under_any_name():
    def loaded(name):
        jitter = type(name, (T.RandomColorJitter,), {})()
        loader = DataLoader(dataset_of(nd(IMAGES)).transform_first(lambda x: jitter(x)), 4)
        return list(loader), loader.explain().batched

    (expected, was_batched), (actual, is_batched) = map(loaded, ["RandomJitter", "Jitter"])
    assert_same(actual, expected)
    assert is_batched == was_batched


def test_attributes_of_any_public_name_are_the_users_own():
    class Inverted(T.Transform):
        mixes_labels = moves_pixels = joins_neighbours = emit_operations = explain_row = True

        def apply_batch(self, images, params):
            return 255 - images

    assert_same(batched(Inverted(), IMAGES), 255 - IMAGES)


def test_functions_and_blocks_get_what_the_container_gets():
    ranks = []

    def note(images):
        ranks.append(images.ndim)
        return images

    transform = T.Compose([T.CenterCrop(4), T.RandomApply(note, 1), note, G.ToTensor()])
    assert_same(transform(nd(IMAGES))[0], transform(nd(IMAGES[0])))
    assert ranks == [4, 4, 3, 3]


@pytest.mark.filterwarnings("ignore:Own defines apply_boxes")
@pytest.mark.parametrize("base", [RandomRoll, T.RandomFlipLeftRight])
def test_a_subclass_may_have_members_of_its_own(base):
    class Own(base):
        batch_step, batch_axes = 0, (0,)

        def followed_by(self, other):
            return T.Compose([self, other])

        def apply_boxes(self, boxes):
            return boxes

    assert_same(batched(Own().followed_by(T.Pad(0)), IMAGES), batched(base(), IMAGES))
    assert Own()(IMAGES).shape == IMAGES.shape


def test_a_replaced_method_shows_in_the_next_batch():
    roll = RandomRoll()
    batches = iter(DataLoader(transform_batch(IMAGES, roll), 4))
    assert next(batches).asnumpy().any()
    roll.apply_batch = lambda images, shifts: images * 0
    assert not next(batches).asnumpy().any()


@pytest.mark.parametrize("attach", ["transform_first", "transform_batch"])
def test_a_subclass_that_changes_its_settings_is_followed(attach):
    class Growing(T.RandomCrop):
        def resize(self, size):
            super().__init__(size)

    crop = Growing(2)
    dataset = getattr(image_dataset(), attach)(crop)
    loader = DataLoader(dataset, 4)
    for size in (2, 3, 4):
        crop.resize(size)
        images = next(iter(loader))[0][0], dataset[0][0], crop(IMAGES[0])
        assert {image.shape[:2] for image in images} == {(size, size)}

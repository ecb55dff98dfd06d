import numpy as np
import pytest

from batchload import DataLoader, check, transform_batch
from batchload import transforms as T
from tests.helpers import random_images

ROLES = {"masks": 1, "boxes": 2, "keypoints": 3}
SAMPLES = [
    (image, image[..., 0] // 64, [[1, 2, 9, 8, 0]] * (row % 3), [[3, 4, 2]])
    for row, image in enumerate(random_images(9, 24, 32))
]


class Forgetful(T.Transform):
    def draw(self, rng, shape):
        return rng.coin(0.5)

    def apply_batch(self, images, flipped):
        return np.stack([image[:, ::-1] if flip else image for image, flip in zip(images, flipped)])


class Mirror(Forgetful):
    apply_masks = Forgetful.apply_batch

    def apply_boxes(self, boxes, flipped):
        mirrored = boxes[..., [2, 1, 0, 3, 4]] * [-1, 1, -1, 1, 1] + [32, 0, 32, 0, 0]
        return np.where(flipped[:, None, None], mirrored, boxes)

    def apply_keypoints(self, points, flipped):
        return np.where(flipped[:, None, None], points * [-1, 1, 1] + [31, 0, 0], points)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    "members",
    [
        [Forgetful()],
        [T.ToTensor(), lambda x: x.flip(axis=2)],
        [T.Views([T.RandomApply(Forgetful()), T.ToTensor()])],
    ],
)
def test_pixels_that_move_alone_are_found(members, role):
    samples = [(sample[0], sample[ROLES[role]]) for sample in SAMPLES]
    with pytest.raises(ValueError, match=f"the {role} do not follow them.*apply_{role}"):
        check(transform_batch(samples, T.Compose(members), **{role: 1}))


@pytest.mark.parametrize("members", [[Mirror()], [T.ToTensor(), lambda x: 1 - x]])
def test_steps_that_keep_them_in_place_pass(members):
    assert "stays on its pixels" in check(transform_batch(SAMPLES, T.Compose(members), **ROLES))


def test_bad_boxes_are_reported():
    samples = [(sample[0], [[9, 2, 1, 8]]) for sample in SAMPLES]
    with pytest.raises(ValueError, match=r"reversed corners.*sample 0"):
        check(transform_batch(samples, T.RandomCrop(8), boxes=1))


def test_a_loader_is_refused():
    with pytest.raises(TypeError, match="the dataset of a loader, not a DataLoader"):
        check(DataLoader(SAMPLES, 2))


OBJECTS = [
    (
        image,
        [[12, 9, 20, 15, 0]] * count,
        [7] * count,
        np.ones((count, 24, 32)),
        [[[9, 9, 2]]] * count,
    )
    for count, image in enumerate(random_images(4, 24, 32))
]
FOR_EACH_BOX = {"boxes": 1, "labels": 2, "instances": 3, "keypoints": 4}


def test_instances_and_sets_of_keypoints_are_tried_too():
    class Objects(Mirror):
        def apply_keypoints(self, points, flipped):
            return np.where(flipped[:, None, None, None], points * [-1, 1, 1] + [31, 0, 0], points)

    assert "stays on its pixels" in check(transform_batch(OBJECTS[1:], Objects(), **FOR_EACH_BOX))
    with pytest.raises(ValueError, match="instances do not follow them; check apply_masks"):
        check(transform_batch(OBJECTS[1:], Forgetful(), instances=3))


@pytest.mark.parametrize("crop", [T.CenterCrop(20), T.RandomIoUCrop(0.9), T.RandomAffine(9)])
def test_unnamed_labels_are_found_though_no_box_of_these_samples_is_dropped(crop):
    samples = [sample[:3] for sample in OBJECTS]
    assert len(list(DataLoader(transform_batch(samples, crop, boxes=1), 1))) == 4
    with pytest.raises(ValueError, match="labels=2"):
        check(transform_batch(samples, crop, boxes=1))
    for transform, labels in ((crop, 2), (crop, ()), (T.Resize(9), None)):
        assert "No mistake" in check(transform_batch(samples, transform, boxes=1, labels=labels))


@pytest.mark.parametrize("role", ROLES)
def test_code_that_moves_the_image_without_what_another_step_names_is_found(role):
    def checked(dataset):
        return check(dataset.transform_batch(T.RandomFlipTopBottom(), **{role: ROLES[role]}))

    plain = transform_batch(SAMPLES, T.Cast("uint8"))
    for dataset in (
        plain.transform_first(lambda x: x[:, ::-1]),
        plain.transform_batch(lambda x: x.flip(axis=2)),
        plain.transform_batch(Mirror()),
    ):
        with pytest.raises(ValueError, match=f"moves pixels, but not the {role}.*{role}="):
            checked(dataset)
    assert "No mistake" in checked(plain.transform_first(lambda x: 255 - x))


def test_a_function_that_draws_for_each_frame_of_a_clip_is_found():
    clips = transform_batch(
        [(clip, 0) for clip in random_images(12, 9, 9).reshape(3, 4, 9, 9, 3)], T.Cast()
    )
    flip = T.RandomFlipLeftRight()
    with pytest.raises(ValueError, match=r"moves the frames of a clip apart.*Clip"):
        check(clips.transform_first(lambda clip: flip(clip)))
    for harmless in (T.Clip(flip), T.Clip(T.GaussianNoise()), lambda clip: T.GaussianNoise()(clip)):
        assert "No mistake" in check(clips.transform_first(harmless))

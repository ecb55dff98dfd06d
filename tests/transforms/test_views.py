"""`Views`, `Clip` and `MultiScale`, which say who shares a draw."""

import pickle

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.data.vision import transforms as G
from PIL import Image

from batchload import DataLoader, datasets, transform_batch
from batchload import transforms as T
from batchload.formats import batch_decoding
from tests.formats.files import COMPARABLE
from tests.helpers import assert_same, random_images
from tests.transforms.support import CASES, RandomInvert, dataset_of, load, nd, seeded

IMAGES, LABELS = random_images(12, 14, 16, 3), np.arange(12)
CROP = T.RandomCrop(8)
TWO = T.Views([CROP, CROP])


def test_each_view_is_a_field_with_draws_of_its_own(either_mode):
    dataset = dataset_of(LABELS, IMAGES, LABELS).transform_batch(TWO, fields=1)
    before, first, second, after = load(dataset)
    assert before.tolist() == after.tolist() == LABELS.tolist()
    assert first.shape == second.shape == (12, 8, 8, 3)
    assert (first != second).any(axis=(1, 2, 3)).sum() >= 10
    assert_same(load(dataset, 5, num_workers=2, backend="threads")[1:3], [first, second])
    assert DataLoader(dataset, 4).explain().batched


def test_two_fields_share_their_draws():
    assert_same(*load(dataset_of(IMAGES, IMAGES).transform_batch(CROP, fields=(0, 1))))


def test_what_comes_before_is_shared_and_what_follows_is_for_each_view():
    chain = T.Compose([CROP, T.Views([[], T.RandomFlipLeftRight(1)]), T.ToTensor()])
    for first, second in (load(transform_batch(IMAGES, chain)), chain(IMAGES)):
        assert first.shape == (12, 3, 8, 8)
        assert_same(first[..., ::-1], second)


def test_untouched_views_share_no_memory():
    dataset = transform_batch(IMAGES, T.Compose([CROP, T.Views([[], []])]))
    first, second = next(iter(DataLoader(dataset, 4)))
    first[:] = 0
    assert second.asnumpy().any()


def test_views_are_nested_under_a_key_and_under_transform_first():
    samples = [{"image": image, "label": 1} for image in IMAGES]
    batch = next(iter(DataLoader(transform_batch(samples, TWO, fields="image"), 4)))
    assert [view.shape for view in batch["image"]] == [(4, 8, 8, 3)] * 2
    stock = T.Views([G.Compose([G.CenterCrop(8), G.ToTensor()]), G.ToTensor()])
    dataset = dataset_of(nd(IMAGES), LABELS).transform_first(stock)
    assert_same(list(DataLoader(dataset, 5)), list(mx.gluon.data.DataLoader(dataset, 5)))
    assert DataLoader(dataset, 5).explain().batched


def test_masks_and_boxes_get_a_view_too():
    samples = [(image, image[..., 0], [[0, 0, 16, 14], [2, 3, 4, 5]]) for image in IMAGES]
    views = T.Views([CROP, [lambda x: x, T.RandomFlipLeftRight(1)]])
    *pixels, cropped, flipped = load(transform_batch(samples, views, masks=1, boxes=2))
    assert_same([images[..., 0] for images in pixels[:2]], pixels[2:])
    assert cropped[0, 0].tolist() == [0, 0, 8, 8] and flipped[0, 1].tolist() == [12, 3, 14, 5]


def test_a_photo_is_decoded_once(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    for number, image in enumerate(IMAGES):
        Image.fromarray(image[: 10 + number % 4]).save(
            tmp_path / "a" / f"{number}.jpg", **COMPARABLE
        )
    dataset = datasets.ImageFolderDataset(tmp_path).transform_batch(T.Views([CROP] * 3))
    loader, decode, calls = DataLoader(dataset, 4), batch_decoding.decode, []
    monkeypatch.setattr(
        batch_decoding, "decode", lambda files, *rest: calls.extend(files) or decode(files, *rest)
    )
    assert [len(batch) for batch in loader] == [4] * 3 and len(calls) == 12


@pytest.mark.parametrize("transform", [T.Views([CROP, [CROP, T.ToTensor()]]), T.Clip(CROP)])
def test_a_pickle_and_the_repr_rebuild_them(transform):
    for twin in (pickle.loads(pickle.dumps(transform)), eval(repr(transform), vars(T).copy())):
        assert_same(list(seeded(twin, IMAGES)), list(seeded(transform, IMAGES)))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: T.Views(T.Compose([CROP])), "a list with one for each view"),
        (lambda: T.Views([]), "a list with one for each view"),
        (lambda: T.Views([TWO]), "cannot hold Views"),
        (lambda: T.Compose([TWO, T.MixUp(2)])(IMAGES), "cannot hold MixUp"),
        (lambda: T.Clip(CROP)(IMAGES[0, 0]), "Clip needs frames"),
        (lambda: T.MultiScale(320), "sizes must be a list"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_all_frames_of_a_clip_get_one_draw(case):
    transform = case.make()
    if "IoU" in repr(transform):
        transform = T.RandomResizedCrop(5)
    clips = np.tile(case.images(1), (24, 3, 1, 1, 1))
    results = load(transform_batch(clips, T.Clip(transform)), 7)
    assert results.shape[:2] == (24, 3) and (results == results[:, :1]).all()
    assert (len({clip.tobytes() for clip in results}) > 1) == case.is_random


def test_clips_keep_their_frames_in_order_however_they_are_held(either_mode):
    clips, clip = IMAGES.reshape(4, 3, 14, 16, 3), T.Clip([T.CenterCrop(8), T.ToTensor()])
    expected = T.ToTensor()(IMAGES[:, 3:11, 4:12]).reshape(4, 3, 3, 8, 8)
    assert_same(clip(clips), expected)
    assert_same(clip(clips[1]), expected[1])
    for held in (clips, list(clips), np.asfortranarray(clips)):
        for attach in ("transform_batch", "transform_first"):
            images, labels = load(getattr(dataset_of(held, LABELS[:4]), attach)(clip), shuffle=True)
            assert_same(images, expected[labels])


def test_clips_of_different_lengths_with_masks_and_boxes():
    clips = [IMAGES[:2], IMAGES[2:7, :10]]
    samples = [(clip, clip[..., 0], np.tile([1, 2, 3, 4], (len(clip), 1, 1))) for clip in clips]
    flip = T.Clip([T.RandomFlipLeftRight(1), RandomInvert(0)])
    dataset = transform_batch(samples, flip, masks=1, boxes=2).transform(lambda *fields: fields)
    for clip, fields in zip(clips, next(iter(DataLoader(dataset, 2, batchify_fn=list)))):
        frames, masks, boxes = (field.asnumpy() for field in fields)
        assert_same([frames, masks], [clip[:, :, ::-1], clip[:, :, ::-1, 0]])
        assert boxes.tolist() == [[[13, 2, 15, 4]]] * len(clip)
    with pytest.raises(ValueError, match="sample 0 has 2 frames, but 1 entries in field 1"):
        load(transform_batch([(clips[0], clips[0][:1])], flip, masks=1))


@pytest.mark.filterwarnings("ignore:batchload skipped")
def test_a_bad_frame_skips_its_clip():
    good, bad = [[1, 2, 3, 4]], [[3, 2, 1, 4]]
    boxes = [[good, bad], [good, good], [bad, good], [bad, bad]]
    samples = [(IMAGES[at : at + 2], rows, at) for at, rows in enumerate(boxes)]
    dataset = transform_batch(samples, T.Clip(T.RandomFlipLeftRight(1)), boxes=1)
    clips, moved, numbers = load(dataset, 2, on_error="skip")
    assert_same(clips, IMAGES[None, 1:3, :, ::-1])
    assert (moved.tolist(), numbers.tolist()) == ([[[[13, 2, 15, 4]]] * 2], [1])


def test_videos_outside_a_clip_are_told_of_it():
    with pytest.raises(ValueError, match="put it inside Clip"):
        load(transform_batch(IMAGES[None], T.RandomFlipLeftRight()))


MANY = np.zeros((120, 6, 6, 1), np.uint8)


def sizes(*after, every=1, epoch=0, state=None, **options):
    chain = T.Compose([T.MultiScale(range(4, 12), every), *after])
    options = options if "batch_sampler" in options else {"batch_size": 2, **options}
    loader = DataLoader(transform_batch(MANY, chain), seed=1, **options)
    loader.set_epoch(epoch)
    if state is not None:
        batches = iter(loader)
        for _ in range(state):
            next(batches)
        loader.load_state_dict(loader.state_dict())
    return [batch.shape[1] for batch in loader]


def test_multiscale_draws_anew_every_so_many_batches():
    drawn = sizes(every=3)
    assert drawn == np.repeat(drawn[::3], 3).tolist() and set(sizes()) == set(range(4, 12))
    assert drawn != sizes(every=3, epoch=1)
    assert drawn[7:] == sizes(every=3, state=7)
    assert drawn == sizes(T.RandomFlipLeftRight(), every=3, num_workers=2, backend="threads")


@pytest.mark.parametrize(
    "options",
    [{"shuffle": True}, {"batch_sampler": [list(range(1 + n % 4)) for n in range(40)]}],
)
def test_multiscale_is_the_same_on_all_ranks(options):
    first, *others = (sizes(shard=(rank, 7), **options) for rank in range(7))
    assert len(set(first)) > 2 and others == [first] * 6


def test_multiscale_before_a_fixed_size_still_follows_the_batches():
    scale, images = T.MultiScale([3, 9, 14], interpolation=0), np.repeat(IMAGES[:1], 60, 0)
    fused = load(transform_batch(images, T.Compose([scale, T.Resize(8)])), 2)
    apart = load(transform_batch(images, T.Compose([scale, lambda x: x, T.Resize(8)])), 2)
    assert_same(fused, apart)


def _opaque(clip):
    np.random.random()
    return clip


@pytest.mark.parametrize("options", [{}, {"vectorize": False}, {"on_error": "skip"}])
@pytest.mark.parametrize(
    "transform",
    [
        T.RandomFlipLeftRight(),
        T.GaussianBlur(),
        T.Cutout(2),
        T.Compose([T.ToTensor(), T.RandomRotation((-9, 9))]),
        T.RandomApply(T.Clip(T.Pad(0))),
    ],
)
def test_a_random_transform_on_clips_needs_clip(transform, options):
    clips = dataset_of(np.zeros((4, 3, 8, 8, 3), np.uint8), np.arange(4))
    for dataset in (clips, clips.transform_first(_opaque)):
        with pytest.raises(ValueError, match=r"sample 0 has four axes(.|\n)*inside Clip"):
            load(dataset.transform_first(transform), **options)
    fixed = T.Compose([T.Resize(4), T.CenterCrop(2), T.ToTensor()])
    assert load(clips.transform_first(fixed), **options)[0].shape == (4, 3, 3, 2, 2)

"""Presets under the loader's options, inside what scripts put around them, and patched."""

import functools
import multiprocessing
import pathlib
import pickle
from unittest import mock

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

import batchload
from batchload import DataLoader
from batchload.loader.random_transform import RandomTransformDataLoader
from batchload.presets.catalogue import recipe_for
from tests.helpers import assert_same
from tests.presets.support import (
    ANCHORS,
    batchify,
    gluoncv,
    presets,
    rcnn_net,
    samples,
    stacked,
    yolo_net,
)

SSD, Validation = presets.ssd.SSDDefaultTrainTransform, presets.ssd.SSDDefaultValTransform
YOLO = presets.yolo.YOLO3DefaultTrainTransform


@pytest.fixture(params=["ssd", "yolo with mixup", "rcnn", "center_net"])
def load(request, voc):
    """Makes loaders. Their batches are lists of samples, unless they get `joined=True`."""
    dataset, joined = voc, stacked(3)
    if request.param == "ssd":
        preset = SSD(64, 48, ANCHORS)
    elif request.param == "rcnn":
        net = rcnn_net(8)
        preset = presets.rcnn.FasterRCNNDefaultTrainTransform(
            (40, 60), 90, net, num_sample=8, ashape=32
        )
        joined = batchify.FasterRCNNTrainBatchify(net)
    elif request.param == "center_net":
        preset, joined = presets.center_net.CenterNetDefaultTrainTransform(32, 32, 20), stacked(6)
    else:
        dataset = gluoncv.data.MixupDetection(voc, np.random.beta, 1.5, 1.5)
        preset, joined = YOLO(32, 32, yolo_net(), mixup=True), stacked(6, 1)
    return functools.partial(DataLoader, dataset.transform(preset), batchify_fn=joined, seed=5)


def test_a_seed_fixes_each_samples_draws(load):
    loader = load(2, shuffle=True)
    expected = [list(loader), list(loader)]
    assert loader.explain().batched
    assert expected[0][0][0].asnumpy().tolist() != expected[1][0][0].asnumpy().tolist()
    before = set(multiprocessing.active_children())
    with load(2, shuffle=True, num_workers=2, cache="10MB") as loader:
        assert_same([list(loader), list(loader)], expected)
        assert set(multiprocessing.active_children()) <= before

    first, resumed = load(2, shuffle=True), load(2, shuffle=True)
    next(batches := iter(first))
    resumed.load_state_dict(first.state_dict())
    assert_same(list(resumed), expected[0][1:])
    batches.close()

    (whole,) = load(8, batchify_fn=list)
    (shard,) = load(4, batchify_fn=list, shard=(1, 2))
    assert_same(shard, whole[1::2])


@pytest.mark.parametrize("damage", [b"no photo", None])
def test_a_bad_photo_is_named_or_skipped(load, voc, damage):
    (whole,) = load(8, batchify_fn=list)
    path = pathlib.Path(voc._image_path.format(*voc._items[4]))
    path.write_bytes(damage or path.read_bytes()[:1500])
    with pytest.raises(OSError, match=r"4\.jpg"):
        list(load(8))
    loader = load(8, batchify_fn=list, on_error="skip")
    with pytest.warns(RuntimeWarning, match="skipped"):
        (rest,) = loader
    skipped = {error.index for error in loader.errors}  # under mixup, with those that drew it
    assert 4 in skipped and len(rest) >= 3
    assert_same(rest, [sample for at, sample in enumerate(whole) if at not in skipped])


@pytest.mark.parametrize(
    ("label", "text"), [([], "has no boxes"), ([[2, 2, 50, 50, 20, 0]], "class 20")]
)
def test_a_bad_label_is_named_or_skipped(voc, label, text):
    voc._label_cache[0] = np.array(label, float)
    dataset = voc.transform(YOLO(32, 32, yolo_net()))
    with pytest.raises(ValueError, match=f"{text}.*sample 0"):
        list(DataLoader(dataset, 8, batchify_fn=stacked(6, 1)))
    with pytest.warns(RuntimeWarning, match="skipped sample 0"):
        (batch,) = DataLoader(dataset, 8, batchify_fn=stacked(6, 1), on_error="skip")
    assert {len(field) for field in batch} == {7}


def test_set_mixup_takes_effect_at_the_next_epoch(voc):
    dataset = gluoncv.data.MixupDetection(voc)
    loader = DataLoader(dataset, 8, batchify_fn=list)
    for mixup, is_batched in [
        ((None,), True),
        ((np.random.uniform, 0.3, 0.3), True),
        ((lambda: 0.6,), False),
        ((np.random.uniform, 2, 3), True),
        ((np.random.uniform, -2, -1), True),
    ]:
        loader._dataset.set_mixup(*mixup)
        (batch,) = loader
        assert ("follows set_mixup" in str(loader.explain())) == is_batched
        for index, sample in enumerate(batch):
            partner = [np.array_equal(it[-1], sample[1][-1, :6]) for it in voc._label_cache]
            with mock.patch("numpy.random.choice", return_value=partner.index(True)):
                assert_same(sample, dataset[index])


@pytest.mark.parametrize("vectorize", ["auto", False])
def test_the_random_transform_loader_keeps_its_choices(voc, vectorize):
    choices, dataset = [Validation(side, side) for side in (16, 24, 32)], voc.take(7)
    options = {"interval": 2, "batch_size": 1, "shuffle": True, "batchify_fn": stacked(1, 1)}
    expected = list(gluoncv.data.RandomTransformDataLoader(choices, dataset, **options))
    loader = RandomTransformDataLoader(choices, dataset, vectorize=vectorize, **options)
    np.random.seed(0)
    assert_same(list(pickle.loads(pickle.dumps(loader))), expected, 0.02)
    assert loader.explain().batched == bool(vectorize)


def test_yolos_script_with_mixup_and_many_sizes(voc):
    choices = [YOLO(side, side, yolo_net(), mixup=True) for side in (32, 64)]
    options = {"batch_size": 1, "batchify_fn": stacked(6, 1), "num_workers": 2, "seed": 0}
    with RandomTransformDataLoader(choices, gluoncv.data.MixupDetection(voc), **options) as loader:
        for mixup, most in [((np.random.uniform, 0.5, 0.5), 0.5), ((None,), 1)]:
            loader._dataset.set_mixup(*mixup)
            batches = list(loader)
            assert {batch[1].max().asscalar() for batch in batches} == {most}
            assert {batch[0].shape[2] for batch in batches} == {32, 64}
        assert loader.explain().batched and "process" not in str(loader.explain())


def test_a_dataset_of_the_users_may_reuse_its_buffer():
    class Frames(gluon.data.Dataset):
        buffer = mx.nd.zeros((8, 8, 3), dtype="uint8")

        def __len__(self):
            return 4

        def __getitem__(self, index):
            self.buffer[:] = index
            label[0, 4] = index
            return self.buffer, label

    label, dataset = np.array([[1.0, 1, 5, 5, 0]]), Frames().transform(Validation(8, 8))
    loader = DataLoader(dataset, 4)
    assert "GluonCV's preset" in str(loader.explain())
    assert_same(list(loader), list(gluon.data.DataLoader(dataset, 4)))
    batchload.check(dataset)


def test_other_images_go_through_the_presets_own_code():
    floats = [(image.astype("float32") / 3, label) for image, label in samples()]
    dataset = gluon.data.SimpleDataset(floats).transform(Validation(32, 32))
    expected = list(gluon.data.DataLoader(dataset, 4, batchify_fn=stacked(1, 1)))
    for workers in 0, 2:
        with DataLoader(dataset, 4, batchify_fn=stacked(1, 1), num_workers=workers) as loader:
            assert_same(list(loader), expected)
            assert not loader.explain().batched and "8-bit RGB" in str(loader.explain())
    stacks = gluon.data.ArrayDataset(mx.nd.ones((2, 8, 8, 3)), np.ones((2, 1, 5)))
    with pytest.raises(ValueError, match=r"require.*8-bit RGB"):
        list(DataLoader(stacks.transform(Validation(8, 8)), 2, vectorize="require"))


def test_changed_settings_take_effect(voc):
    loader = DataLoader(voc.transform(preset := Validation(32, 32)), 4, batchify_fn=stacked(1, 1))
    batches = iter(loader)
    next(batches)
    preset._width = 16
    assert next(batches)[0].shape == (4, 3, 32, 16)


def test_a_preset_may_be_the_datasets_own_transform(voc):
    voc._transform = Validation(32, 32)
    loader = DataLoader(voc, 4, batchify_fn=stacked(1, 1))
    assert loader.explain().batched
    assert_same(list(loader), list(gluon.data.DataLoader(voc, 4, batchify_fn=stacked(1, 1))), 0.02)


def test_only_the_released_code_is_recognised(monkeypatch, tmp_path):
    class Square(SSD):
        def __init__(self, side):
            super().__init__(side, side, ANCHORS)

    class Own(Square):
        def __call__(self, image, label):
            return super().__call__(image, label)

    preset = Square(32)
    preset(*samples()[0])
    assert recipe_for(preset) and not recipe_for(Own(32))
    assert not recipe_for(presets.rcnn.MaskRCNNDefaultValTransform())
    edited = tmp_path / "image.py"
    source = pathlib.Path(gluoncv.data.transforms.image.__file__).read_text(encoding="utf-8")
    edited.write_text(source.replace("max_ratio=4", "max_ratio=2"), encoding="utf-8")
    for owner, name, replacement in [
        (SSD, "__call__", lambda self, image, label: (image, label)),
        (gluoncv.data.transforms.image, "random_flip", lambda image, px: (image, (0, 0))),
        (gluoncv.data.transforms.image, "__file__", str(edited)),
        (gluoncv.data.transforms.experimental.image, "random_color_distort", mock.Mock()),
        (gluoncv.nn.matcher.MaximumMatcher, "hybrid_forward", lambda self, F, x: x),
        (presets.ssd, "timage", mock.NonCallableMock()),
        (mx.image, "imresize", lambda image, *args, **options: image),
        (preset, "_internal_target_generator", type(preset._target_generator)(0.3, 0.5, -1)),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, replacement)
            assert not recipe_for(preset), name
    assert recipe_for(preset)

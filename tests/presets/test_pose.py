"""Simple Pose's presets, compared with GluonCV's own code."""

import multiprocessing
import pathlib
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import gluon, image
from PIL import Image

from batchload import DataLoader
from batchload.presets.pose import PoseDraws
from batchload.sampling.draws import Draws
from batchload.sampling.task import Task
from tests.formats.files import COMPARABLE
from tests.helpers import assert_same, mx_array, random_images
from tests.presets.support import MOMENTS, SIZES, gluoncv, presets

stats = pytest.importorskip("scipy.stats")
stock, PAIRS = presets.simple_pose, [[1, 2], [3, 4]]
Training, Validation = stock.SimplePoseDefaultTrainTransform, stock.SimplePoseDefaultValTransform


def person(number, height, width):
    """The box may reach past the image, and some joints are hidden."""
    rng = np.random.RandomState(number)
    joints = np.zeros((5, 3, 2), np.float32)
    joints[:, :2, 0], joints[:, :2, 1] = rng.rand(5, 2) * (width, height), rng.rand(5, 1) < 0.7
    corner = rng.uniform(-0.2, 0.7, 2) * (width, height)
    box = np.r_[corner, corner + rng.uniform(0.1, 0.8, 2) * (width, height)]
    return {"bbox": tuple(box.astype(int) if number % 2 else box), "joints_3d": joints}


def people(seed=0):
    return gluon.data.SimpleDataset(
        [
            (mx_array(random_images(1, *size, seed=at)[0]), person(seed + at, *size), at)
            for at, size in enumerate(SIZES)
        ]
    )


@pytest.fixture
def coco(tmp_path):
    """COCOKeyPoints without its annotation files. The photos are large enough to seek in."""
    dataset = object.__new__(gluoncv.data.mscoco.keypoints.COCOKeyPoints)
    dataset._items = [str(tmp_path / f"{100 + at:012}.jpg") for at in range(8)]
    dataset._labels = [person(at, 150 + 7 * at, 200) for at in range(8)]
    for at, path in enumerate(dataset._items):
        Image.fromarray(random_images(1, 150 + 7 * at, 200, seed=at)[0]).save(path, **COMPARABLE)
    return dataset


@given(st.integers(0, 1000), st.sampled_from([(32, 24), (20, 20), (17, 40)]))
def test_validation_batches_are_gluons(seed, size):
    dataset = people(seed).transform(Validation(5, PAIRS, size, **MOMENTS))
    loader = DataLoader(dataset, 8)
    assert_same(list(loader), list(gluon.data.DataLoader(dataset, 8)))
    assert "GluonCV's preset" in str(loader.explain())


def test_photos_are_read_only_in_part_and_give_gluons_batches(coco):
    class Own(gluon.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, at):
            return image.imread(coco._items[at]), {**coco._labels[at], "score": at / 8}, at

    for source in coco, Own():
        dataset = source.transform(Validation(5, PAIRS, (32, 24)))
        loader, expected = DataLoader(dataset, 4), list(gluon.data.DataLoader(dataset, 4))
        assert_same(list(loader), expected)
        with mock.patch("batchload.sources.photo_column.Encoded.decode_into") as whole:
            assert_same([list(loader), list(loader)], [expected] * 2)
        assert not whole.called


@given(st.integers(0, 1000), st.sampled_from([(32, 24), (20, 20)]), st.sampled_from([1, 2]))
def test_training_is_gluoncvs_with_the_draws_pinned(seed, size, sigma):
    preset = Training(5, PAIRS, size, (16, 12), sigma, **MOMENTS, scale_factor=0.3)
    rng = np.random.RandomState(seed)
    normals, flips = rng.uniform(-1, 1, (8, 2)), rng.rand(8) < 0.5
    drawn = PoseDraws(normals[:, 0] * 0.3 + 1, normals[:, 1] * 30, flips)
    dataset = people(seed)
    with mock.patch.object(PoseDraws, "draw", return_value=drawn):
        (ours,) = DataLoader(dataset.transform(preset), 8, batchify_fn=list)
    for at, sample in enumerate(people(seed)):
        assert_same(dataset[at][1], sample[1])  # GluonCV would have written to the joints
        with mock.patch("numpy.random.randn", side_effect=normals[at].tolist()), mock.patch(
            "random.random", side_effect=[0, float(flips[at])]
        ):
            assert_same(ours[at], preset(*sample))


@pytest.mark.parametrize("options", [{}, {"random_flip": False, "rotation_factor": 10}])
def test_draws_are_distributed_as_gluoncvs(options):
    preset, count, seen = Training(5, PAIRS, (8, 8), scale_factor=0.3, **options), 3000, []

    def note(centre, scale, degrees, size):
        seen.append((scale[0] / 10, degrees, centre[0] != 4))
        raise StopIteration

    photo, label = np.zeros((8, 20, 3)), {**person(0, 8, 8), "bbox": (0, 0, 8, 8)}
    with mock.patch.object(stock, "get_affine_transform", note):
        for _ in range(count):
            with pytest.raises(StopIteration):
                preset(photo, label, 0)
    ours = PoseDraws.draw(Draws(Task(range(count), range(count), random.randrange(99)), 0), preset)
    for own, theirs in zip(ours, np.array(seen).T):
        assert stats.ks_2samp(np.round(own * 1.0, 4), theirs.round(4)).pvalue > 0.001
    assert abs(np.corrcoef(ours.zooms, ours.degrees)[0, 1]) < 0.06


def test_the_loaders_options_work(coco):
    dataset = coco.transform(Training(5, PAIRS, (32, 24), (8, 6)))
    loader = DataLoader(dataset, 2, shuffle=True, seed=5)
    expected, before = [list(loader), list(loader)], set(multiprocessing.active_children())
    with DataLoader(dataset, 2, shuffle=True, seed=5, num_workers=2, cache="9MB") as loader:
        assert_same([list(loader), list(loader)], expected)
        assert set(multiprocessing.active_children()) <= before

    first, resumed = (DataLoader(dataset, 2, shuffle=True, seed=5) for _ in range(2))
    next(batches := iter(first))
    resumed.load_state_dict(first.state_dict())
    assert_same(list(resumed), expected[0][1:])
    batches.close()

    (whole,) = DataLoader(dataset, 8, batchify_fn=list, seed=5)
    assert_same(list(DataLoader(dataset, 4, batchify_fn=list, seed=5, shard=(1, 2))), [whole[1::2]])
    path = pathlib.Path(coco._items[4])
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(OSError, match=r"104\.jpg"):
        list(DataLoader(dataset, 8))
    with pytest.warns(RuntimeWarning, match="skipped sample 4"):
        (rest,) = DataLoader(dataset, 8, batchify_fn=list, seed=5, on_error="skip")
    assert_same(rest, whole[:4] + whole[5:])

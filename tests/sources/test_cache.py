import os
import shutil

import numpy as np
import pytest
from mxnet.gluon.data import vision

from batchload import DataLoader, datasets
from batchload import transforms as T
from batchload.formats import batch_decoding
from batchload.formats.decoding import Encoded
from batchload.kernels import reading
from tests.formats.files import encoded, jpegs, picture, write_folder, write_records
from tests.helpers import assert_same, epochs


@pytest.fixture
def decodes(monkeypatch):
    calls, together, alone = [], batch_decoding.decode, Encoded.decode

    def counting(images, *args):
        calls.extend(image for image in images if image is not None)
        return together(images, *args)

    monkeypatch.setattr(batch_decoding, "decode", counting)
    monkeypatch.setattr(Encoded, "decode", lambda image: calls.append(image) or alone(image))
    return calls


@pytest.fixture
def small(tmp_path):
    images = [encoded(picture(32, 32, seed)) for seed in range(20)]
    return vision.ImageFolderDataset(write_folder(tmp_path / "small", images))


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "vectorize": False}]
)
def test_later_epochs_need_no_files(small, options, tmp_path):
    dataset = small.transform_first(vision.transforms.ToTensor())
    expected = epochs(DataLoader(dataset, 6, True), 1)
    with DataLoader(dataset, 6, True, cache="1MB", **options) as loader:
        assert_same(epochs(loader), expected)
        shutil.rmtree(tmp_path / "small")
        assert_same(epochs(loader), expected)
        assert "20 of 20 images" in str(loader.explain())


@pytest.mark.parametrize("fitting", [0, 5, 15])
def test_a_dataset_that_partly_fits_gains_in_proportion(small, decodes, fitting):
    loader = DataLoader(small, 6, True, cache=fitting * 3200 + 1)
    list(loader)
    decodes.clear()
    list(loader)
    assert len(decodes) == 20 - fitting


@pytest.mark.parametrize(
    "attach",
    [
        lambda d: d.transform_batch(T.Compose([T.Resize(16), T.RandomCrop(12)])),
        lambda d: d.transform_first(vision.transforms.Resize(16)).transform_batch(T.RandomCrop(12)),
    ],
)
def test_a_fixed_resize_is_cached_too(attach, decodes, tmp_path):
    dataset = attach(vision.ImageFolderDataset(write_folder(tmp_path, jpegs())))
    expected = epochs(DataLoader(dataset, 3, True), 3)
    decodes.clear()
    assert_same(epochs(DataLoader(dataset, 3, True, cache=8 * 900), 3), expected)
    assert len(decodes) == 8


def test_writing_to_a_batch_does_not_reach_the_cache(small):
    loader = DataLoader(small, 20, cache="1MB")
    for _ in range(2):
        ((images, _),) = loader
        assert images.asnumpy().any()
        images[:] = 0
        images.wait_to_read()


@pytest.mark.parametrize("cache", [None, "1MB"])
def test_changed_items_take_effect(small, cache):
    loader = DataLoader(small, batch_sampler=[[0, -1]], cache=cache)
    ((images, _),) = loader
    small.items[0] = (small.items[-1][0], 9)
    ((changed, labels),) = loader
    assert_same(changed[0], images[1])
    assert labels.asnumpy().tolist() == [9, 1]
    del small.items[5:]
    assert next(iter(loader))[1].asnumpy().tolist() == [9, 0]


def test_an_entry_that_is_changed_in_place_takes_effect(small):
    small.items = [list(item) for item in small.items]
    loader = DataLoader(small, 20, cache="1MB")
    list(loader)
    small.items[0][1] = 9
    assert next(iter(loader))[1][0].asscalar() == 9


def test_a_changed_resize_takes_effect(small):
    resize = vision.transforms.Resize(16)
    loader = DataLoader(small.transform_first(resize), 20, cache="1MB")
    list(loader)
    resize._size = 8
    assert next(iter(loader))[0].shape == (20, 8, 8, 3)


def test_writing_to_a_label_does_not_reach_the_cache(tmp_path):
    def shift(image, label):
        label += 1
        return label

    path = write_records(tmp_path, jpegs(2), [np.zeros(2), np.ones(2)])
    loader = DataLoader(vision.ImageRecordDataset(path, transform=shift), 2, cache="1MB")
    assert [next(iter(loader)).asnumpy().tolist() for _ in range(3)] == [[[1, 1], [2, 2]]] * 3


def test_an_image_that_is_too_large_leaves_room_for_the_others(tmp_path):
    images = [encoded(picture(size, size)) for size in (200, 32, 32, 32)]
    dataset = vision.ImageFolderDataset(write_folder(tmp_path, images))
    loader = DataLoader(dataset.transform_batch(T.RandomCrop(8)), 1, cache=10_000)
    list(loader)
    assert "3 of 4 images" in str(loader.explain())


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(
    "attach",
    [
        lambda d: d,
        lambda d: d.transform_batch(T.Resize(16)),
        lambda d: d.transform_first(lambda x: x.asnumpy()[1:] + len(str(x.context))),
    ],
)
def test_a_changed_file_is_read_again(small, attach, count):
    loader = DataLoader(attach(small), 6, cache="1MB")
    list(loader)
    for seed in (100, 200):
        for number, (path, _) in enumerate(small.items[:count]):
            picture(32, 32, seed + number).save(path, "JPEG")
        assert_same(list(loader), list(DataLoader(attach(small), 6)))
    list(loader)
    assert f"{19 if count == 1 else 20} of 20 images" in str(loader.explain())


def test_a_changed_record_is_read_again(tmp_path):
    images = [encoded(picture(8, 8, seed), "BMP") for seed in range(2)]
    dataset = datasets.ImageRecordDataset(write_records(tmp_path, images, [0, 1]))
    loader = DataLoader(dataset, 2, cache="1MB")
    ((before, _),) = loader
    write_records(tmp_path, images[::-1], [5, 6])
    ((after, labels),) = loader
    assert_same(after, before[::-1])
    assert labels.asnumpy().tolist() == [5, 6]


@pytest.mark.skipif(not reading._statx(), reason="it needs Linux's statx")
def test_the_quick_status_is_the_systems(small):
    path = small.items[0][0]
    status = os.stat(path)
    expected = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    assert reading.statuses([path + "?", path]).tolist() == [[0] * 4, expected]

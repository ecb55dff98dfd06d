"""A damaged image that the user's code reads is never delivered."""

import pathlib
import random

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, image, nd
from PIL import Image

from batchload import DataLoader
from tests.capture.deferred.support import Calls, assert_invisible, write_photos
from tests.formats.files import DECODERS_AGREE, encoded, picture, resampled
from tests.helpers import assert_same, epochs, needs_fork

READERS = {
    "imread": lambda path: image.imread(str(path)),
    "imdecode": lambda path: image.imdecode(path.read_bytes()),
}
WORKERS = [{}, pytest.param({"num_workers": 2, "start_method": "fork"}, marks=needs_fork)]


def damaged_photos(folder, suffix="jpg"):
    """Files 2 and 5 are cut, in the middle and just after the header."""
    paths = [pathlib.Path(path) for path in write_photos(folder, 8, suffix)]
    for row, share in ((2, 0.5), (5, 0.02)):
        data = paths[row].read_bytes()
        paths[row].write_bytes(data[: int(len(data) * share)])
    return paths


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp"])
@pytest.mark.parametrize("reader", READERS)
def test_the_error_reaches_the_users_try_block(tmp_path, either_mode, reader, suffix):
    paths = damaged_photos(tmp_path, suffix)

    def sample(index):
        try:
            return READERS[reader](paths[index])[:8, :8], index
        except mx.base.MXNetError:
            return READERS[reader](paths[0])[:8, :8], 0

    for ((_, labels),) in epochs(DataLoader(Calls(sample), 8), 3):
        assert labels.asnumpy().tolist() == [0, 1, 0, 3, 4, 0, 6, 7]


@pytest.mark.filterwarnings("ignore:batchload skipped")
@pytest.mark.parametrize("options", WORKERS, ids=["inline", "fork"])
@pytest.mark.parametrize("reader", [*READERS, "dataset"])
def test_it_is_named_or_skipped_in_every_epoch(tmp_path, reader, options):
    (tmp_path / "class").mkdir()
    paths, seen = damaged_photos(tmp_path / "class"), []

    def cropped(photo, label):
        seen.append(random.random())
        return photo[100:140, 20:60]

    dataset = gluon.data.vision.ImageFolderDataset(str(tmp_path), transform=cropped)
    if reader != "dataset":
        dataset = Calls(lambda index: cropped(READERS[reader](paths[index]), 0))
    expected = mx.nd.stack(*[dataset[row] for row in (0, 1, 3, 4, 6, 7)])
    with DataLoader(dataset, 8, **options) as loader, pytest.raises(OSError, match="sample 2"):
        list(loader)
    seen.clear()
    with DataLoader(dataset, 8, on_error="skip", **options) as loader:
        assert_same(epochs(loader, 3), [[expected]] * 3)
        assert [error.index for error in loader.errors] == [2, 5]
    assert len(seen) == (0 if options else 18)


def test_a_file_that_is_damaged_later(tmp_path):
    paths = [pathlib.Path(path) for path in write_photos(tmp_path)]
    loader = DataLoader(Calls(lambda index: image.imread(str(paths[index]))[:9, :9]), 8)
    epochs(loader, 3)
    paths[4].write_bytes(paths[4].read_bytes()[:-2000])
    with pytest.raises(mx.base.MXNetError, match=r"4\.jpg.*sample 4"):
        list(loader)


@pytest.mark.skipif(not DECODERS_AGREE, reason="this MXNet has another JPEG decoder")
def test_a_file_whose_pixels_would_differ_is_left_to_mxnet():
    data = resampled([0x12, 0x11, 0x11])
    assert_invisible(lambda: Calls(lambda index: image.imdecode(data)))


def test_bytes_that_are_seen_once_leave_nothing_in_the_seek_index():
    def sample(index):
        data = encoded(picture(200, 220, seed=np.random.randint(10**6)), quality=98)
        return image.imdecode(data if index else same)[10:50, 10:50]

    same = encoded(picture(200, 220), quality=98)
    loader = DataLoader(Calls(sample), 8)
    list(loader), list(loader), list(loader)
    (compute,) = [step for step in loader._DataLoader__plan.ahead if hasattr(step, "reader")]
    assert len(compute.reader.seek_index) == 1


def test_a_damaged_pillow_image_raises_in_the_conversion(tmp_path, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", False)  # importing GluonCV sets it
    path = tmp_path / "damaged.png"
    Image.fromarray(np.random.RandomState(0).randint(0, 9, (110, 150, 3), np.uint8)).save(path)
    data = bytearray(path.read_bytes())
    data[3000:3400] = b"\xff" * 400
    path.write_bytes(data)

    def sample(row):
        try:
            return nd.array(Image.open(path)), 1
        except TypeError:
            return nd.zeros((110, 150, 3)), -1

    (_, labels), _ = assert_invisible(lambda: Calls(sample))
    assert labels.asnumpy().tolist() == [-1] * 4

"""Memory follows the batch's output, and work is not repeated."""

import random
import tracemalloc

import numpy as np
import pytest
from mxnet import gluon, image, nd
from mxnet.gluon.data.vision import transforms as G
from PIL import Image

from batchload import DataLoader
from batchload import transforms as T
from batchload.bridge import operators
from batchload.formats.decoding import Encoded
from tests.capture.deferred.support import Calls, assert_invisible, write_photos
from tests.formats.files import COMPARABLE
from tests.helpers import assert_same, epochs, needs_fork

PHOTO = np.kron(
    np.random.RandomState(0).randint(0, 256, (10, 12, 3), np.uint8),
    np.ones((100, 100, 1), np.uint8),
)
COUNT = 48

pytestmark = pytest.mark.filterwarnings("ignore:batchload copies each sample")


def peak_of(loader):
    tracemalloc.start()
    try:
        batches = list(loader)
        return batches, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("large")
    (root / "class").mkdir()
    for row in range(COUNT):  # each with its own bytes, so that none is known to be sound
        Image.fromarray(PHOTO + np.uint8(row)).save(root / "class" / f"{row:02}.jpg", **COMPARABLE)
    return gluon.data.vision.ImageFolderDataset(str(root))


def shrunk(x):
    random.random()
    return image.imresize(x, 16, 16)


def looked_at(x):
    crop = x[5:25, 5:25]
    crop.asnumpy()
    return crop


KINDS = {
    "nd.array": lambda _: Calls(lambda row: shrunk(nd.array(PHOTO, dtype="uint8")), COUNT),
    "imread": lambda photos: Calls(lambda row: shrunk(image.imread(photos.items[row][0])), COUNT),
    "folder": lambda photos: photos.transform_first(shrunk),
    "asnumpy": lambda photos: photos.transform_first(lambda x: x.asnumpy()[::99, ::99].copy()),
    "a flip before": lambda photos: photos.transform_first(
        T.RandomFlipLeftRight(1)
    ).transform_first(shrunk),
    "a resize after": lambda photos: Calls(
        lambda row: (image.imread(photos.items[row][0]), row), COUNT
    ).transform_first(G.Resize(16)),
    "NumPy and a resize": lambda _: Calls(lambda row: (PHOTO + row, row), COUNT).transform_first(
        T.Resize(16)
    ),
    "a look at a crop": lambda photos: photos.transform_first(looked_at),
    "two crops": lambda photos: photos.transform_first(lambda x: (shrunk(x), x[:9, :9])[0]),
    "views of rows": lambda _: gluon.data.SimpleDataset([PHOTO] * COUNT).transform(
        lambda x: x[random.randrange(1) :: 99, ::99]
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_of_originals_is_never_in_memory(folder, kind):
    dataset = KINDS[kind](folder)
    expected = list(DataLoader(dataset, 4, sampler=range(4), vectorize=False))
    list(DataLoader(dataset, 4, sampler=range(4)))  # which loads the kernels
    (batch,), peak = peak_of(DataLoader(dataset, COUNT))
    assert peak < COUNT * PHOTO.nbytes / 4
    first = [field[:4] for field in batch] if isinstance(batch, list) else batch[:4]
    assert_same([first], expected)


@pytest.mark.filterwarnings("ignore:batchload skipped")
@pytest.mark.parametrize(
    "options", [{}, pytest.param({"num_workers": 1, "start_method": "fork"}, marks=needs_fork)]
)
def test_a_batch_that_runs_in_parts_keeps_its_draws_and_skips(options):
    def sample(row):
        if row == 3:
            raise ValueError
        return PHOTO[: 300 if row % 3 else None] + row, row

    steps = T.Compose([T.RandomCrop(20), T.RandomFlipLeftRight()])
    whole = gluon.data.SimpleDataset([sample(row + (row == 3)) for row in range(8)])
    ((expected, _),) = DataLoader(whole.transform_first(steps), 8, seed=1)
    dataset = Calls(sample).transform_first(steps)
    with DataLoader(dataset, 8, seed=1, on_error="skip", **options) as loader:
        ((images, labels),) = loader
    assert labels.asnumpy().tolist() == [0, 1, 2, 4, 5, 6, 7]
    assert_same(images, expected[labels])


def test_a_long_chain_takes_no_more_memory_than_a_short_one():
    def total(count):
        value = nd.zeros(3)
        for step in range(count):
            value = value + step % 4
        return value

    def peak(count):
        (batch,), peak = peak_of(DataLoader(Calls(lambda _: total(count), 1), 1))
        assert batch.asnumpy().tolist() == [[1.5 * count] * 3]
        return peak

    peak(400)
    assert peak(4000) < 2 * peak(400) + 20_000


def test_many_crops_of_one_image_do_not_repeat_its_work(tmp_path, monkeypatch):
    paths, calls = write_photos(tmp_path), []

    def ten_crops(index):
        photo = image.imresize(image.imread(paths[index]), 64, 64)
        return nd.stack(*[photo[at : at + 32, at : at + 32] for at in range(10)])

    loader = assert_invisible(lambda: Calls(ten_crops))
    for owner, name in ((Encoded, "decode"), (operators.Operator, "__call__")):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *args, _call=original, **kw: calls.append(1) or _call(*args, **kw)
        )
    epochs(loader)
    assert 16 <= len(calls) <= 32  # a decoding and a resize, twice at most

"""A sample is the code's own, at any size, and the code runs once for it."""

import collections
import contextlib
import tracemalloc

import numpy as np
import pytest
from mxnet import gluon, nd

from batchload import DataLoader
from tests.helpers import assert_same, mx_array

SHAPE = (4, 1024, 1024)

pytestmark = pytest.mark.filterwarnings("ignore:batchload copies each sample")


def loaded(volumes, function, **options):
    dataset = gluon.data.ArrayDataset(volumes, np.arange(4)).transform_first(function)
    return [x for x, _ in DataLoader(dataset, 2, vectorize=False, **options)]


def test_memory_follows_what_is_read(tmp_path):
    volumes = np.memmap(f"{tmp_path}/volumes", np.uint8, "w+", shape=SHAPE)
    volumes[:, 5, 7] = range(4)
    volumes.flags.writeable = False
    loaded(volumes, lambda volume: volume[5, 7:9])
    tracemalloc.start()
    batches = loaded(volumes, lambda volume: volume[5, 7:9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < volumes[0].nbytes / 4
    assert [x.asnumpy().tolist() for x in batches] == [[[0, 0], [1, 0]], [[2, 0], [3, 0]]]


def assign(volume):
    volume[0, :2] = np.random.randint(1, 99)
    return volume[0, :3]


def add(volume):
    row = volume[0]
    row += np.random.randint(1, 99)
    return row[:3]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("function", [assign, add])
@pytest.mark.parametrize("form", [np.asarray, mx_array])
def test_a_write_changes_a_copy_and_no_draw(form, function, on_error, either_mode):
    volumes = form(np.zeros((4, 1024, 1024 if form is np.asarray else 8192), np.uint8))
    small = form(np.zeros((4, 3, 3), np.uint8))
    expected = loaded(small, function, seed=1)
    assert_same(loaded(volumes, function, seed=1, on_error=on_error), expected)
    assert not volumes.max()


def through_out(photo):
    return nd.elemwise_add(photo, photo, out=photo)[0, :2]


def forgiving(photo):
    with contextlib.suppress(ValueError):
        photo[0] = 2
    return photo[0, :2]


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize(("form", "function"), [(mx_array, through_out), (np.asarray, forgiving)])
def test_code_that_writes_to_photos_runs_once_and_on_copies(form, function, vectorize):
    photos, calls = form(np.ones((40, 400, 400), np.float32)), []
    dataset = gluon.data.SimpleDataset(photos).transform(lambda x: calls.append(1) or function(x))
    batches = [batch.asnumpy() for batch in DataLoader(dataset, 8, vectorize=vectorize)]
    assert np.concatenate(batches).tolist() == [[2, 2]] * 40
    assert len(calls) == 40
    assert photos.max() == 1


def test_a_late_write_changes_no_draw():
    def noisy(photo):
        noise = nd.random.uniform()
        try:
            if photo[0, 0] == 38:
                photo[0] = 0
        except ValueError as error:
            raise RuntimeError("bad photo") from error
        return noise

    def load(side):
        photos = np.arange(40, dtype=np.uint8).repeat(side * side).reshape(40, side, side)
        dataset = gluon.data.SimpleDataset(photos).transform(noisy)
        return list(DataLoader(dataset, 4, seed=1, vectorize=False))

    assert_same(load(256), load(2))


@pytest.mark.parametrize("holder", [list, collections.namedtuple("Holder", "row")._make])
@pytest.mark.parametrize("form", [np.asarray, mx_array])
def test_no_view_is_left_in_a_batch(form, holder):
    volumes = form(np.zeros((2, 8, 1024, 1024), np.uint8))
    dataset = gluon.data.SimpleDataset(volumes).transform(lambda volume: holder([volume[0]]))
    ((row,), *_) = next(iter(DataLoader(dataset, 2, batchify_fn=list, vectorize=False)))
    row[:] = 1
    assert not volumes.max()


@pytest.mark.parametrize(("workers", "method"), [(0, None), (2, None), (2, "spawn")])
@pytest.mark.parametrize("holder", ["list", "own class"])
def test_mapped_volumes_are_not_copied_for_a_traced_crop(tmp_path, holder, workers, method):
    np.memmap(f"{tmp_path}/volumes", np.uint8, "w+", shape=(4, 8, 1024, 1024))[:, 5, 7, 1] = range(
        4
    )
    volumes = np.memmap(f"{tmp_path}/volumes", np.uint8, "r", shape=(4, 8, 1024, 1024))

    class Own(gluon.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return volumes[int(str(index))]

    dataset = Own() if holder == "own class" else gluon.data.SimpleDataset(list(volumes))
    cropped = dataset.transform(lambda volume: volume[5:6, 7:8, :2])
    with DataLoader(cropped, 2, num_workers=workers, start_method=method) as loader:
        list(loader)
        tracemalloc.start()
        values = [value for batch in loader for value in batch.asnumpy().ravel()]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert values == [0, 0, 0, 1, 0, 2, 0, 3]
    assert peak < volumes[0].nbytes / 4


@pytest.mark.parametrize("form", [np.asarray, mx_array])
def test_small_fields_beside_large_ones_are_changed_once(form):
    def mark(volume, box):
        box += 1
        volume[0] = 1
        return volume[0, :1], box

    boxes = nd.zeros((2, 4))
    dataset = gluon.data.ArrayDataset(form(np.zeros((2, 8, 1024, 1024), np.uint8)), boxes)
    ((_, moved),) = DataLoader(dataset.transform(mark), 2)
    assert moved.asnumpy().tolist() == [[1] * 4] * 2
    assert not boxes.max()


def scaled(values):
    values /= 2
    return values


FORMS = {
    "list": list,
    "dicts": lambda values: [{"x": each} for each in values],
    "nested": lambda values: [([each], 1) for each in values],
}
READERS = {"dicts": lambda sample: sample["x"], "nested": lambda held, _: held[0]}


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize("side", [4, 300])
@pytest.mark.parametrize("array", [np.array, mx_array])
@pytest.mark.parametrize("form", ["list", "dicts", "nested"])
def test_no_write_reaches_a_list_of_arrays(either_mode, form, array, side, vectorize):
    values = [array(np.full((side, side), 8, np.float32)) for _ in range(4)]
    read = READERS.get(form, lambda sample: sample)
    dataset = gluon.data.SimpleDataset(FORMS[form](values)).transform(lambda *x: scaled(read(*x)))
    loader = DataLoader(dataset, 4, vectorize=vectorize)
    assert [batch.asnumpy().max() for _ in range(2) for batch in loader] == [4, 4]
    assert all(each.min() == 8 for each in values)


@pytest.mark.parametrize("form", ["structured", "objects"])
@pytest.mark.parametrize("is_batchify", [False, True])
def test_no_write_reaches_a_table(form, is_batchify):
    table = np.zeros(4, [("boxes", "f4", 2)]) if form == "structured" else np.empty((4, 1), object)
    for row in table:
        row[0] = np.ones(2)

    def doubled(row):
        row[0][:] *= 2
        return row[0]

    dataset = gluon.data.SimpleDataset(table)
    if is_batchify:
        loader = DataLoader(dataset, 4, batchify_fn=lambda rows: nd.array(list(map(doubled, rows))))
    else:
        loader = DataLoader(dataset.transform(doubled), 4)
    assert [batch.asnumpy().tolist() for _ in range(2) for batch in loader] == [[[2, 2]] * 4] * 2


def test_nor_does_a_batchify_functions():
    def padded(samples):
        for tokens, weights in samples:
            tokens += [0] * (3 - len(tokens))
            weights *= 2
        return nd.array([tokens for tokens, _ in samples])

    tokens, weights = [[1], [2, 3]], [np.ones(2), np.ones(3)]
    (batch,) = DataLoader(gluon.data.ArrayDataset(tokens, weights), 2, batchify_fn=padded)
    assert batch.asnumpy().tolist() == [[1, 0, 0], [2, 3, 0]]
    assert tokens == [[1], [2, 3]] and sum(map(sum, weights)) == 5


def test_a_large_writable_sample_draws_a_warning_whose_cure_works(recwarn):
    volumes, are_views = np.zeros(SHAPE, np.uint8), []

    def corner(volume):
        are_views.append(np.may_share_memory(volume, volumes))
        return volume[0, :2]

    with pytest.warns(UserWarning, match=r"copies each sample of 1 MB.*flags.writeable = False"):
        loaded(volumes, corner)
    volumes.flags.writeable = False
    loaded(volumes, corner)
    assert are_views == [False] * 4 + [True] * 4 and not recwarn


@pytest.mark.parametrize(
    ("make", "key"),
    [(lambda boxes: [1, boxes], -1), (lambda boxes: collections.defaultdict(list, b=boxes), "b")],
)
def test_an_array_inside_a_sample_is_copied_too(make, key):
    def shift(sample):
        if len(sample) > 1 or key == "b":
            sample[key] += 1
        return 0

    boxes = np.zeros(4)
    samples = [[0] if key == -1 else make(np.zeros(4)), make(boxes)]
    list(DataLoader(gluon.data.SimpleDataset(samples).transform(shift), 2))
    assert not boxes.any()

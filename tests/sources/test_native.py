"""The bound plan gives what the steps give, in one native call for each batch."""

import types

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader, transform_batch
from batchload import transforms as T
from batchload.sources.native import NativePlan
from tests.helpers import assert_same, image_dataset, mx_array, python_calls, random_images


def cifar(module):
    tail = [module.RandomFlipLeftRight(), module.ToTensor(), module.Normalize(0.4, 0.2)]
    return T.Compose([T.RandomCrop(6, pad=2), *tail])


def table(count):
    return gluon.data.ArrayDataset(np.ones((count, 60), np.float32), np.arange(count))


class Indexing(gluon.data.Dataset):
    def __init__(self, count):
        self.images, self.labels = mx_array(random_images(count)), np.arange(count)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index].astype("float32") / 255, np.float32(self.labels[index])


PIPELINES = {
    "__getitem__": Indexing,
    "no transform": table,
    "one field": lambda count: mx_array(random_images(count)),
    "strided rows": lambda count: gluon.data.ArrayDataset(
        random_images(2 * count)[::-2], np.arange(count)
    ),
    "recognised": lambda count: image_dataset(count).transform_first(cifar(G)),
    "declared": lambda count: image_dataset(count).transform_batch(cifar(T)),
    "traced": lambda count: image_dataset(count).transform(
        lambda x, y: (x.transpose((2, 0, 1)).astype("float32") / 255, y.astype("float32"))
    ),
    "masks": lambda count: gluon.data.ArrayDataset(
        random_images(count), random_images(count)
    ).transform_batch(cifar(T), masks=1),
}
OTHERS = {
    "lists": lambda count: gluon.data.ArrayDataset(
        list(map(str, range(count))), random_images(count), list(range(count))
    ).transform_batch(cifar(T), fields=1),
    "filtered": lambda count: table(2 * count).filter(lambda sample: sample[1] % 2),
}


@pytest.fixture
def served(monkeypatch):
    """Whether the native call made each batch."""
    outcomes, call = [], NativePlan.__call__
    monkeypatch.setattr(
        NativePlan, "__call__", lambda *args: outcomes.append(call(*args)) or outcomes[-1]
    )
    return outcomes


def by_steps(dataset, *args, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NativePlan, "__call__", lambda *args: False)
        loader = DataLoader(dataset, *args, **options)
        return [list(loader), list(loader)]


@pytest.mark.parametrize("name", [*PIPELINES, *OTHERS])
def test_it_serves_every_batch_as_the_steps_would(either_mode, served, name):
    dataset = {**PIPELINES, **OTHERS}[name](23)
    loader = DataLoader(dataset, 5, True, seed=1)
    assert_same([list(loader), list(loader)], by_steps(dataset, 5, True, seed=1))
    assert served == [True] * 10


@settings(max_examples=25)
@given(
    st.integers(1, 7000),
    st.sampled_from([97, 500, 1100]),
    st.sampled_from([None, (1, 3)]),
    st.sampled_from(["keep", "rollover"]),
    st.sampled_from(["inline", "threads"]),
)
def test_draws_made_ahead_belong_to_their_positions(count, batch_size, shard, last, backend):
    dataset = gluon.data.SimpleDataset(random_images(count, 3, 3, 1))
    dataset = dataset.transform_batch(T.RandomCrop(2, pad=1))
    options = {"seed": 2, "shard": shard, "last_batch": last}
    loader = DataLoader(dataset, batch_size, True, num_workers=2, backend=backend, **options)
    assert_same([list(loader), list(loader)], by_steps(dataset, batch_size, True, **options))


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_batch_takes_at_most_twenty_python_calls(name, num_workers):
    loader = DataLoader(PIPELINES[name](50_000), 100, True, num_workers=num_workers)

    def epoch():
        for _ in loader:
            pass

    epoch()
    assert python_calls(epoch) <= 20 * len(loader)


def test_nested_samples_are_left_to_the_steps(served):
    (batch,) = DataLoader(table(3).transform(lambda x, y: {"x": (x, x[::2]), "y": y}), 3)
    assert [part.shape for part in batch["x"]] == [(3, 60), (3, 30)]
    assert batch["y"].asnumpy().tolist() == [0, 1, 2]
    assert served == [False]


def test_a_plan_is_bound_again_once_it_can_be(served):
    options = types.SimpleNamespace(is_plain=False)
    dataset = table(100).transform_first(lambda x: x if options.is_plain else np.sqrt(x))
    for _ in DataLoader(dataset, 1):
        options.is_plain = True
    assert (served[0], served[-1]) == (False, True)


def test_a_change_shows_in_the_next_batch(served):
    images, labels, options = (
        nd.zeros((12, 2), dtype="uint8"),
        np.zeros(12),
        types.SimpleNamespace(by=1),
    )
    dataset = gluon.data.ArrayDataset(images, labels).transform_first(lambda x: x + options.by)
    batches = iter(DataLoader(dataset, 2))
    first = next(batches)
    images += 4
    labels[:] = 7
    assert [field.asnumpy().max() for field in next(batches)] == [5, 7]
    options.by = 3
    assert next(batches)[0].asnumpy().max() == 7
    labels.dtype = np.int64
    assert next(batches)[1].dtype == np.int64
    assert [field.asnumpy().max() for field in first] == [1, 0]
    assert all(served)


@pytest.mark.parametrize("bad", [12, -13, 2**70])
def test_an_index_out_of_range_is_never_read(bad):
    batches = iter(DataLoader(table(12), batch_sampler=[[0, 1], [-1, 2], [3, bad]]))
    assert [next(batches)[1].asnumpy().tolist() for _ in range(2)] == [[0, 1], [11, 2]]
    with pytest.raises(IndexError, match=f"sample {bad} is out of range"):
        next(batches)


def test_an_operators_error_on_the_dataset_is_raised():
    values = nd.zeros((6, 2))
    batches = iter(DataLoader(values, 2))
    next(batches)
    nd.take(nd.zeros((6, 2)), nd.full((6,), 9), mode="raise", out=values)
    with pytest.raises((mx.MXNetError, IndexError)):
        next(batches)


@pytest.mark.parametrize("last", [T.Pad(0), lambda images: images], ids=["bound", "by steps"])
def test_an_array_that_moves_within_an_epoch_is_followed(last):
    images = random_images(12).copy()
    batches = iter(DataLoader(transform_batch(images, T.Compose([T.Pad(0), last])), 4))
    next(batches)
    for count in (100_000, 12):
        images.resize((count, *images.shape[1:]), refcheck=False)
    images[:] = 7
    assert (next(batches).asnumpy() == 7).all()

"""`output="numpy"`. torch_check.py runs the same tests for PyTorch."""

import collections
import gc
import pickle
import sys

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

from batchload import DataLoader, batchify, transform_batch
from batchload import transforms as T
from batchload.bridge import arrays
from batchload.bridge.sample_list import SampleList
from batchload.common import nesting
from tests.helpers import assert_same, image_dataset, random_images

Pair = collections.namedtuple("Pair", "image label")
AUGMENT = T.Compose([T.RandomFlipLeftRight(), T.ToTensor()])
DATASETS = {
    "kernels": lambda: image_dataset().transform_batch(AUGMENT),
    "one field": random_images,
    "a list of labels": lambda: gluon.data.ArrayDataset(random_images(), list(range(12))),
    "half and bool": lambda: gluon.data.ArrayDataset(np.ones(12, "float16"), np.arange(12) > 4),
    "named": lambda: [Pair(image, at) for at, image in enumerate(random_images())],
    "dict with text": lambda: [{"image": image, "name": "cat"} for image in random_images()],
    "operators": lambda: transform_batch(image_dataset(), lambda x: x.astype("float32").sum(1)),
}


@pytest.fixture
def output():
    return "numpy"


def each(batch, change):
    return nesting.map_leaves(batch, change, nesting.items_of, nesting.in_same_class)


def values_of(batch, output):
    """With NumPy's arrays on the same memory, in the place of those of `output`."""

    def values(leaf):
        if isinstance(leaf, str):
            return leaf
        assert type(leaf).__module__ == output
        return np.asarray(leaf)

    return each(batch, values)


def overwrite(leaf):
    if not isinstance(leaf, str):
        leaf[...] = 0


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "backend": "threads"}])
def test_the_same_batches_are_the_users_own(output, either_mode, name, options):
    dataset = DATASETS[name]()

    def load(**more):
        with DataLoader(dataset, 5, True, seed=1, **options, **more) as loader:
            return list(loader)

    expected = each(load(), lambda leaf: leaf.asnumpy() if arrays.is_mxnet(leaf) else leaf)
    for _ in range(2):
        batches = values_of(load(output=output), output)
        load(output=output)  # which would reuse memory that had been freed
        assert_same(batches, expected)
        each(batches, overwrite)


def test_mxnets_memory_is_shared_and_outlives_the_loader(output):
    addresses = []

    def join(samples):
        batch = mx.nd.array(samples) * 2
        addresses.append(arrays.ready_address(batch))
        return batch

    (batch,) = values_of(list(DataLoader([1, 2], 2, batchify_fn=join, output=output)), output)
    gc.collect()
    others = [mx.nd.zeros(2).asnumpy() for _ in range(50)]
    assert (batch.ctypes.data, batch.tolist(), np.sum(others)) == (addresses[0], [2, 4], 0)


def test_a_queued_operator_does_not_see_a_later_write(output):
    sums = []

    def join(samples):
        batch = mx.nd.array(samples)
        batch.wait_to_read()
        sums.append(batch + mx.nd.dot(mx.nd.zeros((500, 500)), mx.nd.zeros((500, 500))).sum())
        return batch

    for batch in DataLoader([1, 2], 2, batchify_fn=join, output=output):
        batch[:] = 0
    assert sums[0].asnumpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda values: np.broadcast_to(values, values.shape),
        lambda values: values[::-1].copy()[::-1],
        lambda values: values.astype(">f4"),
        lambda values: mx.nd.array(values).tostype("csr"),
        lambda values: mx.nd.array(values, mx.cpu(1)),
    ],
    ids=["read-only", "reversed", "big-endian", "sparse", "on a device"],
)
def test_arrays_that_cannot_be_shared_are_copied(output, make):
    rows = np.eye(3, dtype=np.float32)
    (batch,) = DataLoader(rows, 3, batchify_fn=lambda _: make(rows), output=output)
    assert values_of(batch, output).tolist() == rows.tolist()
    batch[:] = 0


def test_a_list_of_samples_stays_one(output):
    rows = [np.ones(length, np.float32) for length in (1, 2)]
    (batch,) = DataLoader(rows, 2, batchify_fn=batchify.List(), output=output)
    assert type(batch) is SampleList
    assert_same(values_of(batch, output), rows)


def test_a_pickled_loader_keeps_its_output(output):
    loader = pickle.loads(pickle.dumps(DataLoader(np.arange(4.0), 4, output=output)))
    with mx.cpu(1):
        assert_same(values_of(list(loader), output), [np.arange(4.0)])


def test_an_empty_batch_of_indices_is_treated_alike(output):
    def outcome(**options):
        try:
            return len(list(DataLoader(np.arange(4.0), batch_sampler=[[0], [], [1]], **options)))
        except Exception as error:
            return repr(error)

    assert outcome(output=output) == outcome()


def test_wrong_arguments_fail_at_once(monkeypatch):
    with pytest.raises(ValueError, match="did you mean 'torch'"):
        DataLoader([1], 1, output="pytorch")
    with pytest.raises(ValueError, match="leave it out with output='numpy'"):
        DataLoader([1], 1, output="numpy", ctx=mx.cpu())
    monkeypatch.setitem(sys.modules, "torch", None)
    assert len(list(DataLoader([1], 1, output="numpy"))) == 1
    with pytest.raises(ImportError, match="pip install torch"):
        DataLoader([1], 1, output="torch")

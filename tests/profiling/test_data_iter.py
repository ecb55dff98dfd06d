import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import gluon

from batchload import DataLoader


def numbered(count=10):
    rows = np.arange(count, dtype=np.int32)
    return gluon.data.ArrayDataset(np.stack([rows, -rows], 1).astype(np.float64), rows)


def labels(batches):
    """Without the padding."""
    rows = ((batch.label[0].asnumpy(), batch.pad) for batch in batches)
    return [row[: len(row) - pad].tolist() for row, pad in rows]


def epoch(loader):
    return [batch[1].asnumpy().tolist() for batch in loader]


@given(st.integers(1, 12), st.integers(1, 5), st.lists(st.sampled_from(["peek", "reset"])))
def test_peeking_loses_and_repeats_nothing(count, size, calls):
    loader, twin = (DataLoader(numbered(count), size, shuffle=True, seed=1) for _ in range(2))
    batches = loader.as_data_iter()
    for _ in range(3):
        for call in calls:
            batches.reset() if call == "reset" else batches.provide_data
        assert labels(batches) == epoch(twin)
        assert batches.provide_data[0].shape == (size, 2)
        assert not batches.iter_next()
        batches.reset()


def test_a_peek_does_not_outlive_set_epoch_or_a_loaded_state():
    loader, twin = (DataLoader(numbered(), 4, shuffle=True, seed=1) for _ in range(2))
    batches = loader.as_data_iter()
    assert batches.provide_label[0].shape == (4,)
    for each in (loader, twin):
        each.set_epoch(5)
    assert labels(batches) == epoch(twin)

    batches = loader.as_data_iter()
    assert batches.provide_label[0].shape == (4,)
    rest = iter(twin)
    next(rest), next(rest)
    loader.load_state_dict(twin.state_dict())
    assert labels(batches) == epoch(rest)


def test_the_last_batch_is_padded(either_mode):
    batches = DataLoader(numbered(7), 5).as_data_iter()
    assert isinstance(batches, mx.io.DataIter)
    assert batches.provide_label == [mx.io.DataDesc("softmax_label", (5,))]
    assert (batches.next().pad, batches.iter_next(), batches.getpad()) == (0, True, 3)
    for field in batches.getdata() + batches.getlabel():
        assert (type(field), field.dtype) == (mx.nd.NDArray, np.float32)
    assert batches.getlabel()[0].asnumpy().tolist() == [5, 6, 5, 6, 5]
    assert batches.getdata()[0].asnumpy()[:, 1].tolist() == [-5, -6, -5, -6, -5]


def test_a_custom_batch_sampler_keeps_its_sizes():
    batches = DataLoader(numbered(), batch_sampler=[[0, 1], [2, 3, 4], [5]]).as_data_iter()
    seen = [(batch.provide_data[0].shape, batch.pad) for batch in batches]
    assert seen == [((2, 2), 0), ((3, 2), 0), ((1, 2), 0)]


def test_names_pick_the_fields_of_dicts():
    samples = [{"y": np.float32(row), "x": np.ones(3, np.float16)} for row in range(2)]
    batch = DataLoader(samples, 2).as_data_iter("x", "y").next()
    assert (batch.data[0].shape, batch.data[0].dtype) == ((2, 3), np.float16)
    batch = DataLoader(samples, 2).as_data_iter(["first", "second"], None).next()
    assert ([field.shape for field in batch.data], batch.label) == ([(2,), (2, 3)], [])


def test_a_module_learns_and_predicts_every_sample_once():
    features = np.random.randn(50, 2).astype(np.float32)
    classes = (features[:, 0] > 0).astype(np.int32)
    dataset = gluon.data.ArrayDataset(
        features + np.float32([2, 0]) * (classes[:, None] * 2 - 1), classes
    )
    loader = DataLoader(dataset, 8, shuffle=True)
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(net, name="softmax"))
    module.fit(loader.as_data_iter(), num_epoch=3, optimizer_params={"learning_rate": 0.5})
    assert loader.stats.samples == 150
    scores = module.predict(DataLoader(dataset, 8).as_data_iter())
    assert scores.asnumpy().argmax(1).tolist() == classes.tolist()


@pytest.mark.parametrize(
    ("dataset", "options", "names", "error", "text"),
    [
        (numbered(), {}, ("data", None), ValueError, "2 field.*1 name"),
        (numbered(), {}, ("x", "x"), ValueError, "no name twice"),
        (numbered(), {}, (3,), TypeError, "data_name must be a name"),
        (numbered(), {"ctx": [mx.cpu(0), mx.cpu(1)]}, (), TypeError, "no list as ctx"),
        (numbered(1), {"last_batch": "discard"}, (), ValueError, "gave no batch"),
        (np.array([2**24 + 1]), {}, ("ids", None), ValueError, "'ids' holds integers beyond"),
    ],
)
def test_errors(dataset, options, names, error, text):
    with pytest.raises(error, match=text):
        _ = DataLoader(dataset, 4, **options).as_data_iter(*names).provide_data

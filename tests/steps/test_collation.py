import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import autograd, gluon, nd
from mxnet.gluon.data import ArrayDataset

from batchload import DataLoader
from batchload import transforms as T
from tests.helpers import assert_same, mx_array


def only_batch(dataset, **options):
    (batch,) = DataLoader(dataset, len(dataset), **options)
    return batch


def test_dicts_and_strings(either_mode):
    samples = [
        {"x": np.ones(2, np.float32) * i, "name": f"n{i}", "more": (b"b", ["to", "ken"], {"k": i})}
        for i in range(2)
    ]
    expected = {
        "x": mx_array(np.array([[0, 0], [1, 1]], np.float32)),
        "name": ["n0", "n1"],
        "more": [[b"b", b"b"], [["to", "ken"]] * 2, {"k": mx_array(np.arange(2))}],
    }
    assert_same(only_batch(samples), expected)


def test_keys_may_come_in_any_order():
    batch = only_batch([{"a": 1, "b": 2}, {"b": 4, "a": 3}])
    assert {key: field.asnumpy().tolist() for key, field in batch.items()} == {
        "a": [1, 3],
        "b": [2, 4],
    }


@pytest.mark.parametrize(
    "names", [["a", "bc"], np.array(["a", "bc"]), np.array(["a", "bc"], object)]
)
def test_a_field_of_strings(names):
    assert only_batch(ArrayDataset(np.arange(2), names))[1] == ["a", "bc"]


def test_mxnet_and_numpy_samples_mix():
    assert only_batch([nd.ones(2), np.zeros(2, np.float32)]).asnumpy().tolist() == [[1, 1], [0, 0]]


@given(
    shape=st.lists(st.integers(1, 5), min_size=1, max_size=4),
    dtype=st.sampled_from(["float16", "float32", "float64", "uint8", "int8", "int32", "int64"]),
    count=st.integers(1, 9),
)
def test_ndarrays_are_stacked_as_numpy_stacks_them(either_mode, shape, dtype, count):
    values = np.random.RandomState(count).randint(0, 100, (count, *shape)).astype(dtype)
    whole = mx_array(values)
    rows = [whole[row : row + 1].reshape(tuple(shape)) for row in reversed(range(count))]
    assert_same(only_batch(rows), mx_array(values[::-1].copy()))


@pytest.mark.parametrize(
    ("odd", "complaint"),
    [
        (nd.ones((3, 2)), "sample 2 is 3×2, but the batch is 2×3"),
        (nd.ones((2, 3), dtype="int32"), "sample 2 has dtype int32, but the batch has float32"),
    ],
)
def test_an_ndarray_of_another_type_is_named(odd, complaint):
    with pytest.raises(ValueError, match=complaint):
        only_batch([nd.ones((2, 3)), nd.ones((2, 3)), odd])


def test_ndarrays_stay_on_their_device():
    assert only_batch([nd.ones(2, mx.cpu(1))] * 3).context == mx.cpu(1)


def test_gradients_reach_the_samples(either_mode):
    samples = [mx_array(np.ones(2, np.float32)) for _ in range(3)]
    samples[1].attach_grad()
    with autograd.record():
        loss = 3 * only_batch(samples)
    loss.backward()
    assert samples[1].grad.asnumpy().tolist() == [3, 3]


def test_gradients_reach_a_per_sample_block():
    block = gluon.nn.Dense(1, in_units=2, weight_initializer="ones")
    block.initialize()
    dataset = gluon.data.SimpleDataset(nd.ones((3, 1, 2))).transform(block)
    with autograd.record():
        loss = only_batch(dataset).sum()
    loss.backward()
    assert block.weight.grad().asnumpy().tolist() == [[3, 3]]


@pytest.mark.parametrize("empty", [[], np.zeros((0, 4, 4, 3), np.uint8), nd.empty((0, 4))])
@pytest.mark.parametrize("options", [{}, {"seed": 1, "num_workers": 2, "backend": "threads"}])
def test_empty_datasets(empty, options):
    dataset = gluon.data.SimpleDataset(empty).transform_batch(T.ToTensor())
    loader = DataLoader(dataset, 4, True, **options)
    assert (len(loader), list(loader)) == (0, [])
    assert loader.explain().batched


@pytest.mark.parametrize("shape", [(0,), (0, 4, 3), (4, 0, 3)])
@pytest.mark.parametrize("form", [np.asarray, list, mx_array, lambda x: list(map(mx_array, x))])
def test_samples_without_elements(shape, form, either_mode):
    dataset = gluon.data.SimpleDataset(form(np.zeros((3, *shape), np.uint8)))
    assert only_batch(dataset).shape == (3, *shape)
    cast = only_batch(dataset.transform_batch(T.Cast("int32")))
    assert (cast.shape, cast.dtype) == ((3, *shape), np.int32)


def test_images_without_pixels_pass_the_kernels():
    chain = T.Compose([T.RandomFlipLeftRight(), T.ToTensor(), T.Normalize(0.5, 2)])
    dataset = ArrayDataset(np.zeros((3, 0, 4, 3), np.uint8)).transform_batch(chain)
    assert only_batch(dataset).shape == (3, 3, 0, 4)


def test_lists_of_tokens_belong_to_the_batch():
    sentences = [["a", "b"], ["c"]]
    (batch,) = DataLoader(sentences, 2)
    batch[0].append("<end>")
    assert sentences == [["a", "b"], ["c"]]

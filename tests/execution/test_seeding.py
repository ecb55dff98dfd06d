"""The user's own random code draws from the loader's key."""

import concurrent.futures
import random
import time

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

from batchload import transforms as T
from batchload.bridge.seeding import seeded_on_first_draw
from batchload.sampling import global_seeds
from tests.execution import light
from tests.execution.support import numbers, workers_of
from tests.helpers import assert_same, epochs, image_dataset


def draws(_):
    mxnet = mx.np.random.uniform(size=1) if mx.util.is_np_array() else mx.nd.random.uniform()
    return random.random(), np.random.rand(), mxnet


class Noise(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        return F.broadcast_add(F.random.uniform(shape=(3,)), F.sum(F.cast(x, "float32")) * 0)


def distinct_share(batches):
    values = np.concatenate([field.asnumpy().ravel() for batch in batches for field in batch])
    return len(set(values.astype(np.float32))) / len(values)


@pytest.mark.parametrize(
    "method, count", [("fork", 1), ("fork", 8), ("forkserver", 8), ("spawn", 1)]
)
def test_a_seed_gives_the_same_batches_with_any_workers(load, method, count):
    block = Noise()
    block.hybridize()

    def sample(value):
        return block(mx.nd.ones(1)), *draws(value)

    expected = epochs(load(numbers(sample), num_workers=0), 2)  # which also builds the graph
    assert_same(epochs(load(numbers(sample), method, num_workers=count), 2, seed=5), expected)
    assert distinct_share(expected[0] + expected[1]) == 1


def add_draws(image):
    return image + random.gauss(0, 1) + np.random.randn() + mx.nd.random.uniform()


def zeros():
    return gluon.data.SimpleDataset([mx.nd.zeros((2, 2, 3))] * 12)


@pytest.mark.parametrize("workers", [0, 2])
def test_calls_share_their_batchs_generators_in_gluons_order(load, workers):
    several = zeros().transform(add_draws).transform_first(T.Cast()).transform_first(add_draws)
    one = zeros().transform(lambda image: add_draws(add_draws(image)))
    expected = epochs(load(one, num_workers=0), 2)
    assert_same(epochs(load(several, num_workers=workers), 2), expected)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_call_can_seed_the_generators_for_a_later_one(load, workers):
    def reseed(image):
        random.seed(1), np.random.seed(2), mx.random.seed(3)
        return image

    dataset = zeros().transform(reseed).transform_first(T.Cast()).transform_first(add_draws)
    for batch in load(dataset, num_workers=workers):
        assert (batch.asnumpy() == dataset[0].asnumpy()).all()


def test_numpy_mode(load, np_mode):
    expected = list(load(numbers(draws), num_workers=0))
    assert_same(list(load(numbers(draws), num_workers=3)), expected)
    assert distinct_share(expected) == 1


def test_another_seed_gives_other_draws(load):
    assert distinct_share([*load(numbers(draws), seed=1), *load(numbers(draws), seed=2)]) == 1


def test_without_a_seed_workers_follow_numpys_and_never_repeat(load):
    one, many = (load(numbers(draws), seed=None, shuffle=True, num_workers=n) for n in (1, 4))
    assert_same(epochs(one, 2), epochs(many, 2))
    first, second = epochs(load(numbers(draws), seed=None), 2)
    assert distinct_share(first + second) == 1


def test_steps_do_not_share_their_draws(load):
    def collate(samples):
        return [mx.nd.array(samples), mx.nd.array(np.random.rand(len(samples)))]

    dataset = light.Indexed(8, lambda _: np.random.rand())
    expected = list(load(dataset, batchify_fn=collate, num_workers=0))
    assert_same(list(load(dataset, batchify_fn=collate)), expected)
    assert distinct_share(expected) == 1


def test_the_callers_generators_are_left_as_they_were(load):
    loader = load(numbers(draws), num_workers=0)
    before = random.getstate(), np.random.get_state()[1].tolist()
    list(loader)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_threads_draw_from_mxnet_as_workers_do(load):
    block = Noise()
    block.hybridize()
    dataset = image_dataset(24).transform(lambda image, _: (block(image), mx.nd.random.uniform()))
    batches = list(load(dataset, thread_pool=True, num_workers=4))
    assert_same(batches, list(load(dataset)))
    assert distinct_share(batches) == 1


def test_code_that_seeds_mxnet_itself_gets_what_it_asked_for(load):
    def sample(value):
        mx.random.seed(int(value))
        return mx.nd.random.uniform()

    assert_same(list(load(numbers(sample))), list(gluon.data.DataLoader(numbers(sample), 4)))


def test_mxnet_is_seeded_and_budgeted_when_a_worker_loads_it_late(load):
    def sample(_):
        return __import__("mxnet").nd.random.uniform().asnumpy()

    loader = load(numbers(sample), "spawn", worker_memory="1MB", prefetch=0)
    workers_of(loader, 2)
    assert_same(list(loader), list(load(numbers(sample), num_workers=0)))
    assert "1 process (spawn), each of which loads MXNet" in str(loader.explain())
    workers_of(loader, 1)


def test_code_that_does_not_draw_leaves_mxnet_alone():
    entry_point = mx.base._LIB.MXImperativeInvokeEx
    mx.random.seed(3)
    expected = mx.nd.random.uniform()
    mx.random.seed(3)
    with seeded_on_first_draw(7):
        mx.nd.ones(1).wait_to_read()
    assert_same(mx.nd.random.uniform(), expected)
    assert mx.base._LIB.MXImperativeInvokeEx is entry_point


def net_draws(load_between):
    mx.random.seed(3)
    first = mx.nd.random.uniform(shape=4)
    load_between()
    return first, mx.nd.Dropout(mx.nd.ones(64), 0.5, mode="always"), mx.nd.random.uniform()


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_seeded_loader_leaves_the_nets_draws_alone(load, hybridized):
    block = Noise()
    block.hybridize(hybridized)
    loader = load(numbers(lambda value: (block(mx.nd.ones(1)), *draws(value))), num_workers=0)
    assert_same(net_draws(lambda: list(loader)), net_draws(lambda: None))


def test_random_operators_keep_the_callers_modes_and_errors():
    ones = mx.nd.ones(64)
    ones.attach_grad()
    with seeded_on_first_draw(7, spares_net=True):
        assert mx.nd.Dropout(ones, 0.5).asnumpy().all()
        with mx.autograd.record():
            dropped = mx.nd.Dropout(ones, 0.5)
        with pytest.raises(mx.MXNetError, match="shape"):
            mx.nd.random.uniform(shape=3, out=mx.nd.ones(2))
    dropped.backward()
    assert set(dropped.asnumpy()) == {0, 2}
    assert_same(ones.grad, dropped)


@pytest.mark.parametrize(
    ("block", "seedings"),
    [(gluon.nn.Activation("relu"), 0), (gluon.nn.LeakyReLU(0.1), 0), (Noise(), 2)],
)
@pytest.mark.parametrize("hybridized", [False, True])
def test_only_a_block_that_draws_pays_for_seeding(load, monkeypatch, block, seedings, hybridized):
    block.hybridize(hybridized)
    calls = []
    monkeypatch.setattr(mx.random, "seed", lambda *args: calls.append(args))
    list(load(gluon.data.SimpleDataset(mx.nd.ones((8, 3))).transform(block), num_workers=0))
    assert len(calls) == seedings


def test_seeded_loaders_on_two_threads_take_turns(load):
    def slow(value):
        time.sleep(0.001)
        return draws(value)

    def read(_=None):
        return list(load(numbers(slow), num_workers=0))

    expected, before = read(), np.random.get_state()
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        assert_same(list(threads.map(read, "ab")), [expected] * 2)
    np.testing.assert_equal(np.random.get_state(), before)


def test_a_seeded_loader_that_waits_for_another_warns_and_goes_on(load, monkeypatch):
    monkeypatch.setattr(global_seeds, "_patience", 0.01)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        inner = load(numbers(light.opaque(int), 4), num_workers=0)
        outer = load(numbers(lambda _: thread.submit(list, inner).result()[0], 1), num_workers=0)
        with pytest.warns(RuntimeWarning, match="will not repeat their draws"):
            assert next(iter(outer)).asnumpy().tolist() == [[0, 1, 2, 3]]


def test_seeding_again_repeats_an_unshuffled_loader(load):
    flips = gluon.data.vision.transforms.RandomFlipLeftRight()
    loader = load(image_dataset(64).transform_first(flips), is_batched=True, seed=None)

    def epoch(seed=None):
        if seed is not None:
            np.random.seed(0)
            mx.random.seed(seed)
        return b"".join(images.asnumpy().tobytes() for images, _ in loader)

    first = [epoch(1), epoch(), epoch(2)]
    assert len(set(first)) == 3
    assert [epoch(1), epoch(), epoch(2)] == first

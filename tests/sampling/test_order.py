import copy
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import gluon

import batchload
from batchload.sampling import keys
from batchload.sampling.permutation import permute
from tests.sampling.support import Endless, flat, indices, make, read, stamped

LAST_BATCH = st.sampled_from(["keep", "discard", "rollover"])
SAMPLE_ORDERS = st.sampled_from(["shuffle", "sequential", "eager", "lazy"])


def assert_uniform(cells, count):
    """Pearson's statistic lies within five deviations of its mean, on either side."""
    seen = np.bincount(np.ravel(cells), minlength=count)
    statistic = ((seen - seen.mean()) ** 2).sum() / seen.mean()
    assert abs(statistic - (count - 1)) < 5 * (2 * (count - 1)) ** 0.5


@given(st.one_of(st.integers(0, 40), st.integers(1020, 5000)), st.integers(0, 2**64 - 1))
def test_keyed_shuffle_is_a_permutation_that_can_be_read_anywhere(length, key):
    whole = permute(np.arange(length), length, key)
    assert sorted(whole) == list(range(length))
    assert list(permute(np.arange(length)[3::7], length, key)) == list(whole[3::7])


def test_all_orders_of_a_tiny_dataset_are_equally_likely():
    orders = [permute(np.arange(4), 4, keys.seeded_key(0, epoch)) for epoch in range(2400)]
    assert_uniform(np.unique(orders, axis=0, return_inverse=True)[1], 24)


@pytest.mark.parametrize("length", [1024, 1025, 1089])
def test_keyed_shuffle_is_uniform_in_places_and_in_pairs(length):
    everything = np.arange(length)
    orders = np.array([permute(everything, length, keys.seeded_key(1, n)) for n in range(500)])
    assert_uniform(orders[:, :40], length)
    assert_uniform((orders - everything) % length, length)
    for gap in (1, 33):  # neighbours in a row and in a column of the network's square
        assert_uniform((orders[:, gap:] - orders[:, :-gap]) % length - 1, length - 1)


def test_keyed_shuffle_of_a_huge_dataset_spreads_a_rank_over_all_of_it():
    length = 10**11
    drawn = permute(np.arange(50_000) * 1024, length, 5)
    assert_uniform(drawn * 500 // length, 500)
    assert_uniform(drawn % 500, 500)


def test_blocks_of_the_keyed_shuffle_join_up():
    def order(batch_size):
        loader = batchload.DataLoader(np.arange(20_000), batch_size, True, seed=3)
        return np.concatenate([batch.asnumpy() for batch in loader]).tolist()

    assert order(3000) == order(20_000)
    assert sorted(order(9000)) == list(range(20_000))


@given(st.integers(0, 30), st.integers(1, 9), st.integers(1, 9), SAMPLE_ORDERS)
def test_order_and_draws_follow_the_seed_alone(length, first_size, second_size, order):
    np.random.seed(1)
    first = make(length, first_size, order, seed=4)
    expected = [flat(read(first)) for _ in range(2)]
    np.random.seed(2)
    second = make(length, second_size, order, seed=4, num_workers=2, backend="threads")
    assert [flat(read(second)) for _ in range(2)] == expected
    assert np.random.rand() == np.random.RandomState(2).rand()


@pytest.mark.parametrize("order", ["shuffle", "eager", "lazy", "buckets"])
def test_seeds_and_epochs_all_differ(order):
    loaders = [make(30, 4, order, seed=seed) for seed in (0, 1, -1, 2**64)]
    passes = [read(loader) for loader in loaders for _ in range(2)]
    assert len({tuple(indices(batches)) for batches in passes}) == 8
    assert len({draw for batches in passes for _, draw in flat(batches)}) == 8 * 30


@given(st.integers(0, 20), st.integers(1, 8), LAST_BATCH, SAMPLE_ORDERS)
def test_unseeded_order_and_length_are_gluons(length, batch_size, last_batch, order):
    def run(loader):
        random.seed(0)
        np.random.seed(0)
        passes = [(len(loader), [list(map(int, b)) for b in batches(loader)]) for _ in range(3)]
        return passes, np.random.rand()

    def batches(source):
        if isinstance(source, gluon.data.BatchSampler):
            return source
        return [indices([batch]) for batch in read(source)]

    ours, theirs = (make(length, batch_size, order, last_batch) for _ in range(2))
    assert run(ours) == run(theirs._batch_sampler)


@given(st.integers(1, 20), st.integers(1, 8), SAMPLE_ORDERS)
def test_rollover_loses_nothing(length, batch_size, order):
    rolling = make(length, batch_size, order, "rollover", seed=0)
    keeping = make(length, batch_size, order, seed=0)
    rolled = [index for _ in range(4) for index in indices(read(rolling))]
    kept = [index for _ in range(4) for index in indices(read(keeping))]
    assert rolled == kept[: 4 * length // batch_size * batch_size]


@pytest.mark.parametrize("auto_reload", [False, True])
def test_set_epoch_jumps_and_counting_goes_on_from_there(auto_reload):
    plain = make(10, 4, seed=0)
    expected = [read(plain) for _ in range(4)]
    loader = make(10, 4, seed=0, num_workers=2, auto_reload=auto_reload)
    loader.set_epoch(2)
    assert [read(loader), read(loader)] == expected[2:]
    for epoch in (0, 0, 1):
        loader.set_epoch(epoch)
        assert read(loader) == expected[epoch]


@pytest.mark.parametrize("auto_reload", [False, True])
def test_set_epoch_keeps_rollover_only_for_the_epoch_that_was_next(auto_reload):
    plain = make(10, 4, "shuffle", "rollover", seed=0)
    expected = [read(plain) for _ in range(3)]
    loader = make(10, 4, "shuffle", "rollover", seed=0, num_workers=2, auto_reload=auto_reload)
    for epoch in (0, 1, 2, 0):
        loader.set_epoch(epoch)
        assert len(loader) == len(expected[epoch])
        assert read(loader) == expected[epoch]


def test_prefetching_in_an_abandoned_epoch_does_not_change_the_next():
    def second_epoch(num_workers):
        loader = make(10, 4, "shuffle", "rollover", seed=0, num_workers=num_workers)
        read(loader, 1)
        return read(loader)

    assert second_epoch(0) == second_epoch(4)


@pytest.mark.parametrize("order", ["shuffle", "lazy", "buckets"])
def test_two_open_iterators_are_two_epochs(order):
    plain, loader = (make(10, 3, order, seed=0) for _ in range(2))
    expected = [read(plain) for _ in range(3)]
    first, second = zip(*zip(loader, loader))
    assert [read(first), read(second), read(loader)] == expected


@pytest.mark.parametrize("in_batches", [False, True])
def test_an_endless_sampler_is_dealt_to_the_ranks(in_batches):
    def start(count, shard):
        how = {"batch_sampler": Endless(9, 2)} if in_batches else {"sampler": Endless(9)}
        size = None if in_batches else 2
        return read(batchload.DataLoader(stamped(9), size, shard=shard, **how), count)

    assert sorted(flat(start(5, (0, 2)) + start(5, (1, 2)))) == sorted(flat(start(10, (0, 1))))


def test_a_batch_sampler_may_reuse_its_list():
    def reusing():
        batch = [0]
        for batch[0] in range(4):
            yield batch

    loader = batchload.DataLoader(stamped(4), batch_sampler=reusing(), shard=(0, 2))
    assert indices(read(loader)) == [0, 2]


@pytest.mark.parametrize(
    ("batches", "error", "text"),
    [([0, 1], TypeError, "lists of indices, not int"), ([[0], []], ValueError, "batch 1 .* empty")],
)
def test_a_bad_batch_sampler_is_named(batches, error, text):
    with pytest.raises(error, match=text):
        list(batchload.DataLoader(stamped(4), batch_sampler=batches))


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("refresh_at", [0, 1])
def test_a_refresh_within_a_seeded_epoch_keeps_what_rolls_over(num_workers, refresh_at):
    options = {"last_batch": "rollover", "seed": 0, "num_workers": num_workers}
    loader = batchload.DataLoader(np.arange(10), 4, **options)
    for number, _ in enumerate(loader):
        if number == refresh_at:
            loader.refresh()
    assert [int(each) for batch in loader for each in batch.asnumpy()] == [8, 9, *range(10)]


def test_a_shallow_copy_counts_its_own_epochs():
    loader = batchload.DataLoader(np.arange(10), 4, shuffle=True, seed=0)
    twin, before = copy.copy(loader), loader.state_dict()
    order = [batch.asnumpy().tolist() for batch in twin]
    assert (loader.state_dict(), loader.stats.batches) == (before, 0)
    assert [batch.asnumpy().tolist() for batch in loader] == order

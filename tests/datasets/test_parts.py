import pickle
import pickletools

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchload import DataLoader
from batchload.datasets import ConcatDataset, Subset, random_split


@pytest.mark.parametrize("form", [list, tuple, iter, np.array, mx.nd.array])
def test_a_subset_takes_any_sequence_of_indices(form):
    subset = Subset(np.arange(10, 15), form([3, 0, -1]))
    assert list(subset) == [13, 10, 14]
    assert next(iter(DataLoader(subset, 3, vectorize="require"))).asnumpy().tolist() == [13, 10, 14]


def test_a_concatenation_indexes_as_a_list_does():
    joined = ConcatDataset(iter([[], np.arange(2), [], [2, 3, 4]]))
    assert [joined[index] for index in range(-5, 5)] == [0, 1, 2, 3, 4] * 2
    assert next(iter(DataLoader(joined, 5, vectorize="require"))).asnumpy().tolist() == [*range(5)]
    for index in (-6, 5):
        with pytest.raises(IndexError, match="out of range"):
            joined[index]


@given(st.integers(0, 40), st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_a_split_has_each_sample_once(total, weights):
    shares = [weight / sum(weights) for weight in weights]
    parts = random_split(range(total), shares, seed=1)
    assert sorted(sample for part in parts for sample in part) == list(range(total))
    assert all(abs(len(part) - share * total) <= 1 for part, share in zip(parts, shares))
    again = random_split(range(total), list(map(len, parts)), seed=1)
    assert [part.indices for part in again] == [part.indices for part in parts]


def test_a_share_of_nothing_gets_no_sample():
    assert list(map(len, random_split(range(11), [0, 0.5, 0.5]))) == [0, 6, 5]


def test_a_split_follows_its_seed_or_else_numpys():
    def split(global_seed, **options):
        np.random.seed(global_seed)
        return random_split(range(50), [10, 40], **options)[0].indices

    assert split(0) == split(0) != split(1)
    assert split(0, seed=5) == split(1, seed=5) != split(0, seed=6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Subset([1, 2], [True, False]), "flatnonzero"),
        (lambda: Subset([1, 2], mx.nd.array([0.5])), "integers"),
        (lambda: Subset([1, 2], [0, 2]), "index 2 is out of range"),
        (lambda: Subset(iter([1]), [0]), "dataset must be a Dataset"),
        (lambda: ConcatDataset([]), "at least one"),
        (lambda: ConcatDataset(Subset([[1]], [0])), "a list of datasets"),
        (lambda: random_split(range(5), [2, 2]), "add up to 5"),
        (lambda: random_split(range(5), [0.5, 0.4]), "add up to 1"),
        (lambda: random_split(range(5), [6, -1]), "at least 0"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((ValueError, IndexError), match=message):
        make()


def test_they_are_pickled_by_their_public_names():
    data = pickle.dumps(ConcatDataset(random_split([1, 2, 3], [1, 2], seed=0)))
    names = {value for _, value, _ in pickletools.genops(data) if isinstance(value, str)}
    assert {"datasets.Subset", "datasets.ConcatDataset"} <= names
    assert sorted(pickle.loads(data)) == [1, 2, 3]

import numpy as np
import pytest
from mxnet import gluon

from batchload import DataLoader
from batchload import transforms as T
from tests.helpers import assert_same, epochs, mx_array, random_images

IMAGES, LABELS = random_images(), np.arange(12, dtype=np.int32)


class Batched(gluon.data.Dataset):
    def __init__(self, form):
        self.form, self.calls = form, []

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return IMAGES[index], LABELS[index]

    def __getitems__(self, indices):
        self.calls.append(indices)
        return self.form(IMAGES[indices], LABELS[indices])


FORMS = {
    "tuple": lambda x, y: (x, y),
    "list of fields": lambda x, y: [x, y],
    "list of an array and a list": lambda x, y: [x, list(y)],
    "mxnet": lambda x, y: (mx_array(x), mx_array(y)),
    "list of samples": lambda x, y: list(zip(x, y)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_one_call_for_each_batch(form, batch_size):
    inner = Batched(FORMS[form])
    dataset = inner.shard(2, 1).transform_batch(T.ToTensor())
    loader = DataLoader(dataset, batch_size, True)
    assert_same(epochs(loader), epochs(gluon.data.DataLoader(dataset, batch_size, True)))
    assert len(inner.calls) == len(loader)
    assert {type(index) for call in inner.calls for index in call} == {int}
    assert loader.explain().batched == (form != "list of samples")


def test_a_reused_buffer_does_not_change_earlier_batches():
    buffer = np.empty(4, np.int32)

    def fill(images, labels):
        buffer[:] = labels
        return buffer

    batches = list(DataLoader(Batched(fill), 4))
    assert np.concatenate([batch.asnumpy() for batch in batches]).tolist() == list(range(12))


def test_a_subclass_with_its_own_getitem_is_read_through_that():
    class Shifted(Batched):
        def __getitem__(self, index):
            return index + 100

    assert next(iter(DataLoader(Shifted(None), 2))).asnumpy().tolist() == [100, 101]


def test_wrong_results_are_named():
    with pytest.raises(ValueError, match="__getitems__ returned 3 rows for 4 indices"):
        list(DataLoader(Batched(lambda x, y: (x, y[:3])), 4))
    with pytest.raises(TypeError, match="__getitems__ returned NoneType"):
        list(DataLoader(Batched(lambda x, y: None), 4))


def test_a_bad_sample_is_found_and_skipped():
    def refuse_five(images, labels):
        if 5 in labels:
            raise KeyError("five")
        return labels

    loader = DataLoader(Batched(refuse_five), 4, on_error="skip")
    with pytest.warns(RuntimeWarning, match="skipped sample 5"):
        assert [len(batch) for batch in loader] == [4, 3, 4]
    assert [(bad.index, type(bad.error)) for bad in loader.errors] == [(5, KeyError)]


@pytest.mark.parametrize("batch_size", [1, 5, 8])
def test_a_field_may_be_a_list_with_an_array_for_each_sample(batch_size):
    dataset = Batched(lambda x, y: (list(x), y))
    expected = gluon.data.DataLoader(dataset, batch_size)
    assert_same(epochs(DataLoader(dataset, batch_size)), epochs(expected))


@pytest.mark.parametrize("as_fields", [False, True])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_square_list_is_read_like_the_other_batches(as_fields, width):
    table = np.arange(12.0 * width).reshape(12, width)
    dataset = Batched(lambda _, rows: list(table[rows].T if as_fields else table[rows]))
    for batch in DataLoader(dataset, batch_sampler=[range(width), range(5)]):
        rows = np.stack([field.asnumpy() for field in batch], 1) if as_fields else batch.asnumpy()
        assert_same(rows, table[: len(rows)])


@pytest.mark.parametrize("refuses", [False, True])
def test_a_store_that_takes_each_index_once_gives_its_last_sample(refuses):
    class Store(list):
        def __getitems__(self, indices):
            if refuses and len(set(indices)) < len(indices):
                raise TypeError("indices must increase")
            return [self[index] for index in sorted(set(indices))]

    batches = DataLoader(Store(np.ones((3, 1, 4, 4))), 2)
    assert [batch.shape for batch in batches] == [(2, 1, 4, 4), (1, 1, 4, 4)]

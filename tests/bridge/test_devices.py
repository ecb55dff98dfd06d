import collections

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

import batchload
from batchload.batchify import Dict, List, Pad, Stack, Tuple
from batchload.bridge.arrays import context_of
from tests.helpers import assert_same, image_dataset
from tests.sampling.support import Faulty

BOTH = [mx.cpu(0), mx.cpu(1)]


def rows(slices):
    return [(context_of(part).device_id, part.asnumpy().tolist()) for part in slices]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"pin_memory": True}])
def test_batches_arrive_on_the_context(either_mode, options):
    dataset = image_dataset(7)
    placed = list(batchload.DataLoader(dataset, 3, ctx=mx.cpu(1), **options))
    assert_same(placed, list(gluon.data.DataLoader(dataset, 3)))
    assert {context_of(field) for batch in placed for field in batch} == {mx.cpu(1)}


@pytest.mark.parametrize("contexts", [BOTH, BOTH[::-1], BOTH[1:]])
def test_a_list_of_contexts_splits_as_split_and_load_does(either_mode, contexts):
    dataset = image_dataset(10)
    actual = list(batchload.DataLoader(dataset, 4, ctx=contexts))
    expected = [
        [gluon.utils.split_and_load(field, contexts) for field in batch]
        for batch in gluon.data.DataLoader(dataset, 4)
    ]
    assert_same(actual, expected)
    assert all(list(map(context_of, field)) == contexts for batch in actual for field in batch)


def test_the_first_contexts_take_what_does_not_divide(either_mode):
    loader = batchload.DataLoader(np.arange(4), 3, ctx=BOTH)
    assert list(map(rows, loader)) == [[(0, [0, 1]), (1, [2])], [(0, [3])]]


def test_nested_fields_and_lists_of_samples_are_split_by_sample():
    samples = [{"x": ([n] * n, str(n)), "boxes": mx.nd.ones((n, 1))} for n in (1, 2, 3)]
    join = Dict({"x": Tuple(Pad(ret_length=True), List()), "boxes": List()})
    (batch,) = batchload.DataLoader(samples, 3, batchify_fn=join, ctx=BOTH)
    (tokens, lengths), words = batch["x"]
    assert rows(tokens) == [(0, [[1, 0, 0], [2, 2, 0]]), (1, [[3, 3, 3]])]
    assert rows(lengths) == [(0, [1, 2]), (1, [3])]
    assert words == [["1", "2"], ["3"]]
    assert list(map(rows, batch["boxes"])) == [[(0, [[1]]), (0, [[1]] * 2)], [(1, [[1]] * 3)]]


def test_text_beside_arrays_is_split_too():
    ((numbers, words),) = batchload.DataLoader([(1, "a"), (2, "b")], 2, ctx=BOTH)
    assert (rows(numbers), words) == ([(0, [1]), (1, [2])], [["a"], ["b"]])


def test_whatever_a_batchify_fn_makes_keeps_its_form():
    Made = collections.namedtuple("Made", "numpy sparse count")

    def join(samples):
        return Made(np.int32(samples), Stack("float32")(samples).tostype("csr"), len(samples))

    (batch,) = batchload.DataLoader([[1], [2]], 2, batchify_fn=join, ctx=BOTH)
    assert rows(batch.numpy) == rows(batch.sparse) == [(0, [[1]]), (1, [[2]])]
    assert (batch.numpy[1].dtype, batch.sparse[1].stype, batch.count) == (np.int32, "csr", 2)


def test_the_next_batch_is_copied_before_this_one_is_delivered(monkeypatch):
    copies, copyto = [], mx.nd.NDArray.copyto

    def noting(array, target):
        copies.append(array.asnumpy().tolist())
        return copyto(array, target)

    monkeypatch.setattr(mx.nd.NDArray, "copyto", noting)
    next(iter(batchload.DataLoader(np.arange(8), 2, ctx=mx.cpu(1))))
    assert copies == [[0, 1], [2, 3]]


def test_a_batch_function_still_sees_the_current_parameters():
    scale = [1]
    dataset = batchload.transform_batch(np.ones(3, np.float32), lambda batch: batch * scale[0])
    for batch in batchload.DataLoader(dataset, 1, ctx=mx.cpu(1)):
        assert rows([batch]) == [(1, scale)]
        scale[0] += 1


def test_an_error_comes_at_its_own_batch():
    batches = iter(batchload.DataLoader(Faulty(6, {2}), 2, ctx=mx.cpu(1)))
    assert rows(next(batches)[1:]) == [(1, [0, 1])]
    with pytest.raises(OSError, match="cannot read 2"):
        next(batches)


@pytest.mark.parametrize("ctx", ["gpu", [], [mx.cpu(), 0]])
def test_a_bad_ctx_is_refused(ctx):
    with pytest.raises(TypeError, match="ctx must be a context"):
        batchload.DataLoader([1], 1, ctx=ctx)


@pytest.mark.parametrize("options", [{"pin_memory": True}, {"ctx": mx.cpu(1)}])
def test_a_batch_keeps_its_class_of_dict(options):
    class Fields(dict):
        def __init__(self, *args, **fields):
            super().__init__(*args, **fields)
            self.__dict__ = self

    def first(make):
        def batchify(samples):
            return make(x=mx.nd.array(samples))

        return next(iter(batchload.DataLoader([1, 2], 2, batchify_fn=batchify, **options)))

    batch = first(Fields)
    assert batch.x is batch["x"]
    assert batch.x.context != mx.cpu(0)
    assert_same(first(lambda x: collections.defaultdict(list, x=x)), dict(batch))

    class Named(dict):
        def __init__(self, x=None):
            super().__init__(x=x)

    assert_same(first(Named), dict(batch))

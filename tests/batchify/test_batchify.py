import collections
import pickle
import re

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import gluon

import batchload
from batchload import batchify
from batchload import transforms as T
from batchload.batchify import Dict, List, Pad, Stack, Tuple
from tests.helpers import assert_same, image_dataset, mx_array, run_python

DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64"]
FORMS = {"numpy": np.asarray, "mxnet": mx_array, "list": np.ndarray.tolist}

SENTENCES = [([index + 1] * (index * 3 % 5 + 1), index) for index in range(10)]


def values(shape, dtype):
    return np.random.randint(1, 100, shape).astype(dtype)


@st.composite
def ragged(draw):
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    shapes = [
        [draw(st.integers(1, 5)) if at in axes else size for at, size in enumerate(shape)]
        for _ in range(draw(st.integers(1, 4)))
    ]
    return shapes, [axis - len(shape) * draw(st.booleans()) for axis in axes]


@given(ragged(), st.sampled_from(DTYPES), st.sampled_from(list(FORMS)), st.integers(1, 4))
def test_pad_equals_numpys(either_mode, case, dtype, form, round_to):
    shapes, axes = case
    samples = [values(shape, dtype) for shape in shapes]
    full = np.max(shapes, axis=0)
    full[axes] = np.ceil(full[axes] / round_to) * round_to
    expected = np.stack(
        [np.pad(x, [(0, n) for n in full - x.shape], constant_values=101) for x in samples]
    )
    axis = axes[0] if len(axes) == 1 else axes
    pad = Pad(axis, 101, True, dtype if form == "list" else None, round_to)
    actual = pad([FORMS[form](sample) for sample in samples])
    assert_same(actual, (mx_array(expected), mx_array(np.int32(shapes)[:, axis])))


@given(
    st.lists(st.integers(1, 3), max_size=3),
    st.sampled_from(DTYPES),
    st.sampled_from([None, *DTYPES]),
    st.sampled_from(list(FORMS)),
)
def test_stack_equals_numpys(either_mode, shape, dtype, asked, form):
    form = "numpy" if form == "mxnet" and not shape and either_mode == "legacy" else form
    samples = values((3, *shape), dtype)
    expected = np.array(samples.tolist()) if form == "list" else samples
    actual = Stack(asked)([FORMS[form](samples[row, ...]) for row in range(3)])
    assert_same(actual, mx_array(expected.astype(asked or expected.dtype)))


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([[1, 2], []], np.int_([[1, 2], [0, 0]])),
        ([[1, 2.5], [3]], np.float64([[1, 2.5], [3, 0]])),
        ([[1], [0.5]], np.float64([[1], [0.5]])),
        ([[2**62 + 1], (1, 2)], np.int64([[2**62 + 1, 0], [1, 2]])),
        ([[], [[1, 2]]], np.int_([[[0, 0]], [[1, 2]]])),
        ([[], np.float32([1])], np.float32([[0], [1]])),
        ([np.array([1, 2], ">i4"), np.int32([9, 8, 7])[::-2]], np.int32([[1, 2], [7, 9]])),
        ([range(2), range(1)], np.int_([[0, 1], [0, 0]])),
    ],
)
def test_pad_keeps_every_value(samples, expected):
    actual = Pad()(samples).asnumpy()
    assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())


def test_pad_takes_booleans_and_nan():
    assert Pad()([[True], [False, True]]).asnumpy().tolist() == [[True, False], [False, True]]
    assert np.isnan(Pad(pad_val=np.nan)([[1.0], []]).asnumpy()).tolist() == [[False], [True]]


def test_a_batch_of_empty_samples_is_usable(either_mode):
    batch, lengths = Pad(pad_val=7, ret_length=True, dtype="int32")([[], []])
    assert (batch + 1).asnumpy().tolist() == ([[8], [8]] if either_mode == "legacy" else [[], []])
    assert lengths.asnumpy().tolist() == [0, 0]


def test_queued_operators_are_awaited_and_the_samples_stay_untouched():
    sample = mx.nd.dot(mx.nd.ones((300, 300)), mx.nd.ones((300, 300)))
    for function in (Stack(), Pad()):
        batch = function([sample])
        assert (batch.asnumpy() == 300).all()
        batch[:] = 0
        assert (sample.asnumpy() == 300).all()


def test_members_nest_and_may_be_any_function():
    join = batchify.Group([Dict({"x": Pad(ret_length=True), "name": List()}), sum])
    samples = [({"x": [1], "name": "a", "unused": None}, 2), [{"x": [2, 3], "name": "b"}, 5]]
    fields, total = pickle.loads(pickle.dumps(join))(samples)
    assert (list(fields), fields["name"], total) == (["x", "name"], ["a", "b"], 7)
    assert_same(fields["x"], (mx_array([[1, 0], [2, 3]]), mx_array(np.int32([1, 2]))))


BAD_SAMPLES = [
    (Stack(), [1, 2], [1], "is 1, but the batch is 2; use Pad"),
    (Stack(), 1, "one", "holds str.*batchify.List"),
    (Stack(), 1, None, "holds NoneType"),
    (Stack(), 1, 2**70, "holds int"),
    (Stack(), [[1], [2]], [[1], [2, 3]], "holds a list with parts of different shapes"),
    (Pad(), [1], [1, "a"], "holds str"),
    (Pad(), [1], 1, "has 0 axes, but the batch has 1"),
    (Pad(), [[1, 2]], [[1]], r"is \?×1, but the batch is \?×2"),
    (Tuple(Pad(), Stack()), ([1], 0), ([1],), "has 1 fields, but Tuple has 2"),
    (Tuple(Pad(), Stack()), ([1], 0), 3, "is int, but Tuple needs a tuple"),
    (Tuple(Pad(), Stack()), ([1], 0), ([1], [0]), "in field 1 is 1, but the batch is a scalar"),
    (Dict({"x": Stack()}), {"x": 1}, {"y": 1}, "lacks the key 'x'; it has 'y'"),
    (Dict({"x": Stack()}), {"x": 1}, (1,), "is tuple, but Dict needs a dict"),
]


@pytest.mark.parametrize(("function", "good", "bad", "text"), BAD_SAMPLES)
def test_a_bad_sample_is_named_by_its_row_or_in_a_loader_by_its_index(function, good, bad, text):
    with pytest.raises(ValueError, match=f"^sample 1 of the batch {text}"):
        function([good, bad, good])
    with pytest.raises(ValueError, match=f"^sample 4 {text}"):
        list(batchload.DataLoader([good] * 4 + [bad, good], 3, batchify_fn=function))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: Pad(axis=0.5), "axis must be a whole number"),
        (lambda: Pad(axis=()), "at least one axis"),
        (lambda: Pad(axis=1)([[1]]), "no axis 1 to pad"),
        (lambda: Pad()([1, 2]), "is a scalar, so it has no axis 0"),
        (lambda: Pad(round_to=0), "round_to must be at least 1"),
        (lambda: Pad(pad_val="<pad>"), "pad_val must be a number"),
        (lambda: Pad(pad_val=-1)([np.uint8([1])]), "does not fit dtype uint8"),
        (lambda: Pad(pad_val=-1e9)([np.float16([1])]), "does not fit dtype float16"),
        (lambda: Pad(pad_val=0.5)([[1]]), f"does not fit dtype {np.dtype(int)}"),
        (lambda: Pad(pad_val=np.nan)([[1]]), f"does not fit dtype {np.dtype(int)}"),
        (lambda: Pad()([np.uint16([1])]), "uint16, which MXNet lacks; .* pass dtype="),
        (lambda: Stack()([np.int16(1)]), "int16, which MXNet lacks; .* pass dtype="),
        (lambda: Stack("int16"), "no dtype int16"),
        (lambda: Stack()([]), "at least one sample"),
        (lambda: Tuple(), "got none"),
        (lambda: Tuple(Pad, Stack()), r"write Pad\(\)"),
        (lambda: Tuple(Pad(), None), "function for field 1"),
        (lambda: Dict([Pad()]), "takes a dict"),
    ],
)
def test_bad_arguments_are_explained(call, text):
    with pytest.raises((TypeError, ValueError), match=text):
        call()


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 1, "thread_pool": 1}])
def test_both_loaders_give_the_batches_of_a_direct_call(either_mode, workers):
    join = Tuple(Pad(ret_length=True), Stack())
    expected = [join(SENTENCES[start : start + 4]) for start in (0, 4, 8)]
    with batchload.DataLoader(SENTENCES, 4, batchify_fn=join, **workers) as loader:
        assert_same(list(loader), expected)
        assert re.search("Tuple +batched", str(loader.explain()))
    stock = gluon.data.DataLoader(SENTENCES, 4, batchify_fn=join, **workers)
    for ((tokens, lengths), labels), wanted in zip(list(stock), expected):
        assert_same(((tokens, lengths), labels), wanted)


@pytest.mark.parametrize("first", [Stack(), Stack("float32"), Pad(1, round_to=4), List(), len])
def test_columns_give_what_their_samples_would(either_mode, first):
    dataset, join = image_dataset(5), Tuple(first, Stack())
    expected = join([dataset[index] for index in (3, 0, 1)])
    assert_same(
        *batchload.DataLoader(dataset, batch_sampler=[[3, 0, 1]], batchify_fn=join), expected
    )


def test_transform_batch_applies_after_padding():
    samples = [(np.full((size, 2, 1), 255, np.uint8), [np.ones(size)]) for size in (1, 3)]
    dataset = batchload.transform_batch(samples, T.ToTensor())
    ((images, extras),) = batchload.DataLoader(dataset, 2, batchify_fn=Tuple(Pad(), List()))
    assert images.asnumpy()[:, 0, :, 0].tolist() == [[1, 0, 0], [1, 1, 1]]
    assert extras == [samples[0][1], samples[1][1]]


def test_a_batch_function_gets_the_lengths_and_a_list_stays_one_field():
    samples = [(tokens, np.zeros(index + 1)) for tokens, index in SENTENCES[:2]]
    dataset = batchload.transform_batch(samples, lambda pair, kept: (pair[1], kept))
    join = Tuple(Pad(ret_length=True), List())
    ((lengths, kept),) = batchload.DataLoader(dataset, 2, batchify_fn=join)
    assert (lengths.asnumpy().tolist(), list(map(len, kept))) == ([1, 4], [1, 2])


def test_only_our_own_classes_are_built_in():
    class Doubling(Stack):
        def __call__(self, samples):
            return super().__call__(samples) * 2

    def is_batched(function):
        return batchload.DataLoader(np.ones(1), 1, batchify_fn=function).explain().batched

    assert is_batched(Tuple(Pad(), Dict({"x": List(), "y": Stack()})))
    for other in (Doubling(), Tuple(Pad(), Dict({"x": sum})), sum, Pad):
        assert not is_batched(other)
    ((batch,),) = batchload.DataLoader([(1,), (2,)], 2, batchify_fn=Tuple(Doubling()))
    assert batch.asnumpy().tolist() == [2, 4]


def test_importing_loads_no_mxnet():
    script = """
        import sys
        from batchload import BucketSampler, batchify
        assert batchify.BucketSampler is BucketSampler
        print(len(list(BucketSampler([1, 2, 3], 2))), {"mxnet", "numba"} & set(sys.modules))
    """
    assert run_python(script).stdout.strip() == "2 set()"


Pair = collections.namedtuple("Pair", "tokens label")


@pytest.mark.parametrize("functions", [[Pad(), Stack()], {"label": Stack(), "tokens": Pad()}])
@pytest.mark.parametrize("view", [lambda d: d, lambda d: batchload.transform_batch(d, lambda x: x)])
def test_named_tuples(functions, view):
    samples, join = [Pair([1, 2], 0), Pair([3], 1)], batchify.NamedTuple(Pair, functions)
    (batch,) = batchload.DataLoader(view(samples), 2, batchify_fn=join)
    assert_same(batch, Pair(mx_array([[1, 2], [3, 0]]), mx_array([0, 1])))
    with pytest.raises(ValueError, match="a function for each of tokens, label"):
        batchify.NamedTuple(Pair, {"tokens": Pad()})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Append", {}),
        ("Append", {"expand": False}),
        ("Append", {"batch_axis": 1}),
        ("Pad", {"num_shards": 2, "pad_val": -1}),
        ("Pad", {"num_shards": 2, "axis": (0, 1), "ret_length": True}),
    ],
)
def test_as_gluoncv_does(name, options):
    theirs = pytest.importorskip("gluoncv.data.batchify")
    samples = [np.full((rows, 2), rows, np.float32) for rows in (1, 3, 2, 5)]
    ours, expected = (getattr(module, name)(**options)(samples) for module in (batchify, theirs))
    assert_same(tuple(map(list, ours)) if isinstance(ours, tuple) else list(ours), expected)


def test_shards_may_be_uneven_or_too_many():
    assert [x.shape for x in Pad(num_shards=2)([[1], [1, 2], [3]])] == [(2, 2), (1, 1)]
    assert [x.shape for x in Pad(num_shards=4)([[1]])] == [(1, 1)]
    with pytest.raises(ValueError, match="sample 2 of the batch holds str"):
        Pad(num_shards=2)([[1], [2], "3"])


@pytest.mark.parametrize(("function", "good", "bad", "text"), BAD_SAMPLES)
def test_a_single_bad_sample_can_be_skipped(function, good, bad, text):
    loader = batchload.DataLoader([good, bad, good], 3, batchify_fn=function, on_error="skip")
    with pytest.warns(RuntimeWarning, match=f"skipped sample 1: .*{text}"):
        assert_same(list(loader), [function([good, good])])
    assert [error.index for error in loader.errors] == [1]


def test_a_function_that_fits_few_samples_is_not_skipped_over():
    ragged = [[0] * length for length in range(1, 5)]
    with pytest.raises(ValueError, match="use Pad"):
        list(batchload.DataLoader(ragged, 4, batchify_fn=Stack(), on_error="skip"))


@pytest.mark.parametrize("num_shards", [1, 2])
def test_gluoncvs_third_argument_is_not_taken_for_ret_length(num_shards):
    with pytest.raises(TypeError, match=r"ret_length must be True or False.*num_shards="):
        Pad(0, -1, num_shards)

"""A `__getitem__` that only indexes and computes is a batched read, with Gluon's batches."""

import collections
import pickle
import random
import tracemalloc
import warnings

import mxnet as mx
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from mxnet import gluon, nd
from mxnet.gluon.data import ArrayDataset, SimpleDataset
from mxnet.gluon.data.vision import transforms as stock

from batchload import DataLoader
from batchload import transforms as T
from batchload.capture import checking
from tests.capture.support import OneByOne, generators_untouched, gluon_batches, knowing_intc
from tests.capture.test_generated import HELPER, IMAGE_STEPS, LABEL_STEPS
from tests.helpers import assert_same, epochs, mx_array, python_calls, random_images

COUNT = 12
Pair = collections.namedtuple("Pair", "image label")


class Own(gluon.data.Dataset):
    """Holds the same samples in many ways, and gets an item with the given function."""

    def __init__(self, get, count=COUNT):
        self.get, self.count = get, count
        self.x, self.y = random_images(count + 4), np.arange(count, dtype=np.int32) % 3
        self.mx, self.mx_y = mx_array(self.x), mx_array(self.y.astype("float32"))
        self.labels, self.order = self.y.tolist(), list(range(count))[::-1]
        self.arrays, self.mx_arrays = list(self.x), [mx_array(image) for image in self.x]
        self.pairs = list(zip(self.mx_arrays, self.labels))
        self.records = [{"image": x, "label": y} for x, y in zip(self.x, self.labels)]
        self.names = [("cat", "dog", "eel")[label] for label in self.labels]
        self.inner = ArrayDataset(self.mx[:count], self.y)
        self.table, self.codes = np.array([7.5, 8, 9]), {"cat": 4, "dog": 5, "eel": 6}
        self.__scale, self.transform = 2, None

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.get(self, index)

    def scaled(self, image):
        return image.astype("float32") * self.__scale


def own(get, **attributes):
    dataset = Own(get)
    vars(dataset).update(attributes)
    return dataset


def checked(self, i):
    if i < 0 or i >= len(self):
        raise IndexError(i)
    return self.x[i]


def unpacked(self, i):
    image, label = self.data[i]
    return image.astype("float32") / 255, label - 1


def transformed(self, i):
    image = self.mx_arrays[i]
    if self.transform:
        image = self.transform(image)
    return image, self.labels[i]


class Subclass(ArrayDataset):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image[::-1], label + super().__len__(), index


def plain(get, **attributes):
    return lambda: own(get, **attributes)


def tensors():
    return stock.Compose([stock.Resize(4), stock.ToTensor(), stock.Normalize(0.5, 0.25)])


STYLES = {
    "two arrays": plain(lambda s, i: (s.x[i], s.y[i])),
    "MXNet's arrays": plain(lambda s, i: (s.mx[i], s.mx_y[i])),
    "one field": plain(lambda s, i: s.mx[i]),
    "the index": plain(lambda s, i: (i, i * 2 + 1)),
    "slices": plain(
        lambda s, i: (s.x[i, :, 0], s.x[i, 1:, ..., ::-1], s.mx[i, 2], s.x[i, 0, 0, 1])
    ),
    "a later axis": plain(lambda s, i: s.last[:, :, i], last=random_images(2, 3, COUNT)),
    "windows": plain(lambda s, i: (s.x[i : i + 3], s.x[i + 3], s.mx[i + 1 : i + 3, 0])),
    "chunks": plain(lambda s, i: s.flat[2 * i : 2 * (i + 1)], flat=np.arange(2.0 * COUNT)),
    "index arithmetic": plain(lambda s, i: (s.x[i // 2], s.labels[i % 5], s.x[-1 - i])),
    "through indices": plain(lambda s, i: (s.x[s.order[i]], s.y[i])),
    "through an array": plain(lambda s, i: s.mx[int(s.y[i])]),
    "tables": plain(lambda s, i: (s.table[s.y[i]], s.codes[s.names[i]], np.eye(3)[s.labels[i]])),
    "a table for a mask": plain(lambda s, i: s.wide[s.x[i]], wide=np.arange(256) % 7),
    "lists of arrays": plain(lambda s, i: (s.arrays[i], s.mx_arrays[i], s.mx_arrays[i][1:])),
    "a tuple": plain(lambda s, i: s.held[i], held=tuple(range(COUNT))),
    "a dict": plain(lambda s, i: s.held[i], held={i: float(i) for i in range(COUNT)}),
    "whole pairs": plain(lambda s, i: s.pairs[i]),
    "unpacked tuples": lambda: own(unpacked, data=Own(None).pairs),
    "unpacked lists": lambda: own(unpacked, data=list(map(list, Own(None).pairs))),
    "records": plain(lambda s, i: (s.records[i]["image"] / 2, s.records[i].get("label"))),
    "into NumPy": plain(lambda s, i: (s.mx[i].asnumpy() / 2, s.y[i].item())),
    "lists of numbers": plain(
        lambda s, i: (np.array(s.ids[i], dtype="int32")[:2], np.array(s.ids[i][0])),
        ids=[[i, 2, 3] for i in range(COUNT)],
    ),
    "searches": plain(
        lambda s, i: (s.kinds.index(s.names[i]), s.few.get(s.names[i], -1)),
        kinds=["eel", "dog", "cat"],
        few={"dog": 1},
    ),
    "thresholds": plain(lambda s, i: ((s.x[i] > 127).astype("float32"), int(s.y[i] == 1))),
    "nested": plain(lambda s, i: ((s.x[i], s.mx[i]), (s.y[i], 1))),
    "a method": plain(lambda s, i: s.scaled(s.mx[i])),
    "a range check": plain(checked),
    "a stock dataset": plain(lambda s, i: s.inner[s.order[i]]),
    "a stock pipeline": lambda: own(
        lambda s, i: s.inner.__getitem__(i), inner=Own(None).inner.transform_first(tensors())
    ),
    "another of its kind": lambda: own(unpacked, data=own(lambda s, i: s.pairs[i]).shard(1, 0)),
    "a subclass": lambda: Subclass(random_images(), np.arange(COUNT)),
    "no transform": plain(transformed),
    "a Compose": lambda: own(transformed, transform=tensors()),
    "a function": plain(transformed, transform=lambda x: x.astype("float32") / 255),
    "reordered": lambda: own(transformed).shard(2, 1).transform_first(tensors()),
}


@pytest.mark.parametrize("style", STYLES)
def test_styles(either_mode, style):
    dataset = STYLES[style]()
    for workers, order in enumerate([range(len(dataset)), np.arange(len(dataset))[::-1]]):
        loader = DataLoader(dataset, 5, sampler=order, num_workers=workers, vectorize="require")
        expected = gluon_batches(SimpleDataset([dataset[index] for index in order]))
        assert_same(list(loader), expected, 1e-6)
        assert loader.explain().batched


def test_two_classes_of_one_integer_dtype():
    for code in "ilq":  # two of them have one size, on any system
        dataset = own(lambda s, i: s.y[i] + 1, y=np.arange(COUNT, dtype=code))
        (labels,) = DataLoader(dataset, COUNT, vectorize="require")
        assert labels.asnumpy().tolist() == list(range(1, COUNT + 1))


def test_conversions_to_ndarray():
    dataset = own(
        lambda s, i: (
            nd.array(s.x[i]),
            nd.array([s.y[i]]),
            np.array([s.labels[i]]),
            s.mx_y[i].asscalar(),
        )
    )
    assert_same(list(DataLoader(dataset, 5, vectorize="require")), gluon_batches(dataset))


def test_dict_samples():
    for get in (
        lambda s, i: s.records[i],
        lambda s, i: {"image": s.x[i] * 1, "label": s.labels[i]},
    ):
        (batch,) = DataLoader(own(get), COUNT, vectorize="require")
        images, labels = gluon_batches(own(lambda s, i: (s.x[i], s.labels[i])), COUNT)[0]
        assert_same(batch, {"image": images, "label": labels})


def test_a_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", random_images())
    dataset = own(lambda s, i: s.x[i] / len(s.x), x=np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert_same(list(DataLoader(dataset, 5, vectorize="require")), gluon_batches(dataset))


def drawing(self, i):
    return self.x[i] + random.randrange(9)


def counting(self, i):
    self.labels[0] += 1
    return self.labels[0] + i


def in_place(self, i):
    image = self.x[i]
    image += 1
    return image


def editing(self, i):
    record = self.records[i]
    record["label"] += 1
    return record["label"]


def catching(self, i):
    try:
        return self.table[i]
    except IndexError:
        return -1.0


def retrying(self, i):
    while True:
        try:
            return self.x[i] + random.randrange(9)
        except:  # noqa: E722
            continue


@pytest.mark.parametrize(
    "get",
    [
        drawing,
        counting,
        in_place,
        editing,
        catching,
        retrying,
        lambda s, i: s.x[i] if i < 6 else s.x[0] * 0,
        lambda s, i: s.x[i] if s.y[i] else s.x[i] * 0,
        lambda s, i: s.x[i, :, [0, 1]],
        lambda s, i: s.x[i % 2 == 0],
        lambda s, i: s.counts[i],
        lambda s, i: s.tuples[i].image,
    ],
)
def test_other_code_runs_as_written(get):
    def batches(cls):
        random.seed(0)
        tuples = [Pair(image, 0) for image in random_images()]
        loader = cls(own(get, counts=collections.defaultdict(int), tuples=tuples), 1)
        return loader, epochs(loader, 2)

    loader, actual = batches(DataLoader)
    assert_same(actual, batches(gluon.data.DataLoader)[1])
    assert not loader.explain().batched


def test_explain_names_the_line_that_needs_a_call():
    text = str(DataLoader(own(drawing), 4).explain())
    assert "draws random numbers in random.randrange" in text


def test_tracing_draws_nothing():
    with generators_untouched():
        DataLoader(own(drawing), 4), DataLoader(own(transformed, transform=tensors()), 4)


@pytest.mark.parametrize(
    "attach",
    [
        lambda d: d.transform_first(stock.RandomFlipLeftRight()),
        lambda d: d.transform_batch(T.RandomCrop(4)),
        lambda d: d.transform_first(lambda x: x + np.random.randint(9)),
    ],
)
@pytest.mark.parametrize("inside", [None, stock.RandomFlipLeftRight()])
def test_seeded_draws_are_those_of_a_dataset_that_is_called(attach, inside):
    dataset = own(transformed, transform=inside)
    ways = SimpleDataset(dataset), OneByOne(dataset)
    traced, called = (DataLoader(attach(way), 5, seed=3) for way in ways)
    assert_same(list(traced), list(called))


def test_an_array_that_is_replaced_for_each_epoch_stays_batched():
    dataset = own(lambda s, i: s.x[i])
    loader = DataLoader(dataset, 5, vectorize="require")
    for _ in range(3):
        dataset.x = dataset.x[::-1] + 1
        assert_same(list(loader), gluon_batches(dataset))


@pytest.mark.parametrize("indices", [[-1, 3], [slice(0, 2)], [[1, 2]], [True], [np.int8(2), 1]])
def test_any_index_means_what_the_code_makes_of_it(indices):
    dataset = own(lambda s, i: (s.x[i], s.y[i]))
    with knowing_intc():
        expected = list(gluon.data.DataLoader(dataset, batch_sampler=[indices]))
    assert_same(list(DataLoader(dataset, batch_sampler=[indices])), expected)


def test_the_class_of_the_index_is_the_samplers():
    dataset = own(lambda s, i: s.x[i] if isinstance(i, int) else s.mx[i] + 1)
    for batches in ([[1, 2]], [np.arange(2)]):
        loaders = (
            cls(dataset, batch_sampler=batches) for cls in (DataLoader, gluon.data.DataLoader)
        )
        assert_same(*map(list, loaders))


def test_a_range_check_gives_the_bool_of_the_indexs_library():
    dataset = own(lambda s, i: (i >= 0) + (i < COUNT))
    batches = [[1, 2], np.arange(2), [3]]
    loaders = (cls(dataset, batch_sampler=batches) for cls in (DataLoader, gluon.data.DataLoader))
    assert_same(*map(list, loaders))


def test_a_bad_sample_is_named_or_skipped():
    dataset = own(lambda s, i: s.codes[s.names[i]])
    dataset.names[6] = "fox"
    with pytest.raises(KeyError, match="fox") as raised:
        list(DataLoader(dataset, 4))
    assert "in Own.__getitem__, on sample 6" in str(raised.value.__cause__)
    with pytest.warns(RuntimeWarning, match="skipped sample 6"):
        assert list(map(len, DataLoader(dataset, 4, on_error="skip"))) == [4, 3, 4]


def test_the_data_is_neither_copied_nor_compared():
    dataset = own(lambda s, i: s.x[i] / len(s.x) + s.x.shape[1], x=np.ones((2000, 1000)))
    list(DataLoader(dataset, 4))
    tracemalloc.start()
    list(DataLoader(dataset, 4, vectorize="require"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < dataset.x.nbytes / 10


def test_a_view_of_all_the_data_is_not_watched():
    dataset = own(lambda s, i: s.x[:, 0][i], x=np.arange(10.0**6).reshape(1000, 1000))
    loader = DataLoader(dataset, 5)
    assert_same(list(loader), gluon_batches(dataset))
    assert "self.x, which is too large to watch" in str(loader.explain())


@pytest.mark.parametrize("style", ["two arrays", "whole pairs", "a Compose", "tables", "windows"])
def test_no_python_runs_for_each_sample(style):
    def calls(size):
        batches = iter(DataLoader(STYLES[style](), batch_sampler=[list(range(size))] * 4))
        next(batches), next(batches)
        return python_calls(lambda: next(batches))

    assert calls(12) == calls(4)


def test_a_list_of_arrays_keeps_its_gradients():
    dataset = own(lambda s, i: s.held[i], held=[nd.ones(2) for _ in range(COUNT)])
    dataset.held[0].attach_grad()
    loader = DataLoader(dataset, 4)
    with mx.autograd.record():
        loss = 3 * next(iter(loader))
    loss.backward()
    assert dataset.held[0].grad.asnumpy().tolist() == [3, 3]


def test_an_operators_error_in_a_list_of_arrays_is_raised():
    dataset = own(lambda s, i: s.held[i], held=[nd.ones(2) for _ in range(COUNT)])
    batches = iter(DataLoader(dataset, 4))
    next(batches)
    dataset.held[5] = nd.take(nd.ones(2), nd.array([0, 9]), mode="raise")
    with pytest.raises((mx.MXNetError, IndexError), match="out of"):
        next(batches)


def first_fields(samples):
    return nd.array([sample[0] for sample in samples])


def label_and_index(self, i):
    return self.labels[i], i


def test_with_workers_for_a_batchify_fn():
    dataset = own(label_and_index)
    with DataLoader(dataset, 5, batchify_fn=first_fields, num_workers=1) as loader:
        expected = list(gluon.data.DataLoader(dataset, 5, batchify_fn=first_fields))
        assert_same(list(loader), expected)
        assert_same(list(pickle.loads(pickle.dumps(loader))), expected)


KEYS = st.sampled_from(
    ["i", "-i", "i % 3", "int(i) // 2", "s.order[i]", "s.labels[i]", "s.y[i] + 1", "11 - i"]
)
NUMPY_READS = ["s.x[{}]", "s.arrays[{}]", "s.records[{}]['image']", "s.x[{}, 1:, ::2]"]
MXNET_READS = ["s.mx[{}]", "s.mx_arrays[{}]", "s.pairs[{}][0]", "s.inner[{}][0]", "s.mx[{}, :, 1]"]
LABEL_READS = st.sampled_from(
    ["s.y[{}]", "s.labels[{}]", "s.table[s.y[{}]]", "s.inner[{}][1]", "{}"]
)
RESULTS = st.sampled_from(["x, y", "(y, x), x", "x", "x, (y, 2), i"])


@given(
    read=st.sampled_from(NUMPY_READS + MXNET_READS),
    label=LABEL_READS,
    keys=st.tuples(KEYS, KEYS),
    lines=st.lists(IMAGE_STEPS | LABEL_STEPS, max_size=4),
    result=RESULTS,
    shuffle=st.booleans(),
)
def test_generated(either_mode, monkeypatch, read, label, keys, lines, result, shuffle):
    monkeypatch.setattr(checking, "find_mismatch", lambda *args: "")
    library = np if read in NUMPY_READS else mx.np if either_mode == "np" else nd
    head = [
        f"{HELPER}\ndef get(s, i):",
        f"x = {read.format(keys[0])}",
        f"y = {label.format(keys[1])}",
    ]
    namespace = {"np": np, "F": library}
    exec("\n    ".join([*head, *lines, f"return {result}"]), namespace)
    dataset = own(namespace["get"])
    order = np.random.RandomState(0).permutation(COUNT) if shuffle else range(COUNT)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = gluon_batches(SimpleDataset([dataset[index] for index in order]))
            mx.nd.waitall()
        except (TypeError, ValueError, mx.MXNetError):
            assume(False)
        assert_same(list(DataLoader(dataset, 5, sampler=order, vectorize="require")), expected)

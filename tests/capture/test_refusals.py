"""The gallery of functions that must not be batched."""

import collections
import itertools
import logging
import random
import time

import mxnet as mx
import numpy as np
import PIL.Image
import pytest
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T
from tests.capture.support import (
    OneByOne,
    assert_like_gluon,
    generators_untouched,
    gluon_batches,
    numpy_dataset,
    runs,
)
from tests.helpers import assert_same, image_dataset, random_images, run_python

FLIP, OUR_FLIP, NO_JITTER = G.RandomFlipLeftRight(), T.RandomFlipLeftRight(), G.RandomColorJitter()
OWN_GENERATOR = np.random.RandomState()
calls = 0


def swallows_everything(x):
    try:
        return x + random.randint(0, 9)
    except:  # noqa: E722
        return x


def imports_its_generator(x):
    from random import randint

    return x + randint(0, 9)


DRAWING = {
    "random": lambda x: x + random.randint(0, 9),
    "np.random": lambda x: x + int(np.random.randint(9)),
    "nd.random": lambda x: x.astype("float32") + nd.random.uniform(),
    "own generator": lambda x: x + int(OWN_GENERATOR.randint(9)),
    "default argument": lambda x, draw=random.random: x if draw() < 0.5 else x + 1,
    "stock transform": lambda x: FLIP(x),
    "our transform": lambda x: OUR_FLIP(x),
    "random crop": lambda x: mx.image.random_crop(x, (4, 4))[0],
    "random interpolation": lambda x: mx.image.resize_short(x, 12, interp=10),
    "bare except": swallows_everything,
    "import": imports_its_generator,
}


def seeded(load):
    for generator in (random, np.random, mx.random, OWN_GENERATOR):
        generator.seed(5)
    return load()


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, OneByOne], ids=["arrays", "getitem"])
@pytest.mark.parametrize("function", DRAWING.values(), ids=DRAWING)
def test_a_function_that_draws(function, wrap):
    dataset = wrap(image_dataset()).transform_first(function)
    position = OWN_GENERATOR.get_state()[2]
    with generators_untouched():
        loader = DataLoader(dataset, 5)
        assert runs(loader)[-1] == "per sample"
    assert OWN_GENERATOR.get_state()[2] == position
    assert_same(seeded(lambda: list(loader)), seeded(lambda: gluon_batches(dataset)))


@pytest.mark.parametrize("block", [FLIP, NO_JITTER, G.RandomResizedCrop(4), OUR_FLIP])
def test_planning_a_random_transform_moves_no_generator(block):
    with generators_untouched():
        assert DataLoader(image_dataset().transform_first(block), 5).explain().batched


class Counter:
    def __init__(self):
        self.seen = []
        self.count = 0
        self.array = np.zeros(1)
        self.table = {}
        self.ticks = itertools.count()
        self.missing = collections.defaultdict(int)

    def total(self):
        ticks = int(repr(self.ticks)[len("count(") : -1])
        sizes = len(self.seen) + len(self.table) + len(self.missing)
        return self.count + self.array[0] + ticks + sizes + calls

    @property
    def counted(self):
        self.count += 1
        return 0

    def assigns_attribute(self, x):
        self.count += 1
        return x

    def assigns_global(self, x):
        global calls
        calls += 1
        return x

    def appends(self, x):
        self.seen.append(1)
        return x

    def extends(self, x):
        seen = self.seen
        seen += [1]
        return x

    def sets_item(self, x):
        self.table[len(self.table)] = 1
        return x

    def adds_to_array(self, x):
        array = self.array
        array += 1
        return x

    def writes_to_out(self, x):
        np.add(self.array, 1, out=self.array)
        return x

    def writes_to_positional_out(self, x):
        np.add(self.array, 1, self.array)
        return x

    def writes_through_view(self, x):
        view = np.asarray(self.array).reshape(1, 1)
        view += 1
        return x

    def advances_iterator(self, x):
        next(self.ticks)
        return x

    def reads_property(self, x):
        return x + self.counted

    def reads_defaultdict(self, x):
        return x + self.missing[len(self.missing)]

    def counts_in_finally(self, x):
        try:
            return x.asnumpy()
        finally:
            self.count += 1


EFFECTS = [name for name in vars(Counter) if name[0] != "_" and name not in ("total", "counted")]


@pytest.mark.parametrize("name", EFFECTS)
def test_a_side_effect_happens_once_for_each_sample(name):
    counter = Counter()
    before = counter.total()
    loader = DataLoader(image_dataset().transform_first(getattr(counter, name)), 5)
    assert not loader.explain().batched
    assert counter.total() == before
    list(loader)
    assert counter.total() == before + 12


def test_a_nonlocal_a_print_a_log_and_a_file(capsys, caplog, tmp_path):
    count, path = 0, tmp_path / "log"

    def counts(x):
        nonlocal count
        count += 1
        return x

    for effect in (
        counts,
        lambda x: print("seen") or x,
        lambda x: logging.getLogger("gallery").warning("seen") or x,
        lambda x: path.write_text("seen") and x,
        lambda x: np.float32(1).tofile(path) or x,
    ):
        assert not DataLoader(image_dataset().transform_first(effect), 5).explain().batched
    assert (count, capsys.readouterr().out, caplog.text, path.exists()) == (0, "", "", False)


def stale_view(x, y):
    x = x.astype("float32")
    view = x.reshape((-1,))
    x += 1
    return view, y


def writes_a_corner(x, y):
    x = x.copy()
    x[0, 0] = 0
    return x, y


class Doubling(G.ToTensor):
    def hybrid_forward(self, F, x):
        return super().hybrid_forward(F, x) * 2


READING = {
    "asnumpy": lambda x, y: (x.asnumpy()[::-1], y),
    "asscalar": lambda x, y: (x / x.max().asscalar(), y),
    "branch on pixels": lambda x, y: (x if x[0, 0, 0] > 128 else x + 1, y),
    "branch on the label": lambda x, y: (x if y % 2 else x + 1, y),
    "label in a tuple": lambda x, y: (x, y in (1, 2)),
    "label as an index": lambda x, y: (x, [5, 6, 7][y % 3]),
    "label as a row": lambda x, y: (x[int(y) % 3], y),
    "label times image": lambda x, y: (x * int(y), y),
    "own mean": lambda x, y: (x.astype("float32") - x.astype("float32").mean(), y),
    "type": lambda x, y: (x + (type(x) is nd.NDArray), y),
    "clock": lambda x, y: (x + (time.time() > 0), y),
    "PIL": lambda x, y: (np.asarray(PIL.Image.fromarray(x.asnumpy()).rotate(180)), y),
    "stale view": stale_view,
    "write": writes_a_corner,
    "subclass": lambda x, y, block=Doubling(): (block(x), y),  # noqa: B008
}


@pytest.mark.parametrize("function", READING.values(), ids=READING)
def test_a_function_that_cannot_be_followed(function):
    assert_like_gluon(image_dataset(6).transform(function), is_batched=False)


def test_numpy_is_not_left_to_convert_an_mxnet_array_value_by_value(either_mode):
    loader = DataLoader(image_dataset().transform_first(np.array), 5)
    assert "gives an MXNet array to a NumPy function" in str(loader.explain())


def test_the_order_in_memory_is_not_guessed():
    dataset = numpy_dataset().transform_first(lambda x: x.T.ravel("K"))
    assert_like_gluon(dataset, is_batched=False)


def test_a_python_number_that_becomes_an_mxnet_array(np_mode, monkeypatch):
    monkeypatch.setattr("batchload.capture.checking.find_mismatch", lambda *args: "")
    dataset = gluon.data.SimpleDataset([1, 2, 3]).transform(lambda y: mx.np.array(y))
    assert_like_gluon(dataset, is_batched=False)


def test_a_label_that_is_none_in_one_batch():
    labels = [*range(7), None, *range(4)]
    dataset = gluon.data.ArrayDataset(random_images(), labels)
    assert_like_gluon(dataset.transform(lambda x, y: (x, 0 if y is None else 1)))


def test_a_sample_that_is_a_sentinel():
    blank = np.float64(0)
    dataset = gluon.data.SimpleDataset([np.float64(0), np.float64(1), blank, np.float64(0)])
    assert_like_gluon(dataset.transform(lambda x: x + 5 if x is blank else x), is_batched=False)


def test_a_function_that_changes_the_datasets_sample_in_place():
    def brighten(x):
        x += 1
        return x

    assert not DataLoader(image_dataset().transform_first(brighten), 5).explain().batched


def test_labels_that_overflow_or_fail_as_python_numbers_do():
    huge = gluon.data.SimpleDataset([1, 2, 4, 3, 1]).transform(lambda y: y * 2**62 / 2**61)
    assert_like_gluon(huge, is_batched=None)
    inverse = gluon.data.SimpleDataset([1, 2, 4, 3, 5, 0, 2]).transform(lambda y: 1 / y)
    with pytest.raises(ZeroDivisionError, match="sample 5"):
        list(DataLoader(inverse, 7))


def test_a_trial_sample_never_kills_the_process():
    run_python(
        """
        import batchload, numpy as np
        from mxnet import gluon, nd

        class Floats(gluon.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, index): return nd.ones((2, 2))

        for divide in (lambda x: x / 256, lambda x: x / 0.5):
            (batch,) = batchload.DataLoader(Floats().transform(divide), 4)
            assert batch.asnumpy().tolist() == divide(np.ones((4, 2, 2))).tolist()
        twos, nine = nd.full((4, 2), 2, dtype="uint8"), nd.full((1,), 9, dtype="uint8")
        dataset = gluon.data.SimpleDataset(twos).transform(lambda x: nine / x)
        (batch,) = batchload.DataLoader(dataset, 4)
        assert (batch.asnumpy() == 4).all()
        """
    )

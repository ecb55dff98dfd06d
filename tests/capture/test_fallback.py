"""What stays per sample, what stays batched around it, and how `explain()` says so."""

import inspect
import types

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T
from batchload.fusion import rules
from tests.capture.support import OneByOne, assert_like_gluon, ragged_dataset, runs
from tests.helpers import assert_same, image_dataset, random_images

FUSED, TRACED, PER_SAMPLE = "fused kernel", "traced, batched", "per sample"
scale = 1


def rolled(x):
    x = x + 1
    values = x.asnumpy()
    return nd.array(np.roll(values, 1, 0), dtype=x.dtype)


def counting(x):
    global scale
    scale += 1
    return x


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(at for at, line in enumerate(lines) if text in line)}"


@pytest.mark.parametrize("num_workers", [0, 1])
def test_recognised_steps_around_opaque_code_stay_batched(num_workers):
    compose = T.Compose([G.Resize(4), lambda x: x + 1, rolled, lambda x: x * 2, G.ToTensor()])
    dataset = image_dataset().transform_first(compose)
    with assert_like_gluon(dataset, is_batched=False, num_workers=num_workers) as loader:
        assert runs(loader) == [FUSED, PER_SAMPLE, PER_SAMPLE, PER_SAMPLE, FUSED]


def test_explain_gives_reason_file_line_and_advice():
    text = str(DataLoader(image_dataset().transform_first(rolled), 5).explain())
    reason = "reads a value (asnumpy())"
    assert f"{line_of(rolled, 'asnumpy')}: {reason}" in text
    text = str(DataLoader(image_dataset().transform_first(lambda x: counting(x)), 5).explain())
    assert (
        f"{line_of(counting, '+=')}: has a side effect: it assigns the global scale; take" in text
    )


def test_vectorize_false_runs_the_code_as_written():
    dataset = image_dataset().transform_first(G.Compose([G.ToTensor(), G.Normalize(0.5, 2)]))
    loader = assert_like_gluon(dataset, is_batched=False, vectorize=False)
    assert runs(loader) == [PER_SAMPLE]
    assert "vectorize=False" in str(loader.explain())


def test_require_raises_at_once_or_when_a_batch_needs_the_code():
    with pytest.raises(ValueError, match=r"require.*rolled.*asnumpy"):
        DataLoader(image_dataset().transform_first(rolled), 5, vectorize="require")
    options = types.SimpleNamespace(rolls=False)
    dataset = image_dataset().transform_first(lambda x: rolled(x) if options.rolls else x)
    batches = iter(DataLoader(dataset, 5, vectorize="require"))
    next(batches)
    options.rolls = True
    with pytest.raises(ValueError, match=r"require.*asnumpy"):
        next(batches)


class Reusing(gluon.data.Dataset):
    def __init__(self, pack):
        self.images, self.pack = random_images(), pack
        self.buffer = np.empty_like(self.images[0])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        self.buffer[...] = self.images[index]
        return self.pack(self.buffer, index)


def test_a_dataset_that_reuses_its_buffer():
    tuples = Reusing(lambda *fields: fields).transform_first(lambda x: x / 2)
    dicts = Reusing(lambda x, y: {"x": x}).transform(lambda sample: sample["x"] / 2)
    for dataset in (tuples, dicts):
        assert_like_gluon(dataset, is_batched=False)
    recognised = Reusing(lambda *fields: fields).transform_first(T.Cast())
    assert runs(assert_like_gluon(recognised)) == [FUSED]


def test_a_function_that_turns_out_to_reuse_its_buffer():
    buffer = np.empty((8, 6, 3), np.uint8)

    def into_buffer(x):
        if x.shape[0] == 8:  # which no made-up sample has
            buffer[...] = x
            return buffer
        return x

    dataset = OneByOne(random_images())
    dataset = gluon.data.SimpleDataset(dataset).transform(into_buffer).transform(T.Cast())
    assert runs(assert_like_gluon(dataset, is_batched=False))[-2:] == [PER_SAMPLE, FUSED]


class Telling(OneByOne):
    """Leaves a value for the transforms of the sample that it has just read."""

    def __init__(self, inner, tell):
        super().__init__(inner)
        self.tell = tell

    def __getitem__(self, index):
        self.tell(index)
        return self.inner[index]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_value_that_the_dataset_leaves_for_a_transform(num_workers):
    options, table, array = types.SimpleNamespace(shift=0), {"shift": 0}, nd.zeros(1, dtype="uint8")

    def to_global(index):
        global scale
        scale = index

    def to_attribute(index):
        options.shift = index

    def to_table(index):
        table["shift"] = index

    def to_array(index):
        array[:] = index

    pairs = [
        (to_global, lambda x: x + scale),
        (to_attribute, lambda x: x + options.shift),
        (to_table, lambda x: x + table["shift"]),
        (to_array, lambda x: x + array),
        (to_global, lambda x: rolled(x) + scale),
    ]
    for tell, function in pairs[: 1 if num_workers else None]:
        dataset = Telling(image_dataset(), tell).transform_first(G.Resize(4))
        dataset = dataset.transform_first(function)
        with assert_like_gluon(dataset, is_batched=False, num_workers=num_workers) as loader:
            reason = "asnumpy" if "rolled" in function.__code__.co_names else "in turn with"
            assert reason in str(loader.explain())


def test_a_constant_that_two_functions_share_is_no_such_value():
    mean = nd.ones(3)

    def centred(x):
        x = x.astype("float32")
        x -= mean
        return x

    assert_like_gluon(image_dataset().transform_first(centred).transform_first(lambda x: x + mean))


def test_a_sample_that_a_kernel_cannot_take_gets_the_code_itself():
    # MXNet cuts a window off at the edge, where our crop would raise.
    dataset = ragged_dataset([(9, 9), (8, 9), (9, 8), (9, 9), (9, 9), (3, 9), (9, 9)])
    dataset = dataset.transform_first(lambda x: mx.image.fixed_crop(x, 0, 0, 6, 6, (4, 4), 1))
    assert_like_gluon(dataset, is_batched=None, batch_size=7)


def test_such_a_sample_can_be_skipped():
    dataset = ragged_dataset([(9, 9), (8, 9), (9, 8), (9, 9), (9, 9), (3, 9), (9, 9)])
    loader = DataLoader(dataset.transform_first(G.CropResize(0, 0, 6, 6)), 7, on_error="skip")
    with pytest.warns(RuntimeWarning, match="sample 5"):
        ((_, labels),) = loader
    assert labels.asnumpy().tolist() == [0, 1, 2, 3, 4, 6]
    assert [error.index for error in loader.errors] == [5]


def test_the_last_safeguard_blames_the_right_step(monkeypatch):
    on_table = rules._on_table
    monkeypatch.setattr(rules, "_on_table", lambda operation: lambda x: on_table(operation)(x) + 1)
    dataset = image_dataset().transform_first(G.Resize(4)).transform_first(lambda x: x * 2)
    loader = assert_like_gluon(dataset, is_batched=False)
    assert runs(loader) == [FUSED, PER_SAMPLE]
    assert "gave other values" in str(loader.explain())


def test_an_error_is_the_functions_own():
    dataset = image_dataset().transform_first(lambda x: x.no_such_method())
    with pytest.raises(AttributeError, match="no_such_method"):
        list(DataLoader(dataset, 5))


def test_a_trial_leaves_no_error_in_mxnets_engine():
    dataset = image_dataset().transform_batch(lambda x: x)
    dataset = dataset.transform_first(lambda x: nd.sqrt(x) + nd.ones(3))
    assert runs(DataLoader(dataset, 5))[-1] == TRACED  # its samples may yet allow it
    nd.waitall()


def test_a_call_that_only_keeps_its_order_leaves_the_seeds_alone():
    factor = [1]

    def noise(first):
        dataset = gluon.data.SimpleDataset(np.zeros((4, 2), np.float32)).transform(first)
        noisy = dataset.transform(lambda x: x + np.random.rand(2))
        return list(DataLoader(noisy, 4, seed=1))

    assert_same(noise(lambda x: x * factor[0]), noise(lambda x: x * 1))

"""Under spawn, code whose image work is all deferred starts no process."""

import os
import random
import threading
import time

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.data.vision import transforms
from PIL import Image

from batchload.capture.survey import leaves_images_to_mxnet
from tests.helpers import assert_same, image_dataset

IN_CALLER = "per-sample Python in the calling thread"


def jitter(image):
    image = mx.image.imresize(image, 6, 6).astype("float32")
    return image * random.random() + np.random.rand()


@pytest.mark.parametrize("before", [[], [transforms.RandomFlipLeftRight()]])
def test_it_starts_no_process_and_gives_the_same_batches(load, offspring, before):
    dataset = image_dataset(40)
    for function in (*before, jitter, transforms.Cast("float16")):
        dataset = dataset.transform_first(function)
    loader = load(dataset, "spawn", num_workers=8, shuffle=True)
    inline = load(dataset, num_workers=0, shuffle=True)
    for _ in range(2):
        assert_same(list(loader), list(inline))
    assert not offspring.all()
    assert IN_CALLER in str(loader.explain())


def test_processes_can_be_asked_for(load, offspring):
    dataset = image_dataset().transform_first(jitter)
    loader = load(dataset, "spawn", num_workers=1, backend="processes")
    assert_same(list(loader), list(load(dataset, "spawn")))
    assert len(offspring.all()) == 1


def test_an_error_comes_with_its_own_batch(load):
    def fails(image, label):
        if label == 9:
            raise KeyError("nine")
        return jitter(image), label

    dataset = image_dataset(16).transform(fails)
    batches = iter(loader := load(dataset, "spawn"))
    assert IN_CALLER in str(loader.explain())
    assert [next(batches)[1][0].asscalar() for _ in range(2)] == [0, 4]
    with pytest.raises(KeyError, match="nine"):
        next(batches)
    with pytest.warns(RuntimeWarning, match="skipped sample 9"):
        labels = [y.asnumpy() for _, y in load(dataset, "spawn", on_error="skip")]
    assert np.concatenate(labels).tolist() == [*range(9), *range(10, 16)]


def test_the_code_may_fill_one_array_for_every_batch(load):
    buffer = np.zeros(1)

    def fills(image, label):
        buffer[0] = label
        return jitter(image), buffer

    loader = load(image_dataset(40).transform(fills), "spawn", batch_size=1)
    assert IN_CALLER in str(loader.explain())
    assert [y.asnumpy().item() for _, y in loader] == list(range(40))


class Photos:
    def __init__(self, read):
        self.read, self.unused = read, Image.open

    def __getitem__(self, index):
        return transforms.ToTensor()(self.read(os.path.join("photos", f"{index}.jpg")))


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (mx.image.imread, True),
        (lambda path: mx.image.copyMakeBorder(mx.image.imread(path), 1, 1, 1, 1), True),
        (lambda path: jitter(mx.image.imread(path)), True),
        (lambda path: mx.nd.array(Image.open(path)), False),
        (lambda path: mx.nd.array(np.rot90(np.load(path))), False),
        (lambda path: mx.nd.array(mx.image.imread(path).asnumpy() ** 2), False),
        (lambda path: time.sleep(1) or mx.image.imread(path), False),
        (lambda path: mx.image.imread(f"{threading.get_ident()}/{path}"), False),
    ],
)
def test_other_work_keeps_its_processes(read, expected):
    assert leaves_images_to_mxnet([Photos(read).__getitem__], gets_mxnet=False) is expected


def test_code_without_mxnet_keeps_its_processes():
    assert not leaves_images_to_mxnet([lambda x: x * random.random()], gets_mxnet=False)


def test_explain_names_processes_if_the_loop_waits_for_the_code(load):
    def slow(image):
        return jitter(image) + sum(range(1_000_000)) % 2

    loader = load(image_dataset(24).transform_first(slow), "spawn", num_workers=2)
    assert "processes" not in str(loader.explain())
    list(loader), list(loader)
    assert 'waits mostly for this code, so pass backend="processes"' in str(loader.explain())

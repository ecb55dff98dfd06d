"""What goes through a worker comes out as it would without one."""

import collections
import itertools
import multiprocessing
import os
import pickle
import threading
import time

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from mxnet import gluon
from mxnet.gluon.data.vision import transforms as stock

from batchload.execution.processes import pickling
from batchload.execution.processes.descriptors import nameless_file
from batchload.execution.processes.messages import compact
from batchload.execution.processes.slot import Slot
from batchload.steps import trees
from batchload.steps.columns import Items
from tests.execution import light
from tests.execution.support import METHODS, numbers, workers_of
from tests.helpers import assert_same, image_dataset, mx_array, random_images


def gluons(dataset, **options):
    return list(gluon.data.DataLoader(dataset, batch_size=4, **options))


def test_numpy_code(load, method, either_mode):
    dataset = gluon.data.ArrayDataset(random_images(10), np.arange(10, dtype=np.int32))
    dataset = dataset.transform(
        light.opaque(lambda image, label: (image[::-1].T, label, 0.5, int(label)))
    )
    assert_same(list(load(dataset, method)), gluons(dataset))


def test_mxnet_code(load, method, either_mode):
    def describe(image, label):
        return image * 2, label, int(mx.util.is_np_array()), int(type(image) is mx.np.ndarray)

    dataset = image_dataset(10).transform(describe)
    assert_same(list(load(dataset, method, num_workers=1)), gluons(dataset))


def test_workers_follow_a_change_of_mode(load, request):
    loader = load(numbers(lambda _: int(mx.util.is_np_array() and mx.util.is_np_shape()), 4))
    assert not next(iter(loader)).asnumpy().any()
    request.getfixturevalue("np_mode")
    assert next(iter(loader)).asnumpy().all()


def test_workers_persist_and_are_not_this_process(load, method):
    loader = load(numbers(light.pid_of), method)
    workers = {worker.pid for worker in workers_of(loader)}
    seen = {pid for _ in range(3) for batch in loader for pid in batch.asnumpy()}
    assert seen == workers
    assert os.getpid() not in seen
    assert f"2 processes ({method})" in str(loader.explain())


def test_a_lone_worker_sees_the_batches_in_order(load):
    class SlowToSend(int):
        def __reduce__(self):
            time.sleep(0.05)
            return int, (0,)

    counter = itertools.count()
    dataset = gluon.data.SimpleDataset([SlowToSend(), 0, 0] * 3).transform(lambda _: next(counter))
    loader = load(dataset, num_workers=1, batch_size=1)
    assert [batch.asscalar() for batch in loader] == [*range(9)]


def test_only_the_opaque_step_runs_in_workers_and_pixels_stay_uint8(load, monkeypatch):
    def opaque(image):
        return mx.nd.array(np.sort(image.asnumpy(), axis=0), dtype="uint8")

    received, read = [], Slot.receive
    monkeypatch.setattr(Slot, "receive", lambda *args: received.append(read(*args)) or received[-1])
    dataset = image_dataset(4, height=64, width=64).transform_first(opaque)
    dataset = dataset.transform_first(stock.ToTensor())
    assert_same(list(load(dataset)), gluons(dataset))
    ((pickled, pixels, *_),) = received
    assert len(pixels) == 4 * 64 * 64 * 3
    assert len(pickled) < 2000


def test_ragged_samples_dicts_and_text(load, method):
    Point = collections.namedtuple("Point", "x y")

    def sample(index):
        ragged = np.ones((index, 2), np.float16)
        return {"ragged": ragged, "name": f"é{index}", "point": Point(index, None), "raw": b"\0"}

    dataset = light.Indexed(8, sample)
    expected = [[sample(index) for index in range(at, at + 4)] for at in (0, 4)]
    assert_same(list(load(dataset, method, batchify_fn=list)), expected)
    dataset = light.Indexed(8, lambda index: {"x": np.full(2, index), "name": f"é{index}"})
    assert_same(list(load(dataset, method)), list(load(dataset, num_workers=0)))


@pytest.mark.parametrize("odd", [np.ones(2, np.int32), np.ones(3, np.float32)])
def test_mxnet_samples_that_differ_are_not_forced_together(load, either_mode, odd):
    dataset = numbers(lambda value: mx_array(odd if value == 6 else np.ones(2, np.float32)))
    with pytest.raises(ValueError, match=r"sample 6 (has dtype int32|is 3), but the batch"):
        list(load(dataset))


def test_a_ragged_batch_names_its_odd_sample(load):
    with pytest.raises(ValueError, match="sample 6 is 3, but the batch is 2"):
        list(load(numbers(lambda value: np.zeros(2 + (value == 6)))))


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_batchify_fn_that_uses_shared_arrays(load, method):
    def collate(samples):
        images, labels = gluon.data.dataloader.default_mp_batchify_fn(samples)
        assert images.context.device_type == "cpu_shared"
        return images, [labels, "text"]

    dataset = image_dataset(10).transform_first(light.opaque(lambda image: image + 1))
    batches = list(load(dataset, method, batchify_fn=collate))
    assert_same(batches, gluons(dataset, batchify_fn=collate))
    assert batches[0][0].context == mx.cpu(0)


def test_samples_reach_a_batchify_fn_without_being_sent(load, method):
    dataset = numbers(lambda value: (threading.Lock(), value), 8)

    def collate(samples):
        return [sample[1] for sample in samples]

    loader = load(dataset, method, batchify_fn=collate)
    assert list(loader) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    stages = list(loader.stats.stage_times)
    assert (stages[:2], stages[-1]) == (["read", "<lambda>"], "collate")


def test_sparse_batches(load):
    def collate(samples):
        return mx.nd.array(np.diag(samples)).tostype("csr")

    batch = next(iter(load(numbers(float), batchify_fn=collate)))
    assert batch.stype == "csr"
    np.testing.assert_array_equal(batch.asnumpy(), np.diag(range(4)))


def test_getitems(load, method):
    class Batched(light.Indexed):
        def __getitems__(self, indices):
            return np.array(indices) * 2, np.full(len(indices), os.getpid())

    batches = list(load(Batched(10, None), method, is_batched=True))
    assert np.concatenate([batch[0].asnumpy() for batch in batches]).tolist() == [*range(0, 20, 2)]
    assert os.getpid() not in batches[0][1].asnumpy()


def test_a_managers_dict_works_as_a_cache(load, method):
    def cached(index, cache):
        return cache.setdefault(index, index * 2)

    with multiprocessing.get_context(METHODS[0]).Manager() as manager:
        cache = manager.dict({0: 0})
        loader = load(light.Indexed(400, cached, cache), method, batch_size=50, timeout=20)
        assert [value for batch in loader for value in batch.asnumpy()] == [*range(0, 800, 2)]
        assert len(cache) == 400


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_record_reader_works_in_workers_and_stays_open(load, method, tmp_path):
    paths = str(tmp_path / "a.idx"), str(tmp_path / "a.rec")
    writer = mx.recordio.MXIndexedRecordIO(*paths, "w")
    for index in range(40):
        writer.write_idx(index, bytes([index]) * 5000)
    writer.close()
    reader = mx.recordio.MXIndexedRecordIO(*paths, "r")
    loader = load(light.Indexed(40, lambda index: reader.read_idx(index)[-1]), method)
    assert [value for batch in loader for value in batch.asnumpy()] == [*range(40)]
    assert reader.is_open
    assert reader.read_idx(7)[0] == 7


DTYPES = hnp.scalar_dtypes().map(lambda dtype: dtype.newbyteorder("="))
ARRAYS = hnp.arrays(DTYPES, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
VALUES = ARRAYS | ARRAYS.map(np.transpose) | st.text(max_size=3) | st.integers() | st.none()
SAMPLES = VALUES | st.tuples(VALUES, VALUES) | st.fixed_dictionaries({"key": VALUES})


@given(st.lists(SAMPLES, min_size=1, max_size=3), st.integers(1, 3))
def test_any_samples_come_through_a_slot_unchanged(samples, repeats):
    samples *= repeats
    with nameless_file() as file:
        sender, receiver = multiprocessing.Pipe()
        Slot(file, sender).send(pickling.packed(compact(Items(samples))))
        arrived = pickling.loads(*Slot(file, receiver).receive())
    assert_same(trees.samples(arrived, len(samples)), samples)


def test_a_record_file_that_is_being_written_is_refused_and_keeps_its_records(load, tmp_path):
    writer = mx.recordio.MXRecordIO(str(tmp_path / "log.rec"), "w")
    writer.write(b"first")
    with pytest.raises(pickle.PicklingError, match=r"held\[0\] \(MXRecordIO\).*open for writing"):
        load(light.Indexed(4, max, writer), "spawn")
    writer.write(b"second")
    writer.close()
    reader = mx.recordio.MXRecordIO(str(tmp_path / "log.rec"), "r")
    assert [reader.read(), reader.read()] == [b"first", b"second"]

"""A batch is the user's, changes take effect, and iterators and threads end when they should."""

import copy
import gc
import multiprocessing
import pickle
import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon.data import ArrayDataset

from batchload import DataLoader
from batchload import transforms as T
from batchload.execution import thread_trial
from tests.helpers import assert_same, image_dataset, random_images

BACKENDS = [{}, {"num_workers": 2, "backend": "threads"}]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def loader_threads():
    return {
        thread for thread in threading.enumerate() if thread.name.startswith("batchload thread")
    }


@pytest.mark.parametrize("options", BACKENDS)
def test_slices_and_queued_readers_keep_their_values(options):
    dataset = ArrayDataset(np.arange(400, dtype=np.uint8).repeat(64).reshape(400, 8, 8, 1))
    slices, sums, busy = [], [], nd.ones((300, 300))
    for batch in DataLoader(dataset.transform_batch(T.Cast()), 4, **options):
        busy = nd.dot(busy, busy) / 300  # keeps the engine behind the loader
        slices.append(batch[1:2])
        sums.append(batch.max())
    assert [part.min().asscalar() for part in slices] == [i % 256 for i in range(1, 400, 4)]
    assert [total.asscalar() for total in sums] == [i % 256 for i in range(3, 400, 4)]


def overwrite(x):
    x[:] = 0
    return x


@pytest.mark.parametrize("form", [np.array, lambda x: nd.array(x, dtype="uint8"), list])
@pytest.mark.parametrize("function", [None, overwrite, T.Cast("uint8")])
def test_writing_to_a_batch_never_changes_the_dataset(form, function):
    plain = ArrayDataset(form(random_images()))
    for batch in DataLoader(plain.transform_batch(function) if function else plain, 12):
        overwrite(batch).wait_to_read()
    assert_same(next(iter(DataLoader(plain, 12))).asnumpy(), random_images())


def test_a_batch_outlives_its_dataset():
    (batch,) = DataLoader(nd.array(random_images(), dtype="uint8"), 12)
    gc.collect()
    assert_same(batch.asnumpy(), random_images())


def test_writes_that_are_still_queued_show():
    data, busy = nd.zeros((4, 2)), nd.ones((500, 500))
    for step, batch in enumerate(DataLoader(data, 1)):
        assert batch.asnumpy().tolist() == [[step, step]]
        data += nd.dot(busy, busy)[0, 0] / 500


@pytest.mark.parametrize("options", BACKENDS)
def test_changes_between_epochs_take_effect(options):
    inner, chain = ArrayDataset(np.ones((2, 1, 1, 1), np.uint8), [0, 1]), T.Compose([T.Cast()])
    loader = DataLoader(inner.transform_batch(chain), 2, **options)

    def epoch():
        ((x, y),) = loader
        return x.asnumpy().ravel().tolist(), y.asnumpy().tolist()

    assert epoch() == ([1, 1], [0, 1])
    inner._data[0][0], inner._data[1][1] = 5, 7
    assert epoch() == ([5, 1], [0, 7])
    inner._data[0] = np.full((2, 1, 1, 1), 255, np.uint8)
    assert epoch() == ([255, 255], [0, 7])
    chain.add(T.ToTensor())
    assert epoch() == ([1, 1], [0, 7])


@pytest.mark.parametrize("layout", ["plain", "read-only", "strided", "unaligned"])
@pytest.mark.parametrize("function", [None, T.Cast("float32")])
def test_the_dataset_is_not_copied(layout, function):
    memory = np.zeros(4000 * 4096 + 1, np.uint8)
    values = (memory[1:] if layout == "unaligned" else memory[:-1]).view(np.int32).reshape(4000, -1)
    values.flags.writeable = layout != "read-only"
    dataset = ArrayDataset(values[:, ::2] if layout == "strided" else values)
    dataset = dataset.transform_batch(function) if function else dataset
    next(iter(DataLoader(dataset, 8)))  # compiles
    tracemalloc.start()
    try:
        next(iter(DataLoader(dataset, 8, True)))
        assert tracemalloc.get_traced_memory()[1] < memory.nbytes / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", BACKENDS)
def test_iterators_are_independent_and_outlive_the_loader(options):
    loader = DataLoader(np.arange(6), 2, **options)
    first, second = iter(loader), iter(loader)
    next(iter(loader))
    del loader
    gc.collect()
    pairs = [(a.asnumpy().tolist(), b.asnumpy().tolist()) for a, b in zip(first, second)]
    assert pairs == [([i, i + 1], [i, i + 1]) for i in (0, 2, 4)]


@pytest.mark.parametrize("auto_reload", [False, True])
def test_dropping_the_loader_parks_its_threads_without_a_collection(auto_reload):
    before = loader_threads()
    gc.disable()
    try:
        loader = DataLoader(np.arange(99), 2, auto_reload=auto_reload, **BACKENDS[1])
        batches = iter(loader)
        if not auto_reload:
            next(batches)
        assert eventually(lambda: loader_threads() - before)
        reference = weakref.ref(loader)
        del loader, batches
        assert reference() is None
        assert eventually(lambda: not loader_threads() - before)
    finally:
        gc.enable()


def test_close_ends_an_open_epoch_and_the_loader_works_again():
    before = loader_threads()
    with DataLoader(np.arange(20), 2, **BACKENDS[1]) as loader:
        batches = iter(loader)
        next(batches)
    assert eventually(lambda: not loader_threads() - before)
    with pytest.raises(RuntimeError, match="closed during this epoch"):
        next(batches)
    assert len(list(loader)) == 10


class Watched(gluon.data.Dataset):
    def __init__(self):
        self.reads, self.threads = [], set()
        self.may_go_on = threading.Event()
        self.may_go_on.set()

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.may_go_on.wait(30)
        self.reads.append(index)
        self.threads.add(threading.current_thread())
        return index


@pytest.mark.parametrize("prefetch", [0, 3])
def test_prefetch_reads_that_far_ahead(prefetch):
    dataset = Watched()
    batches = iter(DataLoader(dataset, 2, num_workers=2, thread_pool=True, prefetch=prefetch))
    assert not dataset.reads
    next(batches)
    assert eventually(lambda: len(dataset.reads) == 2 * (prefetch + 1))
    time.sleep(0.05)
    assert sorted(dataset.reads) == list(range(2 * (prefetch + 1)))


def test_auto_reload_prefetches_before_the_loop():
    dataset = Watched()
    loader = DataLoader(dataset, 2, num_workers=1, thread_pool=True, auto_reload=True)
    assert eventually(lambda: len(dataset.reads) == 4)
    assert len(list(loader)) == 20
    assert eventually(lambda: len(dataset.reads) == 44)


@pytest.mark.parametrize("backend", ["auto", "threads", "processes"])
def test_without_workers_everything_runs_in_the_calling_thread(backend):
    dataset = Watched()
    list(DataLoader(dataset, 8, backend=backend, thread_pool=True, prefetch=4))
    assert dataset.threads == {threading.current_thread()}


def test_timeout():
    dataset = Watched()
    dataset.may_go_on.clear()
    loader = DataLoader(dataset, 20, num_workers=1, thread_pool=True, timeout=3)
    with pytest.raises(multiprocessing.TimeoutError, match="samples 0, 1, 2"):
        list(loader)
    dataset.may_go_on.set()
    assert len(list(loader)) == 2


@pytest.mark.parametrize(("hand_off", "words"), [(0, "Runs on "), (1e9, "Runs inline, since")])
def test_auto_goes_by_what_a_batch_costs(hand_off, words, monkeypatch):
    monkeypatch.setattr(thread_trial, "HAND_OFF_SECONDS", hand_off)
    monkeypatch.setattr(thread_trial, "_FEWEST_SECONDS", 0)
    dataset = image_dataset(40).transform_batch(T.RandomCrop(4))
    loader = DataLoader(dataset, 2, True, num_workers=2, seed=0)
    assert "Runs inline, or on" in str(loader.explain())
    assert_same(list(loader), list(DataLoader(dataset, 2, True, seed=0)))
    assert words in str(loader.explain())


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        pytest.param([(2.0, 128)] + [(0.0002, 128)] * 3, False, id="cheap once compiled"),
        pytest.param([(0.001, 128)] * 30 + [(0.0002, 128)], False, id="cheap once faulted in"),
        pytest.param([(0.1, 64)] * 4, True, id="slow"),
        pytest.param(
            [(0.004, 100)] * 5 + [(0.0001, 3)] + [(0.004, 100)] * 8, True, id="short last"
        ),
    ],
)
def test_the_verdict_on_threads_waits_for_evidence(batches, expected):
    judge = thread_trial.ThreadTrial()
    *early, last = (judge.do_threads_pay(*batch) for batch in batches)
    assert set(early) == {None}
    assert last is expected


def regrown(images):
    for count in (50_000, len(images)):
        images.resize((count, *images.shape[1:]), refcheck=False)


IN_PLACE = {
    "resize": lambda images: images.resize((12, 200, 200, 3), refcheck=False),
    "reshape": lambda images: setattr(images, "shape", (24, 4, 6, 3)),
    "resize and back": regrown,
}


@pytest.mark.parametrize("change", IN_PLACE)
def test_an_array_that_moves_between_epochs_is_followed(change):
    images = random_images()
    loader = DataLoader(ArrayDataset(images).transform_batch(T.Cast()), 4)
    list(loader)
    IN_PLACE[change](images)
    images += 1
    assert_same(nd.concat(*loader, dim=0).asnumpy(), images[:12].astype(np.float32))


@pytest.mark.parametrize("change", ["resize", "reshape"])
def test_an_array_that_moves_within_an_epoch_is_followed(change):
    images = random_images()
    batches = iter(DataLoader(ArrayDataset(images).transform_batch(T.Cast()), 4))
    next(batches)
    IN_PLACE[change](images)
    assert_same(next(batches).asnumpy(), images[4:8].astype(np.float32))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("options", [*BACKENDS, {"auto_reload": True, **BACKENDS[1]}])
def test_a_copy_of_a_loader_goes_on_by_itself(clone, options):
    images = random_images()
    dataset = ArrayDataset(images).transform_batch(T.RandomCrop(4))
    loader = DataLoader(dataset, 5, True, seed=3, **options)
    list(loader)
    twin, expected = clone(loader), list(loader)
    loader.close()
    images[:] = 0
    assert_same(list(twin), expected)
    twin.close()

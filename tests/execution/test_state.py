"""What lives in a worker lasts, and a worker finds itself where one of Gluon's would."""

import contextvars
import itertools
import multiprocessing
import os
import tempfile
import threading
import time

import numpy as np
import pytest
from mxnet import gluon, nd

from batchload import transforms as T
from batchload.execution.processes import open_files
from tests.execution import light
from tests.execution.support import numbers, shared_bytes
from tests.helpers import needs_fork


class Counter:
    count = 0

    def __call__(self, *_):
        self.count += 1
        return np.full((2, 2, 1), self.count, np.uint8)


def values(loader):
    return [int(sample.flat[0]) for batch in loader for sample in batch.asnumpy()]


@pytest.mark.filterwarnings("error")
def test_workers_outlast_a_new_plan(load):
    sometimes = T.RandomApply(T.RandomFlipLeftRight(), p=0.1)
    loader = load(numbers(Counter(), 2).transform_batch(sometimes), num_workers=1)
    assert values(loader) == [1, 2]
    sometimes.p = 0.9
    assert values(loader) == [3, 4]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_sample_objects_keep_their_state_until_the_list_changes(load, method):
    counters = [Counter(), Counter()]
    loader = load(
        gluon.data.SimpleDataset(counters).transform(lambda c: c()), method, num_workers=1
    )
    assert [values(loader), values(loader)] == [[1, 1], [2, 2]]
    counters[1] = Counter()
    with pytest.warns(RuntimeWarning, match="starts new workers"):
        assert values(loader) == [1, 1]


@needs_fork
def test_large_samples_are_read_in_the_worker_and_stay_current(load):
    volumes, labels = np.zeros((2, 1024, 1024), np.uint8), np.arange(2)
    read_only, start = volumes.view(), volumes.ctypes.data
    read_only.flags.writeable = False  # so that the code gets views
    dataset = gluon.data.ArrayDataset(read_only, labels)
    loader = load(dataset.transform(lambda v, y: v[:1] + y + (v.ctypes.data != start + y * v.size)))
    assert values(loader) == [0, 1]
    volumes[1, 0, 0] = 20
    assert values(loader) == [1, 22]  # they are now sent, and so lie elsewhere


@needs_fork
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("form", [np.array, nd.array, list])
def test_one_changed_value_shows_and_workers_keep_their_state(load, form):
    images, counter = form(np.zeros((2, 160, 160, 3), np.float32)), Counter()
    dataset = gluon.data.ArrayDataset(images)
    loader = load(dataset.transform(lambda x: x[:1, :1, :1] + counter().item(0)), num_workers=1)
    assert values(loader) == [1, 2]
    images[1][0, 0, 0] = 10
    assert values(loader) == [3, 14]
    images[0][0, 0, 0] = 20
    assert values(loader) == [25, 16]


@needs_fork
@pytest.mark.parametrize("form", [np.array, nd.array])
def test_large_arrays_in_a_list_are_not_sent_and_stay_current(load, form):
    photos = [(form(np.zeros((512, 512), np.float32)), label) for label in range(2)]
    corner = light.opaque(lambda photo, label: photo[:1, :1] + label)
    before = shared_bytes()
    loader = load(gluon.data.SimpleDataset(photos).transform(corner), num_workers=1)
    assert values(loader) == [0, 1]
    assert shared_bytes() - before < 4 * 512 * 512
    photos[1][0][:] = 10
    assert values(loader) == [0, 11]


def test_workers_are_named_and_numbered_as_a_pools(load, method):
    def who(_):
        me, parent = multiprocessing.current_process(), multiprocessing.parent_process()
        is_named = me.name.endswith(f"PoolWorker-{me._identity[0]}")
        return np.array([os.getpid(), *me._identity, is_named, parent.pid, parent.is_alive()])

    loader, rows = load(numbers(who), method), set()
    while len(rows) < 2:
        rows |= {tuple(row) for batch in loader for row in batch.asnumpy()}
    assert len({row[1] for row in rows}) == 2
    assert {row[2:] for row in rows} == {(True, os.getpid(), True)}


def test_the_programs_own_spawn_never_forks(load, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
    loader = load(numbers(lambda _: gluon.__name__ and os.getppid(), 1), None, num_workers=1)
    assert values(loader) == [os.getpid()]


class Rows:
    def __init__(self, file):
        self.files = {"rows": file}

    def __len__(self):
        return 32

    def __getitem__(self, index):
        self.files["rows"].seek(index)
        time.sleep(0.002)
        return self.files["rows"].read(1)[0]


@pytest.mark.parametrize("mode", ["rb", "r+b"])
@needs_fork
def test_each_forked_worker_has_its_own_place_in_a_file(load, mode):
    with tempfile.NamedTemporaryFile(buffering=0) as written, open(written.name, mode, 0) as file:
        written.write(bytes(range(32)))
        assert values(load(Rows(file))) == list(range(32))
        assert file.tell() == 0


@needs_fork
def test_a_log_keeps_one_position(load, tmp_path):
    with open(tmp_path / "log", "wb", 0) as log:
        list(load(numbers(lambda _: log.write(b"x"))))
    assert (tmp_path / "log").read_bytes() == b"x" * 24


@needs_fork
def test_without_proc_a_file_is_opened_by_name_or_refused(load, tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "_DESCRIPTORS", str(tmp_path / "absent"))
    (path := tmp_path / "rows.bin").write_bytes(bytes(range(32)))
    with open(path, "rb", 0) as file:
        assert values(load(Rows(file))) == list(range(32))
        path.unlink()
        with pytest.raises(RuntimeError, match=r"rows\.bin.* share one position"):
            list(load(Rows(file)))


def test_threads_inherit_the_callers_settings(load):
    setting = contextvars.ContextVar("setting", default=0)
    setting.set(5)
    dataset = numbers(lambda _: setting.get() + (np.geterr()["divide"] == "raise"), 2)
    with np.errstate(divide="raise"):
        assert values(load(dataset, thread_pool=True)) == [6, 6]


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_sparse_samples_come_back_from_a_worker(load, stype, either_mode):
    dense = [np.diag([0, number]).astype(np.float32) for number in range(3)]
    samples = [nd.array(each).tostype(stype) for each in dense]
    (batch,) = load(numbers(lambda number: samples[number], 3))
    np.testing.assert_array_equal(batch.asnumpy(), dense)


def test_one_thread_stays_alone_after_a_dropped_epoch(load):
    inside, company = [], []

    def slow(number):
        inside.append(number)
        time.sleep(0.01)
        company.append(len(inside))
        return inside.pop()

    loader = load(numbers(slow), num_workers=1, thread_pool=True)
    for _ in loader:
        time.sleep(0.005)
        break
    assert len(list(loader)) == 6
    assert set(company) == {1}


def test_a_stuck_thread_does_not_hold_up_the_next_epoch(load):
    release, calls = threading.Event(), itertools.count()

    def stuck_once(number):
        if not next(calls):
            release.wait(60)
        return number

    loader = load(numbers(stuck_once), num_workers=1, thread_pool=True, timeout=3)
    with pytest.raises(multiprocessing.TimeoutError):
        list(loader)
    assert len(list(loader)) == 6
    release.set()

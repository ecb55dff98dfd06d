"""Memory stays flat from epoch to epoch."""

import gc
import os
import platform
import threading
import weakref

import numpy as np
import pytest

from batchload import DataLoader
from tests.execution.support import numbers
from tests.helpers import run_python

HEAP = """
import batchload, numpy as np, psutil
from batchload.transforms import ToTensor

data = batchload.transform_batch(np.ones((160, 224, 224, 3), np.uint8), ToTensor())
loader, process = batchload.DataLoader(data, 16, shuffle=True, num_workers=2), psutil.Process()
next(iter(loader))
start = process.memory_info().rss
peak = max(process.memory_info().rss for _ in range(15) for _ in loader)
print((peak - start) / (16 * 3 * 224 * 224 * 4))
"""


def test_every_epoch_runs_on_the_same_threads():
    seen = set()
    dataset = numbers(lambda value: seen.add(threading.current_thread()) or value)
    with DataLoader(dataset, 2, num_workers=2, thread_pool=True, vectorize=False) as loader:
        for _ in range(20):
            next(iter(loader))
            assert len(list(loader)) == 12
    assert 1 <= len(seen) <= 2
    assert {thread.name for thread in seen} == {"batchload parked thread"}


def on_threads(function, count=24, workers=2):
    dataset = numbers(function, count)
    return DataLoader(dataset, 2, num_workers=workers, thread_pool=True, vectorize=False)


def test_new_loaders_run_on_the_threads_of_closed_ones():
    seen = set()
    for _ in range(20):
        with on_threads(lambda value: seen.add(threading.current_thread()) or value) as loader:
            assert len(list(loader)) == 12
    assert 1 <= len(seen) <= 2


def test_a_parked_thread_holds_nothing_and_carries_nothing_over():
    local, held = threading.local(), []

    def count(_):
        if not hasattr(local, "calls"):
            local.calls = np.zeros(1)
            held.append(weakref.ref(local.calls))
        local.calls += 1
        return local.calls[0]

    for _ in range(2):
        with on_threads(count, 2, workers=1) as loader:
            (batch,) = loader
        assert batch.asnumpy().tolist() == [1, 2]
        held += map(weakref.ref, (loader, loader._dataset))
        del loader, batch
        gc.collect()
        assert not any(reference() is not None for reference in held)


def test_no_work_of_a_closed_loader_runs_when_its_threads_serve_the_next():
    calls = []
    with on_threads(lambda value: calls.append(value) or value, 1000) as loader:
        batches = iter(loader)
        next(batches)
    at_close = len(calls)
    assert len(list(on_threads(lambda value: value))) == 12
    assert len(calls) == at_close


FORKED = """
import batchload, numpy as np, os

def count():
    with batchload.DataLoader(np.arange(8), 2, num_workers=2, backend="threads", timeout=20) as it:
        return len(list(it))

count()
if os.fork() == 0:
    print(count(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_does_not_wait_for_its_parents_parked_threads(tmp_path):
    (tmp_path / "forked.py").write_text(FORKED)
    assert run_python(tmp_path / "forked.py").stdout.split() == ["4"]


def test_lasting_threads_take_each_epochs_float_errors():
    dataset = numbers(lambda _: np.geterr()["over"], 2)
    with DataLoader(dataset, 2, num_workers=1, thread_pool=True, vectorize=False) as loader:
        for mode in ("raise", "ignore"):
            with np.errstate(over=mode):
                assert list(loader) == [[mode, mode]]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's heap")
def test_the_heap_keeps_few_freed_batches(tmp_path):
    (tmp_path / "heap.py").write_text(HEAP)
    assert float(run_python(tmp_path / "heap.py").stdout) <= 12

"""Memory stays flat from epoch to epoch."""

import platform
import threading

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
    assert not any(thread.is_alive() for thread in seen)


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

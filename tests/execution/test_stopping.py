import threading
import time

import pytest

from batchload import DataLoader
from batchload.execution import parking, threads
from tests.execution import light
from tests.execution.support import eventually, numbers


def our_threads():
    return {
        thread for thread in threading.enumerate() if thread.name.startswith("batchload thread")
    }


@pytest.mark.parametrize("options", [{"thread_pool": True}, {}])
def test_closing_ends_a_wait_for_a_batch(load, options):
    never = threading.Event()
    wait = never.wait if options else time.sleep  # a spawned worker cannot be sent an event
    loader = load(numbers(lambda _: wait(60)), timeout=50, **options)
    closer = threading.Timer(0.1, loader.close)
    closer.start()
    with pytest.raises(RuntimeError, match="closed during this epoch"):
        list(loader)
    never.set()
    closer.join()


@pytest.mark.parametrize("options", [{"thread_pool": True}, {}])
@pytest.mark.parametrize("at", [1, 2])
def test_ctrl_c_while_threads_start_leaves_none_at_work(monkeypatch, offspring, options, at):
    start, started, before, loaders = threading.Thread.start, [], our_threads(), []

    def interrupted(thread):
        start(thread)
        started.append(thread)
        if len(started) == at and thread.name.startswith("batchload"):
            raise KeyboardInterrupt

    monkeypatch.setattr(parking, "_parked", [])
    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt) as kept:  # as a notebook keeps the traceback
        loaders.append(DataLoader(numbers(light.noisy), 4, num_workers=2, **options))
        list(loaders[0])
    for loader in loaders:
        loader.close()
    eventually(lambda: our_threads() <= before and not offspring.all(), 10)
    assert kept.traceback


def test_nothing_is_kept_of_threads_that_have_parked():
    before = set(threads._all_threads)
    threads.Threads(2).stop()
    assert eventually(lambda: set(threads._all_threads) <= before)

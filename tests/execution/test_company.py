"""Loaders among threads, forks and other loaders."""

import concurrent.futures
import multiprocessing
import os
import threading

import mxnet as mx
import pytest
from mxnet import gluon

from batchload.execution import fork_gate
from tests.execution import light
from tests.execution.support import METHODS, eventually, numbers, workers_of
from tests.helpers import assert_same, image_dataset, needs_fork


def in_child(function):
    """Run it in a forked, daemonic process, which `multiprocessing` allows no children."""
    mx.nd.waitall()
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def fork_and_wait():
    pid = os.fork()
    if not pid:
        os._exit(0)
    os.waitpid(pid, 0)


@pytest.fixture
def expected(load):
    return list(load(numbers(light.noisy), num_workers=0))


def test_loaders_built_in_threads_that_then_end(load, expected):
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        loaders = list(threads.map(lambda way: load(numbers(light.noisy), way), METHODS * 2))
    for batches, wanted in zip(zip(*loaders), expected):
        assert_same(list(batches), [wanted] * len(METHODS) * 2)


def test_two_iterators_at_once(load):
    loader = load(numbers(light.opaque(int)))
    pairs = list(zip(loader, loader))
    assert_same(*map(list, zip(*pairs)))
    assert len(pairs) == 6


def test_closing_one_loader_does_not_depend_on_a_later_one(load, method, offspring, expected):
    first = load(numbers(light.noisy), method)
    workers_of(first)
    family = offspring.all()
    second = load(numbers(light.noisy))
    first.close()
    eventually(lambda: not family & offspring.all())
    assert_same(list(second), expected)


@needs_fork
def test_a_loader_built_in_a_child_process(load, method, expected):
    in_child(lambda: assert_same(list(load(numbers(light.noisy), method)), expected))


@pytest.mark.parametrize("auto_reload", [False, True])
@needs_fork
def test_a_loader_used_in_a_forked_child_and_then_at_home(load, method, auto_reload, expected):
    loader = load(numbers(light.noisy), method, auto_reload=auto_reload)
    workers = set(workers_of(loader))

    def use():
        assert_same(list(loader), expected)
        loader.close()

    in_child(use)
    assert_same(list(loader), expected)
    assert set(workers_of(loader)) == workers


@needs_fork
def test_an_epoch_cannot_go_on_in_a_forked_child(load, expected):
    batches = iter(load(numbers(light.noisy)))
    next(batches)

    def go_on():
        with pytest.raises(RuntimeError, match="before the process was forked"):
            next(batches)

    in_child(go_on)
    assert_same(list(batches), expected[1:])


@pytest.mark.parametrize("thread_pool", [True, False])
@needs_fork
def test_forks_while_another_loader_prefetches(load, thread_pool):
    dataset = image_dataset(2000).transform_first(light.opaque(lambda image: (image + 1) * 2))
    prefetching = load(dataset, thread_pool=thread_pool, prefetch=500)
    small = dataset.take(8)
    expected = list(gluon.data.DataLoader(small, 4))
    for _ in range(4):
        batches = iter(prefetching)
        next(batches)
        assert_same(list(load(small)), expected)
        assert_same(list(gluon.data.DataLoader(small, 4, num_workers=2)), expected)
        assert_same(next(batches), expected[1])


@needs_fork
def test_a_fork_waits_for_a_busy_thread_but_only_once_for_a_stuck_one(monkeypatch):
    entered, released, events = threading.Event(), threading.Event(), []

    def work(seconds):
        with fork_gate.busy():
            entered.set()
            released.wait(seconds)
            events.append("worked")

    threading.Thread(target=work, args=(0.1,)).start()
    entered.wait()
    fork_and_wait()
    assert events == ["worked"]

    entered.clear()
    threading.Thread(target=work, args=(30,)).start()
    entered.wait()
    for patience in (0.1, 60):
        monkeypatch.setattr(fork_gate, "_WAIT_SECONDS", patience)
        fork_and_wait()
    assert events == ["worked"]
    released.set()


@needs_fork
def test_threads_whose_code_forks_do_not_wait_for_each_other(load, monkeypatch):
    monkeypatch.setattr(fork_gate, "_WAIT_SECONDS", 60)
    loader = load(numbers(lambda value: fork_and_wait() or value, 12), thread_pool=True, timeout=30)
    assert len(list(loader)) == 3

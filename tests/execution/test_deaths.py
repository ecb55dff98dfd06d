"""Workers that are killed, crash or get stuck."""

import multiprocessing
import os
import signal
import threading
import time
import warnings

import mxnet as mx
import pytest

from batchload.kernels.compiling import compiling
from tests.execution import light
from tests.execution.support import eventually, is_gone, numbers, workers_of
from tests.helpers import WINDOWS, assert_same, needs_fork

DEATHS = {
    "killed": lambda: os.kill(os.getpid(), 9),
    "segfault": light.segfault,
    "exit": lambda: os._exit(0),
}


@pytest.fixture
def undisturbed(load):
    loader = load(numbers(light.noisy), num_workers=0)
    return [list(loader) for _ in range(2)]


@pytest.mark.parametrize("death", DEATHS)
def test_a_busy_worker_that_dies_is_replaced(load, method, death, tmp_path, undisturbed):
    loader = load(numbers(light.Trap(tmp_path, 9, DEATHS[death]).arm(2)), method)
    with pytest.warns(RuntimeWarning, match="died on samples 8, 9, 10, 11") as caught:
        assert_same(list(loader), undisturbed[0])
    deaths = [str(each.message) for each in caught if "died" in str(each.message)]
    assert len(deaths) == 2
    assert ("in segfault" in deaths[0]) == (death == "segfault")
    assert not any(map(is_gone, workers_of(loader)))


@pytest.mark.parametrize(
    "number", [signal.SIGTERM] if WINDOWS else [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM]
)
def test_an_idle_worker_that_dies_is_replaced(load, method, number, undisturbed):
    loader = load(numbers(light.noisy), method)
    assert_same(list(loader), undisturbed[0])
    victim, survivor = workers_of(loader)
    victim.send_signal(number)
    eventually(lambda: is_gone(victim))
    with pytest.warns(RuntimeWarning, match=f"{victim.pid} died while idle"):
        assert_same(list(loader), undisturbed[1])
    workers = workers_of(loader)
    assert survivor in workers
    assert victim not in workers


@pytest.mark.filterwarnings("ignore:batchload's")
def test_a_batch_is_not_blamed_for_workers_that_were_dead_already(load, undisturbed):
    loader = load(numbers(light.noisy), num_workers=8, prefetch=0)
    workers = workers_of(loader, 8)
    for worker in workers:
        worker.suspend()
    for worker in workers:
        worker.kill()
    assert_same(list(loader), undisturbed[0])


@pytest.mark.filterwarnings("ignore:batchload's")
def test_a_batch_that_kills_three_workers_is_an_error(load, method, tmp_path, undisturbed):
    loader = load(numbers(light.Trap(tmp_path, 9, light.segfault).arm(3)), method)
    with pytest.raises(RuntimeError, match=r"(?s)3 workers died.*samples 8, 9, 10, 11.*segfault"):
        list(loader)
    loader.set_epoch(1)
    assert_same(list(loader), undisturbed[1])


@needs_fork
def test_a_death_is_noticed_while_the_workers_own_child_lives(load, tmp_path, undisturbed):
    def leave_a_child():
        if not os.fork():
            eventually((tmp_path / "done").exists)
        os._exit(0)

    loader = load(numbers(light.Trap(tmp_path, 9, leave_a_child).arm()), timeout=20)
    with pytest.warns(RuntimeWarning, match="died"):
        assert_same(list(loader), undisturbed[0])
    (tmp_path / "done").touch()


def test_where_warnings_are_errors_a_death_is_one(load, tmp_path, undisturbed):
    loader = load(numbers(light.Trap(tmp_path, 9, DEATHS["killed"]).arm()))
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="died"):
        warnings.simplefilter("error", RuntimeWarning)
        list(loader)
    loader.set_epoch(1)
    assert_same(list(loader), undisturbed[1])


@pytest.mark.filterwarnings("ignore:batchload's")
def test_a_replacement_is_no_fork_of_the_loader(load, method, monkeypatch, undisturbed):
    loader = load(numbers(light.noisy), method)
    victims = workers_of(loader)
    monkeypatch.delattr(os, "fork", raising=False)
    for victim in victims:
        victim.kill()
    total = mx.nd.zeros(4)
    for _ in range(200):  # the training goes on meanwhile
        total = total + 1
    assert_same(list(loader), undisturbed[0])
    assert total[0].asscalar() == 200


@pytest.mark.filterwarnings("ignore:batchload's")
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_killed_template_is_replaced(load, method, offspring, undisturbed):
    loader = load(numbers(light.noisy), method)
    victim, survivor = workers_of(loader)
    offspring.template().kill()
    assert_same(list(loader), undisturbed[0])
    victim.kill()
    assert_same(list(loader), undisturbed[1])
    eventually(lambda: victim not in workers_of(loader))
    loader.close()
    eventually(lambda: is_gone(survivor))


@pytest.mark.filterwarnings("ignore:batchload's")
@needs_fork
def test_a_killed_template_that_cannot_be_replaced_costs_one_epoch(load, offspring, undisturbed):
    lock = threading.Lock()
    loader = load(numbers(lambda value: lock and light.noisy(value)))
    batches = iter(loader)
    next(batches)
    for process in [*workers_of(loader), offspring.template()][::-1]:
        process.kill()
    with pytest.raises(RuntimeError, match=r"template process .* was killed"):
        list(batches)
    loader.set_epoch(1)
    assert_same(list(loader), undisturbed[1])


@pytest.mark.filterwarnings("ignore:batchload's")
def test_replacements_that_cannot_start_are_an_error(load, tmp_path):
    class Fragile:
        def __reduce__(self):
            return light.exit_if_exists, (tmp_path / "broken",)

    loader = load(light.Indexed(8, lambda index, _: index, Fragile()), "spawn", num_workers=1)
    (worker,) = workers_of(loader, 1)
    (tmp_path / "broken").touch()
    worker.kill()
    with pytest.raises(RuntimeError, match="ended while it was starting"):
        list(loader)
    (tmp_path / "broken").unlink()
    assert len(list(loader)) == 2


def test_code_that_crashes_while_it_is_loaded_fails_at_once(load):
    class Fatal:
        def __reduce__(self):
            return os._exit, (1,)

    with pytest.raises(RuntimeError, match="ended while it was starting"):
        load(light.Indexed(8, max, Fatal()), "spawn")


@pytest.mark.parametrize(
    "method, action",
    [
        ("fork", light.sleep_here),
        ("forkserver", light.sleep_with_the_gil),
        ("spawn", light.sleep_with_the_gil),
        ("fork", lambda: os.kill(os.getpid(), signal.SIGSTOP) or light.sleep_here()),
    ],
)
def test_a_stuck_worker_times_out_with_its_stack(load, method, action, tmp_path, undisturbed):
    loader = load(numbers(light.Trap(tmp_path, 9, action).arm()), method, timeout=3)
    stack = rf"(?s)samples 8, 9, 10, 11;.*in {action.__name__}"
    with pytest.raises(multiprocessing.TimeoutError, match=stack):
        list(loader)
    loader.set_epoch(1)
    assert_same(list(loader), undisturbed[1])


def test_waiting_for_a_free_worker_does_not_count_towards_the_timeout(load):
    loader = load(numbers(lambda value: time.sleep(0.05) or value, 28), num_workers=1, timeout=1)
    assert len(list(loader)) == 7


@pytest.mark.parametrize("thread_pool", [False, True])
def test_compiling_does_not_count_towards_the_timeout(load, thread_pool):
    if WINDOWS and not thread_pool:
        pytest.skip("there a worker process cannot tell its loader that it is compiling")

    def compiles_once(value):
        if value == 9:
            with compiling():
                time.sleep(2.5)
        return value

    loader = load(numbers(compiles_once), num_workers=1, thread_pool=thread_pool, timeout=2)
    assert len(list(loader)) == 6


def test_a_stuck_thread_times_out_with_its_stack(load):
    released = threading.Event()

    def wait_for_release(value):
        if value == 9:
            released.wait(60)
        return value

    loader = load(numbers(wait_for_release), thread_pool=True, timeout=3)
    try:
        with pytest.raises(multiprocessing.TimeoutError, match=r"(?s)8, 9, 10.*wait_for_release"):
            list(loader)
    finally:
        released.set()
    assert len(list(loader)) == 6

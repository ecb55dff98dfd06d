"""Nothing piles up, and nothing is left behind."""

import gc
import glob
import itertools
import operator
import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest

from batchload import DataLoader
from tests.execution import light
from tests.execution.support import METHODS, eventually, is_gone, numbers, shared_bytes, workers_of
from tests.helpers import ROOT, WINDOWS, assert_same, not_on_windows

STUCK = """
import multiprocessing, os, pathlib, signal, sys, time
import batchload
from tests.execution import light

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it

def prepared(method):
    folder = pathlib.Path(sys.argv[1], method)
    folder.mkdir()
    trap = light.Trap(folder, 0, light.sleep_with_the_gil).arm()
    options = dict(num_workers=2, start_method=method, auto_reload=True)
    return trap, batchload.DataLoader(light.Indexed(8, trap), 4, **options)

traps, loaders = zip(*map(prepared, multiprocessing.get_all_start_methods()))
idle = [loader._DataLoader__executor._pool._supervisor._idle for loader in loaders]
while not all(trap.is_sprung for trap in traps) or not all(idle):  # so both workers have started
    time.sleep(0.01)
print("stuck", os.getpid(), sep="\\n", flush=True)
if sys.argv[2] == "exit":
    input()
else:
    list(loaders[0])
"""

CRAMPED = """
import warnings
import batchload
import numpy as np
from tests.execution import light

values = np.random.RandomState(0).rand(8, 100_000)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for method in ("fork", "forkserver", "spawn"):
        dataset = light.Indexed(8, lambda index, values: values[index], values)
        with batchload.DataLoader(dataset, 4, num_workers=2, start_method=method) as loader:
            for _ in range(2):
                assert (np.concatenate([batch.asnumpy() for batch in loader]) == values).all()
print(sum("memory" in str(each.message) for each in caught))
"""


def usage(*processes):
    gc.collect()
    count = psutil.Process.num_handles if WINDOWS else psutil.Process.num_fds
    return [shared_bytes(), *map(count, (psutil.Process(), *processes))]


def test_early_breaks_and_kept_batches_take_no_descriptors(load, method):
    count = 5000 if method == "fork" else 500  # they share the code that could leak
    loader = load(
        numbers(light.opaque(lambda value: np.full(8, value)), count), method, batch_size=1
    )
    workers = workers_of(loader)
    assert len(list(itertools.islice(loader, 20))) == 20
    threads = threading.active_count()
    workers_of(loader)
    before = usage(*workers)
    kept = list(loader)
    for _ in range(count // 5):
        for batch in loader:
            assert batch.asnumpy()[0, 0] == 0
            break
    eventually(lambda: threading.active_count() <= threads)
    assert set(workers_of(loader)) == set(workers)
    after = usage(*workers)
    assert all(map(operator.le, after, before))
    assert [batch.asnumpy().tolist() for batch in kept] == [[[each] * 8] for each in range(count)]


@pytest.mark.filterwarnings("ignore:batchload's")
def test_deaths_and_closing_release_everything(load, method, offspring):
    before = usage()
    loader = load(numbers(light.noisy), method)
    for worker in workers_of(loader):
        worker.kill()
    batches = list(loader)
    loader.close()
    eventually(lambda: not offspring.all())
    assert all(map(operator.le, usage(), before))
    loader.set_epoch(0)
    assert_same(list(loader), batches)


def test_closing_during_an_epoch_ends_even_a_stuck_worker(load, method, tmp_path, offspring):
    trap = light.Trap(tmp_path, 5, light.sleep_with_the_gil).arm()
    loader = load(numbers(trap), method)
    batches = iter(loader)
    next(batches)
    eventually(lambda: trap.is_sprung)
    loader.close()
    assert all(map(is_gone, offspring.all()))
    with pytest.raises(RuntimeError, match="closed"):
        next(batches)


def test_workers_last_as_long_as_the_loader_or_its_iterator(method, offspring):
    options = {"num_workers": 2, "start_method": method}
    batches = iter(DataLoader(numbers(light.noisy), 4, **options))
    next(batches)
    gc.collect()
    assert len(list(batches)) == 5
    del batches
    eventually(lambda: not offspring.all())
    DataLoader(numbers(light.noisy), 4, auto_reload=True, **options)
    eventually(lambda: not offspring.all())


@pytest.mark.parametrize(
    "ending", [pytest.param("ctrl-c", marks=not_on_windows("killpg")), "kill", "exit"]
)
def test_however_the_parent_ends_nothing_is_left(ending, tmp_path):
    (tmp_path / "temporary").mkdir()
    with subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", STUCK, tmp_path, ending],
        env={**os.environ, "TMPDIR": str(tmp_path / "temporary")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as parent:
        try:
            assert parent.stdout.readline() == "stuck\n"
            loader = psutil.Process(int(parent.stdout.readline()))  # not a venv's launcher
            family = loader.children(recursive=True)
            assert len(family) >= 2 * len(METHODS)
            if ending == "ctrl-c":
                os.killpg(parent.pid, signal.SIGINT)
            elif ending == "kill":
                loader.kill()
            _, errors = parent.communicate("\n", timeout=60)
        except BaseException:
            parent.kill() if WINDOWS else os.killpg(parent.pid, signal.SIGKILL)
            raise
    eventually(lambda: all(map(is_gone, family)))
    assert errors.count("Traceback") == (ending == "ctrl-c")
    killed = signal.SIGTERM if WINDOWS else -signal.SIGKILL
    assert parent.returncode == {"ctrl-c": -signal.SIGINT, "kill": killed}.get(ending, 0)
    assert not os.listdir(tmp_path / "temporary")
    assert not glob.glob("/dev/shm/batchload*")


def test_a_small_dev_shm_does_not_matter():
    mount = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    cramped = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*cramped, "true"]).returncode:
        pytest.skip("needs a private mount namespace")
    result = subprocess.run(
        [*cramped, sys.executable, "-c", CRAMPED], cwd=ROOT, capture_output=True, text=True
    )
    assert result.stdout == "0\n", result.stderr


@not_on_windows("limit on the size of a file")
def test_a_batch_for_which_there_is_no_room_is_a_clear_error(load, method):
    loader = load(numbers(lambda value: np.full(50_000, value)), method)
    for worker in workers_of(loader):
        worker.rlimit(psutil.RLIMIT_FSIZE, (500_000, 500_000))
    with pytest.raises(MemoryError, match="no room for the memory that workers share"):
        list(loader)

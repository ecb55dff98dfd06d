"""What a worker loads and holds."""

import multiprocessing
import os

import mxnet as mx
import numpy as np
import psutil
import pytest

from batchload.bridge import arrays
from batchload.execution.processes import module_state
from tests.execution import light
from tests.execution.support import METHODS, numbers, shared_bytes, workers_of
from tests.helpers import assert_same, image_dataset, needs_fork, not_on_windows, run_python

SCRIPT = """
import sys
import batchload
import mxnet as mx
import numpy as np
from batchload.transforms import ToTensor

print("main script ran")  # it has no guard
scale = 2

class Broken(Exception):
    pass

def work(image, label):
    if label == 7:
        raise Broken("seven")
    return np.sort(image) * scale, " ".join({"mxnet", "numba"} & set(sys.modules))

data = mx.gluon.data.ArrayDataset(np.ones((8, 2, 2, 3), np.uint8), np.arange(8)).transform(work)
data = data.transform_batch(ToTensor())
for method in sys.argv[1:]:
    try:
        for images, names in batchload.DataLoader(data, 4, num_workers=2, start_method=method):
            print(method, round(images.asnumpy().max() * 255), "mxnet" in names[0], bool(names[0]))
    except Broken as error:
        print(type(error).__module__)
"""


def test_workers_import_neither_the_main_script_nor_mxnet_nor_numba(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    expected = ["main script ran"]
    for method in METHODS:
        expected += [f"{method} 2 {method == 'fork'} {method == 'fork'}", "__main__"]
    assert run_python(tmp_path / "train.py", *METHODS).stdout.splitlines() == expected


@pytest.fixture
def small_project(monkeypatch):
    """Workers also get the settings of the project's modules, which here would be all tests'."""
    monkeypatch.setattr(module_state, "is_own", lambda name: name == light.__name__)


def test_an_array_dataset_stays_with_the_loader(load, small_project, monkeypatch):
    monkeypatch.setattr(light, "UNUSED_FILES", {"a": [bytes(1 << 20)] * 2}, raising=False)
    dataset = mx.gluon.data.ArrayDataset(np.zeros((20_000, 1000), np.uint8))
    before = shared_bytes()
    loader = load(dataset.transform(light.opaque(light.loaded_modules)), "spawn")
    assert next(iter(loader)) == [""] * 4
    assert shared_bytes() - before < 1_000_000


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_an_opaque_datasets_arrays_cost_one_shared_copy(load, small_project, method):
    values = np.random.rand(8, 50_000)
    table = np.zeros(800, [("id", "i4"), ("name", "U3")])
    table["id"] = range(800)
    held = values, values, np.asfortranarray(values[:, :99]), table

    def sample(index, values, again, strided, table):
        parts = values[index, -3:], strided[index], table[index]["id"]
        return *parts, light.file_behind(values) + light.file_behind(again) + light.file_behind(
            strided
        ) + light.file_behind(table)

    before = shared_bytes()
    loader = load(light.Indexed(8, sample, *held), method)
    workers_of(loader)
    assert values.nbytes < shared_bytes() - before < 1.1 * values.nbytes
    batches = list(loader)
    expected = load(light.Indexed(8, sample, *held), num_workers=0)
    assert_same([batch[:3] for batch in batches], [batch[:3] for batch in expected])
    (place,) = {place for batch in batches for place in batch[3]}
    assert place.count(light.SHARED) == 4


def test_a_workers_write_to_the_shared_copy_is_its_own(load):
    def count_calls(index, counts):
        counts[0] += 1
        return counts[0], os.getpid()

    counts = np.zeros(1000)
    loader = load(light.Indexed(8, count_calls, counts), "spawn", batch_size=1)
    workers_of(loader)
    calls = [(pid.asscalar(), count.asscalar()) for count, pid in loader]
    assert [count for _, count in calls].count(1) == 2
    assert not counts.any()


def test_an_opaque_datasets_ndarrays_are_shared(load, either_mode):
    def sample(index, *held):
        shared = light.SHARED in light.file_behind(arrays.view(held[0]))
        return *(array[index] for array in held), int(shared)

    make = mx.np.array if either_mode == "np" else mx.nd.array
    dtypes = ("float32", "float16", "uint8", "int8", "int64")
    held = [make(np.random.randint(0, 99, (4, 300)), dtype=dtype) for dtype in dtypes]
    *fields, is_shared = next(iter(load(light.Indexed(4, sample, *held), METHODS[-1])))
    assert_same(fields, held)
    assert is_shared.asnumpy().all()


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_memory_map_and_its_views_stay_maps(load, method, mode, tmp_path):
    np.save(tmp_path / "rows.npy", np.random.rand(16, 400))
    mapped = np.load(str(tmp_path / "rows.npy"), mode)  # Wine cannot resolve an open Path
    held = mapped, mapped[8:], mapped[::-2, 5:], np.asarray(mapped).T[:, :12].T

    def sample(index, *held):
        return tuple((view[index], light.file_behind(view), type(view).__name__) for view in held)

    batches = list(load(light.Indexed(8, sample, *held), method))
    assert_same(batches, list(load(light.Indexed(8, sample, *held), num_workers=0)))
    assert batches[0][2][1][0].endswith("rows.npy")


@pytest.mark.parametrize(
    "mode", ["c", pytest.param("r", marks=not_on_windows("way to replace a mapped file"))]
)
def test_a_map_that_differs_from_its_file_is_copied(load, tmp_path, mode):
    path = tmp_path / "rows.npy"
    np.save(path, np.full(400, 1 if mode == "c" else 3))
    mapped = np.load(path, mode)
    if mode == "c":
        mapped[:] = 3
    else:
        path.unlink()
        np.save(path, np.full(400, 1))
    loader = load(light.Indexed(4, lambda index: mapped[index]), "spawn")
    assert next(iter(loader)).asnumpy().tolist() == [3] * 4


@needs_fork
def test_a_spawn_default_becomes_a_fork_server_for_code_that_needs_mxnet(load, monkeypatch):
    def imports_it(value):
        import mxnet

        return mxnet.nd.ones(1)

    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: None)
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn", "fork"])
    assert "2 processes (spawn)." in str(load(numbers(light.noisy), None).explain())
    for dataset in (image_dataset().transform_first(light.opaque(abs)), numbers(imports_it)):
        loader = load(dataset, None, worker_memory="1MB")
        assert "2 processes (forkserver)." in str(loader.explain())
        assert len(list(loader)) == len(loader)


def test_where_there_is_only_spawn_workers_must_fit_the_budget(load, monkeypatch, offspring):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
    monkeypatch.delattr(os, "fork", raising=False)
    loader = load(
        image_dataset().transform_first(light.opaque(abs)),
        None,
        num_workers=8,
        worker_memory="30MB",
    )
    assert len(list(loader)) == 3
    assert len(offspring.all()) == 1
    assert "num_workers=8 would not fit in worker_memory=30MB" in str(loader.explain())


@pytest.mark.parametrize("broken", [["memory_full_info"], ["memory_full_info", "memory_info"]])
def test_workers_start_where_their_memory_cannot_be_read(load, broken):
    def refuse(_):
        raise OSError(87, "Invalid parameter")

    class Unmeasurable(mx.gluon.data.SimpleDataset):
        def __setstate__(self, state):
            vars(self).update(state)
            for name in broken:
                setattr(psutil.Process, name, refuse)

        def __getitem__(self, index):
            return os.getpid()

    (batch,) = load(Unmeasurable(range(4)), "spawn", num_workers=1)
    assert os.getpid() not in batch.asnumpy()

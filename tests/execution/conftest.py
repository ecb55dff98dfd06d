import sys

import pytest

from batchload import DataLoader
from tests.execution.support import METHODS, Offspring, eventually


@pytest.fixture(autouse=True, scope="module")
def without_other_test_files(request):
    """A loader that spawns reads every module of the project, for settings to send its workers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(sys.modules):
            if name.startswith("tests.") and ".test_" in name and name != request.module.__name__:
                patch.delitem(sys.modules, name)
        yield


def require(method):
    if method not in (None, *METHODS):
        pytest.skip("Windows has no fork")


@pytest.fixture(params=["fork", "forkserver", "spawn"])
def method(request):
    require(request.param)
    return request.param


@pytest.fixture
def offspring():
    return Offspring()


@pytest.fixture
def load(offspring):
    """Makes loaders with two workers, and checks that closing them leaves no process.

    Traced code never reaches a worker, so a test has to say if it expects no per-sample code.
    """
    loaders = []

    def make(dataset, method=METHODS[0], is_batched=False, **options):
        require(method)
        defaults = {"batch_size": 4, "num_workers": 2, "seed": 1}
        loader = DataLoader(dataset, start_method=method, **{**defaults, **options})
        loaders.append(loader)
        assert loader.explain().batched == is_batched
        return loader

    yield make
    for loader in loaders:
        loader.close()
    eventually(lambda: not offspring.all())

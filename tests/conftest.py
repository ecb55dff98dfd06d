import collections
import gc
import os
import random
from unittest import mock

import hypothesis
import pytest

import batchload  # noqa: F401  (a checkout that is not installed has to come before MXNet)

# isort: split
import mxnet as mx
import numpy as np

from batchload.execution import threads
from tests.helpers import ROOT

os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests" / "site")])
# Without bytecode on disk, every interpreter that a test starts would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # or its idle threads spin in each of them
os.environ["MPLBACKEND"] = "agg"  # or Tk's objects, once dropped, fail in some other test's thread
hypothesis.settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")

collect_ignore = ["site", "loader/torch_check.py"]


def pytest_configure(config):
    config.option.loadscopereorder = False  # so that xdist keeps the order below


def pytest_collection_modifyitems(config, items):
    """Under xdist, start with the tests that fork most, and then go from large files to small.

    Compiling grows a process to over a gigabyte, which makes each fork several times as slow.
    """
    if hasattr(config, "workerinput"):
        sizes = collections.Counter(item.path for item in items)
        items.sort(key=lambda item: (item.path.parent.name != "execution", -sizes[item.path]))


@pytest.fixture(autouse=True)
def quick_garbage_collections():
    """Making a Gluon loader runs a full collection. Spare it what earlier tests have left."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def parked_threads(quick_garbage_collections):
    """Tests tell their loader's threads from earlier ones, so those that are stopping must park."""
    with mock.patch.object(threads, "_PARKING_TIMEOUT", 2):
        threads._await_parking()


@pytest.fixture(autouse=True)
def seeded_and_offline(monkeypatch):
    def refuse(url, *args, **kwargs):
        raise AssertionError(f"a test tried to download {url}")

    monkeypatch.setattr("requests.get", refuse)
    random.seed(0)
    np.random.seed(0)


@pytest.fixture
def np_mode():
    mx.npx.set_np()
    yield
    mx.npx.reset_np()


@pytest.fixture(params=["legacy", "np"])
def either_mode(request):
    if request.param == "np":
        request.getfixturevalue("np_mode")
    return request.param

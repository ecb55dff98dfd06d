import importlib
import sys
import warnings

import pytest

from batchload.bridge import patches, versions
from tests.helpers import run_python
from tests.install.fakes import add_package

USE_BOTH = """
dataset = mxnet.gluon.data.SimpleDataset(mxnet.nd.ones((3, 2))).transform_batch(lambda x: x + 1)
print(dataset[0].asnumpy().tolist())
"""


WITHOUT_OLD_NAMES = """
import importlib.util, sys
assert not {"mxnet", "numba", "numpy"} & set(sys.modules)
import numpy
find_spec = importlib.util.find_spec
importlib.util.find_spec = lambda name, *a: None if name == "distutils" else find_spec(name, *a)
assert find_spec("mxnet") and "bool" not in vars(numpy) and "distutils" not in sys.modules

import mxnet
assert all(vars(numpy)[kind.__name__] is kind for kind in (bool, int, float, object))
assert find_spec("distutils.version").loader is None
"""


def test_batchload_first_is_enough_without_the_start_up_file():
    code = """
import sys
sys.meta_path[:] = [each for each in sys.meta_path if each.__module__ != "_batchload_startup"]
import batchload
"""
    unhooked = "assert not any(type(each) is batchload.patches._Finder for each in sys.meta_path)"
    assert run_python(code + WITHOUT_OLD_NAMES + unhooked + USE_BOTH).stdout == "[2.0, 2.0]\n"


def test_a_failed_import_can_be_repeated(tmp_path, monkeypatch):
    add_package(tmp_path, "mxnet", "from .part import *; import os; os.environ['MXNET_IS_FIXED']")
    (tmp_path / "mxnet" / "part.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    for name in [name for name in sys.modules if name.split(".")[0] == "mxnet"]:
        monkeypatch.delitem(sys.modules, name)
    loaded = []
    patches.when_loaded("mxnet", loaded.append)
    try:
        with pytest.raises(KeyError):
            importlib.import_module("mxnet")
        assert not loaded
        monkeypatch.setenv("MXNET_IS_FIXED", "1")
        assert loaded == [importlib.import_module("mxnet")]
        assert loaded[0].part is sys.modules["mxnet.part"]
    finally:
        for name in ("mxnet", "mxnet.part"):
            sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("version", "warns"),
    [("1.5.1", True), ("1.6.0", False), ("1.7.0.post2", False), ("1.9.1", False), ("2.0.0", True)],
)
def test_untested_versions_warn(version, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        versions.warn_if_untested(version)
    assert [f"untested with MXNet {version}" in str(each.message) for each in caught] == [
        True
    ] * warns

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


def test_batchload_first_is_enough_without_distutils_and_numpy_bool():
    code = """
import importlib.util, sys
import batchload
assert not {"mxnet", "numba"} & set(sys.modules)
assert importlib.util.find_spec("mxnet")

import numpy
vars(numpy).pop("bool", None)
getattr(numpy, "__deprecated_attrs__", {}).pop("bool", None)
find_spec = importlib.util.find_spec
importlib.util.find_spec = lambda name, *a: None if name == "distutils" else find_spec(name, *a)
sys.modules.pop("distutils", None)

import mxnet
assert find_spec("distutils.version").loader is None
assert not any(type(finder).__module__.startswith("batchload") for finder in sys.meta_path)
"""
    assert run_python(code + USE_BOTH).stdout == "[2.0, 2.0]\n"


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="there batchload has to come first")
def test_mxnet_first():
    assert run_python("import mxnet, batchload" + USE_BOTH).stdout == "[2.0, 2.0]\n"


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

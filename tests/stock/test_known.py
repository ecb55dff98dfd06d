"""Each class in the table is recognised, and none is once any of its code has been replaced."""

import functools
import importlib

import pytest

from batchload.stock import known

ENTRIES = [(module, name) for module, classes in known._CLASSES.items() for name in classes]


def bare(cls):
    """An instance with no state, which recognition does not look at."""
    return object.__new__(type("Plain", (cls,), {"__del__": lambda self: None}))


def disguised(function):
    return functools.wraps(function)(lambda *args, **kwargs: None)


@pytest.mark.parametrize(("module", "name"), ENTRIES)
def test_only_a_class_that_runs_its_own_code_is_recognised(module, name, monkeypatch):
    cls = getattr(pytest.importorskip(module), name, None)
    if cls is None:
        pytest.skip("this release has no such class")
    entry = known._CLASSES[module][name]
    assert known.recognise(bare(cls)) == name

    for method in entry.methods:
        replacement = disguised(getattr(cls, method, print))
        assert known.recognise(bare(type("Own", (cls,), {method: replacement}))) is None
        vars(instance := bare(cls))[method] = replacement
        assert known.recognise(instance) is None
        with monkeypatch.context() as patch:
            patch.setattr(cls, method, replacement, raising=False)
            assert known.recognise(bare(cls)) is None

    for home, _, function in (call.rpartition(".") for call in entry.calls):
        owner = importlib.import_module(home or module)
        with monkeypatch.context() as patch:
            patch.setattr(owner, function, disguised(getattr(owner, function)))
            assert known.recognise(bare(cls)) is None


def test_a_name_alone_is_not_enough():
    impostor = type("SimpleDataset", (), {"__module__": "mxnet.gluon.data.dataset"})
    assert known.recognise(impostor()) is None

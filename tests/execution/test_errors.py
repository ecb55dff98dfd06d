"""Exceptions on their way from a worker."""

import pickle
import sys
import threading
import traceback

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon
from mxnet.gluon.data.vision.transforms import ToTensor

from tests.execution import light
from tests.execution.support import numbers, workers_of
from tests.helpers import assert_same, needs_fork


def whole_text(error):
    return "".join(traceback.format_exception(type(error), error, error.__traceback__))


def test_an_exception_keeps_its_type_and_the_workers_go_on(load, method):
    class Local(Exception):
        pass

    class Picky(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.first = first

    class Locked(Exception):
        def __init__(self):
            super().__init__("locked out")
            self.lock = threading.Lock()

    def unknown_to_the_loader():
        return type("Fresh", (Exception,), {})("made late")

    cases = [
        (lambda: ValueError("bad value"), ValueError, "bad value"),
        (lambda: KeyError(object()), KeyError, "object at"),
        (lambda: FileNotFoundError(2, "gone", "a.jpg"), FileNotFoundError, "'a.jpg'"),
        (lambda: EOFError("short file"), EOFError, "short file"),
        (lambda: BrokenPipeError("their pipe"), BrokenPipeError, "their pipe"),
        (lambda: Local("mine"), Local, "mine"),
        (lambda: Picky(1, 2), Picky, "1 and 2"),
        (Locked, Locked, "locked out"),
        (unknown_to_the_loader, RuntimeError, "Fresh: made late"),
        (StopIteration, RuntimeError, "StopIteration"),
        (lambda: SystemExit(3), RuntimeError, "SystemExit(3)"),
    ]
    makers = [case[0] for case in cases]

    def fail_on_negative(index):
        if index < 0:
            raise makers[-index - 1]()
        return index

    order = []
    loader = load(light.Indexed(4, fail_on_negative), method, batch_size=None, batch_sampler=order)
    workers = set(workers_of(loader))
    for number, (_, kind, text) in enumerate(cases, 1):
        order[:] = [[-number, 0]]
        with pytest.raises(kind) as caught:
            list(loader)
        assert type(caught.value) is kind
        assert text in str(caught.value)
        assert "in fail_on_negative" in whole_text(caught.value)
        assert f"sample {-number}" in whole_text(caught.value).replace("samples", "sample")
    order[:] = [[1, 2]]
    assert next(iter(loader)).asnumpy().tolist() == [1, 2]
    assert set(workers_of(loader)) == workers


def test_a_stock_transform_that_cannot_be_batched_after_all_runs_in_a_worker(load):
    dataset = numbers(lambda _: np.random.rand(2, 2, 3)).transform_first(ToTensor())
    with pytest.raises((ValueError, AssertionError), match="NDArray") as caught:
        list(load(dataset, "spawn", num_workers=1))
    assert "in a worker process" in whole_text(caught.value)


def test_an_operators_late_error_names_its_sample(load):
    def draw(value):
        return mx.nd.random.normal(0, -1.0 if value == 5 else 1.0, shape=2)

    with pytest.raises(mx.base.MXNetError) as caught:
        list(load(numbers(draw)))
    assert "sample 5" in whole_text(caught.value)


def test_bad_samples_are_skipped(load, method):
    class Bad(Exception):
        pass

    def picky(value):
        if value in (1, 4, 5, 6, 7):
            raise Bad(f"no {value}")
        return light.noisy(value)

    def collate(samples):
        return np.array(samples)

    for batchify_fn in (None, collate):
        options = {"on_error": "skip", "batchify_fn": batchify_fn}
        loader = load(numbers(picky, 12), method, **options)
        with pytest.warns(RuntimeWarning, match="skipped sample"):
            batches = list(loader)
            assert_same(batches, list(load(numbers(picky, 12), num_workers=0, **options)))
        assert len(batches) == 2
        assert [(bad.index, type(bad.error)) for bad in loader.errors] == [
            (index, Bad) for index in (1, 4, 5, 6, 7)
        ]


def test_a_result_that_cannot_be_sent_is_named(load):
    loader = load(numbers(int), batchify_fn=lambda samples: threading.Lock())
    with pytest.raises(TypeError, match=r"samples 0, 1, 2, 3 cannot be sent.*lock"):
        list(loader)


def test_a_result_that_cannot_be_read_back_is_named(load):
    loader = load(numbers(int), batchify_fn=lambda samples: type("Fresh", (), {})())
    with pytest.raises(TypeError, match=r"samples 0, 1, 2, 3 cannot be read back.*Fresh"):
        list(loader)


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_code_that_cannot_be_sent_fails_at_once_by_name(load, method):
    guard = threading.Lock()
    with pytest.raises(pickle.PicklingError, match=r"guard, used by <lambda>, \(lock\)"):
        load(numbers(lambda value: guard.locked() or value), method)
    with pytest.raises(pickle.PicklingError, match=r"Indexed\.held\[1\]\['db'\] \(lock\)"):
        load(light.Indexed(4, max, 0, {"db": guard}), method)


def test_a_module_that_workers_cannot_import_fails_at_once(load, monkeypatch):
    module = type(sys)("made_by_hand")
    exec("import os\ndef same(value): return os.getpid() and value", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ModuleNotFoundError, match="made_by_hand"):
        load(numbers(module.same), "spawn")


@needs_fork
def test_samples_that_cannot_be_sent(load):
    samples = gluon.data.SimpleDataset([(n and threading.Lock(), n) for n in range(4)])
    dataset = samples.transform(light.opaque(lambda lock, number: number))
    with pytest.warns(RuntimeWarning, match="runs in the loader's process"):
        assert next(iter(load(dataset))).asnumpy().tolist() == [0, 1, 2, 3]
    with pytest.raises(pickle.PicklingError, match=r"cannot be sent.*lock.*samples 0, 1"):
        list(load(dataset, "spawn"))

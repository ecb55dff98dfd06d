import abc
import importlib.util

import numpy as np
import pytest
from mxnet import gluon

import batchload
from tests.helpers import run_python

STOCK = gluon.data.DataLoader


@pytest.fixture
def installed():
    batchload.install()
    yield
    batchload.uninstall()


def test_both_names_give_our_loader_until_it_is_undone(installed):
    batchload.install()
    kept = gluon.data.DataLoader
    for cls in (kept, gluon.data.dataloader.DataLoader):
        loader = cls([1, 2, 3], 2, seed=1)
        assert type(loader) is batchload.DataLoader
    batchload.uninstall()
    batchload.uninstall()
    assert gluon.data.DataLoader is gluon.data.dataloader.DataLoader is STOCK
    assert type(kept([1, 2, 3], 2)) is STOCK
    assert [batch.asnumpy().tolist() for batch in loader] == [[1, 2], [3]]


def test_every_loader_is_still_an_instance(installed):
    early = type("Early", (STOCK,), {})
    for loader in (STOCK([1], 1), early([1], 1), gluon.data.DataLoader([1], 1)):
        assert isinstance(loader, gluon.data.DataLoader)
        assert isinstance(loader, STOCK)
    assert not isinstance([], gluon.data.DataLoader)


def test_a_subclass_keeps_gluons_code(installed):
    class Mine(gluon.data.DataLoader, abc.ABC):
        def __init__(self, dataset):
            gluon.data.DataLoader.__init__(self, dataset, 2, num_workers=1, thread_pool=True)

    loader = Mine([1, 2, 3])
    assert type(loader) is Mine
    assert loader._worker_pool is not None
    assert len(list(loader)) == 2
    assert not isinstance(STOCK([1], 1), Mine)


def test_the_estimator_takes_loaders_from_before_and_after(installed):
    from mxnet.gluon.contrib import estimator

    dataset = gluon.data.ArrayDataset(np.ones((8, 3), np.float32), np.zeros(8, np.float32))
    net = gluon.nn.Dense(2)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    fitter = estimator.Estimator(net, gluon.loss.SoftmaxCrossEntropyLoss(), trainer=trainer)
    fitter.fit(gluon.data.DataLoader(dataset, 4), STOCK(dataset, 4), epochs=1)
    assert trainer.optimizer.num_update == 2


def test_installing_before_mxnet_is_imported():
    run_python(
        """
        import sys, batchload
        batchload.install()
        batchload.uninstall()
        batchload.install()
        assert "mxnet" not in sys.modules
        from mxnet.gluon.data import DataLoader
        assert type(DataLoader([1], 1)) is batchload.DataLoader
        batchload.uninstall()
        from mxnet import gluon
        assert gluon.data.DataLoader is batchload.DataLoader.__base__
        """
    )


@pytest.mark.skipif(not importlib.util.find_spec("gluoncv"), reason="needs GluonCV")
@pytest.mark.parametrize(
    "start", ["batchload.install(); import gluoncv", "import gluoncv; batchload.install()"]
)
def test_gluoncvs_loaders_in_either_order(start):
    run_python(
        f"""
        import batchload, numpy as np
        {start}
        from mxnet import gluon
        dataset = gluon.data.SimpleDataset([(np.ones(2), np.ones((n, 5))) for n in (1, 2)])
        # From NumPy 1.24 on, this class needs equally many boxes. It still pads none to one.
        detection = gluoncv.data.DetectionDataLoader([(np.ones(2), np.ones((0, 5)))] * 2, 2)
        assert next(iter(detection))[1].shape == (2, 1, 5)
        def change(x, y):
            return x + 1, len(y)
        for workers in (0, 1):
            loader = gluoncv.data.RandomTransformDataLoader(
                [change], dataset, 1, 2, num_workers=workers
            )
            assert next(iter(loader))[0].asnumpy().tolist() == [[2, 2], [2, 2]]
            assert isinstance(loader, gluon.data.DataLoader)
        """
    )

"""The profiler under MXNet's own training loops."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon
from mxnet.gluon.contrib import estimator
from mxnet.gluon.contrib.estimator import event_handler

from batchload import DataLoader, Profiler

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FEATURES, LABELS = np.ones((6, 2), np.float32), np.zeros(6, np.float32)


def loader(clock, wait, make=gluon.data.DataLoader):
    def batchify(samples):
        clock.spend(wait)
        return [mx.nd.array(np.array(field)) for field in zip(*samples)]

    return make(gluon.data.ArrayDataset(FEATURES, LABELS), 2, batchify_fn=batchify)


def an_estimator(clock):
    class Net(gluon.nn.Dense):
        def forward(self, x):
            clock.queue(10)
            return super().forward(x)

    net = Net(2, in_units=2)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    return estimator.Estimator(net, gluon.loss.SoftmaxCELoss(), trainer=trainer, context=mx.cpu())


def test_the_handler_times_training_and_validation_apart(clock):
    class Checkpoint(event_handler.EpochEnd):
        def epoch_end(self, estimator):
            clock.spend(1000)

    profiler, model = Profiler(), an_estimator(clock)
    handlers = [profiler.handler(), Checkpoint()]
    model.fit(loader(clock, 1, DataLoader), loader(clock, 2), epochs=2, event_handlers=handlers)
    model.evaluate(loader(clock, 2))  # no longer watched
    assert profiler.totals("train") == {"data": 6, "compute": 60}
    assert profiler.totals("validation") == {"data": 12, "compute": 60}


def test_the_handler_survives_an_exception_and_an_early_stop(clock):
    class Crash(event_handler.BatchEnd):
        def batch_end(self, estimator, **kwargs):
            raise KeyError

    profiler, model = Profiler(), an_estimator(clock)
    handler = profiler.handler()
    with pytest.raises(KeyError):
        model.fit(loader(clock, 1), epochs=1, event_handlers=[handler, Crash()])
    clock.spend(1000)
    model.fit(loader(clock, 1), batches=2, event_handlers=[handler])
    assert profiler.totals() == {"data": 3, "compute": 20}


def test_the_estimator_accepts_watched_loaders(clock):
    profiler = Profiler()
    train = profiler.watch(loader(clock, 1, DataLoader))
    an_estimator(clock).fit(train, profiler.watch(loader(clock, 2), "test"), epochs=1)
    assert profiler.totals("train") == {"data": 3, "compute": 30}
    assert profiler.totals("test") == {"data": 6, "compute": 30}


def test_module_fit(clock):
    class Slow(mx.io.NDArrayIter):
        def getdata(self):
            clock.spend(1)
            return super().getdata()

    class Module(mx.mod.Module):
        def forward(self, *args, **kwargs):
            clock.queue(10)
            super().forward(*args, **kwargs)

    profiler = Profiler()
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
    Module(mx.sym.SoftmaxOutput(net, name="softmax")).fit(
        profiler.watch(Slow(FEATURES, LABELS, 2)),
        profiler.watch(loader(clock, 2, DataLoader).as_data_iter(), "validation"),
        num_epoch=2,
        epoch_end_callback=lambda *_: clock.spend(1000),
    )
    assert profiler.totals("train") == {"data": 6, "compute": 60}
    assert profiler.totals("validation") == {"data": 12, "compute": 60}
    assert profiler.as_dict()["loops"]["validation"]["stages"]

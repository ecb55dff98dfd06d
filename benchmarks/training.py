"""Whole training epochs through both loaders, which show where the gain ends."""

from __future__ import annotations

import argparse
import itertools
from typing import Any, Callable, Iterable, NamedTuple

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon.model_zoo import vision

import batchload
from benchmarks import data, lineup, workloads
from benchmarks.report import Section, number, table
from benchmarks.timing import Contender, race

_CLASSES = 10


class Job(NamedTuple):
    title: str
    workload: str
    images: int
    make_net: Callable[[], gluon.HybridBlock]


def _perceptron() -> gluon.HybridBlock:
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(128, "relu"), gluon.nn.Dense(64, "relu"), gluon.nn.Dense(_CLASSES))
    return net


def resnet_20() -> gluon.HybridBlock:
    layers, channels = [3, 3, 3], [16, 16, 32, 64]
    return vision.ResNetV1(vision.BasicBlockV1, layers, channels, _CLASSES, thumbnail=True)


_JOBS = (
    Job("A small net: a perceptron with layers of 128 and 64", "mnist", 12_000, _perceptron),
    Job("A large net: ResNet-20", "cifar", 768, resnet_20),
)


def run(options: argparse.Namespace) -> Section:
    rounds = 1 if options.quick else 3
    method = (
        "Forward, backward and an SGD step for each batch, on the CPU, with the transforms written "
        "the stock way: only the loader's class differs. Each loader's first batch is checked. The "
        f"loaders then take turns at whole epochs, {rounds} each, and the clock stops when MXNet "
        "has finished. The limit trains on batches that were loaded beforehand."
    )
    section = Section("Training", [method])
    for job in _JOBS:
        section.parts += [
            f"### {job.title}",
            f"The first {job.images:,} images of `{job.workload}`.",
            _measure(job, rounds),
        ]
    return section


def _measure(job: Job, rounds: int) -> str:
    source = workloads.source(job.workload).take(job.images)
    dataset, size = workloads.stock_way(job.workload, source), data.BATCH_SIZES[job.workload]
    classes = {"Gluon": gluon.data.DataLoader, "batchload": batchload.DataLoader}
    loaders: dict[str, Iterable[Any]] = {}
    for (name, cls), workers in itertools.product(classes.items(), (0, 2)):
        nd.waitall()  # before Gluon forks
        loader = loaders[f"{name}, {workers} workers"] = cls(
            dataset, size, True, num_workers=workers
        )
        lineup.check_first_batch(name, job.workload, loader)
    loaded = loaders["Limit: no loading"] = list(loaders["batchload, 0 workers"])

    net = job.make_net()
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True, static_shape=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9})
    _training(net, trainer, loaded[:2])()
    contenders = {name: _training(net, trainer, loader) for name, loader in loaders.items()}
    rates = race(contenders, rounds, warm_up=False)

    stock = max(rate.median for name, rate in rates.items() if name.startswith("Gluon"))
    rows = [
        (name, f"{job.images / rate.median:.2f}", rate, number(rate.median / stock) + "×")
        for name, rate in rates.items()
    ]
    return table(["Loader", "Seconds per epoch", "Images per second", "Over stock"], rows)


def _training(net: gluon.Block, trainer: gluon.Trainer, loader: Iterable[Any]) -> Contender:
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    loss_of.hybridize()

    def epoch() -> int:
        count = 0
        for images, indices in loader:
            # The batches of Gluon's workers are in shared memory, which a net on the CPU refuses.
            images, labels = (
                images.as_in_context(mx.cpu()),
                indices.as_in_context(mx.cpu()) % _CLASSES,
            )
            with autograd.record():
                loss = loss_of(net(images), labels)
            loss.backward()
            trainer.step(len(images))
            count += len(images)
        nd.waitall()
        return count

    return epoch

"""Small detectors, trained through GluonCV's presets under both loaders, learn the same."""

from __future__ import annotations

import argparse
import random
import statistics
from typing import Any, Callable, NamedTuple

import mxnet as mx
import numpy as np
from gluoncv import loss, model_zoo
from gluoncv.data import batchify
from gluoncv.data.transforms import presets
from mxnet import autograd, gluon, nd

import batchload
from benchmarks.report import Section, Target, table
from examples.train_ssd import Backbone, shapes

SIZE, BATCH_SIZE, CLASSES = 64, 8, ["square", "disc"]
TRAINING_SAMPLES, TEST_SAMPLES = 512, 96
LOADERS = {"Gluon": gluon.data.DataLoader, "batchload": batchload.DataLoader}
METHOD = f"""\
Each net trains for {TRAINING_SAMPLES // BATCH_SIZE} steps of {BATCH_SIZE} drawn pictures of discs \
and squares, through GluonCV's training preset at {SIZE}×{SIZE}. A seed sets the first weights and \
all draws. The loss is then measured on {TEST_SAMPLES} other pictures, which Gluon's loader \
augmented once for all runs. The spread is the range of Gluon's losses over the seeds."""


class Detector(NamedTuple):
    net: gluon.HybridBlock
    preset: Any
    batchify_fn: Any
    loss_of: Callable[..., nd.NDArray]  # takes the fields of a batch

    def loss_on(self, batch: Any) -> nd.NDArray:
        """GluonCV's batchify functions return shared memory, which a net on the CPU refuses."""
        return self.loss_of(*(field.as_in_context(mx.cpu()) for field in batch))


def ssd() -> Detector:
    sizes, ratios = [12, 24, 40, 64], [[1, 2, 0.5]] * 3
    net = model_zoo.SSD(None, SIZE, Backbone, None, sizes, ratios, [8, 16, 32], CLASSES)
    net.initialize()
    with autograd.train_mode():
        anchors = net(nd.zeros((1, 3, SIZE, SIZE)))[2]
    multibox = loss.SSDMultiBoxLoss()

    def loss_of(images: nd.NDArray, *targets: nd.NDArray) -> nd.NDArray:
        return multibox(*net(images)[:2], *targets)[0][0].sum()

    preset = presets.ssd.SSDDefaultTrainTransform(SIZE, SIZE, anchors)
    return Detector(net, preset, batchify.Tuple([batchify.Stack()] * 3), loss_of)


def yolo() -> Detector:
    layers, anchors = Backbone().stages, [[10, 10, 18, 18], [28, 28, 46, 46]]
    net = model_zoo.YOLOV3([layers[:3], layers[3]], [16, 8], anchors, [8, 16], CLASSES)
    net.initialize()

    def loss_of(images: nd.NDArray, *targets: nd.NDArray) -> nd.NDArray:
        return nd.add_n(*net(images, targets[-1], *targets[:-1])).mean()

    join = batchify.Tuple([batchify.Stack()] * 6 + [batchify.Pad(pad_val=-1)])
    return Detector(net, presets.yolo.YOLO3DefaultTrainTransform(SIZE, SIZE, net), join, loss_of)


def run(options: argparse.Namespace) -> Section:
    pictures = [
        (nd.array(image, dtype="uint8"), np.array(boxes, float))
        for image, boxes in shapes(2 * (TRAINING_SAMPLES + TEST_SAMPLES))
        if boxes
    ]
    training, test = pictures[:TRAINING_SAMPLES], pictures[-TEST_SAMPLES:]
    seeds, rows, targets = range(2 if options.quick else 4), [], []
    for title, make in {"SSD": ssd, "YOLOv3": yolo}.items():
        untrained = _seeded(make, seed=len(seeds))
        batches = list(_loader(gluon.data.DataLoader, untrained, test))
        rows.append((title, "untrained", "", f"{_test_loss(untrained, batches):.3f}"))
        losses, means = {}, {}
        for name, cls in LOADERS.items():
            trained = (_trained(_seeded(make, seed), cls, training) for seed in seeds)
            losses[name] = [_test_loss(detector, batches) for detector in trained]
            means[name] = statistics.mean(losses[name])
            each = ", ".join(f"{value:.3f}" for value in losses[name])
            rows.append((title, name, each, f"{means[name]:.3f}"))
        share = abs(means["batchload"] - means["Gluon"]) / np.ptp(losses["Gluon"])
        targets.append(Target.at_most(f"{title}: the means' difference, in spreads", share, 1))
    figures = table(["Net", "Loader", "Loss for each seed", "Mean"], rows, text_columns=2)
    return Section("Detectors learn the same", [METHOD, figures], targets)


def _seeded(make: Callable[[], Detector], seed: int) -> Detector:
    for module in (random, np.random, mx.random):
        module.seed(seed)
    detector = make()
    detector.net.hybridize()
    return detector


def _loader(cls: type, detector: Detector, pictures: list[Any]) -> Any:
    dataset = gluon.data.SimpleDataset(pictures).transform(detector.preset)
    return cls(dataset, BATCH_SIZE, shuffle=True, batchify_fn=detector.batchify_fn)


def _trained(detector: Detector, cls: type, pictures: list[Any]) -> Detector:
    trainer = gluon.Trainer(detector.net.collect_params(), "adam", {"learning_rate": 0.004})
    loader = _loader(cls, detector, pictures)
    if cls is batchload.DataLoader and "GluonCV's preset" not in str(loader.explain()):
        raise SystemExit("the preset was not recognised, so both loaders would run the same code")
    for batch in loader:
        with autograd.record():
            total = detector.loss_on(batch)
        total.backward()
        trainer.step(1)
    return detector


def _test_loss(detector: Detector, batches: list[Any]) -> float:
    with autograd.record():  # YOLO gives its losses only then
        return statistics.mean(float(detector.loss_on(batch).asscalar()) for batch in batches)

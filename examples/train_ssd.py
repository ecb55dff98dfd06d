"""Train GluonCV's SSD, with its augmentation and its targets made for whole batches.

    python examples/train_ssd.py

It draws its own pictures of discs and squares, and trains a small backbone on them. With --voc it
reads Pascal VOC 2007 and 2012 from a folder instead. Needs GluonCV.
"""

import argparse
import time

import gluoncv
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

import batchload
from batchload import targets
from batchload import transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE = 96


def augmentation(size, interpolation=1):
    colours = [T.RandomBrightness(0.125), T.RandomContrast(0.5), T.RandomSaturation(0.5)]
    return T.Compose(
        [
            *(T.RandomApply(change) for change in [*colours, T.RandomHue(0.05)]),
            T.RandomExpand(4, fill=[255 * mean for mean in MEAN]),
            T.RandomIoUCrop(),
            T.Resize(size, interpolation=interpolation),
            T.RandomFlipLeftRight(),
            T.ToTensor(),
            T.Normalize(MEAN, STD),
        ]
    )


def shapes(count):
    """Pictures of mixed sizes, each with rows of xmin, ymin, xmax, ymax and a class."""
    rng, samples = np.random.RandomState(0), []
    for _ in range(count):
        height, width = rng.randint(80, 130, 2)
        image, boxes = rng.randint(0, 90, (height, width, 3), np.uint8), []
        ys, xs = np.indices((height, width)) + 0.5
        for is_disc in rng.randint(0, 2, rng.randint(0, 4)):
            radius = rng.randint(12, 30)
            x, y = rng.randint(radius, (width - radius, height - radius))
            distance = np.hypot(xs - x, ys - y) if is_disc else np.maximum(abs(xs - x), abs(ys - y))
            image[distance < radius] = rng.randint(130, 256, 3)
            boxes.append([x - radius, y - radius, x + radius, y + radius, is_disc])
        samples.append((image, boxes))
    return gluon.data.SimpleDataset(samples)


class Backbone(gluon.HybridBlock):
    """Feature maps with steps of 8, 16 and 32 pixels."""

    def __init__(self, **unused):
        super().__init__()
        self.stages = gluon.nn.HybridSequential()
        for channels in (16, 32, 48, 64, 64):
            stage = gluon.nn.HybridSequential()
            stage.add(gluon.nn.Conv2D(channels, 3, 2, 1), gluon.nn.BatchNorm())
            stage.add(gluon.nn.Activation("relu"))
            self.stages.add(stage)

    def hybrid_forward(self, F, x):
        maps = [x]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-3:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--voc", help="the folder that holds VOC2007 and VOC2012")
    parser.add_argument("--samples", type=int, default=1024, help="how many pictures to draw")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()

    mx.random.seed(0)
    dataset = gluoncv.data.VOCDetection(options.voc) if options.voc else shapes(options.samples)
    classes = getattr(dataset, "classes", ["square", "disc"])
    sizes, ratios, steps = [16, 32, 56, 96], [[1, 2, 0.5]] * 3, [8, 16, 32]
    net = gluoncv.model_zoo.SSD(None, SIZE, Backbone, None, sizes, ratios, steps, classes)
    net.initialize()
    with autograd.train_mode():
        anchors = net(mx.nd.zeros((1, 3, SIZE, SIZE)))[2]
    net.hybridize()

    dataset = dataset.transform_batch(augmentation(SIZE), boxes=1)
    dataset = dataset.transform_batch(targets.SSD(anchors), boxes=1)
    loader = batchload.DataLoader(dataset, options.batch_size, shuffle=True, num_workers=2, seed=0)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.002})
    multibox = gluoncv.loss.SSDMultiBoxLoss()
    for epoch in range(1, options.epochs + 1):
        started, losses = time.perf_counter(), []
        for images, class_targets, box_targets in loader:
            with autograd.record():
                scores, offsets, _ = net(images)
                (loss,), _, _ = multibox(scores, offsets, class_targets, box_targets)
            loss.backward()
            trainer.step(1)  # the loss is already divided by the number of matched anchors
            losses.append(loss.sum().asscalar())
        print(f"epoch {epoch}: {time.perf_counter() - started:.1f} s, loss {np.mean(losses):.3f}")


if __name__ == "__main__":
    main()

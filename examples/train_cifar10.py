"""Train a small convolutional net on CIFAR-10, with random crops and flips.

    python examples/train_cifar10.py --data DIR

DIR holds CIFAR-10's binary version, or 32×32 images as train/<class>/ and test/<class>/.
"""

import argparse
import pathlib
import time

import mxnet as mx
from mxnet import autograd, gluon
from mxnet.gluon import nn

from batchload import DataLoader, datasets
from batchload import transforms as T

TO_INPUT = [T.ToTensor(), T.Normalize((0.491, 0.482, 0.447), (0.247, 0.243, 0.262))]
AUGMENT = [T.RandomCrop(32, pad=4), T.RandomFlipLeftRight()]


def read(folder):
    """The training set, the test set and the number of classes."""
    if folder and (folder / "train").is_dir():
        train, test = (datasets.ImageFolderDataset(folder / name) for name in ("train", "test"))
        if train.synsets != test.synsets:
            raise SystemExit(f"train/ and test/ in {folder} must have the same class folders")
        return train, test, len(train.synsets)
    place = {"root": folder} if folder else {}
    return datasets.CIFAR10(train=True, **place), datasets.CIFAR10(train=False, **place), 10


def build_net(classes):
    net = nn.HybridSequential()
    for channels in (16, 32, 64):
        net.add(nn.Conv2D(channels, 3, padding=1, use_bias=False), nn.MaxPool2D())
        net.add(nn.BatchNorm(), nn.Activation("relu"))
    net.add(nn.Dense(classes))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    return net


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=pathlib.Path, help="the folder (default: download CIFAR-10)")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    train, test, classes = read(options.data)
    shared = {"batch_size": options.batch_size, "num_workers": options.workers}
    train_loader = DataLoader(
        train.transform_batch(T.Compose(AUGMENT + TO_INPUT)),
        shuffle=True,
        seed=options.seed,
        **shared,
    )
    test_loader = DataLoader(test.transform_batch(T.Compose(TO_INPUT)), **shared)
    print(train_loader.explain())

    mx.random.seed(options.seed)
    net = build_net(classes)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.002})
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

    for epoch in range(1, options.epochs + 1):
        started, total_loss = time.perf_counter(), 0.0
        for images, labels in train_loader:
            with autograd.record():
                losses = cross_entropy(net(images), labels)
            losses.backward()
            trainer.step(len(labels))
            total_loss += losses.sum().asscalar()
        seconds = time.perf_counter() - started

        metric = mx.metric.Accuracy()
        for images, labels in test_loader:
            metric.update(labels, net(images))
        print(
            f"epoch {epoch}: {seconds:.1f} s, loss {total_loss / len(train):.3f}, "
            f"test accuracy {metric.get()[1]:.1%}"
        )


if __name__ == "__main__":
    main()

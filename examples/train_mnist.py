"""Train a small net on Fashion-MNIST or MNIST.

    python examples/train_mnist.py --data /usr/share/datasets/fashion-mnist --compare

With --compare it trains twice under the same seeds, through Gluon's loader and through batchload's,
and checks that the weights are identical.
"""

import argparse
import sys
import time

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon.data.vision import transforms as gluon_transforms

import batchload
from batchload import transforms as T

MEAN, STD = 0.286, 0.353


def with_gluon(dataset, batch_size, shuffle):
    steps = [gluon_transforms.ToTensor(), gluon_transforms.Normalize(MEAN, STD)]
    dataset = dataset.transform_first(gluon_transforms.Compose(steps))
    return gluon.data.DataLoader(dataset, batch_size, shuffle)


def with_batchload(dataset, batch_size, shuffle):
    dataset = dataset.transform_batch(T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)]))
    return batchload.DataLoader(dataset, batch_size, shuffle)


def accuracy(net, loader):
    hits = [net(images).asnumpy().argmax(axis=1) == labels.asnumpy() for images, labels in loader]
    return np.concatenate(hits).mean()


def train(make_loader, train_set, test_set, options):
    """Return the trained weights."""
    print(make_loader.__name__.replace("_", " "))
    np.random.seed(options.seed)
    mx.random.seed(options.seed)
    train_loader = make_loader(train_set, options.batch_size, shuffle=True)
    test_loader = make_loader(test_set, options.batch_size, shuffle=False)

    net = gluon.nn.HybridSequential()
    for units in (128, 64):
        net.add(gluon.nn.Dense(units, activation="relu"))
    net.add(gluon.nn.Dense(10))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.02, "momentum": 0.9})
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

    for epoch in range(1, options.epochs + 1):
        started = time.perf_counter()
        for images, labels in train_loader:
            with autograd.record():
                loss = cross_entropy(net(images), labels)
            loss.backward()
            trainer.step(len(labels))
            loss.wait_to_read()  # or the loop would queue a whole epoch ahead of MXNet
        seconds = time.perf_counter() - started
        print(f"  epoch {epoch}: {seconds:.1f} s, test accuracy {accuracy(net, test_loader):.1%}")
    return [parameter.data().asnumpy() for parameter in net.collect_params().values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a folder with the four IDX files (default: download them)")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compare", action="store_true", help="also train through Gluon's loader")
    options = parser.parse_args()

    place = {"root": options.data} if options.data else {}
    datasets = [batchload.datasets.FashionMNIST(train=split, **place) for split in (True, False)]
    weights = train(with_batchload, *datasets, options)
    if options.compare:
        stock_weights = train(with_gluon, *datasets, options)
        if not all(map(np.array_equal, weights, stock_weights)):
            sys.exit("The weights differ.")
        print("The weights are identical.")


if __name__ == "__main__":
    main()

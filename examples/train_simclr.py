"""Learn image features without labels, from two views of each image (SimCLR; Chen et al., 2020).

    python examples/train_simclr.py

It trains on the sample of Fashion-MNIST that comes with batchload, or with --data on a full copy.
"""

import argparse
import time

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

import batchload
from batchload import transforms as T
from batchload.cli.demo import SAMPLE

TEMPERATURE = 0.2

VIEW = T.Compose(
    [
        T.RandomResizedCrop(28, scale=(0.4, 1)),
        T.RandomFlipLeftRight(),
        T.RandomApply(T.RandomColorJitter(0.4, 0.4), p=0.8),
        T.RandomApply(T.GaussianBlur(3), p=0.5),
        T.ToTensor(),
    ]
)


def contrastive_loss(features):
    """Among all other rows, each has to pick the other view of its image, half a batch away."""
    count, features = len(features), nd.L2Normalization(features)
    likeness = nd.dot(features, features, transpose_b=True) / TEMPERATURE - 1e4 * nd.eye(count)
    partners = nd.array(np.roll(np.arange(count), count // 2))
    return -nd.pick(nd.log_softmax(likeness), partners).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default=SAMPLE, help="a folder with the four IDX files")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=128)
    options = parser.parse_args()

    mx.random.seed(0)
    dataset = batchload.datasets.FashionMNIST(options.data).transform_batch(T.Views([VIEW, VIEW]))
    loader = batchload.DataLoader(
        dataset, options.batch_size, shuffle=True, last_batch="discard", seed=0
    )
    net = gluon.nn.HybridSequential()
    for channels in (16, 32, 64):
        net.add(gluon.nn.Conv2D(channels, 3, 2, 1, activation="relu"))
    net.add(gluon.nn.Dense(128), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"))
    net.add(gluon.nn.Dense(32))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.003})

    for epoch in range(1, options.epochs + 1):
        started, losses = time.perf_counter(), []
        for first, second, _ in loader:
            with autograd.record():
                loss = contrastive_loss(net(nd.concat(first, second, dim=0)))
            loss.backward()
            trainer.step(1)
            losses.append(loss.asscalar())
        print(f"epoch {epoch}: {time.perf_counter() - started:.1f} s, loss {np.mean(losses):.3f}")


if __name__ == "__main__":
    main()

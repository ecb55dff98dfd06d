"""Train one network on several processes, with MXNet's parameter server or with Horovod.

    python examples/train_distributed.py                                    # one process
    horovodrun -np 2 python examples/train_distributed.py --engine horovod

For `--engine dist_sync`, see docs/resume-and-distributed.md. The data is generated: noisy images
in which the class says which row is bright.
"""

from __future__ import annotations

import argparse
import pathlib
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

import batchload
from batchload import transforms as T

CLASSES = 8
LEARNING_RATE = 0.5


def stripes(count: int, seed: int) -> gluon.data.Dataset:
    """Samples of (image, label, index). Every rank makes the same ones."""
    random = np.random.RandomState(seed)
    labels = random.randint(CLASSES, size=count).astype(np.int32)
    images = random.randint(100, size=(count, CLASSES, CLASSES, 1)).astype(np.uint8)
    images[np.arange(count), labels] += 150
    return gluon.data.ArrayDataset(images, labels, np.arange(count, dtype=np.int32))


def connect(engine: str, parameters: Any) -> tuple[gluon.Trainer, Any, int, int]:
    """The trainer, what to pass as `shard=`, this rank, and how many ranks' gradients add up."""
    settings = {"learning_rate": LEARNING_RATE}
    if engine == "horovod":
        import horovod.mxnet as hvd

        hvd.init()
        hvd.broadcast_parameters(parameters, root_rank=0)
        # Horovod's trainer takes the mean over the ranks by itself.
        return hvd.DistributedTrainer(parameters, "sgd", settings), hvd, hvd.rank(), 1
    store = mx.kv.create(engine)
    trainer = gluon.Trainer(parameters, "sgd", settings, kvstore=store)
    return trainer, store, store.rank, store.num_workers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", choices=["local", "dist_sync", "horovod"], default="local")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--samples", type=int, default=1025)
    parser.add_argument("--batch-size", type=int, default=32, help="for each rank")
    parser.add_argument("--report", type=pathlib.Path, help="a folder for what each rank saw")
    options = parser.parse_args()

    net = gluon.nn.Dense(CLASSES, in_units=CLASSES * CLASSES)
    net.initialize()
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    trainer, shard, rank, summed = connect(options.engine, net.collect_params())

    augment = T.Compose([T.RandomFlipLeftRight(), T.ToTensor()])
    train = batchload.DataLoader(
        stripes(options.samples, seed=0).transform_batch(augment),
        options.batch_size,
        shuffle=True,
        num_workers=2,
        shard=shard,  # every rank gets equally many batches, so no all-reduce waits for ever
    )
    test = batchload.DataLoader(
        stripes(201, seed=1).transform_batch(T.ToTensor()),
        options.batch_size,
        shard=shard,
        even_shards=False,  # every sample counts exactly once
    )

    trained = []
    for _ in range(options.epochs):
        for images, labels, indices in train:
            with autograd.record():
                loss = loss_of(net(images), labels)
            loss.backward()
            trainer.step(options.batch_size * summed)
            trained.append(indices.asnumpy())

    tested, correct = [], 0
    for images, labels, indices in test:
        correct += int((net(images).asnumpy().argmax(axis=1) == labels.asnumpy()).sum())
        tested += indices.asnumpy().tolist()
    print(f"rank {rank}: {len(trained)} steps, {correct} of {len(tested)} test samples right")

    if options.report:
        options.report.mkdir(parents=True, exist_ok=True)
        np.savez(
            options.report / f"rank{rank}.npz",
            trained=np.concatenate(trained).reshape(options.epochs, -1),
            tested=tested,
            correct=correct,
            weight=net.weight.data().asnumpy(),
        )


if __name__ == "__main__":
    main()

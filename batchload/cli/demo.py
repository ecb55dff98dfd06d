"""`batchload demo`: the same training through both loaders."""

from __future__ import annotations

import argparse
import pathlib
import sys
import time
from typing import Any, NamedTuple

from batchload.common.text import table

SAMPLE = pathlib.Path(__file__).parent / "sample"
_BATCH_SIZE = 100


class _Outcome(NamedTuple):
    start_up: float
    loading: float
    training: float
    accuracy: float
    weights: bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=_folder,
        default=SAMPLE,
        metavar="DIR",
        help="a folder with the four files of Fashion-MNIST or MNIST (default: a bundled sample)",
    )
    parser.add_argument("--epochs", type=_positive, default=3, metavar="N", help="default: 3")


def main(options: argparse.Namespace) -> int:
    try:
        from batchload import DataLoader
        from batchload.stock.gluon_data import stock_loader
    except Exception as error:  # MXNet fails to import with errors of many types
        return _fail(f"{type(error).__name__}: {error}\nRun 'batchload doctor' for the fix.")
    try:
        train, test = (_read(options.data, split) for split in (True, False))
    except (OSError, ValueError) as error:
        return _fail(str(error))

    origin = "a sample of Fashion-MNIST (Zalando Research)"
    print(
        f"Data: {origin if options.data == SAMPLE else options.data}, "
        f"{len(train):,} training and {len(test):,} test images.\n"
        f"Both loaders get the same dataset, ToTensor, seeds and net, and no workers. "
        f"Epochs: {options.epochs}, in batches of {_BATCH_SIZE}.\n",
        flush=True,
    )
    stock, ours = (_train(cls, train, test, options.epochs) for cls in (stock_loader(), DataLoader))
    print(_table(stock, ours))
    print(
        f"\nThe trained weights {'are identical' if stock.weights == ours.weights else 'differ'}."
    )
    print("The first start-up ever compiles batchload's kernels; later ones read them from disk.")
    return 0


def _folder(text: str) -> pathlib.Path:
    path = pathlib.Path(text).expanduser()
    if not path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return path


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def _fail(message: str) -> int:
    print(f"batchload demo: {message}", file=sys.stderr)
    return 1


def _read(folder: pathlib.Path, train: bool) -> Any:
    from mxnet.gluon.data.vision import transforms

    from batchload.datasets import FashionMNIST

    class Offline(FashionMNIST):
        _may_download = False

    dataset = Offline(str(folder), train=train)  # type: ignore[call-arg]
    if not len(dataset):
        raise ValueError(f"{folder} has no {'training' if train else 'test'} images")
    return dataset.transform_first(transforms.ToTensor())


def _train(loader_class: Any, train: Any, test: Any, epochs: int) -> _Outcome:
    import mxnet as mx
    import numpy as np
    from mxnet import autograd, gluon

    started = time.perf_counter()
    loader = loader_class(train, _BATCH_SIZE, shuffle=True)
    first_images, _ = next(iter(loader))
    mx.nd.waitall()
    start_up = time.perf_counter() - started

    np.random.seed(0)
    mx.random.seed(0)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(64, activation="relu"), gluon.nn.Dense(10))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    net(first_images).wait_to_read()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.003})
    loss = gluon.loss.SoftmaxCrossEntropyLoss()

    # MXNet works in the background, so each clock stops only once it has finished.
    training, started = 0.0, time.perf_counter()
    for _ in range(epochs):
        for images, labels in loader:
            mx.nd.waitall()
            loaded = time.perf_counter()
            with autograd.record():
                cost = loss(net(images), labels)
            cost.backward()
            trainer.step(len(labels))
            mx.nd.waitall()
            training += time.perf_counter() - loaded
    loading = time.perf_counter() - started - training

    correct = sum(
        int((net(images).asnumpy().argmax(axis=1) == labels.asnumpy()).sum())
        for images, labels in loader_class(test, _BATCH_SIZE)
    )
    weights = b"".join(each.data().asnumpy().tobytes() for each in net.collect_params().values())
    return _Outcome(start_up, loading, training, correct / len(test), weights)


def _table(stock: _Outcome, ours: _Outcome) -> str:
    def timed(name: str, before: float, after: float) -> tuple[str, ...]:
        return name, f"{before:.3f} s", f"{after:.3f} s", f"{before / after:.1f}x"

    rows = [
        ("", "Gluon", "batchload", "speed-up"),
        timed("loading", stock.loading, ours.loading),
        timed("training", stock.training, ours.training),
        timed("both", stock.loading + stock.training, ours.loading + ours.training),
        ("accuracy", f"{stock.accuracy:.1%}", f"{ours.accuracy:.1%}", ""),
        ("start-up", f"{stock.start_up:.3f} s", f"{ours.start_up:.3f} s", ""),
    ]
    return "\n".join(table(rows))

"""The other loaders. Each runs in a process of its own, in the environment that has it.

`adapter` names a generator in this package: given a workload and the photos' folder, it yields
finished (images, labels) batches, epoch after epoch.
"""

from __future__ import annotations

import importlib.metadata
import pathlib
import sys
from typing import NamedTuple

ROOT = pathlib.Path(__file__).resolve().parents[2]


class Peer(NamedTuple):
    name: str
    adapter: str
    workloads: tuple[str, ...]
    environment: str | None = None  # None is the running interpreter's
    distribution: str = "mxnet"

    @property
    def python(self) -> str:
        return str(ROOT / self.environment / "bin/python") if self.environment else sys.executable

    def version(self) -> str | None:
        """None if `make peers` has not built it."""
        if self.environment is None:
            return sys.modules[self.distribution].__version__
        folders = [str(path) for path in ROOT.glob(f"{self.environment}/lib/*/site-packages")]
        found = importlib.metadata.distributions(name=self.distribution, path=folders)
        return next((each.version for each in found), None)


_MNIST = ("mnist", "mnist-large")
_ALL = (*_MNIST, "cifar", "dense", "dense-hybridized", "photos", "imagenet", "validation")
_COMMON = ("mnist", "cifar", "photos")

STOCK = (
    Peer("Gluon, 0 workers", "gluon1.without_workers", _ALL),
    Peer("Gluon, 2 workers", "gluon1.with_workers", _ALL),
)
ARRAY_ITER = Peer("NDArrayIter, converted beforehand", "gluon1.array_iter", _MNIST)
RECORD_ITER = Peer("ImageRecordIter", "gluon1.record_iter", ("photos",))
GLUON_2 = Peer("Gluon 2.0, C++ loader", "gluon2.batches", _COMMON, ".venv-peers-gluon2")
PYTORCH = Peer("PyTorch, torchvision v2", "pytorch.per_sample", _COMMON, ".venv-peers", "torch")
PYTORCH_BATCHED = tuple(
    PYTORCH._replace(name=f"PyTorch, indexed by batch, {threads}", adapter=to, workloads=("mnist",))
    for threads, to in (
        ("1 thread", "pytorch.per_batch"),
        ("2 threads", "pytorch.per_batch_threaded"),
    )
)
DALI = Peer("DALI on the CPU", "dali.batches", _COMMON, ".venv-peers", "nvidia-dali-cuda120")
FFCV = Peer("FFCV, converted beforehand", "ffcv.batches", _COMMON[1:], ".venv-peers", "ffcv")

PEERS = (*STOCK, ARRAY_ITER, RECORD_ITER, GLUON_2, PYTORCH, *PYTORCH_BATCHED, DALI, FFCV)

"""A batch-first, drop-in replacement for MXNet Gluon's ``DataLoader``.

Importing it loads neither MXNet nor Numba, so that workers stay light: names load on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from batchload.bridge import patches, startup

if TYPE_CHECKING:
    from batchload import batchify, datasets, io, targets, transforms
    from batchload.checking.pipeline import check
    from batchload.checking.plotting import show
    from batchload.loader.data_loader import DataLoader
    from batchload.loader.dataset import transform_batch
    from batchload.loader.switching import install, uninstall
    from batchload.profiling.profiler import Profiler
    from batchload.sampling.buckets import BucketSampler

__version__ = "0.2.0"

__all__ = [
    "BucketSampler",
    "DataLoader",
    "Profiler",
    "batchify",
    "check",
    "datasets",
    "install",
    "io",
    "show",
    "targets",
    "transform_batch",
    "transforms",
    "uninstall",
]

_HOMES = {
    "BucketSampler": "sampling.buckets",
    "DataLoader": "loader.data_loader",
    "Profiler": "profiling.profiler",
    "check": "checking.pipeline",
    "install": "loader.switching",
    "show": "checking.plotting",
    "transform_batch": "loader.dataset",
    "uninstall": "loader.switching",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])


def _transform_batch(self: Any, fn: Any, *args: Any, **options: Any) -> Any:
    """Return a dataset whose batches pass through `fn`. See `batchload.transform_batch`."""
    return __getattr__("transform_batch")(self, fn, *args, **options)


def _extend_gluon(mxnet: Any) -> None:
    from batchload.bridge import profiler, seeding, versions  # here, since they need NumPy

    profiler.watch_state(mxnet)
    seeding.listen(mxnet)
    versions.warn_if_untested(mxnet.__version__)
    dataset = importlib.import_module("mxnet.gluon.data").Dataset
    patches.replace(dataset, "transform_batch", lambda _: _transform_batch)


startup.watch()  # for a copy that pip did not install, or installed while Python was running
patches.add_paths_for_old_pickles()
patches.when_loaded("mxnet", _extend_gluon)

"""The workloads' data and constants. It needs only NumPy, so every peer's process can import it."""

from __future__ import annotations

import functools
import pathlib

import numpy as np

CORES = 2

BATCH_SIZES = {
    "mnist": 100,
    "mnist-large": 10_000,
    "cifar": 128,
    "dense": 500,
    "dense-hybridized": 500,
    "photos": 64,
    "imagenet": 64,  # photos with colour jitter and lighting added
    "validation": 64,  # photos through Resize(256) and CenterCrop(224)
}

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
MEAN_255 = [255 * mean for mean in MEAN]
STD_255 = [255 * std for std in STD]
PAD = 4
CROP = 224
SHORT_SIDE = 256
DENSE_UNITS = (10, 35, 10)

_SHAPES = {
    "mnist": (60_000, 28, 28, 1),
    "mnist-large": (60_000, 28, 28, 1),
    "cifar": (50_000, 32, 32, 3),
    "dense": (50_000, 1, 60),
    "dense-hybridized": (50_000, 1, 60),
}


@functools.lru_cache(maxsize=1)
def arrays(workload: str) -> tuple[np.ndarray, np.ndarray]:
    """Seeded random samples, the same in every process. Labels are indices, for the checks."""
    shape, rng = _SHAPES[workload], np.random.RandomState(0)
    labels = np.arange(shape[0], dtype=np.int32)
    if workload.startswith("dense"):
        return rng.rand(*shape).astype(np.float32), labels
    return rng.randint(0, 256, shape, dtype=np.uint8), labels


def dense_weights() -> list[np.ndarray]:
    rng, inputs = np.random.RandomState(1), (_SHAPES["dense"][-1], *DENSE_UNITS)
    return [rng.uniform(-0.3, 0.3, shape).astype(np.float32) for shape in zip(DENSE_UNITS, inputs)]


def photo_files(folder: pathlib.Path) -> tuple[list[pathlib.Path], list[int]]:
    """The files that `photo_sets.write` left, and labels that say which photo each is a copy of."""
    paths = sorted((folder / "images").glob("*/*.jpg"))
    return paths, [int(path.parent.name) for path in paths]

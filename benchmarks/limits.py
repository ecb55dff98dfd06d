"""Parts of a loader's work done alone, which show how much speed is left to take."""

from __future__ import annotations

import concurrent.futures
from typing import Sequence

import numba
import numpy as np
import simplejpeg

from benchmarks import data
from benchmarks.timing import Contender


def kernel_alone(images: np.ndarray, batch_size: int) -> Contender:
    """Gather shuffled one-channel images and divide them by 255, into one reused batch."""
    rows = images.reshape(len(images), -1)
    order = np.random.permutation(len(rows))
    batch = np.empty((batch_size, rows.shape[1]), np.float32)
    return lambda: _gather_and_scale(rows, order, batch)


@numba.njit(error_model="numpy")
def _gather_and_scale(rows: np.ndarray, order: np.ndarray, batch: np.ndarray) -> int:
    for position, index in enumerate(order):
        source, target = rows[index], batch[position % len(batch)]
        for at in range(len(source)):
            target[at] = np.float32(source[at]) / np.float32(255)
    return len(order)


def copy_alone(images: np.ndarray, batch_size: int) -> Contender:
    """Copy a finished float32 batch into another that is reused."""
    batch = images[:batch_size].astype(np.float32)
    target = np.empty_like(batch)

    def run() -> int:
        np.copyto(target, batch)
        return batch_size

    return run


def decode_alone(jpegs: Sequence[bytes]) -> Contender:
    """Decode whole photos from memory with libjpeg-turbo, on a thread for each core."""

    def decode(jpeg: bytes) -> int:
        simplejpeg.decode_jpeg(jpeg, strict=False)
        return 1

    def run() -> int:
        with concurrent.futures.ThreadPoolExecutor(data.CORES) as pool:
            return sum(pool.map(decode, jpegs))

    return run

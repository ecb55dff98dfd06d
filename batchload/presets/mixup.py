"""GluonCV's `MixupDetection`, over a dataset of photos that is read in batches."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from batchload.sources.base import checked_rows
from batchload.sources.photo_column import Decode
from batchload.sources.photos import PhotoSource
from batchload.steps.base import ExplainRow, Step, run_steps
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items
from batchload.stock.gluoncv_code import is_released, released_class


def is_mixup(dataset: Any) -> bool:
    """Whether it is a stock `MixupDetection`, with no ratios or those of an `np.random` call."""
    return (
        released_class(dataset) == "data.mixup.detection.MixupDetection"
        and is_released("data.mixup.detection")
        and (dataset._mixup is None or _is_numpys(dataset._mixup))
    )


class MixupStep(Step):
    """Blends each photo with another one of `source`. Every box gets its photo's share."""

    label = "MixupDetection"
    stream = -1

    def __init__(self, dataset: Any, source: PhotoSource) -> None:
        self._dataset, self._source = dataset, source

    def run(self, batch: Batch) -> None:
        shares, partners = self._draw(batch)
        mixed = np.flatnonzero(shares < 1)
        others = self._read(batch, mixed, partners[mixed]) if len(mixed) else {}
        photos, given = cast("tuple[Column, Column]", batch.data)
        images, labels = photos.unstacked(), list(given.samples())
        for row, (position, share) in enumerate(zip(batch.task.positions, shares)):
            try:
                labels[row] = _with_share(labels[row], share)
                if position in others:
                    image, label = others[position]
                    images[row] = _blended(images[row], image, share)
                    labels[row] = np.vstack([labels[row], _with_share(label, 1 - share)])
            except ValueError as error:  # a label that is no table
                batch.fail(row, error, self.label)
        batch.data = Items(images, photos.library), Items(labels)

    def lines(self) -> list[ExplainRow]:
        return [ExplainRow(self.label, "batched", "follows set_mixup")]

    def _draw(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, its share of the blend and the index of a random other sample."""
        rng, length = batch.draws(self.stream), len(self._dataset)
        function, args = self._dataset._mixup, self._dataset._mixup_args
        shares = [_share(function, args, seed) for seed in rng.integers(0, 2**53).tolist()]
        own = checked_rows(self._source.inner_indices(batch.task.indices), length)
        return np.array(shares, float).clip(0, 1), (own + rng.integers(1, length)) % length

    def _read(self, batch: Batch, rows: Any, partners: np.ndarray) -> dict[int, tuple[Any, Any]]:
        """The partner's image and label, by position. A bad one fails the sample that drew it."""
        others = Batch(batch.task.select(rows))
        others.failures = batch.failures
        others.data = self._source.read(partners, others)
        others.drop_failed()
        images, labels = cast("tuple[Column, Column]", run_steps([Decode()], others).data)
        pairs = zip(images.unstacked(), labels.samples()) if len(others) else ()
        return dict(zip(others.task.positions, pairs))


def _is_numpys(function: Any) -> bool:
    return getattr(function, "__self__", None) is np.random.beta.__self__  # type: ignore[attr-defined]


def _share(function: Any, args: tuple[Any, ...], seed: int) -> float:
    if _is_numpys(function):  # the same distribution, from a generator of the sample's own
        function = getattr(np.random.RandomState(np.random.PCG64(seed)), function.__name__)
    return 1 if function is None else float(function(*args))


def _with_share(label: np.ndarray, share: float) -> np.ndarray:
    return np.hstack([label, np.full((len(label), 1), share)])


def _blended(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """Both from the top left corner, in float32, and then truncated to bytes."""
    total = np.zeros(np.maximum(first.shape, second.shape), np.float32)
    for image, weight in (first, share), (second, 1 - share):
        total[: image.shape[0], : image.shape[1]] += image * np.full(1, weight, np.float32)
    return total.astype(np.uint8)

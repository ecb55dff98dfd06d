"""MixUp and CutMix, which mix the samples of a batch on purpose."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload.common.arguments import Arguments
from batchload.common.errors import RowProblem, shape_text
from batchload.common.shapes import Shape
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.params import Param
from batchload.graph.types import Layout
from batchload.kernels import patch
from batchload.sampling.draws import Draws
from batchload.steps.base import ExplainRow
from batchload.steps.direct import apply_directly
from batchload.transforms.base import BuiltIn
from batchload.transforms.erasing import box_around


class Mixer(BuiltIn):
    """Pairs each sample with another one of its batch, and mixes their labels as it does them."""

    _joins_neighbours, _mixes_labels = False, True

    def __init__(self, num_classes: int, alpha: float, p: float) -> None:
        check = Arguments(self)
        self._num_classes = check.whole("num_classes", num_classes, 1)
        self._alpha = check.number("alpha", alpha)
        check.require(alpha > 0, "alpha", alpha, "positive")
        self._p = check.probability("p", p)

    def forward(self, images: Any, labels: Any = None) -> Any:
        """Return the mixed batch and its soft labels."""
        if getattr(labels, "ndim", 0) == 0 and not isinstance(labels, list):
            raise TypeError(
                f"{self!r} mixes the samples of a batch, and needs the images and the labels; "
                "attach it with transform_batch"
            )
        return apply_directly([self], images, labels)

    def _emit_operations(self, image: Builder) -> None:
        partners, shares = image.draw(self._draw)
        kernel, shares = self._combine(image, shares)
        image.add(op.Mix(kernel, partners, shares, self._soft))

    def _explain_row(self) -> ExplainRow:
        return ExplainRow(repr(self), "batched kernel", "mixes the samples of a batch")

    def _draw(self, rng: Draws) -> tuple[np.ndarray, np.ndarray]:
        rank, coin, radius, turn = rng.random(4).T
        ring = rank.argsort()
        partners = np.empty_like(ring)
        partners[ring[1:]], partners[ring[0]] = ring[:-1], ring[-1]  # no sample meets itself
        return partners, np.where(coin < self._p, _symmetric_beta(self._alpha, radius, turn), 1.0)

    def _combine(self, image: Builder, shares: Param) -> tuple[op.RunKernel, Param]:
        """The kernel, and the share that each sample really keeps of itself."""
        raise NotImplementedError

    def _soft(self, labels: np.ndarray) -> np.ndarray:
        classes = self._num_classes
        if labels.dtype.kind not in "buif":
            raise TypeError(f"{self!r} got labels of dtype {labels.dtype}, but needs class numbers")
        if labels.shape[1:] == (classes,) and classes > 1:
            return labels.astype(np.float32)
        if labels.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"{self!r} got labels of {shape_text(labels.shape[1:])}, but needs a class number "
                f"or {classes} weights for each sample"
            )
        labels = labels.reshape(-1)
        # NaN fails every comparison, and so counts as invalid.
        valid = (labels >= 0) & (labels < classes)
        if labels.dtype.kind == "f":
            valid &= labels == np.floor(labels)
        if not valid.all():
            row = int(valid.argmin())
            text = (
                f"has label {labels[row]}, but {self!r} takes 0 to {classes - 1}; check num_classes"
            )
            raise RowProblem(row, text)
        targets = np.zeros((len(labels), classes), np.float32)
        targets[np.arange(len(labels)), labels.astype(np.int64)] = 1
        return targets


def _symmetric_beta(alpha: float, radius: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Beta(alpha, alpha) from two uniform draws, exactly and with no rejection.

    It is (1 + t / sqrt(2 alpha + t²)) / 2 for Student's t with 2 alpha degrees of freedom, and t
    has a polar formula like the normal distribution's.
    """
    power, cosine = radius ** (1 / alpha), np.cos(np.pi * turn)
    square = (1 - power) * cosine * cosine
    return 0.5 + np.copysign(np.sqrt(square / (power + square)), cosine) * 0.5


class MixUp(Mixer):
    """Blend each sample with another one of its batch (Zhang et al., 2018).

    Takes samples of any shape with labels of shape (N,) or (N, num_classes), and returns float32
    labels of shape (N, num_classes). Train with ``SoftmaxCrossEntropyLoss(sparse_label=False)``.

    Parameters
    ----------
    num_classes : int
        The number of classes.
    alpha : float
        A sample keeps a share of itself that is drawn from Beta(alpha, alpha).
    p : float
        The probability that a sample is mixed.

    Examples
    --------
    >>> images, labels = MixUp(10)(np.zeros((8, 3, 32, 32), np.float32), np.arange(8))
    >>> labels.shape
    (8, 10)
    """

    def __init__(self, num_classes: int, alpha: float = 0.2, p: float = 1.0) -> None:
        super().__init__(num_classes, alpha, p)

    def _combine(self, image: Builder, shares: Param) -> tuple[op.RunKernel, Param]:
        image.require_arithmetic()
        return op.RunKernel(patch.blend, (shares,)), shares


class CutMix(Mixer):
    """Paste a box from another image of the batch into each image (Yun et al., 2019).

    Takes (N, H, W, C) or (N, C, H, W), and returns labels as `MixUp` does, weighted by the area
    that each image really covers.

    Parameters
    ----------
    num_classes : int
        The number of classes.
    alpha : float
        The box's share of the area is drawn from Beta(alpha, alpha), before the edges cut it.
    p : float
        The probability that an image gets a box.

    Examples
    --------
    >>> images, labels = CutMix(10)(np.zeros((8, 3, 32, 32), np.float32), np.arange(8))
    >>> bool(np.allclose(labels.sum(axis=1), 1))
    True
    """

    def __init__(self, num_classes: int, alpha: float = 1.0, p: float = 1.0) -> None:
        super().__init__(num_classes, alpha, p)

    def _combine(self, image: Builder, shares: Param) -> tuple[op.RunKernel, Param]:
        image.require(len(image.shape) in (2, 3), "needs images, which have 2 or 3 axes")
        image.require_clear_layout()
        box, shares = image.draw(_box_for, image.type.size, shares)
        args = (*box, image.type.likely_layout is Layout.CHW)
        return op.RunKernel(patch.paste_box, args, only_copies=True), shares


def _box_for(rng: Draws, size: Shape, shares: np.ndarray) -> tuple[Any, np.ndarray]:
    (height, width), side = size, np.sqrt(1 - shares)
    box = box_around(rng, size, (height * side).astype(np.int64), (width * side).astype(np.int64))
    return box, 1 - (box[1] - box[0]) * (box[3] - box[2]) / np.maximum(height * width, 1)

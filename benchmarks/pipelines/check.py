"""Hold a pipeline's batches against those of Gluon's loader."""

from __future__ import annotations

import itertools
import random
from typing import Any, Iterator

import mxnet as mx
import numpy as np

import batchload

_DRAWS = 192  # samples to compare, where only statistics can tell
_MOST_BOXES = 16  # of a sample, where a random crop drops some
_NOISE_LIMIT = 5  # standard errors


def check(theirs: Any, ours: Any, options: dict[str, Any], **own: Any) -> str:
    """Say "equal" or "similar", or raise. `own` are arguments for our loader alone."""
    np.random.seed(0)
    order = list(mx.gluon.data.DataLoader(range(len(theirs)), **_ordering(options)))
    rest = {name: options[name] for name in options.keys() - _ordering(options).keys()}

    def take(cls: Any, dataset: Any, count: int, seed: int, **more: Any) -> dict[str, list[Any]]:
        batches = [
            each.asnumpy().tolist() for each in itertools.islice(itertools.cycle(order), count)
        ]
        return _fields(cls(dataset, batch_sampler=batches, **rest, **more), seed)

    stock = mx.gluon.data.DataLoader
    expected, actual = take(stock, theirs, 2, 1), take(batchload.DataLoader, ours, 2, 1, **own)
    if _types(expected) != _types(actual):
        raise AssertionError(f"the fields are {_types(actual)}, not {_types(expected)}")
    differing = [name for name in expected if not _are_close(expected[name], actual[name])]
    if not differing:
        return "equal"
    count = -(-_DRAWS // len(order[0]))
    expected, redrawn = take(stock, theirs, count, 1), take(stock, theirs, 2, 2)
    actual = take(batchload.DataLoader, ours, count, 1, **own)
    for name in differing:
        is_random = not _are_close(expected[name][:2], redrawn[name])
        if not (is_random and _are_alike(expected[name], actual[name])):
            raise AssertionError(f"{name} differs from Gluon's")
    return "similar"


def leaves(batch: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each array, with a name that spells out its place and its class."""
    if isinstance(batch, (list, tuple)):
        for at, item in enumerate(batch):
            yield from leaves(item, f"{path}{type(batch).__name__}[{at}] ")
    else:
        yield path + type(batch).__name__, batch


def _ordering(options: dict[str, Any]) -> dict[str, Any]:
    names = "batch_size", "shuffle", "sampler", "last_batch", "batch_sampler"
    return {name: options[name] for name in names if name in options}


def _fields(loader: Any, seed: int) -> dict[str, list[np.ndarray]]:
    for module in (random, np.random, mx.random):
        module.seed(seed)
    fields: dict[str, list[np.ndarray]] = {}
    for batch in loader:
        for name, value in leaves(batch):
            is_mxnet = isinstance(value, mx.nd.NDArray)
            fields.setdefault(name, []).append(value.asnumpy() if is_mxnet else np.array(value))
    return fields


def _types(fields: dict[str, list[np.ndarray]]) -> list[tuple[str, str]]:
    return [(name, values[0].dtype.name) for name, values in fields.items()]


def _tolerance(values: list[np.ndarray]) -> float:
    largest = max(1.0, *(float(np.abs(each).max(initial=0)) for each in values))
    return 1e-6 * largest if values[0].dtype.kind == "f" else 0


def _are_close(expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
    limit = _tolerance(expected)
    return all(
        first.shape == second.shape and np.allclose(first, second, rtol=0, atol=limit)
        for first, second in zip(expected, actual)
    )


def _shape_but_boxes(batch: np.ndarray) -> tuple[int, ...]:
    are_boxes = batch.ndim == 3 and batch.shape[2] >= 4 and batch.shape[1] <= _MOST_BOXES
    return batch.shape[::2] if are_boxes else batch.shape


def _are_alike(expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
    """Whether each sample's mean and spread agree within noise. Its count of boxes may differ."""
    if list(map(_shape_but_boxes, expected)) != list(map(_shape_but_boxes, actual)):
        return False
    first, second = (
        np.array([(row.mean(dtype=float), row.std(dtype=float)) for each in side for row in each])
        for side in (expected, actual)
    )
    shift = second - first
    noise = shift.std(axis=0, ddof=1) / np.sqrt(len(shift))
    return bool(np.all(np.abs(shift.mean(axis=0)) <= _NOISE_LIMIT * noise + _tolerance(expected)))

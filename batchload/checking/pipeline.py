"""`check`: try a dataset's functions on a few samples, for mistakes that raise no error."""

from __future__ import annotations

import concurrent.futures
import functools
import os
from typing import Any, Callable

import numpy as np

from batchload.bridge.modes import Modes
from batchload.checking.batches import examine, run_once
from batchload.checking.source import SourceWatch
from batchload.checking.stages import examine_stages
from batchload.common.text import counted
from batchload.planning.planner import plan_for
from batchload.sampling.global_seeds import borrowed
from batchload.sampling.task import Task
from batchload.steps.base import Deliver, Runs
from batchload.steps.batch import Batch
from batchload.steps.graph_step import GraphStep, users_transform
from batchload.steps.nested import NestedStep

# Rarely the size of another axis, so that a wrong broadcast fails.
_SAMPLES = 7


class _Report(str):
    """Text that also reads well as the value of a notebook's cell."""

    def __repr__(self) -> str:
        return str(self)


def check(dataset: Any, batchify_fn: Callable[[list[Any]], Any] | None = None) -> str:
    """Look for the silent mistakes that batch functions invite.

    It runs each of your batch functions, Blocks and `Transform` classes on small batches made from
    seven samples, and looks for work along the wrong axis, samples that leak into each other, one
    random draw shared by the batch, pixels that move without their masks, boxes or keypoints,
    labels that would stay when their box is dropped, and code that writes into the dataset. The
    dataset's arrays and the generators of ``random``, NumPy and MXNet are left as they were.

    Parameters
    ----------
    dataset : Dataset
        What you would give to the `DataLoader`.
    batchify_fn : callable, optional
        The loader's, if the batch functions depend on it.

    Returns
    -------
    str
        What was checked, with a line for each step.

    Raises
    ------
    ValueError
        Names the step, the mistake and the fix.

    Notes
    -----
    It cannot tell height from width, and may miss a shared draw beside a per-sample one, or a leak
    in code with a private generator. A function that mixes several fields at random passes as a
    MixUp. It reads the dataset in another thread, which a default SQLite connection refuses.

    Examples
    --------
    >>> import batchload
    >>> vectors = np.arange(40, dtype="float32").reshape(10, 4)
    >>> print(check(batchload.transform_batch(vectors, lambda x: x / 2)).splitlines()[0])
    No mistake found on 7 samples.
    >>> check(batchload.transform_batch(vectors, lambda x: x / x.max()))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: <lambda> (...) lets samples leak into each other: ...
    """
    if not hasattr(dataset, "__getitem__") and not hasattr(dataset, "__getitems__"):
        raise TypeError(f"check takes the dataset of a loader, not a {type(dataset).__name__}")
    if not len(dataset):
        raise ValueError("check needs a dataset with at least one sample")
    thread = _thread(os.getpid())
    thread.submit(Modes.current().adopt)
    return thread.submit(_check, dataset, batchify_fn).result()


@functools.lru_cache(maxsize=None)
def _thread(process: int) -> concurrent.futures.Executor:
    """MXNet's generator cannot be saved and put back, but every thread has one of its own.

    One thread serves all checks, since MXNet never frees that generator.
    """
    return concurrent.futures.ThreadPoolExecutor(1, "batchload check")


def _check(dataset: Any, batchify_fn: Callable[[list[Any]], Any] | None) -> str:
    indices = np.linspace(0, len(dataset) - 1, _SAMPLES).round().astype(np.int64).tolist()
    count = len(set(indices))
    lines = [f"No mistake found on {counted(count, 'sample')}."]
    with borrowed(0), SourceWatch(dataset, indices) as source:
        source.try_each_layer()
        batch = Batch(Task(indices, range(_SAMPLES), key=0))
        plan = plan_for(dataset, batchify_fn, "auto", None)
        for step in plan.ahead + plan.rest:
            if isinstance(step, Deliver) or not len(batch):
                break
            if step.runs is Runs.IN_CALLER or users_transform(step) or isinstance(step, NestedStep):
                batch, findings = examine(step, batch)
                source.require_unchanged(step.label)
                lines += findings
            else:
                run_once(step, batch, seed=0)
                source.accept()
                if isinstance(step, GraphStep) and not step.is_fused:
                    lines.append(f"{step.label}: mixes the samples of a batch on purpose")
        examine_stages(dataset, indices)
    if len(lines) == 1:
        lines.append("no batch function of your own to try")
    return _Report("\n- ".join([*lines, source.summary()]))

"""Experiments on one batch step of the user's. Each raises if it shows a mistake.

A batch of copies of one sample shows what depends on the draws and on the row. Keeping one sample
and changing its neighbours, under the same seed, shows what depends on the other samples.
"""

from __future__ import annotations

import itertools
from typing import Any, Callable, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.checking.following import left_behind
from batchload.common.errors import RowProblem, shape_text
from batchload.common.naming import location_of
from batchload.graph.types import Role
from batchload.sampling.global_seeds import all_seeded
from batchload.sampling.task import Task
from batchload.steps import trees
from batchload.steps.base import Step, run_step
from batchload.steps.batch import Batch
from batchload.steps.columns import Column, Items, Rows
from batchload.steps.graph_step import users_transform
from batchload.steps.nested import NestedStep
from batchload.steps.selection import ARGUMENTS
from batchload.steps.user_code import FunctionStep

_COPIES, _FEWER_COPIES = 17, 11
_SEEDS = 24
_REPEATS = 12
_TOLERANCE = 1e-4

_AXES = "axis 0 of a batch is its samples, so add 1 to each axis that was meant for one sample"

# For each sample, the value of each field.
Result = Sequence[Sequence[np.ndarray]]


def run_once(step: Step, batch: Batch, seed: int) -> None:
    with all_seeded(seed << 33):  # MXNet is seeded with the high bits
        run_step(step, batch)


def runner(step: Step, indices: Any) -> Callable[[trees.Tree, int], trees.Tree]:
    """A function that runs the step on the data of these samples, under a seed."""

    def run(data: trees.Tree, seed: int) -> trees.Tree:
        batch = Batch(Task(indices, range(len(indices)), key=seed), data)
        run_once(step, batch, seed)
        return batch.split()

    return run


def examine(step: Step, batch: Batch) -> tuple[Batch, list[str]]:
    """The batch after the step, and a line about each function in it."""
    batch.split()
    if isinstance(step, NestedStep):
        lines = []
        for chain in step.chains:
            inner = step.inner(batch.select(range(len(batch))))
            for part in chain:
                if isinstance(part, (FunctionStep, NestedStep)) or users_transform(part):
                    inner, findings = examine(part, inner)
                    lines += findings
                else:
                    run_once(part, inner, seed=0)
        run_once(step, batch, seed=0)
        return batch, lines
    experiments = _Experiments(step, batch.select(range(len(batch))))
    try:
        run_once(step, batch, seed=0)
        _values(batch)  # an operator's error shows only when its result is read
    except Exception as error:
        if not experiments.takes_one_sample():
            raise
        raise experiments.wrong_axis("it takes one sample, but fails on a batch") from error
    return batch, [f"{step.label}: {experiments.verdict()}{experiments.verdict_on_followers()}"]


class _Experiments:
    def __init__(self, step: Step, batch: Batch) -> None:
        self._step, self._data, self._count = step, batch.data, len(batch)
        self._indices = batch.task.indices

    def verdict(self) -> str:
        if not self._keeps_count():
            return "changes the number of samples, so only its axes were checked"
        runs = [
            [self._run([row] * _COPIES, seed) for seed in range(_SEEDS)]
            for row in (0, self._count - 1)
        ]
        if any(len(result) != _COPIES for results in runs for result in results):
            return "changes the number of samples, so only its axes were checked"
        # Mixing copies of one sample leaves no trace of the draws, so look at a real batch too.
        real = [self._run(list(range(self._count)), seed) for seed in range(_REPEATS)]
        is_random = any(_differ(each[0], result) for each in (*runs, real) for result in each)
        if self._mixes_on_purpose(is_random):
            return "mixes several fields at random, as MixUp does, so it is taken to be meant"
        copies_differ = any(not _all_equal(result) for results in runs for result in results)
        if not is_random:
            if copies_differ:
                raise self.wrong_axis("it treats equal samples differently by their row")
            return "keeps the samples apart, and drew nothing at random"
        self._require_own_draws(runs, copies_differ)
        if not self._repeats([0] * _COPIES + list(range(self._count)), 0, self._data):
            return "draws from a generator of its own, so leaks between samples cannot be seen"
        if copies_differ:
            return "keeps the samples apart, and draws for each sample"
        return "keeps the samples apart, and draws one size for each batch"

    def verdict_on_followers(self) -> str:
        """For a step that was attached with `masks=`, `boxes=` or the like."""
        step: Any = self._step
        is_function = isinstance(step, FunctionStep)
        selection = step.selection if is_function else step.stages[0].selection
        if not selection.following or (is_function and step.takes_all(trees.fields(self._data))):
            return ""

        batch = Batch(Task(self._indices, range(self._count), key=0), self._data)
        if (role := left_behind(batch, selection, runner(step, self._indices[:1]))) is None:
            return "; what follows the image stays on its pixels"
        name = ARGUMENTS[role]
        method = "apply_masks" if role is Role.INSTANCES else f"apply_{name}"
        fix = f"make it a Transform with {method}" if is_function else f"check {method}"
        raise self._mistake(f"moves pixels, but the {name} do not follow them; {fix}")

    def wrong_axis(self, evidence: str) -> ValueError:
        return self._mistake(f"works along the wrong axis: {evidence}; {_AXES}")

    def takes_one_sample(self) -> bool:
        if not isinstance(self._step, FunctionStep):
            return False
        try:
            first = next(trees.leaves(self._data))
            first.stacked()  # if this fails, the function is not to blame
            arrays.view(self._step.function(first.select([0]).deliver(arrays.current_library())[0]))
        except Exception:
            return False
        return True

    def _keeps_count(self) -> bool:
        many, few = self._run([0] * _COPIES, 0), self._run([0] * _FEWER_COPIES, 0)
        for first, second in zip(*(result[0] if result else () for result in (many, few))):
            sizes = zip(first.shape, second.shape)
            if any(size and size * _FEWER_COPIES == other * _COPIES for size, other in sizes):
                raise self.wrong_axis(
                    f"a sample comes out as {shape_text(first.shape)} in a batch of {_COPIES}, and "
                    f"as {shape_text(second.shape)} in a batch of {_FEWER_COPIES}"
                )
        counts = {len(self._run([0] * _COPIES, seed)) for seed in range(1, _REPEATS)}
        if counts == {len(many)} == {len(few)} and few:
            raise self.wrong_axis(f"it returns {len(few)} rows, whatever the size of the batch")
        return len(many) == _COPIES

    def _mixes_on_purpose(self, is_random: bool) -> bool:
        """Raises for a leak, unless it is random and reaches the labels too."""
        everyone, leaks = list(range(self._count)), []
        # A later row's draws may depend on how many the earlier rows took.
        rows, seeds = ([0], range(_REPEATS)) if is_random else (everyone, [0])
        dimmed = trees.map_columns(self._data, _with_first_dimmed)
        for row, seed, data in itertools.product(rows, seeds, (self._data, dimmed)):
            alone = [row] * self._count
            first, second = self._run(everyone, seed, data), self._run(alone, seed, data)
            is_whole = len(first) == len(second) == self._count
            if is_whole and (fields := sum(map(_values_differ, first[row], second[row]))):
                leaks.append((fields, row, seed, data))
        if not leaks:
            return False
        fields, row, seed, data = max(leaks, key=lambda leak: leak[0])
        if not all(self._repeats(each, seed, data) for each in (everyone, [row] * self._count)):
            return False
        if is_random and fields > 1:
            return True
        replaced = [(row + 1) % self._count if each == row else each for each in everyone]
        results = [self._run(each, seed, data) for each in (everyone, replaced)]
        if self._is_moved(results, row):
            raise self.wrong_axis("it moves values from one sample to another")
        raise self._mistake(
            f"lets samples leak into each other: the result for sample {self._indices[row]} "
            "changes with the other samples of its batch; reduce over each sample's own axes, "
            "as in x.mean(axis=(1, 2, 3), keepdims=True), and never along axis 0"
        )

    @staticmethod
    def _is_moved(results: list[Result], row: int) -> bool:
        """Whether changing a sample changed the first field of other rows, and not of its own."""
        changed = [_values_differ(first[0], second[0]) for first, second in zip(*results)]
        return any(changed) and not changed[row]

    def _require_own_draws(self, runs: list[list[Result]], copies_differ: bool) -> None:
        if copies_differ:
            # A coin for each sample cannot leave all alike in one batch and no two in another.
            is_shared = any(
                any(map(_all_equal, results)) and any(map(_all_different, results))
                for results in runs
            )
        else:
            # A size has to be shared, so only results of one shape count.
            is_shared = any(
                any(map(_values_differ, first[0], second[0]))
                for results in runs
                if len({tuple(value.shape for value in result[0]) for result in results}) == 1
                for first, second in zip(results, results[1:])
            )
        if is_shared:
            raise self._mistake(
                f"shares one random draw among the batch: {_COPIES} copies of a sample came out "
                "alike, but differently in another batch; draw a value for each sample, with "
                "shape (len(x), 1, 1, 1), or use rng in the draw method of a Transform"
            )

    def _repeats(self, rows: list[int], seed: int, data: trees.Tree) -> bool:
        first = self._run(rows, seed, data)
        return not any(_differ(first, self._run(rows, seed, data)) for _ in range(_REPEATS))

    def _run(self, rows: list[int], seed: int, data: trees.Tree | None = None) -> Result:
        task = Task([self._indices[row] for row in rows], range(len(rows)), key=seed)
        data = self._data if data is None else data
        batch = Batch(task, trees.map_columns(data, lambda column: column.select(rows)))
        run_once(self._step, batch, seed)
        return _values(batch)

    def _mistake(self, text: str) -> ValueError:
        step: Any = self._step
        code = (
            step.function if isinstance(step, FunctionStep) else users_transform(step).apply_batch
        )
        location = location_of(code)
        return ValueError(f"{step.label} {f'({location}) ' if location else ''}{text}")


def _values(batch: Batch) -> Result:
    fields = [
        [np.array(arrays.view(value) if arrays.is_mxnet(value) else value) for value in values]
        for column in trees.leaves(batch.split())
        if column.has_rows
        for values in [column.values if isinstance(column, Items) else column.stacked()]
    ]
    return list(zip(*fields))


def _with_first_dimmed(column: Column) -> Column:
    """Real images often share their extremes, which would hide a maximum over the batch."""
    try:
        values = column.stacked().copy()
    except RowProblem:
        return column
    if values.ndim < 3 or values.dtype.kind not in "uif":
        return column
    values[0] = values[0] / 2
    return Rows(values, None, column.library)


def _values_differ(first: np.ndarray, second: np.ndarray) -> bool:
    """Values of different shapes cannot be compared, as when a batch is cut to its longest."""
    if first.shape != second.shape:
        return False
    if first.dtype.kind != "f":
        return not np.array_equal(first, second)
    scale = float(np.abs(first[np.isfinite(first)]).max(initial=0))
    tolerance = max(_TOLERANCE, 2 * float(np.finfo(first.dtype).eps)) * scale
    return not np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True)


def _samples_differ(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    return any(a.shape != b.shape or _values_differ(a, b) for a, b in zip(first, second))


def _differ(first: Result, second: Result) -> bool:
    return len(first) != len(second) or any(map(_samples_differ, first, second))


def _all_equal(result: Result) -> bool:
    return not any(_samples_differ(result[0], sample) for sample in result[1:])


def _all_different(result: Result) -> bool:
    return all(itertools.starmap(_samples_differ, itertools.combinations(result, 2)))

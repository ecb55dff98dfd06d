"""The dataset that `transform_batch` returns, as far as planning needs to know it."""

from __future__ import annotations

import contextlib
import pickle
from typing import Any, Callable

from batchload.capture import stock
from batchload.sampling.task import Task
from batchload.steps.assembly import assemble, runs_as_defined
from batchload.steps.attached import Attached
from batchload.steps.base import Step, run_steps
from batchload.steps.batch import Batch
from batchload.steps.columns import Items
from batchload.steps.guards import Guards, watch
from batchload.steps.selection import Selection
from batchload.steps.user_code import identity
from batchload.transforms.base import BuiltIn


def batch_members(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The steps of a batch function, with Gluon's transforms replaced by their batched equals."""
    equals = map(stock.batched, stock.members(function))
    return [part for member in equals for part in stock.members(member)]


def fingerprint(function: Callable[..., Any]) -> list[Any]:
    """Equal for two functions whose members are the same, or built-in transforms made alike."""
    marks: list[Any] = []
    for member in stock.members(function):
        transform, mark = stock.batched(member), identity(member)
        if isinstance(transform, BuiltIn) and runs_as_defined(transform):
            with contextlib.suppress(Exception):  # it holds code of the user's
                mark = pickle.dumps(transform)
        marks.append((type(member), mark))
    return marks


class BatchTransformed:
    """A dataset and a function for its batches."""

    _kept_steps: tuple[Guards, list[Step]] | None = None

    def __init__(self, dataset: Any, function: Callable[..., Any], selection: Selection) -> None:
        self._dataset = dataset
        self._function = function
        self._selection = selection

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        batch = Batch(Task.outside_loader([index]), Items([self._dataset[index]]))
        samples = run_steps(self._steps(), batch).samples()
        if len(samples) != 1:
            raise ValueError(
                f"a batch function turned sample {index} into {len(samples)} samples, so this "
                "dataset cannot be indexed; read it through batchload.DataLoader"
            )
        return samples[0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kept_steps"}

    def _steps(self) -> list[Step]:
        """The steps for one sample, for as long as the function stays as it is."""
        if (kept := self._kept_steps) and kept[0].hold():
            return kept[1]
        guards, stages = Guards(), stages_of(self, 0)
        watch(self._function, guards)
        for stage in stages:
            if getattr(stage.transform, "_mixes_labels", False):
                raise ValueError(
                    f"{stage.label} would mix nothing, since this dataset is read one sample at a "
                    "time; call transform_batch on the outermost dataset, and read that through "
                    "batchload.DataLoader"
                )
        self._kept_steps = kept = guards, assemble(stages)
        return kept[1]


def opened(dataset: BatchTransformed) -> tuple[Any, Callable[..., Any]]:
    """The inner dataset and the function."""
    return dataset._dataset, dataset._function


def stages_of(dataset: BatchTransformed, first_stream: int) -> list[Attached]:
    members = enumerate(batch_members(dataset._function), first_stream)
    return [Attached(member, stream, dataset._selection) for stream, member in members]

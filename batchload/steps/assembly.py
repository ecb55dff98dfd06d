"""Turn attached transforms and batch functions into steps."""

from __future__ import annotations

import itertools
from typing import Any, Iterable

from batchload.steps.attached import Attached, Emitter
from batchload.steps.base import Step
from batchload.steps.graph_step import GraphStep
from batchload.steps.user_code import FunctionStep


def runs_as_defined(transform: object) -> bool:
    """Whether calling `transform` does what it emits, and nothing that a subclass adds."""
    return isinstance(transform, Emitter) and all(
        getattr(getattr(type(transform), name), "__globals__", {}).get("__package__")
        in ("batchload.transforms", "batchload.targets")
        for name in ("__call__", "forward")
    )


def is_fusable(transform: Any) -> bool:
    return runs_as_defined(transform) and transform._joins_neighbours


def assemble(stages: Iterable[Attached]) -> list[Step]:
    """Neighbouring built-in transforms become one step, and everything else a step each."""
    steps: list[Step] = []
    for fuses, group in itertools.groupby(stages, lambda stage: is_fusable(stage.transform)):
        neighbours = list(group)
        steps += [GraphStep(neighbours)] if fuses else map(step_for, neighbours)
    return steps


def step_for(stage: Attached, delivers: bool = False) -> Step:
    if runs_as_defined(stage.transform):
        return step_as_defined(stage, delivers)
    return FunctionStep(stage.transform, stage.stream, stage.selection)


def step_as_defined(stage: Attached, delivers: bool = False) -> Step:
    """The step for what batchload defines a transform to do, whatever a subclass adds to it."""
    if stage.transform._mixes_labels and (name := stage.selection.following):
        raise ValueError(f"{stage.label} mixes class labels, and cannot be used with {name}=")
    return stage.transform._step_of_its_own(stage) or GraphStep([stage], delivers=delivers)

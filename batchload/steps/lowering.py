"""From a run of stages to a bound graph."""

from __future__ import annotations

from typing import NamedTuple, Sequence, Union

from batchload.graph.expr import Expr, Graph, Outputs
from batchload.steps import trees
from batchload.steps.attached import Attached, lowered
from batchload.steps.base import ExplainRow
from batchload.steps.batch import Batch
from batchload.steps.bound import BoundGraph
from batchload.steps.guards import Guards, watch
from batchload.steps.inputs import Inputs
from batchload.steps.sample_step import SampleCall

GraphStage = Union[Attached, SampleCall]


class Obstacle(NamedTuple):
    """The first stage that no graph can do, and why."""

    stage: int
    reason: str


class Lowering(NamedTuple):
    """A graph for all of the stages, or else an obstacle."""

    bound: BoundGraph | None
    guards: list[Guards]  # for each stage that was looked at
    tests_identity: bool = False  # whether `is None` may have been asked of a field
    obstacle: Obstacle | None = None
    slow: tuple[int, ...] = ()  # the stages that run Python for each image


class Lowerer:
    """For attached transforms. `capture.tracer.Tracer` adds per-sample calls."""

    def lower(
        self, stages: Sequence[GraphStage], batch: Batch, inputs: Inputs, delivers: bool
    ) -> Lowering:
        outputs = unchanged(inputs)
        guards = [Guards() for _ in stages]
        for stage, own in zip(stages, guards):
            assert isinstance(stage, Attached)
            watch(stage.transform, own)
            outputs = lowered(stage, outputs, inputs)
        bound = BoundGraph(Graph(inputs.types, outputs), delivers)
        return Lowering(bound, guards)

    def row(self, stage: GraphStage) -> ExplainRow:
        assert isinstance(stage, Attached)
        return stage.transform._explain_row()


def unchanged(inputs: Inputs) -> Outputs:
    return trees.with_fields(inputs.data, {key: Expr(key) for key in inputs.fields})

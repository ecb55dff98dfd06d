"""The step that runs a graph, and keeps one for each type of batch that it meets."""

from __future__ import annotations

import dataclasses
from typing import Any, Hashable, Sequence

from batchload.bridge import arrays
from batchload.common.errors import InputError, RowProblem
from batchload.graph.types import ArrayType
from batchload.steps import trees
from batchload.steps.attached import Attached
from batchload.steps.base import PER_SAMPLE, ExplainRow, Runs, Step, run_step
from batchload.steps.batch import Batch
from batchload.steps.guards import Guards
from batchload.steps.inputs import Inputs
from batchload.steps.lowering import GraphStage, Lowerer, Lowering
from batchload.steps.sample_step import in_turn_with
from batchload.steps.user_code import per_sample_line

_MOST_VERSIONS = 8
_MOST_SIZES = 4  # after this many input types, make one graph for any size
_FEWEST_TO_REPAY = 4  # a trace is worth its cost from this many samples, or batches, on
_MOST_RETRACES = 4  # in a row, each of which served too few batches
_RAGGED = "computes for each image, since sizes differ; resize first"
_KEEPS_CHANGING = (
    "reads a value that changes at every step; use it in a function for transform_batch"
)


@dataclasses.dataclass
class Version:
    """What to do with batches of one type, while nothing that the stages read has changed."""

    structure: Hashable
    types: dict[Hashable, ArrayType | None]
    has_singletons: bool
    lowering: Lowering
    guards: Guards
    batches: int = 0


class GraphStep(Step):
    """Runs all of its stages as one graph, or else none: `as_written` then does their work.

    With `delivers`, nothing but collation follows. With `is_required`, running as written is an
    error.
    """

    def __init__(
        self,
        stages: Sequence[GraphStage],
        lowerer: Lowerer | None = None,
        delivers: bool = False,
        as_written: Sequence[Step] = (),
        is_required: bool = False,
    ) -> None:
        self.stages, self.stream = list(stages), stages[0].stream
        self.label = " + ".join(stage.label for stage in stages)
        self.latest: Version | None = None
        self._lowerer = lowerer or Lowerer()
        self._delivers, self._as_written, self._is_required = delivers, as_written, is_required
        self._versions: list[Version] = []
        self._retraces = 0
        self._has_seen_change = False
        # Any other stage has a step to itself, since it needs the whole batch.
        self.is_fused = not isinstance(stages[0], Attached) or stages[0].transform._joins_neighbours
        if isinstance(stages[0], Attached) and not stages[0].transform.thread_safe:
            self.runs = Runs.IN_CALLER

    def run(self, batch: Batch) -> None:
        data = self._fields_of(batch)
        bound = self.version_for(batch, data).lowering.bound
        if bound is not None:
            try:
                return bound.run(batch, data)
            except (RowProblem, InputError):  # only the code itself knows what such a sample gives
                if self._is_required or not self._as_written:
                    raise
        elif self._is_required:
            raise_per_sample(self.lines())
        batch.avoids_workers |= self._has_seen_change  # they hold the values from before it
        for step in self._as_written:
            if len(batch):
                run_step(step, batch)

    def version_for(self, batch: Batch, data: trees.Tree | None = None) -> Version:
        data = self._fields_of(batch) if data is None else data
        self.latest = version = self._known_version(batch, data) or self._new_version(batch, data)
        version.batches += 1
        return version

    def lines(self) -> list[ExplainRow]:
        rows = list(map(self._lowerer.row, self.stages))
        lowering = self.latest.lowering if self.latest else None
        for at, stage in enumerate(self.stages):
            if lowering and at in lowering.slow:
                rows[at] = rows[at].noting(_RAGGED)._replace(is_batched=False)
            elif isinstance(stage, Attached):
                continue
            elif lowering is None:
                rows[at] = (
                    rows[at]
                    .noting("if its samples turn out to allow it")
                    ._replace(is_batched=False)
                )
            elif (obstacle := lowering.obstacle) is not None:
                in_turn = in_turn_with(self.stages[obstacle.stage].label)
                reason = obstacle.reason if at == obstacle.stage else in_turn
                rows[at] = per_sample_line(stage.function, reason)
        return rows

    def fallbacks(self) -> Sequence[Step]:
        return [step for step in self._as_written if step.runs is Runs.IN_WORKER]

    def _fields_of(self, batch: Batch) -> trees.Tree:
        # Per-sample code has to get the very samples, whatever their class.
        return batch.split() if isinstance(self.stages[0], Attached) else trees.opened(batch.data)

    def _known_version(self, batch: Batch, data: trees.Tree) -> Version | None:
        inputs = Inputs(batch, data)
        structure = _structure(inputs)
        for version in self._versions:
            if version.structure != structure:
                continue
            for key, known in version.types.items():
                found = inputs.describe(key)
                if found != known and not (
                    found and known and known.covers(found) and self._is_enough(version, batch)
                ):
                    break
            else:
                tests_identity = version.lowering.tests_identity
                if tests_identity and inputs.holds_singletons() != version.has_singletons:
                    continue
                if version.guards.hold():
                    return version
                self._has_seen_change = True
        return None

    def _is_enough(self, version: Version, batch: Batch) -> bool:
        """Whether a version for any size will do, though this batch has one size."""
        is_small = len(batch) < _FEWEST_TO_REPAY and not self._is_required
        return is_small or version.lowering.bound is not None

    def _new_version(self, batch: Batch, data: trees.Tree) -> Version:
        self._stop_retracing()
        version = None
        if len({tuple(version.types.values()) for version in self._versions}) >= _MOST_SIZES:
            try:
                version = self._lowered(batch, Inputs(batch, data, any_size=True))
            except InputError:  # it may only need to know a size
                version = None
        if version is None or not self._is_enough(version, batch):
            version = self._lowered(batch, Inputs(batch, data))
        self._versions = [version, *self._versions[: _MOST_VERSIONS - 1]]
        return version

    def _stop_retracing(self) -> None:
        """Leave a function per sample for good if what it reads keeps changing."""
        latest = self.latest
        if latest is None or self._is_required:
            return
        changed = [at for at, guards in enumerate(latest.lowering.guards) if not guards.hold()]
        self._retraces = self._retraces + 1 if changed and latest.batches < _FEWEST_TO_REPAY else 0
        if self._retraces >= _MOST_RETRACES:
            call = self.stages[changed[0]]
            if not isinstance(call, Attached):
                self.stages[changed[0]], self._versions = call._replace(reason=_KEEPS_CHANGING), []

    def _lowered(self, batch: Batch, inputs: Inputs) -> Version:
        lowering = self._lowerer.lower(self.stages, batch, inputs, self._delivers)
        singletons = lowering.tests_identity and inputs.holds_singletons()
        guards = Guards(lowering.guards)
        return Version(_structure(inputs), inputs.seen, singletons, lowering, guards)


def users_transform(step: Step) -> Any:
    """The user's own `Transform`, if that is what the step runs."""
    if isinstance(step, GraphStep) and not step.is_fused and isinstance(step.stages[0], Attached):
        transform = step.stages[0].transform
        return None if transform._mixes_labels else transform
    return None


def raise_per_sample(rows: Sequence[ExplainRow]) -> None:
    problems = [f"{row.step} ({row.note})" for row in rows if row.runs == PER_SAMPLE]
    if problems:
        raise ValueError(
            'vectorize="require", but this would run per sample: ' + "; ".join(problems)
        )


def _structure(inputs: Inputs) -> Hashable:
    form = type(inputs.data) if isinstance(inputs.data, (tuple, dict)) else inputs.holds_tuples()
    return arrays.current_library(), form, tuple(inputs.fields)

"""Where, and with which seeds, the user's code runs when no worker process takes it."""

from __future__ import annotations

from batchload.bridge import patches
from batchload.sampling import global_seeds
from batchload.steps.base import Step
from batchload.steps.batch import Batch

_one_at_a_time = patches.ProcessLock()


def seeded_caller(step: Step, batch: Batch) -> None:
    """The calling thread, under `seed=`."""
    patches.closing_scopes(_run_seeded, step, batch)


def _run_seeded(step: Step, batch: Batch) -> None:
    with global_seeds.borrowed(batch.task.seed_for(step.stream)):
        step.run(batch)


def on_pool_thread(step: Step, batch: Batch) -> None:
    """A thread that the user asked for. Unseeded, each would draw the same numbers from MXNet."""
    with global_seeds.mxnet_seeded(batch.task.seed_for(step.stream)):
        step.run(batch)


def on_kernel_thread(step: Step, batch: Batch) -> None:
    """A thread that was meant for kernels, on which a batch turned out to need the user's code."""
    with _one_at_a_time.current:
        on_pool_thread(step, batch)

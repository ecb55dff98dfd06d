"""Send a batch to a worker, and to another one if that worker dies."""

from __future__ import annotations

import itertools
import multiprocessing
import pickle
import warnings
import weakref
from typing import Hashable, Sequence

from batchload.bridge.modes import Modes
from batchload.common.limits import available_memory
from batchload.execution import fork_gate, runners, threads
from batchload.execution.processes import pickling
from batchload.execution.processes.launcher import Launcher
from batchload.execution.processes.messages import Reply, Request, compact
from batchload.execution.processes.packed_error import PackedError
from batchload.execution.processes.process import StartFailed
from batchload.execution.processes.supervisor import Supervisor
from batchload.execution.settings import Settings
from batchload.sources.base import InnerIndices, Source
from batchload.steps.base import Runs, Step
from batchload.steps.batch import Batch, SampleError
from batchload.steps.guards import Guards, watch

_MOST_DEATHS = 3
_MOST_MISSES = 8  # of workers that were dead before they saw the batch, beyond `num_workers`


class WorkerCall(Step):
    """Neighbouring steps that one worker runs in one go, so that their samples stay with it."""

    runs = Runs.IN_WORKER

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.label = " + ".join(step.label for step in steps)


def as_worker_calls(steps: Sequence[Step], users_code: Sequence[Step]) -> list[Step]:
    """The same steps, for a batch whose runner is a `Pool` with `users_code`."""
    joined: list[Step] = []
    for is_users, group in itertools.groupby(steps, users_code.__contains__):
        members = list(group)
        joined += [WorkerCall(members)] if is_users else members
    return joined


def _signature(step: Step) -> Hashable:
    """Equal for the steps of two plans that do the same."""
    return type(step).__name__, getattr(step, "signature", step)


class Pool:
    """A runner for the user's per-sample steps. Its processes end when it is closed or dropped."""

    def __init__(
        self, steps: Sequence[Step], fallbacks: Sequence[Step], settings: Settings
    ) -> None:
        self._launcher = launcher = Launcher(steps, fallbacks, settings.start_method)
        self._numbers = {_signature(step): at for at, step in enumerate([*steps, *fallbacks])}
        self._tails, self._tail_guards = [step.tail_stages() for step in steps], Guards()
        watch(self._tails, self._tail_guards)
        self._count = len(steps)
        self._has_source = isinstance(steps[0], Source)
        self._timeout = settings.timeout
        self._asked = settings.num_workers
        budget = settings.worker_memory
        self._budget = available_memory() // 2 if budget is None else budget
        self._bytes_with_mxnet = launcher.bytes_with_mxnet
        self._supervisor = Supervisor(launcher, self.size)
        weakref.finalize(self, self._supervisor.close)

    def holds(self, steps: Sequence[Step]) -> bool:
        """Whether the workers have these steps of a new plan. Their source may go unused."""
        held = list(self._numbers)[: self._count]
        return list(map(_signature, steps)) in (held, held[self._has_source :])

    def close(self) -> None:
        self._supervisor.close()

    @property
    def size(self) -> int:
        if not self._bytes_with_mxnet:
            return self._asked
        return max(min(self._asked, self._budget // self._bytes_with_mxnet), 1)

    @property
    def is_usable(self) -> bool:
        return self._supervisor.is_usable

    def __call__(self, step: Step, batch: Batch) -> None:
        steps = step.steps if isinstance(step, WorkerCall) else [step]
        if isinstance(source := steps[0], Source):  # a worker's copy of a table may be outdated
            batch.data = InnerIndices(source.inner_indices(batch.task.indices))
        message = self._request(steps, batch)
        if message is None:
            for each in steps:
                if len(batch):
                    runners.on_kernel_thread(each, batch)
                    batch.drop_failed()
            return
        answer = self._ask(message, step, batch)
        try:
            reply: Reply | PackedError = pickling.loads(*answer)
        except Exception as error:
            raise TypeError(
                f"what {step.label} made of {batch.names()} cannot be read back from a worker "
                f"process ({error}); return arrays, numbers and text, or pass thread_pool=True"
            ) from error
        if isinstance(reply, PackedError):
            raise reply.unpacked()
        batch.task, batch.data = batch.task if reply.task is None else reply.task, reply.data
        batch.result, batch.container = reply.result, reply.container
        *earlier, batch.remote_timing = reply.timings
        batch.timings += earlier
        if batch.failures is not None:
            for position, (index, packed) in reply.failures.items():
                batch.failures[position] = SampleError(index, packed.unpacked())
        if reply.bytes_with_mxnet and not self._bytes_with_mxnet:  # it turned out to need it
            self._bytes_with_mxnet = reply.bytes_with_mxnet
            self._supervisor.size = self.size

    def describe(self) -> str:
        processes = f"{self.size} process{'es' * (self.size != 1)}"
        text = f"per-sample Python in {processes} ({self._launcher.method})"
        if self._bytes_with_mxnet:
            text += f", each of which loads MXNet ({self._bytes_with_mxnet / 1e6:.0f} MB)"
        if self.size < self._asked:
            budget = f"worker_memory={self._budget / 1e6:.0f}MB"
            text += f"; num_workers={self._asked} would not fit in {budget}"
        return text

    def _request(self, steps: Sequence[Step], batch: Batch) -> list[memoryview] | None:
        """The batch as a worker gets it, or None where it has to stay here."""
        numbers = [self._numbers.get(_signature(step), -1) for step in steps]
        is_missing = numbers[0] >= self._count and not self._launcher.has_fallbacks
        if is_missing or -1 in numbers or batch.avoids_workers:
            return None
        has_same_tail = self._tail_guards.hold() and all(
            step.tail_stages() == self._tails[number]
            for step, number in zip(steps, numbers)
            if number < self._count
        )
        request = Request(
            numbers,
            batch.task,
            compact(batch.data),
            {position: str(origin) for position, origin in batch.origins.items()},
            batch.failures is not None,
            tuple(Modes.current()),
            self._timeout,
            has_new_tail=not has_same_tail,
        )
        try:
            return pickling.packed(request, by_value=not self._launcher.shares_history)
        except Exception as error:
            problem = f"the samples for {steps[0].label} cannot be sent to a worker ({error})"
            if not self._launcher.shares_history:
                raise pickle.PicklingError(
                    f"{problem}, among {batch.names()}; pass thread_pool=True"
                ) from error
        # Gluon's forked workers would have inherited them, so it has to work.
        advice = "so it runs in the loader's process; a Dataset subclass can hold them instead"
        warnings.warn(f"{problem}, {advice}.", RuntimeWarning, stacklevel=2)
        return None

    def _ask(self, message: list[memoryview], step: Step, batch: Batch) -> list[bytearray]:
        deaths, supervisor = 0, self._supervisor
        for _ in range(self._asked + _MOST_MISSES):
            with fork_gate.waiting():
                with threads.in_job_order():  # so a lone worker gets them in order, as in Gluon
                    process = supervisor.borrow()
                try:
                    reply = process.ask(message, self._timeout)
                except BaseException as error:
                    supervisor.replace(process)
                    if isinstance(error, multiprocessing.TimeoutError):
                        raise multiprocessing.TimeoutError(
                            f"a worker spent over {self._timeout:g} s in {step.label} on "
                            f"{batch.names(len(batch))}; raise timeout= if it is just slow. "
                            f"It was here:\n{process.crash_report}"
                        ) from None
                    if not isinstance(error, (EOFError, OSError, StartFailed)):
                        raise
                    cause = error
                else:
                    supervisor.give_back(process)
                    return reply
            deaths += process.was_at_work
            if deaths == _MOST_DEATHS:
                raise RuntimeError(
                    f"{deaths} workers died in {step.label} on {batch.names(len(batch))}; one of "
                    "these crashes it or takes too much memory. Try them with num_workers=0.\n"
                    f"{process.crash_report}".strip()
                )
            if supervisor.is_usable:
                at_work = f"on {batch.names()}, which are loaded again"
                when = at_work if process.was_at_work else "while idle or starting"
                text = f"batchload's {process} died {when}; another takes its place."
                warnings.warn(f"{text}\n{process.crash_report}".strip(), RuntimeWarning, 2)
        raise RuntimeError(f"too many workers died while idle or starting: {cause}") from cause

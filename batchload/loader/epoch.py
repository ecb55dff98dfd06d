"""One pass over a loader, as the calling thread sees it."""

from __future__ import annotations

import time
import warnings
from typing import Any, Callable, Iterator, NamedTuple

from batchload.bridge import arrays, devices
from batchload.common.text import escaped
from batchload.execution.executor import Executor
from batchload.execution.feed import Feed
from batchload.loader.stats import Stats, record
from batchload.sampling.order import EpochOrder
from batchload.sampling.task import Task
from batchload.steps import trees
from batchload.steps.batch import Batch, SampleError
from batchload.steps.columns import Delivered


class Delivery(NamedTuple):
    """What happens to a batch between the plan and the user."""

    to_device: Callable[[Any], Any] | None  # pins it, or copies it to devices
    copies_ahead: bool
    max_errors: int
    substitutes: bool  # whether a skipped sample's place must be filled
    follows_default_context: bool
    source_is_mxnet: bool
    convert: Callable[[Any], Any] | None  # to NumPy's or PyTorch's arrays


class Epoch:
    """Starts to prefetch when it is made. It does not keep its loader alive."""

    def __init__(self, order: EpochOrder, executor: Executor, delivery: Delivery) -> None:
        self.order = order
        self._executor = executor
        self._delivery = delivery
        self._context = None
        self._feed = Feed(iter(order), executor)

    def deliver(self, stats: Stats, errors: list[SampleError], asked: float) -> Iterator[Any]:
        """Yield the batches. `asked` is when the first was asked for."""
        cursor, feed, clock = self.order.cursor, self._feed, time.perf_counter
        previous, convert = asked, self._delivery.convert
        if self._delivery.follows_default_context:
            self._context = devices.default_context()
        batches = self._batches()
        try:
            for batch in batches:
                if batch.failures:
                    self._report(list(batch.failures.values()), errors)
                cursor.position = batch.task.cursor_after
                count = len(batch.task.positions)
                if count:
                    result, now = [convert(batch.result) if convert else batch.result], clock()
                    record(stats, now - asked, now - previous, count, feed.ready, batch.timings)
                    previous = now
                    # Keep no reference, so that a batch is freed as soon as the user drops it.
                    batch.data, batch.result = (), None
                    yield result.pop()
                    asked = clock()
        finally:
            feed.stop()

    def stop(self) -> None:
        self._feed.stop()

    def close(self) -> None:
        """Stop, and give the threads a moment to finish their jobs."""
        self._feed.stop()
        self._feed.join()

    def _batches(self) -> Iterator[Batch]:
        delivery = self._delivery
        if delivery.copies_ahead:
            return self._one_ahead()
        has_more = self._executor.has_rest or delivery.substitutes or delivery.to_device
        return iter(self._next if has_more or self._context else self._feed.take, None)

    def _next(self) -> Batch | None:
        batch = self._feed.take()
        if batch is None:
            return None
        self._executor.finish(batch)
        if batch.failures and self._delivery.substitutes:
            batch = self._with_substitutes(batch)
        if self._delivery.to_device is not None:
            batch.result = self._delivery.to_device(batch.result)
        elif self._context is not None and batch.data != () and len(batch):
            batch.result = self._on_context(batch.data, batch.result)
        return batch

    def _on_context(self, tree: trees.Tree, result: Any) -> Any:
        """Gluon makes arrays on the default context, but stacks MXNet's samples where they are."""
        if isinstance(tree, dict):
            return {key: self._on_context(tree[key], result[key]) for key in tree}
        if isinstance(tree, tuple):
            fields = list(map(self._on_context, tree, result))
            return fields if isinstance(result, list) else trees.contained(fields, type(result))
        if isinstance(tree, Delivered):
            stays = self._delivery.source_is_mxnet
        else:
            stays = tree.library is not arrays.ArrayLibrary.NUMPY
        if stays or not (arrays.is_mxnet(result) and arrays.on_host(result)):
            return result
        return arrays.moved(result, self._context)

    def _one_ahead(self) -> Iterator[Batch]:
        batch = self._next()
        while batch is not None:
            try:
                following = self._next()
            except Exception:
                yield batch  # the error belongs to the batch after it
                raise
            yield batch
            batch = following

    def _with_substitutes(self, batch: Batch) -> Batch:
        """Load the batch again, with a sample that loads in the place of each bad one."""
        task, timings = batch.ordered, batch.timings
        indices = list(task.indices)
        rows = {int(position): row for row, position in enumerate(task.positions)}
        skipped: dict[int, SampleError] = {}
        spares: dict[int, Iterator[Any]] = {}
        while batch.failures:
            for position, failure in batch.failures.items():
                if position not in rows:  # a batch function made this row
                    raise failure.error
                if position not in skipped:
                    skipped[position] = failure
                    spares[position] = self.order.substitutes(task, rows[position])
                spare = next(spares[position], None)
                if spare is None:
                    raise RuntimeError(
                        f"sample {skipped[position].index} failed to load, and so did all that "
                        "could take its place; repair the dataset, or pass even_shards=False"
                    ) from skipped[position].error
                indices[rows[position]] = spare
            batch = self._executor.load_here(
                Task(indices, task.positions, task.key, task.cursor_after, task.number)
            )
            self._executor.finish(batch)
            timings = timings + batch.timings
        batch.failures, batch.timings = skipped, timings
        return batch

    def _report(self, failures: list[SampleError], errors: list[SampleError]) -> None:
        cursor, limit = self.order.cursor, self._delivery.max_errors
        errors += failures
        if cursor.errors + len(failures) > limit:
            last = failures[-1].error
            raise RuntimeError(
                f"more than max_errors={limit} samples failed in this epoch; see loader.errors, or "
                f"raise the limit. The last was {type(last).__name__}: {escaped(str(last))}"
            ) from last
        cursor.errors += len(failures)
        for failure in failures:
            reason = f"{type(failure.error).__name__}: {failure.error}"
            message = f"batchload skipped sample {failure.index}: {reason}"
            warnings.warn(escaped(message), RuntimeWarning, stacklevel=4)

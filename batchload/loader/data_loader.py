"""The `DataLoader`: a subclass of Gluon's that runs a batch-first plan."""

from __future__ import annotations

import copy
import functools
import multiprocessing
import os
import time
import weakref
from typing import Any, Callable, Iterator

from batchload.bridge import devices, export
from batchload.common.stored import set_state, stored
from batchload.execution.executor import Executor
from batchload.execution.settings import Settings
from batchload.loader import pandas_fields, script
from batchload.loader.arguments import LoaderArguments
from batchload.loader.data_iter import LoaderIter
from batchload.loader.epoch import Delivery, Epoch
from batchload.loader.progress import with_bar
from batchload.loader.stats import Stats, seconds_per_sample
from batchload.planning.advice import Situation, spare_cores
from batchload.planning.explain import Explanation, advised_rows
from batchload.planning.planner import Plan, plan_for
from batchload.sampling.order import batch_count
from batchload.sampling.schedule import HeldState, Schedule
from batchload.steps.batch import SampleError
from batchload.stock import gluon_data
from batchload.stock.gluon_data import Batching


@stored
class DataLoader(gluon_data.stock_loader()):  # type: ignore[misc]
    """Gluon's ``DataLoader``, which batches first and then transforms whole batches.

    The arguments up to `auto_reload` are Gluon's, with their meaning. `num_workers` is a ceiling:
    workers are used only where they help.

    Parameters
    ----------
    seed : int, optional
        Fixes order and augmentation, whatever the global generators hold.
    backend : {"auto", "inline", "threads", "processes"}
        Where the work runs. "auto" picks what is fastest and safe.
    start_method : {"fork", "forkserver", "spawn"}, optional
        By default what the program set in ``multiprocessing``, or else the platform's.
    vectorize : {"auto", False, "require"}
        False runs per-sample code as written; "require" raises where a step would stay per sample.
    worker_memory : int or str, optional
        A budget for all workers together where each must load MXNet; by default half the free RAM.
    cache : int or str, optional
        A RAM budget for decoded images: bytes, or text such as "4GB".
    seek_index : int or str
        A RAM budget for the index that lets later epochs decode only a JPEG's crop.
    on_error : {"raise", "skip"}
        "skip" leaves bad samples out and lists them in `errors`.
    max_errors : int
        How many samples an epoch may skip before that is an error.
    shard : (rank, size), KVStore or the Horovod module, optional
        Load this rank's part of each epoch. It implies ``seed=0`` unless a seed is given.
    even_shards : bool
        Pad so that all ranks yield equally many batches. False gives each sample exactly once.
    ctx : Context or list of Context, optional
        Deliver each batch on that context, or each field as a list of slices over the contexts.
    output : {"mxnet", "numpy", "torch"}
        The type of a batch's arrays. NumPy arrays and PyTorch tensors are not copies; they are
        writable, and outlive the loader. A sparse array becomes dense. Transforms and
        `batchify_fn` get the same arrays whatever the output.
    progress : bool or str
        Show a bar for each epoch. Text becomes its title.

    Attributes
    ----------
    stats : Stats
        Waiting times, throughput and the time of each stage.
    errors : list
        The samples that the latest epoch skipped, each with an ``index`` and an ``error``.

    Notes
    -----
    A tuple of fields arrives as a list of arrays on ``cpu(0)``, a dict as a dict, and text as a
    list. Every batch is new memory, yours to keep or change. In a budget, "GB" is a power of 1000
    and "GiB" one of 1024. A loader can be pickled or copied, and the copy starts its own workers.

    With a list as `ctx`, the first contexts get one sample more if a batch does not divide, and
    contexts that would get none are left out. Lists of text are split by sample too.

    Examples
    --------
    >>> import numpy as np
    >>> from mxnet.gluon import data as gluon
    >>> from batchload import transforms as T
    >>> dataset = gluon.ArrayDataset(np.zeros((100, 28, 28, 1), np.uint8), np.arange(100))
    >>> loader = DataLoader(dataset.transform_batch(T.ToTensor()), batch_size=32, shuffle=True)
    >>> images, labels = next(iter(loader))
    >>> images.shape, loader.explain().batched
    ((32, 1, 28, 28), True)
    """

    _worker_pool = None  # Gluon's destructor reads it, even after a failed construction

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
        *,
        seed: int | None = None,
        backend: str = "auto",
        start_method: str | None = None,
        vectorize: bool | str = "auto",
        worker_memory: int | str | None = None,
        cache: int | str | None = None,
        seek_index: int | str = "1GB",
        on_error: str = "raise",
        max_errors: int = 100,
        shard: Any = None,
        even_shards: bool = True,
        ctx: Any = None,
        output: str = "mxnet",
        progress: bool | str = False,
    ) -> None:
        if not hasattr(type(dataset), "__getitem__") and not hasattr(type(dataset), "__getitems__"):
            raise TypeError(
                f"dataset must be a Dataset, a list or an array, not {type(dataset).__name__}"
            )
        check = LoaderArguments()
        # Gluon's constructor would start its own pool, so its fields are set here, for subclasses.
        self._dataset = dataset
        self._batch_sampler = check.batch_sampler(
            dataset, batch_size, shuffle, sampler, last_batch, batch_sampler
        )
        self._num_workers = max(check.whole("num_workers", num_workers), 0)
        default = gluon_data.default_batchify(has_workers=self._num_workers > 0)
        self._batchify_fn = check.function("batchify_fn", batchify_fn) or default
        self._pin_memory = pin_memory
        self._pin_device_id = check.whole("pin_device_id", pin_device_id, 0)
        self._prefetch = (
            2 * self._num_workers if prefetch is None else max(check.whole("prefetch", prefetch), 0)
        )
        self._thread_pool = thread_pool
        self._timeout = timeout
        self._iter: Epoch | None = None
        self.auto_reload = auto_reload

        number, seed, cache = script.options.next_loader(seed, cache, shard is not None)
        # Its number under `batchload run --explain`, until its first epoch.
        self.__unexplained = number if script.options.explains else 0
        seed = (None if shard is None else 0) if seed is None else check.whole("seed", seed)
        self.__schedule = Schedule(seed, check.shard(shard, even_shards))
        self.__settings = Settings(
            backend=check.choice("backend", backend, ("auto", "inline", "threads", "processes")),
            num_workers=self._num_workers,
            prefetch=self._prefetch,
            thread_pool=bool(thread_pool),
            timeout=check.seconds("timeout", timeout),
            start_method=check.choice(
                "start_method", start_method, (None, *multiprocessing.get_all_start_methods())
            ),
            worker_memory=check.byte_count("worker_memory", worker_memory),
            is_seeded=seed is not None,
            skips=check.choice("on_error", on_error, ("raise", "skip")) == "skip"
            or script.options.skips,
        )
        self.__vectorize = check.choice("vectorize", vectorize, ("auto", True, False, "require"))
        self.__cache = check.byte_count("cache", cache)
        self.__seek_index = check.byte_count("seek_index", seek_index) or 0
        self.__max_errors = check.whole("max_errors", max_errors, 0)
        self.__substitutes = shard is not None and even_shards and self.__settings.skips
        self.__ctx = check.contexts(ctx)
        self.__output = check.output(output, ctx)
        self.__progress = progress
        self.__prefetcher = os.getpid()
        self.__plan: Plan | None = None
        self.__executor: Executor | None = None
        self.__epochs: weakref.WeakSet[Epoch] = weakref.WeakSet()
        self.stats = Stats()
        self.errors: list[SampleError] = []

        pandas_fields.check(dataset, has_own_sampler=not (sampler is batch_sampler is None))
        # Workers start now, as Gluon's do: it is the safest moment for a fork.
        self.__prepare()
        if auto_reload:
            self.refresh()

    def __len__(self) -> int:
        return batch_count(self._batches_to_load(), self.__schedule.shard)

    def __iter__(self) -> Iterator[Any]:
        asked = time.perf_counter()
        if self.__prefetcher != os.getpid():  # a fork leaves the threads behind
            self.clean()
        epoch, self._iter = self._iter or self.__begin(), None
        self.__schedule.reading(epoch.order)
        self.errors = []
        batches = epoch.deliver(self.stats, self.errors, asked)
        if self.__unexplained:
            batches = script.explained(batches, self.__unexplained, self.explain)
            self.__unexplained = 0
        if self.__progress:
            title = self.__progress if isinstance(self.__progress, str) else None
            batches = with_bar(
                batches,
                self.stats,
                title or f"epoch {epoch.order.cursor.epoch}",
                *epoch.order.progress(),
            )
        try:
            yield from batches
        finally:
            epoch.stop()  # even if the first batch was never reached
        # An epoch that was prefetched during this one lacks the samples that roll over only now.
        is_early = self._iter is not None and epoch.order.holds_back_samples
        if is_early:
            self.clean()
        self.__schedule.finished(epoch.order)
        if is_early or (self._iter is None and self.auto_reload):
            self.refresh()

    def refresh(self) -> None:
        """Start to prefetch the next epoch, from the dataset as it is now."""
        self.clean()
        self._iter, self.__prefetcher = self.__begin(), os.getpid()

    def clean(self) -> None:
        """Drop what was prefetched for the next epoch."""
        epoch, self._iter = self._iter, None
        if epoch is not None:
            epoch.close()
            self.__schedule.give_back(epoch.order)

    def explain(self) -> Explanation:
        """Say how each step runs, and what would help. The result prints as a table.

        Call it after a few batches, when the loader has seen your code run and has timed it.
        """
        plan, executor = self.__prepare()
        situation = Situation(
            wait_share=self.stats.wait_share if self.stats.batches > 2 else None,
            is_vectorized=self.__vectorize is not False,
            has_cache=bool(self.__cache),
            spare_cores=0
            if self.__settings.backend == "inline"
            else spare_cores(self._num_workers),
            workers=self._num_workers,
            is_left_to_caller=executor.needs_caller,
        )
        rows = advised_rows(plan, seconds_per_sample(self.stats), situation)
        return Explanation(list(rows), executor.describe())

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`. Without this, epochs count up from 0.

        Samples that ``last_batch="rollover"`` left over are dropped if this jumps to another epoch,
        or if a seeded pass was not read to its end. The epoch of a loaded state keeps that state.
        """
        epoch = LoaderArguments().whole("epoch", epoch, 0)
        if epoch != self.__schedule.next_epoch:
            self.clean()
        self.__schedule.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands after the batches delivered so far, as a small JSON-safe dict.

        You may read its "epoch" and "format_version", and add keys. The other keys are private.
        Later releases will read it.
        """
        return self.__schedule.save(self._batches_to_load(), _length(self._dataset))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from where `state_dict` was called.

        The backend, workers, ranks and `batch_size` may differ, and a loader without a seed takes
        the state's. Another seed, dataset length or kind of order raises `ValueError`, as does a
        damaged state. Your own sampler is run again up to the saved position, without loading
        samples, and must repeat its order. Under a seed it does if it draws from ``np.random`` or
        ``random``, or draws its whole order from MXNet at once. Restore any generator of its own.
        """
        self.clean()
        self.__schedule.load(state, self._batches_to_load(), _length(self._dataset))

    def as_data_iter(self, data_name: Any = "data", label_name: Any = "softmax_label") -> Any:
        """This loader as an ``mx.io.DataIter`` for ``Module.fit``, which pads its last batch.

        The names go to the fields in order. Give a list for several inputs or labels, and None as
        `label_name` for no label.

        Fields become float32, except float16; integers that this would round are an error. A short
        batch repeats its samples, and ``batch.pad`` counts the repeats. `state_dict` leaves out the
        batch that ``fit`` has fetched ahead, so you can save it in ``batch_end_callback``.
        """
        return LoaderIter(self, Batching.of(self._batches_to_load()), data_name, label_name)

    def close(self) -> None:
        """Stop all work, and end the processes. The loader starts new ones if it is used again.

        Its threads drop all that they hold and wait for the next loader, because MXNet leaks 5 MB
        for each new thread.
        """
        executor, self.__executor = self.__executor, None
        epochs = list(self.__epochs)
        for epoch in epochs:  # first, so that a waiting loop does not blame the workers' end
            epoch.stop()
        if executor is not None:
            executor.close()
        self.clean()
        for epoch in epochs:
            epoch.close()

    def __enter__(self) -> DataLoader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy plans anew, and starts workers of its own."""
        self.clean()
        running = {f"_DataLoader__{name}": None for name in ("plan", "executor", "epochs")}
        own = {"_DataLoader__schedule": self.__schedule.copy(), "stats": copy.deepcopy(self.stats)}
        return {**vars(self), **running, **own, "errors": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_state(self, state)
        self.__epochs = weakref.WeakSet()

    def _dataset_to_load(self) -> Any:
        """Scripts reach for `_dataset`, so a subclass that needs a wrapper adds it here."""
        return self._dataset

    def _batches_to_load(self) -> Any:
        """The same for `_batch_sampler`."""
        return self._batch_sampler

    def _hold_state(self, state: HeldState | None) -> HeldState | None:
        """Make `state_dict` call `state` until the position changes. Returns the previous one."""
        held, self.__schedule.held = self.__schedule.held, state
        return held

    def __prepare(self) -> tuple[Plan, Executor]:
        """The plan for the dataset as it is now, and an executor for it."""
        batchify = None if gluon_data.is_default_batchify(self._batchify_fn) else self._batchify_fn
        plan = plan_for(
            self._dataset_to_load(),
            batchify,
            self.__vectorize,
            self.__cache,
            self.__plan,
            self.__seek_index,
        )
        settings = self.__settings._replace(
            is_seeded=self.__schedule.seed is not None,
            num_workers=self._num_workers,  # Gluon reads these two for each epoch
            prefetch=self._prefetch,
        )
        executor = self.__executor
        if (
            plan is not self.__plan
            or executor is None
            or not executor.is_usable
            or settings != self.__settings
        ):
            native: Callable[..., bool] | None = plan.native
            if native and self.__output != "mxnet" and not self._pin_memory:
                native = functools.partial(native, in_numpy=True)
            executor = Executor(plan.ahead, plan.rest, settings, executor, native, plan.as_written)
        executor.expect(is_slow=plan.source.is_slow)
        self.__plan, self.__executor, self.__settings = plan, executor, settings
        return plan, executor

    def __begin(self) -> Epoch:
        plan, executor = self.__prepare()
        is_mxnet = self.__output == "mxnet"
        delivery = Delivery(
            to_device=_device_copy(self._pin_device_id if self._pin_memory else None, self.__ctx),
            # The user's batch functions must see the parameters of the step that is about to run.
            copies_ahead=self.__ctx is not None and not plan.rest,
            max_errors=self.__max_errors,
            substitutes=self.__substitutes,
            follows_default_context=is_mxnet and not self._num_workers,  # as under Gluon
            source_is_mxnet=plan.source.is_mxnet,
            convert=None if is_mxnet else export.converter(self.__output),
        )
        epoch = Epoch(self.__schedule.begin(self._batches_to_load()), executor, delivery)
        self.__epochs.add(epoch)
        return epoch


def _device_copy(pin_device_id: int | None, ctx: Any) -> Callable[[Any], Any] | None:
    def to_device(batch: Any) -> Any:
        batch = batch if pin_device_id is None else devices.pinned(batch, pin_device_id)
        return batch if ctx is None else devices.placed(batch, ctx)

    return None if pin_device_id is None and ctx is None else to_device


def _length(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None

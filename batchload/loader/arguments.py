"""Check the loader's own arguments, so that a wrong one fails at once and by name."""

from __future__ import annotations

import math
from typing import Any

from mxnet import Context
from mxnet.gluon import data as gluon

from batchload.bridge import export
from batchload.common.arguments import Arguments
from batchload.sampling.order import LAST_BATCH, Shard


class LoaderArguments(Arguments):
    def whole(self, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
        return super().whole(name, value, low, high)

    def shard(self, value: Any, is_even: bool) -> Shard:
        if value is None:
            return Shard()
        if hasattr(value, "rank") and hasattr(value, "num_workers"):  # a KVStore
            value = value.rank, value.num_workers
        elif all(callable(getattr(value, name, None)) for name in ("rank", "size")):  # Horovod
            value = value.rank(), value.size()
        is_pair = isinstance(value, (tuple, list)) and len(value) == 2
        self.require(is_pair, "shard", value, "(rank, size), a KVStore or the Horovod module")
        rank = self.whole("the shard's rank", value[0], 0)
        size = self.whole("the shard's size", value[1], 1)
        self.require(rank < size, "shard", value, "(rank, size) with ranks from 0 to size - 1")
        return Shard(rank, size, bool(is_even))

    def contexts(self, value: Any) -> Any:
        if value is None or isinstance(value, Context):
            return value
        holds = isinstance(value, (list, tuple)) and {type(each) for each in value} == {Context}
        self.require(holds, "ctx", value, "a context such as mx.gpu(0), or a list of them")
        return list(value)

    def output(self, value: Any, ctx: Any) -> str:
        if self.choice("output", value, ("mxnet", "numpy", "torch")) != "mxnet":
            if ctx is not None:
                raise ValueError(f"ctx places MXNet arrays; leave it out with output={value!r}")
            export.converter(value)  # so that a missing PyTorch fails here
        return value

    def batch_sampler(
        self,
        dataset: Any,
        batch_size: Any,
        shuffle: bool,
        sampler: Any,
        last_batch: Any,
        batch_sampler: Any,
    ) -> Any:
        if batch_sampler is not None:
            if batch_size is not None or shuffle or sampler is not None or last_batch is not None:
                raise ValueError(
                    "batch_size, shuffle, sampler and last_batch must not be specified with a "
                    "batch_sampler"
                )
            return self.iterable("batch_sampler", batch_sampler)
        if batch_size is None:
            raise ValueError("batch_size must be specified unless there is a batch_sampler")
        if sampler is None:
            sampler = (gluon.RandomSampler if shuffle else gluon.SequentialSampler)(len(dataset))
        elif shuffle:
            raise ValueError(
                "shuffle must not be specified with a sampler; let the sampler shuffle"
            )
        last_batch = self.choice("last_batch", last_batch or "keep", LAST_BATCH)
        return gluon.BatchSampler(
            self.iterable("sampler", sampler), self.whole("batch_size", batch_size, 1), last_batch
        )

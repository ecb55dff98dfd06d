"""A batch sampler that keeps samples of similar length together."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np

from batchload.common.arguments import Arguments
from batchload.common.stored import stored
from batchload.sampling import keys


@stored
class BucketSampler:
    """A ``batch_sampler`` whose batches need little padding.

    Each epoch sorts the samples by length into equally full buckets, cuts each bucket into random
    batches, and shuffles all batches. It draws from ``np.random``, so it follows the loader's
    `seed`, `shard` and `load_state_dict`. A batch is an array of indices.

    Parameters
    ----------
    lengths : sequence of int, or of tuples of int
        The length of each sample. Of several, such as source and target, the longest counts.
    batch_size : int
    shuffle : bool
        False gives the same batches in every epoch, from the shortest samples to the longest.
    last_batch : {"keep", "discard"}
        Whether an epoch may have one short batch. Shuffled, "discard" leaves out random samples.
    num_buckets : int
        More buckets mean less padding, and less variety in which samples share a batch.

    Examples
    --------
    >>> sampler = BucketSampler([9, 2, 8, 1, 5], batch_size=2, shuffle=False)
    >>> [batch.tolist() for batch in sampler]
    [[3, 1], [4, 2], [0]]
    """

    def __init__(
        self,
        lengths: Any,
        batch_size: int,
        shuffle: bool = True,
        last_batch: str = "keep",
        num_buckets: int = 32,
    ) -> None:
        self._lengths = _checked_lengths(lengths)
        check = Arguments(self)
        self._batch_size = check.whole("batch_size", batch_size, 1, np.inf)
        self._shuffle = shuffle
        self._num_buckets = check.whole("num_buckets", num_buckets, 1)
        self._count = len(self._lengths)
        if check.choice("last_batch", last_batch, ("keep", "discard")) == "discard":
            self._count -= self._count % self._batch_size

    def __len__(self) -> int:
        return -(-self._count // self._batch_size)

    def __iter__(self) -> Iterator[np.ndarray]:
        size, numbers = self._batch_size, np.arange(len(self))
        if self._shuffle:
            # One draw, so that other threads' draws cannot fall between ours. NumPy has frozen
            # RandomState's streams, and seeded runs depend on every call to it here.
            random = np.random.RandomState(divmod(keys.drawn_key(), 2**32))
            indices = random.permutation(len(self._lengths))[: self._count]
            indices = indices[np.argsort(self._lengths[indices], kind="stable")]
            buckets = min(self._num_buckets, len(self))
            for bucket in np.split(indices, np.arange(1, buckets) * len(self) // buckets * size):
                random.shuffle(bucket)
            random.shuffle(numbers)
        else:
            indices = np.argsort(self._lengths[: self._count], kind="stable")
        return iter([indices[start : start + size] for start in (numbers * size).tolist()])


def _checked_lengths(lengths: Any) -> np.ndarray:
    hint = "pass one number for each sample, such as [len(tokens) for tokens, label in dataset]"
    try:
        values = np.array(
            lengths.asnumpy() if hasattr(lengths, "asnumpy") else list(lengths), np.float64
        )
    except (TypeError, ValueError):
        raise TypeError(f"lengths must hold numbers; {hint}") from None
    if values.ndim > 2 or not (values >= 0).all():
        raise ValueError(f"lengths must be flat and not negative; {hint}")
    values = values.max(axis=1) if values.ndim == 2 else values
    # NumPy sorts 16-bit numbers in linear time.
    narrow = np.minimum(values, 2**16 - 1).astype(np.uint16)
    return narrow if (narrow == values).all() else values

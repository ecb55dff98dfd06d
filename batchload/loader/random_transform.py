"""The drop-in class for GluonCV's `RandomTransformDataLoader`, with which YOLO trains."""

from __future__ import annotations

from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from batchload.common.arguments import Arguments
from batchload.loader.data_loader import DataLoader
from batchload.planning.layers import Alternatives


class RandomTransformDataLoader(DataLoader):
    """Transforms the samples with one of `transform_fns`, drawn anew every `interval` batches."""

    _choices: _Choices | None = None  # a pickle may hold the dataset and the sampler wrapped

    def __init__(
        self,
        transform_fns: Sequence[Callable[..., Any]],
        dataset: Any,
        interval: int = 1,
        *args: Any,
        **options: Any,
    ) -> None:
        Arguments().require(len(transform_fns), "transform_fns", transform_fns, "at least one")
        self._transform_fns, self._interval = transform_fns, max(int(interval), 1)  # as in GluonCV
        self._choices = _Choices(dataset, transform_fns, options.get("vectorize") is not False)
        super().__init__(dataset, *args, **options)

    def _dataset_to_load(self) -> Any:
        if self._choices is None:
            return self._dataset
        if not self._choices.is_for(self._dataset, self._transform_fns):
            may_vectorize = self._choices._may_vectorize
            self._choices = _Choices(self._dataset, self._transform_fns, may_vectorize)
        return self._choices

    def _batches_to_load(self) -> Any:
        if self._choices is None:
            return self._batch_sampler
        return _Choosing(self._batch_sampler, len(self._transform_fns), self._interval)


class _Index(NamedTuple):
    choice: int
    sample: Any

    def __str__(self) -> str:
        return str(self.sample)


class _Choices(Alternatives):
    _shown_as = "RandomTransformDataLoader"

    def __init__(self, dataset: Any, functions: Sequence[Any], may_vectorize: bool) -> None:
        self._parts, self._may_vectorize = [dataset, *functions], may_vectorize
        self._datasets = [dataset.transform(function) for function in functions]

    def is_for(self, dataset: Any, functions: Sequence[Callable[..., Any]]) -> bool:
        return list(map(id, self._parts)) == list(map(id, [dataset, *functions]))


class _Choosing:
    """A batch sampler whose indices say which transform they are for."""

    def __init__(self, batches: Any, count: int, interval: int) -> None:
        self._batches, self._count, self._interval = batches, count, interval

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[_Index]]:
        choice = np.random.choice(self._count)  # GluonCV draws one before it shuffles
        for number, batch in enumerate(self._batches):
            if number % self._interval == 0:
                choice = np.random.choice(self._count)
            yield [_Index(choice, index) for index in batch]

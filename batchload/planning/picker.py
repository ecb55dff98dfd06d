"""Find, for a whole batch, which samples a subset or a concatenation picks.

Tables of indices are read for each batch and all else is guarded, so a change counts at once.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import numpy as np

from batchload.bridge import patches
from batchload.capture.picking import Path, Term, is_dataset, path_of
from batchload.sampling.task import Indices, as_array
from batchload.sources.base import INTEGERS, reordered
from batchload.sources.joined import Joined, Pick, as_written_if_refused, in_order
from batchload.steps.base import NotPlanned
from batchload.steps.guards import Guards

_MOST_EXPLORED = 1 << 21  # indices, when the plan is made
_MOST_ANSWERS = 20_000  # on all paths together; tracing so many takes about a second
_lock = patches.ProcessLock()


class _Fork(NamedTuple):
    test: Term
    branches: dict[Any, _Fork | Path]  # by its answer


class _UniqueGuards(Guards):
    """All paths begin alike, and would repeat each other's guards."""

    def __init__(self) -> None:
        super().__init__()
        self._known: set[Any] = set()

    def same(self, function: Callable[..., Any], *args: Any) -> Any:
        return super().same(function, *args) if self._is_new(function, args) else function(*args)

    def equal(self, function: Callable[..., Any], *args: Any) -> Any:
        return super().equal(function, *args) if self._is_new(function, args) else function(*args)

    def _is_new(self, function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
        count = len(self._known)
        self._known.add((function, *map(id, args)))
        return len(self._known) > count


class Picker:
    """The paths through one dataset's `__getitem__`, each traced when an index first takes it."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._datasets: dict[int, Any] = {}
        self._is_explored = False
        self._forget_paths()

    def datasets(self) -> list[Any]:
        """Those that it picks from now. None, if it does anything else."""
        with _lock.current:
            if not (self._is_explored and self._guards.hold()):
                found = {id(pick.dataset): pick.dataset for pick in self._explore()}
                if found.keys() != self._datasets.keys():  # another order would need a new plan
                    self._datasets = found
                self._is_explored = True
            return list(self._datasets.values())

    def picks(self, indices: Indices, keeps_class: bool = False) -> list[Pick]:
        """Their indices are int64, or else of the class in which the code would give them."""
        with _lock.current:
            if not self._guards.hold():
                self._forget_paths()
            try:
                return self._follow(indices, keeps_class)
            except Exception:  # only the code itself knows what such an index gives
                self._is_explored = False
                raise NotPlanned from None

    def _explore(self) -> list[Pick]:
        try:
            length = len(self._dataset)
            return self.picks(np.arange(0, length, max(-(-length // _MOST_EXPLORED), 1)))
        except Exception:  # also for want of a length, which a sampler of the user's does not need
            return []

    def _forget_paths(self) -> None:
        self._roots: dict[type, Any] = {}  # by the class of the index, which the code may test
        self._guards, self._answers_left, self._is_explored = _UniqueGuards(), _MOST_ANSWERS, False

    def _follow(self, indices: Indices, keeps_class: bool) -> list[Pick]:
        if type(indices) is np.ndarray:
            classes = {indices.dtype.type} if indices.ndim == 1 else set()
        else:
            classes = {int} if type(indices) is range else set(map(type, indices))
        if not classes or not classes <= INTEGERS:
            raise NotPlanned
        cls, picks = classes.pop(), []
        numbers = as_array(indices).astype(np.int64, copy=False)
        pending: list[Any] = [(self._roots, cls, np.arange(len(numbers)), numbers)]
        while pending:
            branches, answer, rows, numbers = pending.pop()
            node = branches.get(answer) or self._traced(cls(numbers[0]), branches, answer)
            if isinstance(node, Path):
                inner = node.indices(numbers)
                if keeps_class:  # the user's dataset may return its index, or test its class
                    is_int = node.index_type is int
                    inner = inner.tolist() if is_int else inner.astype(node.index_type)
                picks.append(Pick(node.dataset, rows, inner))
                continue
            answers = np.asarray(node.test(numbers))
            if len(distinct := set(answers.tolist())) == 1:
                pending.append((node.branches, distinct.pop(), rows, numbers))
            elif len(distinct) > _MOST_ANSWERS // 4:
                raise NotPlanned
            for each in distinct:
                chosen = (answers == each).nonzero()[0]
                pending.append((node.branches, each, rows[chosen], numbers[chosen]))
        return picks

    def _traced(self, index: Any, wanted: dict[Any, Any], wanted_answer: Any) -> _Fork | Path:
        """Add the path of an index, and return its node in the place that was found empty."""
        path = path_of(self._dataset, index, self._guards) if self._answers_left > 0 else None
        if path is None:
            raise NotPlanned
        self._answers_left -= len(path.answers)
        self._is_explored &= id(path.dataset) in self._datasets
        branches, answer = self._roots, type(index)
        for test, value, _ in path.answers:
            branches, answer = branches.setdefault(answer, _Fork(test, {})).branches, value
        branches[answer] = path
        return wanted[wanted_answer]


class Pickers:
    """Those of one plan. Unless it `opens_users`, only batchload's own datasets get one."""

    def __init__(self, opens_users: bool) -> None:
        self._opens_users = opens_users
        self._found: dict[int, Picker] = {}

    def of(self, dataset: Any) -> Picker | None:
        if not is_dataset(dataset) or (is_users(dataset) and not self._opens_users):
            return None
        if id(dataset) not in self._found:
            self._found[id(dataset)] = Picker(dataset)
        return self._found[id(dataset)]


class Part(NamedTuple):
    """A picked dataset, as what is left of it below its reorderings."""

    reorderings: list[Any]
    base: Any


def picked(
    picker: Picker, parts: dict[int, Part], has_one_base: bool, keeps_class: bool, indices: Indices
) -> Any:
    """The indices in the one base, or else a `Pick` for each. `parts` are by the datasets' ids."""
    picks: list[Pick] = []
    inner: Any
    for dataset, rows, inner in picker.picks(indices, keeps_class):
        if id(dataset) not in parts:
            raise NotPlanned
        reorderings, base = parts[id(dataset)]
        if reorderings:
            with as_written_if_refused():
                inner = reordered(reorderings, inner)
        if has_one_base and len(rows) == len(indices):
            return inner
        if type(base) is Joined:
            picks += [pick._replace(rows=rows[pick.rows]) for pick in inner]
        else:
            picks.append(Pick(base, rows, inner))
    if not has_one_base:
        return picks
    return in_order([pick.rows for pick in picks], [pick.indices for pick in picks])


def is_users(dataset: Any) -> bool:
    return not str(type(dataset).__getitem__.__module__).startswith("batchload.")

"""Trace a `__getitem__` that only picks a sample of another dataset, as a subset's does.

The code runs for one index, on a proxy that knows its value and how to compute that for a whole
batch. Whatever the code's course depends on, such as a comparison, is recorded as a test. All
indices that give the same answers take the same path.
"""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import operator as operators
import struct
from typing import Any, Callable, NamedTuple, NoReturn

import numpy as np

from batchload.capture.captured import Captured
from batchload.capture.sandbox import Sandbox
from batchload.capture.trace import TRACED_GLOBALS, Subject, Trace, TraceError, real, subject_of
from batchload.graph.params import TRIAL_TASK
from batchload.sources.base import INTEGERS, checked_rows
from batchload.steps.batch import Batch
from batchload.steps.guards import MISSING, Guards
from batchload.steps.inputs import Inputs

_NUMBERS = INTEGERS | {float, np.float64}
_TABLES = (list, tuple, range, dict, np.ndarray, np.memmap)
_LONGEST_WATCHED = 4096


class Term(NamedTuple):
    """A value for each index of a batch. The arguments are terms and constants."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self, indices: np.ndarray) -> Any:
        """Numbers come as an array."""
        given = [
            indices if it is _INDEX else it(indices) if type(it) is Term else it
            for it in self.arguments
        ]
        return self.function(*given) if given else indices


_INDEX = Term(np.asarray, ())


class Answer(NamedTuple):
    test: Term
    value: Any
    owner: object = None  # kept alive, if the value is its id


class Path(NamedTuple):
    """Where the tests give these answers, the code returns `dataset[index]`."""

    answers: list[Answer]
    dataset: Any
    indices: Term
    index_type: type
    tests_identity: bool = False  # whether the code has an `is`


def path_of(dataset: Any, index: Any, guards: Guards) -> Path | None:
    """None if `dataset[index]` does anything else."""
    try:
        sandbox = _PickingSandbox(dataset, guards)
        path = sandbox.path(index, _Opaque(sandbox.trace).proxy)
        # No proxy can tell that it is asked `is None`, so those samples are tried too.
        for sample in (None, True, False) if path.tests_identity else ():
            _PickingSandbox(dataset, guards).path(index, sample)
    except TraceError:
        return None
    return path


class _Opaque(Subject):
    """Can be passed around, and not used."""

    def _refuse(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        self.trace.refuse("does more than pick a sample")

    attribute = operate = example = constant = _refuse


class _Varying(_Opaque):
    """A number, or a row of a table, that depends on the index."""

    def __init__(self, trace: Trace, term: Term, value: Any) -> None:
        super().__init__(trace)
        self.term, self.value = term, value

    def example(self) -> Any:
        return self.value


class _PickingSandbox(Sandbox):
    def __init__(self, dataset: Any, guards: Guards) -> None:
        super().__init__(Trace(Inputs(Batch(TRIAL_TASK), ())))
        self.trace.guards, self.trace.reader = guards, self._answer
        self._dataset = dataset
        self._answers: list[Answer] = []
        self._paths: list[Path] = []
        self._sample: Any = None

    def path(self, index: Any, sample: Any) -> Path:
        """`sample` is what the other dataset gives."""
        self._sample, proxy = sample, _Varying(self.trace, _INDEX, index).proxy
        try:
            result = self.trace.attempt(operators.getitem, self.wrap(self._dataset), proxy)
            self._require(not self.trace.error and len(self._paths) == 1 and result is sample)
            return self._paths[0]._replace(tests_identity=self.trace.tests_identity)
        finally:  # proxies refer to each other, and would keep the dataset and its files open
            for each in (*self.trace.subjects, self.trace, self):
                vars(each).clear()

    def wrap(self, value: Any, name: str = "") -> Any:
        if value is divmod:
            return lambda number, divisor: (number // divisor, number % divisor)
        if value is bisect.bisect_left or value is bisect.bisect_right:
            side = "left" if value is bisect.bisect_left else "right"
            return functools.partial(self.trace.attempt, self._search, side=side)
        if value is np.searchsorted:
            return functools.partial(self.trace.attempt, self._search)
        return self._subject(value, name).proxy if type(value) is range else super().wrap(value)

    def _subject(self, value: Any, name: str) -> Subject:
        return Captured(self, value, name)

    def _answer(self, subject: Subject, operator: str, args: tuple[Any, ...]) -> Any:
        if isinstance(subject, _Varying):
            return self._compute(subject, operator, *args)
        if type(subject) is not Captured:
            return MISSING
        held, given = subject.example(), subject_of(args[0]) if len(args) == 1 else None
        if operator == "call" and held is int and isinstance(given, _Varying):
            return self._compute(given, "int")
        if operator == "getitem" and type(held) in _TABLES and isinstance(given, _Varying):
            return self._entry(held, held, args[0])
        if type(held) is range and operator == "len":
            return len(held)
        if type(held) in (range, np.ndarray) and operator in ("getitem", "iter"):
            if type(held) is np.ndarray:
                self._require(held.size <= _LONGEST_WATCHED and held.dtype != object)
                self.trace.guards.values(held)
            result = getattr(held, f"__{operator}__")(*real(self.trace, args))
            return map(self.wrap, result) if operator == "iter" else self.wrap(result)
        if held is not self._dataset and is_dataset(held):
            if operator == "len":
                return self.trace.guards.equal(len, held)
            if operator == ".__getitem__":
                return functools.partial(operators.getitem, subject.proxy)
            if operator == "getitem":
                return self._pick(held, args[0])
        return MISSING

    def _pick(self, dataset: Any, index: Any) -> Any:
        term, value = self._operand(index)
        self._require(type(value) in INTEGERS and not self._paths and not _is_inside_try())
        term = term if type(term) is Term else Term(np.full_like, (_INDEX, value))
        self._paths.append(Path(self._answers, dataset, term, type(value)))
        return self._sample

    def _compute(self, own: _Varying, operator: str, *args: Any) -> Any:
        if type(own.value) not in _NUMBERS:  # a row, such as a dataset's number and an index
            if operator == "iter":
                return iter([self._entry(own.term, own.value, at) for at in range(len(own.value))])
            self._require(operator == "getitem" and type(args[0]) is int)
            return self._entry(own.term, own.value, args[0])
        if operator == "int":
            return _Varying(self.trace, Term(_truncated, (own.term,)), int(own.value)).proxy
        if operator == "index":
            return operators.index(self._tested(own.term, own.value))
        operator, args = {"bool": ("ne", (0,)), "neg": ("mul", (-1,))}.get(
            operator, (operator, args)
        )
        name = operator if operator in _UFUNCS else operator[1:]  # without the r or the i
        self._require(name in _UFUNCS and len(args) == 1)
        operands = [self._operand(own.proxy), self._operand(args[0])]
        terms, values = zip(*(reversed(operands) if operator[0] == "r" else operands))
        self._require(_NUMBERS.issuperset(map(type, values)))
        if name in ("floordiv", "truediv", "mod") and type(terms[1]) is Term:
            terms = terms[0], self._tested(terms[1], values[1])  # NumPy would let 0 pass
        term, value = Term(_UFUNCS[name], terms), getattr(operators, name)(*values)
        if type(value) in _NUMBERS:
            return _Varying(self.trace, term, value).proxy
        return self._tested(term, value)

    def _entry(self, table: Any, example: Any, key: Any) -> Any:
        """`table` is one for all indices, or a term for a row each."""
        keys, own_key = self._operand(key)
        self._require(type(own_key) in INTEGERS)
        value = example[own_key]
        term = Term(_column if type(table) is Term else _entries, (table, keys))
        if type(value) in INTEGERS:
            return _Varying(self.trace, Term(_integers, (term,)), value).proxy
        if type(value) in (tuple, list, np.ndarray):
            self._tested(Term(_each, (len, term)), len(value))
            return _Varying(self.trace, term, value).proxy
        self._require(type(value) in (bool, np.bool_, str) or is_dataset(value))
        self._answers.append(Answer(Term(_each, (id, term)), id(value), value))
        return self.wrap(value)

    def _search(self, table: Any, number: Any, side: str = "left") -> Any:
        holder = subject_of(table)
        table = holder.example() if type(holder) is Captured else real(self.trace, table)
        term, value = self._operand(number)
        self._require(type(table) in _TABLES and type(term) is Term and type(side) is str)
        found = int(_searched(table, value, side))
        return self._tested(Term(_searched, (table, term, side)), found)

    def _tested(self, term: Term, value: Any) -> Any:
        """The value itself, since the path now holds only for the indices that give it."""
        self._answers.append(Answer(term, value))
        return value

    def _operand(self, value: Any) -> tuple[Any, Any]:
        """As a term or a constant, and as it is for this index."""
        subject = subject_of(value)
        if isinstance(subject, _Varying):
            return subject.term, subject.value
        self._require(type(value) in _NUMBERS or type(value) is bool)
        value = int(value) if type(value) is bool else value
        return (int(value) if type(value) in INTEGERS else value), value

    def _require(self, holds: Any) -> None:
        if not holds:
            self.trace.refuse("does more than pick a sample")


def is_dataset(value: Any) -> bool:
    return inspect.isfunction(getattr(type(value), "__getitem__", None))


def _is_inside_try() -> bool:
    """Whether the traced code could catch an error of the dataset, to read another sample."""
    frame = inspect.currentframe()
    while frame is not None:
        if TRACED_GLOBALS in frame.f_globals and _has_handler(frame.f_code):
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=64)
def _has_handler(code: Any) -> bool:
    return any(it.opname in ("SETUP_FINALLY", "PUSH_EXC_INFO") for it in dis.get_instructions(code))


def _entries(table: Any, keys: Any) -> Any:
    if isinstance(table, np.ndarray):
        return np.asarray(table)[keys]
    if type(table) is range:
        return table.start + table.step * checked_rows(keys, len(table))
    return operators.itemgetter(*keys.tolist())(table) if len(keys) > 1 else [table[keys.item()]]


def _column(rows: Any, at: int) -> Any:
    return rows[:, at] if type(rows) is np.ndarray else list(map(operators.itemgetter(at), rows))


def _integers(values: Any) -> np.ndarray:
    """It raises for anything else."""
    if type(values) is np.ndarray and values.dtype.kind in "iu":
        return values.astype(np.int64, copy=False)
    return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)  # sooner than np.array


def _each(function: Callable[[Any], int], values: Any) -> list[int]:
    return list(map(function, values))


def _searched(table: Any, numbers: Any, side: Any) -> Any:
    return np.asarray(table).searchsorted(numbers, side)


def _truncated(numbers: Any) -> np.ndarray:
    return numbers.astype(np.int64, copy=False)


def _product(first: Any, second: Any) -> np.ndarray:
    if np.abs(np.multiply(first, second, dtype=float)).max() >= 2**53:
        raise OverflowError("only Python's own integers are this large")
    return np.multiply(first, second)


_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": _product,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}

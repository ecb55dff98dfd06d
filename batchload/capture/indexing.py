"""Trace a dataset's `__getitem__`: whatever it looks up by the index becomes an input field.

A first trace finds those reads, and a `TracedSource` makes them for each batch. What is left of the
code is a per-sample call like any other, which a graph step traces for the types that it meets.
"""

from __future__ import annotations

import functools
import operator as operators
from typing import Any, Callable, Hashable, NamedTuple, NoReturn

import numpy as np

from batchload.bridge import arrays
from batchload.capture.captured import Captured
from batchload.capture.rules.calls import Effect, Rule
from batchload.capture.rules.probing import NumberCall
from batchload.capture.samples import Sample
from batchload.capture.sandbox import Sandbox
from batchload.capture.trace import Subject, is_plain, real, subject_of
from batchload.capture.values import Constant, Storage, Stored, apply
from batchload.graph.expr import Expr
from batchload.graph.operations import OnNumbers
from batchload.sources import reads
from batchload.sources.reads import Lookup, Read, SliceLookup
from batchload.steps import trees
from batchload.steps.columns import Column
from batchload.steps.guards import MISSING

_ON_KEYS = (
    int,
    operators.neg,
    operators.add,
    operators.sub,
    operators.mul,
    operators.floordiv,
    operators.mod,
)
_TO_NUMPY = (".asnumpy", ".asscalar", ".item")
_SEARCHES = ((list, ".index"), (dict, ".get"))
_ORDERINGS = ("lt", "le", "gt", "ge")
_COMPARISON = Rule(Effect.POINTWISE, rounds=True)


class _ReadField(NamedTuple):
    number: int
    form: Hashable  # see `reads.form_of`


class ItemCall:
    """`dataset[index]`, for a sample that is the index and then what the source read for it."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.__name__ = f"{type(dataset).__name__}.__getitem__"
        self.__code__ = type(dataset).__getitem__.__code__  # for `explain()`
        self.fields: dict[Hashable, _ReadField] = {}  # by what is read, and from which fields
        self.found: list[Read] | None = None  # collects the reads during the first trace

    def __call__(self, sample: tuple[Any, ...]) -> Any:
        return self.dataset[sample[0]]

    def traced(self, sandbox: Sandbox, sample: tuple[Any, ...]) -> Any:
        trace = sandbox.trace
        reader = _LookupRecorder(sandbox, self)
        trace.reader = reader.answer
        try:
            if len(trace.inputs.fields) != 1 + len(self.fields):
                reader.refuse("gets indices or items that differ from its first ones")
            return sandbox.wrap(self.dataset, "self")[sample[0]]
        finally:
            trace.reader = None


class _LookupRecorder:
    """Turns each lookup that depends on the index into a field of the input."""

    def __init__(self, sandbox: Sandbox, call: ItemCall) -> None:
        self._sandbox, self._trace, self._call = sandbox, sandbox.trace, call
        self._lists: set[Hashable] = set()  # the fields whose samples are lists

    def answer(self, subject: Subject, operator: str, args: tuple[Any, ...]) -> Any:
        if isinstance(subject, Captured) and (type(subject.example()), operator) in _SEARCHES:
            return functools.partial(self._trace.attempt, self._search, subject, operator[1:])
        if not isinstance(subject, Sample):
            is_read = operator == "getitem" and _holds_sample(args[0])
            return self._look_up(subject, args[0]) if is_read else MISSING
        field = subject.value().source
        if field in self._lists and operator == "getitem":
            return self._proxy(self._mapped(field, operators.getitem, self._plain(args[0])))
        if field in self._lists and operator == "iter":
            return iter(self._proxy(self._mapped(field, tuple)))
        if field in self._lists and operator == "array":
            return self._proxy(self._mapped(field, np.asarray))
        is_as_read = not subject.value().operations
        if is_as_read and field == 0 and operator in _ORDERINGS:
            return self._range_check(subject, getattr(operators, operator), self._plain(args[0]))
        if operator in (*_ORDERINGS, "eq", "ne"):
            compare, given = getattr(operators, operator), (subject.proxy, self._plain(args[0]))
            return apply(self._trace, self._sandbox.wrap, _COMPARISON, compare, given, {})
        if is_as_read and operator in _TO_NUMPY and hasattr(type(subject.example()), operator[1:]):
            return functools.partial(self._trace.attempt, self._in_numpy, subject, operator)
        return MISSING

    def refuse(self, reason: str) -> NoReturn:
        self._trace.refuse(reason, for_any_input=False)

    def _look_up(self, holder: Subject, key: Any) -> Any:
        values = holder.array if isinstance(holder, Stored) else holder.example()
        if not Lookup(values).is_possible:
            return MISSING
        # The source keeps what it reads alive, so its id stays its own.
        identity: Any = id(values)
        if type(holder) is Constant:  # made anew by each trace
            identity = type(values), values.shape, values.dtype, arrays.view(values).tobytes()
        if type(values) is dict:
            return self._proxy(self._field(Lookup(values), identity, self._key(key)))
        if type(key) is tuple and not arrays.library_of(values):
            self.refuse("indexes a list with a tuple")
        parts = key if type(key) is tuple else (key,)
        axis = next(at for at, part in enumerate(parts) if _holds_sample(part))
        key, rest = parts[axis], real(self._trace, parts[axis + 1 :])
        # Lists among the other parts would move axes, and a flat NDArray's items are not scalars.
        is_basic = all(part in (None, ...) or type(part) in (int, slice) for part in rest)
        if (
            not is_basic
            or any(part != slice(None) for part in real(self._trace, parts[:axis]))
            or (len(parts) > 1 and holder.attribute("ndim") < 2)
        ):
            self.refuse("indexes an array in a way that has no batched equal")
        if type(key) is slice:
            if axis or key.step is not None or not arrays.library_of(values):
                self.refuse("slices something other than the first axis of an array")
            bounds = [self._rows_of(self._key(bound)) for bound in (key.start, key.stop)]
            field, kept = self._field(SliceLookup(values), (SliceLookup, identity), *bounds), 1
        else:
            rows = self._rows_of(keys := self._key(key))
            field = self._field(Lookup(values, axis), (axis, identity), rows)
            kept = axis
            if len(parts) > 1 and keys and self._trace.inputs.require(rows, "an index").shape:
                self.refuse("indexes one of several axes with an array")
        item = self._proxy(field)
        return item[(*[slice(None)] * kept, *rest)] if rest else item

    def _search(self, holder: Captured, name: str, key: Any, *others: Any) -> Any:
        """`classes.index(name)` or `codes.get(name, 0)`."""
        if type(subject_of(key)) is not Sample:
            return holder.attribute(name)(key, *others)
        values = holder.example()
        if not all(map(is_plain, values)):
            self.refuse(f"calls {name}() on a container of objects")
        after = tuple(map(self._plain, others))
        make = functools.partial(reads.mapped, getattr(values, name), (), after)
        return self._proxy(self._field(make, (name, id(values), repr(after)), self._key(key)))

    def _in_numpy(self, sample: Sample, method: str) -> Any:
        given, field = sample.array_type(), sample.value().source
        result: Any = sample.proxy
        if method != ".asnumpy" and given.shape not in ((), (1,)):
            self.refuse(f"calls {method}() on several values")
        if given.library is not arrays.ArrayLibrary.NUMPY:
            if not given.shape and method != ".item":
                self.refuse(f"calls {method}() on an array without axes")
            value = Expr(self._field(reads.as_numpy, reads.as_numpy, field))
            result = Sample(self._trace, self._sandbox.wrap, value, Storage()).proxy
        if method != ".asnumpy" and given.shape:
            result = result[0]
        if method == ".item":
            result = self._sandbox.wrap({"f": float, "i": int, "u": int}[given.dtype.kind])(result)
        return result

    def _range_check(self, index: Sample, compare: Callable[[Any, Any], Any], limit: Any) -> Any:
        """A test such as `i < len(self)`. The source checks that every index gives this answer."""
        index.array_type()  # a NumPy integer gives a NumPy bool, whose arithmetic is not Python's
        answer = compare(trees.samples(self._trace.inputs.fields[0], 1)[0], limit)
        check = functools.partial(reads.require_comparison, answer, compare, limit)
        self._field(check, (answer, compare, limit), self._rows_of(0))
        return answer

    def _rows_of(self, field: int) -> int:
        return self._field(reads.as_rows, reads.as_rows, field)

    def _key(self, key: Any) -> int:
        """The field that holds a key, after any arithmetic on it."""
        sample = subject_of(key)
        if not isinstance(sample, Sample):
            self.refuse("indexes with something other than a number that it has looked up")
        field: Any = sample.value().source
        for operation in sample.value().operations:
            on_numbers = operation.function if isinstance(operation, OnNumbers) else None
            call = on_numbers.call if isinstance(on_numbers, NumberCall) else None
            if call is None or call.at is None or call.keywords or call.function not in _ON_KEYS:
                self.refuse("computes an index with more than +, -, *, // and %")
            before, after = call.values[: call.at], call.values[call.at + 1 :]
            field = self._mapped(field, call.function, *map(self._plain, after), before=before)
        return field

    def _mapped(
        self, field: Any, function: Callable[..., Any], *after: Any, before: Any = ()
    ) -> int:
        before = tuple(map(self._plain, before))
        make = functools.partial(reads.mapped, function, before, after)
        constants = tuple((type(value), repr(value)) for value in (*before, *after))
        return self._field(make, (function, len(before), constants), field)

    def _plain(self, value: Any) -> Any:
        value = real(self._trace, value)
        if not (is_plain(value) or type(value) is slice):
            self.refuse(f"computes an index with {type(value).__name__}")
        return value

    def _field(self, make: Callable[..., Column], identity: Any, *given: Any) -> int:
        """The number of the field that `make` gives from the `given` fields."""
        call, columns = self._call, self._trace.inputs.fields
        if (identity, given) not in call.fields:
            if call.found is None:
                self.refuse("reads other data than when the epoch began")
            column, field = make(*[columns[at] for at in given]), len(columns)
            call.found.append(read := Read(make, given, reads.form_of(column)))
            call.fields[identity, given], columns[field] = _ReadField(field, read.form), column
        return call.fields[identity, given].number

    def _proxy(self, field: int) -> Any:
        form = next(each.form for each in self._call.fields.values() if each.number == field)
        if isinstance(form, int):
            return tuple(self._part(field, at) for at in range(form))
        if isinstance(form, tuple):  # the dataset's own dict, so it is for reading only
            parts = {key: self._part(field, key) for key in form}
            return self._sandbox.wrap(parts, "the dataset's sample")
        if form is list:
            self._lists.add(field)
        storage = Storage("the dataset's data")
        return Sample(self._trace, self._sandbox.wrap, Expr(field), storage).proxy

    def _part(self, field: int, key: Any) -> Any:
        return self._proxy(self._mapped(field, operators.getitem, self._plain(key)))


def _holds_sample(key: Any) -> bool:
    if type(key) is slice:
        key = key.start, key.stop
    return any(map(_holds_sample, key)) if type(key) is tuple else type(subject_of(key)) is Sample

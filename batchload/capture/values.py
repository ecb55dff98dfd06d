"""What the proxy of an array allows in a trace, and the proxies of constant arrays."""

from __future__ import annotations

import functools
import operator as operators
from typing import Any, Callable, NoReturn

import mxnet as mx
import numpy as np

from batchload.bridge import arrays
from batchload.capture.rules.calls import Call, Effect, NoRule, Rule
from batchload.capture.rules.probing import may_alias
from batchload.capture.rules.table import RULES
from batchload.capture.trace import ARITHMETIC, Subject, Trace, is_plain, real, subject_of
from batchload.steps.guards import MISSING

ProxyMaker = Callable[..., Any]  # gives the proxy of a real object

_METHODS = [name for name, rule in RULES.items() if rule.effect is not Effect.NONE]
_READERS = ("asnumpy", "asscalar", "item", "tolist")
_NOT_IN_PLACE = "write x = x + y, not x += y"
_LARGEST_CONSTANT = 2**22  # its values are compared before every batch
_LARGEST_IN_DATASET = 2**18  # a mean image, say. Anything larger is likely to be the data itself.


class Storage:
    """Memory that several views share. A write through one leaves the others' expressions stale."""

    def __init__(self, owner: str = "") -> None:
        self.owner = owner  # who else holds it, if anyone
        self.writes = 0


class Array(Subject):
    """What samples and constants have in common: the operations that they allow."""

    def __init__(self, trace: Trace, wrap: ProxyMaker, storage: Storage) -> None:
        super().__init__(trace)
        self.wrap = wrap
        self.storage = storage
        self._writes = storage.writes

    def require_current(self) -> None:
        if self._writes != self.storage.writes:
            self.trace.refuse("uses a view of an array that was changed in place", _NOT_IN_PLACE)

    def shape(self) -> tuple[Any, ...]:
        return self.example().shape

    def recorded(self, call: Call) -> Array:
        """The result of a call that has this array in its open place."""
        raise NotImplementedError

    def attribute(self, name: str) -> Any:
        if name in _READERS:
            self.refuse_reading(f"{name}()")
        if name not in ("shape", "size", "ndim", "dtype", *_METHODS):
            self.trace.refuse(f"uses .{name}, which has no batched equal")
        example = self.example()
        if not hasattr(type(example), name):
            self.trace.refuse(f"uses .{name} of {type(example).__name__}", for_any_input=False)
        if name == "T":
            return self._apply(RULES["T"], operators.attrgetter("T"), self.proxy)
        if name in _METHODS:
            return functools.partial(
                self.trace.attempt, self._apply, RULES[name], _method(name), self.proxy
            )
        if name == "shape":
            return self.shape()
        if name == "size":
            real(self.trace, self.shape())
        return self.wrap(getattr(example, name))

    def operate(self, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        if operator in (*ARITHMETIC, "neg", "abs"):
            return self._apply(RULES[operator], getattr(operators, operator), self.proxy, *args)
        if operator[0] == "r" and operator[1:] in ARITHMETIC:
            return self._apply(
                RULES[operator[1:]], getattr(operators, operator[1:]), *args, self.proxy
            )
        if operator[0] == "i" and operator[1:] in ARITHMETIC:
            return self._in_place(operator, *args)
        if operator == "getitem":
            return self._apply(RULES[operator], operators.getitem, self.proxy, *args)
        if operator == "len":
            return real(self.trace, self.shape()[0])
        if operator in ("setitem", "delitem", "setattr"):
            self.trace.refuse("writes into an array")
        self.refuse_reading(f"__{operator}__")

    def refuse_reading(self, how: str) -> NoReturn:
        self.trace.refuse(f"reads a value ({how})")

    def _apply(self, rule: Rule, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return apply(self.trace, self.wrap, rule, function, args, kwargs)

    def _in_place(self, operator: str, other: Any) -> Any:
        if not hasattr(type(self.example()), f"__{operator}__"):  # so Python makes a new object
            return self.operate(operator[1:], other)
        if self.storage.owner:
            self.trace.refuse(f"changes {self.storage.owner} in place", _NOT_IN_PLACE)
        result = subject_of(
            self._apply(RULES[operator[1:]], _on_a_copy(operator), self.proxy, other)
        )
        if isinstance(result, Constant) != isinstance(self, Constant):
            self.trace.refuse("writes the sample into another array", _NOT_IN_PLACE)
        proxy, storage = self.proxy, self.storage
        storage.writes += 1
        vars(self).update(vars(result), proxy=proxy, storage=storage, _writes=storage.writes)
        return proxy


class Constant(Array):
    """An array that does not depend on the sample. `load` gives a private copy of it."""

    def __init__(
        self, trace: Trace, wrap: ProxyMaker, load: Callable[[], Any], storage: Storage
    ) -> None:
        super().__init__(trace, wrap, storage)
        self._load = functools.lru_cache(maxsize=None)(load)

    def example(self) -> Any:
        return self.constant()

    def constant(self) -> Any:
        self.require_current()
        return self._load()

    def operate(self, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        if operator == "iter":
            return iter([self.operate("getitem", row) for row in range(len(self.constant()))])
        return super().operate(operator, *args, **kwargs)


class Stored(Constant):
    """An array of the user's. Its values are copied and watched only if the code uses them all."""

    def __init__(self, trace: Trace, wrap: ProxyMaker, array: Any, name: str) -> None:
        super().__init__(trace, wrap, self._copy, Storage(f"the captured array {name}"))
        self.array, self._name = array, name

    def example(self) -> Any:
        self.trace.guards.equal(operators.attrgetter("shape", "dtype"), self.array)
        return self.array

    def _copy(self) -> Any:
        if self.array.size > (_LARGEST_IN_DATASET if self.trace.reader else _LARGEST_CONSTANT):
            self.trace.refuse(f"computes with all of {self._name}, which is too large to watch")
        self.trace.guards.values(self.array)
        library = arrays.library_of(self.array) or arrays.ArrayLibrary.NUMPY
        return arrays.copy_as(arrays.view(self.array), library)


def apply(
    trace: Trace,
    wrap: ProxyMaker,
    rule: Rule,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call an allowed function: at once if all is constant, and otherwise by recording it."""
    if args and function in (np.array, np.asarray, mx.nd.array):
        args = (_as_array(trace, args[0]), *args[1:])
    given = [*args, *kwargs.values()]
    subjects = [subject_of(value) for value in given]
    samples = [
        (at, subject)
        for at, subject in enumerate(subjects)
        if isinstance(subject, Array) and not isinstance(subject, Constant)
    ]
    if len(samples) > 1:
        trace.refuse("combines two arrays that come from the sample")
    at, sample = samples[0] if samples else (None, None)
    values = [None if place == at else real(trace, value) for place, value in enumerate(given)]
    call = Call(rule, function, values, tuple(kwargs), at)
    try:
        if sample is not None:
            return sample.recorded(call).proxy
        result = call.tried()
    except NoRule as error:
        trace.refuse(error.reason, error.advice, error.for_any_input)
    if arrays.library_of(result) is None:
        return wrap(result)
    viewed = [
        subject.storage
        for subject, value in zip(subjects, values)
        if isinstance(subject, Constant)
        and (rule.effect is Effect.LAYOUT or may_alias(result, value))
    ]
    return Constant(trace, wrap, lambda: result, viewed[0] if viewed else Storage()).proxy


def _as_array(trace: Trace, value: Any) -> Any:
    """A list that a dataset holds, or `[label]`, as the array that it is about to become."""
    if (subject := subject_of(value)) is not None:
        read = trace.read(subject, "array", ())
        return value if read is MISSING else read
    item = subject_of(value[0]) if type(value) is list and len(value) == 1 else None
    if not isinstance(item, Array) or isinstance(item, Constant) or not is_plain(item.example()):
        return value
    return apply(trace, item.wrap, RULES["array"], np.array, (item.proxy,), {}).reshape((1,))


def _method(name: str) -> Callable[..., Any]:
    def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    call.__name__ = name
    return call


def _on_a_copy(operator: str) -> Callable[[Any, Any], Any]:
    def update(array: Any, other: Any) -> Any:
        copy = array.copy()
        if getattr(operators, operator)(copy, other) is not copy:
            raise TypeError("the library made a new array")
        return copy

    return update

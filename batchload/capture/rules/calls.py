"""A library call on one array of a sample, and what a rule makes of it."""

from __future__ import annotations

import enum
from typing import Any, Callable, NamedTuple

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.graph import operations as op
from batchload.graph.types import ArrayType

# Keywords that write elsewhere, leave elements unset, or mean something else for a batch.
_UNSAFE_KEYWORDS = ("out", "where", "ndmin", "like")
_ARRAY_KEYWORDS = ("data", "a", "src")
# NumPy hands these to the array's own method. It converts an NDArray for the rest, value by value.
_DELEGATED = (np.transpose, np.moveaxis, np.swapaxes)


class NoRule(Exception):
    """The call has to run as written. `reason` completes "The function ..."."""

    def __init__(self, reason: str = "", advice: str = "", for_any_input: bool = False) -> None:
        self.reason = reason or "passes an array or an argument that has no batched equal"
        self.advice, self.for_any_input = advice, for_any_input


class Change(NamedTuple):
    """The operations that a call appends to an expression, and the type of its result."""

    operations: tuple[op.Operation, ...]
    type: ArrayType
    rounds: bool = False  # whether a float that is slightly off could give quite another result
    may_alias: bool = False  # whether the result may share memory with the array

    @classmethod
    def of(cls, given: ArrayType, *operations: op.Operation) -> Change:
        after = op.result_of(operations, given)
        return cls(operations, after, after.dtype != given.dtype and is_low_precision(after.dtype))


def is_low_precision(dtype: Any) -> bool:
    return np.dtype(dtype) not in (np.float32, np.float64)


class Effect(enum.Enum):
    """What a call does to its array, which says how `probing.py` can find its operations."""

    CAST = enum.auto()
    POINTWISE = enum.auto()
    DIVISION = enum.auto()  # pointwise too
    LAYOUT = enum.auto()
    IMAGE = enum.auto()  # it cannot be probed, and has a rule written by hand
    RANDOM = enum.auto()  # likewise, and that rule draws what the operator would
    NONE = enum.auto()  # it may only be called on constants


class Rule(NamedTuple):
    """`by_hand` takes the array's type and then an MXNet operator's own arguments."""

    effect: Effect
    by_hand: Callable[..., Change] | None = None
    rounds: bool = False


class Call(NamedTuple):
    """`values` are the positional arguments and then those for `keywords`, all of them real."""

    rule: Rule
    function: Callable[..., Any]
    values: list[Any]
    keywords: tuple[str, ...]
    at: int | None  # the place among `values` that is left open for the array

    def __call__(self, array: Any = None) -> Any:
        return self._pass_to(self.function, self._with(array))

    def by_hand(self, given: ArrayType) -> Change:
        self._check_place()
        try:
            if self.rule.by_hand is None:
                raise NoRule
            is_named = len(self.keywords) == len(self.values)
            positional = self._replace(keywords=self.keywords[is_named:])
            return positional._pass_to(self.rule.by_hand, self._with(given))
        except (TypeError, ValueError, LookupError, ArithmeticError):
            raise NoRule from None  # the library has the right error, or the right result

    def constant_shapes(self) -> list[tuple[int, ...]]:
        return [
            value.shape if arrays.library_of(value) else np.shape(value)
            for value in self.values
            if arrays.library_of(value) or isinstance(value, (list, tuple, range))
        ]

    def tried(self, array: Any = None) -> Any:
        """The result for a made-up array, unless the call is unsafe to try or to batch."""
        values = self._with(array)
        self._check_arguments(values)
        with np.errstate(all="ignore"):
            result = self(array)
        if arrays.is_mxnet(result):
            arrays.wait(result)  # or its error would surface in the user's next wait
        if arrays.library_of(result) and any(result is value for value in values[1:]):
            raise NoRule("writes its result into another array", "assign the result", True)
        return result

    def _with(self, array: Any) -> list[Any]:
        return [array if place == self.at else value for place, value in enumerate(self.values)]

    def _pass_to(self, function: Callable[..., Any], values: list[Any]) -> Any:
        count = len(values) - len(self.keywords)
        return function(*values[:count], **dict(zip(self.keywords, values[count:])))

    def _check_place(self) -> None:
        is_named = len(self.keywords) == len(self.values)
        is_the_array = self.at == 0 and (not is_named or self.keywords[0] in _ARRAY_KEYWORDS)
        if self.rule.effect is Effect.NONE or not is_the_array:
            raise NoRule("reads a value (passes it as an argument)", for_any_input=True)

    def _check_arguments(self, values: list[Any]) -> None:
        effect = self.rule.effect
        for keyword in self.keywords:
            if keyword in _UNSAFE_KEYWORDS:
                raise NoRule(f"passes {keyword}=", "do without it", for_any_input=True)
        if self.at is not None and effect not in (Effect.POINTWISE, Effect.DIVISION):
            self._check_place()
        texts = [value for value in values if isinstance(value, (str, bytes))]
        if effect is Effect.LAYOUT and not set(texts) <= {"C", "F"}:
            reason = "passes text as an index, or an order that depends on memory"
            raise NoRule(reason, "use numbers, and order='C'")
        if effect is Effect.DIVISION and self._may_trap(values):
            raise NoRule("may divide an integer NDArray by zero", "cast to float32 first")
        is_numpys = vars(np).get(getattr(self.function, "__name__", "")) is self.function
        if is_numpys and any(map(self._is_converted, values)):
            raise NoRule("gives an MXNet array to a NumPy function", "use MXNet's function")

    def _may_trap(self, values: list[Any]) -> bool:
        """MXNet casts a divisor to the array's dtype, and a zero then kills the process."""
        dtypes = [np.dtype(x.dtype) for x in values if arrays.library_of(x) is ArrayLibrary.LEGACY]
        if all(dtype.kind == "f" for dtype in dtypes):
            return False
        is_reflected = self.at == 1 or getattr(self.function, "name", "") == "_rdiv_scalar"
        if is_reflected or self.keywords[:1] not in ((), ("scalar",)):
            return True
        divisor = np.asarray(arrays.view(values[1]) if arrays.is_mxnet(values[1]) else values[1])
        if not np.all(np.abs(divisor) < 2**31):
            return True
        return bool(np.isin(divisor.astype(np.int64).astype(dtypes[0]), (0, -1)).any())

    def _is_converted(self, value: Any) -> bool:
        library = arrays.library_of(value)
        if library is ArrayLibrary.MX_NP:
            return self.rule.effect is Effect.CAST and value.ndim > 0
        return library is ArrayLibrary.LEGACY and self.function not in _DELEGATED

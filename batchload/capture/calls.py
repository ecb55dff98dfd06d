"""A call of an allowed library function, and the checks that come before trying it."""

from __future__ import annotations

import enum
from typing import Any, Callable, NamedTuple

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.trace import Trace

LAYOUT_NAMES = (
    "transpose moveaxis swapaxes rollaxis reshape expand_dims squeeze tile repeat flatten ravel "
    "flip fliplr flipud rot90 reverse slice slice_axis broadcast_to"
).split()
POINTWISE_NAMES = "clip floor ceil rint round trunc abs square sqrt exp log log1p negative".split()

# Keywords that write elsewhere, leave elements unset, or mean something else for a batch.
_UNSAFE_KEYWORDS = ("out", "where", "ndmin", "like")
_RESHAPES = ("reshape", "flatten", "ravel", "expand_dims", "squeeze")
_ARRAY_KEYWORDS = ("data", "a")
# NumPy hands these to the array's own method. It converts an NDArray for the rest, value by value.
_DELEGATED = (np.transpose, np.moveaxis, np.swapaxes)


class Effect(enum.Enum):
    """What an allowed function does to its one array from the sample."""

    CAST = enum.auto()
    POINTWISE = enum.auto()
    DIVISION = enum.auto()  # pointwise too
    LAYOUT = enum.auto()
    NONE = enum.auto()  # it may only be called on constants


class Call(NamedTuple):
    """`values` are the positional arguments and then those for `keywords`, all of them real."""

    effect: Effect
    function: Callable[..., Any]
    values: list[Any]
    keywords: tuple[str, ...]
    at: int | None  # the place among `values` that is left open for the sample

    def __call__(self, sample: Any = None) -> Any:
        values = self._with(sample)
        count = len(values) - len(self.keywords)
        return self.function(*values[:count], **dict(zip(self.keywords, values[count:])))

    @property
    def keeps_order(self) -> bool:
        """Whether it is known to leave the elements in their order, without trying it."""
        is_reshape = getattr(self.function, "__name__", "") in _RESHAPES
        return is_reshape and not any(isinstance(value, (str, bytes)) for value in self.values)

    def constant_shapes(self) -> list[tuple[int, ...]]:
        return [
            value.shape if arrays.library_of(value) else np.shape(value)
            for value in self.values
            if arrays.library_of(value) or isinstance(value, (list, tuple, range))
        ]

    def tried(self, trace: Trace, sample: Any = None) -> Any:
        """The result for a made-up sample, unless the call is unsafe to try or to batch."""
        values = self._with(sample)
        self._check_arguments(trace, values)
        if self.effect is Effect.DIVISION and self._may_trap(values):
            advice = "cast to float32 first"
            trace.refuse("may divide an integer NDArray by zero", advice, for_any_input=False)
        if self._is_numpys() and any(map(self._is_converted, values)):
            advice = "use MXNet's function"
            trace.refuse("gives an MXNet array to a NumPy function", advice, for_any_input=False)
        with np.errstate(all="ignore"):
            result = self(sample)
        if arrays.is_mxnet(result):
            arrays.wait(result)  # or its error would surface in the user's next wait
        if arrays.library_of(result) and any(result is value for value in values[1:]):
            trace.refuse("writes its result into another array", "assign the result")
        return result

    def _with(self, sample: Any) -> list[Any]:
        return [sample if place == self.at else value for place, value in enumerate(self.values)]

    def _check_arguments(self, trace: Trace, values: list[Any]) -> None:
        for keyword in self.keywords:
            if keyword in _UNSAFE_KEYWORDS:
                trace.refuse(f"passes {keyword}=", "do without it")
        if self.at is not None and self.effect not in (Effect.POINTWISE, Effect.DIVISION):
            is_named = len(self.keywords) == len(values)
            is_the_array = self.at == 0 and (not is_named or self.keywords[0] in _ARRAY_KEYWORDS)
            if self.effect is Effect.NONE or not is_the_array:
                trace.refuse("reads a value (passes it as an argument)")
        if self.effect is Effect.LAYOUT and any(
            isinstance(value, (str, bytes)) and value not in ("C", "F") for value in values
        ):
            reason = "passes text as an index, or an order that depends on memory"
            trace.refuse(reason, "use numbers, and order='C'", for_any_input=False)

    def _may_trap(self, values: list[Any]) -> bool:
        """MXNet casts a divisor to the array's dtype, and a zero then kills the process."""
        dtypes = [np.dtype(x.dtype) for x in values if arrays.library_of(x) is ArrayLibrary.LEGACY]
        if all(dtype.kind == "f" for dtype in dtypes):
            return False
        if self.keywords or self.at == 1:
            return True
        divisor = np.asarray(arrays.view(values[1]) if arrays.is_mxnet(values[1]) else values[1])
        if not np.all(np.abs(divisor) < 2**31):
            return True
        return bool(np.isin(divisor.astype(np.int64).astype(dtypes[0]), (0, -1)).any())

    def _is_numpys(self) -> bool:
        return vars(np).get(getattr(self.function, "__name__", "")) is self.function

    def _is_converted(self, value: Any) -> bool:
        library = arrays.library_of(value)
        if library is ArrayLibrary.MX_NP:
            return self.effect is Effect.CAST and value.ndim > 0
        return library is ArrayLibrary.LEGACY and self.function not in _DELEGATED

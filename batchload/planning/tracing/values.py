"""Stand-ins for arrays: those that come from the sample, and constant ones."""

from __future__ import annotations

import enum
import functools
import operator as operators
from typing import Any, Callable, Hashable, NamedTuple, NoReturn

import numpy as np

from batchload.bridge import arrays
from batchload.bridge.arrays import Kind
from batchload.errors import RowProblem
from batchload.kernels.chain import Chain, Layout
from batchload.planning.tracing.operations import (
    MANY_AXES,
    Operation,
    Pointwise,
    Rearrangement,
    Transformation,
    appended,
    as_library_array,
)
from batchload.planning.tracing.specs import Spec
from batchload.planning.tracing.trace import ARITHMETIC, Subject, Trace, subject_of
from batchload.sampling.draws import Draws
from batchload.sampling.task import Task
from batchload.transforms.base import Fusable, Unfit

_MOST_OPERATIONS = 100


class Effect(enum.Enum):
    """What an allowed function does to its one array from the sample."""

    CAST = enum.auto()
    POINTWISE = enum.auto()
    LAYOUT = enum.auto()
    NONE = enum.auto()  # it may only be called on constants


LAYOUT_NAMES = (
    "transpose moveaxis swapaxes rollaxis reshape expand_dims squeeze tile repeat flatten ravel "
    "flip fliplr flipud rot90 reverse slice slice_axis broadcast_to"
).split()
POINTWISE_NAMES = "clip floor ceil rint round trunc abs square sqrt negative".split()
_METHODS = {
    "astype": Effect.CAST,
    "copy": Effect.CAST,
    **dict.fromkeys(LAYOUT_NAMES, Effect.LAYOUT),
    **dict.fromkeys(POINTWISE_NAMES, Effect.POINTWISE),
}
_READERS = ("asnumpy", "asscalar", "item", "tolist")


class Recipe(NamedTuple):
    """An output field: the input field that it comes from, and what is done to that."""

    field: Hashable
    operations: tuple[Operation, ...]
    specs: tuple[Spec, ...]  # of the input and of the result; empty if nothing is done


class Storage:
    """Memory that several views share. A write through one leaves the others' recipes stale."""

    def __init__(self, owner: str = "") -> None:
        self.owner = owner  # who else holds it, if anyone
        self.writes = 0


class Array(Subject):
    """What samples and constants have in common: the operations that they allow."""

    def __init__(self, trace: Trace, wrap: Callable[[Any], Any], storage: Storage) -> None:
        super().__init__(trace)
        self.wrap = wrap
        self.storage = storage
        self._writes = storage.writes

    def require_current(self) -> None:
        if self._writes != self.storage.writes:
            self.trace.refuse(
                "uses a view of an array that was changed in place", "write x = x + y"
            )

    def attribute(self, name: str) -> Any:
        if name in _READERS:
            self.refuse_reading(f"{name}()")
        if name != "T" and name not in ("shape", "size", "ndim", "dtype", *_METHODS):
            self.trace.refuse(f"uses .{name}, which has no batched equal")
        example = self.example()
        if not hasattr(type(example), name):
            self.trace.refuse(f"uses .{name} of {type(example).__name__}", is_inherent=False)
        if name == "T":
            return self.call(Effect.LAYOUT, operators.attrgetter("T"), self.face)
        if name in _METHODS:
            return functools.partial(self.call, _METHODS[name], _method(name), self.face)
        if name in ("shape", "size"):
            self.require_sizes("reads the shape")
        return self.wrap(getattr(example, name))

    def operate(self, operator: str, *args: Any, **kwargs: Any) -> Any:
        if operator in (*ARITHMETIC, "neg", "abs"):
            return self.call(Effect.POINTWISE, getattr(operators, operator), self.face, *args)
        if operator[0] == "r" and operator[1:] in ARITHMETIC:
            return self.call(Effect.POINTWISE, getattr(operators, operator[1:]), *args, self.face)
        if operator[0] == "i" and operator[1:] in ARITHMETIC:
            return self._in_place(operator, *args)
        if operator == "getitem":
            return self.call(Effect.LAYOUT, operators.getitem, self.face, *args)
        if operator == "len":
            self.require_sizes("reads the length")
            return len(self.example())
        if operator in ("setitem", "delitem", "setattr"):
            self.trace.refuse("writes into an array")
        self.refuse_reading(f"__{operator}__")

    def call(
        self, effect: Effect, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return apply(self.trace, self.wrap, effect, function, args, kwargs)

    def refuse_reading(self, how: str) -> NoReturn:
        self.trace.refuse(f"reads a value ({how})")

    def require_sizes(self, action: str) -> None:
        """Constants always have theirs."""

    def _in_place(self, operator: str, other: Any) -> Any:
        example = self.example()
        if arrays.kind_of(example) is None:  # a number, for which Python makes a new one
            return self.operate(operator[1:], other)
        if self.storage.owner:
            self.trace.refuse(
                f"changes {self.storage.owner} in place", "write x = x + y, not x += y"
            )
        update = getattr(operators, operator)
        result = self.call(Effect.POINTWISE, lambda x, y: update(x.copy(), y), self.face, other)
        if type(subject_of(result)) is not type(self):
            self.trace.refuse("adds the sample into a constant array")
        face, storage = self.face, self.storage
        storage.writes += 1
        vars(self).update(
            vars(subject_of(result)), face=face, storage=storage, _writes=storage.writes
        )
        return face


class Constant(Array):
    """An array that does not depend on the sample. It holds a private copy."""

    def __init__(
        self, trace: Trace, wrap: Callable[[Any], Any], value: Any, storage: Storage
    ) -> None:
        super().__init__(trace, wrap, storage)
        self._value = value

    def example(self) -> Any:
        return self.constant()

    def constant(self) -> Any:
        self.require_current()
        return self._value

    def operate(self, operator: str, *args: Any, **kwargs: Any) -> Any:
        if operator == "iter":
            return iter([self.operate("getitem", row) for row in range(len(self._value))])
        return super().operate(operator, *args, **kwargs)


class Sample(Array):
    """A field of the sample, or an array computed from one."""

    def __init__(
        self,
        trace: Trace,
        wrap: Callable[[Any], Any],
        field: Hashable,
        describe: Callable[[], Spec | None],
    ) -> None:
        super().__init__(trace, wrap, Storage("the dataset's sample"))
        self._field = field
        self._describe = describe
        self._operations: tuple[Operation, ...] = ()
        self._spec: Spec | None = None
        self._layout: Layout | None = None

    @property
    def spec(self) -> Spec:
        # Found on first use: a field that only passes through may hold anything.
        self.require_current()
        if self._spec is None:
            self._spec = self.trace.specs[self._field] = self._describe()
        if self._spec is None:
            self.trace.refuse(
                "gets samples that are not numeric arrays of one dtype and rank", is_inherent=False
            )
        return self._spec

    def recipe(self) -> Recipe:
        self.require_current()
        specs = (self.trace.specs[self._field], self.spec) if self._operations else ()
        return Recipe(self._field, self._operations, specs)

    def example(self) -> Any:
        return self.spec.example()

    def constant(self) -> NoReturn:
        self.refuse_reading("passes it as an argument")

    def require_sizes(self, action: str) -> None:
        if not self.spec.is_sized:
            advice = "resize or crop them first"
            self.trace.refuse(f"{action} of samples whose sizes differ", advice, is_inherent=False)

    def transformed(self, transform: Fusable, place: int | None) -> Sample:
        """After a built-in transform, which may draw only if it has a place of its own."""
        chain = Chain(self.spec.chain_shape(), self.spec.dtype, is_dry=True)
        chain.layout = self._layout
        rng = Draws(Task([0], range(1), key=0), 0)
        try:
            transform._join(chain, rng)
        except (Unfit, RowProblem) as error:
            self.trace.refuse(
                getattr(error, "text", str(error)), "check the order", is_inherent=False
            )
        if rng._counter and place is None:
            advice = "attach it with transform_first"
            self.trace.refuse(f"draws random numbers in {type(transform).__name__}", advice)
        self.trace.has_drawn |= rng._counter > 0
        spec = self.spec.with_chain(chain.shape, chain.dtype)
        # A crop may be a view of its input; what changes the dtype never is.
        storage = self.storage if spec.dtype == self.spec.dtype else Storage()
        return self._after(Transformation(transform, place or 0), spec, storage, chain.layout)

    def rearranged(self, function: Callable[[Any], Any]) -> Sample:
        self.require_sizes("changes the layout")
        spec = self.spec
        shape: Any = spec.shape
        result = Spec.of_value(function(self.example()))
        if (
            result is None
            or (result.kind, result.dtype) != (spec.kind, spec.dtype)
            or 0 in result.shape
        ):
            self.trace.refuse("makes an empty array, or one of another type", is_inherent=False)
        numbers = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
        places = np.asarray(_numbers_of(function(as_library_array(numbers, spec.kind))))
        return self._after(Rearrangement(shape, places.reshape(result.shape)), result, self.storage)

    def mapped(self, effect: Effect, function: Callable[..., Any], constants: list[Any]) -> Sample:
        """After `function(sample, *constants)`, which treats each element by itself."""
        spec, example = self.spec, self.example()
        axis, length = self._varying_axis(constants)
        if axis is not None and not spec.is_sized:
            example = spec._replace(shape=(1,) * (len(spec.shape) - 1) + spec.shape[-1:]).example()
        value = function(example, *constants)
        result = Spec.of_value(value)
        keeps_kind = result and (
            result.kind is spec.kind or (effect is Effect.CAST and spec.kind is Kind.NUMPY)
        )
        if result is None or not keeps_kind or result.shape != np.shape(_numbers_of(example)):
            self.trace.refuse(
                "changes the shape or type of the sample in arithmetic", is_inherent=False
            )
        if any(value is constant for constant in constants):
            self.trace.refuse("writes its result into another array")
        if spec.shape or spec.kind is not Kind.NUMPY:
            on_batch = functools.partial(_call_with, function, constants)
        else:
            on_batch = functools.partial(
                _call_on_numbers, effect, function, constants, result.dtype
            )
        operation = Pointwise(on_batch, spec.kind, result.dtype, axis, length)
        storage = self.storage if value is example else Storage()
        return self._after(operation, result._replace(shape=spec.shape), storage, self._layout)

    def _varying_axis(self, constants: list[Any]) -> tuple[int | None, int]:
        rank, lengths = len(self.spec.shape), {}
        for constant in constants:
            is_array = arrays.kind_of(constant) is not None
            shape = constant.shape if is_array else np.shape(constant)
            for axis, length in enumerate(shape, rank - len(shape)):
                if axis < 0 or length not in (1, self.spec.shape[axis]):
                    self.trace.refuse("broadcasts the sample to a larger shape", is_inherent=False)
                if length > 1:
                    lengths[axis] = length
        return (MANY_AXES, 1) if len(lengths) > 1 else next(iter(lengths.items()), (None, 1))

    def _after(
        self, operation: Operation, spec: Spec, storage: Storage, layout: Layout | None = None
    ) -> Sample:
        if len(self._operations) >= _MOST_OPERATIONS:
            self.trace.refuse(f"makes more than {_MOST_OPERATIONS} operations")
        if spec.kind not in (Kind.NUMPY, arrays.current_kind()):
            self.trace.refuse("mixes NDArray and mx.np", "use one of them", is_inherent=False)
        result = Sample(self.trace, self.wrap, self._field, self._describe)
        result._operations, result._spec = appended(self._operations, operation), spec
        result.storage, result._writes, result._layout = storage, storage.writes, layout
        return result


def apply(
    trace: Trace,
    wrap: Callable[[Any], Any],
    effect: Effect,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call an allowed function: at once if all is constant, and otherwise by recording it."""
    if "out" in kwargs:
        trace.refuse("writes its result into another array")
    given = [*args, *kwargs.values()]
    subjects = [subject_of(value) for value in given]
    at = next((at for at, subject in enumerate(subjects) if isinstance(subject, Sample)), None)
    if at is not None and (effect is Effect.NONE or (at and effect is not Effect.POINTWISE)):
        trace.refuse("reads a value (passes it as an argument)")
    if sum(isinstance(subject, Sample) for subject in subjects) > 1:
        trace.refuse("combines two arrays that come from the sample")
    constants = [real(trace, value) for place, value in enumerate(given) if place != at]

    def call(*values: Any) -> Any:
        return function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :])))

    def call_on(sample: Any, *others: Any) -> Any:
        return call(*others[:at], sample, *others[at:])

    try:
        with np.errstate(all="ignore"):
            if at is None:
                return _constant_result(trace, wrap, call(*constants), constants, subjects, effect)
            sample: Any = subjects[at]
            if effect is Effect.LAYOUT:
                return sample.rearranged(lambda array: call_on(array, *constants)).face
            if at and sample.spec.scalar_type in (int, float) and function not in _NEVER_RAISE:
                trace.refuse("divides by a value of the sample")
            return sample.mapped(effect, call_on, constants).face
    except Exception as error:
        trace.refuse(f"raised {type(error).__name__} on a trial sample", is_inherent=False)


_NEVER_RAISE = (operators.add, operators.sub, operators.mul)


def real(trace: Trace, value: Any) -> Any:
    """A value without stand-ins, which nothing can change later."""
    subject = subject_of(value)
    if subject is not None:
        return subject.constant()
    if type(value) in (tuple, list):
        return type(value)(real(trace, item) for item in value)
    if type(value) is slice:
        return slice(*real(trace, (value.start, value.stop, value.step)))
    if not is_plain(value) and value not in (bool, str):
        trace.refuse(f"passes {type(value).__name__} to a library function")
    return value


def is_plain(value: Any) -> bool:
    """Whether it cannot change, and leads to nothing else."""
    plain = (int, float, bool, complex, str, bytes, range, type(None), type(Ellipsis))
    return type(value) in plain or isinstance(value, (np.number, np.bool_))


def _constant_result(
    trace: Trace,
    wrap: Callable[[Any], Any],
    value: Any,
    constants: list[Any],
    subjects: list[Subject | None],
    effect: Effect,
) -> Any:
    if arrays.kind_of(value) is None:
        return wrap(value)
    if any(value is constant for constant in constants[1:]):
        trace.refuse("writes its result into another array")
    first = subjects[0] if subjects else None
    is_view = isinstance(first, Constant) and (effect is Effect.LAYOUT or value is constants[0])
    return Constant(trace, wrap, value, first.storage if is_view else Storage()).face  # type: ignore[union-attr]


def _method(name: str) -> Callable[..., Any]:
    return lambda array, *args, **kwargs: getattr(array, name)(*args, **kwargs)


def _numbers_of(value: Any) -> Any:
    return arrays.view(value) if arrays.is_mxnet(value) else value


def _call_with(function: Callable[..., Any], constants: list[Any], batch: Any) -> Any:
    return function(batch, *constants)


def _call_on_numbers(
    effect: Effect,
    function: Callable[..., Any],
    constants: list[Any],
    dtype: np.dtype,
    batch: np.ndarray,
) -> np.ndarray:
    # NumPy promotes two scalars otherwise than an array and a scalar, so promote beforehand.
    batch = batch.astype(dtype)
    if effect is Effect.CAST:
        return batch
    promoted = [value if value is None else dtype.type(value) for value in constants]
    return function(batch, *promoted).astype(dtype, copy=False)

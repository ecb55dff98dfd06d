"""The stand-in for an array that comes from the sample. It records what is done to it."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any, NoReturn, Sequence

import numpy as np

from batchload import transforms as T
from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture import moves
from batchload.capture.calls import Call, Effect
from batchload.capture.trace import Trace, UnknownSize, real
from batchload.capture.values import Array, Storage, Wrap, may_alias
from batchload.common.errors import InputError
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.expr import Expr
from batchload.graph.params import Param
from batchload.graph.types import ArrayType
from batchload.steps.inputs import sample_of, type_of_value
from batchload.transforms.base import Transform

_MOST_OPERATIONS = 100
_NEVER_VIEWS = (T.Cast, T.Normalize, T.Resize, T.ToTensor)


class Sample(Array):
    """A field of the sample, or an array computed from one."""

    def __init__(self, trace: Trace, wrap: Wrap, value: Expr, storage: Storage) -> None:
        super().__init__(trace, wrap, storage)
        self._value = value

    def value(self) -> Expr:
        self.require_current()
        return self._value

    def array_type(self) -> ArrayType:
        found = self.value().type or self.trace.inputs.look(self._value.source)
        if found is None or not is_traceable(found):
            reason = "gets samples that are not numeric arrays of one dtype and rank"
            self.trace.refuse(reason, "make them so in the dataset", for_any_input=False)
        return found

    def example(self) -> Any:
        """A sample of ones."""
        return sample_of(
            self.array_type(), np.broadcast_to(self.array_type().dtype.type(1), self._small_shape())
        )

    def constant(self) -> NoReturn:
        self.refuse_reading("passes it as an argument")

    def shape(self) -> tuple[Any, ...]:
        sizes = self.array_type().shape
        return tuple(UnknownSize(self.trace).proxy if isinstance(n, Param) else n for n in sizes)

    def recorded(self, call: Call) -> Sample:
        return self._moved(call) if call.effect is Effect.LAYOUT else self._mapped(call)

    def transformed(self, transform: Transform, stream: int | None) -> Sample:
        """After a built-in transform, which may draw only if it has a stream of its own."""
        name, builder = type(transform).__name__, Builder(self.array_type, transform, stream or 0)
        # A subclass of the user's may have any name.
        own = next(cls for cls in type(transform).__mro__ if _is_ours(cls)).__name__
        is_random = own.startswith("Random")  # Gluon's draw even where their settings are zero
        if is_random and stream is None:
            self._refuse_draws(name)
        try:
            transform._emit_operations(builder)
        except InputError as error:
            is_drawn = own.startswith(("Rand", "Trivial", "Auto")) and stream is not None
            if is_drawn and len(self.array_type().shape) == 4:
                warnings.warn(
                    f"{name} takes a sample of four axes for a batch, so each frame gets its own "
                    "draw; for one draw a clip, wrap it in batchload.transforms.Clip",
                    stacklevel=1,
                )
            self.trace.refuse(str(error), "until then it runs as written", for_any_input=False)
        if builder.has_drawn and stream is None:
            self._refuse_draws(name)
        self.trace.skips_check |= is_random or builder.has_drawn
        after = builder.type._replace(scalar_type=None)
        is_new = isinstance(transform, _NEVER_VIEWS) or after.dtype != self.array_type().dtype
        return self._after(builder.operations, after, Storage() if is_new else self.storage)

    def _small_shape(self) -> tuple[int, ...]:
        return tuple(1 if isinstance(size, Param) else size for size in self.array_type().shape)

    def _refuse_draws(self, name: str) -> NoReturn:
        advice = "attach that transform by itself, or in a Compose"
        self.trace.refuse(f"draws random numbers in {name}", advice)

    def _moved(self, call: Call) -> Sample:
        before, shape = self.array_type(), real(self.trace, self.shape())
        is_numpy = before.library is ArrayLibrary.NUMPY and shape
        example = np.broadcast_to(before.dtype.type(1), shape) if is_numpy else self.example()
        after = type_of_value(call.tried(self.trace, example))
        if (
            after is None
            or 0 in after.shape
            or (after.library, after.dtype) != (before.library, before.dtype)
        ):
            self.trace.refuse("makes an empty array, or one of another type", for_any_input=False)
        operations = moves.operations_for(call, before.library, shape, after.shape)
        layout = op.result_of(operations, before).layout
        return self._after(operations, after._replace(layout=layout), self.storage)

    def _mapped(self, call: Call) -> Sample:
        before, example = self.array_type(), self.example()
        lengths = self._constant_lengths(call)
        result = call.tried(self.trace, example)
        after = type_of_value(result)
        if after is None or after.shape != self._small_shape() or not _may_become(before, after):
            reason = "changes the shape or the type of the sample in arithmetic"
            self.trace.refuse(reason, for_any_input=False)
        after = after._replace(shape=before.shape, layout=before.layout)
        operation: op.Operation
        if after.library is ArrayLibrary.NUMPY and not before.shape:
            on_numbers = NumberCall(call, before, after)
            operation = op.OnNumbers(on_numbers, after, on_numbers.is_cast)
        else:
            is_uniform = not any(call.constant_shapes())
            operation = op.Pointwise(call.__call__, before.library, after, lengths, is_uniform)
        storage = self.storage if may_alias(result, example) else Storage()
        return self._after([operation], after, storage)

    def _constant_lengths(self, call: Call) -> dict[int, int]:
        """The length of each axis of the sample along which the call's constants differ."""
        sizes, lengths = self.array_type().without_params().shape, {}
        for shape in call.constant_shapes():
            for axis, length in enumerate(shape, len(sizes) - len(shape)):
                if axis < 0 or length not in (1, sizes[axis]):
                    self.trace.refuse("broadcasts the sample to another shape", for_any_input=False)
                if length > 1:
                    lengths[axis] = length
        return lengths

    def _after(self, added: Sequence[op.Operation], after: ArrayType, storage: Storage) -> Sample:
        operations = (*self._value.operations, *added)
        if len(operations) > _MOST_OPERATIONS:
            self.trace.refuse(f"makes more than {_MOST_OPERATIONS} operations")
        if after.library not in (ArrayLibrary.NUMPY, arrays.current_library()):
            self.trace.refuse("mixes NDArray and mx.np", "use one of them", for_any_input=False)
        return Sample(self.trace, self.wrap, Expr(self._value.source, operations, after), storage)


def is_traceable(given: ArrayType) -> bool:
    shape, dtype = given.without_params().shape, given.dtype
    is_real = dtype.kind in "buif" and dtype.itemsize <= 8
    is_sized = None not in (given.without_params().channels, *shape[3:])
    return given.is_exact and is_real and is_sized and 0 not in shape


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("batchload.")


def _may_become(before: ArrayType, after: ArrayType) -> bool:
    """Whether a batch can follow the sample from one library to another."""
    if not is_traceable(after):
        return False
    if not before.shape:  # MXNet gives a number another dtype than it gives an array of them
        return after.library in (before.library, ArrayLibrary.NUMPY)
    return before.library in (after.library, ArrayLibrary.NUMPY)


@dataclasses.dataclass(frozen=True, eq=False)
class NumberCall:
    """The call on single numbers, which promote, overflow and fail otherwise than arrays do."""

    call: Call
    before: ArrayType
    after: ArrayType

    @property
    def is_cast(self) -> bool:
        """Whether it is a C cast that cannot fail."""
        is_safe = self.after.dtype.kind == "f" or np.can_cast(self.before.dtype, self.after.dtype)
        return self.call.effect is Effect.CAST and is_safe

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        call, before, after = self.call, self.before, self.after
        dtype = after.dtype
        if self.is_cast:
            return numbers.astype(dtype)
        # By their bits, which keep 0.0 and -0.0 apart.
        distinct, rows = np.unique(numbers.view(f"u{numbers.itemsize}"), return_inverse=True)
        try:
            results = [call(sample_of(before, number)) for number in distinct.view(numbers.dtype)]
        except Exception as error:
            raise InputError(f"a traced operation raised {error!r}") from None
        values = np.array(results)
        if values.dtype != dtype or set(map(type, results)) != {after.scalar_type or np.ndarray}:
            raise InputError(
                f"a traced operation gave {values.dtype} for some numbers, not {dtype}"
            )
        return values[rows]

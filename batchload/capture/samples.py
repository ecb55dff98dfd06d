"""What stands behind the proxy of an array that comes from the sample: an expression."""

from __future__ import annotations

from typing import Any, NoReturn

from batchload import transforms as T
from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.rules import probing
from batchload.capture.rules.calls import Call, Change, Effect, is_low_precision
from batchload.capture.trace import Trace, UnknownSize, real
from batchload.capture.values import Array, ProxyMaker, Storage
from batchload.common.errors import InputError
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.expr import Expr
from batchload.graph.params import Param
from batchload.graph.types import ArrayType
from batchload.transforms.base import Transform

_MOST_OPERATIONS = 100
_NEVER_VIEWS = (T.Cast, T.Normalize, T.Resize, T.ToTensor)


class Sample(Array):
    """A field of the sample, or an array computed from one."""

    def __init__(self, trace: Trace, wrap: ProxyMaker, value: Expr, storage: Storage) -> None:
        super().__init__(trace, wrap, storage)
        self._value = value

    def value(self) -> Expr:
        self.require_current()
        return self._value

    def array_type(self) -> ArrayType:
        found = self.value().type or self.trace.inputs.look(self._value.source)
        if found is None or not probing.is_numeric(found):
            reason = "gets samples that are not numeric arrays of one dtype and rank"
            self.trace.refuse(reason, "make them so in the dataset", for_any_input=False)
        return found

    def example(self) -> Any:
        """A sample of ones."""
        given = self.array_type()
        return probing.ones(given, tuple(size or 1 for size in given.without_params().shape))

    def constant(self) -> NoReturn:
        self.refuse_reading("passes it as an argument")

    def shape(self) -> tuple[Any, ...]:
        sizes = self.array_type().shape
        return tuple(UnknownSize(self.trace).proxy if isinstance(n, Param) else n for n in sizes)

    def recorded(self, call: Call) -> Sample:
        if call.rule.effect is Effect.IMAGE:
            self.require_mxnet()
            return self._after(call.by_hand(self.array_type()))
        if call.rule.effect is Effect.LAYOUT:
            real(self.trace, self.shape())  # which refuses sizes that differ between samples
        return self._after(probing.probe(call, self.array_type()))

    def require_mxnet(self) -> None:
        self.trace.needs_check = True
        if self.array_type().library is ArrayLibrary.NUMPY:
            advice = "use batchload's transforms, which take NumPy arrays too"
            self.trace.refuse("gives NumPy data to an MXNet operator", advice, for_any_input=False)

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
            self.trace.refuse(str(error), "until then it runs as written", for_any_input=False)
        if builder.has_drawn and stream is None:
            self._refuse_draws(name)
        self.trace.skips_check |= is_random or builder.has_drawn
        before, after = self.array_type(), builder.type._replace(scalar_type=None)
        is_cast = after.dtype != before.dtype
        may_alias = not (is_cast or isinstance(transform, _NEVER_VIEWS))
        rounds = is_cast and is_low_precision(after.dtype)
        return self._after(Change(tuple(builder.operations), after, rounds, may_alias))

    def _refuse_draws(self, name: str) -> NoReturn:
        advice = "attach that transform by itself, or in a Compose"
        self.trace.refuse(f"draws random numbers in {name}", advice)

    def _after(self, change: Change) -> Sample:
        trace, expr = self.trace, self.value()
        operations = (*expr.operations, *change.operations)
        if len(operations) > _MOST_OPERATIONS:
            trace.refuse(f"makes more than {_MOST_OPERATIONS} operations")
        if change.type.library not in (ArrayLibrary.NUMPY, arrays.current_library()):
            trace.refuse("mixes NDArray and mx.np", "use one of them", for_any_input=False)
        # batchload's own transforms give the same floats here as when they run as written.
        if change.rounds and trace.needs_check and expr.operations:
            given: Any = trace.inputs.look(expr.source)
            if op.is_approximate(expr.operations, given):
                reason = "rounds the floats of a resize or a rotation, so their last bit matters"
                trace.refuse(reason, "resize as uint8, or keep the floats", for_any_input=False)
        is_kept_exact = trace.keeps_exact and trace.needs_check
        if is_kept_exact and op.is_approximate(change.operations, self.array_type()):
            reason = "your batchify_fn may round its floats, so MXNet computes them"
            trace.refuse(reason, for_any_input=False)
        storage = self.storage if change.may_alias else Storage()
        return Sample(trace, self.wrap, Expr(expr.source, operations, change.type), storage)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("batchload.")

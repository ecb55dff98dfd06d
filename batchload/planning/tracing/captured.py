"""Stand-ins for everything that traced code captures: modules, functions, settings and arrays.

Each can be read but not changed, and each read leaves a guard behind.
"""

from __future__ import annotations

import enum
import functools
import inspect
import logging
import operator as operators
import types
from typing import Any, Callable

import mxnet as mx
import numpy as np

from batchload.bridge import arrays, gluon_blocks
from batchload.bridge.arrays import Kind
from batchload.planning import stock
from batchload.planning.tracing import library
from batchload.planning.tracing.rebinding import MISSING, rebound
from batchload.planning.tracing.trace import Subject, Trace, subject_of
from batchload.planning.tracing.values import Constant, Sample, Storage, apply, is_plain, real
from batchload.transforms.base import Transform
from batchload.transforms.compose import is_fusable
from batchload.transforms.crops import CenterCrop

_LARGEST_CONSTANT = 2**24
_LONGEST_CONTAINER = 4096
_LIBRARIES = ("mxnet", "numpy", "random", "logging", "PIL", "cv2", "scipy", "skimage", "batchload")
_VALUE_LIKE = (type, np.dtype, enum.Enum, mx.Context)
_NO_SIDE_EFFECT = "take it out of the transform"


class Sandbox:
    """Makes the stand-ins of one trace. An object always gets the same one, so `is` works."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._faces: dict[int, tuple[Any, Any]] = {}

    def wrap(self, value: Any, name: str = "") -> Any:
        if is_plain(value) or subject_of(value):
            return value
        if type(value) is tuple:
            return tuple(self.wrap(item, name) for item in value)
        if type(value) is slice:
            return slice(*self.wrap((value.start, value.stop, value.step)))
        if id(value) not in self._faces:
            subject = self._constant(value) or Captured(self, value, name or type(value).__name__)
            self._faces[id(value)] = value, subject.face
        return self._faces[id(value)][1]

    def transform(self, function: Any, value: Any, place: int | None) -> Any:
        """Apply a stock transform or one of ours, or a `Compose` of them."""
        sample = subject_of(value)
        if not isinstance(sample, Sample):
            self.trace.refuse("is not given a single array of the sample", is_inherent=False)
        self.trace.guards.append(stock.guard(function))
        for member in stock.members(function):
            transform = stock.equivalent(member) or member
            if not is_fusable(transform):
                self.trace.refuse(f"calls {type(member).__name__}, whose code is not known")
            if stock.has_stock_code(member):
                self._require_mxnet(sample)
            sample = sample.transformed(transform, place)  # type: ignore[arg-type]
        return sample.face

    def image_function(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        sample = subject_of(args[0]) if args else None
        if not isinstance(sample, Sample):
            self.trace.refuse(f"calls {name} on something other than the sample")
        self._require_mxnet(sample)
        build: Any = library.image_operation(function)
        settings = {key: real(self.trace, value) for key, value in kwargs.items()}
        transform = build(*real(self.trace, args[1:]), **settings)
        result = sample.transformed(transform, None)
        if not library.returns_box(function):
            return result.face
        if not (sample.spec.is_sized and isinstance(transform, CenterCrop)):
            return result.face, self.wrap(object(), "the box of an image whose size varies")
        top, left, height, width = transform._centred_box(sample.spec.chain_shape())
        return result.face, (left, top, width, height)

    def _require_mxnet(self, sample: Sample) -> None:
        self.trace.needs_check = True
        if sample.spec.kind is Kind.NUMPY:
            advice = "use batchload's transforms, which take NumPy arrays too"
            self.trace.refuse("gives NumPy data to an MXNet operator", advice, is_inherent=False)

    def _constant(self, array: Any) -> Constant | None:
        kind = arrays.kind_of(array)
        is_exact = (
            type(array) is np.ndarray if kind is Kind.NUMPY else kind and arrays.on_host(array)
        )
        if (
            not is_exact
            or np.dtype(array.dtype).kind not in "buif"
            or array.size > _LARGEST_CONSTANT
        ):
            return None

        def contents() -> tuple[Any, ...]:
            values = arrays.view(array)
            return values.shape, values.dtype, values.tobytes()

        seen = contents()
        self.trace.guards.append(lambda: contents() == seen)
        copy = np.frombuffer(seen[2], seen[1]).reshape(seen[0]).copy()
        copy = copy if kind is Kind.NUMPY else arrays.copy_in(copy, kind or Kind.LEGACY)
        return Constant(self.trace, self.wrap, copy, Storage("a captured array"))


class Captured(Subject):
    """Any other object."""

    def __init__(self, sandbox: Sandbox, value: Any, name: str) -> None:
        super().__init__(sandbox.trace)
        self._sandbox = sandbox
        self._value = value
        self._name = name

    def example(self) -> Any:
        return self._value

    def constant(self) -> Any:
        if isinstance(self._value, _VALUE_LIKE):
            return self._value
        if not isinstance(self._value, (list, tuple)):
            self.trace.refuse(f"passes {self._name} to a library function")
        items = [real(self.trace, item) for item in self._contents()]
        return tuple(items) if isinstance(self._value, tuple) else items

    def attribute(self, name: str) -> Any:
        value, full_name = self._value, f"{self._name}.{name}"
        if type(value) is dict and name in ("get", "items", "keys", "values"):
            return getattr(self._contents(), name)
        if isinstance(value, _VALUE_LIKE[1:]) or (
            isinstance(value, tuple) and name in getattr(value, "_fields", ())
        ):
            return self._sandbox.wrap(getattr(value, name), full_name)
        found = _stored_attribute(value, name)
        if found is MISSING:
            self.trace.refuse(f"reads {full_name}, which is computed or missing")
        self.trace.guards.append(lambda: _stored_attribute(value, name) is found)
        if (
            isinstance(value, types.ModuleType)
            or (name in getattr(value, "__dict__", ())
            and not isinstance(value, type))
        ):
            return self._sandbox.wrap(found, full_name)
        return self._bound(found, full_name)

    def operate(self, operator: str, *args: Any, **kwargs: Any) -> Any:
        value = self._value
        if operator == "call":
            return self._call(args, kwargs)
        if operator in ("setattr", "delattr", "setitem", "delitem", "iadd", "next"):
            self.trace.refuse(f"has a side effect: it changes {self._name}", _NO_SIDE_EFFECT)
        if _is_container(value) and operator in _CONTAINER_OPERATORS:
            return _CONTAINER_OPERATORS[operator](self._contents(), *args)
        is_value = isinstance(value, _VALUE_LIKE) or type(value).__eq__ is object.__eq__  # type: ignore[comparison-overlap]
        if operator in ("eq", "ne") and is_value:
            other = subject_of(args[0])
            if other is None or isinstance(other, Captured):
                return getattr(operators, operator)(value, other.example() if other else args[0])
        if operator == "bool" and not any(
            hasattr(type(value), name) for name in ("__bool__", "__len__")
        ):
            return True
        self.trace.refuse(f"uses {self._name} in a way that has no batched equal (__{operator}__)")

    def _contents(self) -> Any:
        value, wrap = self._value, self._sandbox.wrap
        if not _is_container(value) or len(value) > _LONGEST_CONTAINER:
            self.trace.refuse(f"reads {self._name}, which is too long or of a type of its own")

        def entries() -> list[Any]:
            return [*value, *value.values()] if isinstance(value, dict) else list(value)

        seen = entries()
        self.trace.guards.append(
            lambda: len(now := entries()) == len(seen) and all(map(operators.is_, now, seen))
        )
        if isinstance(value, dict):
            return {wrap(key): wrap(item, f"{self._name}[{key!r}]") for key, item in value.items()}
        return [wrap(item, f"an item of {self._name}") for item in value]

    def _bound(self, found: Any, name: str) -> Any:
        """What an attribute of the class becomes when it is read."""
        wrap, is_class = self._sandbox.wrap, isinstance(self._value, type)
        if isinstance(found, staticmethod):
            return wrap(found.__func__, name)
        if isinstance(found, property) and not is_class:
            return wrap(found.fget, name)(self.face)
        if isinstance(found, types.FunctionType) and not is_class:
            return wrap(types.MethodType(found, self._value), name)
        if isinstance(found, types.MethodDescriptorType):
            return wrap(found.__get__(self._value), name)
        if hasattr(type(found), "__get__") and not isinstance(found, types.FunctionType):
            self.trace.refuse(f"reads {name}, which is computed")
        return wrap(found, name)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, sandbox, trace = self._value, self._sandbox, self.trace
        effect = library.effect_of(function)
        if effect is not None:
            return apply(trace, sandbox.wrap, effect, function, args, kwargs)
        if library.image_operation(function):
            return sandbox.image_function(function, self._name, args, kwargs)
        if isinstance(function, Transform) or gluon_blocks.is_block(function):
            if len(args) != 1 or kwargs:
                trace.refuse(f"calls {self._name} with several arguments")
            return sandbox.transform(function, args[0], None)
        if type(function) is functools.partial:
            keywords = dict(sandbox.wrap(function.keywords).items())
            inner = sandbox.wrap(function.func, self._name)
            return inner(*sandbox.wrap(function.args), *args, **{**keywords, **kwargs})
        if _is_users_code(function) or library.is_plain_helper(function):
            return self._python_callable()(*args, **kwargs)
        self._refuse_call()

    def _python_callable(self) -> Callable[..., Any]:
        function, wrap = self._value, self._sandbox.wrap
        if isinstance(function, types.FunctionType):
            self.trace.user_file = self.trace.user_file or function.__code__.co_filename
            return rebound(function, self.trace, wrap)
        if isinstance(function, types.MethodType):
            return functools.partial(
                wrap(function.__func__, self._name), wrap(function.__self__, "self")
            )
        return functools.partial(wrap(type(function).__call__, self._name), self.face)

    def _refuse_call(self) -> None:
        function, name = self._value, self._name
        owner = getattr(function, "__self__", None) if inspect.isroutine(function) else None
        if (
            "random"
            in f"{name} {getattr(function, '__module__', '')} {type(owner).__module__}".lower()
        ):
            self.trace.refuse(
                f"draws random numbers in {name}",
                "use batchload's random transforms, or write a Transform",
            )
        if function in (print, open) or isinstance(owner, (list, dict, set, logging.Logger)):
            self.trace.refuse(f"has a side effect: it calls {name}", _NO_SIDE_EFFECT)
        self.trace.refuse(f"calls {name}, which has no batched equal")


_CONTAINER_OPERATORS: dict[str, Callable[..., Any]] = {
    "getitem": operators.getitem,
    "contains": operators.contains,
    "len": len,
    "iter": iter,
    "bool": bool,
}


def _is_container(value: Any) -> bool:
    is_named_tuple = isinstance(value, tuple) and type(value).__getitem__ is tuple.__getitem__
    return type(value) in (list, dict) or is_named_tuple


def _is_users_code(function: Any) -> bool:
    if isinstance(function, types.MethodType):
        function = function.__func__
    elif not isinstance(function, (types.FunctionType, type)):
        function = type(function).__call__
    if not isinstance(function, types.FunctionType):
        return False
    return str(function.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES


def _stored_attribute(owner: Any, name: str) -> Any:
    """The attribute as it is stored, without running any code of the owner's."""
    if isinstance(owner, types.ModuleType):
        return vars(owner).get(name, MISSING)
    if isinstance(type(owner).__getattribute__, types.FunctionType):
        return MISSING
    found = inspect.getattr_static(owner, name, MISSING)
    if isinstance(found, types.MemberDescriptorType) and not isinstance(owner, type):
        return getattr(owner, name, MISSING)
    return found

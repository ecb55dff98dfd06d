"""The proxy for what traced code captures: modules, functions, containers and settings.

Each can be read but not changed, and each read adds a guard.
"""

from __future__ import annotations

import collections
import enum
import functools
import logging
import operator as operators
import threading
import types
from typing import Any, Callable, NoReturn, Protocol, Sequence

import mxnet as mx
import numpy as np

from batchload.capture import allowed
from batchload.capture.rebinding import implied_by_super, rebound
from batchload.capture.trace import NO_SIDE_EFFECT, Subject, Trace, is_plain, real, subject_of
from batchload.capture.values import apply
from batchload.steps.guards import MISSING, Guards
from batchload.stock import gluon_blocks
from batchload.transforms.base import Transform

_LONGEST_CONTAINER = 4096
_VALUE_LIKE = (type, np.dtype, enum.Enum, mx.Context)
_CHANGES = ("setattr", "delattr", "setitem", "delitem", "iadd", "next")
_CONTAINER_OPERATORS: dict[str, Callable[..., Any]] = {
    "getitem": operators.getitem,
    "contains": operators.contains,
    "len": len,
    "iter": iter,
    "bool": bool,
}
_SIZED = (list, tuple, dict, collections.OrderedDict, np.ndarray, np.memmap)
_SEQUENCE_METHODS = ("__getitem__", "__iter__", "__len__", "__contains__")


class Host(Protocol):
    """What a `Captured` needs of the sandbox that made it."""

    trace: Trace

    def wrap(self, value: Any, name: str = "") -> Any: ...
    def transform(self, function: Any, value: Any, stream: int | None) -> Any: ...
    def image_function(self, build: Any, name: str, args: Any, kwargs: Any) -> Any: ...


class Captured(Subject):
    """Any captured object that is no array."""

    def __init__(self, sandbox: Host, value: Any, name: str) -> None:
        super().__init__(sandbox.trace)
        self._sandbox = sandbox
        self._value = value
        self._name = name
        self._items: Any = None

    def example(self) -> Any:
        return self._value

    def constant(self) -> Any:
        value = self._value
        if isinstance(value, mx.Context) and value.device_type != "cpu":
            self.trace.refuse(f"places an array on {value}", "pass ctx= to the loader")
        if isinstance(value, _VALUE_LIKE):
            return value
        if not isinstance(value, (list, tuple)):
            self.trace.refuse(f"passes {self._name} to a library function")
        items = [real(self.trace, item) for item in self._contents()]
        return tuple(items) if isinstance(value, tuple) else items

    def attribute(self, name: str) -> Any:
        value, full_name = self._value, f"{self._name}.{name}"
        if type(value) is dict and name == "get":
            return functools.partial(self.trace.attempt, self._get)
        if type(value) is dict and name in ("items", "keys", "values"):
            return getattr(self._contents(), name)
        if type(value) in (np.ndarray, np.memmap) and name in ("shape", "ndim"):
            return self.trace.guards.equal(getattr, value, name)
        if _is_fixed_attribute(value, name):
            return self._sandbox.wrap(getattr(value, name), full_name)
        found, is_inherited = stored_attribute(value, name, self.trace.guards)
        if found is MISSING:
            self.trace.refuse(f"reads {full_name}, which is computed or missing")
        if is_inherited:
            return self._bound(found, full_name)
        return self._sandbox.wrap(found, full_name)

    def operate(self, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        value = self._value
        if operator == "call":
            return self._call(args, kwargs)
        if operator in _CHANGES:
            self.trace.refuse(f"has a side effect: it changes {self._name}", NO_SIDE_EFFECT)
        if operator in ("len", "bool") and type(value) in _SIZED:  # which reads no item
            return self.trace.guards.equal(_CONTAINER_OPERATORS[operator], value)
        # Only what the code reads is guarded, since the container may be long.
        if operator == "getitem" and type(value) in (list, dict) and is_plain(args[0]):
            item = self.trace.guards.same(value.__getitem__, args[0])
            return self._sandbox.wrap(item, f"an item of {self._name}")
        if operator == "contains" and type(value) is dict and is_plain(args[0]):
            return self.trace.guards.same(value.__contains__, args[0])
        if _is_container(value) and operator in _CONTAINER_OPERATORS:
            return _CONTAINER_OPERATORS[operator](self._contents(), *args)
        if operator in ("eq", "ne"):
            subject = subject_of(args[0])
            other = subject.example() if isinstance(subject, Captured) else args[0]
            if _compares_plainly(value) and _compares_plainly(other):
                return getattr(operators, operator)(value, other)
        if operator == "bool" and not hasattr(type(value), "__bool__"):
            return not hasattr(type(value), "__len__") or self.operate("len") > 0
        if operator in ("getitem", "len"):
            cls = self.trace.guards.same(type, value)
            method = self._special_method(cls.__mro__, operator)
            if method is not None:
                return method(self.proxy, *args)
        self.trace.refuse(f"uses {self._name} in a way that has no batched equal (__{operator}__)")

    def _special_method(self, bases: Sequence[type], operator: str) -> Callable[..., Any] | None:
        """Gluon's datasets and containers are traced like the user's: they are plain Python."""
        found = _inherited(bases, f"__{operator}__", self.trace.guards)
        if not isinstance(found, types.FunctionType):
            return None
        self.trace.entered[found.__code__] = f"{self._name}.__{operator}__"
        return rebound(found, self.trace, self._sandbox.wrap)

    def _get(self, key: Any, default: Any = None, /) -> Any:
        return self.operate("getitem", key) if self.operate("contains", key) else default

    def _contents(self) -> Any:
        value, wrap = self._value, self._sandbox.wrap
        if not _is_container(value) or len(value) > _LONGEST_CONTAINER:
            self.trace.refuse(f"reads {self._name}, which is too long or of a type of its own")
        if self._items is None:
            copy = dict(value) if isinstance(value, dict) else list(value)
            if not isinstance(value, tuple):
                self.trace.guards.items(value)
            name = f"an item of {self._name}"
            if isinstance(copy, dict):
                self._items = {wrap(key): wrap(item, name) for key, item in copy.items()}
            else:
                cls = tuple if isinstance(value, tuple) else list
                self._items = cls(wrap(item, name) for item in copy)
        return self._items

    def _bound(self, found: Any, name: str) -> Any:
        """Apply the descriptor protocol to an attribute that was found in the class."""
        value, wrap = self._value, self._sandbox.wrap
        is_class = isinstance(value, type)
        if type(found) is staticmethod:
            return wrap(found.__func__, name)
        if type(found) is classmethod:
            return wrap(types.MethodType(found.__func__, value if is_class else type(value)), name)
        if type(found) is property and not is_class:
            return wrap(found.fget, name)(self.proxy)
        if isinstance(found, (types.FunctionType, types.MethodDescriptorType)):
            # Without the class, Python 3.12 crashes on some methods, such as a file's.
            return wrap(found if is_class else found.__get__(value, type(value)), name)
        if hasattr(type(found), "__get__"):
            self.trace.refuse(f"reads {name}, which is computed")
        return wrap(found, name)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, sandbox, trace = self._value, self._sandbox, self.trace
        if function is super:
            cls, owner = map(subject_of, args or implied_by_super())
            if isinstance(cls, Captured) and isinstance(owner, Captured):
                return _Super(sandbox, cls.example(), owner).proxy
        if rule := allowed.rule_of(function, trace.guards):
            return apply(trace, sandbox.wrap, rule, function, args, kwargs)
        if build := allowed.image_function(function, trace.guards):
            return sandbox.image_function(build, self._name, args, kwargs)
        if isinstance(function, Transform) or gluon_blocks.is_block(function):
            if len(args) != 1 or kwargs:
                trace.refuse(f"calls {self._name} with several arguments")
            return sandbox.transform(function, args[0], None)
        if type(function) is functools.partial:
            keywords = dict(sandbox.wrap(function.keywords).items())
            inner = sandbox.wrap(function.func, self._name)
            return inner(*sandbox.wrap(function.args), *args, **{**keywords, **kwargs})
        if not allowed.is_traceable(function):
            self._refuse_call()
        return self._python_callable()(*args, **kwargs)

    def _python_callable(self) -> Callable[..., Any]:
        function, wrap = self._value, self._sandbox.wrap
        if isinstance(function, types.FunctionType):
            self.trace.entered[function.__code__] = self._name
            return rebound(function, self.trace, wrap)
        if isinstance(function, types.MethodType):
            owner = wrap(function.__self__, "self")
            return functools.partial(wrap(function.__func__, self._name), owner)
        return functools.partial(
            wrap(type(function), self._name).__getattr__("__call__"), self.proxy
        )

    def _refuse_call(self) -> NoReturn:
        function, name = self._value, self._name
        is_method = isinstance(function, (types.MethodType, types.BuiltinMethodType))
        owner = function.__self__ if is_method else None
        home = function.__module__ if isinstance(function, types.FunctionType) else ""
        if "random" in f"{name} {home} {type(owner).__module__}".lower():
            advice = "use batchload's random transforms, or write a Transform"
            self.trace.refuse(f"draws random numbers in {name}", advice)
        if name in ("print", "open") or isinstance(owner, (list, dict, set, logging.Logger)):
            self.trace.refuse(f"has a side effect: it calls {name}", NO_SIDE_EFFECT)
        self.trace.refuse(f"calls {name}, which has no batched equal")


class _Super(Captured):
    """`super(cls, owner)`, for its methods."""

    def __init__(self, sandbox: Host, cls: type, owner: Captured) -> None:
        super().__init__(sandbox, owner.example(), "super()")
        self._real = super(cls, owner.example())
        bases = self.trace.guards.same(type, owner.example()).__mro__
        self._bases, self._owner = bases[bases.index(cls) + 1 :], owner.proxy

    def attribute(self, name: str) -> Any:
        found = _inherited(self._bases, name, self.trace.guards)
        if not isinstance(found, types.FunctionType):
            self.trace.refuse(f"reads super().{name}, which is no method")
        return self._bound(found, f"super().{name}")

    def operate(self, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        method = self._special_method(self._bases, operator)
        if method is None:
            self.trace.refuse(f"calls super().__{operator}__, which is not Python")
        return method(self._owner, *args)

    def example(self) -> Any:
        return self._real


def _inherited(bases: Sequence[type], name: str, guards: Guards) -> Any:
    found = (guards.same(_getter(base), name, MISSING) for base in bases)
    return next((each for each in found if each is not MISSING), MISSING)


@functools.lru_cache(maxsize=256)
def _getter(cls: type) -> Callable[..., Any]:
    """One function object for each class, so that repeated guards can be recognised."""
    return vars(cls).get


def stored_attribute(owner: Any, name: str, guards: Guards) -> tuple[Any, bool]:
    """The stored attribute, and whether a class holds it. None of the owner's code is run."""
    if type(owner) is types.ModuleType:
        return guards.same(vars(owner).get, name, MISSING), False
    cls = guards.same(type, owner)
    # What a `threading.local` holds depends on the thread that asks.
    if isinstance(cls.__getattribute__, types.FunctionType) or issubclass(cls, threading.local):
        return MISSING, False
    is_class = issubclass(cls, type)
    inherited = _inherited(owner.__mro__ if is_class else cls.__mro__, name, guards)
    if is_class:
        return (MISSING if hasattr(cls, name) and name != "__call__" else inherited), True
    if type(inherited) is types.MemberDescriptorType:  # a slot
        try:
            return guards.same(inherited.__get__, owner), False
        except AttributeError:
            return MISSING, False
    own = MISSING
    if cls.__dictoffset__:
        own = guards.same(guards.attribute(owner, "__dict__").get, name, MISSING)
    if own is MISSING or hasattr(type(inherited), "__set__"):
        return inherited, True
    return own, False


def _is_fixed_attribute(owner: Any, name: str) -> bool:
    if isinstance(owner, enum.EnumMeta):
        return name in owner.__members__
    if isinstance(owner, enum.Enum):
        return name in ("name", "value")
    if isinstance(owner, tuple):
        return name in getattr(type(owner), "_fields", ())
    return isinstance(owner, np.dtype)


def _compares_plainly(value: Any) -> bool:
    method: Any = type(value).__eq__
    return (
        is_plain(value)
        or isinstance(value, (np.dtype, enum.Enum))
        or (type(value) is type or method is object.__eq__)
    )


def _is_container(value: Any) -> bool:
    cls = type(value)
    return cls in (list, dict) or (
        issubclass(cls, tuple)
        and all(getattr(cls, name) is getattr(tuple, name) for name in _SEQUENCE_METHODS)
    )

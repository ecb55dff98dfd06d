"""Notice when something has changed that a plan or a graph was made from."""

from __future__ import annotations

import functools
import itertools
import marshal
import operator
from typing import Any, Callable, Iterable

import numpy as np

from batchload.bridge import arrays
from batchload.stock import gluon_blocks

MISSING: Any = object()

_LONG = 64
_MARSHALLED = frozenset({int, float, bool, str, type(None)})

_Getter = Callable[[], Any]
_call: Callable[[_Getter], Any] = getattr(operator, "call", operator.methodcaller("__call__"))
_chained = itertools.chain.from_iterable


class Guards:
    """Each method reads something and records the result; `hold` reads it all again and compares.

    That happens before every batch, so the readers are C functions wherever they can be.
    """

    def __init__(self, parts: Iterable[Guards] = ()) -> None:
        # The arguments of `getattr` and its result. Most guards are such, and many are repeated.
        self._attributes: dict[tuple[int, str], tuple[object, str, object, object]] = {}
        self._columns: tuple[tuple[Any, ...], ...] | None = None
        self._by_identity: list[_Getter] = []
        self._objects: list[object] = []
        self._by_equality: list[_Getter] = []
        self._values: list[object] = []
        self._containers: list[Iterable[object]] = []
        self._items: list[object] = []  # of all those containers, one after the other
        for part in parts:
            self._attributes = {**part._attributes, **self._attributes}
            self._by_identity += part._by_identity
            self._objects += part._objects
            self._by_equality += part._by_equality
            self._values += part._values
            self._containers += part._containers
            self._items += part._items

    def hold(self) -> bool:
        if self._columns is None:
            self._columns = tuple(zip(*self._attributes.values())) or ((),) * 4
        owners, names, defaults, values = self._columns
        try:
            return (
                all(map(operator.is_, map(getattr, owners, names, defaults), values))
                and list(map(_call, self._by_equality)) == self._values
                and all(map(operator.is_, map(_call, self._by_identity), self._objects))
                and all(map(operator.is_, _chained(self._containers), self._items))
            )
        except Exception:  # what a reader read is gone
            return False

    def same(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(*args)`, and require that it stays that very object."""
        self._objects.append(result := function(*args))
        self._by_identity.append(functools.partial(function, *args))
        return result

    def equal(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(*args)`, and require that it stays equal."""
        self._values.append(result := function(*args))
        self._by_equality.append(functools.partial(function, *args))
        return result

    def same_parts(self, parts: list[Any], find: Callable[[], list[Any]]) -> None:
        """Require that `find` gives these objects again. Text and numbers need only be equal."""

        def marks(found: list[Any]) -> list[Any]:
            return [(part,) if type(part) in (str, int) else id(part) for part in found]

        self._values.append(True)
        self._by_equality.append(lambda: marks(find()) == marks(parts))

    def attribute(self, owner: object, name: str) -> Any:
        value, self._columns = getattr(owner, name, MISSING), None
        self._attributes.setdefault((id(owner), name), (owner, name, MISSING, value))
        return value

    def items(self, container: Any) -> list[Any]:
        """Return the items of a list or the values of a dict, and require that all stay."""
        values = container.values() if isinstance(container, dict) else container
        views = (container, values) if isinstance(container, dict) else (container,)
        is_long = type(container) in (list, dict) and len(container) >= _LONG
        if is_long and _MARSHALLED.issuperset(map(type, _chained(views))):
            # Much quicker than a test of each item, and unlike `==` it tells 1 from 1.0 and True.
            self.equal(marshal.dumps, container, 2)
        else:
            self.equal(len, container)
            self._containers += views
            self._items += _chained(views)
        return list(values)

    def values(self, array: Any) -> None:
        """Require that an array keeps its values, bit for bit."""
        # A bytearray compares itself with any contiguous buffer in place, by `memcmp`.
        if isinstance(array, np.ndarray):
            self.equal(operator.attrgetter("shape", "strides", "dtype"), array)
            if array.flags.c_contiguous and array.dtype.kind in "buif":
                self.equal(bytearray(array.tobytes()).__eq__, array)
            else:
                self.equal(array.tobytes, "A")
        elif arrays.library_of(array) and arrays.on_host(array):
            self.attribute(array, "handle")  # which fixes the shape and the dtype
            address, view = arrays.ready_address(array), arrays.view(array)
            snapshot = bytearray(view.tobytes())
            self.equal(lambda: arrays.ready_address(array) == address and snapshot == view.data)
        else:
            self.equal(lambda: array.asnumpy().tobytes())


def watch(value: Any, guards: Guards) -> None:
    """Guard the members and settings of a transform, ours or Gluon's, at any depth."""
    parts: Iterable[Any] = ()
    if hasattr(type(value), "_watch_settings"):  # one of our transforms
        parts = value._watch_settings(guards)
    if gluon_blocks.is_block(value):
        methods, names = gluon_blocks.guarded_attributes(value)
        guards.equal(operator.attrgetter(*methods), value)  # each read binds them anew
        for module, name in gluon_blocks.callees(value):
            guards.attribute(module, name)
        parts = [*parts, *(guards.attribute(value, name) for name in names)]
    elif isinstance(value, (list, dict, tuple)):
        parts = value if isinstance(value, tuple) else guards.items(value)
    elif arrays.library_of(value):
        guards.values(value)
    for part in parts:
        watch(part, guards)

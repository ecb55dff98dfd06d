"""Walk a nested value, such as a sample or a batch, down to its leaves."""

from __future__ import annotations

import contextlib
import math
import types
from typing import Any, Callable, Iterable, Iterator, Optional

# Gives the parts of a container, and None for a leaf. Callers differ in what they take a list for.
PartsOf = Callable[[Any], Optional[Iterable[Any]]]


def fields_of(value: Any) -> Iterable[Any] | None:
    """Opens tuples and dicts. A list is a leaf, as Gluon takes it for one array."""
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, tuple) else None


def items_of(value: Any) -> Iterable[Any] | None:
    """Opens tuples, dicts and lists."""
    return value if isinstance(value, list) else fields_of(value)


def as_plain(container: Any, parts: list[Any]) -> Any:
    """New parts in a plain dict with the container's keys, or else in a plain tuple."""
    return dict(zip(container, parts)) if isinstance(container, dict) else tuple(parts)


def in_same_class(container: Any, parts: list[Any]) -> Any:
    """New parts in the class of the container, or in its plain base if we cannot construct that."""
    if isinstance(container, list):
        return parts
    plain = as_plain(container, parts)
    if isinstance(container, tuple):
        return container._make(parts) if hasattr(container, "_make") else plain
    with contextlib.suppress(Exception):  # a defaultdict, for one, takes other arguments
        made = type(container)(plain)
        if len(made) == len(plain) and all(made[key] is plain[key] for key in plain):
            return made
    return plain


def leaves(value: Any, parts_of: PartsOf = fields_of, depth: float = math.inf) -> Iterator[Any]:
    """The leaves in order. Those below `depth` are left out, which ends a walk through a cycle."""
    parts = parts_of(value)
    if parts is None:
        yield value
    elif depth > 0:
        for part in parts:
            yield from leaves(part, parts_of, depth - 1)


def map_leaves(
    value: Any,
    change: Callable[[Any], Any],
    parts_of: PartsOf = fields_of,
    rebuild: Callable[[Any, list[Any]], Any] = as_plain,
) -> Any:
    """The same nesting, with `change(leaf)` in the place of each leaf."""
    parts = parts_of(value)
    if parts is None:
        return change(value)
    return rebuild(value, [map_leaves(part, change, parts_of, rebuild) for part in parts])


def with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    """The code, and that of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_nested(constant)

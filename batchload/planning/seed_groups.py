"""Which per-sample calls draw from one seed. It is part of state format 1, so it never changes.

Calls with a batchable one between them have a seed each, unless the names in their code suggest
that one writes what the other reads. That guess settles only random numbers, never the order.
"""

from __future__ import annotations

import collections
import dis
import functools
import itertools
import types
from typing import Any, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.capture.allowed import users_function
from batchload.capture.bytecode import survey, with_nested
from batchload.capture.captured import stored_attribute
from batchload.capture.rebinding import contents
from batchload.capture.trace import is_plain
from batchload.planning import screening
from batchload.steps.guards import Guards
from batchload.steps.user_code import SampleCall
from batchload.stock import gluon_blocks

_MOST_OBJECTS = 1000
_CONTAINERS = (list, dict, set, collections.deque, np.ndarray)
_MUTATORS = "add append appendleft clear extend fill insert pop popleft setdefault update".split()


def tied(calls: Sequence[SampleCall]) -> set[int]:
    """The places of calls that draw, as written, from the seed of the call before them."""
    places: set[int] = set()
    reaches = enumerate(_Reach(call.function) for call in calls)
    for (writer, writes), (reader, reads) in itertools.permutations(reaches, 2):
        is_shared = writes.assigned & reads.names or writes.mutated & reads.containers
        if is_shared and not screening.is_pure(calls[writer]):
            places.update(range(writer + 1, reader + 1) or range(reader, writer))
    return places


def have_own_seeds(calls: Sequence[SampleCall], are_opaque: Sequence[bool]) -> list[bool]:
    """A call that is not opaque can still draw, on samples that its trial did not foresee."""
    return [
        not follows_opaque if is_opaque else _names_random(call.function)
        for call, is_opaque, follows_opaque in zip(calls, are_opaque, [True, *are_opaque])
    ]


def _names_random(function: Any) -> bool:
    return "random" in _Reach(function).names


class _Reach:
    """The names and containers that a call's code and its helpers' code mention. None is run."""

    def __init__(self, function: Any) -> None:
        self.names: set[str] = set()
        self.assigned: set[str] = set()
        self.containers: set[int] = set()
        self.mutated: set[int] = set()
        self._seen: dict[int, Any] = {}
        self._visit(function, None)

    def _visit(self, function: Any, owner: Any) -> None:
        if id(function) in self._seen or len(self._seen) >= _MOST_OBJECTS:
            return
        self._seen[id(function)] = function
        values: list[Any] = []
        while type(function) is functools.partial:
            values += [*function.args, *function.keywords.values()]
            function = function.func
        if gluon_blocks.is_block(function):
            function = getattr(function, "hybrid_forward", function.forward)
        plain = users_function(function)
        if plain is None:
            return
        if plain is not function:
            owner = function.__self__ if isinstance(function, types.MethodType) else function
        code, names = plain.__code__, survey(plain.__code__).names
        assigned, mutates = _writes(code)
        self.names |= names
        self.assigned |= assigned
        values += [owner, *(plain.__defaults__ or ()), *(plain.__kwdefaults__ or {}).values()]
        values += map(contents, plain.__closure__ or ())
        values += map(plain.__globals__.get, names.difference(code.co_freevars))
        for value in values:
            self._note(value, None, mutates)
            for name in () if is_plain(value) else names:
                member, is_inherited = stored_attribute(value, name, Guards())
                self._note(member, value if is_inherited else None, mutates)

    def _note(self, value: Any, owner: Any, is_mutated: bool) -> None:
        if isinstance(value, _CONTAINERS) or arrays.is_mxnet(value):
            self.containers.add(id(value))
            self.mutated.update([id(value)] * is_mutated)
        elif isinstance(value, property):
            self._visit(value.fget, owner)
        elif callable(value):
            self._visit(value, owner)


def _writes(code: types.CodeType) -> tuple[set[str], bool]:
    """The names that the code assigns, and whether it may change a container."""
    assigned, mutates = set(), not survey(code).names.isdisjoint(_MUTATORS)
    for each in itertools.chain(*map(dis.get_instructions, with_nested(code))):
        is_nonlocal = each.opname in ("STORE_DEREF", "DELETE_DEREF")
        if each.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
            is_nonlocal and each.argval in code.co_freevars
        ):
            assigned.add(each.argval)
        mutates |= each.opname.startswith(("STORE_SUBSCR", "STORE_SLICE", "INPLACE_"))
        mutates |= each.opname == "BINARY_OP" and each.argrepr.endswith("=")
    return assigned, mutates

"""Keep per-sample calls in Gluon's order wherever that could show.

Gluon takes each sample through every call before it starts the next, so code that we cannot see
through may leave a value for another call in any global, attribute or container. A call may take
the whole batch apart from such code only if it touches nothing that can change, or only constants
that are compared at each sample's turn.
"""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
import types
from typing import Any, Container, Iterator, Sequence

from batchload import transforms as T
from batchload.capture import frozen, stock
from batchload.capture.allowed import is_library, users_function
from batchload.capture.bytecode import with_nested
from batchload.capture.deferred.drawn import Drawn
from batchload.capture.rebinding import contents, is_harmless
from batchload.capture.trace import is_plain
from batchload.common.naming import name_of
from batchload.planning import screening, seed_groups
from batchload.steps.assembly import is_fusable
from batchload.steps.user_code import Passing, SampleCall
from batchload.stock import gluon_blocks
from batchload.transforms.geometry import is_random

_DRAW_NOTHING = (T.Cast, T.ToTensor, T.Normalize, T.Resize, T.CenterCrop, T.CropResize)
_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME")
_BETWEEN = "stands between two steps that have to take each sample in turn"


def kept_in_order(calls: Sequence[SampleCall]) -> list[SampleCall]:
    """The calls, with a `reason` on all from the first to the last that may share a value."""
    states = {at: state for at, call in enumerate(calls) if (state := _state_of(call.function))}
    opaque = [at for at in states if len(states) > 1 and not screening.is_pure(calls[at])]
    if not opaque:
        return list(calls)
    first, last, marked = min(states), max(states) + 1, []
    objections = [call.reason or screening.objection(call) for call in calls[:last]]
    tied = seed_groups.tied(calls)
    are_opaque = [bool(objection) or at in tied for at, objection in enumerate(objections)]
    own_seeds = seed_groups.have_own_seeds(calls, are_opaque)
    for at, call in enumerate(calls[first:last], first):
        other = name_of(calls[next((each for each in opaque if each != at), first)].function)
        shares = (
            f"keeps its order, since it reads {states.get(at)}, which {other} might change between "
            "two samples; pass it as a field of the sample, or as a default argument"
        )
        reason = objections[at] or (shares if at in states else _BETWEEN)
        marked.append(call._replace(reason=reason, has_own_seed=own_seeds[at]))
    # A step takes its seeds from its first call. Those that only keep their order must not count.
    leader = next(itertools.compress(calls[first:last], are_opaque[first:last]), marked[0])
    marked[0] = marked[0]._replace(stream=leader.stream)
    as_written = {calls[at].stream for at in tied if not _is_fixed_block(calls[at].function)}
    checked = _checked(calls[first + 1 : last])
    if any(call.stream in as_written for call in checked[1:-1]):
        checked = []
    if checked:
        marked[1 - len(checked) :] = checked[:1]
    return [*calls[:first], *_with_own_draws(marked, as_written), *checked[1:], *calls[last:]]


def _checked(calls: Sequence[SampleCall]) -> list[SampleCall]:
    """If the last is a traceable function of constants: a check, and calls that can be batched.

    Those are the known transforms just before it, and its twin. The check takes their turn.
    """
    *before, call = calls
    function = call.function
    if users_function(function) is not function or vars(function) or not screening.is_pure(call):
        return []
    if not _has_constant_defaults(function):
        return []
    parts = (dis.get_instructions(part) for part in with_nested(function.__code__))
    names = {each.argval for each in itertools.chain(*parts) if each.opname == "LOAD_GLOBAL"}
    names.update(function.__code__.co_freevars)
    states = set(filter(None, _states_in(function, False, frozenset([id(function)]))))
    values = {name: frozen.value_of(function, name) for name in names}
    # A helper of the user's has globals of its own.
    if not states <= names or any(map(users_function, values.values())):
        return []
    if not all(frozen.can_freeze(values[name]) for name in states):
        return []
    reason = (
        f"compares {', '.join(sorted(states))} for each sample; a value that changes is slow, so "
        "pass it as a field of the sample"
    )
    known = list(itertools.takewhile(_is_batched, reversed(before)))[::-1]
    unchanged = frozen.Unchanged([*_with_own_draws(known), call], len(known) + 1, names)
    check = SampleCall(unchanged, Passing.WHOLE, call.stream, reason=reason)
    return [check, *known, call._replace(function=frozen.frozen(function, states))]


def _is_batched(call: SampleCall) -> bool:
    return _is_known(call.function) and not screening.objection(call)


def _with_own_draws(calls: list[SampleCall], unless: Container[int] = ()) -> Iterator[SampleCall]:
    """`unless` holds the streams of calls that are to draw as written."""
    groups = itertools.groupby(calls, lambda it: _is_known(it.function) and it.stream not in unless)
    for are_known, group in groups:
        run = list(group)
        if are_known and not all(_is_fixed_block(call.function) for call in run):
            yield SampleCall(Drawn(run), Passing.WHOLE, run[0].stream, reason=_BETWEEN)
        else:
            yield from run


def _is_known(function: Any) -> bool:
    transform = stock.batched(function)
    return is_fusable(transform)


def _is_fixed_block(function: Any) -> bool:
    transform: Any = stock.equivalent(function)
    is_resampling = isinstance(transform, (T.Resize, T.CenterCrop, T.CropResize))
    return type(transform) in _DRAW_NOTHING and not (is_resampling and is_random(transform))


def _state_of(function: Any, seen: frozenset[int] = frozenset()) -> str:
    """Something that a call may touch and that can change, or nothing if there is no such thing."""
    if id(function) in seen or _is_known(function):
        return ""
    seen |= {id(function)}
    if type(function) is functools.partial:
        is_fixed = _is_constant((*function.args, *function.keywords.values()))
        return _state_of(function.func, seen) if is_fixed else "its arguments"
    if gluon_blocks.is_block(function):
        if gluon_blocks.has_hooks(function):
            return "its hooks"
        has_own_forward = users_function(function.forward) is not None
        function = (
            function.forward if has_own_forward else getattr(function, "hybrid_forward", None)
        )
    plain = users_function(function)
    if plain is None:
        if isinstance(function, types.FunctionType) and _may_draw(function):
            return "a generator"
        is_function = isinstance(function, (types.FunctionType, type))
        return "" if is_function or is_harmless(function) else "its own state"
    if vars(plain) or not _has_constant_defaults(plain):
        return "its defaults"
    return next(filter(None, _states_in(plain, plain is not function, seen)), "")


def _may_draw(function: types.FunctionType) -> bool:
    """Of a library's function, whose code is not followed any further."""
    return any("random" in name for name in (function.__name__, *function.__code__.co_names))


def _states_in(function: types.FunctionType, has_self: bool, seen: frozenset[int]) -> Iterator[str]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        yield _state_at(name, contents(cell), seen)
    for part in with_nested(code):
        for instruction in dis.get_instructions(part):
            operation, name = instruction.opname, instruction.argval
            is_variable = operation.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE"))
            if operation in _WRITES or (has_self and is_variable and name == code.co_varnames[0]):
                yield name
            elif operation == "LOAD_GLOBAL":
                value = function.__globals__.get(name, getattr(builtins, name, None))
                yield _state_at(name, value, seen)
            elif operation in ("LOAD_ATTR", "LOAD_METHOD") and "random" in name:
                yield "a generator"


def _state_at(name: str, value: Any, seen: frozenset[int]) -> str:
    """Only what was imported or defined under this name is taken to stay."""
    if isinstance(value, types.ModuleType):
        return "" if is_library(value.__name__) and "random" not in value.__name__ else name
    if getattr(value, "__name__", None) != name:
        return name
    if users_function(value) is value:
        return _state_of(value, seen)
    home = str(getattr(value, "__module__", None))
    is_stateless = is_harmless(value) or value in (isinstance, int, float) or is_library(home)
    return "" if is_stateless and "random" not in f"{home} {name}" else name


def _has_constant_defaults(function: Any) -> bool:
    return _is_constant((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()))


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return is_plain(value)

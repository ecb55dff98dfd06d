"""Find what proxies cannot intercept, such as a write to a global, in a function's bytecode."""

from __future__ import annotations

import dis
import functools
import types
from typing import NamedTuple

from batchload.capture.trace import NO_SIDE_EFFECT
from batchload.common.nesting import with_nested

_FORBIDDEN = {
    "STORE_GLOBAL": ("has a side effect: it assigns the global {}", NO_SIDE_EFFECT),
    "DELETE_GLOBAL": ("has a side effect: it deletes the global {}", NO_SIDE_EFFECT),
    "IMPORT_NAME": ("imports {}", "import it outside the function"),
    "LOAD_BUILD_CLASS": ("defines a class", "define it outside the function"),
    **dict.fromkeys(
        ("MATCH_CLASS", "MATCH_SEQUENCE", "MATCH_MAPPING"), ("matches on a type", "use isinstance")
    ),
}
# Through these, code could get from a harmless object to a frame or a file.
_FORBIDDEN_ATTRIBUTES = ("__", "gi_", "cr_", "ag_", "tb_", "tofile", "dump")
_ALLOWED_SPECIALS = ("__getitem__", "__len__")  # they mean the same as `x[i]` and `len(x)`
_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")


class Violation(NamedTuple):
    line: int
    reason: str
    advice: str


class Findings(NamedTuple):
    """What was found in a function's code, nested functions included."""

    violation: Violation | None
    tests_identity: bool  # against None, True or False


@functools.lru_cache(maxsize=512)
def findings_in(code: types.CodeType) -> Findings:
    violations = []
    tests_identity = False
    for part in with_nested(code):
        if _may_retry_for_ever(part):
            advice = "write `except Exception`"
            violations.append(
                Violation(part.co_firstlineno, "has a loop and a bare `except`", advice)
            )
        lines, line, previous = dict(dis.findlinestarts(part)), part.co_firstlineno, None
        for instruction in dis.get_instructions(part):
            operation, name = instruction.opname, instruction.argval
            line = lines.get(instruction.offset) or line
            is_nonlocal = operation in ("STORE_DEREF", "DELETE_DEREF") and name in code.co_freevars
            is_identity = operation == "IS_OP" or (
                operation == "COMPARE_OP" and name in ("is", "is not")
            )
            tests_identity |= is_identity or operation.endswith("_NONE")
            if is_identity and not _follows_singleton(instruction, previous):
                violations.append(Violation(line, "compares with `is`", "use =="))
            elif is_nonlocal:
                reason = f"has a side effect: it assigns the nonlocal {name}"
                violations.append(Violation(line, reason, NO_SIDE_EFFECT))
            elif operation in _FORBIDDEN:
                reason, advice = _FORBIDDEN[operation]
                violations.append(Violation(line, reason.format(name), advice))
            elif (
                operation in _LOADS
                and name.startswith(_FORBIDDEN_ATTRIBUTES)
                and name not in _ALLOWED_SPECIALS
            ):
                violations.append(Violation(line, f"uses {name}", ""))
            previous = instruction
    first = min(violations, default=None)
    return Findings(first, tests_identity)


def _may_retry_for_ever(code: types.CodeType) -> bool:
    """A bare `except` swallows a `TraceError`, and a loop may then run into it again."""
    steps = list(dis.get_instructions(code))
    # A handler that names no exception begins by dropping it.
    handlers = {step.argval for step in steps if step.opname == "SETUP_FINALLY"}
    handlers |= {step.offset + 2 for step in steps if step.opname == "PUSH_EXC_INFO"}
    is_bare = any(step.offset in handlers and step.opname == "POP_TOP" for step in steps)
    return is_bare and any("JUMP" in step.opname and step.argval <= step.offset for step in steps)


def _follows_singleton(test: dis.Instruction, previous: dis.Instruction | None) -> bool:
    if previous is None or previous.opname != "LOAD_CONST" or test.is_jump_target:
        return False
    return previous.argval is None or type(previous.argval) is bool

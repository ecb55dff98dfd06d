"""Settings that the main script made in other modules, such as `config.SIZE = 8`.

Gluon's spawned workers make them again, by importing the script. Ours never run it, so its text
shows what it assigns, and they get the values that those have now.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import inspect
import sys
import types
from typing import Any, Iterator, NamedTuple

from batchload.bridge import patches

_PLAIN = (type(None), bool, int, float, str, bytes)


class Assignment(NamedTuple):
    module: str
    path: list[str]  # of attributes, from the module on
    value: Any


def of_script() -> list[Assignment]:
    script = sys.modules["__main__"]
    try:
        nodes = list(ast.walk(ast.parse(inspect.getsource(script))))
    except (OSError, TypeError, SyntaxError):  # a notebook, or a file that was edited since
        return []
    imported = {node.asname: node.name for node in nodes if isinstance(node, ast.alias)}
    found: list[Assignment] = []
    for (name, *path), sources in _targets(nodes).items():
        with contextlib.suppress(Exception):  # the name may be local, or the line never have run
            root = vars(script)[name]
            value = functools.reduce(getattr, path, root)
            # What other code has changed since is that code's state, which a worker builds anew.
            if _is_plain(value) and any(_could_give(source, value) for source in sources):
                homes = _homes(root, imported.get(name, name), path)
                found += [Assignment(*home, value) for home in homes]
    return [each for each in found if sys.modules[each.module] is not script]


def repeat(assignments: list[Assignment]) -> None:
    """It imports nothing, since a module that the worker has no use for may do harm there."""
    for assignment in assignments:
        patches.when_loaded(assignment.module, functools.partial(_assign, assignment))


def _assign(assignment: Assignment, module: types.ModuleType) -> None:
    *owners, name = assignment.path
    with contextlib.suppress(AttributeError, KeyError):  # the script made the owner by a call
        setattr(functools.reduce(getattr, owners, module), name, assignment.value)


def _targets(nodes: list[ast.AST]) -> dict[tuple[str, ...], list[ast.expr | None]]:
    """By the names in each `a.b.c = x`: the x, or None if it is assigned in another way."""
    sources = {
        target: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
    }
    targets = collections.defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            targets[_names(node)].append(sources.get(node))
    return targets


def _names(node: ast.expr) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute):
        return (*_names(node.value), node.attr)
    return (node.id if isinstance(node, ast.Name) else "",)


def _could_give(source: Any, value: Any) -> bool:
    try:
        return bool(ast.literal_eval(source) == value)
    except ValueError:  # it is computed
        return True


def _homes(root: Any, name: str, path: list[str]) -> Iterator[tuple[str, list[str]]]:
    """The modules through which a worker may reach it, each with the path from there."""
    if not isinstance(root, types.ModuleType):
        for title, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get(name) is root:
                yield title, [name, *path]
    elif path[1:] and isinstance(inner := getattr(root, path[0]), types.ModuleType):
        yield from _homes(inner, path[0], path[1:])
    elif sys.modules.get(root.__name__) is root:
        yield root.__name__, path


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.items() if type(value) is dict else value))
    return type(value) in _PLAIN

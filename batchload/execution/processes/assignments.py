"""Settings that the main script made in other modules, such as `config.SIZE = 8`.

Gluon's spawned workers make them again, by importing the script. Ours never run it, so its text
shows what it assigns, and they get the values that those have now.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import inspect
import sys
import types
from typing import Any, Iterator, NamedTuple

_PLAIN = (type(None), bool, int, float, str, bytes)


class Assignment(NamedTuple):
    module: str
    path: list[str]  # of attributes, from the module on
    value: Any
    precedes_imports: bool  # so that a module may have read it while it was imported


def of_script() -> list[Assignment]:
    script = sys.modules["__main__"]
    try:
        tree = ast.parse(inspect.getsource(script))
    except (OSError, TypeError, SyntaxError):  # a notebook, or a file that was edited since
        return []
    imports = [node.lineno for node in tree.body if isinstance(node, (ast.Import, ast.ImportFrom))]
    found = []
    for line, (name, *path) in sorted(_targets(tree)):
        root, is_early = vars(script).get(name), line < max(imports, default=0)
        with contextlib.suppress(Exception):  # the line may never have run
            value = functools.reduce(getattr, path, root)
            if _is_plain(value) and (home := _home(root, name, script)):
                found.append(Assignment(home[0], [*home[1:], *path], value, is_early))
    return found


@contextlib.contextmanager
def repeated(assignments: list[Assignment]) -> Iterator[None]:
    """Around a block that imports the user's modules."""
    _assign([each for each in assignments if each.precedes_imports])
    yield
    _assign(assignments)


def _assign(assignments: list[Assignment]) -> None:
    for module, (*owners, name), value, _ in assignments:
        # What the script made by a call is not here, so no code here can read its settings.
        with contextlib.suppress(ImportError, AttributeError):
            owner = functools.reduce(getattr, owners, importlib.import_module(module))
            setattr(owner, name, value)


def _targets(tree: ast.AST) -> Iterator[tuple[int, list[str]]]:
    """The line and the names of each `a.b.c = …`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names = []
            while isinstance(node, ast.Attribute):
                names.append(node.attr)
                node = node.value
            if isinstance(node, ast.Name):
                yield node.lineno, [node.id, *reversed(names)]


def _home(root: Any, name: str, script: types.ModuleType) -> list[str]:
    """The module that it is, or the one that it was imported from and its name there."""
    if isinstance(root, types.ModuleType):
        return [] if root is script else [root.__name__]
    for title, module in list(sys.modules.items()):  # a module precedes those that import from it
        if module is not script and getattr(module, "__dict__", {}).get(name) is root:
            return [title, name]
    return []


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.items() if type(value) is dict else value))
    return type(value) in _PLAIN

"""Look inside Gluon's and GluonCV's transforms, and the containers that hold them."""

from __future__ import annotations

from typing import Any

from batchload.stock import stock_code
from batchload.stock.known import BLOCK_METHODS, known_class, recognise

_CONTAINERS = ("Sequential", "HybridSequential")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


def is_block(value: object) -> bool:
    from mxnet.gluon import Block

    return isinstance(value, Block)


def has_hooks(block: Any) -> bool:
    return any(getattr(block, name) for name in _HOOKS)


def settings(block: Any) -> tuple[str, list[Any]] | None:
    """The stock transform that `block` behaves as, and its settings in the constructor's order."""
    name, attributes = _recognised(block), _attributes(block)
    if name is None or name in _CONTAINERS or not all(hasattr(block, each) for each in attributes):
        return None
    if not stock_code.calls_only_stock(_body(block)):
        return None
    values = [getattr(block, each) for each in attributes]
    return name, [*values[0], *values[1:]] if attributes[:1] == ("_args",) else values


def children(block: Any) -> list[Any] | None:
    """The Blocks that a `Compose` or other `Sequential` calls in turn; None for anything else."""
    return list(block._children.values()) if _recognised(block) in _CONTAINERS else None


def does_what_its_graph_does(block: Any) -> bool:
    """Whether the Python of a hybridized Block is stock code, and so can run in its place."""
    if (parts := children(block)) is None:
        return recognise(block) is not None
    return all(does_what_its_graph_does(part) and not has_hooks(part) for part in parts)


def guarded_attributes(block: Any) -> tuple[list[str], list[str]]:
    """The methods, and the other attributes, that `settings` and `children` depend on."""
    names = [*_HOOKS, *_attributes(block), *([] if children(block) is None else ["_children"])]
    return [name for name in BLOCK_METHODS if hasattr(block, name)], names


def callees(block: Any) -> list[tuple[Any, str]]:
    """The functions of modules that `settings` depends on."""
    return stock_code.callees(_body(block))


def _recognised(block: Any) -> str | None:
    return recognise(block) if is_block(block) and not has_hooks(block) else None


def _attributes(block: Any) -> tuple[str, ...]:
    return found.entry.settings if (found := known_class(block)) else ()


def _body(block: Any) -> Any:
    cls = found.cls if (found := known_class(block)) else None
    return getattr(cls, "hybrid_forward", None) or getattr(cls, "forward", None)

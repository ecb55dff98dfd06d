"""The few places that all of MXNet's imperative calls pass, and what is needed to answer there."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
from types import SimpleNamespace
from typing import Any, Callable, Iterator, NamedTuple

import mxnet as mx

from batchload.bridge import operators, patches

NDArray = mx.nd.NDArray
_register = mx.nd.register
_transforms = mx.gluon.data.vision.transforms
_library = mx.base._LIB
_quick = ctypes.PyDLL(_library._name, handle=_library._handle)  # keeps the GIL

wait_to_read = _library.MXNDArrayWaitToRead
HANDLE_SLOT = getattr(NDArray.__base__, "handle", None)
# A build with Cython reads an array's handle without asking Python.
IS_POSSIBLE = operators.go_through_ctypes()

# That an operator is no NumPy one and gives no list, as far as this version asks.
_FLAGS = (False,) * (_register._imperative_invoke.__code__.co_argcount - 5) if IS_POSSIBLE else ()
_PLACES = {
    "invoke": (_register, "_imperative_invoke"),
    "array": (mx.nd.utils, "_array"),
    "astype": (NDArray, "astype"),
    # Not `forward`, by which other threads recognise stock Blocks meanwhile.
    "hybridized": (mx.gluon.HybridBlock, "_call_cached_op"),
}


class Node(NamedTuple):
    """An operator of a hybridized Block. Value 0 is the input, and node i makes value i + 1."""

    name: str
    inputs: list[int]
    keys: list[str]
    texts: list[str]


@contextlib.contextmanager
def intercepted(makes_blocks: bool, **wraps: patches.Wrap) -> Iterator[None]:
    """Also takes short cuts through MXNet's own Python, which would now be most of the cost."""
    changes = [(*_PLACES[place], wrap) for place, wrap in wraps.items()]
    changes += (_register, "_verify_all_legacy_ndarrays", _verify), (mx.nd.utils, "spsp", _scipy)
    if makes_blocks:  # not otherwise, since Python has to tell every subclass
        changes += ((cls, "__setattr__", _assign) for cls in (mx.gluon.Block, mx.gluon.HybridBlock))
    undos = [patches.replace(*change) for change in changes]
    try:
        yield
    finally:
        for undo in undos:
            undo()


def _verify(original: Callable[..., None]) -> Callable[..., None]:
    refused = mx.np.ndarray

    def verify(operator: str, function: str, inputs: list[Any], out: Any) -> None:
        if out is not None or len(inputs) != 1 or isinstance(inputs[0], refused):
            original(operator, function, inputs, out)

    return verify


@functools.lru_cache(maxsize=None)
def _scipy(sparse: Any) -> Any:
    """`nd.array` looks a class up by a name for which SciPy imports a module each time."""
    return sparse and SimpleNamespace(csr=SimpleNamespace(csr_matrix=sparse.csr_matrix))


def _assign(original: Callable[..., None]) -> Callable[..., None]:
    classes = {mx.gluon.nn.HybridSequential, *filter(_is_stock_class, vars(_transforms).values())}
    registered, store = (mx.gluon.Block, mx.gluon.Parameter), object.__setattr__

    def assign(block: Any, name: str, value: Any) -> None:
        is_plain = type(block) in classes and name not in block.__dict__
        (store if is_plain and not isinstance(value, registered) else original)(block, name, value)

    return assign


def blocks_named() -> int:
    """Grows when this thread makes a Block."""
    manager = getattr(mx.name.NameManager._current, "value", None)
    return sum(manager._counter.values()) if manager else 0


def invoke(name: str, inputs: list[Any], keys: list[str], values: list[Any]) -> Any:
    """Call an operator with one result, as its generated function would."""
    handle = operators.handle_of(name)
    return _register._imperative_invoke(handle, inputs, keys, values, None, *_FLAGS)


def is_ordinary_mode() -> bool:
    """Whether arrays are made on cpu(0), by the legacy rules, and with no gradients."""
    return not (mx.util.is_np_shape() or mx.util.is_np_array() or is_recording()) and is_cpu(None)


def is_recording() -> bool:
    flag = ctypes.c_bool()
    _quick.MXAutogradIsRecording(ctypes.byref(flag))
    return flag.value


def is_cpu(context: Any) -> bool:
    context = mx.current_context() if context is None else context
    return type(context) is mx.Context and context.device_typeid == 1 and not context.device_id


def _is_stock_class(cls: Any) -> bool:
    return isinstance(cls, type) and cls.__module__ == _transforms.__name__


def graph_of(block: Any) -> list[Node] | None:
    """What a hybridized Block has recorded, if that is a function from one array to one."""
    if not block._cached_graph or block._in_format != [0] or block._out_format != 0:
        return None
    return _nodes(_ByIdentity(block._cached_graph[1]))


class _ByIdentity:
    """A symbol's `==` makes a symbol."""

    def __init__(self, symbol: Any) -> None:
        self.symbol = symbol

    def __hash__(self) -> int:
        return id(self.symbol)

    def __eq__(self, other: Any) -> bool:
        return self.symbol is other.symbol


@functools.lru_cache(maxsize=64)
def _nodes(graph: _ByIdentity) -> list[Node] | None:
    first, *rest = json.loads(graph.symbol.tojson())["nodes"]
    nodes = []
    for node in rest:
        if node["op"] == "null" or "subgraphs" in node:
            return None
        attributes = {key: text for key, text in node.get("attrs", {}).items() if key[:2] != "__"}
        inputs = [number for number, *_ in node["inputs"]]
        nodes.append(Node(node["op"], inputs, list(attributes), list(attributes.values())))
    return nodes if nodes and (first["op"], first["name"]) == ("null", "data") else None

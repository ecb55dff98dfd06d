"""Patch the few functions through which all of MXNet's imperative calls go, for deferring."""

from __future__ import annotations

import functools
import json
from types import SimpleNamespace
from typing import Any, Callable, NamedTuple

import mxnet as mx
import numpy as np

from batchload.bridge import arrays, operators, patches

NDArray = mx.nd.NDArray
NumpyNDArray = mx.np.ndarray  # its subclass for NumPy mode
ARRAY_CLASSES = frozenset({NDArray, NumpyNDArray})
_register = mx.nd.register
_transforms = mx.gluon.data.vision.transforms
_library = mx.base._LIB

HANDLE_SLOT: Any = vars(NDArray.__base__).get("handle")


class Hooks(NamedTuple):
    """Each takes one of MXNet's functions, and returns what is to be called in its place."""

    operator: patches.Wrap
    array: patches.Wrap
    numpy_array: patches.Wrap
    astype: patches.Wrap
    hybridized: patches.Wrap
    mode_switch: patches.Wrap


class Node(NamedTuple):
    """An operator of a hybridized Block. Value 0 is the input, and node i makes value i + 1."""

    operator: int | None
    inputs: list[int]
    parameters: dict[str, str]


def intercept(scope: patches.Scope, hooks: Hooks, makes_blocks: bool) -> None:
    """Install the hooks, and faster versions of MXNet's Python checks, which would dominate."""
    scope.replace(_register, "_imperative_invoke", hooks.operator)
    scope.replace(mx.nd.utils, "_array", hooks.array)
    scope.replace(mx.np, "array", hooks.numpy_array)
    for cls in ARRAY_CLASSES:
        scope.replace(cls, "astype", hooks.astype)
    # Not `forward`, by which other threads recognise stock Blocks meanwhile.
    scope.replace(mx.gluon.HybridBlock, "_call_cached_op", hooks.hybridized)
    scope.replace(_library, "MXAutogradSetIsRecording", hooks.mode_switch)
    scope.replace(_register, "_verify_all_legacy_ndarrays", _verify)
    scope.replace(mx.nd.utils, "spsp", _scipy)
    scope.replace(mx.gluon.block, "_gather_type_ctx_info", _inspect_inputs)
    if makes_blocks:  # only then, since patching a base class updates every subclass, which is slow
        for cls in (mx.gluon.Block, mx.gluon.HybridBlock):
            scope.replace(cls, "__setattr__", _assign)


def speed_up_array(scope: patches.Scope) -> None:
    """Make `nd.array` fill its result itself, which is much faster than asking MXNet's engine."""
    scope.replace(mx.nd.utils, "_array", _fill_directly)
    scope.replace(mx.nd.utils, "spsp", _scipy)


def _fill_directly(original: Callable[..., Any]) -> Callable[..., Any]:
    def array(source_array: Any, ctx: Any = None, dtype: Any = None) -> Any:
        wanted = np.float32 if dtype is None else dtype
        if type(source_array) in (list, tuple):
            try:
                source_array = np.array(source_array, wanted)
            except Exception as error:  # as MXNet words it
                raise TypeError("source_array must be array like object") from error
        is_plain = type(source_array) is np.ndarray and source_array.dtype.kind in "buif"
        is_plain = is_plain and source_array.ndim and source_array.size and is_cpu(ctx)
        if is_plain and np.dtype(wanted).kind != "b" and arrays.supports(np.dtype(wanted)):
            values = source_array.astype(wanted, copy=False)
            return arrays.copy_in(values, arrays.ArrayLibrary.LEGACY)
        return original(source_array, ctx, dtype)

    return array


def _verify(original: Callable[..., None]) -> Callable[..., None]:
    def verify(operator: str, function: str, inputs: list[Any], out: Any) -> None:
        for array in inputs if out is None else (*inputs, out):
            if type(array) is not NDArray:
                return original(operator, function, inputs, out)
        return None

    return verify


def _inspect_inputs(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Every call of a HybridBlock asks whether it got symbols or arrays, and for their contexts."""

    def inspect(inputs: Any) -> Any:
        if type(inputs) is list and len(inputs) == 1 and type(inputs[0]) in ARRAY_CLASSES:
            context = context_of(inputs[0])
            return False, True, {context}, context
        return original(inputs)

    return inspect


@functools.lru_cache(maxsize=None)
def _scipy(sparse: Any) -> Any:
    """`nd.array` looks a class up by a name for which SciPy imports a module each time."""
    return sparse and SimpleNamespace(csr=SimpleNamespace(csr_matrix=sparse.csr_matrix))


@functools.lru_cache(maxsize=4)
def _assign(original: Callable[..., None]) -> Callable[..., None]:
    classes = {mx.gluon.nn.HybridSequential, *filter(_is_stock_class, vars(_transforms).values())}
    registered, store = (mx.gluon.Block, mx.gluon.Parameter), object.__setattr__

    def assign(block: Any, name: str, value: Any) -> None:
        is_plain = type(block) in classes and name not in block.__dict__
        (store if is_plain and not isinstance(value, registered) else original)(block, name, value)

    return assign


def blocks_named() -> int:
    """A counter that grows whenever this thread makes a Block."""
    manager = getattr(mx.name.NameManager._current, "value", None)
    return sum(manager._counter.values()) if manager else 0


def invoke(node: Node, inputs: list[Any]) -> Any:
    """Call its operator as the generated function would, so that the hooks see it."""
    keys, values = list(node.parameters), list(node.parameters.values())
    flags = type(inputs[0]) is NumpyNDArray, *operators.flags()[1:]
    return _register._imperative_invoke(node.operator, inputs, keys, values, None, *flags)


def is_ordinary_mode() -> bool:
    """Whether arrays are made on cpu(0), and with no gradients."""
    return not mx.autograd.is_recording() and is_cpu(None)


def context_of(array: Any) -> Any:
    """MXNet 1.6's NDArray has no `ctx`, and in NumPy mode `context` gives a warning."""
    return array.ctx if hasattr(type(array), "ctx") else array.context


def is_cpu(context: Any) -> bool:
    context = mx.current_context() if context is None else context
    return type(context) is mx.Context and context.device_typeid == 1 and not context.device_id


def _is_stock_class(cls: Any) -> bool:
    return isinstance(cls, type) and cls.__module__ == _transforms.__name__


def result_class(block: Any) -> type:
    """The class of the arrays that a hybridized Block returns."""
    if block._cached_graph:
        is_numpy = isinstance(block._cached_graph[1], mx.sym.numpy._Symbol)
    else:
        is_numpy = mx.util.is_np_array()
    return NumpyNDArray if is_numpy else NDArray


def graph_of(block: Any) -> list[Node] | None:
    """What a hybridized Block has recorded, if that is a function from one array to one."""
    if not block._cached_graph or block._in_format != [0] or block._out_format != 0:
        return None
    return _nodes(_ByIdentity(block._cached_graph[1]))


class _ByIdentity:
    """A symbol as a cache key, which its own `==` cannot give: that builds a new symbol."""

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
        nodes.append(Node(operators.handle_of(node["op"]), inputs, attributes))
    return nodes if nodes and (first["op"], first["name"]) == ("null", "data") else None

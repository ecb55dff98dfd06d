"""Seed MXNet's generator, but only if the code that follows really draws from it.

Seeding takes about 2 ms and cannot be undone, and most per-sample code has no use for it. So while
a seed is pending, the entry points for operators are wrapped, and the first random operator of
that thread applies the seed.

MXNet keeps a generator for each thread. That of the user's thread belongs to the net, so there the
random operators are queued from a second thread, and draw from that one's.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import queue
import re
import sys
import threading
import weakref
from concurrent.futures import Future
from typing import Any, Callable, Iterator

from batchload.bridge import operators, patches

# Too many names cost a little time; too few would repeat draws.
_RANDOM_NAME = re.compile(
    "random|sample(?!r)|shuffle|dropout|rrelu|rnn|choice|uniform|normal(?!iz)|bernoulli|gamma|"
    "multinomial|exponential|gumbel|laplace|logistic|pareto|powerd|rayleigh|weibull",
    re.IGNORECASE,
)
_NAME_IN_GRAPH = re.compile(r'"(?:op|act_type)": "(\w+)"')
_VALUES = 6  # which argument of an operator's call, after the handle, has its parameters

_Invoke = Callable[..., int]


class _Seeding(patches.Scope):
    def __init__(self, seed: int, spares_net: bool) -> None:
        super().__init__()
        self.seed: int | None = seed  # None once it has been applied
        self.spares_net = spares_net


class _Local(threading.local):
    scope: _Seeding | None = None
    is_seeding = False  # whether the running call of `mx.random.seed` is batchload's
    second: _SecondThread | None = None


_local = _Local()
_counts: Iterator[str] = map(str, itertools.count(1))
_graphs: weakref.WeakKeyDictionary[Any, tuple[Any, bool]] = weakref.WeakKeyDictionary()


def listen(mx: Any) -> None:
    """Start to watch MXNet's seeding. Called on its import, which may be inside a seeded block."""
    for name in ("MXRandomSeed", "MXRandomSeedContext"):
        patches.replace(mx.base._LIB, name, _noting)
    _watch(mx)


def next_count() -> str:
    """Differs from call to call, and starts over whenever the program calls `mx.random.seed`."""
    return next(_counts)


@contextlib.contextmanager
def seeded_on_first_draw(seed: int, spares_net: bool = False) -> Iterator[None]:
    """With `spares_net`, the thread's own generator is left as it is.

    It also holds where MXNet is first imported inside the block.
    """
    scope = _Seeding(seed, spares_net)
    try:
        scope.on_close(functools.partial(setattr, _local, "scope", _local.scope))
        _local.scope = scope
        if "mxnet" in sys.modules:
            _watch(sys.modules["mxnet"])
        yield
    finally:
        scope.close()


def _watch(mx: Any) -> None:
    scope, library = _local.scope, mx.base._LIB
    if scope is None:
        return
    if operators.go_through_ctypes() and hasattr(library, "MXInvokeCachedOpEx"):
        for owner, name, wrap in (
            (library, "MXImperativeInvokeEx", _watching_operators),
            (library, "MXInvokeCachedOpEx", _watching_graphs),
            (library, "MXExecutorForward", _watching_graphs),
            (mx.gluon.HybridBlock, "_call_cached_op", _watching_blocks),
        ):
            scope.replace(owner, name, wrap)
    elif not scope.spares_net:  # this build's operators do not pass the entry points
        _set_seed(mx, scope.seed or 0)


def _draw(invoke: _Invoke, *args: Any) -> int:
    scope, mx = _local.scope, sys.modules["mxnet"]
    if scope is None:
        return invoke(*args)
    seed, scope.seed = scope.seed, None

    def seed_and_invoke() -> int:
        if seed is not None:
            _set_seed(mx, seed)
        return invoke(*args)

    if not scope.spares_net:
        return seed_and_invoke()
    second = _local.second
    if second is None or second.process != os.getpid():
        second = _local.second = _SecondThread()
    return second.call(mx, seed_and_invoke)


def _watching_operators(invoke: _Invoke) -> _Invoke:
    random, leaky_relu = _random_operators()

    def invoke_operator(handle: ctypes.c_void_p, *args: Any) -> int:
        if handle.value in random or (handle.value == leaky_relu and b"rrelu" in args[_VALUES]):
            return _draw(invoke, handle, *args)
        return invoke(handle, *args)

    return invoke_operator


def _watching_graphs(invoke: _Invoke) -> _Invoke:
    """Treat every graph as random, since its handle does not show its operators."""
    return lambda *args: _draw(invoke, *args)


def _watching_blocks(call: Callable[..., Any]) -> Callable[..., Any]:
    """Leave the seed pending for a hybridized Block whose graph has no random operator."""

    def call_graph(block: Any, *args: Any) -> Any:
        scope = _local.scope
        if scope is not None and not _can_draw(block, block._get_graph(*args)[1]):
            _local.scope = None
        try:
            return call(block, *args)
        finally:
            _local.scope = scope

    return call_graph


def _can_draw(block: Any, graph: Any) -> bool:
    if _graphs.get(block, (None,))[0] is not graph:
        names = _NAME_IN_GRAPH.findall(graph.tojson())
        _graphs[block] = graph, any(map(_RANDOM_NAME.search, names))
    return _graphs[block][1]


def _noting(set_seed: _Invoke) -> _Invoke:
    def set_and_note(seed: Any, *context: Any) -> int:
        global _counts
        if _local.is_seeding:
            return set_seed(seed, *context)
        if _local.scope is not None:  # code that seeds MXNet itself gets the draws it asked for
            _local.scope = None
        else:
            _counts = map(f"{getattr(seed, 'value', seed)}/{{}}".format, itertools.count(1))
        return set_seed(seed, *context)

    return set_and_note


def _set_seed(mx: Any, seed: int) -> None:
    _local.is_seeding = True
    try:
        mx.random.seed(seed, mx.cpu(0))
    finally:
        _local.is_seeding = False


class _SecondThread:
    """It lasts as long as the thread that it serves, since a graph may keep its generator."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        weakref.finalize(self, self._calls.put, None).atexit = False
        threading.Thread(
            target=_serve, args=(self._calls,), name="MXNet draws", daemon=True
        ).start()

    def call(self, mx: Any, invoke: Callable[[], int]) -> int:
        recording, training = mx.autograd.is_recording(), mx.autograd.is_training()
        np_shape = mx.util.is_np_shape()

        def invoke_as_caller() -> None:
            mx.autograd.set_recording(recording)
            mx.autograd.set_training(training)
            if np_shape != mx.util.is_np_shape():
                mx.util.set_np_shape(np_shape)
            mx.base.check_call(invoke())  # the error's text is kept for each thread too

        outcome: Future[None] = Future()
        with mx.engine.bulk(0):  # or operators that this thread holds back would come too late
            self._calls.put((invoke_as_caller, outcome))
            outcome.result()
        return 0


def _serve(calls: queue.SimpleQueue[Any]) -> None:
    for call, outcome in iter(calls.get, None):
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)


@functools.lru_cache(maxsize=None)
def _random_operators() -> tuple[set[int | None], int | None]:
    """The handles of the random operators, and that of LeakyReLU, which can be one."""
    random = filter(_RANDOM_NAME.search, map(bytes.decode, operators.all_names()))
    return set(map(operators.handle_of, random)), operators.handle_of("LeakyReLU")

"""Seed MXNet's generator, but only if the code that follows really draws from it.

Seeding takes about 2 ms and cannot be undone, and most per-sample code has no use for it. So while
a seed is pending, the two entry points for operators are wrapped, and the first random operator of
that thread sets the seed off. MXNet keeps a generator for each thread, so threads do not meet.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import sys
import threading
from typing import Any, Callable, Iterator

_OPERATOR, _GRAPH = "MXImperativeInvokeEx", "MXInvokeCachedOpEx"
# Too many names cost a little time; too few would repeat draws.
_RANDOM_NAME = re.compile(
    "random|sample|shuffle|dropout|relu|rnn|custom|choice|uniform|normal(?!ize)|bernoulli|gamma|"
    "multinomial|exponential|gumbel|laplace|logistic|pareto|powerd|rayleigh|weibull",
    re.IGNORECASE,
)

_pending = threading.local()
_lock = threading.Lock()
_originals: dict[str, Any] = {}
_waiting = 0


@contextlib.contextmanager
def seeded_on_first_draw(seed: int) -> Iterator[None]:
    mx = sys.modules.get("mxnet")
    if mx is None:
        yield
    elif mx.nd.NDArray.__base__.__module__ != "mxnet._ctypes.ndarray" or not hasattr(
        mx.base._LIB, _GRAPH
    ):
        mx.random.seed(seed, mx.cpu(0))  # this build's operators do not pass the entry points
        yield
    else:
        outer, _pending.seed = getattr(_pending, "seed", None), seed
        _count_waiting(mx, 1)
        try:
            yield
        finally:
            _pending.seed = outer
            _count_waiting(mx, -1)


def _count_waiting(mx: Any, change: int) -> None:
    global _waiting
    library = mx.base._LIB
    with _lock:
        if not _waiting:
            for name in (_OPERATOR, _GRAPH):
                _originals[name] = getattr(library, name)
                setattr(library, name, _watching(mx, _originals[name], name == _GRAPH))
        _waiting += change
        if not _waiting:
            vars(library).update(_originals)


def _watching(mx: Any, invoke: Callable[..., int], may_always_draw: bool) -> Callable[..., int]:
    random_operators = _random_operators(mx)

    def invoke_after_seeding(handle: ctypes.c_void_p, *args: Any) -> int:
        if may_always_draw or handle.value in random_operators:
            seed, _pending.seed = getattr(_pending, "seed", None), None
            if seed is not None:
                mx.random.seed(seed, mx.cpu(0))
        return invoke(handle, *args)

    return invoke_after_seeding


@functools.lru_cache(maxsize=None)
def _random_operators(mx: Any) -> frozenset[int | None]:
    library, check = mx.base._LIB, mx.base.check_call
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    check(library.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names)))
    handles = set()
    for name in names[: count.value]:
        if _RANDOM_NAME.search(name.decode()):
            handle = ctypes.c_void_p()
            check(library.NNGetOpHandle(name, ctypes.byref(handle)))
            handles.add(handle.value)
    return frozenset(handles)

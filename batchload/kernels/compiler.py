"""Compile a kernel on first use, and keep it on disk where that is possible.

Every kernel is a C function of five pointers, and handles one C-contiguous sample:

    source, target   the sample before and after; never the same memory
    args             float64: three sizes of the source, three of the target, then its own numbers
    constants        whatever array the caller attached, the same for the whole batch
    work             scratch memory of the size that the caller asked for

The first 8 bytes of `work` arrive holding the address of a sample that will be read soon. A kernel
may prefetch it as it goes.

Kernels allocate nothing and raise nothing: the caller has checked the sizes.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib
import pathlib
import re
import types
import warnings
from typing import Any, Callable, TypeVar

import numba
import numpy as np
from numba.extending import overload, register_jitable

from batchload import __version__
from batchload.bridge import patches
from batchload.kernels.compiling import compiling

OPTIONS: Any = {"error_model": "numpy"}
# For code that only kernels call, which needs no entry point of its own.
INLINED: Any = {"forceinline": True, "no_cfunc_wrapper": True, **OPTIONS}

_PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)
_KERNEL_IMPORT = re.compile(r"from batchload\.kernels(?:\.(\w+)| import (\([^)]*|.*))")

_Function = TypeVar("_Function", bound=Callable[..., Any])

integer: Any = np.int64  # `int` would be compiled as a function of its own


def helper(function: _Function) -> _Function:
    """Let compiled code call `function`. It is always inlined."""
    return register_jitable(**INLINED)(function)


def specialised(function: _Function) -> _Function:
    """A `helper` that is compiled anew for each constant argument, so that its loops unroll."""
    register = overload(function, jit_options=INLINED, strict=False, prefer_literal=True)
    register(lambda *args: function)
    return function


@helper
def sizes(args: Any, first: int) -> tuple[int, int, int]:
    """Three consecutive arguments as integers."""
    return integer(args[first]), integer(args[first + 1]), integer(args[first + 2])


@helper
def elements(args: Any, first: int) -> int:
    return integer(args[first] * args[first + 1] * args[first + 2])


class Kernel:
    """A function that is compiled once for each pair of element types."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._compiled: dict[tuple[np.dtype, np.dtype], Any] = {}

    def __reduce__(self) -> Any:
        """By name, for an expression that a worker sends."""
        return _kernel_named, (self.function.__module__, self.function.__name__)

    def address(self, source: np.dtype, target: np.dtype) -> int:
        return self.compiled(source, target).address

    def run(self, source: np.ndarray, target: np.ndarray, *others: np.ndarray) -> None:
        """Call it once from Python. `others` are the args, the constants and the work memory."""
        function = _PROTOTYPE(self.address(source.dtype, target.dtype))
        function(*[array.ctypes.data for array in (source, target, *others)])

    def compiled(self, source: np.dtype, target: np.dtype) -> Any:
        compiled = self._compiled.get((source, target))
        if compiled is None:
            pointers = [numba.types.CPointer(_element(dtype)) for dtype in (source, target)]
            signature = numba.void(
                *pointers, numba.types.CPointer(numba.float64), *[numba.types.voidptr] * 2
            )
            compiler = functools.partial(numba.cfunc, signature)
            compiled = compile_cached(compiler, self.function, f"{source}_{target}")
            # Two threads may both compile; an address that was handed out must stay valid.
            compiled = self._compiled.setdefault((source, target), compiled)
        return compiled


def _kernel_named(module: str, name: str) -> Kernel:
    return getattr(importlib.import_module(module), name)


def _element(dtype: np.dtype) -> Any:
    return numba.uint16 if dtype == np.float16 else numba.from_dtype(dtype)  # Numba has no float16


def without_gil(function: Callable[..., Any], *args: Any) -> Any:
    """Compile it for these types of arguments. Calls from Python skip the check of the types."""
    compiler = functools.partial(numba.njit, args, nogil=True, _nrt=False)
    return compile_cached(compiler, function, "nogil").overloads[args].entry_point


def compile_cached(compiler: Callable[..., Any], function: Any, variant: str) -> Any:
    """Compile `function` now, with a cache entry of its own."""
    # Numba numbers the variants of one name, and processes that compile at once can mix them up.
    twin = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    fingerprint = _fingerprint(function.__code__.co_filename)
    twin.__qualname__ = f"{function.__name__}_{variant}_{fingerprint}"
    # NUMBA_DISABLE_JIT is for debugging the user's code. Kernels cannot run as Python.
    with compiling(), patches.replaced(numba.config, "DISABLE_JIT", lambda _: 0):
        try:
            return compiler(cache=True, **OPTIONS)(twin)
        except numba.core.errors.NumbaError:
            raise
        except Exception as error:  # Numba has no one type for a missing, full or damaged cache
            _warn_uncached(type(error).__name__)
            return compiler(cache=False, **OPTIONS)(twin)


@functools.lru_cache(maxsize=None)
def _fingerprint(file: str) -> str:
    # Numba's cache notices neither an edited helper in another file nor the bounds-check switch.
    digest = hashlib.sha256(f"{__version__} {vars(numba.config)['BOUNDSCHECK']}".encode())
    paths = [pathlib.Path(file)]
    for path in paths:  # it grows by the kernel files that each one imports
        source = path.read_bytes() if path.is_file() else b""
        digest.update(source)
        for names in _KERNEL_IMPORT.findall(source.decode(errors="replace")):
            for name in re.findall(r"\w+", "".join(names)):
                imported = pathlib.Path(__file__).with_name(f"{name}.py")
                if imported not in paths:
                    paths.append(imported)
    return digest.hexdigest()[:10]


@functools.lru_cache(maxsize=None)
def _warn_uncached(cause: str) -> None:
    warnings.warn(
        f"batchload cannot use Numba's disk cache ({cause}), so every start compiles its kernels "
        "again. Point NUMBA_CACHE_DIR to an empty folder that you can write to.",
        stacklevel=2,
    )

"""NDArray memory, seen from NumPy and from kernels.

MXNet owns every buffer. We ask for an empty array, take its address and fill it before any
operator has seen it. The other direction (`from_numpy`, DLPack) hands MXNet a Python deleter,
which runs on the engine's thread and can deadlock a fork, so no batch is made that way.

Invariants: a view holds its NDArray, so the memory outlives it; nothing here writes to an array
that it did not just allocate; and no buffer is ever used for a second batch.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import math
import sys
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from batchload.bridge import heap, patches

MAX_ELEMENTS = 2**31 - 2

# In the order of MXNet's type codes.
_DTYPES = [np.dtype(name) for name in "float32 float64 float16 uint8 int32 int8 int64 bool".split()]
_TYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_CPU, _GPU = 1, 2
_SMALL_BYTES = 1 << 14
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14

# `ctypes.memmove`, but holding on to the GIL.
_copy_bytes = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t)(
    ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
)


class ArrayLibrary(enum.Enum):
    """The family of arrays that a value belongs to."""

    NUMPY = "numpy.ndarray"
    LEGACY = "mxnet.nd.NDArray"
    MX_NP = "mxnet.np.ndarray"

    __hash__ = object.__hash__  # Enum's own is Python code, and this is hashed for every batch


class _Api:
    """MXNet's classes and C functions, looked up once."""

    def __init__(self) -> None:
        import mxnet

        self.mx = mxnet
        self.classes = {ArrayLibrary.LEGACY: mxnet.nd.NDArray, ArrayLibrary.MX_NP: mxnet.np.ndarray}
        self.libraries = {cls: library for library, cls in self.classes.items()}
        self.check = mxnet.base.check_call
        self.is_np_array = mxnet.util.is_np_array
        self.lib = mxnet.base._LIB
        # For calls that cannot block: handing the GIL over costs more than they do.
        self.quick = ctypes.PyDLL(self.lib._name, handle=self.lib._handle)
        self.has_large_arrays = mxnet.runtime.Features().is_enabled("INT64_TENSOR_SIZE")
        patches.raise_allocator_threshold()


_api = functools.lru_cache(maxsize=None)(_Api)


def library_of(value: object) -> ArrayLibrary | None:
    """The family of a dense array, or None for anything else. Never loads MXNet."""
    if isinstance(value, np.ndarray):
        return ArrayLibrary.NUMPY
    return _api().libraries.get(type(value)) if "mxnet" in sys.modules else None


def library_for(cls: type) -> ArrayLibrary:
    return _api().libraries[cls]


def class_for(library: ArrayLibrary) -> type:
    return _api().classes[library]


def is_mxnet(value: object) -> bool:
    """Whether `value` is an MXNet array of any class, sparse ones included."""
    return "mxnet" in sys.modules and isinstance(value, _api().classes[ArrayLibrary.LEGACY])


def current_library() -> ArrayLibrary:
    """The arrays that Gluon's loader would return in this thread."""
    return ArrayLibrary.MX_NP if _api().is_np_array() else ArrayLibrary.LEGACY


def supports(dtype: np.dtype) -> bool:
    return dtype in _TYPE_CODES


def dtype_advice(dtype: np.dtype) -> str:
    """The end of an error message about a dtype that MXNet lacks."""
    fix = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
    return (
        f"has dtype {dtype}, which MXNet lacks; convert it to "
        f"{fix.get(dtype.name, 'one of ' + ', '.join(map(str, _DTYPES)))}"
        ", or pass dtype= to batchify.Stack or Pad"
    )


def require_room(shape: tuple[int, ...]) -> None:
    size = math.prod(shape)
    if size > MAX_ELEMENTS and not _api().has_large_arrays:
        raise ValueError(
            f"a batch of shape {shape} has {size:,} elements, but an MXNet array holds fewer "
            "than 2**31; use a smaller batch_size"
        )


class _Allocation:
    """The arguments for making arrays of one shape and dtype. Every batch needs them again."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, library: ArrayLibrary) -> None:
        require_room(shape)
        self.api = _api()
        self.cls = self.api.classes[library]
        self.arguments = (
            (ctypes.c_uint * len(shape))(*shape),
            len(shape),
            _CPU,
            0,
            0,
            _TYPE_CODES[dtype],
        )
        self.size = math.prod(shape) * dtype.itemsize


_allocation = functools.lru_cache(maxsize=64)(_Allocation)


def allocate(shape: tuple[int, ...], dtype: np.dtype, library: ArrayLibrary) -> tuple[Any, int]:
    """A new, unfilled array in host memory, and the address of that memory."""
    if library is ArrayLibrary.NUMPY:
        values = np.empty(shape, dtype)
        return values, values.ctypes.data
    allocation = _allocation(shape, dtype, library)
    api = allocation.api
    if api.has_large_arrays:
        array = as_library(api.mx.nd.empty(shape, api.mx.cpu(0), dtype), library)
    else:
        handle = ctypes.c_void_p()
        if status := api.quick.MXNDArrayCreateEx(*allocation.arguments, ctypes.byref(handle)):
            api.check(status)
        array = allocation.cls(handle)
    address = _address(api.quick, array)
    if allocation.size >= heap.SMALLEST_BYTES:
        heap.note_block(address, allocation.size)
    if allocation.size >= 2 * _HUGE_PAGE:
        _prefer_huge_pages(address, allocation.size)
    return array, address


def empty(shape: tuple[int, ...], dtype: np.dtype, library: ArrayLibrary) -> tuple[Any, np.ndarray]:
    """A new, unfilled array in host memory, and a view to fill it through."""
    array, address = allocate(shape, dtype, library)
    return array, _Memory(array, address, shape, dtype).view()


def copy_in(values: np.ndarray, library: ArrayLibrary) -> Any:
    """A copy of NumPy data as an MXNet array, made without waiting for the engine."""
    if values.nbytes <= _SMALL_BYTES and values.dtype.isnative:  # making a view would cost more
        array, address = allocate(values.shape, values.dtype, library)
        _copy_bytes(address, values.tobytes(), values.nbytes)
        return array
    array, target = empty(values.shape, values.dtype.newbyteorder("="), library)
    target[...] = values
    return array


def copy_as(values: np.ndarray, library: ArrayLibrary) -> Any:
    return (
        np.array(values, order="C") if library is ArrayLibrary.NUMPY else copy_in(values, library)
    )


def wait(array: Any) -> None:
    """Wait for the operators that write `array`, and raise their errors."""
    api = _api()
    if status := api.lib.MXNDArrayWaitToRead(array.handle):
        api.check(status)


def wait_to_write(array: Any) -> None:
    """Wait for the operators that write `array`, and for those that read it."""
    api = _api()
    api.check(api.lib.MXNDArrayWaitToWrite(array.handle))


def wait_for_all() -> None:
    _api().mx.nd.waitall()


def borrow(values: np.ndarray, library: ArrayLibrary) -> Any:
    """An MXNet array on NumPy's memory. Only for a worker's own mapping, which is never freed."""
    if values.dtype in (np.int8, np.bool_):  # which MXNet refuses to borrow
        return copy_in(values, library)
    mx = _api().mx
    patches.allow_borrowed_bytes(mx)
    return as_library(mx.nd.from_numpy(values.view()), library)


def ready_address(array: Any) -> int:
    """The address of a host array's finished values."""
    wait(array)
    return _address(_api().lib, array)


def view(array: Any) -> np.ndarray:
    """The finished values of any array, for reading; not copied if they are in host memory."""
    if isinstance(array, np.ndarray):
        return array
    if library_of(array) is None or not on_host(array):
        return array.asnumpy()
    return _Memory(array, ready_address(array), array.shape, np.dtype(array.dtype)).view()


def view_at(owner: Any, address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Memory that `owner` keeps alive."""
    return _Memory(owner, address, shape, dtype).view()


def owner_of(values: np.ndarray) -> Any:
    """The NDArray behind `values`, if they are the result of `view`, and otherwise None."""
    owner = values.base._owner if type(values.base) is _Memory else None
    return owner if library_of(owner) is ArrayLibrary.LEGACY else None


def floats(array: Any, count: int) -> tuple[float, ...]:
    """The first values of a small float32 array, for less than a view costs."""
    return tuple((ctypes.c_float * count).from_address(ready_address(array)))


def on_host(array: Any) -> bool:
    """False for a GPU, and for `cpu(1)` and up, which programs use as devices."""
    device_type, device_id = _device(array)
    return device_type != _GPU and (device_type != _CPU or not device_id)


def _device(array: Any) -> tuple[int, int]:
    api, device_type, device_id = _api(), ctypes.c_int(), ctypes.c_int()
    pointers = ctypes.byref(device_type), ctypes.byref(device_id)
    api.check(api.quick.MXNDArrayGetContext(array.handle, *pointers))
    return device_type.value, device_id.value


def rows(array: Any, indices: Sequence[int] | None = None) -> list[Any]:
    """`list(array)`, or some of it, without the cost of MXNet's general indexing."""
    api, cls = _api(), type(array)
    indices = range(len(array)) if indices is None else indices
    if api.has_large_arrays or cls not in api.libraries:
        return [array[row] for row in indices]
    result = []
    for row in indices:
        handle = ctypes.c_void_p()
        api.check(api.quick.MXNDArrayAt(array.handle, row, ctypes.byref(handle)))
        result.append(cls(handle))
    return result


def shared_rows(values: np.ndarray, indices: Sequence[int], library: ArrayLibrary) -> list[Any]:
    """Rows as MXNet arrays, for reading only: not copied if `values` is the `view` of one."""
    owner: Any = getattr(values.base, "_owner", None)
    if library_of(owner) is library and (owner.shape, owner.dtype) == (values.shape, values.dtype):
        return rows(owner, indices)
    return [copy_in(values[row], library) for row in indices]


def as_library(array: Any, library: ArrayLibrary) -> Any:
    """The same memory as an array of the given MXNet family."""
    if _api().libraries.get(type(array), library) is library:
        return array
    return array.as_np_ndarray() if library is ArrayLibrary.MX_NP else array.as_nd_ndarray()


def needs_operator(array: Any) -> bool:
    """Whether only MXNet may copy it: it is sparse, on a device, or gradients are recorded."""
    return library_of(array) is None or not on_host(array) or _api().mx.autograd.is_recording()


def stack_by_operator(arrays: Sequence[Any], library: ArrayLibrary) -> Any:
    """The arrays must have one shape: the operator checks only their dtypes and contexts."""
    mx = _api().mx
    stacked = mx.nd.stack(*[as_library(array, ArrayLibrary.LEGACY) for array in arrays])
    is_shared_or_pinned = _device(stacked)[0] not in (_CPU, _GPU)
    return as_library(stacked.copyto(mx.cpu(0)) if is_shared_or_pinned else stacked, library)


def failures(arrays: Iterable[Any]) -> Iterator[tuple[int, Exception]]:
    """Wait for each array in turn, and yield the errors of their operators."""
    api = _api()
    wait_to_read = api.lib.MXNDArrayWaitToRead
    for at, array in enumerate(arrays):
        if status := wait_to_read(array.handle):
            try:
                api.check(status)
            except Exception as error:
                yield at, error


def context_of(array: Any) -> Any:
    return as_library(array, ArrayLibrary.LEGACY).context


def moved(array: Any, context: Any) -> Any:
    return array if context_of(array) == context else array.copyto(context)


def _address(lib: Any, array: Any) -> int:
    pointer = ctypes.c_void_p()
    if status := lib.MXNDArrayGetData(array.handle, ctypes.byref(pointer)):
        _api().check(status)
    return pointer.value or 0


class _Memory:
    """The base of a view: NumPy keeps it alive, and it keeps the NDArray alive."""

    __slots__ = ("__array_interface__", "_owner")

    def __init__(self, owner: Any, address: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._owner = owner
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (address, False),
        }

    def view(self) -> np.ndarray:
        interface = self.__array_interface__
        if not interface["data"][0]:  # an array without elements has no memory
            return np.empty(interface["shape"], interface["typestr"])
        return np.asarray(self)


@functools.lru_cache(maxsize=None)
def _madvise() -> Any:
    function = ctypes.PyDLL(None).madvise
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return function


def _prefer_huge_pages(address: int, size: int) -> None:
    # Faulting a large array in 4 kB at a time takes longer than filling it.
    if sys.platform == "linux":
        start = address + -address % _HUGE_PAGE
        _madvise()(start, (address + size - start) // _HUGE_PAGE * _HUGE_PAGE, _MADV_HUGEPAGE)

"""Tell, without running it, which libraries per-sample code calls.

The answer only chooses where the code runs and what `explain()` advises, so it may be a guess.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import types
from typing import Any, Iterable, Iterator

import numpy as np

from batchload.bridge import arrays
from batchload.common.naming import is_library_file
from batchload.common.nesting import with_nested

_IMAGE_MODULES = ("mxnet.image", "mxnet.ndarray.gen_image", "mxnet.gluon.data.vision.transforms")
# Whatever else is installed may work on pixels, wait for a network, or ask which process it is in.
_LIGHT_PACKAGES = frozenset(
    "mxnet batchload builtins abc argparse bisect _bisect collections contextlib copy enum "
    "functools genericpath io _io itertools json logging math ntpath operator _operator pathlib "
    "posixpath random _random re string types typing warnings".split()
)
_LIGHT_NUMPY = frozenset(
    "array asarray ndarray dtype frombuffer fromfile ceil floor sqrt log exp bool_ uint8 int8 "
    "int32 int64 float16 float32 float64".split()
)
# What Python and Gluon call, though the user's code does not name it.
_CALLED_UNNAMED = (
    "__call__ __getitem__ forward hybrid_forward _children _data _dataset _fn _func _transform "
    "_parts"
).split()
_MOST_ITEMS, _MOST_OBJECTS = 32, 5000


def leaves_images_to_mxnet(functions: Iterable[Any], gets_mxnet: bool) -> bool:
    """`gets_mxnet` says that the functions are handed NDArrays."""
    reach = _Reach(functions)
    return reach.is_light and (gets_mxnet or reach.has_image_calls)


def library_calls(function: Any) -> tuple[set[str], bool]:
    """Such as "cv2.imread", and whether all work on images seems to be MXNet's."""
    reach = _Reach([function])
    return reach.calls, reach.is_light


class _Reach:
    """What code can get at: of modules, classes and objects, the attributes that it names."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self.names = set(_CALLED_UNNAMED)
        self.calls: set[str] = set()
        self.has_image_calls, self.is_light = False, True
        self._seen: dict[int, Any] = {}
        self._namespaces: list[Any] = []
        try:
            self._follow(functions)
        except Exception:  # also whatever an odd object raises when it is looked at
            self.is_light = False
        self.is_light &= "asnumpy" not in self.names

    def _follow(self, values: Iterable[Any]) -> None:
        pending = list(values)
        while pending:
            while pending:
                value = pending.pop()
                if id(value) not in self._seen:
                    self._seen[id(value)] = value
                    pending += self._parts(value)
                if len(self._seen) > _MOST_OBJECTS:
                    raise OverflowError
            named = (each[name] for each in self._namespaces for name in self.names & each.keys())
            pending = [value for value in named if id(value) not in self._seen]

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, types.ModuleType):
            self._namespaces.append(vars(value))
            return ()
        if isinstance(value, (np.ndarray, np.generic, np.dtype)) or arrays.is_mxnet(value):
            return ()
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, (staticmethod, classmethod)):
            return (value.__func__,)
        if isinstance(value, property):
            return (value.fget,)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, types.FunctionType):
            return self._used_by(value) if self._is_users(value) else ()
        if isinstance(value, (types.BuiltinFunctionType, np.ufunc)):
            self._is_users(value)
            return ()
        if isinstance(value, type):
            if not self._is_users(value):
                return ()
            self._namespaces.append(vars(value))
            return value.__bases__
        self._namespaces.append(getattr(value, "__dict__", {}))
        items = value.values() if isinstance(value, dict) else value
        is_container = isinstance(value, (dict, list, tuple))
        return type(value), *(itertools.islice(items, _MOST_ITEMS) if is_container else ())

    def _used_by(self, function: types.FunctionType) -> Iterator[Any]:
        for code in with_nested(function.__code__):
            value = None  # what a dotted name such as `mx.image.imread` has led to so far
            for instruction in dis.get_instructions(code):
                name, kind = instruction.argval, instruction.opname
                if isinstance(value, types.ModuleType) and kind in ("LOAD_ATTR", "LOAD_METHOD"):
                    value = getattr(value, name)
                    continue
                yield value
                value = function.__globals__.get(name) if kind == "LOAD_GLOBAL" else None
                if isinstance(value, type):  # the code makes its objects
                    self.names.add("__init__")
                elif kind == "IMPORT_NAME":
                    yield from (sys.modules[name], sys.modules[name.partition(".")[0]])
                elif instruction.opcode in dis.hasname and kind != "LOAD_GLOBAL":
                    self.names.add(name)
        yield from (cell.cell_contents for cell in function.__closure__ or ())
        yield from (function.__defaults__, function.__kwdefaults__)

    def _is_users(self, value: Any) -> bool:
        """For a function or a class. GluonCV's code is followed like the user's."""
        owner = value if getattr(value, "__module__", None) else getattr(value, "__self__", value)
        module = str(getattr(owner, "__module__", None) or type(owner).__module__)
        if isinstance(value, types.FunctionType):  # MXNet's operators give no true `__module__`
            module = str(value.__globals__.get("__name__", module))
        if owner is None and getattr(sys.modules.get("cv2"), value.__name__, None) is value:
            module = "cv2"  # whose functions name no module
        package = module.partition(".")[0]
        is_users = module == "__main__" or not _is_installed(module)
        if not is_users:
            self.calls.add(f"{package}.{value.__name__}")
        self.has_image_calls |= module.startswith(_IMAGE_MODULES)
        if package in _LIGHT_PACKAGES or module.startswith("numpy.random"):
            return False
        if package == "numpy" and value.__name__ in _LIGHT_NUMPY:
            return False
        self.is_light &= is_users
        return is_users or package == "gluoncv"


def _is_installed(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return not path.endswith(".py") or is_library_file(path)

"""The functions that traced code may call, by identity."""

from __future__ import annotations

import functools
import math
import operator
import types
from typing import Any, Callable

import mxnet as mx
import numpy as np

from batchload import transforms as T
from batchload.capture.calls import LAYOUT_NAMES, POINTWISE_NAMES, Effect
from batchload.stock import gluon_data, stock_code
from batchload.transforms.base import BuiltIn

_LIBRARIES = "mxnet numpy math random logging PIL cv2 scipy skimage batchload".split()
_BINARY = "add subtract multiply power maximum minimum broadcast_add broadcast_sub broadcast_mul"
_CASTS = "array asarray ascontiguousarray cast Cast".split()
_NUMBER_TYPES = "float16 float32 float64 uint8 int8 uint16 int16 uint32 int32 uint64 int64".split()
_MATHS = "sqrt floor ceil trunc log log2 log10 exp pow sin cos tan radians fabs".split()


def effect_of(function: Any) -> Effect | None:
    return _effects().get(id(function))


def image_operation(function: Any) -> Callable[..., BuiltIn] | None:
    """For an MXNet image function: builds its transform from the arguments after the image."""
    build = _image_operations().get(id(function))
    return build if build and stock_code.calls_only_stock(function) else None


def is_traceable(function: Any) -> bool:
    """Whether calling it runs Python that is the user's own, or as plain as that."""
    return (
        function is mx.image.color_normalize
        or gluon_data.is_transform_first(function)
        or users_function(function) is not None
    )


def users_function(function: Any) -> types.FunctionType | None:
    """The function that a call runs first, unless it is a library's or not Python."""
    if isinstance(function, types.MethodType):
        function = function.__func__
    elif not isinstance(function, (types.FunctionType, type)):
        function = type(function).__call__
    if not isinstance(function, types.FunctionType):
        return None
    return None if is_library(str(function.__globals__.get("__name__"))) else function


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=None)
def _effects() -> dict[int, Effect]:
    families = np, mx.nd, mx.np
    groups = [
        (Effect.LAYOUT, families, [*LAYOUT_NAMES, "Reshape", "SwapAxis"]),
        (Effect.POINTWISE, families, POINTWISE_NAMES + _BINARY.split()),
        (Effect.DIVISION, families, ["divide", "true_divide", "broadcast_div"]),
        (Effect.CAST, families, _CASTS),
        (Effect.CAST, (np,), _NUMBER_TYPES),
        (Effect.NONE, families, ["zeros", "ones", "full", "arange", "eye", "dtype"]),
        (Effect.NONE, (math,), _MATHS),
        (Effect.NONE, (mx,), ["cpu"]),
    ]
    effects = {id(int): Effect.CAST, id(float): Effect.CAST}
    for effect, modules, names in groups:
        for module in modules:
            effects.update(
                (id(vars(module)[name]), effect)
                for name in names
                if name in vars(module) and not stock_code.is_foreign(vars(module)[name])
            )
    return effects


@functools.lru_cache(maxsize=None)
def _image_operations() -> dict[int, Callable[..., BuiltIn]]:
    operations: dict[Any, Callable[..., BuiltIn]] = {
        mx.image.imresize: lambda w, h, interp=1: T.Resize((w, h), interpolation=_fixed(interp)),
        mx.image.resize_short: lambda size, interp=2: T.Resize(operator.index(size), True, interp),
        mx.image.center_crop: lambda size, interp=2: T.CenterCrop(tuple(size), interp),
        mx.image.fixed_crop: lambda x0, y0, w, h, size=None, interp=2: T.CropResize(
            x0, y0, w, h, size, interp
        ),
    }
    for module in (mx.nd.image, mx.npx.image):
        operations[module.to_tensor] = lambda: T.ToTensor()
        operations[module.normalize] = lambda mean=0.0, std=1.0: T.Normalize(mean, std)
        operations[module.resize] = lambda size, keep_ratio=False, interp=1: T.Resize(
            size, keep_ratio, _fixed(interp)
        )
    return {
        id(function): build
        for function, build in operations.items()
        if not stock_code.is_foreign(function)
    }


def _fixed(interpolation: int) -> int:
    if interpolation not in range(5):
        raise ValueError("MXNet's operator has no such interpolation")
    return interpolation

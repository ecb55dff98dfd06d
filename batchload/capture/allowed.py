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
from batchload.bridge import patches
from batchload.capture.rules.calls import Effect, Rule
from batchload.capture.rules.table import RULES
from batchload.steps.guards import Guards
from batchload.stock import gluon_data, stock_code
from batchload.transforms.base import BuiltIn

_NOT_TRACED = "mxnet numpy math random logging PIL cv2 scipy skimage batchload".split()
_MATHS = "sqrt floor ceil trunc log log2 log10 exp pow sin cos tan radians fabs".split()


def rule_of(function: Any, guards: Guards) -> Rule | None:
    rule = _rules().get(id(function))
    is_image = rule is not None and rule.effect is Effect.IMAGE
    return None if is_image and not _stays_stock(function, guards) else rule


def image_function(function: Any, guards: Guards) -> Callable[..., BuiltIn] | None:
    """For an MXNet image function: builds its transform from the arguments after the image."""
    build = _image_functions().get(id(function))
    return build if build and _stays_stock(function, guards) else None


def _stays_stock(function: Any, guards: Guards) -> bool:
    for module, callee in stock_code.callees(function):
        guards.attribute(module, callee)
    return stock_code.calls_only_stock(function)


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
    return module.partition(".")[0] in _NOT_TRACED


@functools.lru_cache(maxsize=None)
def _rules() -> dict[int, Rule]:
    found = [(mx.image.imresize, "_cvimresize"), (mx.image.copyMakeBorder, "_cvcopyMakeBorder")]
    for module in (np, mx.nd, mx.np):
        found += [(patches.original(module, name), name) for name in RULES]
    for module in (mx.nd.image, mx.npx.image):
        found += [(function, f"_image_{name}") for name, function in vars(module).items()]
    rules = {
        id(function): RULES[name]
        for function, name in found
        if callable(function) and name in RULES and not stock_code.is_foreign(function)
        if RULES[name].effect is not Effect.RANDOM
    }
    rules.update({id(cast): Rule(Effect.CAST) for cast in (int, float)})
    rules.update({id(each): Rule(Effect.NONE) for each in (mx.cpu, *map(vars(math).get, _MATHS))})
    return rules


@functools.lru_cache(maxsize=None)
def _image_functions() -> dict[int, Callable[..., BuiltIn]]:
    """Their Python branches on the image's size, which a trace may not know."""
    functions: dict[Any, Callable[..., BuiltIn]] = {
        mx.image.resize_short: lambda size, interp=2: T.Resize(operator.index(size), True, interp),
        mx.image.center_crop: lambda size, interp=2: T.CenterCrop(tuple(size), interp),
        mx.image.fixed_crop: lambda x0, y0, w, h, size=None, interp=2: T.CropResize(
            x0, y0, w, h, size, interp
        ),
    }
    return {id(each): build for each, build in functions.items() if not stock_code.is_foreign(each)}

"""Look up Pillow's calls, compare their rules with the installed Pillow, and compute images."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from PIL import Image

from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.deferred.evaluate import evaluate
from batchload.capture.rules import pillow
from batchload.capture.rules.calls import Change
from batchload.capture.rules.table import RULES
from batchload.common.scratch import Scratch
from batchload.common.shapes import Pixels
from batchload.formats.batch_decoding import NO_INDEX, decode_jpeg, decode_one
from batchload.formats.decoding import Encoded
from batchload.formats.seeking import SeekIndex
from batchload.fusion.chain import UINT8, Chain
from batchload.fusion.rules import add_to
from batchload.graph.expr import Expr
from batchload.graph.operations import Crop
from batchload.graph.types import ArrayType

_ZERO = np.zeros(1, np.int64)

_scratch = Scratch()


def change_for(name: str, given: ArrayType, mode: str, args: Any, kwargs: Any) -> Change | None:
    rule: Any = RULES[name].by_hand
    try:
        return rule(given, mode, *args, **kwargs) if mode in pillow.CHANNELS else None
    except Exception:  # Pillow has the right error, or the right result
        return None


def blank_result(name: str, function: Any, image: Any, core: Any) -> Any:
    """An image of one pixel, with the palette and the info that the call's result has."""
    pixel = image._new(core)
    return function(pixel) if name == "ImageOps.expand" else pixel


def computed(expr: Expr, index: SeekIndex | None) -> np.ndarray:
    """Only what the last crop shows is decoded and resampled."""
    source, index = expr.source, NO_INDEX if index is None else index
    if not expr.operations and type(source) is Encoded:
        return decode_one(source)
    if type(source) is np.ndarray and set(map(type, expr.operations)) == {Crop}:
        return evaluate(expr).copy()
    program = add_to(Chain(source.shape, UINT8), expr.operations).finish()
    assert program.shape == expr.type.shape  # kernels trust their arguments
    if type(source) is not np.ndarray:
        (memory,) = _scratch.arrays(math.prod(source.shape))
        pixels = decode_jpeg(source, program.region_read, index, memory)
        source = source.decode() if pixels is None else pixels
    source, values = np.ascontiguousarray(source), np.empty(expr.type.shape, UINT8)
    given = Pixels(source.ctypes.data, 0, _ZERO, source.shape, UINT8, source)
    program.run(given, values.ctypes.data)
    return values


@functools.lru_cache(maxsize=64)
def agrees(name: str, function: Any) -> bool:
    """Whether the function is Pillow's own, and gives what its rule gives on a small image."""
    if not getattr(function, "__globals__", {}).get("__name__", "").startswith("PIL."):
        return False
    random = np.random.RandomState(0)
    try:
        for mode, channels in pillow.CHANNELS.items():
            source = random.randint(0, 256, (29, 37, channels), np.uint8)
            image = Image.frombytes(mode, (37, 29), source.tobytes())
            image.info["note"] = "kept or dropped"
            if mode == "P":
                image.putpalette(random.bytes(768))
            for args in pillow.PROBES[RULES[name].by_hand]:
                if not _gives_the_same(name, function, image, source, args):
                    return False
    except Exception:  # a later Pillow may fail in any way
        return False
    return True


def _gives_the_same(name: str, function: Any, image: Any, source: np.ndarray, args: Any) -> bool:
    given = ArrayType(ArrayLibrary.NUMPY, source.shape, source.dtype)
    if (change := change_for(name, given, image.mode, args, {})) is None:
        return True
    theirs = function(image, *args)
    blank = blank_result(name, function, image, image.im.crop((0, 0, 1, 1)))
    values = computed(Expr(source, change.operations, change.type), None)
    is_alike = blank.info == theirs.info and blank.getpalette() == theirs.getpalette()
    return is_alike and np.array_equal(values, np.atleast_3d(theirs))

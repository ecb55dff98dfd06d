"""The batched equals of Gluon's and GluonCV's transforms, with the stock arithmetic."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from batchload import transforms as T
from batchload.bridge import arrays, gluon_blocks
from batchload.kernels import colour
from batchload.kernels.chain import FLOAT32, Chain
from batchload.sampling.draws import Draws
from batchload.transforms.arguments import height_width
from batchload.transforms.base import Fusable
from batchload.transforms.compose import flatten

Function = Callable[..., Any]

_BLUE_ONLY = (
    "keeps MXNet's saturation, which takes its grey from blue alone; batchload's own does not"
)


class RandomSaturation(T.RandomSaturation):
    _kernel = colour.stock_saturation

    def _remark(self) -> str:
        return _BLUE_ONLY


class RandomColorJitter(T.RandomColorJitter):
    _kernels = (colour.brightness, colour.contrast, colour.stock_saturation, colour.hue)

    def _remark(self) -> str:
        return _BLUE_ONLY if self._saturation else ""


class RandomCrop(T.RandomCrop):
    """GluonCV's, whose padding also turns the image into float32."""

    def _join(self, chain: Chain, rng: Draws) -> None:
        if self._pad is None or chain.is_mask:
            return super()._join(chain, rng)
        self._require_hwc(chain)
        top, bottom, left, right = (self._pad,) * 4 if isinstance(self._pad, int) else self._pad
        height, width = height_width(self._size)
        fits = (chain.shape[0] + top + bottom >= height) & (chain.shape[1] + left + right >= width)
        if not np.all(fits):
            chain.cast(FLOAT32)  # first, since enlarging bytes would round
        super()._join(chain, rng)
        return chain.cast(FLOAT32)

    def _remark(self) -> str:
        return "GluonCV's; padding makes it float32" if self._pad is not None else "GluonCV's"


def _by_spread(cls: Callable[[float], Fusable]) -> Callable[[float, float], Fusable | None]:
    def build(low: float, high: float) -> Fusable | None:
        spread = round(high - 1, 12)
        return cls(spread) if abs(low - max(0, 1 - spread)) < 1e-9 else None

    return build


def _random_apply(inner: Any, p: float) -> Fusable:
    return T.RandomApply([equivalent(member) or member for member in members(inner)], p)


_BUILDERS: dict[str, Callable[..., Fusable | None]] = {
    "RandomBrightness": _by_spread(T.RandomBrightness),
    "RandomContrast": _by_spread(T.RandomContrast),
    "RandomSaturation": _by_spread(RandomSaturation),
    "RandomHue": _by_spread(T.RandomHue),
    "RandomColorJitter": RandomColorJitter,
    "CropResize": lambda x, y, width, height, size, code: T.CropResize(
        x, y, width, height, size or None, code
    ),
    "RandomCrop": lambda size, code, pad: RandomCrop(size, pad or None, interpolation=code),
    "RandomApply": _random_apply,
}


def equivalent(function: Function) -> Fusable | None:
    """The transform that does for a batch what a stock Block does for each of its samples."""
    if type(function) is T.RandomApply:  # ours, but it may hold stock ones
        return _random_apply(function.transforms, function.p)
    found = gluon_blocks.settings(function)
    if found is None:
        return None
    name, settings = found
    try:
        return (_BUILDERS.get(name) or getattr(T, name))(*settings)
    except (TypeError, ValueError):  # settings that only the stock class knows what to do with
        return None


def has_stock_code(function: Function) -> bool:
    """Whether calling it runs any Block, and not only batchload's own transforms."""
    if isinstance(function, T.RandomApply):
        return any(map(has_stock_code, members(function.transforms)))
    return gluon_blocks.is_block(function)


def guard(function: Function) -> Callable[[], bool]:
    """Tells whether a transform still has the members and settings that it has now."""
    seen = fingerprint(function)
    return lambda: fingerprint(function) == seen


def fingerprint(function: Any) -> Any:
    """Compares equal for as long as the transform does the same."""
    if isinstance(function, (T.Compose, T.RandomApply)):
        inner = function if isinstance(function, T.Compose) else (function.transforms, function.p)
        return [fingerprint(part) for part in inner]
    if isinstance(function, (list, tuple)):
        return [fingerprint(part) for part in function]
    if gluon_blocks.is_block(function):
        state = gluon_blocks.settings(function) or gluon_blocks.children(function)
        return id(function), fingerprint(state)
    if arrays.kind_of(function):
        return arrays.view(function).tolist()
    return function if isinstance(function, (int, float, str)) else id(function)


def members(function: Function) -> list[Function]:
    """The steps of a `Compose`, ours or Gluon's, however nested; anything else by itself."""
    return [part for member in flatten(function) for part in _stock_members(member)]


def _stock_members(function: Function) -> list[Function]:
    children = gluon_blocks.children(function)
    parts = [part for child in children or () for part in members(child)]
    # A Sequential with no transform in it is a network, and is best left whole and hybridized.
    has_transform = any(
        isinstance(part, T.Transform) or gluon_blocks.settings(part) for part in parts
    )
    return parts if has_transform or children == [] else [function]

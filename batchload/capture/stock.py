"""The batched equals of Gluon's and GluonCV's transforms, with the stock arithmetic."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from batchload import transforms as T
from batchload.common.arguments import height_width
from batchload.graph.builder import Builder
from batchload.graph.operations import Cast
from batchload.kernels import colour
from batchload.steps.assembly import runs_as_defined
from batchload.steps.base import ExplainRow
from batchload.stock import gluon_blocks
from batchload.transforms.base import BuiltIn
from batchload.transforms.compose import Branching, flatten
from batchload.transforms.views import Nesting

Function = Callable[..., Any]

_TO_FLOAT = Cast(np.dtype(np.float32))
_BLUE_ONLY = (
    "keeps MXNet's saturation, which takes its grey from blue alone; batchload's own does not"
)


class RandomSaturation(T.RandomSaturation):
    _kernel = colour.stock_saturation

    def _explain_row(self) -> ExplainRow:
        return super()._explain_row().noting(_BLUE_ONLY)


class RandomColorJitter(T.RandomColorJitter):
    _kernels = (colour.brightness, colour.contrast, colour.stock_saturation, colour.hue)

    def _explain_row(self) -> ExplainRow:
        return super()._explain_row().noting(_BLUE_ONLY if self._saturation else "")


class RandomCrop(T.RandomCrop):
    """GluonCV's, whose padding also turns the image into float32."""

    def _emit_operations(self, image: Builder) -> None:
        if self._pad is None:
            return super()._emit_operations(image)
        image.require_hwc()
        top, bottom, left, right = np.broadcast_to(self._pad, 4).tolist()
        height, width = height_width(self._size)
        fits = (image.shape[0] + top + bottom >= height) & (image.shape[1] + left + right >= width)
        if fits is not True:
            image.add(_TO_FLOAT)  # first, since enlarging bytes would round
        super()._emit_operations(image)
        return image.add(_TO_FLOAT)

    def _explain_row(self) -> ExplainRow:
        note = "GluonCV's; padding makes it float32" if self._pad is not None else "GluonCV's"
        return super()._explain_row().noting(note)


def _by_spread(cls: Callable[[float], BuiltIn]) -> Callable[[float, float], BuiltIn | None]:
    def build(low: float, high: float) -> BuiltIn | None:
        spread = round(high - 1, 12)
        return cls(spread) if abs(low - max(0, 1 - spread)) < 1e-9 else None

    return build


def _random_crop(size: Any, code: int, pad: Any) -> BuiltIn | None:
    """`pad` is in the form of `np.pad`."""
    if not pad:
        return RandomCrop(size, interpolation=code)
    rows, columns, channels = np.broadcast_to(pad, (3, 2)).tolist()
    return None if any(channels) else RandomCrop(size, (*rows, *columns), interpolation=code)


def _random_apply(inner: Any, p: float) -> BuiltIn:
    return T.RandomApply(_equivalents(inner), p)


def _equivalents(function: Function) -> list[Function]:
    return list(map(batched, members(function)))


_BUILDERS: dict[str, Callable[..., BuiltIn | None]] = {
    "RandomBrightness": _by_spread(T.RandomBrightness),
    "RandomContrast": _by_spread(T.RandomContrast),
    "RandomSaturation": _by_spread(RandomSaturation),
    "RandomHue": _by_spread(T.RandomHue),
    "RandomColorJitter": RandomColorJitter,
    "CropResize": lambda x, y, width, height, size, code: T.CropResize(
        x, y, width, height, size or None, code
    ),
    "RandomCrop": _random_crop,
    "RandomApply": _random_apply,
}


def equivalent(function: Function) -> BuiltIn | None:
    """The transform that does for a batch what a stock Block does for each of its samples."""
    if type(function) in (T.RandomApply, T.RandomChoice):  # ours, but they may hold stock ones
        return function._converted(_equivalents)  # type: ignore[attr-defined]
    if isinstance(function, Nesting) and runs_as_defined(function):
        return function._converted(_equivalents)
    found = gluon_blocks.settings(function)
    if found is None:
        return None
    name, settings = found
    try:
        return (_BUILDERS.get(name) or getattr(T, name))(*settings)
    except (TypeError, ValueError):  # settings that only the stock class knows what to do with
        return None


def batched(function: Function) -> Any:
    """Its equivalent if it has one, or else itself."""
    return equivalent(function) or function


def has_stock_code(function: Function) -> bool:
    """Whether calling it runs any Block, and not only batchload's own transforms."""
    if isinstance(function, Branching):
        return any(has_stock_code(part) for each in function._held() for part in members(each))
    return gluon_blocks.is_block(function)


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

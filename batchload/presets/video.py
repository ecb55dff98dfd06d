"""GluonCV's group transforms for video. A recipe says which part of its frames each clip shows."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import numpy as np

from batchload.sampling.draws import Draws
from batchload.stock import gluon_blocks
from batchload.stock.gluoncv_code import is_released, released_class
from batchload.stock.stock_code import runs_as

_MODULE = "data.transforms.video"
_TRIES = 10
# Where a fixed crop may start, in quarters of the room down and across: five, and eight more.
_PLACES = np.array(
    [
        *[(0, 0), (0, 4), (4, 0), (4, 4), (2, 2)],
        *[(0, 2), (4, 2), (2, 0), (2, 4), (1, 1), (1, 3), (3, 1), (3, 3)],
    ]
)


class Windows(NamedTuple):
    """The scale, crop and flip of each clip. The arrays have a row of (y, x) for each clip."""

    scaled: np.ndarray | None  # the size to which the frames are resized before the crop, if any
    starts: np.ndarray
    sides: np.ndarray | None = None  # if the window is resized; otherwise it has the result's size
    flips: Any = False


Recipe = Callable[[Any, Draws, np.ndarray], Windows]  # the array has the size of each first frame


def _centre(preset: Any, rng: Draws, sizes: np.ndarray) -> Windows:
    return Windows(None, np.rint((sizes - size_of(preset)) / 2).astype(np.int64))


def _scaled_centre(preset: Any, rng: Draws, sizes: np.ndarray) -> Windows:
    scaled = _with_short_side(sizes, preset.short_side)
    return Windows(scaled, (scaled - size_of(preset) + 1) // 2)


def _multi_scale(preset: Any, rng: Draws, sizes: np.ndarray) -> Windows:
    ratios = np.array(preset.scale_ratios, float)
    numbers = np.arange(len(ratios))
    pairs = np.argwhere(abs(numbers - numbers[:, None]) <= preset.max_distort)
    shares = ratios[pairs[rng.integers(0, len(pairs))]]
    sides = (sizes.min(axis=1, keepdims=True) * shares).astype(np.int64)
    if preset.fix_crop:
        places = _PLACES[rng.integers(0, len(_PLACES) if preset.more_fix_crop else 5)]
        starts = (sizes - sides) // 4 * places
    else:
        starts = rng.integers(0, sizes - sides + 1, 2)
    return Windows(None, starts, sides, rng.coin(preset.prob))


def _scaled_multi_scale(preset: Any, rng: Draws, sizes: np.ndarray) -> Windows:
    scaled = _with_short_side(sizes, preset.short_side)
    return _multi_scale(preset, rng, scaled)._replace(scaled=scaled)


def _random_scale(preset: Any, rng: Draws, sizes: np.ndarray) -> Windows:
    scaled = _with_short_side(sizes, np.rint(rng.uniform(preset.min_size, preset.max_size, 1)))
    starts = rng.integers(0, (scaled - size_of(preset)).clip(0), 2)  # never the last place
    return Windows(scaled, starts, None, rng.coin(preset.prob))


def _random_resized(preset: Any, rng: Draws, sizes: np.ndarray) -> Windows:
    (least, most), (low, high) = preset.scale, preset.ratio
    areas = rng.uniform(least, most, _TRIES) * sizes.prod(axis=1, keepdims=True)
    ratios = rng.uniform(low, high, _TRIES) ** np.where(rng.coin(0.5, _TRIES), -1, 1)
    tries = np.rint(np.sqrt(np.dstack([areas / ratios, areas * ratios])))
    fits = ((tries > 0) & (tries <= sizes[:, None])).all(axis=2)
    # If no try fits, the window is the largest in the centre whose ratio is allowed.
    widest = np.rint(sizes[:, ::-1] * [1 / min(low, high), max(low, high)])
    has_fit = fits.any(axis=1, keepdims=True)
    sides = np.where(has_fit, tries[range(len(sizes)), fits.argmax(axis=1)], widest.clip(0, sizes))
    sides = sides.astype(np.int64)
    starts = np.where(has_fit, rng.integers(0, sizes - sides + 1, 2), (sizes - sides) // 2)
    return Windows(None, starts, sides, rng.coin(preset.prob))


_RECIPES: dict[str, Recipe] = {
    "VideoGroupValTransform": _centre,
    "VideoGroupValTransformV2": _scaled_centre,
    "VideoGroupTrainTransform": _multi_scale,
    "VideoGroupTrainTransformV2": _scaled_multi_scale,
    "VideoGroupTrainTransformV3": _random_scale,
    "VideoGroupTrainTransformV4": _random_resized,
}


def recipe_for(preset: Any) -> Recipe | None:
    """None unless calling `preset` would run a group transform's released code alone."""
    from mxnet.gluon import Block

    recipe = _RECIPES.get((released_class(preset) or "").partition(f"{_MODULE}.")[2])
    is_exact = (
        recipe is not None
        and is_released(_MODULE)
        and runs_as(preset, Block, "__call__")
        and not gluon_blocks.has_hooks(preset)
        and all(map(released_class, preset._children.values()))
        and max(getattr(preset, "scale_ratios", [1])) <= 1  # or it slices from negative places
        and {len(preset.mean), len(preset.std)} <= {1, 3}
    )
    return recipe if is_exact else None


def size_of(preset: Any) -> tuple[int, int]:
    """The height and width of its result."""
    height, width = preset.size if hasattr(preset, "size") else (preset.height, preset.width)
    return int(height), int(width)


def normalizing(preset: Any) -> np.ndarray:
    """Its arithmetic as a colour matrix, for (red, green, blue, 1)."""
    means, stds = (np.broadcast_to(it.ravel(), 3) for it in (preset.mean, preset.std))
    return np.column_stack([np.diag(1 / stds / preset.max_intensity), -means / stds])


def _with_short_side(sizes: np.ndarray, side: Any) -> np.ndarray:
    return (sizes / sizes.min(axis=1, keepdims=True) * side).astype(np.int64)

"""The presets that have a recipe, and the test for whether an object is exactly one of them."""

from __future__ import annotations

import copy
import numbers
import sys
from typing import Any, Callable, NamedTuple, Tuple

import numpy as np

from batchload.presets import center_net, pose, rcnn, single_shot
from batchload.steps.columns import Column
from batchload.stock.gluoncv_code import is_released, released_class
from batchload.stock.stock_code import is_stock

# It takes the preset, a `Draws`, and a column for each of the preset's arguments.
Recipe = Callable[..., Tuple[Column, ...]]


class Preset(NamedTuple):
    recipe: Recipe
    modules: tuple[str, ...] = ()  # those of GluonCV that it runs, besides its own and the helpers


_PACKAGE = "data.transforms.presets."
_HELPERS = ("data.transforms.image", "data.transforms.bbox")
_MXNET_CALLS = {
    "mxnet.image": ("imresize", "fixed_crop"),
    "mxnet.ndarray.image": ("to_tensor", "normalize"),
}
_COLOUR = "data.transforms.experimental.image"
_AUGMENTING = (_COLOUR, "data.transforms.experimental.bbox", "utils.bbox", "nn.bbox")

_PRESETS = {
    "ssd.SSDDefaultTrainTransform": Preset(
        single_shot.ssd_training,
        (*_AUGMENTING, "model_zoo.ssd.target", "nn.coder", "nn.matcher", "nn.sampler"),
    ),
    "ssd.SSDDefaultValTransform": Preset(single_shot.validation),
    "yolo.YOLO3DefaultTrainTransform": Preset(
        single_shot.yolo_training, (*_AUGMENTING, "model_zoo.yolo.yolo_target")
    ),
    "yolo.YOLO3DefaultValTransform": Preset(single_shot.validation),
    "rcnn.FasterRCNNDefaultTrainTransform": Preset(
        rcnn.training, ("model_zoo.rcnn.rpn.rpn_target", "nn.coder")
    ),
    "rcnn.FasterRCNNDefaultValTransform": Preset(rcnn.validation),
    "center_net.CenterNetDefaultTrainTransform": Preset(
        center_net.training, (_COLOUR, "model_zoo.center_net.target_generator")
    ),
    "center_net.CenterNetDefaultValTransform": Preset(center_net.validation),
    "simple_pose.SimplePoseDefaultTrainTransform": Preset(
        pose.training, ("data.transforms.pose", "model_zoo.simple_pose.pose_target")
    ),
    "simple_pose.SimplePoseDefaultValTransform": Preset(pose.validation, ("data.transforms.pose",)),
}


def recipe_for(function: Any) -> Recipe | None:
    """None unless calling `function` would run a preset's released code, and nothing else."""
    name = released_class(function) or ""
    preset = _PRESETS.get(name.partition(_PACKAGE)[2])
    is_exact = (
        preset is not None
        and is_released(name.rpartition(".")[0], *_HELPERS, *preset.modules)
        and all(is_stock(sys.modules[home], *calls) for home, calls in _MXNET_CALLS.items())
        and _has_own_target_generator(function)
    )
    return preset.recipe if preset and is_exact else None


def recipe_of(preset: Any) -> Recipe:
    """The recipe of a preset that `recipe_for` has accepted."""
    return _PRESETS[str(released_class(preset)).partition(_PACKAGE)[2]].recipe


def _has_own_target_generator(preset: Any) -> bool:
    """A preset builds one at its first call, but a program may have put another in its place."""
    if getattr(preset, "_internal_target_generator", None) is None:
        return True
    unused = copy.copy(preset)
    unused._internal_target_generator = None
    return _settings(unused._target_generator) == _settings(preset._internal_target_generator)


def _settings(value: Any) -> Any:
    """The classes and numbers that a Block is made of."""
    if isinstance(value, (list, tuple)):
        return list(map(_settings, value))
    if isinstance(value, dict):
        return {name: _settings(part) for name, part in value.items()}
    if type(value).__module__.startswith(("gluoncv.", "mxnet.gluon.nn.")):
        return type(value), _settings(vars(value))
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value if isinstance(value, numbers.Number) else type(value)

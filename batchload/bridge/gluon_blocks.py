"""Look inside Gluon's and GluonCV's transforms.

A Block is recognised only if calling it runs nothing but the stock class's own code.
"""

from __future__ import annotations

import sys
from typing import Any

_GLUON = "mxnet.gluon.data.vision.transforms"
_GLUONCV = "gluoncv.data.transforms.block"

# The attributes that hold each class's settings.
_SETTINGS = {
    _GLUON: {
        "Cast": ("_dtype",),
        "ToTensor": (),
        "Normalize": ("_mean", "_std"),
        "Resize": ("_size", "_keep", "_interpolation"),
        "CenterCrop": ("_args",),
        "CropResize": ("_x", "_y", "_width", "_height", "_size", "_interpolation"),
        "RandomResizedCrop": ("_args",),
        "RandomFlipLeftRight": (),
        "RandomFlipTopBottom": (),
        "RandomBrightness": ("_args",),
        "RandomContrast": ("_args",),
        "RandomSaturation": ("_args",),
        "RandomHue": ("_args",),
        "RandomColorJitter": ("_args",),
        "RandomLighting": ("_alpha",),
        "Rotate": ("_args",),
        "RandomRotation": ("_args", "_rotate_with_proba"),
        "RandomApply": ("transforms", "p"),
    },
    _GLUONCV: {
        "RandomCrop": ("_args", "pad"),
        "RandomErasing": ("probability", "s_min", "s_max", "ratio", "mean"),
    },
}
_ENTRY_POINTS = ("__call__", "forward", "hybrid_forward")


def is_block(value: object) -> bool:
    from mxnet.gluon import Block

    return isinstance(value, Block)


def settings(block: Any) -> tuple[str, list[Any]] | None:
    """The stock class that `block` behaves as, and its settings in the constructor's order."""
    for cls in type(block).__mro__:
        names = _SETTINGS.get(cls.__module__, {}).get(cls.__name__)
        if (
            names is not None
            and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
        ):
            if not _runs_as(block, cls) or not all(hasattr(block, name) for name in names):
                return None
            values = [getattr(block, name) for name in names]
            return cls.__name__, [*values[0], *values[1:]] if names[:1] == ("_args",) else values
    return None


def children(block: Any) -> list[Any] | None:
    """The Blocks that a `Compose` or other `Sequential` calls in turn; None for anything else."""
    from mxnet.gluon import nn

    if any(
        isinstance(block, cls) and _runs_as(block, cls)
        for cls in (nn.Sequential, nn.HybridSequential)
    ):
        return list(block._children.values())
    return None


def _runs_as(block: Any, cls: type) -> bool:
    if block._forward_hooks or block._forward_pre_hooks:
        return False
    return all(
        name not in vars(block) and getattr(type(block), name, None) is getattr(cls, name, None)
        for name in _ENTRY_POINTS
    )

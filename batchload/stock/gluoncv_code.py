"""Tell whether GluonCV's modules hold the code of its last release. Nothing here imports it.

People copy GluonCV and edit its presets, so neither a name nor a version number proves anything.
"""

from __future__ import annotations

import functools
import hashlib
import importlib
import pathlib
import types
from typing import Any

from batchload.stock.stock_code import is_foreign

# The start of each file's SHA-256 in GluonCV 0.10.5, with Unix line ends.
_DIGESTS = {
    "data.batchify": "eed449ba36a1",
    "data.lst.detection": "a2b1291f49f6",
    "data.mixup.detection": "c4afab8f1821",
    "data.recordio.detection": "debb82905a31",
    "data.transforms.bbox": "5caedab2abb0",
    "data.transforms.experimental.bbox": "bc001dfc519f",
    "data.transforms.experimental.image": "e54ac011a29e",
    "data.transforms.image": "81c71e07c394",
    "data.transforms.pose": "67dd41fdb4de",
    "data.transforms.presets.center_net": "c1633536dfd8",
    "data.transforms.presets.rcnn": "02f5332c5026",
    "data.transforms.presets.simple_pose": "a4db4f4c5348",
    "data.transforms.presets.ssd": "c822c063bd98",
    "data.transforms.presets.yolo": "432e8a440043",
    "data.transforms.video": "f9f86d8dc54d",
    "data.video_custom.classification": "a815403866e6",
    "model_zoo.center_net.target_generator": "f04d1d75495c",
    "model_zoo.rcnn.rpn.rpn_target": "d35d4d0e6b67",
    "model_zoo.simple_pose.pose_target": "cea71e8ef40f",
    "model_zoo.ssd.target": "851b51a929d7",
    "model_zoo.yolo.yolo_target": "2670828be1ff",
    "nn.bbox": "982a456c2ede",
    "nn.coder": "b3e0897e1eb1",
    "nn.matcher": "2d83f3e0058a",
    "nn.sampler": "c420d94ee681",
    "utils.bbox": "ff5fc2de5848",
}


def is_released(*names: str) -> bool:
    """Whether these modules of `gluoncv` are as released, with nothing patched in."""
    for name in names:
        try:
            module = importlib.import_module(f"gluoncv.{name}")
            if _digest(module.__file__) != _DIGESTS[name]:
                return False
        except (ImportError, OSError):
            return False
        if not all(_is_unpatched(module, *member) for member in vars(module).items()):
            return False
    return True


def released_class(value: Any) -> str | None:
    """The class of GluonCV's whose methods `value` runs, such as "data.mixup.detection.X"."""
    classes = (cls for cls in type(value).__mro__ if str(cls.__module__).startswith("gluoncv."))
    if (cls := next(classes, None)) is None:
        return None
    for name, member in vars(cls).items():
        is_method = isinstance(member, (types.FunctionType, property)) and name != "__init__"
        if is_method and (name in vars(value) or getattr(type(value), name) is not member):
            return None
    return f"{cls.__module__}.{cls.__name__}".partition(".")[2]


@functools.lru_cache(maxsize=None)
def _digest(path: str) -> str:
    return hashlib.sha256(pathlib.Path(path).read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:12]


def _is_unpatched(module: types.ModuleType, name: str, member: Any) -> bool:
    if type(member) in (types.ModuleType, str, type(None)):  # most are, and this is run every epoch
        return True
    member = member.fget if isinstance(member, property) else member
    if isinstance(member, type):
        if member.__module__ != module.__name__:
            return member.__module__.partition(".")[0] in ("gluoncv", "mxnet")
        return all(_is_unpatched(module, *each) for each in vars(member).items())
    if isinstance(member, types.FunctionType) and member.__globals__ is vars(module):
        return (member.__code__.co_name, member.__code__.co_filename) == (name, module.__file__)
    is_pythons = name.startswith("__") or type(member).__module__ == "__future__"
    return (is_pythons and not callable(member)) or not is_foreign(member)

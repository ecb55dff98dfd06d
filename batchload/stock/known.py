"""The stock classes that batchload can replace, and the test for whether an object runs their code.

A name alone proves nothing. A method that a subclass overrides, or that was patched in, is the
user's own code, and runs as written.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from batchload.stock.stock_code import is_stock, runs_as


class Known(NamedTuple):
    methods: tuple[str, ...]  # those that do its work
    settings: tuple[str, ...] = ()  # the attributes that hold its arguments, in their order
    calls: tuple[str, ...] = ()  # functions that the methods call, as "module.name" or "name"


class KnownBase(NamedTuple):
    """A class from the table, and its entry there."""

    cls: type
    entry: Known


class StockBatchify(NamedTuple):
    name: str  # such as "gluoncv.Pad"
    settings: list[Any]


BLOCK_METHODS = ("__call__", "forward", "hybrid_forward")
_BATCHIFY_RELEASES = ("0.10.", "0.11.")  # whose dtypes we know; GluonCV 0.10.5 says it is 0.11.0
_GETITEM, _ITER, _CALL = ("__getitem__",), ("__iter__",), ("__call__",)
_VIDEO_METHODS = (
    *_GETITEM,
    *(f"_sample_{mode}_indices" for mode in ("train", "val", "test")),
    *(f"_image_{kind}_cv2_loader" for kind in ("TSN", "slowfast")),
)
_UNPACKING = ("mxnet.image.imdecode", "mxnet.recordio.unpack")
_PAD_SETTINGS, _PAD_CALLS = ("_axis", "_pad_val", "_ret_length"), ("_pad_arrs_to_max_length",)


def _block(*settings: str) -> Known:
    return Known(BLOCK_METHODS, settings)


_CLASSES = {
    "mxnet.gluon.nn.basic_layers": {"Sequential": _block(), "HybridSequential": _block()},
    "mxnet.gluon.data.vision.transforms": {
        "Cast": _block("_dtype"),
        "ToTensor": _block(),
        "Normalize": _block("_mean", "_std"),
        "Resize": _block("_size", "_keep", "_interpolation"),
        "CenterCrop": _block("_args"),
        "CropResize": _block("_x", "_y", "_width", "_height", "_size", "_interpolation"),
        "RandomResizedCrop": _block("_args"),
        "RandomFlipLeftRight": _block(),
        "RandomFlipTopBottom": _block(),
        "RandomBrightness": _block("_args"),
        "RandomContrast": _block("_args"),
        "RandomSaturation": _block("_args"),
        "RandomHue": _block("_args"),
        "RandomColorJitter": _block("_args"),
        "RandomLighting": _block("_alpha"),
        "Rotate": _block("_args"),
        "RandomRotation": _block("_args", "_rotate_with_proba"),
        "RandomApply": _block("transforms", "p"),
    },
    "gluoncv.data.transforms.block": {
        "RandomCrop": _block("_args", "pad"),
        "RandomErasing": _block("probability", "s_min", "s_max", "ratio", "mean"),
    },
    "mxnet.gluon.data.dataset": {
        "SimpleDataset": Known(_GETITEM),
        "ArrayDataset": Known(_GETITEM),
        "RecordFileDataset": Known(_GETITEM),
        "_DownloadedDataset": Known(_GETITEM),
        "_FilteredDataset": Known(_GETITEM),
        "_SampledDataset": Known(_GETITEM),
        "_LazyTransformDataset": Known(_GETITEM),
        "_TransformFirstClosure": Known(_CALL),
    },
    "mxnet.gluon.data.vision.datasets": {
        "ImageFolderDataset": Known(_GETITEM, calls=("mxnet.image.imread",)),
        "ImageRecordDataset": Known(_GETITEM, calls=_UNPACKING),
    },
    "mxnet.recordio": {"MXIndexedRecordIO": Known(("read_idx", "read", "seek"))},
    "gluoncv.data.pascal_voc.detection": {"VOCDetection": Known(_GETITEM)},
    "gluoncv.data.pascal_voc.segmentation": {
        "VOCSegmentation": Known((*_GETITEM, "_img_transform", "_mask_transform"))
    },
    "gluoncv.data.lst.detection": {"LstDetection": Known(_GETITEM, calls=("mxnet.image.imread",))},
    "gluoncv.data.recordio.detection": {"RecordFileDetection": Known(_GETITEM, calls=_UNPACKING)},
    "gluoncv.data.mscoco.detection": {"COCODetection": Known(_GETITEM)},
    "gluoncv.data.mscoco.keypoints": {
        "COCOKeyPoints": Known(_GETITEM, calls=("mxnet.image.imread",))
    },
    "gluoncv.data.video_custom.classification": {"VideoClsCustom": Known(_VIDEO_METHODS)},
    "mxnet.gluon.data.sampler": {
        "BatchSampler": Known(_ITER),
        "RandomSampler": Known(_ITER),
        "SequentialSampler": Known(_ITER),
    },
    "gluoncv.data.batchify": {
        "Stack": Known(_CALL, (), ("_stack_arrs",)),
        "Pad": Known(_CALL, (*_PAD_SETTINGS, "_num_shards"), _PAD_CALLS),
        "Append": Known(_CALL, ("_expand", "_batch_axis"), ("_append_arrs",)),
        "Tuple": Known(_CALL, ("_fn",)),
        "FasterRCNNTrainBatchify": Known(_CALL, ("_num_shards", "_img_pad", "_label_pad")),
    },
    "gluonnlp.data.batchify.batchify": {
        "Stack": Known(_CALL, ("_dtype",), ("_stack_arrs",)),
        "Pad": Known(_CALL, (*_PAD_SETTINGS, "_dtype", "_round_to"), _PAD_CALLS),
        "List": Known(_CALL),
        "Tuple": Known(_CALL, ("_fn",)),
    },
}


def known_class(value: Any) -> KnownBase | None:
    """The nearest class in the table that `value` inherits from, even if it overrides its code."""
    for cls in type(value).__mro__:
        known = _CLASSES.get(cls.__module__, {}).get(cls.__name__)
        if known and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls:
            return KnownBase(cls, known)
    return None


def recognise(value: Any, *more_methods: str) -> str | None:
    """The name of the known class whose own code `value` runs, such as "ArrayDataset"."""
    if (found := known_class(value)) is None:
        return None
    cls, known = found
    for module, _, function in (call.rpartition(".") for call in known.calls):
        if not is_stock(sys.modules[module or cls.__module__], function):
            return None
    return cls.__name__ if runs_as(value, cls, *known.methods, *more_methods) else None


def batchify_settings(function: Any) -> StockBatchify | None:
    """The batchify class that `function` behaves as, and its settings."""
    found = known_class(function)
    if found is None or not found.cls.__module__.endswith(".batchify") or not recognise(function):
        return None
    cls, known = found
    package = cls.__module__.partition(".")[0]
    if not sys.modules[package].__version__.startswith(_BATCHIFY_RELEASES):
        return None
    settings = [getattr(function, name, None) for name in known.settings]
    return StockBatchify(f"{package}.{cls.__name__}", settings)

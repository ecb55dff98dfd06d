"""The arguments of `ImageRecordIter`, with MXNet's names and defaults."""

from __future__ import annotations

import ast
import contextlib
import difflib
import os
import warnings
from typing import Any, Mapping, NamedTuple

from batchload.common.arguments import Arguments
from batchload.graph import operations as op

_DTYPES = ("float32", "uint8", "int8")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_AT_LEAST = {
    **dict.fromkeys("batch_size label_width num_parts preprocess_threads".split(), 1),
    **dict.fromkeys("part_index max_errors min_random_area min_img_size".split(), 0),
    "max_img_size": 1,
}
_NOT_WITH_RESIZED_CROP = "rand_crop min_crop_size max_crop_size min_random_scale max_random_scale"
_COLOUR = "contrast saturation pca_noise random_h random_s random_l"


class Lacking(NotImplementedError):
    """Our iterator cannot run these options. Under `install()`, MXNet's own then does."""


class Options(NamedTuple):
    """Each takes values of the type of its default, and `min_aspect_ratio` a float."""

    path_imgrec: str = ""
    path_imgidx: str = ""
    path_imglist: str = ""
    data_shape: tuple[int, ...] = ()
    batch_size: int = 0
    label_width: int = 1
    data_name: str = "data"
    label_name: str = "softmax_label"
    dtype: str = "float32"
    # Order
    shuffle: bool = False
    seed: int = 0
    seed_aug: int = 0
    round_batch: bool = True
    num_parts: int = 1
    part_index: int = 0
    # Where it runs
    preprocess_threads: int = 4
    prefetch_buffer: int = 4
    ctx: str = "gpu"
    device_id: int = 0
    cache: str = "auto"  # this and the next three are batchload's own
    seek_index: str = "1GB"
    on_error: str = "raise"
    max_errors: int = 100
    # Geometry
    aug_seq: str = "aug_default"
    resize: int = -1
    inter_method: int = op.BILINEAR
    rotate: int = -1
    rotate_list: tuple[int, ...] = ()
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0.0
    min_random_scale: float = 1.0
    max_random_scale: float = 1.0
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0.0
    min_img_size: float = 0.0
    max_img_size: float = 1e10
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    min_crop_size: int = -1
    max_crop_size: int = -1
    random_resized_crop: bool = False
    min_random_area: float = 1.0
    max_random_area: float = 1.0
    mirror: bool = False
    rand_mirror: bool = False
    # Colour
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0.0
    # Normalisation
    mean_img: str = ""
    mean_r: float = 0.0
    mean_g: float = 0.0
    mean_b: float = 0.0
    std_r: float = 1.0
    std_g: float = 1.0
    std_b: float = 1.0
    scale: float = 1.0
    max_random_contrast: float = 0.0
    max_random_illumination: float = 0.0
    # Nothing is logged, no image has an alpha channel, and the shuffle needs no chunks.
    verbose: bool = True
    mean_a: float = 0.0
    std_a: float = 1.0
    shuffle_chunk_size: int = 0
    shuffle_chunk_seed: int = 0

    @property
    def ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    @property
    def warps(self) -> bool:
        names = "rotate_list min_random_scale max_random_scale min_img_size max_img_size"
        return (
            max(self.rotate, self.max_rotate_angle, self.max_shear_ratio) > 0
            or bool(self.changed(names))
            or (self.ratios != (1, 1) and not self.random_resized_crop)
        )

    def changed(self, names: str) -> list[str]:
        """Those of the names whose values are not the defaults."""
        return [name for name in names.split() if getattr(self, name) != _DEFAULTS[name]]


_DEFAULTS = Options()._asdict()


def parsed(given: Mapping[str, Any], check: Arguments) -> Options:
    known = {name: value for name, value in given.items() if name in _DEFAULTS}
    options = Options(**{name: _value(name, value, check) for name, value in known.items()})
    _refuse_lacking(options)
    _check(options, check)
    for name in sorted(given.keys() - known.keys() - {"name"}):
        close = difflib.get_close_matches(name, _DEFAULTS, 1, 0.8)
        hint = f"; did you mean {close[0]}?" if close else ""
        message = f"ImageRecordIter has no option {name!r}, and ignores it as MXNet does{hint}"
        warnings.warn(message, stacklevel=3)
    return options


def _value(name: str, value: Any, check: Arguments) -> Any:
    """MXNet reads every argument from its text, so "0.5" and "True" are as good as the values."""
    default, text = _DEFAULTS[name], str(value)
    if text == "None":
        return default
    if isinstance(default, str):
        return os.fspath(value) if isinstance(value, os.PathLike) else text
    if isinstance(default, bool):
        check.require(text.lower() in _TRUTHS, name, value, "True or False")
        return _TRUTHS[text.lower()]
    with contextlib.suppress(ValueError, SyntaxError):  # the checks below say what is wrong
        value = ast.literal_eval(text.strip())
    if isinstance(default, tuple):
        parts = value if isinstance(value, (tuple, list)) else [value] * bool(text)
        return tuple(check.whole(name, part, -(2**31)) for part in parts)
    if isinstance(default, int):
        return check.whole(name, value, _AT_LEAST.get(name, -(2**31)))
    if name == "max_img_size" and text == "inf":
        return float(text)
    return float(check.number(name, value, _AT_LEAST.get(name, -float("inf"))))


def _refuse_lacking(options: Options) -> None:
    for name in ("path_imgrec", "path_imgidx", "path_imglist", "mean_img"):
        path = getattr(options, name)
        if "://" in path or ";" in path or os.path.isdir(path):
            raise Lacking(f"batchload's ImageRecordIter needs one local file as {name}")
    method = options.inter_method
    lacks = {
        "data_shape with 4 channels": options.data_shape[:1] == (4,),
        f"aug_seq={options.aug_seq!r}": options.changed("aug_seq"),
        f"inter_method={method} together with rotation, shear, scale or aspect ratio": (
            options.warps and method in (op.CUBIC, op.LANCZOS, op.AUTO, op.RANDOM)
        ),
    }
    for what in filter(lacks.get, lacks):
        raise Lacking(f"batchload's ImageRecordIter lacks {what}")


def _check(options: Options, check: Arguments) -> None:
    def require(holds: Any, name: str, expected: str) -> None:
        check.require(holds, name, getattr(options, name), expected)

    shape, (low, high) = options.data_shape, options.ratios
    require(options.path_imgrec, "path_imgrec", "the path of a .rec file")
    require(options.batch_size, "batch_size", "at least 1")
    holds = len(shape) == 3 and shape[0] in (1, 3) and min(shape) > 0
    require(holds, "data_shape", "(channels, height, width), with 1 or 3 channels")
    require(options.part_index < options.num_parts, "part_index", "less than num_parts")
    require(options.resize == -1 or options.resize > 0, "resize", "positive, or -1 for none")
    check.choice("dtype", options.dtype, _DTYPES)
    check.choice("on_error", options.on_error, ("raise", "skip"))
    check.choice("ctx", options.ctx, ("gpu", "cpu"))
    check.interpolation(options.inter_method, "inter_method")
    holds = options.inter_method != op.NEAREST or not options.warps
    require(holds, "inter_method", "1 for rotation, shear, scale or aspect ratio")
    holds = options.max_rotate_angle >= 0 or not options.warps
    require(holds, "max_rotate_angle", "at least 0 for rotation, shear, scale or aspect ratio")
    for name in ("min_random_scale", "max_random_scale"):
        require(getattr(options, name) > 0, name, "positive")
    for name in options.changed(_COLOUR):
        require(shape[0] == 3, name, "0 for grey images")
    if options.random_resized_crop:
        for name in options.changed(_NOT_WITH_RESIZED_CROP):
            require(False, name, "left out with random_resized_crop")
        check.bounds("the range of the aspect ratio", (low, high), positive=True)
        holds = options.min_random_area <= options.max_random_area
        require(holds, "min_random_area", "at most max_random_area")
    elif options.changed("min_crop_size max_crop_size"):
        holds = 0 < options.min_crop_size <= options.max_crop_size
        require(holds, "min_crop_size", "from 1 to max_crop_size")

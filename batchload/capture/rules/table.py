"""Every call that can become operations, by the name of its function, method or MXNet operator.

Most need only be listed under their effect: `probing.py` then makes the user's own call on a
made-up array, so no library's dtype rules are modelled. A rule is written by hand where probing
cannot work, or where its numbers differ between samples and probing each would be too slow.
"""

from __future__ import annotations

import functools

from batchload.capture.rules import images, layout, pillow
from batchload.capture.rules.calls import Effect, Rule

_NUMBER_TYPES = "float16 float32 float64 uint8 int8 uint16 int16 uint32 int32 uint64 int64"

_PROBED = {
    Rule(Effect.CAST): f"astype copy cast array asarray ascontiguousarray {_NUMBER_TYPES}",
    Rule(Effect.POINTWISE): (
        "add sub mul pow neg subtract multiply power negative abs square sqrt exp log log1p clip "
        "maximum minimum _power_scalar _rpower_scalar _maximum_scalar _minimum_scalar "
        "broadcast_power broadcast_maximum broadcast_minimum _npi_power _npi_power_scalar "
        "_npi_absolute _npi_square _npi_sqrt _npi_exp _npi_log _npi_log1p _np_copy"
    ),
    Rule(Effect.POINTWISE, rounds=True): (
        "floor ceil rint round trunc mod _mod_scalar _rmod_scalar broadcast_mod _npi_floor "
        "_npi_ceil _npi_rint _npi_around _npi_trunc _npi_mod_scalar"
    ),
    Rule(Effect.DIVISION): "truediv divide true_divide _rdiv_scalar _npi_rtrue_divide_scalar",
    Rule(Effect.DIVISION, rounds=True): "floordiv",
    Rule(Effect.LAYOUT): (
        "getitem T moveaxis swapaxes rollaxis reshape flatten Flatten ravel tile repeat flip "
        "fliplr flipud rot90 broadcast_to _np_moveaxis _npi_rot90 _npi_broadcast_to"
    ),
    Rule(Effect.NONE): "zeros ones full arange eye dtype",
}

RULES: dict[str, Rule] = {
    **{name: rule for rule, names in _PROBED.items() for name in names.split()},
    "Cast": Rule(Effect.CAST, images.cast),
    "_plus_scalar": Rule(Effect.POINTWISE, functools.partial(images.with_scalar, "add")),
    "_minus_scalar": Rule(Effect.POINTWISE, functools.partial(images.with_scalar, "sub")),
    "_rminus_scalar": Rule(Effect.POINTWISE, functools.partial(images.with_scalar, "rsub")),
    "_mul_scalar": Rule(Effect.POINTWISE, functools.partial(images.with_scalar, "mul")),
    "_div_scalar": Rule(Effect.DIVISION, functools.partial(images.with_scalar, "div")),
    "broadcast_add": Rule(Effect.POINTWISE, functools.partial(images.with_array, "add")),
    "broadcast_sub": Rule(Effect.POINTWISE, functools.partial(images.with_array, "sub")),
    "broadcast_mul": Rule(Effect.POINTWISE, functools.partial(images.with_array, "mul")),
    "broadcast_div": Rule(Effect.DIVISION, functools.partial(images.with_array, "div")),
    "transpose": Rule(Effect.LAYOUT, layout.transpose),
    "SwapAxis": Rule(Effect.LAYOUT, layout.swap_axes),
    "reverse": Rule(Effect.LAYOUT, layout.flip),
    "Reshape": Rule(Effect.LAYOUT, layout.reshape),
    "expand_dims": Rule(Effect.LAYOUT, layout.expand_dims),
    "squeeze": Rule(Effect.LAYOUT, layout.squeeze),
    "slice": Rule(Effect.LAYOUT, layout.slice_all),
    "slice_axis": Rule(Effect.LAYOUT, layout.slice_axis),
    "_cvimresize": Rule(Effect.IMAGE, images.imresize),
    "_cvcopyMakeBorder": Rule(Effect.IMAGE, images.border),
    "_image_resize": Rule(Effect.IMAGE, images.resize),
    "_image_crop": Rule(Effect.IMAGE, images.crop),
    "_image_to_tensor": Rule(Effect.IMAGE, images.to_tensor),
    "_image_normalize": Rule(Effect.IMAGE, images.normalize),
    "_image_flip_top_bottom": Rule(Effect.IMAGE, functools.partial(images.flip, 0)),
    "_image_flip_left_right": Rule(Effect.IMAGE, functools.partial(images.flip, 1)),
    "_image_adjust_lighting": Rule(Effect.IMAGE, functools.partial(images.lighting, "adjust")),
    "_image_random_lighting": Rule(Effect.RANDOM, functools.partial(images.lighting, "random")),
    "_image_random_flip_top_bottom": Rule(Effect.RANDOM, functools.partial(images.random_flip, 0)),
    "_image_random_flip_left_right": Rule(Effect.RANDOM, functools.partial(images.random_flip, 1)),
    **{
        f"_image_random_{kind}": Rule(Effect.RANDOM, functools.partial(images.random_colour, kind))
        for kind in ("brightness", "contrast", "saturation", "hue")
    },
    "_np_reshape": Rule(Effect.LAYOUT, layout.numpy_reshape),
    "Image.copy": Rule(Effect.IMAGE, pillow.copy),
    "Image.convert": Rule(Effect.IMAGE, pillow.convert),
    "Image.crop": Rule(Effect.IMAGE, pillow.crop),
    "Image.transpose": Rule(Effect.IMAGE, pillow.transpose),
    "Image.resize": Rule(Effect.IMAGE, pillow.resize),
    "Image.transform": Rule(Effect.IMAGE, pillow.transform),  # which `rotate` calls
    "Image.filter": Rule(Effect.IMAGE, pillow.blur),
    "ImageOps.expand": Rule(Effect.IMAGE, pillow.expand),
}

# Most operators of NumPy mode are aliases of legacy ones. These are not, but wherever the legacy
# operator's rule applies they do the same.
NUMPY_MODE_TWINS = {
    "_npi_add_scalar": "_plus_scalar",
    "_npi_subtract_scalar": "_minus_scalar",
    "_npi_rsubtract_scalar": "_rminus_scalar",
    "_npi_multiply_scalar": "_mul_scalar",
    "_npi_true_divide_scalar": "_div_scalar",
    "_npi_add": "broadcast_add",
    "_npi_subtract": "broadcast_sub",
    "_npi_multiply": "broadcast_mul",
    "_npi_true_divide": "broadcast_div",
    "_np_transpose": "transpose",
    "_np_squeeze": "squeeze",
    "_npi_flip": "reverse",
}
RULES.update({name: RULES[twin] for name, twin in NUMPY_MODE_TWINS.items()})

"""What MXNet's iterator does to each image, in its order and with its distributions."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchload import transforms as T
from batchload.common.shapes import Shape, Size
from batchload.graph import operations as op
from batchload.graph.builder import Builder
from batchload.graph.params import compute
from batchload.graph.types import Layout
from batchload.io.options import Options
from batchload.kernels import augmenter as kernels
from batchload.sampling.draws import Draws
from batchload.transforms.base import BuiltIn
from batchload.transforms.colour import columns
from batchload.transforms.crops import TRIES, Box, first_that_fits, placed_at_random
from batchload.transforms.geometry import Resampling, add_border, choose, interpolation_code

_f: Any = np.float32


def augmenter(options: Options, mean_image: np.ndarray | None) -> T.Compose:
    method = options.inter_method
    return T.Compose(
        [T.Resize(options.resize, True, method) for _ in options.changed("resize")]
        + [_Warp(options)] * options.warps
        + [_PadAndCrop(options)]
        + [_Jitter(options)] * (max(options.brightness, options.contrast, options.saturation) > 0)
        + [_ShiftHls(options)] * bool(options.changed("random_h random_s random_l"))
        + ([T.RandomLighting(options.pca_noise)] if options.pca_noise > 0 else [])
        + [_MirrorAndNormalize(options, mean_image)]
    )


class _Stage(BuiltIn):
    def __init__(self, options: Options) -> None:
        self._options = options
        self._fill = min(max(options.fill_value, 0), 255)

    def __repr__(self) -> str:
        return f"ImageRecordIter's {type(self).__name__[1:]}"


class _Warp(_Stage):
    """Rotation, shear, scale and aspect ratio, about the centre."""

    def _emit_operations(self, image: Builder) -> None:
        image.require_hwc()
        height, width, *matrix = image.draw(self._draw, image.shape)
        need = "scales it to less than a pixel; raise min_random_scale or min_img_size"
        image.require((height > 0) & (width > 0), need)
        warp = op.RunKernel(kernels.warp, (*matrix, self._fill), work_bytes=8 * width)
        image.add(op.Remake(warp, image.type.resized(height, width)))

    def _draw(self, rng: Draws, shape: Shape) -> tuple[np.ndarray, ...]:
        given, (height, width) = self._options, map(_f, shape[:2])
        shear = _f(rng.uniform(-given.max_shear_ratio, given.max_shear_ratio))
        angles = given.rotate_list or ([given.rotate] if given.rotate > 0 else [])
        if angles:
            degrees = np.array(angles)[rng.integers(0, len(angles))]
        else:
            degrees = rng.integers(-given.max_rotate_angle, given.max_rotate_angle + 1)
        angle = degrees / 180 * np.pi
        cosine, sine = _f(np.cos(angle)), _f(np.sin(angle))
        scale = _f(rng.uniform(given.min_random_scale, given.max_random_scale))
        ratio = _f(rng.uniform(*((1, 1) if given.random_resized_crop else given.ratios)))
        first = 2 * scale / (1 + ratio)
        second = ratio * first
        xx, xy = first * cosine - shear * sine * second, first * sine + shear * cosine * second
        yx, yy = -sine * second, cosine * second
        new_height, new_width = (
            np.maximum(np.minimum(scale * size, _f(given.max_img_size)), _f(given.min_img_size))
            for size in (height, width)
        )
        x_shift = (new_width - (xx * width + xy * height)) / 2
        y_shift = (new_height - (yx * width + yy * height)) / 2
        sizes = new_height.astype(np.int64), new_width.astype(np.int64)
        return (*sizes, xx, xy, x_shift, yx, yy, y_shift)


class _PadAndCrop(_Stage, Resampling):
    """Pads, and then cuts out `data_shape` in one of three ways."""

    _antialias = False

    def _emit_operations(self, image: Builder) -> None:
        given, size = self._options, self._options.data_shape[1:]
        self._interpolation = given.inter_method
        image.require_hwc()
        if given.pad > 0:
            add_border(image, given.pad, self._fill, 0)
        if given.max_crop_size > 0:
            holds = compute(np.minimum, *image.shape[:2]) >= given.max_crop_size
            image.require(holds, f"needs max_crop_size={given.max_crop_size} pixels each way")
            side = image.draw(
                lambda rng: rng.integers(given.min_crop_size, given.max_crop_size + 1)
            )
            image.add(op.Crop(*image.draw(self._placed, image.shape, side, side)))
            self._resize(image, *size)
            return
        shape, is_found = image.shape, False
        is_varied = given.ratios != (1, 1) or given.changed("min_random_area max_random_area")
        if given.random_resized_crop and is_varied:
            is_found, box = image.draw(self._random_box, shape)
            image.add(op.Crop(*box))
        # An image that is too small grows, first to the height and then to the width.
        code = interpolation_code(image, given.inter_method, *size)
        for height, width in compute(self._growth, shape, is_found):
            image.add(op.Resize(height, width, code))
        image.add(op.Crop(*image.draw(self._placed, image.shape, *size)))

    def _placed(self, rng: Draws, shape: Shape, height: Size, width: Size) -> Box:
        if self._options.rand_crop:
            return placed_at_random(rng, shape, height, width)
        return Box((shape[0] - height) // 2, (shape[1] - width) // 2, height, width)

    def _random_box(self, rng: Draws, shape: Shape) -> tuple[np.ndarray, Box]:
        """Whether a try fitted, and its box or else the whole image."""
        given = self._options
        shares = rng.uniform(given.min_random_area, given.max_random_area, TRIES)
        ratios = rng.uniform(*given.ratios, TRIES)
        ratios = np.where(rng.coin(size=TRIES), ratios, 1 / ratios)
        return first_that_fits(rng, shape, shares, ratios, lambda _: Box(0, 0, *shape[:2]))

    def _growth(self, shape: Shape, is_found: Any) -> tuple[tuple[Size, Size], ...]:
        (height, width), wanted = shape[:2], self._options.data_shape[1:]
        height, width = choose(is_found, wanted[0], height), choose(is_found, wanted[1], width)
        height, width = _grown(height, width, wanted[0])
        return (height, width), _grown(width, height, wanted[1])[::-1]


def _grown(side: Any, other: Any, least: int) -> tuple[Size, Size]:
    scaled = (_f(least) / _f(np.maximum(side, 1)) * _f(other)).astype(np.int64)
    scaled = scaled if scaled.ndim else int(scaled)
    return choose(side < least, least, side), choose(side < least, scaled, other)


class _Jitter(_Stage):
    def __init__(self, options: Options) -> None:
        spreads = options.brightness, options.contrast, options.saturation
        self._spreads = np.array([spread for spread in spreads if spread])
        changes = kernels.brightness, kernels.contrast, kernels.saturation
        self._kernels = tuple(change for change, spread in zip(changes, spreads) if spread)

    def _emit_operations(self, image: Builder) -> None:
        for changes, factors in zip(*map(columns, image.draw(self._draw))):
            image.add(op.OneOf(self._kernels, changes, factors))

    def _draw(self, rng: Draws) -> tuple[np.ndarray, np.ndarray]:
        order = rng.permutation(len(self._spreads))
        return order, 1 + self._spreads[order] * rng.uniform(-1, 1, len(self._spreads))


class _ShiftHls(_Stage):
    def _emit_operations(self, image: Builder) -> None:
        image.add(op.RunKernel(kernels.shift_hls, columns(image.draw(self._draw))))

    def _draw(self, rng: Draws) -> np.ndarray:
        spreads = self._options.random_h, self._options.random_l, self._options.random_s
        # A trapezium, so that extremes are rarer.
        return np.trunc((rng.uniform(-1, 1, 3) + 4 * rng.uniform(-1, 1, 3)) / 5 * spreads)


class _MirrorAndNormalize(_Stage):
    """To CHW, and mirrored only after the mean image is subtracted."""

    def __init__(self, options: Options, mean_image: np.ndarray | None) -> None:
        super().__init__(options)
        means = (options.mean_r, options.mean_g, options.mean_b)[: options.data_shape[0]]
        self._is_image = mean_image is not None
        self._means = np.array(means if mean_image is None else mean_image, _f)
        if options.dtype == "int8":
            self._means = _f(np.trunc(self._means + np.copysign(0.5, self._means, dtype=float)))

    def _emit_operations(self, image: Builder) -> None:
        given = self._options
        mirrors = given.mirror or (given.rand_mirror and image.draw(Draws.coin))
        if given.dtype == "uint8":
            image.add(op.Flip(1, mirrors))
            image.add(op.Transpose((2, 0, 1)))
            return
        lines = image.draw(self._draw) if given.dtype == "float32" else (1, 0) * 3
        run = op.RunKernel(kernels.normalize, (mirrors, self._is_image, *lines), self._means)
        dtype = np.dtype(given.dtype)
        after = image.type._replace(shape=given.data_shape, dtype=dtype, layout=Layout.CHW)
        image.add(op.Remake(run, after))

    def _draw(self, rng: Draws) -> tuple[Any, ...]:
        """The gain and the bias of each channel."""
        given = self._options
        contrast, light = (
            _f(rng.uniform(-spread, spread) if spread else 0)
            for spread in (given.max_random_contrast, given.max_random_illumination)
        )
        gain, bias = (contrast + _f(1)) * _f(given.scale), light * _f(given.scale)
        stds = given.std_r, given.std_g, given.std_b
        return tuple(part / _f(std) for std in stds for part in (gain, bias))

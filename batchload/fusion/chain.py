"""Fusion: collect what is to happen to each sample, and merge it into few kernel calls.

A chain never sees pixels, only shapes. It delays three kinds of work, so that later steps can merge
into them: an antialiased resize, then a window (crops, pads and flips), then a lookup table.
"""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any, Iterator, NamedTuple

import numpy as np

from batchload.common.shapes import Shape, Size
from batchload.fusion.program import KernelCall, Program
from batchload.kernels import (
    antialias,
    choice,
    half,
    lookup,
    pointwise,
    resample,
    resize,
    table,
    window,
)
from batchload.kernels.compiler import Kernel
from batchload.kernels.resize import AREA, BILINEAR, NEAREST

UINT8, FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("uint8", "float16", "float32", "float64"))
INT32 = np.dtype(np.int32)

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class _Antialiased(NamedTuple):
    """A resize that waits to learn which part of its result is needed."""

    rectangle: tuple[Size, ...]  # top, left, height and width in its source
    size: tuple[Size, Size]
    interpolation: int


class Chain:
    """The samples of one field, as they will be after the steps so far.

    Any size, and any number that a method takes, may be an array with one entry for each sample.
    Callers check that it fits: a kernel trusts its arguments.
    """

    def __init__(self, shape: Shape, dtype: np.dtype, is_dry: bool = False) -> None:
        self.shape = shape
        self.dtype = dtype
        self._is_reshaped = False
        # A dry chain only works out shapes and dtypes, and compiles nothing.
        self.is_dry = is_dry
        self._address = (lambda kernel, source, target: 0) if is_dry else Kernel.address
        self._formulas = (lambda *_: None) if is_dry else lookup.formulas_for
        self._calls: list[KernelCall] = []
        self._region_read: tuple[Size, ...] | None = None  # of the source, if not all of it is read
        self._first_resize: tuple[Any, ...] | None = None  # while nothing else has been called
        self._first_window: window.Window | None = None  # likewise
        self._stored_shape, self._stored_dtype = shape, dtype  # what the last call writes
        self._active: Any = 1
        self._antialiased: _Antialiased | None = None
        self._window: window.Window | None = None
        self._table: table.Table | None = None

    def finish(self) -> Program:
        self._flush()
        if not self._calls:
            self.move(pointwise.copy)
        elif isinstance(self._calls[-1].args[0], np.ndarray):  # all samples must reach the output
            last = self._calls.pop()
            args = (self.dtype.itemsize, last.address, *last.args)
            address = self._address(choice.or_copy, UINT8, UINT8)
            self._emit(address, args, last.constants, last.work_bytes)
        return Program(self._calls, self.shape, self.dtype, self._region_read)

    # Any kernel

    def call(
        self,
        kernel: Kernel,
        *args: Any,
        shape: Shape | None = None,
        dtype: np.dtype | None = None,
        constants: np.ndarray | None = None,
        work_bytes: Size = 0,
    ) -> None:
        """Append a kernel that computes with the values. `shape` and `dtype` are its result's."""
        self._flush()
        source, self.dtype = self.dtype, self.dtype if dtype is None else dtype
        self.shape = self.shape if shape is None else shape
        self._emit(self._address(kernel, source, self.dtype), args, constants, work_bytes)

    def move(
        self,
        kernel: Kernel,
        *args: Any,
        shape: Shape | None = None,
        constants: np.ndarray | None = None,
        work_bytes: Size = 0,
    ) -> None:
        """Append a kernel that only moves values, so that dtypes of one size share its code."""
        self._flush()
        self.shape = self.shape if shape is None else shape
        bits = _UNSIGNED[self.dtype.itemsize]
        self._emit(self._address(kernel, bits, bits), args, constants, work_bytes)

    @contextlib.contextmanager
    def only(self, chosen: np.ndarray) -> Iterator[None]:
        """Apply the steps inside to the chosen samples. They must keep the dtype and the axes."""
        self._flush()
        outer, before = self._active, self.shape
        self._active = chosen & outer if isinstance(outer, np.ndarray) else chosen
        yield
        self._flush()
        self._active = outer
        self.shape = tuple(
            old if np.all(new == old) else np.where(chosen, new, old)
            for old, new in zip(before, self.shape)
        )
        self._stored_shape = self.shape

    def reshape(self, shape: Shape) -> None:
        self._flush()
        self.shape = self._stored_shape = shape
        self._is_reshaped = True

    # Geometry, on samples of shape (H, W) or (H, W, C)

    @property
    def channels(self) -> Size:
        return self.shape[2] if len(self.shape) == 3 else 1

    def has_size(self, height: Size, width: Size) -> bool:
        same = (self.shape[0] == height) & (self.shape[1] == width)
        # A dry chain has only a trial sample, whose size says nothing of the others'.
        return bool(not self.is_dry and same.all() if isinstance(same, np.ndarray) else same)

    def crop(self, top: Size, left: Size, height: Size, width: Size) -> None:
        is_bare = self._window is None and self._table is None and type(top + left) is int
        if is_bare and top == left == 0 and self.has_size(height, width):
            self.shape = (height, width, *self.shape[2:])
            return
        held = self._open_window()
        held.rows.crop(top, height)
        held.columns.crop(left, width)
        self.shape = (height, width, *self.shape[2:])

    def flip(self, axis: int, where: np.ndarray) -> None:
        held = self._open_window()
        (held.columns if axis else held.rows).flip(where)

    def pad(self, sides: tuple[int, int, int, int], mode: int, fill: np.ndarray | None) -> None:
        """`sides` are top, bottom, left and right; `fill` has a value for each channel."""
        is_first = self._window is None or self._window.mode is None
        byte = self._byte_for(fill) if is_first else None
        if byte is not None:  # so the padding may go before the table
            fill = byte
        elif self._table is not None or not is_first:
            self._flush()
        held = self._open_window()
        held.rows.pad(*sides[:2])
        held.columns.pad(*sides[2:])
        held.mode, held.fill = mode, fill
        self.shape = (held.rows.size, held.columns.size, *self.shape[2:])

    def resize(self, height: Size, width: Size, interpolation: Size) -> None:
        """Resize with one of the codes of `kernels/resize.py`. A crop just before costs nothing."""
        if self.has_size(height, width):
            self.shape = (height, width, *self.shape[2:])
            return
        rectangle = self._rectangle_to_resize(repeats_edge=True)
        is_first = not self._calls
        stored, outer, args = self._stored_shape, self._active, (*rectangle, interpolation)
        shape, channels = (height, width, *self.shape[2:]), self.channels
        grows = (height > rectangle[2]) | (width > rectangle[3])
        is_linear = (interpolation == BILINEAR) | (interpolation == AREA) & grows
        if channels not in (1, 3, 4):  # only for those does halving round as bilinear does
            is_linear = is_linear & ((2 * height != rectangle[2]) | (2 * width != rectangle[3]))
        is_nearest, is_quick = interpolation <= NEAREST, is_linear & (self.dtype == UINT8)
        for append, kernel, chosen in (
            (self.move, resize.nearest, is_nearest),
            (self.call, resize.bilinear_bytes, is_quick),
            (self.call, resample.resample, is_nearest == is_quick),
        ):
            if np.any(chosen):
                # A sample takes only one of the calls, so each starts from the same shape.
                self._stored_shape = stored
                self._active = outer if np.all(chosen) else chosen & outer
                if kernel is resample.resample:
                    work = resample.work_bytes(rectangle[2], rectangle[3], width, channels)
                else:
                    work = resize.work_bytes(width, channels)
                append(kernel, *args, shape=shape, work_bytes=work)
        self._active = outer
        if is_first and not isinstance(outer, np.ndarray):
            reach = 1 if np.all(interpolation <= BILINEAR) else 4
            self._first_resize = rectangle, (height, width), reach

    def resize_antialiased(self, height: Size, width: Size, interpolation: int) -> None:
        """Resize bytes as Pillow does. A crop just before costs nothing, and one after saves."""
        if not self.has_size(height, width):
            rectangle = self._rectangle_to_resize(repeats_edge=False)
            self._antialiased = _Antialiased(rectangle, (height, width), interpolation)
        self.shape = (height, width, *self.shape[2:])

    def _rectangle_to_resize(self, repeats_edge: bool) -> tuple[Size, ...]:
        """Flush, but for a crop that the resize can do: its top, left, height and width."""
        held = self._window if self._antialiased is None else None
        rectangle = (0, 0, *self.shape[:2])
        if held is not None and held.is_plain_crop and self._table is None:
            rectangle, self._window = (held.rows.start, held.columns.start, *self.shape[:2]), None
            self._note_region_read(held)
        elif held is not None and held.mode == window.CONSTANT and repeats_edge:
            # The kernel repeats the edge of what it gets, so one pixel of padding stands for all.
            (top, rows), (left, columns) = held.rows.with_rim(), held.columns.with_rim()
            rectangle = (-top, -left, *self.shape[:2])
            self.crop(top, left, rows, columns)
        self._flush()
        return rectangle

    # Values

    def tabulate(self, step: table.TableStep, axis: int | None = None) -> bool:
        """Fold a step that differs along `axis` at most into a table, if the values allow one."""
        held = self._open_table()
        if held is None or not held.accepts(axis):
            return False
        self._table = table.followed_by(held, step)
        self.dtype = self._table.values.dtype
        return True

    def tabulate_split(self) -> bool:
        """Let a table also turn HWC into CHW, if the values allow one."""
        held = self._open_table()
        if held is None or not held.keeps_pixels_whole or not isinstance(self.channels, int):
            return False
        self._table = table.split(held)
        self.shape = (self.shape[2], *self.shape[:2])
        return True

    def cast(self, dtype: np.dtype) -> None:
        if dtype == self.dtype or self.tabulate(_caster(dtype)):
            return
        if self.dtype == FLOAT16:
            self.call(half.from_half, dtype=FLOAT32)
            self.cast(dtype)
        elif dtype == FLOAT16:
            self.call(half.to_half, dtype=dtype)
        elif self.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
            self.cast(INT32)  # so that it wraps as a C cast does: 300.7 becomes 44
            self.cast(dtype)
        else:
            self.call(pointwise.cast, dtype=dtype)

    def _byte_for(self, fill: np.ndarray | None) -> np.ndarray | None:
        """For each channel, a byte that the held table turns into the fill."""
        if self._table is None or fill is None or not isinstance(self.channels, int):
            return None
        if not self._table.keeps_pixels_whole:
            return None
        matches = table.entries(self._table, self.channels) == fill[:, None]
        return matches.argmax(axis=1).astype(UINT8) if matches.any(axis=1).all() else None

    def _open_window(self) -> window.Window:
        # A table does not care where a pixel is, so a later crop or flip may go before it.
        if self._table is not None and not self._table.keeps_pixels_whole:
            self._flush()
        if self._window is None:
            self._window = window.Window(*self.shape[:2])
        return self._window

    def _open_table(self) -> table.Table | None:
        if self._table is None and self.dtype == UINT8:
            return table.identity(len(self.shape))
        return self._table

    def _flush(self) -> None:
        held_window, held_table = self._window, self._table
        self._window = self._table = None
        if self._antialiased is not None:
            held_window = self._resize_under(self._antialiased, held_window)
        if held_window is not None:
            if held_table is not None and self._compute_colours(held_table, held_window):
                return
            self._cut_out(held_window)
        if held_table is not None and not self._compute_colours(held_table, None):
            self._apply_table(held_table)

    def _resize_under(
        self, held: _Antialiased, through: window.Window | None
    ) -> window.Window | None:
        """Compute the part that the window shows. Returns what the window has yet to do to that."""
        region: tuple[Size, ...] = (0, held.size[0], 0, held.size[1])
        if through is not None and through.region_read() is not None:
            region = (*through.rows.narrow(), *through.columns.narrow())
        top, bottom, left, right = region
        scales = zip(held.rectangle[2:], held.size)
        down, across = (antialias.most_taps(*each, held.interpolation) for each in scales)
        taps = np.maximum(down, across)
        if not (isinstance(self._active, np.ndarray) or self._is_reshaped):
            read = resize.region_read(region, held.rectangle, held.size, taps // 2)
            if not self._calls:
                self._region_read = read
            elif first := self._first_window:  # as for a flip before the resize
                self._region_read = *first.rows.behind(*read[:2]), *first.columns.behind(*read[2:])
        result, self._antialiased = (self.shape, self.dtype), None
        self.shape, self.dtype = (bottom - top, right - left, *self._stored_shape[2:]), UINT8
        order = antialias.goes_down_first(held.rectangle, held.size)
        args = (*held.rectangle, *held.size, top, left, held.interpolation, taps, order)
        work = antialias.work_bytes(held.rectangle, self.shape, taps, self.channels)
        self._emit(self._address(antialias.resize, UINT8, UINT8), args, work_bytes=work)
        self.shape, self.dtype = result
        return None if through is None or through.is_plain_crop else through

    def _cut_out(self, held: window.Window) -> None:
        result = self.shape, self.dtype
        self.shape = (held.rows.size, held.columns.size, *self._stored_shape[2:])
        self.dtype = self._stored_dtype
        spans = (*held.rows.args(), *held.columns.args())
        self._note_region_read(held)
        if held.mode in (None, window.CONSTANT):
            blank = None if held.fill is None else np.tile(held.fill, _largest(held.columns.size))
            self.move(window.copy_window, *spans, constants=blank)
        else:
            self.move(window.extend_window, *spans, held.mode)
        if len(self._calls) == 1 and held.mode is None and self._region_read is not None:
            self._first_window = held
        self.shape, self.dtype = result

    def _note_region_read(self, held: window.Window) -> None:
        region = held.region_read()
        if region is None or isinstance(self._active, np.ndarray) or self._is_reshaped:
            return
        if self._first_resize is not None:
            self._region_read = resize.region_read(region, *self._first_resize)
        elif not self._calls:
            self._region_read = region

    def _compute_colours(self, held: table.Table, through: window.Window | None) -> bool:
        """Cut out a window and split it by a table in one pass, if they allow that."""
        if not held.is_split or self.shape[0] != 3:
            return False
        cut = through or window.Window(*self.shape[1:])
        is_wide = _smallest(cut.columns.size) - cut.columns.padding >= lookup.LANES
        kernel = lookup.compute_colours
        formulas = self._formulas(held, 3, kernel) if is_wide else None
        if formulas is None or cut.mode not in (None, window.CONSTANT):
            return False
        fill = (0, 0, 0) if cut.fill is None else table.entries(held, 3)[range(3), cut.fill]
        if through is not None:
            self._note_region_read(through)
        args = (*cut.rows.args(), *cut.columns.args(), *fill)
        self._emit(self._address(kernel, UINT8, FLOAT32), args, formulas, work_bytes=8)
        return True

    def _apply_table(self, held: table.Table) -> None:
        axis = 0 if held.is_split else held.axis
        channels = 1 if axis is None else int(self.shape[axis])
        layout = lookup.SPLIT if held.is_split else lookup.PIXELS
        layout = lookup.PLANES if channels == 1 or not (axis or held.is_split) else layout
        kernel, formulas = lookup.compute_planes, None
        if layout == lookup.PLANES and _smallest(math.prod(self.shape)) >= channels * lookup.LANES:
            formulas = self._formulas(held, channels, kernel)
        if formulas is not None:
            self._emit(self._address(kernel, UINT8, FLOAT32), (channels,), formulas, work_bytes=8)
        else:
            address = self._address(lookup.look_up, UINT8, _UNSIGNED[self.dtype.itemsize])
            self._emit(address, (channels, layout), table.entries(held, channels))

    def _emit(
        self,
        address: int,
        args: tuple[Any, ...],
        constants: np.ndarray | None = None,
        work_bytes: Size = 0,
    ) -> None:
        args = (self._active, *_three_sizes(self._stored_shape), *_three_sizes(self.shape), *args)
        target_bytes = _largest(math.prod(self.shape)) * self.dtype.itemsize
        self._calls.append(KernelCall(address, args, constants, target_bytes, _largest(work_bytes)))
        self._stored_shape, self._stored_dtype = self.shape, self.dtype
        self._first_resize = self._first_window = None


def _three_sizes(shape: Shape) -> Shape:
    if len(shape) <= 3:
        return shape + (1,) * (3 - len(shape))
    return shape[0], math.prod(shape[1:-1]), shape[-1]


def _largest(size: Any) -> int:
    return int(size.max() if isinstance(size, np.ndarray) else size)


def _smallest(size: Any) -> int:
    return int(size.min() if isinstance(size, np.ndarray) else size)


@functools.lru_cache(maxsize=None)
def _caster(dtype: np.dtype) -> table.TableStep:
    return lambda values: values.astype(dtype)

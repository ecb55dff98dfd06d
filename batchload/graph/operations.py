"""The operations of a graph. Each is a record, whose `result` method gives the type after it.

Any number in one may be a `Param`. `fusion/rules.py` turns operations into kernel calls, and
`steps/batch_passes.py` runs those that need a whole batch.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Callable, Hashable, Iterable, NamedTuple, Union

import numpy as np

from batchload.bridge.arrays import ArrayLibrary
from batchload.graph.coordinates import OtherField
from batchload.graph.params import Number, Param, compute
from batchload.graph.types import ArrayType, Layout, Role

if TYPE_CHECKING:
    from batchload.kernels.compiler import Kernel

NEAREST, BILINEAR, CUBIC, AREA, LANCZOS, AUTO, RANDOM = 0, 1, 2, 3, 4, 9, 10

_FLOAT32 = np.dtype(np.float32)
_TRANSPOSED: dict[tuple[Layout, tuple[int, ...]], Layout] = {
    (Layout.HWC, (2, 0, 1)): Layout.CHW,
    (Layout.CHW, (1, 2, 0)): Layout.HWC,
}


# Geometry, on the first two axes unless it says otherwise


class Crop(NamedTuple):
    top: Number
    left: Number
    height: Number
    width: Number

    def result(self, given: ArrayType) -> ArrayType:
        return given.resized(self.height, self.width)


class CropAroundBoxes(Crop):
    """Keeps only the boxes whose centre it holds."""


class Pad(NamedTuple):
    sides: tuple[Number, Number, Number, Number]  # top, bottom, left and right
    mode: int
    fill: np.ndarray | None  # a value for each channel, in constant mode
    mask_value: float = 0

    def result(self, given: ArrayType) -> ArrayType:
        top, bottom, left, right = self.sides
        return given.resized(given.shape[0] + (top + bottom), given.shape[1] + (left + right))


class Flip(NamedTuple):
    axis: int
    where: bool | Param
    pairs: tuple[tuple[int, int], ...] = ()  # of keypoints that change places

    def result(self, given: ArrayType) -> ArrayType:
        return given


class Resize(NamedTuple):
    height: Number
    width: Number
    interpolation: Number

    def result(self, given: ArrayType) -> ArrayType:
        return given.resized(self.height, self.width)


class PillowResize(Resize):
    """As Pillow has it: nearest goes by the pixels' centres, and the other filters antialias."""


class QuarterTurns(NamedTuple):
    """Counter-clockwise, from 0 to 3 times."""

    turns: Param

    def size_after(self, height: Any, width: Any) -> tuple[Any, Any]:
        if (height == width) is True:
            return height, width
        growth = self.turns % 2 * (width - height)
        return height + growth, width - growth

    def result(self, given: ArrayType) -> ArrayType:
        return given.resized(*self.size_after(*given.shape[:2]))


class Rotate(NamedTuple):
    """Bilinear on CHW, with zeros outside."""

    degrees: float | Param
    zoom: int
    mask_value: float

    def result(self, given: ArrayType) -> ArrayType:
        return given


class Affine(NamedTuple):
    """The 2×3 matrix maps an output (x, y) to the input's, both measured from the centre."""

    matrix: tuple[float | Param, ...]
    fill: np.ndarray
    mask_value: float
    interpolation: int = NEAREST

    def result(self, given: ArrayType) -> ArrayType:
        return given


class Perspective(Affine):
    """The same with a 3×3 matrix, on (x, y, 1)."""


# Other ways to move values


class Transpose(NamedTuple):
    axes: tuple[int, ...]

    def result(self, given: ArrayType) -> ArrayType:
        layout = given.layout
        if layout is None and len(given.shape) == 3 and not given.ends_wide:
            layout = None if given.may_start_with((1, 2, 3, 4)) else Layout.HWC
        shape = tuple(given.shape[axis] for axis in self.axes)
        return given._replace(shape=shape, layout=layout and _TRANSPOSED.get((layout, self.axes)))


class Reshape(NamedTuple):
    shape: tuple[int, ...]

    def result(self, given: ArrayType) -> ArrayType:
        return given._replace(shape=self.shape, layout=None)


class View(NamedTuple):
    """Any other slice: where it starts in the sample and how it steps, counted in elements."""

    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]

    def result(self, given: ArrayType) -> ArrayType:
        return given._replace(shape=self.shape, layout=None)


class Gather(NamedTuple):
    """For each element of the result, the number of an element of the sample."""

    indices: np.ndarray

    def result(self, given: ArrayType) -> ArrayType:
        return given._replace(shape=self.indices.shape, layout=None)


# Values


class Cast(NamedTuple):
    dtype: np.dtype

    def result(self, given: ArrayType) -> ArrayType:
        return given._replace(dtype=self.dtype)


@dataclasses.dataclass(frozen=True)
class ToTensor:
    """From HWC to float32 CHW, divided by 255."""

    def result(self, given: ArrayType) -> ArrayType:
        height, width, channels = given.shape
        return given._replace(shape=(channels, height, width), dtype=_FLOAT32, layout=Layout.CHW)


class Normalize(NamedTuple):
    """On CHW, with one value or one for each channel."""

    means: tuple[float, ...]
    stds: tuple[float, ...]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        means, stds = np.array([self.means, self.stds], np.float32)[:, :, None, None]
        return (images - means) / stds

    def result(self, given: ArrayType) -> ArrayType:
        return given


class Scale(NamedTuple):
    """(x * factor + offset) / divisor in float32, with one of each or one for each along `axis`."""

    axis: int | None  # the first or the last
    factors: tuple[Any, ...] = ()
    offsets: tuple[Any, ...] = ()
    divisors: tuple[Any, ...] = ()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        ufuncs: tuple[np.ufunc, ...] = np.multiply, np.add, np.divide
        for apply, operands in zip(ufuncs, self[1:]):
            if operands:
                line = np.array(operands, np.float32)
                if self.axis == 0:
                    line = line.reshape(-1, *[1] * (images.ndim - 2))
                elif self.axis:  # whole rows, since NumPy is slow to broadcast a few values
                    line = np.tile(line, (images.shape[-2], 1))
                images = apply(images, line)
        return images

    def result(self, given: ArrayType) -> ArrayType:
        return given


class Colour(NamedTuple):
    """One of MXNet's colour operators on HWC, with the numbers that it drew."""

    kind: str  # brightness, contrast, saturation, hue or lighting
    amounts: tuple[Any, ...]

    def result(self, given: ArrayType) -> ArrayType:
        return given


@dataclasses.dataclass(frozen=True, eq=False)
class Pointwise:
    """The user's own call on arrays of `library`, made on a table of 256 bytes or on the batch.

    So no rule for dtypes is modelled, and every quirk of that library is kept.
    """

    function: Callable[[Any], Any]
    library: ArrayLibrary
    after: ArrayType
    lengths: dict[int, int]  # of the axes along which its constants differ
    suits_any_shape: bool

    def result(self, given: ArrayType) -> ArrayType:
        return given._replace(library=self.after.library, dtype=self.after.dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class OnNumbers:
    """A function from a batch's numbers to new ones, for a field that is a single number."""

    function: Callable[[np.ndarray], np.ndarray]
    after: ArrayType
    is_cast: bool = False

    def result(self, given: ArrayType) -> ArrayType:
        return self.after


class RunKernel(NamedTuple):
    """A kernel that keeps the type, and leaves every pixel where it is."""

    kernel: Kernel
    args: tuple[float | Param, ...] = ()
    constants: np.ndarray | None = None
    only_copies: bool = False  # so that dtypes of one size share its code
    work_bytes: Number = 0

    def result(self, given: ArrayType) -> ArrayType:
        return given


class FillBox(RunKernel):
    """Its first four args are the edges of a box, in pixels."""


class Remake(NamedTuple):
    """A kernel whose result is of another type. No mask or box can follow it."""

    kernel: RunKernel
    after: ArrayType

    def result(self, given: ArrayType) -> ArrayType:
        return self.after


class OneOf(NamedTuple):
    """For each sample, one of several kernels that read a single number."""

    kernels: tuple[Kernel, ...]
    choice: Param
    amount: Param
    work_bytes: int = 0

    def result(self, given: ArrayType) -> ArrayType:
        return given


# Control


class Branch(NamedTuple):
    """Operations for the chosen samples only. They keep the dtype and the axes."""

    chosen: Param
    operations: tuple[Operation, ...]

    def result(self, given: ArrayType) -> ArrayType:
        after = result_of(self.operations, given)
        sizes = zip(given.shape, after.shape)
        return given._replace(shape=tuple(self._either(old, new) for old, new in sizes))

    def _either(self, old: Number, new: Number) -> Number:
        is_same = old is new or (isinstance(old, int) and isinstance(new, int) and old == new)
        return old if is_same else compute(np.where, self.chosen, new, old)


class Check(NamedTuple):
    """Refuses the first sample for which `holds` is false, with `complaint(*its_shapes)`."""

    holds: bool | Param
    shapes: tuple[tuple[Number, ...], ...]
    complaint: Callable[..., str]

    def result(self, given: ArrayType) -> ArrayType:
        return given


# On a whole batch


class Mix(NamedTuple):
    """Mixes each sample with the row `partners` of its batch. It keeps `shares` of itself."""

    kernel: RunKernel
    partners: Param
    shares: Param
    as_weights: Callable[[np.ndarray], np.ndarray]  # gives labels a weight for each class

    def result(self, given: ArrayType) -> ArrayType:
        return given


class MixLabels(NamedTuple):
    mix: Mix

    def result(self, given: ArrayType) -> ArrayType:
        return given


@dataclasses.dataclass(frozen=True, eq=False)
class CallUser:
    """The methods of a `Transform` that the user wrote. Nothing is known of what they return."""

    draw: Callable[..., Any]
    apply: Callable[[np.ndarray, Any], Any]
    rules: dict[Role, Callable[[np.ndarray, Any], Any]]  # the `apply` of the fields that follow
    name: str
    stream: int
    lead: Hashable  # the field whose shape `draw` is told

    def result(self, given: ArrayType) -> ArrayType:
        return given


@dataclasses.dataclass(frozen=True, eq=False)
class Annotate:
    """Boxes or keypoints. They are `given` as they were read from `field`, and become `rows`."""

    role: Role
    field: Hashable
    given: Param
    rows: Param
    min_visibility: float
    boxes: Annotate | None = None  # which keypoints follow if there is a set for each object
    # Fields that must not have a row for each box if one is dropped. None once labels= is given.
    others: tuple[OtherField, ...] | None = ()
    users_rule: CallUser | None = None  # which may drop more boxes afterwards

    def result(self, given: ArrayType) -> ArrayType:
        return given


@dataclasses.dataclass(frozen=True, eq=False)
class FollowBoxes:
    """Labels or instances, whose rows are dropped and moved up with the `boxes`."""

    role: Role
    read: Callable[..., Any]
    boxes: Annotate | None
    operations: tuple[Operation, ...] = ()  # for each instance's mask
    sizes: tuple[tuple[Number, ...], ...] = ()  # of the image, before and after those

    def result(self, given: ArrayType) -> ArrayType:
        return given


Operation = Union[
    Crop, CropAroundBoxes, Pad, Flip, Resize, PillowResize,
    QuarterTurns, Rotate, Affine, Perspective,
    Transpose, Reshape, View, Gather,
    Cast, ToTensor, Normalize, Scale, Colour, Pointwise, OnNumbers,
    RunKernel, FillBox, Remake, OneOf,
    Branch, Check,
    Mix, MixLabels, CallUser, Annotate, FollowBoxes,
]  # fmt: skip


def result_of(operations: Iterable[Operation], given: ArrayType) -> ArrayType:
    for operation in operations:
        given = operation.result(given)
    return given


def is_approximate(operations: Iterable[Operation], given: ArrayType) -> bool:
    """Whether kernels may give floats whose last bits are not MXNet's."""
    for operation in operations:
        if type(operation) is Branch and is_approximate(operation.operations, given):
            return True
        if type(operation) is Rotate or (
            type(operation) is Resize
            and given.dtype.kind == "f"
            and operation.interpolation is not NEAREST
        ):
            return True
        given = operation.result(given)
    return False

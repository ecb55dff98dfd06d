"""Collect the operations that a transform emits for one field."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Hashable, Iterator, Sequence

import numpy as np

from batchload.common.arguments import fill_values
from batchload.common.errors import InputError, shape_text
from batchload.graph.operations import Branch, Check, Crop, Operation, Pad, result_of
from batchload.graph.params import TRIAL_TASK, Number, Param, compute, examples, unpacked
from batchload.graph.types import ArrayType, Layout, Role, fixed_sizes
from batchload.sampling.draws import Draws, branch, count_drawn, draw_for_batch

_COMPUTED_WITH = tuple(map(np.dtype, ("uint8", "float32", "float64")))


class Builder:
    """`owner` is the transform, which errors name. Its draws come from `stream`.

    `look` returns the field's type. It is called only on demand, since it may read the batch.
    """

    def __init__(
        self, look: Callable[[], ArrayType], owner: object, stream: int, lead: Hashable = 0
    ) -> None:
        self.operations: list[Operation] = []
        self.known_type: ArrayType | None = None
        self.given_layout: Layout | None = None  # the first layout that the transform required
        self.factor: Number = 1  # for a paired image, its size over that of the smallest
        self.has_drawn = False
        self.stream = stream
        self.lead = lead  # the first of the fields that the transform is applied to
        # Returns the image's boxes after some operations and which are kept, or None without boxes.
        self.boxes_after: Callable[[list[Operation]], tuple[Param, Param] | None] = lambda _: None
        self._look, self._owner, self._used = look, owner, 0
        self._outer: list[Operation] = []  # what came before the open branches

    @property
    def type(self) -> ArrayType:
        if self.known_type is None:
            self.known_type = self._look()
        return self.known_type

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.type.shape

    def add(self, operation: Operation) -> None:
        self.known_type = result_of([operation], self.type)
        self.operations.append(operation)

    def draw(self, function: Callable[..., Any], *args: Any) -> Any:
        """What `function(rng, *args)` gives for each batch."""
        stream = self.stream, self._used
        rng = Draws(TRIAL_TASK, *stream)
        param = Param(function(rng, *examples(args)), function, args, stream)
        self._used = count_drawn(rng)
        self.has_drawn |= self._used > 0
        return unpacked(param)

    def draw_for_batch(self, every: int, choices: Sequence[tuple[int, ...]]) -> tuple[Param, ...]:
        """One of the choices, as plain numbers that stay for `every` batches."""

        def choose(rng: Draws, at: int) -> int:
            return choices[draw_for_batch(rng, every) % len(choices)][at]

        params = []
        for at, example in enumerate(choices[0]):
            params.append(Param(np.array([example]), choose, (at,), (self.stream, 0)))
            params[-1].is_supplied = True  # a position alone does not say which batch it is in
        self.has_drawn = True
        return tuple(params)

    def boxes(self) -> tuple[Param, Param] | None:
        """The image's boxes as they are by now, and which of those count."""
        return self.boxes_after([*self._outer, *self.operations])

    @contextlib.contextmanager
    def only(self, chosen: Param) -> Iterator[None]:
        """What is added inside applies to the chosen samples."""
        outer, before, self.operations = self.operations, self.type, []
        earlier, self._outer = self._outer, [*self._outer, *outer]
        yield
        inner, self.operations, self._outer = tuple(self.operations), outer, earlier
        self.known_type = before._replace(layout=self.type.layout)
        if len(inner) == 1 and isinstance(pad := inner[0], Pad):  # so that it still fuses
            top, bottom, left, right = (side * chosen for side in pad.sides)
            self.add(pad._replace(sides=(top, bottom, left, right)))
        elif inner:
            self.add(Branch(chosen, inner))

    def one_of(
        self, choice: Param, options: Sequence[Callable[[], None]], is_complete: bool
    ) -> None:
        """For each sample, what the option with the number `choice` adds, if there is one."""
        before, earlier, branches = self.type, self.operations, []
        sizes: set[Any] = set()
        for number, emit in enumerate(options):
            # Its samples have had none of the other options, so it starts as the first did.
            self.operations, self.known_type = list(earlier), before
            with self.only(choice == number):
                emit()
                sizes.add(fixed_sizes(self.type.size))
            branches += self.operations[len(earlier) :]
        self.operations, self.known_type = earlier, before._replace(layout=self.type.layout)
        for operation in branches:
            self.add(operation)
        size, *other_sizes = sizes
        is_one_size = is_complete and not other_sizes and None not in size
        if is_one_size and self.type.is_ragged and self.type.layout is Layout.HWC:
            self.add(Crop(0, 0, *size))  # which only says that all are of one size

    @contextlib.contextmanager
    def member(self, owner: object, number: int) -> Iterator[None]:
        """Within this block, `owner` emits: a nested transform with its own random stream."""
        outer = self._owner, self.stream, self._used
        self._owner, self.stream, self._used = owner, branch(self.stream, number), 0
        yield
        self._owner, self.stream, self._used = outer

    def require(self, holds: Any, need: str) -> None:
        """Refuse now what no sample can meet, and check the rest for each batch."""
        owner, given = self._owner, self.type
        if isinstance(holds, Param):
            check = Check(holds, (given.shape,), lambda it: f"is {it} at {owner!r}, which {need}")
            self.add(check)
        elif not holds:
            what = "masks" if given.role is Role.MASK else "samples"
            got = f"{shape_text(given.shape)} {given.dtype}"
            need += ". For videos, put it inside Clip" * (len(given.shape) == 4)
            raise InputError(f"{owner!r} got {what} of {got}, but {need}")

    def require_image(self) -> None:
        self.require(len(self.shape) in (2, 3), "needs images, which have 2 or 3 axes")
        channels = self.type.channels
        if isinstance(channels, Param):
            owner, usual = self._owner, compute(_commonest, channels)
            self.add(
                Check(
                    channels == usual,
                    (self.shape, (usual,)),
                    lambda it, count: (
                        f"is {it} at {owner!r}, which needs {count} channels like the other samples"
                    ),
                )
            )
            # No batch of this type passes that check, so any number will do from here on.
            shape = tuple(3 if size is channels else size for size in self.shape)
            self.known_type = self.type._replace(shape=shape)

    def require_hwc(self, fix: str = "put it before ToTensor") -> None:
        self.require_image()
        holds = self.type.likely_layout is Layout.HWC
        self.require(holds, f"needs them as {Layout.HWC.value}; {fix}")
        self._assume_layout(Layout.HWC, unless_it_looks_like=Layout.CHW)

    def require_chw(self, channels: tuple[int, ...] = (1, 3), moves: bool = False) -> None:
        given = self.type
        holds = len(given.shape) == 3 and given.layout is not Layout.HWC
        if holds and given.layout is None:
            is_fixed = isinstance(given.shape[0], int)
            holds = given.may_start_with(channels) or (is_fixed and given.ends_wide)
        self.require(holds, f"needs them as {Layout.CHW.value}; put it after ToTensor")
        self._assume_layout(Layout.CHW, unless_it_looks_like=Layout.HWC if moves else None)

    def require_clear_layout(self) -> None:
        """For a transform that takes both layouts: refuse a shape that could be either."""
        fix = 'say where the channels are with transform_batch(..., layout="HWC") or "CHW"'
        holds = not self.type.layout_in_doubt or self.type.looks_like(Layout.HWC)
        self.require(holds, f"cannot tell their layout; {fix}")

    def _assume_layout(self, layout: Layout, unless_it_looks_like: Layout | None) -> None:
        if unless_it_looks_like and self.type.layout_in_doubt:
            need = f"needs them as {layout.value}; if that is their layout, say so with "
            need += f'transform_batch(..., layout="{layout.name}")'
            self.require(not self.type.looks_like(unless_it_looks_like), need)
        self.given_layout = self.given_layout or layout
        self.known_type = self.type._replace(layout=layout)

    def require_pixels(self) -> None:
        self.require(compute(_has_pixels, *self.shape[:2]), "needs at least one pixel")

    def require_arithmetic(self, unless: Any = False) -> None:
        if self.type.dtype not in _COMPUTED_WITH:
            self.require(unless, "needs uint8 or float32; put Cast('float32') before it")

    def filling(self, value: Any) -> np.ndarray:
        """`value` for each channel, in the field's dtype."""
        fill = fill_values(value, self.type.channels, self.type.dtype)
        fix = "give one value or one for each channel, within the dtype's range"
        self.require(fill is not None, f"cannot fill them with {value}; {fix}")
        return np.asarray(fill)


def _commonest(counts: np.ndarray) -> np.ndarray:
    return np.full_like(counts, np.bincount(counts).argmax())


def _has_pixels(height: Any, width: Any) -> Any:
    return (height > 0) & (width > 0)

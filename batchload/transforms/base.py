"""What every transform is: a draw of parameters for each sample, and then no more randomness."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from typing import Any, Callable

import numpy as np

from batchload.bridge.arrays import ArrayLibrary
from batchload.bridge.block_child import BlockChild
from batchload.common.errors import InputError, RowProblem
from batchload.common.naming import location_of
from batchload.common.stored import stored
from batchload.graph.builder import Builder
from batchload.graph.coordinates import PADDING
from batchload.graph.operations import CallUser
from batchload.graph.types import ArrayType, Role
from batchload.sampling.draws import Draws
from batchload.steps.attached import Emitter
from batchload.steps.base import ExplainRow
from batchload.steps.direct import apply_directly
from batchload.steps.guards import Guards

_ORDINARY_IMAGES = (
    ArrayType(ArrayLibrary.NUMPY, (None, None, 3), np.dtype(np.uint8)),
    ArrayType(ArrayLibrary.NUMPY, (3, None, None), np.dtype(np.float32)),
)

_methods_of = operator.attrgetter(
    "draw", "apply_batch", "apply_masks", "apply_boxes", "apply_keypoints"
)


class Transform(Emitter, BlockChild):
    """The base class for a random batch transform of your own.

    Override `draw` to choose parameters for each sample, and `apply_batch` to apply them without
    any further randomness. The transform is then seeded like the built-in ones, and can be called
    on one image or on a batch, as NDArray, ``mx.np`` or NumPy.

    Attributes
    ----------
    thread_safe : bool
        Set it to True in your class if its methods may run on several threads at once. The loader
        can then prefetch it and all that follows it. By default it runs in the calling thread.

    Examples
    --------
    >>> import numpy as np
    >>> class RandomInvert(Transform):
    ...     def draw(self, rng, shape):
    ...         return rng.coin(0.5)
    ...     def apply_batch(self, images, inverted):
    ...         return np.where(inverted[:, None, None, None], 255 - images, images)
    >>> RandomInvert()(np.zeros((8, 32, 32, 3), np.uint8)).shape
    (8, 32, 32, 3)
    """

    def draw(self, rng: Draws, shape: tuple[int, ...]) -> Any:
        """Return parameters with a row for each sample. `shape` is the shape of one sample."""
        return None

    def apply_batch(self, images: np.ndarray, params: Any) -> np.ndarray:
        """Return the new batch. `images` is a read-only NumPy array of shape ``(N, *shape)``."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_batch(images, params)")

    def apply_masks(self, masks: np.ndarray, params: Any) -> np.ndarray:
        """Return the new masks. Override it if the transform moves pixels.

        Instances arrive here too, with the objects as their channels.
        """
        return masks

    def apply_boxes(self, boxes: np.ndarray, params: Any) -> np.ndarray:
        """Likewise for boxes of shape (N, most, columns). Padding stays, and -1 drops a row."""
        return boxes

    def apply_keypoints(self, keypoints: np.ndarray, params: Any) -> np.ndarray:
        """Likewise for keypoints, which have one more axis if there is a set for each object."""
        return keypoints

    def __call__(self, *fields: Any) -> Any:
        return self.forward(*fields)

    def forward(self, images: Any) -> Any:
        """Transform one image, or a batch if there are four axes."""
        return apply_directly([self], images)

    def _emit_operations(self, image: Builder) -> None:
        rules: dict[Role, Callable[..., Any]] = {
            Role.MASK: self.apply_masks,
            Role.INSTANCES: _as_channels(self.apply_masks),
            Role.BOXES: _keeping_padding(self.apply_boxes),
            Role.KEYPOINTS: _keeping_padding(self.apply_keypoints),
        }
        methods = self.draw, self.apply_batch, rules
        image.operations.append(CallUser(*methods, type(self).__name__, image.stream, image.lead))

    def _watch_settings(self, guards: Guards) -> list[Any]:
        guards.equal(_methods_of, self)
        return []

    def _explain_row(self) -> ExplainRow:
        runs = "batched" if self.thread_safe else "batched, in the calling thread"
        return ExplainRow(repr(self), runs, location_of(self.apply_batch))

    def __repr__(self) -> str:
        shown = []
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = vars(self).get(f"_{name}", vars(self).get(name, parameter.default))
            if repr(value) != repr(parameter.default):
                is_required = parameter.default is parameter.empty
                shown.append(repr(value) if is_required else f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


def _as_channels(method: Callable[[np.ndarray, Any], Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def apply(instances: np.ndarray, params: Any) -> Any:
        return np.moveaxis(method(np.moveaxis(instances, 1, -1), params), -1, 1)

    return apply


def _keeping_padding(method: Callable[[np.ndarray, Any], Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def apply(rows: np.ndarray, params: Any) -> Any:
        result = method(rows, params)
        if not isinstance(result, np.ndarray) or result.shape != rows.shape:
            raise ValueError(f"{method.__name__} must return an array of the shape that it got")
        is_padding = (rows == PADDING).all(axis=-1, keepdims=True)
        return np.where(is_padding, PADDING, result).astype(np.float32)

    return apply


@stored
class BuiltIn(Transform):
    """A transform that emits operations for kernels."""

    thread_safe = _joins_neighbours = True

    def __init_subclass__(cls) -> None:
        if ignored := sorted({"draw", "apply_batch", "apply_masks"} & set(vars(cls))):
            raise TypeError(
                f"{cls.__name__} defines {ignored[0]}, which a built-in transform never calls; "
                "subclass Transform, or override forward"
            )

    def _require_no_clip(self, sample: Any) -> None:
        """Called per sample, a random transform would mistake a clip for a batch of images."""
        if getattr(sample, "ndim", 0) == 4 and self._draws():
            text = f"has four axes, so {self!r} would draw for each frame apart; put it inside Clip"
            raise RowProblem(0, text, InputError)

    def _draws(self) -> bool:
        """Whether it draws at random for an ordinary image, before or after `ToTensor`."""
        for given in _ORDINARY_IMAGES:
            builder = Builder(given.with_params, self, stream=0)
            with contextlib.suppress(InputError):
                self._emit_operations(builder)
            if builder.has_drawn:
                return True
        return False

    def _watch_settings(self, guards: Guards) -> list[Any]:
        for name in list(vars(self)):  # a subclass may call `__init__` again, for another size
            if name.startswith("_"):
                guards.attribute(self, name)
        return []

    def _explain_row(self) -> ExplainRow:
        return ExplainRow(" ".join(repr(self).split()), "fused kernel")

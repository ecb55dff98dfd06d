"""`show`: draw a batch of images as a grid."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, Callable, Mapping, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.checking import overlays
from batchload.common.errors import shape_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELL_INCHES = 1.5
_CHANNELS = (1, 3, 4)


def show(
    batch: Any,
    titles: Sequence[Any] | None = None,
    *,
    columns: int = 8,
    limit: int = 32,
    masks: Any = None,
    boxes: Any = None,
    keypoints: Any = None,
    instances: Any = None,
    labels: Any = None,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
) -> Figure:
    """Draw the images of a batch as a grid. Needs matplotlib, which the extra ``plot`` installs.

    uint8 images, and floats that all lie in 0..1, are drawn as they are. Any others, such as
    normalized ones, are stretched to the range of the batch, so they stay comparable.

    Parameters
    ----------
    batch : array, list, tuple or dict
        What a loader yields: its first field is drawn, and a second one of class numbers or soft
        labels gives the titles. Or the images alone, as (N, H, W, C), (N, C, H, W), (N, H, W) or a
        list of images of any sizes.
    titles : sequence, optional
        A title for each image, in the place of the labels.
    columns : int
        The number of images in a row.
    limit : int
        The most images to draw.
    masks, boxes, keypoints, instances : int, key or array, optional
        What to draw over the images: a field of the batch, or an entry for each image. Without
        any of the four, fields are recognised by their shapes.
    labels : int, key or array, optional
        The class of each box, in the place of the boxes' fifth column.
    class_names : sequence or dict of str, optional
        Shown in the place of class numbers, on boxes and in titles.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook displays it. In a script, call ``plt.show()`` or its ``savefig``.

    Examples
    --------
    >>> figure = show([np.zeros((4, 3, 32, 32), np.float32), np.arange(4)])
    >>> [axes.get_title() for axes in figure.axes]
    ['0', '1', '2', '3']
    """
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("batchload.show needs matplotlib: pip install matplotlib") from error
    if columns < 1 or limit < 1:
        raise ValueError(f"show: columns and limit must be at least 1, not {columns} and {limit}")
    samples, fields = _images_and_fields(batch)
    classes = _values(list(fields.values())[1]) if len(fields) > 1 else None
    if titles is not None and len(titles) != len(samples):
        raise ValueError(f"show got {len(titles)} titles for {len(samples)} images")
    samples = list(map(_channels_last, samples))
    asked = {"masks": masks, "boxes": boxes, "instances": instances}
    asked.update(keypoints=keypoints, labels=labels)
    layers = overlays.find(fields, asked, [image.shape[:2] for image in samples])
    images = _displayable(samples[:limit])
    name_of = functools.partial(_class_name, class_names)
    texts = (
        _titles(classes, len(samples), name_of)
        if titles is None
        else list(map(str, _values(titles)))
    )
    columns = min(columns, len(images))
    rows = math.ceil(len(images) / columns)
    size = columns * _CELL_INCHES, rows * _CELL_INCHES * (1.15 if texts else 1)
    figure = pyplot.figure(figsize=size, constrained_layout=True)
    for number, image in enumerate(images):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
        axes.set_autoscale_on(False)
        overlays.draw(axes, layers, number, name_of)
        if texts:
            axes.set_title(texts[number].replace("$", r"\$"), fontsize=9)  # text, not a formula
    if "inline" in pyplot.get_backend():
        figure._repr_html_ = functools.partial(_leave_to_notebook, figure)  # type: ignore[method-assign]
    return figure


def _leave_to_notebook(figure: Figure) -> None:
    """A notebook draws a cell's value, and then every open figure. This is called for the value."""
    from matplotlib import pyplot

    pyplot.close(figure)


def _class_name(names: Any, number: Any) -> str:
    if isinstance(number, (str, bytes)):
        return str(number)
    known = names if isinstance(names, Mapping) else dict(enumerate(() if names is None else names))
    return str(known.get(number, f"{number:g}" if isinstance(number, float) else number))


def _values(field: Any) -> Any:
    return arrays.view(field) if arrays.is_mxnet(field) else field


def _images_and_fields(batch: Any) -> tuple[list[np.ndarray], dict[Any, Any]]:
    fields, keys = {}, list(batch) if isinstance(batch, dict) else None
    if isinstance(batch, dict):
        batch = list(batch.values())
    if isinstance(batch, (list, tuple)) and batch and _are_fields(batch):
        batch, fields = batch[0], dict(zip(keys or range(len(batch)), batch))
    batch = _values(batch)
    if not isinstance(batch, (list, tuple, np.ndarray)) or getattr(batch, "ndim", 1) == 0:
        raise TypeError(
            f"show takes a batch, such as next(iter(loader)), not {type(batch).__name__}"
        )
    if not len(batch):
        raise ValueError("show got a batch without images")
    if isinstance(batch, np.ndarray) and batch.ndim in (2, 3) and _is_one_image(batch.shape):
        batch = [batch]
    return [np.asarray(_values(image)) for image in batch], fields


def _are_fields(parts: Sequence[Any]) -> bool:
    """Whether a list is a loader's fields, and not images."""
    if isinstance(parts[0], (list, tuple)):
        return True
    ranks = [getattr(part, "ndim", 0) for part in parts]
    return ranks[0] == 4 or min(ranks) < 2 or ranks[1:2] == [2] != ranks[:1]


def _is_one_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or shape[2] in _CHANNELS or shape[0] in (1, 3)


def _channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 3 and image.shape[2] not in _CHANNELS:
        image = image.transpose(1, 2, 0) if image.shape[0] in _CHANNELS else image
    if image.ndim != 2 and (image.ndim != 3 or image.shape[2] not in _CHANNELS):
        raise ValueError(
            f"show got samples of {shape_text(image.shape)}, but needs images with 1, 3 or 4 "
            "channels, first or last"
        )
    return image[..., 0] if image.shape[2:] == (1,) else image


def _displayable(images: list[np.ndarray]) -> list[np.ndarray]:
    """As floats in 0..1."""
    images = [image / 255 if image.dtype == np.uint8 else image.astype(float) for image in images]
    finite = np.concatenate([image[np.isfinite(image)] for image in images])
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    return [np.nan_to_num((image - low) / (high - low or 1)).clip(0, 1) for image in images]


def _titles(labels: Any, count: int, name_of: Callable[[Any], str]) -> list[str]:
    is_ragged = isinstance(labels, list) and len(set(map(np.shape, labels))) > 1
    if labels is None or is_ragged or np.ndim(labels) not in (1, 2) or len(labels) != count:
        return []
    return [_title(np.ravel(label), name_of) for label in labels]


def _title(label: np.ndarray, name_of: Callable[[Any], str]) -> str:
    if label.size == 1:
        return name_of(label.tolist()[0])
    largest = np.argsort(-label.astype(float), kind="stable")[:2]
    return ", ".join(
        f"{name_of(number)}: {label[number]:.2f}" for number in largest if label[number]
    )

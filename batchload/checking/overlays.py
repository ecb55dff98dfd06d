"""Find a batch's masks, instances, boxes and keypoints, and draw them over their images."""

from __future__ import annotations

from typing import Any, Callable, Hashable, Mapping, NamedTuple, Sequence

import numpy as np

from batchload.bridge import arrays
from batchload.common.errors import shape_text

Samples = Sequence[np.ndarray]

_COLOURS = 10  # in matplotlib's usual cycle
_IGNORED = 255  # the usual label of a mask's border, besides negative ones


class Overlay(NamedTuple):
    kind: str  # the argument of `show`
    samples: Samples


def find(
    fields: Mapping[Hashable, Any], asked: dict[str, Any], sizes: list[tuple[int, ...]]
) -> list[Overlay]:
    """The overlays in `asked`. If it has none but labels, fields are recognised by shape."""
    found = []
    for kind, wanted in asked.items():
        if wanted is None:
            continue
        if isinstance(wanted, (int, str)):
            if wanted not in fields:
                raise ValueError(f"show: {kind}={wanted!r} is none of the fields {list(fields)}")
            wanted = fields[wanted]
        samples = _samples(wanted)
        if not _fit(kind, samples, sizes):
            shape = shape_text((len(samples), *(samples[0].shape if samples else ())))
            raise ValueError(f"show got {kind} of {shape}, which do not fit {len(sizes)} images")
        found.append(Overlay(kind, samples))
    if all(each.kind == "labels" for each in found):
        for samples in map(_samples, list(fields.values())[1:]):
            kinds = [kind for kind in asked if _look_like(kind, samples, sizes, found)]
            found += [Overlay(kind, samples) for kind in kinds[:1]]
    return found


def draw(axes: Any, overlays: list[Overlay], number: int, name_of: Callable[[Any], str]) -> None:
    """Those of the image with that number. `name_of` gives the text for a class."""
    labels = [samples[number] for kind, samples in overlays if kind == "labels"]
    for kind, samples in overlays:
        values = samples[number]
        if values.size and kind == "boxes":
            _draw_boxes(axes, values, labels[0] if labels else values[:, 4:], name_of)
        elif values.size and kind != "labels":
            _PAINTERS[kind](axes, values)


def _samples(field: Any) -> Samples:
    field = arrays.view(field) if arrays.is_mxnet(field) else field
    if not isinstance(field, (list, tuple)) and getattr(field, "ndim", 0) == 0:
        return []
    return [np.asarray(arrays.view(each) if arrays.is_mxnet(each) else each) for each in field]


def _fit(kind: str, samples: Samples, sizes: list[tuple[int, ...]]) -> bool:
    def fits(values: np.ndarray, size: tuple[int, ...]) -> bool:
        if kind == "masks":
            return values.shape in (size, (*size, 1))
        if kind == "labels" or not values.size:
            return values.ndim > 0
        if kind == "instances":
            return values.shape[1:] == size
        if kind == "boxes":
            return values.ndim == 2 and values.shape[1] >= 4
        return values.ndim in (2, 3) and values.shape[-1] in (2, 3)

    are_numbers = kind == "labels" or all(values.dtype.kind in "buif" for values in samples)
    return len(samples) == len(sizes) and are_numbers and all(map(fits, samples, sizes))


def _look_like(
    kind: str, samples: Samples, sizes: list[tuple[int, ...]], earlier: list[Overlay]
) -> bool:
    if not _fit(kind, samples, sizes):
        return False
    if kind in ("masks", "instances"):  # and not a second view of the image
        are_whole = all((mask == np.floor(mask.astype(float))).all() for mask in samples)
        return are_whole and (kind == "masks" or all(len(np.unique(it)) < 3 for it in samples))
    if kind == "keypoints":  # likewise
        return not any(points.shape[:2] == size for points, size in zip(samples, sizes))
    if kind == "labels":
        shapes = [(len(rows),) for each in earlier if each.kind == "boxes" for rows in each.samples]
        return shapes == [labels.shape for labels in samples]
    return all((rows[:, :2] <= rows[:, 2:4]).all() for rows in samples if rows.size)


def _draw_mask(axes: Any, mask: np.ndarray) -> None:
    labels = mask.reshape(mask.shape[:2]).astype(np.int64)
    colours = np.ma.masked_where((labels <= 0) | (labels == _IGNORED), labels % _COLOURS)
    axes.imshow(colours, "tab10", vmin=0, vmax=_COLOURS, alpha=0.55, interpolation="nearest")


def _draw_instances(axes: Any, masks: np.ndarray) -> None:
    numbers = np.arange(len(masks))[:, None, None] % _COLOURS + 1
    _draw_mask(axes, ((masks > 0) * numbers).max(axis=0))


def _draw_boxes(
    axes: Any, boxes: np.ndarray, labels: np.ndarray, name_of: Callable[[Any], str]
) -> None:
    if len(labels) != len(boxes) and (boxes[len(labels) :, 2] > 0).any():
        raise ValueError(f"show got {len(labels)} labels for {len(boxes)} boxes")
    for row in np.flatnonzero(boxes[:, 2] > boxes[:, 0]):
        (left, top, right, bottom), extra = boxes[row, :4], np.ravel(labels[row])[:1].tolist()
        is_number = extra and not isinstance(extra[0], str)
        colour = f"C{int(extra[0]) % _COLOURS}" if is_number else "C1"
        # To matplotlib, pixel i reaches from i - 0.5 to i + 0.5.
        xs, ys = np.array([[left, right, right, left], [top, top, bottom, bottom]]) - 0.5
        axes.fill(xs, ys, fill=False, edgecolor=colour, linewidth=1.5)
        if extra:
            background = {"color": colour, "pad": 1}
            text = name_of(extra[0]).replace("$", r"\$")  # text, not a formula
            axes.text(xs[0], ys[0], text, color="white", size=7, va="top", bbox=background)


def _draw_points(axes: Any, points: np.ndarray) -> None:
    """Each point of a set has a colour of its own."""
    shows = points[..., 2] > 0 if points.shape[-1] > 2 else (points != -1).any(axis=-1)
    colours = [f"C{number % _COLOURS}" for number in np.nonzero(shows)[-1]]
    axes.scatter(*points[shows][:, :2].T, 14, colours, edgecolors="white", linewidths=0.5)


_PAINTERS = {"masks": _draw_mask, "instances": _draw_instances, "keypoints": _draw_points}

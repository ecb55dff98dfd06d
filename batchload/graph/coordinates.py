"""Boxes and keypoints: numbers that are computed from the same draws as their image.

A batch of them is float64 of shape (N, most, columns + 1). The last column says how much is left
of a row: a box's share of its area, 1 or 0 for a keypoint, and -1 for padding. Pixel i covers
[i, i + 1). A box's corners lie on that scale, and keypoint i is the centre of pixel i.
Keypoints with a set for each object have one more axis: (N, most, points, columns + 1).
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Hashable, Iterator, NamedTuple

import numpy as np

from batchload.common.errors import InputError, RowProblem
from batchload.graph.params import Number, Param, compute
from batchload.graph.types import Role

PADDING = -1

_ROUNDING = 1e-9
_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]  # of a box, once around


class OtherField(NamedTuple):
    """A field beside the boxes: its key for the user, its key in the graph's input, its role."""

    key: Hashable
    field: Hashable
    role: Role


class Track:
    """One field on its way through a transform, and the height and width of its image."""

    def __init__(self, rows: Param, size: tuple[Number, ...]) -> None:
        self.rows, self.size = rows, size

    def apply(self, function: Callable[..., np.ndarray], *args: Any) -> None:
        self.rows = compute(function, self.rows, *args)

    @contextlib.contextmanager
    def only(self, chosen: Param) -> Iterator[None]:
        rows, size = self.rows, self.size
        yield
        if self.rows is not rows:
            self.apply(lambda new, old, to: np.where(to, new.T, old.T).T, rows, chosen)
            self.size = tuple(compute(np.where, chosen, *both) for both in zip(self.size, size))


# In what follows, `scale`, `shift`, `corner` and `size` are pairs for y and x, as in a shape.


def move_boxes(rows: np.ndarray, scale: Any, shift: Any, size: Any) -> np.ndarray:
    scale, shift, size = _xy(scale), _xy(shift), _xy(size)
    first, second = rows[..., :2] * scale + shift, rows[..., 2:4] * scale + shift
    low, high = np.minimum(first, second), np.maximum(first, second)
    return _cut(rows, high - low, np.maximum(low, 0), np.minimum(high, size))


def move_points(rows: np.ndarray, scale: Any, shift: Any, size: Any) -> np.ndarray:
    return _placed(rows, _centres(rows) * _xy(scale) + _xy(shift), _xy(size))


def warp_boxes(rows: np.ndarray, matrix: tuple[Any, ...], size: Any) -> np.ndarray:
    """Each becomes the smallest box around what the image still shows of it."""
    size = _xy(size)[:, None]
    corners = _to_target(rows[..., _CORNERS], matrix, size)
    # What shows has its corners where a side enters or leaves the image, or at the image's own.
    sides = np.roll(corners, -1, axis=2) - corners
    with np.errstate(all="ignore"):
        edges = (np.stack([0 * size, size]) - corners) / np.where(sides, sides, _ROUNDING)
    enters, leaves = edges.min(0).max(-1).clip(min=0), edges.max(0).min(-1).clip(max=1)
    own = size * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    origins = _to_source(own, matrix, size)
    covered = ((rows[..., None, :2] <= origins) & (origins <= rows[..., None, 2:4])).all(-1)
    ends = [corners + sides * share[..., None] for share in (enters, leaves)]
    points = np.concatenate([*ends, np.broadcast_to(own, corners.shape)], axis=2).clip(0, size)
    shows = np.concatenate([enters < leaves] * 2 + [covered], axis=2)[..., None]
    low, high = np.where(shows, points, size).min(2), np.where(shows, points, 0).max(2)
    return _cut(rows, np.ptp(corners, axis=2), low, high)


def warp_points(rows: np.ndarray, matrix: tuple[Any, ...], size: Any) -> np.ndarray:
    size = _xy(size)
    centres = _to_target(_centres(rows)[:, :, None], matrix, size[:, None])
    return _placed(rows, centres[:, :, 0], size)


def turn(rows: np.ndarray, turns: np.ndarray, size: Any, are_boxes: bool) -> np.ndarray:
    """By quarter turns, which cut nothing off."""
    rows, (height, width) = rows.copy(), size
    half = 0 if are_boxes else 0.5
    for first in (0, 2) if are_boxes else (0,):
        x, y = rows.T[first] + half, rows.T[first + 1] + half
        rows.T[first] = np.choose(turns, [x, y, width - x, height - y]) - half
        rows.T[first + 1] = np.choose(turns, [y, width - x, height - y, x]) - half
    if are_boxes:
        rows[..., :4] = np.sort(rows[..., [[0, 1], [2, 3]]], axis=2).reshape(*rows.shape[:2], 4)
    return rows


def keep_centred(rows: np.ndarray, corner: Any, size: Any) -> np.ndarray:
    """Drop the boxes whose centre lies outside a window."""
    centres = (rows[..., :2] + rows[..., 2:4]) / 2 - _xy(corner)
    rows = rows.copy()
    rows[..., -1] *= ((centres >= 0) & (centres < _xy(size))).all(-1)
    return rows


def swap_points(rows: np.ndarray, pairs: tuple[tuple[int, int], ...], where: Any) -> np.ndarray:
    most, (first, second) = rows.shape[-2], np.array(pairs).T
    order = np.arange(max(most, first.max() + 1, second.max() + 1))
    order[first], order[second] = second, first
    exists = np.zeros((*rows.shape[:-2], len(order)), bool)
    exists[..., :most] = rows[..., -1] != PADDING
    for *at, pair in np.argwhere(exists[..., first] != exists[..., second])[:1].tolist():
        text = f"has {exists[tuple(at)].sum()} keypoints, too few for the flip's pair {pairs[pair]}"
        fix = "pairs count a set's rows from 0, and a missing point has a visibility of 0, not -1"
        raise RowProblem(at[0], f"{text}; {fix}", InputError)
    swapped = rows.take(order[:most], axis=-2, mode="clip")
    return np.where((where & exists[..., :most].T).T[..., None], swapped, rows)


def is_kept(boxes: np.ndarray, min_visibility: float) -> np.ndarray:
    return boxes[..., -1] > max(min_visibility - _ROUNDING, 0)


def rows_first(kept: np.ndarray) -> np.ndarray:
    """For each sample the numbers of its kept rows, padded with -1 to one entry at least."""
    counts = kept.sum(axis=1)
    order = np.full((len(kept), max(counts.max(), 1)), PADDING)
    order[np.arange(order.shape[1]) < counts[:, None]] = np.nonzero(kept)[1]
    return order


def in_order(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The rows that `order` lists for each sample, and padding for the others."""
    result = rows[np.arange(len(rows))[:, None], order.clip(max=rows.shape[1] - 1)]
    result[order == PADDING] = PADDING
    return result


def finished_points(rows: np.ndarray) -> np.ndarray:
    """As the user gets them: each in its row, visible or not."""
    result, left = rows[..., :-1].astype(np.float32), rows[..., -1]
    if result.shape[-1] > 2:
        result[left == 0, 2] = 0
    result[left == PADDING if result.shape[-1] > 2 else left <= 0] = PADDING
    return result


def _xy(pair: tuple[Any, Any]) -> np.ndarray:
    """Of shape (N or 1, 1, 2), to go with rows."""
    both = np.empty((max(np.size(pair[0]), np.size(pair[1])), 1, 2))
    both[:, 0, 1], both[:, 0, 0] = pair
    return both


def _cut(rows: np.ndarray, whole: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Boxes from `low` to `high`, whose sides would be `whole` in an endless image."""
    shares = np.where(high - low > _ROUNDING, high - low, 0) / np.maximum(whole, _ROUNDING)
    rows = rows.copy()
    rows[..., :2], rows[..., 2:4] = low, high
    rows[..., -1] *= shares[..., 0] * shares[..., 1]
    return rows


def _centres(points: np.ndarray) -> np.ndarray:
    """Of shape (N, all of a sample's points, 2)."""
    return points[..., :2].reshape(len(points), -1, 2) + 0.5


def _placed(rows: np.ndarray, centres: np.ndarray, size: np.ndarray) -> np.ndarray:
    rows = rows.copy()
    rows[..., :2] = centres.reshape(rows[..., :2].shape) - 0.5
    is_outside = ((centres < 0) | (centres > size)).any(-1).reshape(rows.shape[:-1])
    rows[is_outside & (rows[..., -1] > 0), -1] = 0
    return rows


def _to_source(points: np.ndarray, matrix: tuple[Any, ...], size: np.ndarray) -> np.ndarray:
    """The matrix is 2×3, or 3×3 for a perspective."""
    entries = [np.reshape(each, (-1, 1, 1)) for each in matrix]
    x, y = np.moveaxis(points - size / 2, -1, 0)
    sums = [
        entries[at] * x + entries[at + 1] * y + entries[at + 2] for at in range(0, len(matrix), 3)
    ]
    moved = np.stack(np.broadcast_arrays(*sums), -1)
    if len(sums) == 3:  # a point on the horizon ends up far outside
        moved = moved[..., :2] / np.where(moved[..., 2:], moved[..., 2:], _ROUNDING)
    return moved + size / 2


def _to_target(points: np.ndarray, matrix: tuple[Any, ...], size: np.ndarray) -> np.ndarray:
    if len(matrix) == 6:
        return _to_source(points, inverted(*matrix), size)
    inverse = np.linalg.inv(np.stack(matrix, -1).reshape(-1, 3, 3))
    return _to_source(points, tuple(inverse.reshape(-1, 9).T), size)


def inverted(xx: Any, xy: Any, x_shift: Any, yx: Any, yy: Any, y_shift: Any) -> tuple[Any, ...]:
    """The inverse of a 2×3 matrix."""
    area = xx * yy - xy * yx
    xx, xy, yx, yy = yy / area, -xy / area, -yx / area, xx / area
    return xx, xy, -(xx * x_shift + xy * y_shift), yx, yy, -(yx * x_shift + yy * y_shift)

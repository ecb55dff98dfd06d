"""Match anchors with boxes, for SSD and for a region proposal network.

Anchors are four rows of corners, so that the loops over them are vectorised. The arithmetic is
MXNet's, in float32 and in its order, because ties between overlaps decide the targets.
"""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np

from batchload.kernels.compiler import compile_cached, helper

_ZERO, _HALF = np.float32(0), np.float32(0.5)
_LEAST_OVERLAP = np.float32(1e-12)  # that SSD tells from none
_RPN_TIE = np.spacing(np.float32(1))  # overlaps that are closer than this count as equal


@helper
def _measure(anchors: Any, box: Any, overlaps: Any) -> Any:
    """Fill `overlaps` with each anchor's intersection over union, and return the largest."""
    lefts, tops, rights, bottoms = anchors[0], anchors[1], anchors[2], anchors[3]
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    box_area = (right - left) * (bottom - top)
    for at in range(len(overlaps)):
        across = max(min(right, rights[at]) - max(left, lefts[at]), _ZERO)
        shared = across * max(min(bottom, bottoms[at]) - max(top, tops[at]), _ZERO)
        area = (rights[at] - lefts[at]) * (bottoms[at] - tops[at])
        overlaps[at] = shared / (area + box_area - shared) if shared > _ZERO else _ZERO
    return _largest(overlaps)


@helper
def _largest(overlaps: Any) -> Any:
    """Floats that are not negative are ordered as their bits are, and integers are vectorised."""
    bits, largest = overlaps.view(np.int32), np.int32(0)
    for at in range(len(bits)):
        largest = max(largest, bits[at])
    return np.int32(largest).view(np.float32)


@helper
def _place_of(value: Any, values: Any) -> int:
    at = 0
    while at < len(values) - 1 and values[at] != value:
        at += 1
    return at


@helper
def _keep_better(overlaps: Any, number: int, best: Any, matches: Any) -> None:
    for at in range(len(overlaps)):
        matches[at] = np.int32(number) if overlaps[at] > best[at] else matches[at]
        best[at] = max(best[at], overlaps[at])


@helper
def _write_offsets(anchors: Any, at: int, box: Any, norm: Any, offsets: Any) -> None:
    for axis in range(2):
        side, box_side = anchors[axis + 2, at] - anchors[axis, at], box[axis + 2] - box[axis]
        shift = (box[axis] + box_side * _HALF) - (anchors[axis, at] + side * _HALF)
        offsets[axis] = shift / side / norm[axis]
        offsets[axis + 2] = np.log(box_side / side) / norm[axis + 2]


def _ssd(anchors: Any, boxes: Any, threshold: Any, norm: Any, classes: Any, offsets: Any) -> None:
    """`classes` and `offsets` arrive as zeros."""
    count, most = anchors.shape[1], boxes.shape[1]
    overlaps, best = np.empty(count, np.float32), np.empty(count, np.float32)
    matches, taken = np.empty(count, np.int32), np.empty(most, np.int64)
    peaks, places = np.empty(most, np.float32), np.empty(most, np.int64)
    for sample in range(len(boxes)):
        own = boxes[sample]
        best[:], matches[:], peaks[:], places[:] = 0, 0, 0, 0
        for number in range(most):
            if own[number, 2] > own[number, 0]:
                peaks[number] = _measure(anchors, own[number], overlaps)
                places[number] = _place_of(peaks[number], overlaps)
                _keep_better(overlaps, number, best, matches)

        # An anchor keeps its best box if they overlap enough, or if no anchor fits that box better.
        for at in range(count):
            fits = best[at] >= threshold or best[at] + _LEAST_OVERLAP >= peaks[matches[at]]
            if not fits or (best[at] == _ZERO and own[0, 4] < 0):  # never the padding
                matches[at] = -1

        # But first comes the best pair of a free box and a free anchor, while there is one.
        paired = 0
        while True:
            number = 0
            for other in range(most):
                if (peaks[other], -places[other]) > (peaks[number], -places[number]):
                    number = other
            if not peaks[number] > _LEAST_OVERLAP:
                break
            if paired and taken[_place_of(places[number], taken[:paired])] == places[number]:
                _measure(anchors, own[number], overlaps)
                for at in taken[:paired]:
                    overlaps[at] = 0
                peaks[number] = _largest(overlaps)
                places[number] = _place_of(peaks[number], overlaps)
            else:
                matches[places[number]], taken[paired], peaks[number] = number, places[number], 0
                paired += 1

        for at in range(count):
            if matches[at] >= 0:
                classes[sample, at] = own[matches[at], 4] + 1
                _write_offsets(anchors, at, own[matches[at]], norm, offsets[sample, at])


@helper
def _lay_out(first: Any, levels: Any, grids: Any, limits: Any, anchors: Any, places: Any) -> int:
    """List the anchors within the limits, with their places in the result, and count them."""
    lowest, height, width = limits
    count = start = first_start = 0
    for level in range(len(levels)):
        depth, stride = levels[level, 0], levels[level, 1]
        rows, columns = levels[level, 2], levels[level, 3]  # of the padded feature map
        for row in range(grids[level, 0]):
            for column in range(grids[level, 1]):
                x, y = np.float32(column * stride), np.float32(row * stride)
                for each in range(depth):
                    corners = first[first_start + each]
                    left, top = corners[0] + x, corners[1] + y
                    right, bottom = corners[2] + x, corners[3] + y
                    if min(left, top) >= lowest and right < width and bottom < height:
                        anchors[0, count], anchors[1, count] = left, top
                        anchors[2, count], anchors[3, count] = right, bottom
                        places[count] = start + (row * columns + column) * depth + each
                        count += 1
        start, first_start = start + rows * columns * depth, first_start + depth
    return count


@helper
def _sample(candidates: Any, draws: Any) -> Any:
    """As many as there are draws, or all. They are the start of a Fisher-Yates shuffle."""
    count = min(len(candidates), len(draws))
    for at in range(count):
        other = at + np.int64(draws[at] * (len(candidates) - at))
        candidates[at], candidates[other] = candidates[other], candidates[at]
    return candidates[:count]


def _rpn(
    first: Any,
    levels: Any,
    grids: Any,
    sizes: Any,
    boxes: Any,
    high: Any,
    low: Any,
    most_objects: int,
    draws: Any,
    norm: Any,
    classes: Any,
    offsets: Any,
    masks: Any,
) -> None:
    """`first` has the anchors of each level's first cell. The results arrive as all ignored."""
    room = classes.shape[1]
    anchors, places = np.empty((4, room), np.float32), np.empty(room, np.int32)
    overlaps, best = np.empty(room, np.float32), np.empty(room, np.float32)
    matches, is_top = np.empty(room, np.int32), np.empty(room, np.bool_)
    objects, background = np.empty(room, np.int32), np.empty(room, np.int32)
    for sample in range(len(boxes)):
        own, limits = boxes[sample], (_ZERO, sizes[sample, 0], sizes[sample, 1])
        count = _lay_out(first, levels, grids[sample], limits, anchors, places)
        best[:count], matches[:count], is_top[:count] = 0, 0, False
        for number in range(len(own)):
            if max(own[number, 0], own[number, 1], own[number, 2], own[number, 3]) != -1:
                peak = _measure(anchors, own[number], overlaps[:count])
                _keep_better(overlaps[:count], number, best, matches)
                for at in range(count):
                    is_top[at] |= overlaps[at] + _RPN_TIE > peak
        if not count and own[0, 2] > own[0, 0]:
            # In GluonCV, all anchors tie for the first box if none is inside the image.
            limits = np.float32(-np.inf), np.float32(np.inf), np.float32(np.inf)
            count = _lay_out(first, levels, grids[sample], limits, anchors, places)
            best[:count], matches[:count], is_top[:count] = np.inf, 0, True

        object_count = background_count = 0
        for at in range(count):
            if best[at] < low:
                background[background_count] = at
                background_count += 1
            elif best[at] >= high or is_top[at]:
                objects[object_count] = at
                object_count += 1
        chosen = _sample(objects[:object_count], draws[sample, :most_objects])
        for at in chosen:
            classes[sample, places[at]], masks[sample, places[at]] = 1, 1
            _write_offsets(anchors, at, own[matches[at]], norm, offsets[sample, places[at]])
        for at in _sample(background[:background_count], draws[sample, len(chosen) :]):
            classes[sample, places[at]] = 0


def _compiled(function: Any, signature: str) -> Any:
    return compile_cached(functools.partial(numba.njit, signature, nogil=True), function, "batch")


@functools.lru_cache(maxsize=None)
def ssd() -> Any:
    return _compiled(_ssd, "void(f4[:,::1], f4[:,:,::1], f4, f4[::1], f4[:,::1], f4[:,:,::1])")


@functools.lru_cache(maxsize=None)
def rpn() -> Any:
    layout = "f4[:,::1], i8[:,::1], i8[:,:,::1], f4[:,::1]"
    results = "f4[:,::1], f4[:,:,::1], f4[:,:,::1]"
    return _compiled(
        _rpn, f"void({layout}, f4[:,:,::1], f4, f4, i8, f8[:,::1], f4[::1], {results})"
    )

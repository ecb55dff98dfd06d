"""Tell damage from harmless oddities, in a JPEG that libjpeg has complained of.

libjpeg reports only its first complaint, so a harmless one would hide one that matters. Oddities
that can be found beforehand are therefore repaired. Stray bytes in a scan cannot be, and there
the test is whether the picture depends on bytes that the file does not have.
"""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from batchload.formats.recordio import DamagedFile

START, END = b"\xff\xd8", b"\xff\xd9"
SCAN, END_CODE, APP0, APP1, _APP14 = 0xDA, 0xD9, 0xE0, 0xE1, 0xEE
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAMES = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA)
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # those with a length, and the end
_SCAN_END = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_RESTART = re.compile(rb"(?<!\xff)\xff+[\xd0-\xd7]")
_EXTRANEOUS = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
# Sound files that libjpeg reads, but its TurboJPEG interface refuses.
_UNUSUAL = "determine subsampling"
_FILLER = bytes(range(91, 250, 5))
_LONGEST_NATURAL_RUN = 8  # of equal bytes at the end of a picture that is not flat there


class Segment(NamedTuple):
    code: int
    start: int  # of the marker
    end: int


class _SegmentAndScan(NamedTuple):
    segment: bytes
    scan: bytes | None = None  # the coded data after it


def segments(data: bytes | memoryview) -> Iterator[Segment]:
    """Passes over scans and stray bytes, and ends at a segment that is cut short."""
    position = len(START)
    while marker := _MARKER.search(data, position):
        start = marker.start()
        code = data[start + 1]
        length = max(int.from_bytes(data[start + 2 : start + 4], "big"), 2)
        position = start + 2 + (0 if code == END_CODE else length)
        if position > len(data):
            return
        yield Segment(code, start, position)


def decode(data: bytes, colours: str, size: tuple[int, int]) -> tuple[np.ndarray, str | None]:
    """The pixels, and a doubt about them if the file cannot be told from a damaged one."""
    parts = _repaired_parts(data)
    data = _joined(parts)
    try:
        return simplejpeg.decode_jpeg(data, colours), None
    except ValueError as error:
        stray = _EXTRANEOUS.search(str(error))
        if stray is None and _UNUSUAL not in str(error):
            raise _refusal(error) from None

    def lenient(data: bytes) -> np.ndarray:
        try:
            if stray is not None:
                return simplejpeg.decode_jpeg(data, colours, strict=False)
            mode = "L" if colours == "GRAY" else colours
            return np.atleast_3d(np.asarray(Image.frombytes(mode, size, data, "jpeg", mode, "")))
        except (ValueError, OSError) as error:
            raise _refusal(error) from None

    pixels = lenient(data)
    doubt = _require_whole(parts, pixels, lenient)
    if stray is not None:
        count, code = int(stray[1]), int(stray[2], 16)
        # A decoder that damage has led astray may finish early, which also leaves bytes over.
        if code != END_CODE or len(set(data[-2 - count : -2])) > 1:
            doubt = f"has {count:,} stray bytes in or after its picture"
    return pixels, doubt


def _require_whole(
    parts: list[_SegmentAndScan], pixels: np.ndarray, lenient: Callable[[bytes], np.ndarray]
) -> str | None:
    """Raise if the pixels change when filler is added. Returns a doubt, or None."""
    if not np.array_equal(lenient(_joined(parts, _extended)), pixels):
        raise DamagedFile("the JPEG is truncated or damaged: a part of its picture is missing")
    segment, scan = parts[-1]
    kept = len(scan.rstrip(scan[-1:])) + _LONGEST_NATURAL_RUN if scan else 0
    if scan and kept < len(scan):
        unpadded = [*parts[:-1], _SegmentAndScan(segment, scan[:kept])]
        if not np.array_equal(lenient(_joined(unpadded, _extended)), pixels):
            corner = pixels[-2:, -2:]
            if (corner != corner[0, 0]).any():
                raise DamagedFile("the JPEG is truncated: padding stands in for its last part")
            return "ends in a flat area that may be padding"
    return None


def _extended(scan: bytes) -> bytes:
    """With filler after each restart interval, and one more interval. A whole scan ignores both."""
    intervals = [*_RESTART.split(scan), b""]
    return b"".join(
        interval + _FILLER + bytes([0xFF, 0xD0 + number % 8])
        for number, interval in enumerate(intervals)
    )


def _joined(parts: list[_SegmentAndScan], change: Callable[[bytes], bytes] = bytes) -> bytes:
    body = (segment if scan is None else segment + change(scan) for segment, scan in parts)
    return b"".join([START, *body, END])


def _repaired_parts(data: bytes) -> list[_SegmentAndScan]:
    """Up to the scan that completes the picture, without what lies between the segments."""
    found = list(segments(data))
    frame = next((segment for segment in found if segment.code in FRAMES), None)
    if frame is None or frame.end - frame.start < 10:
        raise DamagedFile("the JPEG is truncated or damaged: its header is incomplete")
    components, is_progressive = data[frame.start + 9], frame.code in _PROGRESSIVE_FRAMES
    parts: list[_SegmentAndScan] = []
    finished: set[tuple[int, int]] = set()
    for code, start, end in found:
        segment = data[start:end]
        if code == END_CODE:
            return parts
        if code != SCAN or len(segment) < 10:
            parts.append(_SegmentAndScan(_repaired(segment, components)))
            continue
        if frame.code in _SEQUENTIAL_FRAMES:
            segment = segment[:-3] + b"\0\x3f\0"  # libjpeg assumes these, and Samsung writes zeros
        marker = _SCAN_END.search(data, end)
        parts.append(
            _SegmentAndScan(segment, data[end : marker.start() if marker else None].rstrip(b"\xff"))
        )
        first, last, precision = segment[-3:] if is_progressive else (0, 63, 0)
        if not precision & 0xF:
            finished.update((each, at) for each in segment[5:-3:2] for at in range(first, last + 1))
        if len(finished) >= 64 * components:
            return parts
    raise DamagedFile("the JPEG is truncated: some of its scans are missing")


def _repaired(segment: bytes, components: int) -> bytes:
    """The segment with what libjpeg would assume, in the place of what it would warn of."""
    code, name = segment[1], segment[4:9]
    if code == APP0 and name == b"JFIF\0" and len(segment) > 9:
        return segment[:9] + b"\1" + segment[10:]  # the major version
    if code == _APP14 and name == b"Adobe" and len(segment) > 15 and segment[15]:
        return segment[:15] + (b"\2" if components == 4 else b"\1") + segment[16:]  # YCCK, YCbCr
    return b"" if code > APP0 and code != _APP14 else segment  # no other metadata is applied


def _refusal(error: Exception) -> DamagedFile:
    state = "truncated or damaged" if "remature end" in str(error) else "damaged or not supported"
    return DamagedFile(f"the JPEG is {state}: {error}")

"""Images in tar shards, by WebDataset's convention."""

from __future__ import annotations

import glob
import os
import re
import warnings
import zlib
from tarfile import TarInfo
from typing import IO, Any, Callable, Iterable, Iterator

import numpy as np
from mxnet.gluon.data import Dataset
from PIL import Image

from batchload.common.arguments import Arguments
from batchload.datasets import images, members
from batchload.datasets.images import Path
from batchload.formats import tar
from batchload.formats.decoding import MAX_PIXELS
from batchload.formats.recordio import DamagedFile
from batchload.sources.photo_dataset import PhotoDataset
from batchload.sources.stores import TarShard, TarStore

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_LABEL = re.compile(rb"(?:\xef\xbb\xbf)?\s*([-+]?\d{1,18})(?:\.0*)?\s*")
_MAX_LABEL_BYTES = 64
_NO_LABEL = -1
# How images begin: JPEG, PNG, GIF, WebP, TIFF, BMP, Netpbm, HEIF, AVIF, JPEG 2000 and JPEG XL.
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0|P[1-7]\s+[#\dW]"
    rb"|....(ftyp(hei|mif1|avi)|jP  |JXL )|\xff\x4f\xff\x51|\xff\x0a",
    re.DOTALL,
)


class ImageTarDataset(PhotoDataset, Dataset):
    """Images in uncompressed tar files, read in place. Items are (image, label).

    Members whose names agree up to the first dot of their last part form a sample, such as
    ``cat/0042.jpg`` and ``cat/0042.cls``. The ``.cls`` holds the label, a whole number. A stem
    may have dots too, if an image and a label share it. Reading a sample that lacks a member is
    an error, which a loader's ``on_error="skip"`` skips.

    Parameters
    ----------
    shards : str, path or a list of them
        Each is a tar file, a folder of them, or a pattern: ``train-{000..146}.tar``, ``*.tar``.
    flag, transform, apply_exif, max_pixels
        As for `ImageFolderDataset`.
    image_extension : str, optional
        Which member is the image, where a sample has several: ``"jpg"``, ``"left.png"``.
    label_extension : str or None, default "cls"
        Which member is the label. With None, every label is -1.

    Notes
    -----
    A sample's members need not be neighbours, and a name that comes again starts a new sample.
    Other members, hidden files and WebDataset's metadata are ignored. A member may have up to 2
    GiB. Compressed or damaged shards are an error, and URLs and pipes are not read.

    Examples
    --------
    >>> image, label = ImageTarDataset("train-{000000..000146}.tar")[0]  # doctest: +SKIP
    """

    def __init__(
        self,
        shards: Path | Iterable[Path],
        flag: int = 1,
        transform: Callable[..., Any] | None = None,
        *,
        image_extension: str | None = None,
        label_extension: str | None = "cls",
        apply_exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self._decoding = images.decoding(flag, apply_exif, max_pixels)
        self._transform = Arguments(self).function("transform", transform)
        patterns = [shards] if isinstance(shards, (str, os.PathLike)) else shards
        paths = [
            os.path.abspath(path)
            for pattern in Arguments(self).iterable("shards", patterns)
            for path in _matches(images.expanded(pattern))
        ]
        if not paths:
            raise ValueError("shards is empty; pass a tar file, a pattern or a list of them")
        image, label = (
            each.lstrip(".").lower() if each else None
            for each in (image_extension, label_extension)
        )
        indexed = [_indexed(path, image, label) for path in paths]
        self._shards = TarStore(indexed)
        faults = [fault for shard in indexed for fault in shard.faults.values()]
        if len(faults) == len(self):
            raise DamagedFile(faults[0])
        if faults:
            warnings.warn(
                f"{len(faults):,} of {len(self):,} samples lack a member, and reading one is an "
                f'error unless the loader has on_error="skip". The first: {faults[0]}',
                stacklevel=2,
            )

    def _store(self) -> TarStore:
        return self._shards


def _matches(pattern: str) -> Iterator[str]:
    if os.path.isfile(pattern):
        yield pattern
    elif braces := _BRACES.search(pattern):
        first, last, listed = braces.groups()
        if listed:
            choices: Iterable[str] = listed.split(",")
        else:
            step = 1 if int(first) <= int(last) else -1
            width = min(len(first), len(last))
            choices = (f"{n:0{width}}" for n in range(int(first), int(last) + step, step))
        for choice in choices:
            yield from _matches(pattern[: braces.start()] + choice + pattern[braces.end() :])
    else:
        if os.path.isdir(pattern):
            # Compressed shards too, so that they are refused and not left out.
            names = (entry.path for entry in images.visible(pattern))
            found = [name for name in names if re.search(r"(?i)\.(tar(\.\w\w|\.zst)?|tgz)$", name)]
        else:
            found = sorted(glob.glob(pattern, recursive=True))
        if not found:
            raise FileNotFoundError(f"there is no tar file at {pattern}; shards are local files")
        yield from found


def _indexed(path: str, image: str | None, label: str | None) -> TarShard:
    rows: list[tuple[int, int, int, int]] = []
    faults, left_out = {}, []
    with open(path, "rb") as file:
        for sample in members.samples(list(tar.archives(file, path)), image, label):
            stem, parts = sample
            present = _images_among(parts, file)
            found = [each for each in parts if each == image] if image else present
            if not (found or present or any(f".{each}".endswith(f".{label}") for each in parts)):
                continue  # such as a README
            # With an image and a label, a folder such as __background__ is a class.
            if sample.is_named_like_metadata and not (found and (label or "cls") in parts):
                if found and not label:
                    left_out.append(stem)
                continue
            member, value = parts[(found or list(parts))[0]], _NO_LABEL
            if lack := _lack(parts, found, image, label):
                faults[len(rows)] = f"sample {stem!r} of {path} has {lack}"
            elif len(found) > 1:
                raise DamagedFile(
                    f"sample {stem!r} of {path} has {len(found)} images, {found[:8]}, since their "
                    "names agree up to the first dot; say how the name of a sample's image ends "
                    "with image_extension="
                )
            elif label:
                value = _label(file, path, parts[label])
            file.seek(member.offset_data - tar.BLOCK)
            rows.append((member.offset_data, member.size, zlib.crc32(file.read(tar.BLOCK)), value))
    if left_out:
        warnings.warn(
            f"Ignoring {len(left_out):,} images of {path}, such as {left_out[0]!r}, since a name "
            "like __this__ marks WebDataset's metadata. If they are samples, rename their folder",
            stacklevel=4,
        )
    if not rows:
        raise DamagedFile(f"{path} holds no images; leave it out, or pack it again")
    return TarShard(path, np.array(rows, np.int64), faults)


def _lack(parts: dict[str, TarInfo], found: list[str], image: str | None, label: str | None) -> str:
    """What a sample is missing, for a message. Empty if it is complete."""
    if not found:
        return (
            f"no {f'.{image}' if image else 'images'} among {list(parts)[:8]}; add one, or say "
            "which member is the image with image_extension="
        )
    if label and label not in parts:
        return (
            f"no .{label} among {list(parts)[:8]}; add it, name another label_extension=, or pass "
            "None there to load without labels"
        ) + ". If the dots belong to the stem, pass image_extension=" * ("." in found[0])
    for member in (parts[each] for each in (found[0], label) if each is not None):
        if not member.isfile():
            return f"a link to no file, {member.name!r}; pack it again with tar --dereference"
    return ""


def _images_among(parts: dict[str, TarInfo], file: IO[bytes]) -> list[str]:
    """Those with an image's extension, or if there are none, those of a rarer format."""
    return [each for each in parts if images.is_image(f".{each}")] or [
        each
        for each, member in parts.items()
        if _IMAGE_START.match(_start(file, member)) or _is_pillow_extension(each.rpartition(".")[2])
    ]


def _is_pillow_extension(extension: str) -> bool:
    """Some formats, such as TGA, have no first bytes of their own."""
    kind = Image.registered_extensions().get(f".{extension}", "")
    return Image.MIME.get(kind, "").startswith("image/")


def _start(file: IO[bytes], member: TarInfo) -> bytes:
    file.seek(member.offset_data)
    return file.read(min(member.size, _MAX_LABEL_BYTES) * member.isfile())


def _label(file: IO[bytes], path: str, member: TarInfo) -> int:
    content = _start(file, member)
    if member.size > _MAX_LABEL_BYTES or not (match := _LABEL.fullmatch(content)):
        raise DamagedFile(
            f"{member.name!r} in {path} holds {content!r}, not a whole number; write the number of "
            "the class there"
        )
    return int(match[1])

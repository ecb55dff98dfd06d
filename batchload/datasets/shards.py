"""Images in tar shards, by WebDataset's convention."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from typing import IO, Any, Callable, Iterable, Iterator

import numpy as np
from mxnet.gluon.data import Dataset

from batchload.common.arguments import Arguments
from batchload.datasets import images
from batchload.datasets.images import Path
from batchload.formats import tar
from batchload.formats.decoding import MAX_PIXELS
from batchload.formats.recordio import DamagedFile
from batchload.sources.photo_dataset import PhotoDataset
from batchload.sources.stores import Shard, TarStore

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_LABEL = re.compile(rb"(?:\xef\xbb\xbf)?\s*([-+]?\d{1,18})(?:\.0*)?\s*")
_MAX_LABEL_BYTES = 64
_NO_LABEL = -1


class ImageTarDataset(PhotoDataset, Dataset):
    """Images in uncompressed tar files, read in place. Items are (image, label).

    Members whose names agree up to the first dot of their last part form a sample, such as
    ``cat/0042.jpg`` and ``cat/0042.cls``. The ``.cls`` holds the label, a whole number.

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
            each and each.lstrip(".").lower() for each in (image_extension, label_extension)
        )
        self._shards = TarStore([_indexed(path, image, label) for path in paths])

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


def _indexed(path: str, image: str | None, label: str | None) -> Shard:
    rows = []
    with open(path, "rb") as file:
        for stem, parts in _samples(file, path).items():
            found = [
                extension
                for extension in parts
                if (extension == image if image else images.is_image("." + extension))
            ]
            if not found and not any(
                each == label or images.is_image("." + each) for each in parts
            ):
                continue  # such as a README
            if len(found) != 1:
                raise DamagedFile(
                    f"sample {stem!r} of {path} has {len(found) or 'no'} images among "
                    f"{list(parts)[:8]}. A sample is the members whose names agree up to the first "
                    "dot; say which is the image with image_extension=, or pack the shard again"
                )
            if label and label not in parts:
                raise DamagedFile(
                    f"sample {stem!r} of {path} has no .{label} among {list(parts)[:8]}; add it, "
                    "name another label_extension=, or pass None there to load without labels"
                )
            member = parts[found[0]]
            value = _label(file, path, parts[label]) if label else _NO_LABEL
            rows.append((member.offset, member.size, member.header_crc, value))
    if not rows:
        raise DamagedFile(f"{path} holds no images; leave it out, or pack it again")
    return Shard(path, np.array(rows, np.int64))


def _samples(file: IO[bytes], path: str) -> dict[str, dict[str, tar.Member]]:
    """The members by stem and extension, with links followed."""
    members = list(tar.members(file, path))
    files = {posixpath.normpath(each.name): each for each in members if each.target is None}
    # The folder that was packed may itself lie in a hidden one, such as ~/.cache.
    root = posixpath.commonprefix([each.name for each in members]).rpartition("/")[0]
    samples: dict[str, dict[str, tar.Member]] = {}
    for member in members:
        folder, slash, name = member.name.rpartition("/")
        stem, _, extension = name.partition(".")
        steps = (step for step in member.name[len(root) :].split("/") if step not in (".", ".."))
        if not extension or any(map(images.is_hidden, steps)):
            continue
        parts = samples.setdefault(folder + slash + stem, {})
        if extension.lower() in parts:
            raise DamagedFile(f"{path} holds {member.name!r} twice; pack it again with one of them")
        if member.target is not None and member.target not in files:
            raise DamagedFile(
                f"{member.name!r} in {path} is a link to {member.target!r}, which is no file of "
                "the shard; pack it again with tar --dereference"
            )
        parts[extension.lower()] = member if member.target is None else files[member.target]
    return samples


def _label(file: IO[bytes], path: str, member: tar.Member) -> int:
    file.seek(member.offset)
    content = file.read(min(member.size, _MAX_LABEL_BYTES))
    if member.size > _MAX_LABEL_BYTES or not (match := _LABEL.fullmatch(content)):
        raise DamagedFile(
            f"{member.name!r} in {path} holds {content!r}, not a whole number; write the number of "
            "the class there"
        )
    return int(match[1])

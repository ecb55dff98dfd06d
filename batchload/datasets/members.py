"""Group the members of a tar shard into samples, by their names."""

from __future__ import annotations

import collections
import itertools
import posixpath
import re
from tarfile import TarInfo
from typing import Iterator, NamedTuple

from batchload.datasets import images

_METADATA = re.compile(r"(\./)*__[^/]*__(/|$)")  # what WebDataset's own reader passes over


class TarSample(NamedTuple):
    stem: str
    parts: dict[str, TarInfo]  # by extension, in lower case; a link that leads to no file stays one

    @property
    def is_named_like_metadata(self) -> bool:
        return any(_METADATA.match(f"{self.stem}.{end}".rstrip(".")) for end in self.parts)


class _Named(NamedTuple):
    member: TarInfo
    stem: str
    extension: str


def samples(archives: list[list[TarInfo]], image: str | None, label: str | None) -> list[TarSample]:
    """`image` and `label` are the extensions that the user chose.

    A name that comes again starts a new sample. If an archive has as many images as labels of one
    stem, they pair in order. Otherwise one is missing, and neighbours pair.
    """
    names = [member.name for archive in archives for member in archive]
    splits = _splits(_visible(names), image, label)
    found: list[TarSample] = []
    unfinished: dict[str, list[TarSample]] = {}  # by stem: those that may get more members
    files: dict[str, TarInfo] = {}
    for archive in archives:
        files.update((posixpath.normpath(each.name), each) for each in archive if each.isfile())
        named = [_Named(each, *splits[each.name]) for each in archive if each.name in splits]
        _finish_repeated(unfinished, named)
        uneven = _uneven_stems(named, image, label)
        for stem, group in itertools.groupby(named, lambda each: each.stem):
            neighbours = list(group)
            if stem in uneven:
                _finish_repeated(unfinished, neighbours)
            # How many of the stem's latest samples a member may join.
            reach = len(named) if stem not in uneven else 0 if _is_sorted(neighbours) else 1
            begun = unfinished.setdefault(stem, [])
            for member, _, extension in neighbours:
                at, earliest = len(begun), max(len(begun) - reach, 0)
                while at > earliest and extension not in begun[at - 1].parts:
                    at -= 1
                if at == len(begun):
                    begun.append(TarSample(stem, {}))
                    found.append(begun[at])
                if member.isfile():  # of several with one name, a link means the latest
                    files[posixpath.normpath(member.name)] = member
                begun[at].parts[extension] = _followed(member, files)
    return found


def _finish_repeated(unfinished: dict[str, list[TarSample]], named: list[_Named]) -> None:
    """If one of these members repeats a name, none of them completes an earlier sample."""
    for _, stem, extension in named:
        if any(extension in sample.parts for sample in unfinished.get(stem, ())):
            del unfinished[stem]


def _uneven_stems(named: list[_Named], image: str | None, label: str | None) -> set[str]:
    """Those with more images than labels, or fewer. Without a known image, any member counts."""
    counts = collections.Counter((each.stem, each.extension) for each in named)
    of_images = {
        stem: count
        for (stem, end), count in counts.items()
        if (end == image if image else images.is_image(f".{end}"))
    }
    expected = dict(of_images)
    return {
        stem
        for (stem, end), count in counts.items()
        if (end == label or stem not in of_images) and expected.setdefault(stem, count) != count
    }


def _is_sorted(neighbours: list[_Named]) -> bool:
    """As in a.jpg a.jpg a.jpg a.cls a.cls, where nothing shows which image lacks its label."""
    ends = [each.extension for each in neighbours]
    return len({end for end, following in zip(ends, ends[1:]) if end == following}) > 1


def _visible(names: list[str]) -> list[str]:
    # The folder that was packed may itself lie in a hidden one, such as ~/.cache.
    root = posixpath.commonprefix(names).rpartition("/")[0]

    def is_hidden(name: str) -> bool:
        steps = (step for step in name[len(root) :].split("/") if step not in (".", ".."))
        return any(map(images.is_hidden, steps))

    return [name for name in names if not is_hidden(name)]


def _splits(names: list[str], image: str | None, label: str | None) -> dict[str, tuple[str, str]]:
    """Each name's stem and extension. The stem ends at the first dot, unless a later one makes
    it that of a whole sample, as in x.rf.0a1b.jpg beside x.rf.0a1b.cls.
    """
    ways = {name: list(_cuts(name)) or [(name, "")] for name in names}
    cuts = [cut for each in ways.values() for cut in each]
    if image:
        whole = {stem for stem, end in cuts if end == image}
    else:
        whole = {stem for stem, end in cuts if label and f".{end}" in images.EXTENSIONS}
    if label:
        whole &= {stem for stem, end in cuts if end == label}
    # A label of its own sets a.1.jpg apart from a.jpg. Without labels, it is another image of a.
    order = -1 if label else 1
    return {
        name: next((cut for cut in each[::order] if cut[0] in whole), each[0])
        for name, each in ways.items()
    }


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    at = name.rfind("/")
    while (at := name.find(".", at + 1)) >= 0:
        yield name[:at], name[at + 1 :].lower()


def _followed(member: TarInfo, files: dict[str, TarInfo]) -> TarInfo:
    if member.isfile():
        return member
    start = posixpath.dirname(member.name) if member.issym() else ""
    return files.get(posixpath.normpath(posixpath.join(start, member.linkname)), member)

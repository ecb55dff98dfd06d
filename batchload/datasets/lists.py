"""Read a label list, from a file or from Python, into each (path, label) and the classes' names."""

from __future__ import annotations

import itertools
import os
import re
import reprlib
import warnings
from typing import Any, Iterable, Iterator, Mapping, Sequence

import numpy as np

from batchload.datasets import cells, images, layout
from batchload.datasets.cells import Files, Line
from batchload.datasets.labels import NUMBER, Labels
from batchload.datasets.layout import ColumnKey, ListFormat
from batchload.datasets.tables import Text

_HEAD_LINES = 1000  # in which the first image must be named
_COMMENT = re.compile(r"#(?!N/A\b|NAME\?|[A-Z/0]+!)")  # but not a spreadsheet's error, like #REF!


def from_text(
    text: Text,
    files: Files,
    path_column: ColumnKey | None = None,
    label_columns: Sequence[ColumnKey] | None = None,
    classes: Sequence[str] | None = None,
) -> tuple[list[tuple[str, Any]], list[str]]:
    labels = Labels(text.describe_line, files.exists)
    may_be_lst = not files.suffix and all(x is None for x in (path_column, label_columns, classes))
    first = next(_lines(text, files, 0), (0, ""))
    found = None
    if not (may_be_lst and cells.lst_row(first[1], files)) or layout.is_numbered(first[1].split()):
        head = list(itertools.islice(text, _HEAD_LINES))
        found = layout.find(text, head, files, path_column, label_columns)
        if may_be_lst and not found.header and cells.lst_row(found.example[1], files):
            first, found = next(_lines(text, files, found.start)), None
    paths = (
        _lst(text, first, files, labels) if found is None else _table(text, found, files, labels)
    )
    if text.is_guessed and classes is None:
        labels.require_ascii(text.encoding)
    values, names = labels.finish(classes, found is not None and found.delimiter == ";")
    return list(zip(paths, values)), names


def from_entries(
    entries: Iterable[Any] | Mapping[Any, Any], files: Files, classes: Sequence[str] | None
) -> tuple[list[tuple[str, Any]], list[str]]:
    """Each entry is a path before or after its labels. The first one shows which."""
    listed = list(entries.items() if isinstance(entries, Mapping) else entries)

    def describe(number: int, remark: str) -> str:
        return f"entry {number} of imglist is {reprlib.repr(listed[number])}: {remark}"

    paths, labels, is_path_first = [], Labels(describe, files.exists), None
    for number, entry in enumerate(listed):
        if isinstance(entry, str) or not isinstance(entry, Iterable) or not (entry := list(entry)):
            raise ValueError(describe(number, "not a pair of a path and a label"))
        if is_path_first is None:
            start, end = (_likeness_to_path(entry[at], files) for at in (0, -1))
            if start == end and entry[1:] and not NUMBER.fullmatch(str(entry[0])):
                raise ValueError(describe(0, "which is the path? Neither or both name an image"))
            is_path_first = start > end
        name = entry.pop(0 if is_path_first else -1)
        if not isinstance(name, (str, os.PathLike)):
            raise ValueError(describe(number, "the path is no text, or not where entry 0 has it"))
        paths.append(files.path(os.fspath(name)))
        if classes is not None or any(isinstance(each, str) for each in entry):
            labels.add(number, map(str, np.ravel(entry)))
        else:
            labels.add(number, map(repr, np.array(entry, np.float64).ravel().tolist()))
    values, names = labels.finish(classes)
    return list(zip(paths, values)), names


def _likeness_to_path(value: Any, files: Files) -> tuple[bool, ...]:
    if not isinstance(value, (str, os.PathLike)):
        return ()
    name = os.fspath(value)
    return files.names_image(name), not NUMBER.fullmatch(name)


def _lines(text: Text, files: Files, start: int) -> Iterator[Line]:
    """The lines from number `start` on, without comments. A file's name may begin with # too."""
    for number, line in text:
        if number >= start and not ("#" in line and _is_comment(line.lstrip(), files)):
            yield number, line


def _is_comment(line: str, files: Files) -> bool:
    starts = (line[: end.start()] for end in re.finditer(r"[\s,;|]", line))
    return bool(_COMMENT.match(line)) and not any(map(files.exists, starts))


def _lst(text: Text, first: Line, files: Files, labels: Labels) -> list[str]:
    # Several tabs are one gap only if the first line has as many in each gap.
    gaps = set(re.findall("\t+", first[1].strip()))
    gap = gaps.pop() if len(gaps) == 1 else "\t"
    is_indented = first[1][0] == "\t"
    paths: list[str] = []
    for number, line in _lines(text, files, first[0]):
        if gap != "\t":
            if set(re.findall("\t+", line.strip())) - {gap}:
                raise text.fault(first[0], f"it has blank cells, or other gaps than line {number}")
            line = line.replace(gap, "\t")
        if (line[0] == "\t") != is_indented and "\t" in line.strip():
            raise text.fault(first[0] if is_indented else number, "its first cell is blank")
        if (row := cells.lst_row(line, files)) is None:
            raise text.fault(
                number,
                "not an index, one or more numbers and a path; fill in what is blank, or if some "
                "labels are names, list them all with classes=",
            )
        if not paths:
            files.detect_leading_slash(row[1])
        labels.add(number, row[0])
        paths.append(files.path(row[1]))
    return paths


def _table(text: Text, found: ListFormat, files: Files, labels: Labels) -> list[str]:
    delimiter, header, example, width = found.delimiter, found.header, found.example, found.width
    path_at, guessed = found.path, found.index_or_label
    name = [*cells.split(example[1], delimiter, files), *[""] * width][path_at]
    files.detect_leading_slash(name)
    extension = os.path.splitext(name)[1] if images.is_image(name) else ""
    model = "the header" if header else f"line {example[0]}"
    paths, firsts = [], set()
    ends: dict[int, int] = {}  # the line numbers of the first and the last row
    for number, row in cells.rows(text, _lines(text, files, found.start), delimiter, files):
        name = row[path_at].strip() if len(row) > path_at else ""
        if len(row) != width or not name or not name.endswith(extension) or name in header:
            row = [cell.strip() for cell in row]
            if not any(row) or row[:width] == header:  # files that were joined have a header each
                continue
            if len(row) < width or any(row[width:]):
                raise text.fault(
                    number,
                    f"it does not have the {width} cells of {model}; fill in "
                    "what is blank, and put quotes around a cell that holds the delimiter",
                )
            if not name:
                raise text.fault(number, "the image's cell is blank; fill it in, or drop the line")
            if not files.names_image(name):
                raise text.fault(number, f"{name[:40]!r} names no image; correct or drop the line")
        if guessed is not None:
            firsts.add(row[guessed].strip())
        labels.add(number, [row[at] for at in found.labels])
        paths.append(files.path(name))
        ends[-1 if ends else 0] = number
    for at, number in ends.items():  # either may be a header or a row of totals, and no id
        if not extension and not os.path.isfile(paths[at]):
            remark = "there is no such file; if this is no row of data, put # before it"
            warnings.warn(text.describe_line(number, remark), stacklevel=4)
    is_like_index = len(firsts) == len(paths) and all(map(str.isdigit, firsts))
    if guessed is not None and is_like_index == (guessed in found.labels):
        raise text.fault(
            example[0],
            "is its first number an index or a label? Add a header, or say which columns hold "
            "labels, as in label_columns=[0]",
        )
    return paths

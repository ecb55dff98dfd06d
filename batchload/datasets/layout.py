"""Find a label list's delimiter, header and columns in its first lines.

The first line that names an image is the example: it shows the delimiter and the number of columns.
What stands above it is a title, a header or more rows.
"""

from __future__ import annotations

import itertools
import re
from typing import Callable, NamedTuple, Sequence, Union

from batchload.datasets import cells, images
from batchload.datasets.cells import Files, Line
from batchload.datasets.labels import NUMBER
from batchload.datasets.tables import Text
from batchload.formats.recordio import DamagedFile

ColumnKey = Union[str, int]

_DELIMITERS = "\t;,|"
_CELL = re.compile(r'[^\s;,|"]+')
# Column names, in lower case and with nothing but letters and digits. The best come first.
_PATH_NAMES = (
    "(image|img|file|rel)?path|(image|img)?(file|f)(name)?|(image|img)(name|id)?",
    "id|name",
)
_LABEL_NAMES = (r"labels?\d*", "(label|class|category|target)(id|idx|index|name)?")
_INDEX_NAME = r"|unnamed0|index|idx|id|no|row"


class ListFormat(NamedTuple):
    delimiter: str
    start: int  # the number of the first line below the title and the header
    header: list[str]  # empty if there is none
    example: Line  # the first that names an image
    width: int
    path: int  # this and the next two are columns, counted from 0
    labels: list[int]
    index_or_label: int | None  # a column of numbers that may be either; all rows have to agree


def find(
    text: Text,
    head: list[Line],
    files: Files,
    path_column: ColumnKey | None,
    label_columns: Sequence[ColumnKey] | None,
) -> ListFormat:
    """`head` is the first lines. It includes comments, since a header may begin with #."""
    example, delimiter = _example(text, head, files)
    row = cells.split(example[1], delimiter, files)
    asked = [_key(each) for each in (path_column, *(label_columns or ())) if isinstance(each, str)]
    above = [line for line in head if line[0] < example[0]]
    below = [cells.split(line, delimiter, files) for at, line in head if at >= example[0]]
    header_at, header = _header(above, below, delimiter, files, asked)
    rows_above = (
        number
        for number, line in above
        if number > header_at
        and (header or _is_row(cells.split(line, delimiter, files), row))
        and line[0] != "#"
    )
    start = next(rows_above, example[0])
    width = len(header or row)
    row += [""] * (width - len(row))
    keys = list(map(_key, header))

    def position(column: ColumnKey) -> int:
        if not isinstance(column, str) and -width <= column < width:
            return column % width
        if isinstance(column, str) and keys.count(_key(column)) == 1:
            return keys.index(_key(column))
        has = f"the columns {header}" if header else f"{width} columns and no header"
        raise ValueError(f"{text.path} has {has}, so {column!r} does not choose one of them")

    if path_column is not None:
        path = position(path_column)
    else:
        named = [at for at in range(width) if images.is_image(row[at])]
        existing = [at for at in range(width) if row[at] and _exists(row[at], files)]
        paths = (existing or named) if files.suffix else (named or existing)
        # A label such as 1 may happen to be an id too, when the row's own file is missing.
        paths = [at for at in paths if not _named(keys, [at], _LABEL_NAMES)]
        paths = _named(keys, paths or range(width), _PATH_NAMES) or paths
        if len(paths) != 1 and (not paths or header or width > 2 or not files.suffix):
            raise text.fault(example[0], "say which column names the image with path_column=")
        path = paths[0]
    others = [at for at in range(width) if at != path]
    if not header and not any(each[0] for each in below if each):  # an empty first column
        others = others[1:]
    guessed = None
    if label_columns is not None:
        labels = list(map(position, label_columns))
    elif header:
        labels = _labels_by_name(text, header_at, keys, path, others)
    else:
        if others and others[0] < path and NUMBER.fullmatch(row[others[0]]):
            guessed = others[0]
        labels = others[1:] if guessed is not None and others[1:] else others
    if path in labels:
        raise text.fault(example[0], "label_columns= chooses the image's column; count from 0")
    if not labels:
        raise text.fault(example[0], "it has no label; add one to each line")
    return ListFormat(delimiter, start, header, example, width, path, labels, guessed)


def is_numbered(names: list[str]) -> bool:
    """Whether this is pandas' header for columns without names: 0, 1, ..., after any index."""
    keys = list(itertools.dropwhile(("", "unnamed0", "index").__contains__, map(_key, names)))
    return len(names) > 1 and bool(keys) and keys == list(map(str, range(len(keys))))


def _example(text: Text, head: list[Line], files: Files) -> tuple[Line, str]:
    """The first line that names an image beside another cell, and its delimiter."""
    lines = [line for line in head if not line[1].lstrip().startswith("#")]
    # "0,1" is pandas' header, unless there is an image with the id 0 that no other line names.
    firsts = [_CELL.findall(line)[:1] for _, line in lines]
    if not files.exists("0") or firsts.count(["0"]) > 1:
        lines = [x for at, x in enumerate(lines) if at or not is_numbered(_CELL.findall(x[1]))]
    # The delimiter that splits most lines comes first. Spaces are in names too, and come last.
    delimiters = sorted(
        _DELIMITERS, key=lambda each: -sum(len(cells.split(x, each, files)) > 1 for _, x in lines)
    )
    tests: list[Callable[[str], bool]] = [
        lambda cell: images.is_image(cell + files.suffix) and _exists(cell, files),
        images.is_image,
        lambda cell: _exists(cell, files),
    ]
    for names_image, line, delimiter in itertools.product(tests, lines, [*delimiters, " "]):
        row = list(filter(None, cells.split(line[1], delimiter, files)))
        if len(row) > 1 and any(map(names_image, row)):
            return line, delimiter
    if not lines:
        raise DamagedFile(f"{text.path} is empty; write it again, with a line for each image")
    raise text.fault(
        lines[min(1, len(lines) - 1)][0],
        f"no line here (read as {text.encoding}) has both a label and an image's name; fill in "
        f"what is blank. A name has an image's extension, or is a file's in {files.root or '.'}; "
        'if the extension is left off, pass it, as in suffix=".jpg"',
    )


def _exists(cell: str, files: Files) -> bool:
    return files.exists(cell) or (cell[0] == "/" and files.exists(cell.lstrip("/")))


def _header(
    above: list[Line], below: list[list[str]], delimiter: str, files: Files, asked: list[str]
) -> tuple[int, list[str]]:
    """The line with the most known names, or else the last one that could name the columns."""
    example = below[0]
    counts_from_1 = [row[:1] for row in below[:2]] == [["1"], ["2"]]
    is_lst = cells.lst_row(delimiter.join(example), files)
    best: tuple[int, int, list[str]] = (0, 0, [])
    for number, line in above:
        for spelling in dict.fromkeys((line, line.lstrip("# "))):
            names = cells.split(spelling, delimiter, files)
            keys = list(map(_key, names))
            if is_numbered(names) and len(example) - len(names) in (0, delimiter == " "):
                return number, [""] * (len(example) - len(names)) + names
            if any(map(files.names_image, filter(None, names))):
                continue
            known = [
                len(_named(keys, range(len(keys)), patterns))
                for patterns in (_PATH_NAMES, _LABEL_NAMES, asked)
            ]
            if len(names) == len(example) - 1 and (
                known[2] or (known[0] and counts_from_1 and not is_lst)
            ):
                names = ["", *names]  # CelebA and R leave the first column without a name
            if delimiter == " " or line[0] == "#":  # any sentence splits into such cells
                is_header = len(names) == len(example) and bool(known[0] or known[2])
            elif len(names) < len(example):  # the rows are too long, unless they are im2rec's
                is_header = len(names) > 1 and bool(known[0]) and not is_lst
            else:
                pairs = (pair for row in below for pair in zip(names, row))
                recurs = any(name and name == cell for name, cell in pairs)
                is_header = any(known) or not (recurs or _is_row(names, example))
            if is_header:
                best = max(best, (sum(known), number, names))
    return best[1:]


def _is_row(row: list[str], example: list[str]) -> bool:
    """Whether a line above the example is meant as data, if perhaps faulty, and is no title."""
    kinds = [
        [(bool(NUMBER.fullmatch(cell)), images.is_image(cell)) for cell in each]
        for each in (row, example)
    ]
    if kinds[0] == kinds[1] or any(map(images.is_image, row[:1] + row[-1:])):
        return True
    alike = (
        bool(NUMBER.fullmatch(cell) and NUMBER.fullmatch(other)) or cell == other != ""
        for cell, other in zip(row, example)
    )
    return len(row) > 1 and (next(alike) or (len(row) == len(example) and any(alike)))


def _labels_by_name(
    text: Text, header_at: int, keys: list[str], path: int, others: list[int]
) -> list[int]:
    named = _named(keys, others, _LABEL_NAMES)
    if len(named) == 1 or (named and all(keys[at][-1:].isdigit() for at in named)):
        return named
    rest = [at for at in others if not re.fullmatch(_INDEX_NAME, keys[at])]
    is_lst = keys[0] in ("index", "idx") and path == len(keys) - 1
    follow_path = is_numbered(keys) and all(at > path for at in rest)
    if len(rest) == 1 or (rest and (follow_path or is_lst) and not named):
        return rest
    raise text.fault(header_at, "say which of these columns hold labels with label_columns=")


def _named(keys: list[str], columns: Sequence[int], patterns: Sequence[str]) -> list[int]:
    """Those of the columns whose names fit the first pattern that fits any."""
    for pattern in patterns if keys else ():
        if found := [at for at in columns if re.fullmatch(pattern, keys[at])]:
            return found
    return []


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())

"""Split the lines of a label list into cells, and find the files that they name."""

from __future__ import annotations

import csv
import os
import re
import unicodedata
from typing import Iterable, Iterator, Tuple

from batchload.datasets import images
from batchload.datasets.labels import NUMBER
from batchload.datasets.tables import Text

Line = Tuple[int, str]

_MOST_WORDS_OF_PATH = 32
_FIELD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')
_PLAIN_LST = re.compile(r'\d+\t([-.\d]+(?:\t[-.\d]+)*)\t([^\s"](?:[^\t]*\S)?)')


class Files:
    """Turns the names in a list into paths, which start from `root`."""

    def __init__(self, root: str, suffix: str) -> None:
        self.root, self.suffix = root, suffix
        self._start = os.path.join(root, "")
        self._slash_is_root = False

    def detect_leading_slash(self, name: str) -> None:
        """Lists such as Places365's start each name with a slash, and mean the root."""
        self._slash_is_root = not self.exists(name) and self.exists(name.lstrip("/"))

    def path(self, name: str) -> str:
        if self.suffix and not name.endswith(self.suffix):
            name += self.suffix
        if self._slash_is_root:
            name = name.lstrip("/")
        if name.isascii() and "\\" not in name and ":" not in name:
            return name if name[:1] == "/" else self._start + name
        # Windows writes backslashes, and macOS writes accents as characters of their own.
        spellings = [name.replace("\\", os.sep), name]
        spellings += [unicodedata.normalize(form, spellings[0]) for form in ("NFC", "NFD")]
        paths = [os.path.join(self.root, each) for each in dict.fromkeys(spellings)]
        return next(filter(os.path.isfile, paths), paths[0]) if paths[1:] else paths[0]

    def exists(self, name: str) -> bool:
        return os.path.isfile(self.path(name))

    def names_image(self, cell: str) -> bool:
        """By its extension, or because such a file exists."""
        return images.is_image(cell) or self.exists(cell)


def split(line: str, delimiter: str, files: Files) -> list[str]:
    """The cells of one line, without the empty ones at its end."""
    if delimiter == " ":
        return _spaced(line, files)
    try:
        cells = [cell.strip() for cell in next(_reader([line], delimiter))]
    except csv.Error:
        return [line]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def rows(
    text: Text, lines: Iterable[Line], delimiter: str, files: Files
) -> Iterator[tuple[int, list[str]]]:
    """The number of each row's first line, and its cells."""
    if delimiter == " ":
        yield from ((number, _spaced(line, files)) for number, line in lines)
        return
    numbers: list[int] = []  # of the lines of this row: a quoted cell may span several

    def feed() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line + "\n"

    try:
        for cells in _reader(feed(), delimiter):
            if len(numbers) > 1:
                # A stray quote would swallow the rows after it.
                spanned = [line for cell in cells for line in cell.split("\n")[1:]]
                inner = (cell for line in spanned for cell in split(line, delimiter, files))
                if any(map(files.names_image, inner)):
                    raise csv.Error("it runs into the rows below")
            yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        raise text.fault(
            numbers[0], f"a quote is not closed, or a cell is too long ({error})"
        ) from None


def lst_row(line: str, files: Files) -> tuple[list[str], str] | None:
    """The labels and the path, if the line is im2rec's: an index, labels and a path.

    Lines may differ in their number of labels, and in having tabs or spaces.
    """
    if plain := _PLAIN_LST.fullmatch(line):
        return plain[1].split("\t"), plain[2]
    # After a tab, the path is the last cell. After a space, it may itself begin with a number.
    cells = [_unquoted(cell.strip()) for cell in line.strip().split("\t")]
    if len(cells) > 2 and all(NUMBER.fullmatch(cell) for cell in cells[:-1] if cell):
        is_path_blank = line.rstrip(" ").endswith("\t") and NUMBER.fullmatch(cells[-1])
        return None if is_path_blank and not files.exists(cells[-1]) else (cells[1:-1], cells[-1])
    line = line.strip()
    fields = list(_FIELD.finditer(line))
    count = _leading_numbers(fields[:-1])
    last_tab = line.rfind("\t")
    starts = [at for at in range(count, 1, -1) if fields[at].start() > last_tab]
    if not starts or not all(cells):
        return None
    at = _start_of_path(line, fields, starts, files)
    return [field[0] for field in fields[1:at]], _unquoted(line[fields[at].start() :])


def _spaced(line: str, files: Files) -> list[str]:
    """Cells that spaces separate. The path may hold spaces too, and ends with its extension."""
    words = line.split()
    if len(words) == 2 and '"' not in line and not images.is_image(words[1]):
        return words
    fields = list(_FIELD.finditer(line))
    cells = [_unquoted(field[0]) for field in fields]
    last = max((at for at, cell in enumerate(cells) if images.is_image(cell)), default=0)
    comment = next((at for at in range(last + 1, len(cells)) if cells[at][:1] == "#"), None)
    after = cells[last + 1 : comment]
    if cells[last:] and fields[last][0] != cells[last]:  # the path is in quotes, so it is one cell
        return cells[:comment]
    line = line[: fields[last].end()] if fields else line
    likely = 0 if after else max(_leading_numbers(fields[:last]), min(last, 1))
    at = _start_of_path(line, fields, list(dict.fromkeys([likely, *range(last, -1, -1)])), files)
    return [*cells[:at], line[fields[at].start() :], *after] if fields else []


def _leading_numbers(fields: list[re.Match[str]]) -> int:
    words = (at for at, field in enumerate(fields) if not NUMBER.fullmatch(field[0]))
    return next(words, len(fields))


def _start_of_path(line: str, fields: list[re.Match[str]], starts: list[int], files: Files) -> int:
    """The first of these fields from which the rest of the line names a file."""
    starts = starts[:_MOST_WORDS_OF_PATH]
    found = (
        at for at in starts if starts[1:] and files.exists(_unquoted(line[fields[at].start() :]))
    )
    return next(found, starts[0])


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _unquoted(field: str) -> str:
    is_quoted = len(field) > 1 and field[0] == field[-1] == '"'
    return field[1:-1].replace('""', '"') if is_quoted else field

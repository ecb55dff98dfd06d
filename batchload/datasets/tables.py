"""The lines of a text file, and the offsets in an `.idx`."""

from __future__ import annotations

import codecs
import io
import locale
import math
import re
import warnings
from typing import Iterator

import charset_normalizer
import numpy as np

from batchload.formats.recordio import DamagedFile

_END_OF_FILE = "\x1a\x00"  # which DOS tools and crashed writers leave behind


class Text:
    """Iterating gives the number and the text of each line that is not blank."""

    def __init__(self, path: str, content: bytes, encoding: str | None = None) -> None:
        self.path, self._content = path, content
        self.encoding = encoding or _encoding_of(content)
        certain = ("utf-8", "utf-16", _local_encoding())
        self.is_guessed = not encoding and codecs.lookup(self.encoding).name not in certain

    @classmethod
    def read(cls, path: str, encoding: str | None = None) -> Text:
        with open(path, "rb") as file:
            return cls(path, file.read(), encoding)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        try:
            for number, line in enumerate(
                io.TextIOWrapper(io.BytesIO(self._content), self.encoding), 1
            ):
                # Files that were joined have a BOM each.
                line = line.lstrip("\ufeff").rstrip("\n" + _END_OF_FILE)
                if "\0" in line:
                    raise UnicodeError(f"line {number} has a NUL")
                if line and not line.isspace():
                    yield number, line
        except UnicodeError as error:
            raise DamagedFile(
                f"{self.path} is not text in the encoding {self.encoding} ({error}); save it as "
                "plain text in UTF-8, or for a label list pass encoding="
            ) from None

    def describe_line(self, number: int, remark: str) -> str:
        line = next(line for at, line in self if at >= number)
        return f"line {number} of {self.path} is {line[:80]!r}: {remark}"

    def fault(self, number: int, cause: str) -> DamagedFile:
        return DamagedFile(self.describe_line(number, cause))


def _local_encoding() -> str:
    return codecs.lookup(locale.getpreferredencoding(False)).name


def _encoding_of(content: bytes) -> str:
    # File names are unlike any language, so only validity counts. Almost any bytes are valid in a
    # code page, so only one is offered. Latin-1 is the last resort, and never fails.
    local = _local_encoding()
    allowed = ["utf_8", "utf_16", "cp1252" if local in ("utf-8", "ascii") else local, "latin_1"]
    return charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=allowed,
        preemptive_behaviour=False,
    )[0].encoding


def read_offsets(path: str) -> np.ndarray:
    """The second column of an `.idx`. Item i is line i, whatever its key."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # NumPy only warns of an empty file, or of 12.5
            table = np.loadtxt(path, np.int64, comments=None, ndmin=2, encoding="utf-8-sig")
        if table.shape[1] == 2 and table[:, 1].min() >= 0:
            return table[:, 1].copy()
    except (ValueError, OverflowError, Warning):
        pass  # the slow way reads more, and can say which line is wrong
    text = Text.read(path)
    return np.fromiter((_offset(text, number, line) for number, line in text), np.int64)


def _offset(text: Text, number: int, line: str) -> int:
    if not (match := re.fullmatch(r'\s*\S+\s+("?)([0-9]{1,18})\1\s*', line)):
        raise text.fault(
            number,
            "not a key and a byte offset; correct it, or delete the file to have the index rebuilt",
        )
    return int(match[2])

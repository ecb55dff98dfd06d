"""Turn the label cells of a list into floats: numbers as they are, names as classes."""

from __future__ import annotations

import array
import collections
import itertools
import re
import unicodedata
import warnings
from typing import Any, Callable, Iterable, Sequence

import numpy as np

from batchload.datasets import images
from batchload.formats.recordio import DamagedFile

NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.I)
_DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+(?:e[-+]?\d+)?", re.I)
# Numbers in another notation, several numbers, a spreadsheet's gaps, comments and control codes.
_NO_NAME = re.compile(
    r"^(?=.*\d)[-+−\d\s.,;|'%$€£()\[\]]+$|^(?:n/?a|null|[-?]|#.*)$|\s#|[\0-\x1f]", re.I
)
_CLASSES = "or list the names of the classes with classes="
_ONE_COLUMN = "choose a column with label_columns=, "
_MOST_ROUNDING = 0.01
_FILE_ENDS = (*images.EXTENSIONS, *".gif .npy .npz .mat .nii .gz .dcm .xml .json .txt".split())
_PRINTED_LIST = re.compile(r"""[\[({](['"]).*\1,? ?(['"]).*\2[\])}]""")  # ['a', 'b']
_TAG = re.compile(r"""[^\s,;|+/&'"()\[\]{}]+""")


class Labels:
    """Collects the cells of each row. A text is checked once, however often it occurs.

    `describe(number, remark)` makes a message that quotes that line or entry. `exists` says
    whether a text names a file. A text's code is its position among the different texts.
    """

    def __init__(self, describe: Callable[[int, str], str], exists: Callable[[str], bool]) -> None:
        self._describe, self._exists = describe, exists
        self._code_of: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        self._codes, self._ends, self._numbers = (array.array("q") for _ in range(3))

    def add(self, number: int, cells: Iterable[str]) -> None:
        self._codes.extend(map(self._code_of.__getitem__, cells))
        self._ends.append(len(self._codes))
        self._numbers.append(number)

    def finish(
        self, classes: Sequence[str] | None, may_have_decimal_commas: bool = False
    ) -> tuple[list[Any], list[str]]:
        """Each row's float or array of float32, and the names of the classes, if any."""
        texts = list(map(_normal, self._code_of))
        if "" in texts:
            raise self._fault(
                texts.index(""), "a label's cell is blank; fill it in, with nan if it is unknown"
            )
        if may_have_decimal_commas and classes is None:
            texts = _with_decimal_points(texts)
        if classes is None and not all(map(NUMBER.fullmatch, texts)):
            classes = self._names(texts)
        values = self._floats(texts) if classes is None else self._positions(texts, classes)
        singles = values.tolist()
        flat = values.astype(np.float32)[np.frombuffer(self._codes, np.int64)]
        rows = [
            singles[self._codes[start]] if end - start == 1 else flat[start:end]
            for start, end in zip(itertools.chain([0], self._ends), self._ends)
        ]
        return rows, list(classes or ())

    @property
    def _has_several(self) -> bool:
        return len(self._codes) > len(self._ends)

    def require_ascii(self, encoding: str) -> None:
        """For a guessed encoding. A garbled path is noticed when it is opened, but a name never."""
        for text, code in self._code_of.items():
            if not text.strip().isascii():
                raise self._fault(
                    code,
                    f"the list is not in UTF-8, and {text.strip()[:40]!r} may be garbled; name its "
                    f'code page with encoding=, which is "{encoding}" if that label looks right',
                )

    def _floats(self, texts: list[str]) -> np.ndarray:
        """Rounded to float32, as in a record file. Whole numbers may be ids, and stay exact."""
        exact = np.fromiter(map(float, texts), np.float64, len(texts))
        with np.errstate(all="ignore"):
            rounded = exact.astype(np.float32)
            is_whole = exact == np.floor(exact)
            is_lost = (abs(exact) >= 2**53) | (is_whole & (rounded != exact) & self._has_several)
            is_changed = (abs(rounded - exact) >= _MOST_ROUNDING) | ((rounded == 0) & (exact != 0))
        for code in np.flatnonzero(is_lost):
            if "inf" not in texts[code].lower():
                raise self._fault(
                    code,
                    f"float32 cannot hold the label {texts[code][:40]}; scale such labels, "
                    f"{_ONE_COLUMN * self._has_several}or if they are ids, list them with classes=",
                )
        for code in np.flatnonzero(is_changed & ~is_whole)[:1]:
            remark = f"float32 rounds the label {texts[code][:40]} to {float(rounded[code])!r}"
            warnings.warn(self._describe(self._number_of(code), remark), stacklevel=5)
        return np.where(is_whole, exact, rounded)

    def _names(self, texts: list[str]) -> list[str]:
        is_name = [not NUMBER.fullmatch(text) for text in texts]
        are_files = all(map(self._exists, texts))
        spellings: dict[str, str] = {}
        for code, text in enumerate(texts):
            if are_files or text.lower().endswith(_FILE_ENDS):
                raise self._fault(
                    code,
                    f"the label {text[-60:]!r} names a file, such as a mask, and no class; "
                    f"read such files in a dataset of your own, {_ONE_COLUMN}{_CLASSES}",
                )
            if is_name[code] and _NO_NAME.search(text):
                raise self._fault(
                    code,
                    f"the label {text[:40]!r} is neither one plain number, such as 1234.5 or nan, "
                    f"nor likely a name; correct it, {_CLASSES}",
                )
            if is_name[code] != is_name[0]:
                raise self._fault(
                    code,
                    f"the labels mix numbers and names, such as {texts[0][:40]!r} and "
                    f"{text[:40]!r}; correct that, {_ONE_COLUMN * self._has_several}{_CLASSES}",
                )
            key = unicodedata.normalize("NFKC", text).casefold().rstrip(".,;")
            if spellings.setdefault(key, text) != text:
                raise self._fault(
                    code,
                    f"{text[:40]!r} and {spellings[key][:40]!r} may be one class or two; spell "
                    f"them alike, {_CLASSES}",
                )
        if self._has_several:
            raise self._fault(0, f"several columns hold names; {_ONE_COLUMN}{_CLASSES}")
        for code in _with_tags(texts)[:1]:
            raise self._fault(
                code,
                f"the label {texts[code][:80]!r} seems to be several tags, and each combination "
                "would be a class. Give each tag a column of 0 and 1, and choose those with "
                "label_columns=; or if each cell is one class, list them with classes=",
            )
        return sorted(set(texts))

    def _positions(self, texts: list[str], classes: Sequence[str]) -> np.ndarray:
        position = {_normal(name): at for at, name in enumerate(classes)}
        if len(position) < len(classes):
            raise ValueError("classes has a name twice")
        # im2rec writes the id 7 as 7.000000.
        texts = [text if text in position else re.sub(r"(?<=\d)\.0+$", "", text) for text in texts]
        for code, text in enumerate(texts):
            if text not in position:
                raise self._fault(code, f"{text[:40]!r} is not among classes=; add it there")
        return np.array([position[text] for text in texts], np.float32)

    def _number_of(self, code: int) -> int:
        return self._numbers[np.searchsorted(self._ends, self._codes.index(code), "right")]

    def _fault(self, code: int, cause: str) -> DamagedFile:
        return DamagedFile(self._describe(self._number_of(code), cause))


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _with_tags(texts: list[str]) -> list[int]:
    """The codes of texts that are several tags, and not one name of several words.

    The signs: the same words come in two orders; the text is a printed list; a part between bars
    or semicolons recurs elsewhere; or the text's words are also labels without the others.
    """
    words = [tuple(_TAG.findall(text)) for text in texts]
    orders = collections.Counter(
        map(frozenset, {each for each in words if len(set(each)) == len(each)})
    )
    barred = [{part.strip() for part in re.split("[|;]", text)} for text in texts]
    uses = collections.Counter(part for parts in barred for part in parts)

    def is_made_of_others(code: int) -> bool:
        own = frozenset(words[code])
        return sum(own - {x} in orders for x in own) > 1 or all(
            frozenset([x]) in orders for x in own
        )

    several = [code for code, each in enumerate(words) if len(set(each)) > 1]
    combined = set(filter(is_made_of_others, several))
    # With spaces, one such name proves nothing: "baseball bat" beside "baseball" and "bat".
    is_common = len(combined) >= max(len(several) / 2, 2)
    return [
        code
        for code in several
        if orders[frozenset(words[code])] > 1
        or _PRINTED_LIST.fullmatch(texts[code])
        or (len(barred[code]) > 1 and any(uses[part] > 1 for part in barred[code]))
        or (code in combined and (is_common or texts[code] != " ".join(words[code])))
    ]


def _with_decimal_points(texts: list[str]) -> list[str]:
    """0,5 shows that commas are decimal. 1,234 alone does not, and nor does 0,5 beside 1.234."""
    if any(map(_DECIMAL_COMMA.fullmatch, texts)) and not any("." in text for text in texts):
        return [text.replace(",", ".") for text in texts]
    return texts

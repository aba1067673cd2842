"""What a single cell means: missing, a number, or a piece of text."""

import itertools
import math
import numbers
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

# These are missing only where a number or date is due. As categories and labels they are text.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "nil", "missing"}
    | {"?", "-", "--", ".", "\u2013", "\u2014", "\\n"}
    | {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # a spreadsheet's formula gave no result
)
MAX_CELL_LENGTH = 10_000_000
# What a word processor makes of quotes and dashes, and what was typed.
_PLAIN_PUNCTUATION = tuple(zip("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", strict=True))
TRUTH_WORDS = {"true": 1.0, "false": 0.0}
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0")


class CellError(ValueError):
    """A cell that its column cannot hold. `row` counts from 0, so that callers can locate it."""

    def __init__(self, column: str, row: int, value: object, problem: str) -> None:
        super().__init__(column, row, value, problem)
        self.column, self.row, self.value, self.problem = column, row, value, problem

    def located(self, place: str) -> str:
        return f"Column {self.column!r} has {str(self.value)[:60]!r} {place}, {self.problem}"

    def __str__(self) -> str:
        return self.located(f"in row {self.row} (counting from 0)")


def is_missing(value: Any) -> bool:
    """True for None, NaN, NaT and pandas' NA."""
    differs = value != value
    return value is None or (bool(differs) if isinstance(differs, bool | np.bool_) else np.ndim(differs) == 0)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def plainly_punctuated(text: str) -> str:
    for typeset, typed in _PLAIN_PUNCTUATION:  # on long texts, many times quicker than `translate`
        text = text.replace(typeset, typed)
    return text


def as_text(value: Any) -> str:
    """One spelling for a value, whichever library read it: 7, 7.0 and " 7" agree. Missing is ""."""
    if isinstance(value, str):
        text = str(value)
        if len(text) > MAX_CELL_LENGTH:
            raise ValueError(f"A cell has over {MAX_CELL_LENGTH:,} characters, which is the limit. Shorten it.")
        return (text if text.isascii() else plainly_punctuated(unicodedata.normalize("NFKC", text))).strip()
    if is_missing(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if is_number(value) and abs(value) != math.inf and value == int(value):
        return str(int(value))
    return str(value)


def as_answer(text: str) -> str:
    """The spelling in which an answer is compared with the truth: "1.0", "1" and "True" agree."""
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def as_number(value: Any) -> float:
    """The number in a cell, NaN if it is missing; ValueError if it holds something else."""
    if is_number(value):
        return float(value)
    text = as_text(value).lower()
    if text in MISSING_WORDS:
        return math.nan
    if "_" in text:  # Python reads 1_000 as a number; in a table it is a code
        raise ValueError(text)
    return TRUTH_WORDS[text] if text in TRUTH_WORDS else float(text)


def factorize[T](values: Iterable[T]) -> tuple[np.ndarray, list[T]]:
    """Return codes and distinct values, in order of first appearance."""
    code_of: dict[T, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(code_of.__getitem__, values), np.int32), list(code_of)


def factorize_texts(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """`factorize` by `as_text`, which runs once per distinct value."""
    if values.dtype == object:
        try:
            codes, distinct = factorize(values.tolist())
        except TypeError:  # lists or dicts in cells
            codes, distinct = factorize([as_text(value) for value in values])
    else:
        unique, codes = np.unique(values, return_inverse=True)
        distinct = list(unique)
    merged, texts = factorize([as_text(value) for value in distinct])
    return merged[codes], texts


def loosely(text: str) -> str:
    """The form in which names and categories are compared when no exact match exists."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def loose_index(texts: Iterable[str]) -> dict[str, int]:
    """Positions by loose spelling, without the spellings that two texts share."""
    positions: dict[str, int] = {}
    for position, text in enumerate(texts):
        key = loosely(text)
        positions[key] = -1 if key in positions else position
    return {key: position for key, position in positions.items() if position >= 0}


def name_order(name: str) -> tuple[str, str]:
    return loosely(name), name

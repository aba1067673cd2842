"""Deciding what each column is."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from diffident.table.cells import MISSING_WORDS, is_missing, is_number
from diffident.table.clocks import look_like_clock_times
from diffident.table.corpus import tokens
from diffident.table.dates import look_like_dates
from diffident.table.lists import as_list, is_container, is_gap, is_nested
from diffident.table.source import Table, quoted
from diffident.table.tags import look_like_separated_tags

INPUT_KINDS = "number", "category", "date", "text", "clock", "vector", "tags"  # those that a model reads
NUMBER, CATEGORY, DATE, TEXT, CLOCK, VECTOR, TAGS = INPUT_KINDS
IGNORE = "ignore"
KINDS = *INPUT_KINDS, IGNORE
IDENTIFIER = "identifier"  # left out like IGNORE, but found and not asked for

ColumnKinds = Mapping[Any, str] | None

_NAMED_AS_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|index|idx|row|unnamed: 0|)|.*[a-z]I[dD]")
_FEWEST_ROWS_TO_JUDGE = 20
_SAMPLED_LISTS = 100


class NestedDataError(ValueError, TypeError):
    """Bad input, like any other; scikit-learn's conventions ask for a TypeError."""


def find_kinds(
    table: Table, declared: ColumnKinds = None, n_rows: int | None = None, *, reads_lists: bool = True
) -> list[str]:
    """One kind per column: the declared one, or what its type and values show.

    `table` may be a random sample of `n_rows` rows. Without `reads_lists`, lists and records count as their text.
    """
    if table.is_sparse:
        if declared:
            raise ValueError("column_kinds needs a dense array or a data frame; X is a sparse matrix.")
        return []
    given = {table.position(column): kind for column, kind in (declared or {}).items()}
    for kind in given.values():
        if kind not in KINDS:
            raise ValueError(f"{kind!r} is not a kind of column. Choose from {quoted(KINDS)}.")
    n_candidates = table.n_columns - sum(kind == IGNORE for kind in given.values())
    kinds = [
        given.get(column)
        or (NUMBER if table.is_numeric[column] else _kind_of_objects(table, column, n_candidates, reads_lists))
        for column in range(table.n_columns)
    ]
    if table.names and n_candidates > 1 and table.n_rows >= _FEWEST_ROWS_TO_JUDGE:
        numbers = [column for column, kind in enumerate(kinds) if kind == NUMBER and column not in given]
        for column in _numbered_identifiers(table, numbers, n_rows or table.n_rows):
            kinds[column] = IDENTIFIER
    return kinds


def _kind_of_objects(table: Table, column: int, n_candidates: int, reads_lists: bool) -> str:
    if reads_lists and (series := table.nested_series(column)) is not None:
        slices = (series[start : start + _SAMPLED_LISTS].to_list() for start in range(0, len(series), _SAMPLED_LISTS))
        return _kind_of_lists(table.name(column), itertools.chain.from_iterable(slices))
    values = table.values(column)
    if values.dtype.kind == "M":
        return DATE
    if reads_lists and (containers := set(filter(is_container, set(map(type, values))))):
        return _kind_of_lists(table.name(column), (cell for cell in values if type(cell) in containers))
    codes, texts = table.texts(column)
    declared_category = table.is_categorical(column)
    if not declared_category and _mostly_numbers(values):
        return NUMBER
    if look_like_dates(texts):
        return DATE
    if look_like_clock_times(texts):
        return CLOCK
    are_documents = table.n_columns == 1 and not table.names  # bare strings are texts in any notation, JSON too
    if reads_lists and spell_lists(texts) and (not are_documents or hold_numbers(texts)):
        return _kind_of_lists(table.name(column), texts)
    if reads_lists and not are_documents and look_like_separated_tags(texts):
        return TAGS
    sample = [text for text in texts[:500] if text]
    if not sample:
        return CATEGORY
    n_present = table.n_rows - (int(np.sum(codes == texts.index(""))) if "" in texts else 0)
    mostly_distinct = len(texts) > n_present / 2 and n_present >= _FEWEST_ROWS_TO_JUDGE
    n_words = np.mean([_count_words(text[:1000]) for text in sample])
    if n_words >= 4 or (n_words >= 1.5 and (mostly_distinct or n_candidates == 1)):
        return TEXT
    if not mostly_distinct:
        return CATEGORY
    is_code = np.mean([any(map(str.isdigit, text)) or "@" in text for text in sample]) > 0.5
    if n_candidates > 1 and (is_code or _NAMED_AS_IDENTIFIER.fullmatch(table.name(column))):
        return IDENTIFIER if len(texts) > 0.9 * n_present else CATEGORY
    return TEXT


def spell_lists(texts: Iterable[str]) -> bool:
    """Whether most of the first distinct texts are lists or records, as JSON or Python writes them."""
    sample = list(itertools.islice(itertools.filterfalse(is_gap, texts), _SAMPLED_LISTS))
    bracketed = [text for text in sample if text.lstrip().startswith(("[", "{", "("))]
    return sum(as_list(text) is not None or is_nested(text) for text in bracketed) > len(sample) / 2


def hold_numbers(cells: Iterable[object]) -> bool:
    """Whether the first lists among them hold numbers, but for a stray item that is reported when they are read."""
    lists = itertools.islice(filter(None, map(as_list, cells)), _SAMPLED_LISTS)
    items = [item for each in lists for item in each[:100] if item is not None]
    return sum(map(is_number, items)) > len(items) / 2


def _kind_of_lists(name: str, cells: Iterable[object]) -> str:
    filled = (cell for cell in cells if not is_gap(cell) and as_list(cell) != [])
    sample = list(itertools.islice(filled, _SAMPLED_LISTS))
    for cell in filter(is_nested, sample):
        raise NestedDataError(
            f"Column {name!r} has nested data, such as {str(cell)[:60]!r}. A cell of this argument must be a string, "
            "a number, a date, or a flat list of strings or numbers. Give each field a column of its own, or declare "
            'the column\'s kind as "text" or "ignore".'
        )
    return VECTOR if hold_numbers(sample) else TAGS


def _count_words(text: str) -> float:
    """Words between spaces; in scripts without spaces, about one to two characters."""
    if text.isascii():
        return len(text.split())
    unspaced = sum("\u0e00" <= character <= "\u109f" for character in text) / 4  # Thai to Burmese
    return max(len(text.split()), len(tokens(text)) / 2, unspaced)


def _mostly_numbers(values: np.ndarray) -> bool:
    """Whether objects are numbers but for a stray cell, which is then reported when they are read."""
    sample = values[:: max(1, len(values) // 2000)]
    if set(map(type, sample)) <= {str, type(None)}:
        return False
    present = [value for value in sample if not is_missing(value)]
    present = [value for value in present if not (isinstance(value, str) and value.lower() in MISSING_WORDS)]
    if not present or not all(is_number(value) or isinstance(value, str) for value in present):
        return False
    return bool(np.mean([is_number(value) for value in present]) >= 0.95)


def _numbered_identifiers(table: Table, columns: list[int], n_rows: int) -> list[int]:
    """Whole numbers that name rows: called an id and mostly distinct, or a dense run with no repeat."""
    head = next(table.number_chunks(columns))[1][:200]
    whole = ((head == np.floor(head)) & (np.abs(head) < 1e300)).all(axis=0)
    ordered = np.sort(head, axis=0)
    distinct_share = (ordered[1:] != ordered[:-1]).mean(axis=0)
    found = []
    for at in np.flatnonzero(whole & (distinct_share > 0.2)):
        named = _NAMED_AS_IDENTIFIER.fullmatch(table.name(columns[at]))
        if not named and (distinct_share[at] < 1 or table.n_rows < 100):
            continue
        distinct = np.unique(table.numbers(columns[at]))
        is_run = len(distinct) == table.n_rows and np.ptp(distinct) < 5 * n_rows
        if is_run or (named and len(distinct) > table.n_rows / 4):
            found.append(columns[at])
    return found

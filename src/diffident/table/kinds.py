"""Deciding what each column is."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from diffident.table.columns import INPUT_KINDS, ColumnSample
from diffident.table.corpus import tokens
from diffident.table.source import Table, quoted

# The kinds that other code names. A new kind needs no entry.
NUMBER, CATEGORY, DATE, TEXT, CLOCK, VECTOR, TAGS = "number", "category", "date", "text", "clock", "vector", "tags"
IGNORE = "ignore"
IDENTIFIER = "identifier"  # left out like IGNORE, but found and not asked for

ColumnKinds = Mapping[Any, str] | None

_NAMED_AS_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|index|idx|row|unnamed: 0|)|.*[a-z]I[dD]")
_FEWEST_ROWS_TO_JUDGE = 20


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
        if kind not in (choices := (*INPUT_KINDS, IGNORE)):
            raise ValueError(f"{kind!r} is not a kind of column. Choose from {quoted(choices, len(choices))}.")
    n_candidates = table.n_columns - sum(kind == IGNORE for kind in given.values())
    kinds = [
        given.get(column) or _detect_kind(ColumnSample(table, column, reads_lists), n_candidates)
        for column in range(table.n_columns)
    ]
    if table.names and n_candidates > 1 and table.n_rows >= _FEWEST_ROWS_TO_JUDGE:
        numbers = [column for column, kind in enumerate(kinds) if kind == NUMBER and column not in given]
        for column in _numbered_identifiers(table, numbers, n_rows or table.n_rows):
            kinds[column] = IDENTIFIER
    return kinds


def _detect_kind(sample: ColumnSample, n_candidates: int) -> str:
    for name, kind in INPUT_KINDS.items():
        if kind.detect(sample):
            return name
    return _kind_of_strings(sample.table, sample.column, n_candidates)


def _kind_of_strings(table: Table, column: int, n_candidates: int) -> str:
    """Strings in no notation that a kind knows are texts, categories or identifiers."""
    codes, texts = table.texts(column)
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


def _count_words(text: str) -> float:
    """Words between spaces; in scripts without spaces, about one to two characters."""
    if text.isascii():
        return len(text.split())
    unspaced = sum("\u0e00" <= character <= "\u109f" for character in text) / 4  # Thai to Burmese
    return max(len(text.split()), len(tokens(text)) / 2, unspaced)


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

"""Settling many columns of text at once, where they need no thought.

They are read as one series: in a wide table, the calls for each would cost many times the reading.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import compress

import numpy as np
import polars as pl

from diffident.io.numbers import CODE, COMMA_FORM
from diffident.table.cells import MISSING_WORDS

_CELLS_AT_ONCE, _HEAD = 1 << 20, 20
_USUAL_GAPS = [spell(word) for word in MISSING_WORDS for spell in (str, str.upper, str.title)] + ["NaN"]
_MAYBE_TYPED = r"(^\PL*|\s)\pN|(?i:true|false|inf)"  # every spelling of a number, a date or a truth has one of these


def _in_groups(columns: Sequence[pl.Series]) -> Iterator[Sequence[pl.Series]]:
    if columns and (n_rows := len(columns[0])):
        step = max(1, _CELLS_AT_ONCE // n_rows)
        yield from (columns[first : first + step] for first in range(0, len(columns), step))


def _anywhere(where: pl.Series, columns: Sequence[pl.Series]) -> np.ndarray:
    """By column, for columns of one length end to end."""
    return np.asarray(where.fill_null(False).to_numpy().reshape(len(columns), -1).any(axis=1))


def _read(columns: Sequence[pl.Series], comma: bool, n_rows: int | None = None) -> tuple[pl.Series, pl.Series]:
    """Their first cells, with a point for the decimal mark and null for a gap, and those cells as numbers."""
    cells = pl.concat(columns if n_rows is None else [column.head(n_rows) for column in columns])
    if comma:
        cells = cells.str.replace_all(".", "_", literal=True).str.replace(",", ".", literal=True)
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        cells = cells.set(cells.is_in(_USUAL_GAPS).fill_null(False), None)
    return cells, numbers


def plain_numbers(
    columns: Sequence[pl.Series], comma: bool, unless_codes: Container[str]
) -> Iterator[tuple[pl.Series, bool]]:
    """Those that hold bare numbers with this decimal mark, as numbers, each with whether it shows that mark."""
    for group in _in_groups(columns):
        heads, numbers = _read(group, comma, _HEAD)
        may_be_plain = ~_anywhere(numbers.is_null() & heads.is_not_null(), group)
        shows_mark = _anywhere(heads.str.contains(".", literal=True) & ~heads.str.contains(COMMA_FORM), group)
        some, shows_mark = list(compress(group, may_be_plain)), shows_mark[may_be_plain]
        if not some:
            continue
        cells, numbers = _read(some, comma)
        is_plain = ~_anywhere(numbers.is_null() & cells.is_not_null(), some) & _anywhere(numbers.is_not_nan(), some)
        if not shows_mark.all():
            is_plain &= shows_mark | ~_anywhere(cells.str.contains(".", literal=True), some)
        if any(are_guessed := [column.name in unless_codes for column in some]):
            tops = pl.concat([column.head(1000) for column in some])
            is_plain &= ~(_anywhere(tops.str.contains(CODE), some) & are_guessed)
        numbers, n_rows = numbers.rechunk(), len(some[0])
        for at in np.flatnonzero(is_plain).tolist():
            yield numbers.slice(at * n_rows, n_rows).alias(some[at].name), bool(shows_mark[at])


def plain_words(columns: Sequence[pl.Series]) -> Iterator[str]:
    """The names of those in which no cell could be a number, a date or a truth."""
    for group in _in_groups(columns):
        may_be_typed = _anywhere(pl.concat(group).str.contains(_MAYBE_TYPED), group)
        yield from (column.name for column in compress(group, ~may_be_typed))

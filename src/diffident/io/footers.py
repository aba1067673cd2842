"""Rows at the edges of a table that are not data: units under the header, totals and footers at the end."""

import re
from collections.abc import Iterator

import polars as pl

from diffident.io.batches import Batch
from diffident.io.fast_cast import plain_words
from diffident.io.numbers import NumberColumn
from diffident.table.cells import MISSING_WORDS, as_text

_N_COMPARED = 50  # neighbouring rows that show which columns hold numbers
_MOST_COLUMNS_COMPARED = 200
_NO_UNIT = re.compile(r"[-.]*|[(\[].*[)\]]")
_FOOTER = re.compile(r"```|\(\d+ rows?( affected)?\)")
_TOTAL = re.compile(
    r"(grand |gesamt)?(totals?|sum|summe|gesamt|totaal|totale|totalt|suma|summa|razem|итого|всего|合計|合计|总计|합계)"
    r"( général| general)? ?:?",
    re.IGNORECASE,
)


def data_rows(batches: Iterator[Batch], skipped: dict[str, None]) -> Iterator[Batch]:
    """Add a description of each row that is left out to `skipped`."""

    def skip(batch: Batch, row: int, what: str) -> None:
        skipped[f"Left out {what} {batch.place_of(row)}."] = None

    earlier, held = None, next(batches, None)
    if held is None:
        return
    if _has_units(held.frame[: _N_COMPARED + 1, :_MOST_COLUMNS_COMPARED]):
        skip(held, 0, "a row of units")
        held = held.take(slice(1, None))
    for batch in batches:
        yield held
        earlier, held = held, batch
    if _is_footer(held.frame.row(-1)):
        skip(held, -1, "a footer")
        held = held.take(slice(-1))
    if held.frame.height and _ends_in_totals(
        pl.concat([(earlier or held).frame[: None if earlier else 0], held.frame])
    ):
        skip(held, -1, "a row of totals")
        held = held.take(slice(-1))
    if held.frame.height:
        yield held


def _numbers(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric():
        return column.cast(pl.Float64)
    read = NumberColumn(column.cast(pl.String))
    return read.numbers(bool(read.says_comma))


def _has_units(top: pl.DataFrame) -> bool:
    """Whether the first row has no number, and text such as kg above columns of numbers."""
    cells = [as_text(cell) for cell in top.row(0)]
    if top.height < 4 or top.width < 2 or any(re.match(r"\W*\d(?!/)", cell) for cell in cells):
        return False
    wordy = set(plain_words([column for column in top[1:] if column.dtype == pl.String]))
    is_number = [column.name not in wordy and _numbers(column).count() > 0.8 * column.count() for column in top[1:]]
    above = [cell for cell, numeric in zip(cells, is_number, strict=True) if numeric and cell]
    others = [cell for cell, numeric in zip(cells, is_number, strict=True) if not numeric]
    words = [cell for cell in above if cell.lower() not in MISSING_WORDS]
    has_units_alone = all(map(_NO_UNIT.fullmatch, others)) and (words or all(map(_NO_UNIT.fullmatch, above)))
    return len(words) >= 2 or bool(above and has_units_alone)


def _is_footer(cells: tuple[object, ...]) -> bool:
    return len(cells) > 1 and bool(_FOOTER.fullmatch(as_text(cells[0]))) and not any(map(as_text, cells[1:]))


def _ends_in_totals(frame: pl.DataFrame) -> bool:
    """Whether the last row is called a total, and has a number as large as those above it together."""
    if frame.height < 3 or not any(isinstance(cell, str) and _TOTAL.fullmatch(cell.strip()) for cell in frame.row(-1)):
        return False
    columns = (_numbers(column) for column in frame[:, :_MOST_COLUMNS_COMPARED])
    return any(
        numbers[-1] and numbers[:-1].min() >= 0 and 0 < 0.999 * numbers[:-1].sum() <= numbers[-1]  # type: ignore[operator]
        for numbers in columns
        if numbers.count() > 2
    )

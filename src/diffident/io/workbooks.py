"""Spreadsheets: xlsx, and the xls and ods that the same library reads."""

import datetime
import io
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from diffident.io.batches import BLANK_ROW, MOST_TITLE_ROWS, Batch, Reader, find_header, name_columns
from diffident.io.sources import Source
from diffident.table.cells import loosely
from diffident.table.source import quoted

type Cell = int | float | str | bool | datetime.time | datetime.date | datetime.datetime | datetime.timedelta


class WorkbookReader(Reader):
    """A sheet has about a million rows at most, so it is read whole."""

    is_laid_out = True

    def __init__(self, source: Source, wanted: Sequence[str]) -> None:
        self.source = source
        try:
            with source.open() as file:
                title, rows = _choose_sheet(CalamineWorkbook.from_filelike(io.BytesIO(file.read())), source, wanted)
        except CalamineError as error:
            raise ValueError(f"{source} cannot be read as a workbook: {error}. Save it again as xlsx.") from None
        header, *body = _filled(rows)[find_header(_top(rows), wanted)[0] :]
        columns = list(zip(*(rows[at] for at in body), strict=True)) or [()] * len(rows[header])
        has_values = [any(cell != "" for cell in column) for column in columns]
        positions = name_columns(list(map(_as_typed, rows[header])), has_values, source)
        frame = pl.DataFrame({name: _column(columns[position]) for name, position in positions.items()})
        self.names = frame.columns
        self._batch = Batch(frame, np.array(body) + 1, ("in row", f"sheet {title!r} in {source}"))
        self.left_out.add(BLANK_ROW, np.setdiff1d(np.arange(header + 1, len(rows)), body) + 1, self._batch.place)

    def read(self) -> Iterator[Batch]:
        yield self._batch.take(slice(None))


def _filled(rows: list[list[Cell]]) -> list[int]:
    return [at for at, cells in enumerate(rows) if any(str(cell).strip() for cell in cells)]


def _top(rows: list[list[Cell]]) -> list[list[str]]:
    top = rows[:MOST_TITLE_ROWS]
    return [list(map(_as_typed, top[at])) for at in _filled(top)]


def _choose_sheet(book: CalamineWorkbook, source: Source, wanted: Sequence[str]) -> tuple[str, list[list[Cell]]]:
    """The one that was asked for, or the one visible sheet that has most of the `wanted` columns."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if source.sheet is not None:
        titles = [sheet.name for sheet in sheets if loosely(sheet.name) == loosely(source.sheet)]
        if not titles:
            raise ValueError(f"{source} has no sheet {source.sheet!r}. Its sheets are {quoted(book.sheet_names)}.")
    best: dict[str, CalamineSheet] = {}
    most = -1
    for title in titles:
        sheet = _sheet(book, title)
        top = _top(sheet.to_python(skip_empty_area=False, nrows=MOST_TITLE_ROWS))
        if top and (n_found := find_header(top, wanted)[1]) >= most:
            best, most = {**(best if n_found == most else {}), title: sheet}, n_found
    if not best:
        raise ValueError(f"{source} is empty.")
    if len(best) > 1 and (most or not wanted):
        raise ValueError(f"The table could be any of the sheets {quoted(list(best))} in {source}. Choose with --sheet.")
    title = next(iter(best))
    rows = best[title].to_python(skip_empty_area=False)
    for (first, column), (last, last_column) in best[title].merged_cell_ranges or ():
        if column == last_column and first < len(rows) and column < len(rows[first]):
            for cells in rows[first + 1 : last + 1]:  # a value that spans rows belongs to each
                cells[column] = rows[first][column]
    return title, rows


def _sheet(book: CalamineWorkbook, title: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:  # ods
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _as_typed(cell: Cell) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else str(cell)


def _column(cells: Sequence[Cell]) -> pl.Series:
    """The cells' own type if they share one, and otherwise text."""
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float}:
        numbers = pl.Series(values, dtype=pl.Float64)
        return numbers.cast(pl.Int64) if ((numbers == numbers.round()) & (numbers.abs() < 1e15)).all() else numbers
    if types == {datetime.date, datetime.datetime}:  # midnight comes as a date
        return pl.Series(values, dtype=pl.Datetime("us"), strict=False)
    if types in ({bool}, {datetime.date}, {datetime.datetime}):
        return pl.Series(values)
    return pl.Series([None if cell is None else _as_typed(cell) for cell in values], dtype=pl.String)

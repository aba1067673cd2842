"""From the JSON rows of a request to the table that a model reads, and to what the log keeps of them."""

import math
from collections.abc import Iterable

import numpy as np
import polars as pl
from pydantic import JsonValue
from pydantic_core import to_json

from diffident.io.predicting import TablePredictor
from diffident.table.cells import CellError, as_text
from diffident.table.kinds import CLOCK, DATE, INPUT_KINDS, NUMBER, TAGS, TEXT, VECTOR
from diffident.table.source import find_columns

type Row = dict[str, JsonValue]

_PLAIN_NUMBERS = {float, int, bool}
_PARSED = NUMBER, DATE, VECTOR  # the kinds that `CellFormats` reads from text
_LISTS = VECTOR, TAGS
_SCHEMAS: dict[str, Row] = {
    NUMBER: {"type": ["number", "null"]},
    VECTOR: {"type": ["array", "null"], "items": {"type": "number"}},
    TAGS: {"type": ["array", "string", "null"], "items": {"type": "string"}},
}
_EXAMPLES: dict[str, JsonValue] = {TEXT: "a few words", DATE: "2025-01-31", CLOCK: "09:30"}


class BadRequest(ValueError):
    """With the path to the part of the body that is at fault."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class RowReader:
    """Columns are matched, and cells read, as those of a file are. Columns with no names are x0, x1 and so on."""

    def __init__(self, table_predictor: TablePredictor) -> None:
        self.table_predictor, layout = table_predictor, table_predictor.deployment.layouts[0]
        self.is_by_position = table_predictor.kinds is None
        kinds = table_predictor.kinds or {}
        self.kinds = {name: kinds[name] for name in layout.names or () if name in kinds} | kinds  # in the file's order
        if self.is_by_position:
            self.kinds = {f"x{at}": kind for at, kind in enumerate(layout.kinds or [NUMBER] * layout.n_columns)}
        # Such as identifiers and groups: labellers and a later fit need them.
        self.unread = [name for name in layout.names or () if name not in self.kinds]

    def read(self, rows: list[JsonValue], also_kept: Iterable[str]) -> tuple[pl.DataFrame, list[Row]]:
        """The typed table, and each row in a spelling that reads the same whatever rows are later beside it."""
        found = [self._cells(row, at) for at, row in enumerate(rows)]
        columns = {name: _column(name, kind, [row[name] for row in found]) for name, kind in self.kinds.items()}
        due = {name: kind for name, kind in self.kinds.items() if kind in _PARSED and columns[name].dtype == pl.String}
        kept: list[Row] = [{name: _scalar(row[name]) for name in also_kept if name in row} for row in found]
        if due:
            for column in self.table_predictor.formats(None).give_types(pl.DataFrame(columns), due):
                columns[column.name] = column
                plain = column.cast(pl.String) if due[column.name] == DATE else column
                for row, cell in zip(kept, plain.to_list() if due[column.name] != VECTOR else (), strict=False):
                    row[column.name] = cell
        return pl.DataFrame(columns or {"row": range(len(rows))}), kept

    def _cells(self, row: JsonValue, at: int) -> Row:
        if self.is_by_position and isinstance(row, list):
            if len(row) != len(self.kinds):
                raise BadRequest(f"Row {at} has {len(row)} values, and the model reads {len(self.kinds)}.", "rows", at)
            return dict(zip(self.kinds, row, strict=True))
        if not isinstance(row, dict):
            raise BadRequest(f"Row {at} should be an object of columns and their values.", "rows", at)
        if self.kinds.keys() <= row.keys():
            return row
        cells, names = dict(row), [name for name in row if name not in self.kinds]
        for name in (name for name in self.kinds if name not in row):
            try:
                cells[name] = row[names[find_columns([name], names)[0]]]
            except ValueError:
                message = f"Row {at} has no column {name!r}. Send every column, with null where a value is missing."
                raise BadRequest(message, "rows", at, name) from None
        return cells

    def schema(self) -> Row:
        """Of one row, in JSON Schema."""
        columns: Row = {
            name: _SCHEMAS.get(kind, {"type": ["string", "null"]}) | {"description": kind}
            for name, kind in self.kinds.items()
        }
        columns |= {name: {"description": "Logged, but not read by the model"} for name in self.unread}
        return {"type": "object", "properties": columns, "required": list(self.kinds)}

    def made_up(self, n_rows: int) -> list[JsonValue]:
        """Rows that the model can read, with numbers of many sizes."""
        rng = np.random.default_rng(0)
        numbers = rng.normal(size=(n_rows, len(self.kinds))) * 10.0 ** rng.integers(-1, 3, (n_rows, 1))
        return [
            {
                name: x if kind == NUMBER else _EXAMPLES.get(kind)
                for (name, kind), x in zip(self.kinds.items(), row, strict=True)
            }
            for row in numbers.tolist()
        ]


def _scalar(cell: JsonValue) -> JsonValue:
    return to_json(cell).decode() if isinstance(cell, list | dict) else cell


def _column(name: str, kind: str, cells: list[JsonValue]) -> pl.Series:
    """A gap is NaN or empty text: to a model that is the same as null, and quicker to read."""
    if kind == NUMBER and all(cell is None or (type(cell) in _PLAIN_NUMBERS and abs(cell) < 1e300) for cell in cells):  # type: ignore[arg-type]
        return pl.Series(name, np.array([math.nan if cell is None else cell for cell in cells], float))
    if kind in INPUT_KINDS and kind not in _LISTS:
        for at, cell in enumerate(cells):
            if isinstance(cell, list | dict):
                raise CellError(name, at, _scalar(cell), "where a single value is due.")
    return pl.Series(name, [cell if isinstance(cell, str) else _as_text(cell) for cell in cells], pl.String)


def _as_text(cell: JsonValue) -> str:
    return str(cell) if type(cell) is int else as_text(_scalar(cell))

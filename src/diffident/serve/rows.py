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
        self._numbers = {name for name, kind in self.kinds.items() if kind == NUMBER}
        self._parsed = {name: kind for name, kind in self.kinds.items() if kind in (DATE, VECTOR)}

    def read(self, rows: list[JsonValue], also_kept: Iterable[str]) -> tuple[pl.DataFrame, list[Row]]:
        """The typed table, and each row in a spelling that reads the same whatever rows are later beside it."""
        found = [self._cells(row, at) for at, row in enumerate(rows)]
        kept: list[Row] = [{name: _scalar(row[name]) for name in also_kept if name in row} for row in found]
        if not self.kinds:  # the model reads no column, but needs to know the number of rows
            return pl.DataFrame({"row": range(len(rows))}), kept
        spelled = {name for row in found for name in self._numbers if not _is_plain_number(row[name])}
        numbers = self._numbers - spelled
        # A gap is NaN or empty text: to a model that is the same as null, and quicker to read.
        cells = [
            {
                name: _number(row[name]) if name in numbers else _text(row[name], name, kind, at)
                for name, kind in self.kinds.items()
            }
            for at, row in enumerate(found)
        ]
        typed = pl.DataFrame(cells)
        if due := self._parsed | dict.fromkeys(spelled, NUMBER):
            typed = typed.with_columns(self.table_predictor.formats(None).give_types(typed, due))
            for name in (name for name, kind in due.items() if kind != VECTOR):
                column = typed[name].cast(pl.String) if due[name] == DATE else typed[name]
                for row, cell in zip(kept, column.to_list(), strict=True):
                    row[name] = cell
        return typed, kept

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


def _is_plain_number(cell: JsonValue) -> bool:
    return cell is None or type(cell) is float or (type(cell) is int and abs(cell) < 1 << 63)


def _number(cell: JsonValue) -> float:
    return float(cell) if isinstance(cell, int | float) else math.nan


def _text(cell: JsonValue, column: str, kind: str, row: int) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | dict) and kind not in _LISTS and kind in INPUT_KINDS:
        raise CellError(column, row, _scalar(cell), "where a single value is due.")
    return str(cell) if type(cell) is int else as_text(_scalar(cell))

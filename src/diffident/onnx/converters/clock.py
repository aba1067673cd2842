"""Times of day in a graph, and the numbers that a model learns from them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from diffident.onnx.converters import ColumnConverter, converts
from diffident.onnx.converters.date import GAP, as_iso, offset_minutes, tokens
from diffident.onnx.graph import Value, concat, where
from diffident.table.columns.clock import CLOCK_TIME, DAY, ClockEncoder

if TYPE_CHECKING:
    from diffident.onnx.columns import GraphInputs, InputColumn


@converts(ClockEncoder)
class ClockConverter(ColumnConverter[ClockEncoder]):
    description = "Times of day like 13:05:00 or 1:05 PM; an empty string where one is missing."

    def numbers(self, encoder: ClockEncoder, cells: GraphInputs, name: str) -> Value:
        return ClockTimes.read(cells.values[name], name).features()

    def keys(self, cells: GraphInputs, name: str, zone: str) -> Value:
        times = ClockTimes.read(cells.values[name], name)
        return where(times.is_missing, -1, times.microseconds)[:, 0]

    def usual_cells(self, column: InputColumn, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        return np.full((n_rows, column.width), "13:05:00", object)

    def like_training(self, encoder: ClockEncoder, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        moments = as_iso((numbers[:, 0] * 3600).astype(np.int64).astype("datetime64[s]"))
        return np.array([[moment.partition("T")[2]] for moment in moments], object)

    def odd_cells(self, usual: np.ndarray) -> Sequence[object]:
        return ["", "12:30 am", "1 PM", "24:00", "23:59:59.999999-03:30"]


class ClockTimes(NamedTuple):
    """As columns."""

    microseconds: Value  # since midnight
    is_missing: Value

    @classmethod
    def read(cls, cells: Value, name: str) -> ClockTimes:
        is_time, is_missing = cells.matches(f" *{CLOCK_TIME} *"), cells.matches(GAP)
        times = where(is_time, cells, "0")
        digits = tokens(times, "[0-9][0-9:.]*", 1).op("StringConcat", ":0:0")
        hour, minute, second = (tokens(digits, "[0-9.]+", 3).astype(float)[:, at : at + 1] for at in range(3))
        hours = hour.astype(np.int64)
        hours = where(times.matches(".*[AaPp].*"), hours % 12 + 12 * times.matches(".*[Pp].*").astype(np.int64), hours)
        minutes = 60 * hours + minute.astype(np.int64) - offset_minutes(times)
        problem = f"Column {name!r} has a cell that is not a time of day like 13:05:00 or 1:05 PM"
        microseconds = minutes * 60_000_000 + (second * 1e6 + 0.5).astype(np.int64)
        return cls(microseconds % DAY + cells.graph.refuse(~(is_time | is_missing), problem), is_missing)

    def features(self) -> Value:
        """As `ClockEncoder.numbers`."""
        days = self.microseconds.astype(float) / DAY
        angle = 2 * np.pi * days
        return where(self.is_missing, np.nan, concat([days * 24, angle.op("Sin"), (angle + np.pi / 2).op("Sin")], 1))

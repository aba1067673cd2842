"""Times of day in a graph, and the numbers that a model learns from them."""

from typing import NamedTuple

import numpy as np

from diffident.onnx.dates import GAP, offset_minutes, tokens
from diffident.onnx.graph import Value, concat, where
from diffident.table.clocks import CLOCK_TIME, DAY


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
        """As `clocks.clock_features`."""
        days = self.microseconds.astype(float) / DAY
        angle = 2 * np.pi * days
        return where(self.is_missing, np.nan, concat([days * 24, angle.op("Sin"), (angle + np.pi / 2).op("Sin")], 1))

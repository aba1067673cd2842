"""ISO 8601 dates in a graph, and the numbers that a model learns from them."""

import re
from typing import NamedTuple

import numpy as np

from diffident.store.onnx.graph import RUNTIME, Value, concat, where
from diffident.table.cells import MISSING_WORDS

_TIME = r"[ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?( ?(Z|UTC|GMT|[+-]\d\d:?\d\d))?"
_ISO = rf"[1-9]\d{{3}}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])({_TIME})?"
_GAP = f"(?i) *({'|'.join(map(re.escape, sorted(MISSING_WORDS)))}) *"
_FIELDS = "YYYY-MM-DD hh:mm:ss.ffffff"
_DAY = 86_400_000_000  # microseconds


class Moments(NamedTuple):
    """Whole numbers, as columns."""

    microseconds: Value  # since 1970, on the wall clock
    in_month: Value  # microseconds since the month began
    in_year: Value
    is_missing: Value

    @classmethod
    def read(cls, cells: Value, name: str) -> Moments:
        graph, is_date, is_missing = cells.graph, cells.matches(_ISO), cells.matches(_GAP)
        padded = where(is_date, cells, "1970-01-01")[:, 0].op("StringConcat", "_" * len(_FIELDS))
        characters = padded.op("Tokenizer", domain=RUNTIME, mark=0, mincharnum=1, pad_value="_", separators=[""])
        digits = characters[:, : len(_FIELDS)].look_up(np.array([*"0123456789:."]), np.arange(12) % 10, -1)
        # A field counts until the first character that does not belong there, such as the sign of a time zone.
        is_over = (digits < 0) & (np.arange(len(_FIELDS)) > _FIELDS.index(" "))
        digits = where(is_over.cumsum(1) > 0, 0, digits)
        worth = [
            [10 ** _FIELDS[at + 1 :].count(field) * (letter == field) for field in "YMDhmsf"]
            for at, letter in enumerate(_FIELDS)
        ]
        year, month, day, hour, minute, second, fraction = ((digits @ worth)[:, at : at + 1] for at in range(7))

        month_start = _days_before(year, month)
        is_unread = ~(is_date | is_missing) | (day > _days_before(year, month + 1) - month_start)
        problem = f"Column {name!r} has a cell that is not a date like 2024-01-31 or 2024-01-31 08:30:00"
        in_month = (day - 1) * _DAY + ((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction
        in_month = in_month + graph.refuse(is_unread, problem)
        in_year = in_month + (month_start - _days_before(year, month * 0 + 1)) * _DAY
        return cls(month_start * _DAY + in_month, in_month, in_year, is_missing)

    def features(self) -> Value:
        """As `dates.date_features`."""
        days = self.microseconds.astype(float) / _DAY
        weekday = ((days.floor().astype(np.int64) + 3) % 7).astype(float)
        season = 2 * np.pi * self.in_year.astype(float) / _DAY / 365.25
        cosine = (season + np.pi / 2).op("Sin")  # onnxruntime 1.22 has no Cos for float64
        features = [days, weekday, (weekday >= 5).astype(float), (self.in_month // _DAY).astype(float)]
        features += [season.op("Sin"), cosine, (days - days.floor()) * 24]
        return where(self.is_missing, np.nan, concat(features, 1))


def _days_before(year: Value, month: Value) -> Value:
    """From 1970 to the first of a month, which may be the 13th. Years start in March, so leap days come last."""
    year, month = year - (month < 3).astype(np.int64), (month + 9) % 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468

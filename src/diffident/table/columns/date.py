"""Columns of dates, with or without a time of day."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from diffident.core.stored_types import stored
from diffident.table.columns import ColumnEncoder, ColumnSample, column_kind
from diffident.table.dates import look_like_dates, read_dates, read_times
from diffident.table.source import Table
from diffident.table.zones import UTC, zone_names


@column_kind
@stored("DateEncoder", "day_first zone")
@dataclass
class DateEncoder(ColumnEncoder):
    """How the training rows had their dates, for reading later ones. None where they did not show it."""

    day_first: bool | None
    zone: str | None
    kind, order, is_time, n_numbers = "date", 20, True, 7

    @classmethod
    def detect(cls, sample: ColumnSample) -> bool:
        return sample.values.dtype.kind == "M" or look_like_dates(sample.texts)

    @classmethod
    def keys(cls, table: Table, column: int, zone: str = UTC) -> np.ndarray:
        return read_dates(table, column, True, zone)[0]

    @classmethod
    def fit(cls, table: Table, column: int, most_terms: int) -> Self:
        if (named := table.zone(column)) and named in zone_names():
            return cls(None, named)
        times, day_first = read_times(table, column)
        if times.offsets is None:
            return cls(day_first, None)
        # Python's datetimes carry their zone one by one.
        names = {str(zone) for cell in table.values(column) if (zone := getattr(cell, "tzinfo", None))}
        return cls(day_first, names.pop() if len(names) == 1 and names <= zone_names() else times.find_zone())

    def read(self, table: Table, column: int) -> np.ndarray:
        return read_dates(table, column, self.day_first, self.zone)[0]

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """Time, weekday, weekend, day of the month, two for the season, and hour."""
        day = np.timedelta64(1, "D")
        days = (values - np.datetime64(0, "us")) / day
        weekday = (np.floor(days) + 3) % 7  # 1 January 1970 was a Thursday
        weekend = np.floor(weekday / 5)
        day_of_month = np.floor((values - values.astype("datetime64[M]")) / day)
        season = 2 * np.pi * (values - values.astype("datetime64[Y]")) / day / 365.25
        return np.column_stack([days, weekday, weekend, day_of_month, np.sin(season), np.cos(season), days % 1 * 24])

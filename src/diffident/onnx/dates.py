"""ISO 8601 dates in a graph, and the numbers that a model learns from them."""

import re
from typing import NamedTuple

import numpy as np

from diffident.onnx.graph import RUNTIME, Value, concat, where
from diffident.table.cells import MISSING_WORDS
from diffident.table.dates import OFFSET
from diffident.table.zones import offset_changes

_TIME = rf"[ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{{1,9}})?)?( ?({OFFSET}))?"
_ISO = rf"\d{{4}}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])({_TIME})?"
GAP = f"(?i) *({'|'.join(map(re.escape, sorted(MISSING_WORDS)))}) *"
_FIELDS = "YYYY-MM-DD hh:mm:ss.ffffff"
_DAY = 86_400_000_000  # microseconds


class Moments(NamedTuple):
    """Whole numbers, as columns."""

    microseconds: Value  # since 1970, on the wall clock
    in_month: Value  # microseconds since the month began
    in_year: Value
    is_missing: Value

    @classmethod
    def read(cls, cells: Value, name: str, zone: str | None) -> Moments:
        """By the clock of `zone`, as `Times.in_zone` gives them."""
        graph, is_date, is_missing = cells.graph, cells.matches(_ISO), cells.matches(GAP)
        dates = where(is_date, cells, "1970-01-01")
        padded = concat([dates[:, 0], [""]], 0).op("StringConcat", "_" * len(_FIELDS))  # a row more, as in `tokens`
        characters = padded.op("Tokenizer", domain=RUNTIME, mark=0, mincharnum=1, pad_value="_", separators=[""])
        digits = characters[:-1, : len(_FIELDS)].look_up(np.array([*"0123456789:."]), np.arange(12) % 10, -1)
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
        moments = month_start * _DAY + in_month + graph.refuse(is_unread, problem)
        if zone:
            instants = moments - offset_minutes(dates) * 60_000_000
            moments = where(dates.matches(f".*:.*({OFFSET})"), instants + _offsets_at(instants, zone), moments)
            year, month = _year_and_month((moments - moments % _DAY) // _DAY)
        in_month, in_year = (moments - _days_before(year, first) * _DAY for first in (month, month * 0 + 1))
        return cls(moments, in_month, in_year, is_missing)

    def features(self) -> Value:
        """As `dates.date_features`."""
        days = self.microseconds.astype(float) / _DAY
        weekday = ((days.floor().astype(np.int64) + 3) % 7).astype(float)
        season = 2 * np.pi * self.in_year.astype(float) / _DAY / 365.25
        cosine = (season + np.pi / 2).op("Sin")  # onnxruntime 1.22 has no Cos for float64
        features = [days, weekday, (weekday >= 5).astype(float), (self.in_month // _DAY).astype(float)]
        features += [season.op("Sin"), cosine, (days - days.floor()) * 24]
        return where(self.is_missing, np.nan, concat(features, 1))


def tokens(cells: Value, pattern: str, n_tokens: int) -> Value:
    """The first matches in each of a column of strings, all of which have so many."""
    # One more row, because the operator gives a batch of none no columns.
    padded = concat([cells[:, 0], [":".join("0" * n_tokens) + "+00"]], 0)
    return padded.op("Tokenizer", domain=RUNTIME, mark=0, mincharnum=1, pad_value="0", tokenexp=pattern)[:-1, :n_tokens]


def offset_minutes(times: Value) -> Value:
    """From UTC, at the end of each time; 0 where there is none."""
    pattern = r"[+-]\d\d(:?\d\d)? *$"
    offsets = tokens(where(times.matches(f".*[:Mm].*{pattern}"), times, "+00"), pattern, 1).op("StringConcat", "00")
    signs = tokens(offsets, r"[-+\d]", 5).look_up(np.array([*"0123456789+-"]), np.array([*range(10), 1, -1]), 0)
    return signs[:, :1] * (signs[:, 1:] * [600, 60, 10, 1]).sum()


def _offsets_at(instants: Value, zone: str) -> Value:
    """`zones.offsets_at`, by bisection."""
    changes, offsets = offset_changes(zone)
    n_steps = len(changes).bit_length()
    padded = np.append(changes.view(np.int64), np.full(2**n_steps - len(changes), np.iinfo(np.int64).max))
    n_passed = instants * 0
    for step in reversed(2 ** np.arange(n_steps)):
        n_passed = n_passed + (instants.like(padded)[n_passed + (step - 1)] <= instants).astype(np.int64) * step
    return instants.like(offsets.view(np.int64))[n_passed] * 1_000_000


def _year_and_month(days: Value) -> tuple[Value, Value]:
    """Of days since 1970. The calendar repeats every 400 years, which have 146,097 days."""
    since_march = days + (719_468 + 146_097)  # of the year -400, so that nothing negative is divided
    era, day = since_march // 146_097, since_march % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    month = ((5 * (day - year * 365 - year // 4 + year // 100) + 2) // 153 + 2) % 12 + 1
    return (era - 1) * 400 + year + (month < 3).astype(np.int64), month


def _days_before(year: Value, month: Value) -> Value:
    """From 1970 to the first of a month, which may be the 13th. Years start in March, so leap days come last."""
    year, month = year + 400 - (month < 3).astype(np.int64), (month + 9) % 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - (719_468 + 146_097)

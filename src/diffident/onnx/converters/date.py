"""ISO 8601 dates in a graph, and the numbers that a model learns from them."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from diffident.onnx.converters import ColumnConverter, converts
from diffident.onnx.graph import RUNTIME, Value, concat, where
from diffident.table.cells import MISSING_WORDS
from diffident.table.columns.date import DateEncoder
from diffident.table.dates import OFFSET, Times, read_times
from diffident.table.source import Table
from diffident.table.zones import offset_changes

if TYPE_CHECKING:
    from diffident.onnx.columns import GraphInputs, InputColumn

_TIME = rf"[ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{{1,9}})?)?( ?({OFFSET}))?"
_ISO = rf"\d{{4}}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])({_TIME})?"
GAP = f"(?i) *({'|'.join(map(re.escape, sorted(MISSING_WORDS)))}) *"
_FIELDS = "YYYY-MM-DD hh:mm:ss.ffffff"
_DAY = 86_400_000_000  # microseconds


@converts(DateEncoder)
class DateConverter(ColumnConverter[DateEncoder]):
    description = "Dates like 2024-01-31 or 2024-01-31 08:30:00+01:00; an empty string where one is missing."

    def numbers(self, encoder: DateEncoder, cells: GraphInputs, name: str) -> Value:
        return Moments.read(cells.values[name], name, encoder.zone).features()

    def keys(self, cells: GraphInputs, name: str, zone: str) -> Value:
        moments = Moments.read(cells.values[name], name, zone)
        return where(moments.is_missing, np.iinfo(np.int64).min, moments.microseconds)[:, 0]

    def feed(self, encoder: DateEncoder | None, table: Table, column: int) -> np.ndarray:
        return _with_offsets(read_times(table, column, encoder.day_first if encoder else True)[0])[:, None]

    def usual_cells(self, column: InputColumn, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        return np.full((n_rows, column.width), "2024-02-29", object)

    def like_training(self, encoder: DateEncoder, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        days = numbers[:, :1].clip(-300_000, 2_000_000)
        offsets = np.array(["", "Z", "+09:00", "-0330", "-08"] if encoder.zone else [""], object)
        cells = as_iso((days * 86_400).astype(np.int64).astype("datetime64[s]"))
        cells += rng.choice(offsets, days.shape)
        return cells

    def odd_cells(self, usual: np.ndarray) -> Sequence[object]:
        return ["", "NaT"]


def as_iso(moments: np.ndarray) -> np.ndarray:
    return np.datetime_as_string(moments).astype(object)


def _with_offsets(times: Times) -> np.ndarray:
    """So that the graph's own conversion to the training zone is what is checked."""
    texts = as_iso(times.written)
    if times.offsets is not None:
        # Offsets of before 1900 or so have seconds, which ISO 8601 cannot spell.
        has_offset, minutes = ~np.isnat(times.offsets), times.offsets.astype("timedelta64[m]")
        spelled = [f"{'+-'[n < 0]}{abs(n) // 60:02}:{abs(n) % 60:02}" for n in minutes[has_offset].astype(int).tolist()]
        texts[has_offset] = as_iso((times.written - times.offsets + minutes)[has_offset]) + np.array(spelled, object)
    return texts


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
        """As `DateEncoder.numbers`."""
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

"""Reading dates in their many spellings."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffident.table.cells import MISSING_WORDS, CellError, as_text, factorize
from diffident.table.source import Table
from diffident.table.zones import UTC, offsets_at, zone_with

_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"]
_PLAIN = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y年%m月%d日"]
_PLAIN += ["%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y", "%B %d %Y", "%A, %B %d, %Y", "%a, %d %b %Y"]
_TIMES = ["", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", "T%H:%M", " %I:%M:%S %p", " %I:%M %p"]
OFFSET = r"Z|UTC|GMT|(?:UTC|GMT)?[+-][0-9][0-9](?::?[0-9][0-9])?"
_ZONE = rf"(:\d\d(?:\.\d+)?(?: [APap][Mm])?) ?({OFFSET})$"
_LOOKS_LIKE_DATE = re.compile(
    r"(\w{3,9}, )?(\d{1,4}([-/.])\d\d?\3\d{2,4}|\d{4}[-/.年]\d\d?[-/.月]\d\d?日?"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})([ T]\d\d?:\d\d.{0,26})?"
)
_COUNT_OF_DAYS = re.compile(r"[2-5]\d{4}([.,]\d+)?")  # as a spreadsheet keeps the years from 1954 to 2064

_EARLY_YEAR = r"^[^:]*\b0\d{3}\b"

AS_WRITTEN = ""  # in place of a zone: each time by its own clock


def look_like_dates(texts: Sequence[str]) -> bool:
    """Whether nearly all of the first distinct values are dates, in some spelling.

    Counts of days among them are passed over, so that a column that has partly lost its format is refused by its cause.
    """
    present = [text for text in texts[:200] if text.lower() not in MISSING_WORDS]
    sample = [text for text in present if not _COUNT_OF_DAYS.fullmatch(text)]
    if len(sample) <= len(present) / 50 or np.mean([bool(_LOOKS_LIKE_DATE.fullmatch(text)) for text in sample]) < 0.9:
        return False
    return any(np.mean(~np.isnat(_parse(sample, _PLAIN + order))) >= 0.9 for order in (_DAY_FIRST, _MONTH_FIRST))


def _parse(texts: Sequence[str], days: list[str]) -> np.ndarray:
    import polars as pl  # only tables with dates as text pay for the import

    column = pl.Series(texts, dtype=pl.String).str.replace(_ZONE, "${1}")
    parsed = np.full(len(texts), np.datetime64("NaT", "us"))
    # A spelling with a sign that no text has cannot fit, and trying it would cost as much as one that does.
    absent = [sign for sign in "/-.,T年" if not column.str.contains(sign, literal=True).any()]
    absent += [] if column.str.contains("[A-Za-z]{2}").any() else ["%b", "%B", "%p"]
    n_colons = set(column.str.count_matches(":", literal=True).unique())
    for time in (time for time in _TIMES if time.count(":") in n_colons):
        for day in (day for day in days if not any(sign in day + time.removesuffix("%.f") for sign in absent)):
            unread = np.flatnonzero(np.isnat(parsed))
            if not len(unread):
                return parsed
            moments = column[unread].str.to_datetime(day + time, strict=False, time_unit="us").to_numpy()
            # %Y also takes "24", as the year 24; leave that to the spellings with %y.
            early = np.flatnonzero(moments < np.datetime64("1000"))
            parsed[unread] = moments
            if len(early):
                is_in_full = column[unread[early]].str.contains(_EARLY_YEAR).to_numpy()
                parsed[unread[early[~is_in_full]]] = np.datetime64("NaT", "us")
    return parsed


def offset_minutes(offset: str) -> int:
    """Of a match of `OFFSET`, or of ""."""
    signed = offset.lstrip("ZUTCGM").replace(":", "") or "+00"
    return int(signed[:3]) * 60 + int(signed[0] + (signed[3:] or "0"))


def _parse_offsets(texts: Sequence[str]) -> np.ndarray | None:
    """NaT where a text has no offset; None if none has."""
    import polars as pl

    spelled = pl.Series(texts, dtype=pl.String).str.extract(_ZONE, 2)
    if not spelled.count():
        return None
    distinct = spelled.drop_nulls().unique()
    minutes = spelled.replace_strict(distinct, [offset_minutes(each) for each in distinct], return_dtype=pl.Float64)
    offsets: np.ndarray = minutes.to_numpy() * np.timedelta64(60, "s")
    return offsets


class Times(NamedTuple):
    """A column of dates as it was given."""

    name: str
    written: np.ndarray  # each by its own clock
    offsets: np.ndarray | None  # from UTC: NaT where a time has none, and None if none has

    def in_zone(self, zone: str | None) -> np.ndarray:
        """By that zone's clock. A time without an offset is taken to be in the zone already.

        None stands for a model that knows no zone.
        """
        if self.offsets is None or zone == AS_WRITTEN:
            return self.written
        if zone is None:
            warnings.warn(
                f"Column {self.name!r} has times with a zone, but the model keeps none for it, so each is read by its "
                "own clock. Give them as the training rows had them, without a zone, or fit again on times with one.",
                stacklevel=2,
            )
            return self.written
        instants = self.written - self.offsets
        return np.where(np.isnat(self.offsets), self.written, instants + offsets_at(instants, zone))

    def instants(self, zone: str) -> np.ndarray:
        """In UTC. A time without an offset is taken to be in `zone`."""
        offsets = offsets_at(self.written - offsets_at(self.written, zone), zone)
        if self.offsets is not None:
            offsets = np.where(np.isnat(self.offsets), offsets, self.offsets)
        instants: np.ndarray = self.written - offsets
        return instants

    def find_zone(self) -> str | None:
        """One that has these offsets, or else UTC; None if there are none."""
        return None if self.offsets is None else zone_with(self.written - self.offsets, self.offsets)


class DateColumn:
    """One column of text, read with the day first and with the month first."""

    def __init__(self, name: str, codes: np.ndarray, texts: Sequence[str]) -> None:
        self.name, self._codes, self._texts = name, codes, texts
        self._due = np.flatnonzero([text.lower() not in MISSING_WORDS for text in texts])
        spelled = [texts[code] for code in self._due.tolist()]
        self._readings = {True: _parse(spelled, _PLAIN[:1] + _DAY_FIRST + _PLAIN[1:])}
        self._readings[False] = self._readings[True]
        if not all(text[:4].isdigit() for text in spelled):  # with the year first, there is one way to read them
            self._readings[False] = _parse(spelled, _PLAIN[:1] + _MONTH_FIRST + _PLAIN[1:])
        self._spelled = spelled

    @property
    def says_day_first(self) -> bool | None:
        """Whether the day comes first, if some date shows it."""
        as_day, as_month = (np.isnat(self._readings[order]).sum() for order in (True, False))
        return None if as_day == as_month else bool(as_day < as_month)

    @property
    def both_ways(self) -> np.ndarray:
        """By distinct date, whether it is like 01/02/2024."""
        as_day, as_month = self._readings.values()
        return (as_day < as_month) | (as_day > as_month)

    def times(self, day_first: bool | None) -> Times:
        reading = self._readings[bool(day_first)]
        if np.isnat(reading).any():
            advice = "Write it like 2024-01-31, or leave it empty."
            if _COUNT_OF_DAYS.fullmatch(self._texts[self._due[np.isnat(reading).argmax()]]):
                advice = "It looks like a spreadsheet's count of days: format the column as dates, and save it again."
            raise self._refuse(np.isnat(reading), f"where a date is due. {advice}")
        if day_first is None and self.both_ways.any():
            raise self._refuse(
                self.both_ways,
                "which reads both as day/month and as month/day. Write dates as 2024-01-31; "
                "on the command line, say which with --dates.",
            )
        offsets = _parse_offsets(self._spelled)
        return Times(self.name, self._by_row(reading), None if offsets is None else self._by_row(offsets))

    def _by_row(self, of_due: np.ndarray) -> np.ndarray:
        of_all = np.full(len(self._texts), "NaT", of_due.dtype)
        of_all[self._due] = of_due
        return of_all.take(self._codes)

    def _refuse(self, where: np.ndarray, problem: str) -> CellError:
        code = self._due[np.argmax(where)]
        return CellError(self.name, int(np.argmax(self._codes == code)), self._texts[code], problem)


def read_times(table: Table, column: int, day_first: bool | None = None) -> tuple[Times, bool | None]:
    """A column, and whether its text showed the day first (None: it did not show).

    `day_first` settles a column in which every date, like 01/02/2024, reads both ways.
    """
    name, values = table.name(column), table.values(column)
    if values.dtype.kind == "M":
        written = values.astype("datetime64[us]")
        return Times(name, written, written - table.instants(column) if table.zone(column) else None), None
    # Python's datetimes in the two runs of an autumn hour are equal, and `texts` would merge them.
    has_repeats = any(getattr(cell, "fold", 0) for cell in values)
    dates = DateColumn(name, *(factorize(map(as_text, values)) if has_repeats else table.texts(column)))
    shown = dates.says_day_first
    return dates.times(day_first if shown is None else shown), shown


def read_dates(
    table: Table, column: int, day_first: bool | None = None, zone: str | None = UTC
) -> tuple[np.ndarray, bool | None]:
    """`read_times`, as datetime64 by the clock of `zone`. In UTC they sort and compare as instants."""
    if zone and table.zone(column):  # spares the work of finding its own offsets
        instants = table.instants(column)
        return instants + offsets_at(instants, zone), None
    times, shown = read_times(table, column, day_first)
    return times.in_zone(zone), shown

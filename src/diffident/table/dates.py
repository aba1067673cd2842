"""Dates: reading their spellings, and the numbers that a model learns from."""

import re
from collections.abc import Sequence

import numpy as np

from diffident.table.cells import MISSING_WORDS, CellError
from diffident.table.source import Table

_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"]
_PLAIN = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y年%m月%d日"]
_PLAIN += ["%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y", "%B %d %Y", "%A, %B %d, %Y", "%a, %d %b %Y"]
_TIMES = ["", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", "T%H:%M", " %I:%M:%S %p", " %I:%M %p"]
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|GMT|[+-]\d\d:?\d\d)$"
_LOOKS_LIKE_DATE = re.compile(
    r"(\w{3,9}, )?(\d{1,4}([-/.])\d\d?\3\d{2,4}|\d{4}[-/.年]\d\d?[-/.月]\d\d?日?"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})([ T]\d\d?:\d\d.{0,18})?"
)
_COUNT_OF_DAYS = re.compile(r"[2-5]\d{4}([.,]\d+)?")  # as a spreadsheet keeps the years from 1954 to 2064

N_DATE_FEATURES = 7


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
            parsed[unread] = np.where(moments >= np.datetime64("1000"), moments, np.datetime64("NaT", "us"))
    return parsed


class DateColumn:
    """One column of text, read with the day first and with the month first."""

    def __init__(self, name: str, codes: np.ndarray, texts: Sequence[str]) -> None:
        self.name, self._codes, self._texts = name, codes, texts
        self._due = np.flatnonzero([text.lower() not in MISSING_WORDS for text in texts])
        spelled = [texts[code] for code in self._due.tolist()]
        self._readings = {True: _parse(spelled, _PLAIN[:1] + _DAY_FIRST + _PLAIN[1:])}
        self._readings[False] = _parse(spelled, _PLAIN[:1] + _MONTH_FIRST + _PLAIN[1:])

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

    def moments(self, day_first: bool | None) -> np.ndarray:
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
        moments = np.full(len(self._texts), np.datetime64("NaT", "us"))
        moments[self._due] = reading
        return moments[self._codes]

    def _refuse(self, where: np.ndarray, problem: str) -> CellError:
        code = self._due[np.argmax(where)]
        return CellError(self.name, int(np.argmax(self._codes == code)), self._texts[code], problem)


def read_dates(table: Table, column: int, day_first: bool | None = None) -> tuple[np.ndarray, bool | None]:
    """A column as datetime64, and whether its text showed the day first (None: it did not show).

    `day_first` settles a column in which every date, like 01/02/2024, reads both ways.
    """
    values = table.values(column)
    if values.dtype.kind == "M":
        return values.astype("datetime64[us]"), None
    dates = DateColumn(table.name(column), *table.texts(column))
    shown = dates.says_day_first
    return dates.moments(day_first if shown is None else shown), shown


def date_features(moments: np.ndarray) -> np.ndarray:
    """Columns: time, weekday, weekend, day of the month, two for the season, and hour."""
    day = np.timedelta64(1, "D")
    days = (moments - np.datetime64(0, "us")) / day
    weekday = (np.floor(days) + 3) % 7  # 1 January 1970 was a Thursday
    weekend = np.floor(weekday / 5)
    day_of_month = np.floor((moments - moments.astype("datetime64[M]")) / day)
    season = 2 * np.pi * (moments - moments.astype("datetime64[Y]")) / day / 365.25
    return np.column_stack([days, weekday, weekend, day_of_month, np.sin(season), np.cos(season), days % 1 * 24])

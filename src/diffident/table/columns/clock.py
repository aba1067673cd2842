"""Columns of times of day without a date."""

import re
from dataclasses import dataclass

import numpy as np

from diffident.core.stored_types import stored
from diffident.table.cells import MISSING_WORDS, CellError
from diffident.table.columns import ColumnEncoder, ColumnSample, column_kind
from diffident.table.dates import OFFSET, offset_minutes
from diffident.table.source import Table
from diffident.table.zones import UTC

DAY = 86_400_000_000  # microseconds
_SECONDS = r":[0-5][0-9](?:\.[0-9]{1,9})?"
# The ONNX graph matches this too, so it keeps to the syntax that RE2 shares.
CLOCK_TIME = (
    rf"(?:(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?:{_SECONDS})?|24:00(?::00)?"
    rf"|(?:0?[1-9]|1[0-2])(?::[0-5][0-9](?:{_SECONDS})?)? ?[AaPp]\.?[Mm]\.?)(?: ?(?:{OFFSET}))?"
)
_CLOCK_TIME = re.compile(CLOCK_TIME)
_FIELDS = re.compile(r"(\d+):?(\d*):?([\d.]*) ?(?:([ap])\.?m\.?)? ?(.*)", re.IGNORECASE)


@column_kind
@stored("ClockEncoder", "")
@dataclass
class ClockEncoder(ColumnEncoder):
    kind, order, n_numbers = "clock", 40, 3

    @classmethod
    def detect(cls, sample: ColumnSample) -> bool:
        texts = [text for text in sample.texts[:200] if text.lower() not in MISSING_WORDS]
        return sum(bool(_CLOCK_TIME.fullmatch(text)) for text in texts) >= 0.9 * len(texts) > 0

    @classmethod
    def keys(cls, table: Table, column: int, zone: str = UTC) -> np.ndarray:
        times = table.parsed(column, _parse)
        return np.where(times == times, times, -1).astype(np.int64)

    def read(self, table: Table, column: int) -> np.ndarray:
        return table.parsed(column, _parse)

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """The hour, and two for its place on a circle, where midnight is no break."""
        days = values / DAY
        return np.column_stack([days * 24, np.sin(2 * np.pi * days), np.cos(2 * np.pi * days)])


def _parse(table: Table, column: int) -> np.ndarray:
    """Microseconds since midnight, or NaN. A time with an offset is read in UTC, as a zone's rules need a date."""
    codes, texts = table.texts(column)
    times = np.full(len(texts), np.nan)
    for code, text in enumerate(texts):
        if _CLOCK_TIME.fullmatch(text) and (fields := _FIELDS.fullmatch(text)):
            hour, minute, second, half, offset = fields.groups()
            hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
            minutes = 60 * hours + int(minute or 0) - offset_minutes(offset)
            times[code] = (minutes * 60_000_000 + int(float(second or 0) * 1e6 + 0.5)) % DAY
        elif text.lower() not in MISSING_WORDS:
            problem = (
                "where a time of day is due. Write it like 13:05 or 1:05 PM, or leave it empty. "
                "If the column holds something else, fit with its kind declared."
            )
            raise CellError(table.name(column), int(np.argmax(codes == code)), text, problem)
    return times.take(codes)

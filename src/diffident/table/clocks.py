"""Times of day without a date: finding them, reading them, and the numbers that a model learns from."""

import re
from collections.abc import Sequence

import numpy as np

from diffident.table.cells import MISSING_WORDS, CellError
from diffident.table.dates import OFFSET, offset_minutes
from diffident.table.source import Table

N_CLOCK_FEATURES = 3
DAY = 86_400_000_000  # microseconds
_SECONDS = r":[0-5][0-9](?:\.[0-9]{1,9})?"
# The ONNX graph matches this too, so it keeps to the syntax that RE2 shares.
CLOCK_TIME = (
    rf"(?:(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?:{_SECONDS})?|24:00(?::00)?"
    rf"|(?:0?[1-9]|1[0-2])(?::[0-5][0-9](?:{_SECONDS})?)? ?[AaPp]\.?[Mm]\.?)(?: ?(?:{OFFSET}))?"
)
_CLOCK_TIME = re.compile(CLOCK_TIME)
_FIELDS = re.compile(r"(\d+):?(\d*):?([\d.]*) ?(?:([ap])\.?m\.?)? ?(.*)", re.IGNORECASE)


def look_like_clock_times(texts: Sequence[str]) -> bool:
    """Whether nearly all of the first distinct values are times of day."""
    sample = [text for text in texts[:200] if text.lower() not in MISSING_WORDS]
    return sum(bool(_CLOCK_TIME.fullmatch(text)) for text in sample) >= 0.9 * len(sample) > 0


def read_clock_times(table: Table, column: int) -> np.ndarray:
    """Microseconds since midnight, or NaN. A time with an offset is read in UTC, as a zone's rules need a date."""
    return table.parsed(column, _parse)


def _parse(table: Table, column: int) -> np.ndarray:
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
    return times[codes]


def clock_features(times: np.ndarray) -> np.ndarray:
    """Columns: the hour, and two for its place on a circle, where midnight is no break."""
    days = times / DAY
    return np.column_stack([days * 24, np.sin(2 * np.pi * days), np.cos(2 * np.pi * days)])

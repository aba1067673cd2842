"""Arrow's extension types, such as the periods of pandas, as values that any format can hold."""

import json
import re

import numpy as np
import polars as pl

# By pandas' names for frequencies, the older ones too.
_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "min": "m", "T": "m", "s": "s", "S": "s"}
_UNITS |= {"ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]


def without_extension(column: pl.Series) -> pl.Series:
    """A period becomes the text that pandas shows for it, and any other extension what it stores."""
    if not isinstance(dtype := column.dtype, pl.Extension):
        return column
    stored = column.ext.storage()
    if dtype.ext_name() != "pandas.period":
        return stored
    if column.is_empty():
        return stored.cast(pl.String)
    frequency = json.loads(dtype.ext_metadata() or "{}").get("freq", "")
    texts = _periods(stored.fill_null(0).to_numpy(), *re.sub(r"^\d+", "", frequency).partition("-")[::2])
    if texts is None:
        raise ValueError(
            f"The column {column.name!r} has periods of an unknown length, {frequency!r}. Save it as text."
        )
    return pl.Series(column.name, texts, pl.String).set(stored.is_null(), None)


def _periods(ordinals: np.ndarray, frequency: str, anchor: str) -> np.ndarray | None:
    """Periods are stored as their count since 1970. pandas may not be installed to spell them."""

    def spelled(counts: np.ndarray, unit: str) -> np.ndarray:
        return np.strings.replace(counts.astype(f"datetime64[{unit}]").astype(str), "T", " ")

    match frequency:
        case "Q":
            quarters: np.ndarray = spelled(ordinals // 4, "Y") + "Q" + (ordinals % 4 + 1).astype(str)
            return quarters
        case "W" if anchor in _WEEKDAYS:
            last_days = 7 * ordinals + _WEEKDAYS.index(anchor) - 4
            weeks: np.ndarray = spelled(last_days - 6, "D") + "/" + spelled(last_days, "D")
            return weeks
        case "B":
            return spelled(np.busday_offset(np.datetime64("1970-01-01"), ordinals), "D")
        case "h" | "H":
            return spelled(60 * ordinals, "m")
    return spelled(ordinals, _UNITS[frequency]) if frequency in _UNITS else None

"""Sums by period of a time column whose span is not known until its last row is read."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diffident.table.cells import CellError
from diffident.table.dates import AS_WRITTEN, look_like_dates, read_dates
from diffident.table.source import Table

_MOST_KEPT = 1500
_MOST_SHOWN = 60
_FIRST_BLOCK, _MOST_BLOCKS = 25, 200
_NO_TIME = np.iinfo(np.int64).min  # NaT as a whole number
_UNITS = ["m", "h", "D", "M", "Y"]


class Timeline(NamedTuple):
    """Periods in order."""

    names: list[str] | list[int]  # of their starts; or their first rows, where there is no time
    sums: np.ndarray
    places: np.ndarray  # the period of each of some rows, or -1
    place_of: dict[int, int]  # the period of each key


def _merged[Key](sums: dict[int, np.ndarray], wider: Callable[[int], Key]) -> dict[Key, np.ndarray]:
    """The sums of the rows that have a time, by wider periods."""
    merged: dict[Key, np.ndarray] = {}
    for key in sorted(sums.keys() - {_NO_TIME}):
        new = wider(key)
        merged[new] = merged.get(new, 0) + sums[key]
    return merged


class Blocks:
    """Sums by blocks of rows, which stand in for periods where there is no time. They merge as they grow many."""

    def __init__(self) -> None:
        self.sums: dict[int, np.ndarray] = {}
        self._width = _FIRST_BLOCK

    def keys(self, positions: np.ndarray) -> np.ndarray:
        while positions.max() // self._width >= _MOST_BLOCKS:
            self.sums, self._width = _merged(self.sums, lambda key: key // 2), 2 * self._width
        return np.asarray(positions // self._width)

    def timeline(self, positions: np.ndarray) -> Timeline:
        keys = sorted(self.sums)
        sums, places = np.array([self.sums[key] for key in keys]), np.searchsorted(keys, positions // self._width)
        return Timeline([key * self._width for key in keys], sums, places, {})


class Periods:
    """Periods start narrow and merge as they grow many. They are of dates, of numbers, or named, as "2024-Q1" is."""

    def __init__(self) -> None:
        self.sums: dict[int, np.ndarray] = {}
        self._unit: str | int | None = None  # a unit of datetime64, a power of ten, or "" for names
        self._day_first: bool | None = None
        self._names: dict[str, int] = {}

    def times(self, table: Table, position: int) -> np.ndarray:
        """A number for each row, or NaN. Periods merge until these fit in."""
        if self._unit is None:
            self._unit = _first_unit(table, position)
        times = self._read(table, position)
        while len(np.union1d(self.keys(times), np.fromiter(self.sums, np.int64))) > _MOST_KEPT:
            self._widen(table.name(position))
        return times

    def _read(self, table: Table, position: int) -> np.ndarray:
        if self._unit == "":
            codes, texts = table.texts(position)
            numbers = [self._names.setdefault(text, len(self._names)) if text else np.nan for text in texts]
            return np.array(numbers, float).take(codes)
        if not isinstance(self._unit, str):
            return table.numbers(position)
        moments, day_first = read_dates(table, position, self._day_first, AS_WRITTEN)
        self._day_first = self._day_first if day_first is None else day_first
        return np.asarray((moments.astype("M8[m]") - np.datetime64(0, "m")) / np.timedelta64(1, "m"))

    def keys(self, times: np.ndarray) -> np.ndarray:
        """Of `sums`."""
        keys, known = np.full(len(times), _NO_TIME), np.isfinite(times)
        if isinstance(self._unit, str):
            whole = times[known].astype(np.int64)
            keys[known] = whole.view("M8[m]").astype(f"M8[{self._unit}]").view(np.int64) if self._unit else whole
        elif self._unit is not None:
            keys[known] = np.clip(np.floor(times[known] / 10.0**self._unit + 1e-9), -1e18, 1e18)
        return keys

    def _widen(self, column: str) -> None:
        if self._unit in ("", "Y", None):
            raise ValueError(f"The time column {column!r} holds neither dates, numbers nor a few named periods.")
        if isinstance(unit := self._unit, str):
            self._unit = wider = _UNITS[_UNITS.index(unit) + 1]
            self.sums = _merged(self.sums, lambda key: int(_moment(key, unit).astype(f"M8[{wider}]").view(np.int64)))
        else:
            self._unit, self.sums = (unit or 0) + 1, _merged(self.sums, lambda key: key // 10)

    def timelines(self, fewest: float, size: Callable[[np.ndarray], float], times: np.ndarray) -> list[Timeline]:
        """The periods to show, and those to scan for a drift: days where those are longer, and numbers as they are.

        The first are the narrowest that are few enough, with `fewest` rows on average. `times` are of some rows.
        """
        namings, keys = self._namings(), sorted(set(self.sums) - {_NO_TIME})
        most = np.clip(sum(size(self.sums[key]) for key in keys) / fewest, 12, _MOST_SHOWN)
        shown = next((at for at, naming in enumerate(namings) if len(set(map(naming, keys))) <= most), len(namings) - 1)
        finest = max(_UNITS.index("D") - _UNITS.index(self._unit), 0) if self._unit in _UNITS else 0
        return [self._timeline(namings[at], self.keys(times)) for at in (shown, min(shown, finest))]

    def _timeline(self, naming: Callable[[int], str], keys: np.ndarray) -> Timeline:
        periods = _merged(self.sums, naming)
        names = sorted(periods) if self._unit == "" else list(periods)
        places = {name: place for place, name in enumerate(names)}
        place_of = {key: places[naming(key)] for key in self.sums if key != _NO_TIME}
        distinct, codes = np.unique(keys, return_inverse=True)
        rows = np.array([place_of.get(key, -1) for key in distinct.tolist()])[codes]
        return Timeline(list(names), np.array([periods[name] for name in names]), rows, place_of)

    def _namings(self) -> list[Callable[[int], str]]:
        unit = self._unit
        if unit == "":
            return [list(self._names).__getitem__]
        if not isinstance(unit, str):

            def by_step(step: int) -> Callable[[int], str]:
                return lambda key: f"{key // step * step * 10.0 ** (unit or 0):.12g}"

            return [by_step(digit * 10**power) for power in range(19) for digit in (1, 2, 5)]

        def by_date(wider: str) -> Callable[[int], str]:
            def name(key: int) -> str:
                moment = _moment(key, unit)
                if wider == "W":  # NumPy's weeks begin on Thursdays
                    return str(np.busday_offset(moment.astype("M8[D]"), 0, "backward", "Mon"))
                text = str(moment.astype(f"M8[{wider}]")).replace("T", " ")
                return (text + ":00" * (wider == "h")).removesuffix(" 00:00" if is_daily else "?")

            return name

        keys = np.array([key for key in self.sums if key != _NO_TIME], f"M8[{unit}]")
        is_daily = bool(np.all(keys == keys.astype("M8[D]")))
        units = _UNITS[_UNITS.index(unit) :]
        return [by_date(wider) for each in units for wider in (["D", "W"] if each == "D" else [each])]


def _moment(key: int, unit: str) -> np.ndarray:
    return np.array(key, f"M8[{unit}]")


def _first_unit(table: Table, position: int) -> str | int | None:
    """None while every cell so far is empty."""
    if table.values(position).dtype.kind == "M":
        return _UNITS[0]
    try:
        numbers = table.numbers(position)
    except CellError:
        return _UNITS[0] if look_like_dates(table.texts(position)[1]) else ""
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return None
    if np.all(numbers == np.floor(numbers)):
        return max(len(f"{np.median(np.abs(numbers)):.0f}") - 15, 0)  # nanoseconds since 1970 would overflow a key
    return math.floor(math.log10(np.ptp(numbers) or np.abs(numbers).max())) - 3

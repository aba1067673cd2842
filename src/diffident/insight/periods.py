"""Sums by period of a time column whose span is not known until its last row is read."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from diffident.table.cells import CellError
from diffident.table.dates import look_like_dates, read_dates
from diffident.table.source import Table

_MOST_KEPT = 1500
_MOST_SHOWN = 60
_NO_TIME = np.iinfo(np.int64).min  # NaT as a whole number
_UNITS = ["m", "h", "D", "M", "Y"]


class Periods:
    """Periods start narrow and merge as they grow many. They are of dates, of numbers, or named, as "2024-Q1" is."""

    def __init__(self) -> None:
        self.sums: dict[int, np.ndarray] = {}
        self._unit: str | int | None = None  # a unit of datetime64, a power of ten, or "" for names
        self._day_first: bool | None = None
        self._names: dict[str, int] = {}

    def codes(self, table: Table, position: int) -> tuple[np.ndarray, list[int]]:
        """A code for each row, and the key in `sums` that each code stands for."""
        if self._unit is None:
            self._unit = _first_unit(table, position)
        times = self._times(table, position)
        while len(np.union1d(keys := self._keys(times), np.fromiter(self.sums, np.int64))) > _MOST_KEPT:
            self._widen(table.name(position))
        distinct, codes = np.unique(keys, return_inverse=True)
        return codes, distinct.tolist()

    def _times(self, table: Table, position: int) -> np.ndarray:
        if self._unit == "":
            codes, texts = table.texts(position)
            return np.array([self._names.setdefault(t, len(self._names)) if t else _NO_TIME for t in texts])[codes]
        if not isinstance(self._unit, str):
            return table.numbers(position)
        moments, day_first = read_dates(table, position, self._day_first)
        self._day_first = self._day_first if day_first is None else day_first
        return moments

    def _keys(self, times: np.ndarray) -> np.ndarray:
        if isinstance(self._unit, str):
            return times.astype(f"datetime64[{self._unit}]").view(np.int64) if self._unit else times
        keys = np.full(len(times), _NO_TIME)
        if self._unit is not None:
            known = np.isfinite(times)
            keys[known] = np.clip(np.floor(times[known] / 10.0**self._unit + 1e-9), -1e18, 1e18)
        return keys

    def _widen(self, column: str) -> None:
        if self._unit in ("", "Y", None):
            raise ValueError(f"The time column {column!r} holds neither dates, numbers nor a few named periods.")
        if isinstance(unit := self._unit, str):
            self._unit = wider = _UNITS[_UNITS.index(unit) + 1]
            self.sums = self._merged(lambda key: int(np.datetime64(key, unit).astype(f"M8[{wider}]").view(np.int64)))  # type: ignore[call-overload]
        else:
            self._unit, self.sums = (unit or 0) + 1, self._merged(lambda key: key // 10)

    def _merged(self, wider: Callable[[int], Any]) -> dict[Any, np.ndarray]:
        merged: dict[Any, np.ndarray] = {}
        for key in sorted(self.sums):
            new = key if key == _NO_TIME else wider(key)
            merged[new] = merged.get(new, 0) + self.sums[key]
        return merged

    def shown(self, fewest: float, size: Callable[[np.ndarray], float]) -> dict[str, np.ndarray]:
        """In order, by the name of their start: the narrowest that are few enough, with `fewest` rows on average."""
        for naming in self._namings():
            periods = self._merged(naming)
            periods.pop(_NO_TIME, None)
            if len(periods) <= np.clip(sum(map(size, periods.values())) / fewest, 12, _MOST_SHOWN):
                break
        return dict(sorted(periods.items())) if self._unit == "" else periods

    def _namings(self) -> list[Callable[[int], str]]:
        unit = self._unit
        if unit == "":
            return [list(self._names).__getitem__]
        if not isinstance(unit, str):
            steps = [digit * 10**power for power in range(19) for digit in (1, 2, 5)]
            return [lambda key, step=step: f"{key // step * step * 10.0 ** (unit or 0):.12g}" for step in steps]  # type: ignore[misc]

        def by_date(wider: str) -> Callable[[int], str]:
            def name(key: int) -> str:
                moment = np.datetime64(key, unit)  # type: ignore[call-overload]
                if wider == "W":  # NumPy's weeks begin on Thursdays
                    return str(np.busday_offset(moment.astype("M8[D]"), 0, "backward", "Mon"))
                text = str(moment.astype(f"M8[{wider}]")).replace("T", " ")
                return (text + ":00" * (wider == "h")).removesuffix(" 00:00" if is_daily else "?")

            return name

        keys = np.array([key for key in self.sums if key != _NO_TIME], f"M8[{unit}]")
        is_daily = bool(np.all(keys == keys.astype("M8[D]")))
        units = _UNITS[_UNITS.index(unit) :]
        return [by_date(wider) for each in units for wider in (["D", "W"] if each == "D" else [each])]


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

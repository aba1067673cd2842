"""Time zones: their offsets from UTC, and which zone some offsets belong to."""

import functools
import zoneinfo
from collections import defaultdict
from datetime import datetime, timedelta

import numpy as np

UTC = "UTC"
# Offsets are followed from 1900 to 2100, and stay as they were outside those years.
_FIRST, _LAST = -2_208_988_800, 4_102_444_800
_STEP = 3 * 86_400  # no zone has changed its clocks twice within this many seconds
_MOST_PROBES = 200
_SECOND = np.timedelta64(1, "s")


def _offset(zone: zoneinfo.ZoneInfo, second: int) -> int:
    return (datetime.fromtimestamp(second, zone).utcoffset() or timedelta()) // timedelta(seconds=1)


@functools.cache
def offset_changes(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The instants at which a zone's offset changes, and the offsets before, between and after them.

    Python and the ONNX graph both convert by this table, so that they agree.
    """
    try:
        zone = zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError:
        raise ValueError(f"This machine does not know the time zone {name!r}. Run: pip install -U tzdata") from None
    changes, offsets = [], [_offset(zone, _FIRST)]
    for after in range(_FIRST, _LAST, _STEP):
        if (offset := _offset(zone, after)) != offsets[-1]:
            before = after - _STEP
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (before, middle) if _offset(zone, middle) == offset else (middle, after)
            changes.append(after)
            offsets.append(offset)
    return np.array(changes, "datetime64[s]").astype("datetime64[us]"), np.array(offsets) * _SECOND


def offsets_at(instants: np.ndarray, zone: str) -> np.ndarray:
    if zone == UTC:
        return np.zeros(len(instants), "timedelta64[s]")
    changes, offsets = offset_changes(zone)
    return offsets[np.searchsorted(changes, instants, "right")]


@functools.cache
def zone_names() -> frozenset[str]:
    return frozenset(zoneinfo.available_timezones() - {"localtime", "Factory"})


def zone_with(instants: np.ndarray, offsets: np.ndarray) -> str:
    """A zone that had these offsets at these instants, or UTC if none had."""
    seconds = instants.astype("datetime64[s]").view(np.int64)
    usable = (seconds > _FIRST) & (seconds < _LAST)
    seconds, offsets = seconds[usable], offsets[usable] // _SECOND
    if not offsets.any():
        return UTC
    if offsets.min() == offsets.max() and (fixed := f"Etc/GMT{-offsets[0] / 3600:+g}") in zone_names():
        return fixed

    # The rows on either side of a change say the most about the zone.
    order = np.argsort(seconds)
    changes = np.flatnonzero(np.diff(offsets[order]))[:_MOST_PROBES]
    chosen = order[np.concatenate([changes, changes + 1, np.linspace(0, len(order) - 1, _MOST_PROBES, dtype=int)])]
    probes = list(zip(seconds[chosen].tolist(), offsets[chosen].tolist(), strict=True))
    year_after = range(seconds.max(), seconds.max() + 366 * 86_400, _STEP)
    alike = defaultdict(list)
    for name in sorted(name for name in zone_names() if "/" in name):
        zone = zoneinfo.ZoneInfo(name)
        if all(_offset(zone, second) == offset for second, offset in probes):
            alike[tuple(_offset(zone, second) for second in year_after)].append(name)
    # Zones that fit the rows may part later, so follow the rule that most of them share.
    return max(alike.values(), key=len, default=[UTC])[0]

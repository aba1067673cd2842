"""Deciding, row by row and with no sight of the others, which rows train, validate, judge and certify.

Every row gets a place from 0 to 1, and each role is an interval of places. As in `models/holdout.py`, the rows of a
group share a place, and so do copies; where order matters, places rise with time.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from diffident.models.holdout import time_values
from diffident.out_of_core.samples import chances
from diffident.table.source import Table
from diffident.table.vocabulary import digest

TRAINING, VALIDATING, JUDGING, CERTIFYING = range(4)
_VALIDATING_ROWS, _JUDGING_ROWS = 20_000, 50_000


def group_keys(table: Table, column: str, otherwise: np.ndarray) -> np.ndarray:
    """A hash of each row's group. A row with no group keeps its entry of `otherwise`."""
    codes, texts = table.texts(table.position(column))
    keys = np.array([digest(text) for text in texts], np.int64).view(np.uint64)[codes]
    return np.where(codes == (texts.index("") if "" in texts else -1), otherwise, keys)


@dataclass
class Clock:
    """A number that rises with a row's time, and with its position among rows of one time."""

    column: str | None  # None for the order of the rows
    sampled_times: np.ndarray
    n_rows: int

    @classmethod
    def of(cls, column: str | None, sample: Table, n_rows: int) -> Clock:
        return cls(column, np.empty(0) if column is None else np.unique(time_values(sample, column)), n_rows)

    def __call__(self, table: Table, positions: np.ndarray) -> np.ndarray:
        ticks: np.ndarray = positions / self.n_rows
        if self.column is not None:
            times = time_values(table, self.column)
            below, up_to = (np.searchsorted(self.sampled_times, times, side) for side in ("left", "right"))
            ticks = 2.0 * below + (up_to - below) * (1 + ticks)
        return ticks


@dataclass
class HashSplitter:
    seed: int
    group: str | None
    joins_copies: bool
    clock: Clock | None = None
    starts: pl.DataFrame | None = None  # with a clock: by `group`, in rising order, the `start` of each
    ticks: tuple[np.ndarray, np.ndarray] | None = None  # the clock's in the sample, sorted, and their places
    cuts: np.ndarray = field(default_factory=lambda: np.empty(0))  # the first place of each role but the first
    copy_keys: Callable[[Table], np.ndarray] | None = None  # a hash that near copies share, if there are any

    def units(self, table: Table, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        units = self._copies(table, keys, positions)
        return units if self.group is None else group_keys(table, self.group, units)

    def _copies(self, table: Table, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self.copy_keys(table) if self.copy_keys else keys if self.joins_copies else positions.astype(np.uint64)

    def priorities(self, table: Table, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """For sampling within a role. Copies are drawn together, so that they still count once."""
        return chances(self._copies(table, keys, positions), self.seed + 1)

    def starting_ticks(self, table: Table, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The clock's reading for the first row of each row's group."""
        assert self.clock
        ticks = self.clock(table, positions)
        if self.starts is None or not self.starts.height:
            return ticks
        groups, units = self.starts["group"].to_numpy(), self.units(table, keys, positions)
        at = np.minimum(np.searchsorted(groups, units), len(groups) - 1)
        return np.where(groups[at] == units, self.starts["start"].to_numpy()[at], ticks)

    def places(self, table: Table, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        if self.clock is None:
            return chances(self.units(table, keys, positions), self.seed + 2)
        assert self.ticks
        ticks, places = self.ticks
        at = np.searchsorted(ticks, self.starting_ticks(table, keys, positions), "right") - 1
        return np.asarray(places[np.maximum(at, 0)])

    def roles(self, places: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts, places, "right")

    def with_cuts(self, places: np.ndarray, n_rows: float, holdout: float, trains: bool) -> HashSplitter:
        """From a sample's places, so that every role gets some even of a few large groups."""
        distinct, counts = np.unique(places, return_counts=True)
        n_roles = bool(holdout) + (3 if trains else 1)
        if len(distinct) < n_roles:
            raise ValueError(
                f"The rows form {len(distinct)} group(s) or set(s) of copies, too few to hold some out. "
                f"Fitting by passes needs {n_roles}."
            )
        end = len(distinct)
        if holdout:
            end = int(np.clip(round(len(distinct) * (1 - holdout)), n_roles - 1, len(distinct) - 1))
        starts = [0, 0, end]
        if trains:
            below = np.append(0, np.cumsum(counts)) * n_rows / len(places)
            for role, n_wanted, most in ((JUDGING, _JUDGING_ROWS, 0.2), (VALIDATING, _VALIDATING_ROWS, 0.1)):
                first = np.searchsorted(below, below[starts[role]] - min(n_wanted, most * below[end]))
                starts[role - 1] = int(np.clip(first, role, starts[role] - 1))
        return replace(self, cuts=np.concatenate([[-1.0], distinct[1:], [2.0]])[starts])

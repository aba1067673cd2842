"""Numbering features and classes as they appear, in dicts from a digest to its position.

A position whose digest was left out of a saved file is vacant: it has itself as its key, and goes to the next new one.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from diffident.core.stored_types import stored
from diffident.stream.scaling import n_values
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT

# Past so many positions, new categories and words share them by hash, and later new numbers do too.
_POSITIONS_FOR_CATEGORIES, _OWN_POSITIONS, _SHARED_POSITIONS = 512, 2048, 8192


def vacated(positions: dict[int, int], dropped: Collection[int]) -> dict[int, int]:
    return {at if at in dropped else key: at for key, at in positions.items()}


def fill_vacancy(positions: dict[int, int], key: int) -> bool:
    """Give `key` the first vacant position, if there is one."""
    if (vacant := next(filter(positions.__contains__, range(len(positions))), None)) is None:
        return False
    keys = [key if each == vacant else each for each in positions]
    positions.clear()
    positions.update(zip(keys, range(len(keys)), strict=True))
    return True


def check_positions[Key](positions: Mapping[Key, int], most: int) -> None:
    found = list(positions.values())
    if len(found) > most or any(type(position) is not int or position != at for at, position in enumerate(found)):
        raise ValueError("its features, classes or outputs are not numbered in order")


@stored("FeatureIndex", "positions n_positions n_secret", is_stream=True)
@dataclass
class FeatureIndex:
    positions: dict[int, int] = field(default_factory=dict)  # by the ids of `Row`
    n_positions: int = 0
    n_secret: dict[int, int] = field(default_factory=dict)  # by position: the rows in which it stood for a secret

    def __post_init__(self) -> None:
        self._ids: tuple[int, ...] | None = None
        self._located = np.empty(0, np.int64)

    def locate(self, ids: tuple[int, ...]) -> np.ndarray:
        """The position of each entry; -1 for a feature not met yet."""
        if ids is self._ids or ids == self._ids:
            return self._located
        is_sharing, find = self.n_positions > _OWN_POSITIONS, self.positions.get
        positions = list(map(find, ids, itertools.repeat(-1)))
        if is_sharing:
            pairs = zip(ids, positions, strict=True)
            positions = [
                _shared_position(id_) if position < 0 and self._is_late(id_) else position for id_, position in pairs
            ]
        located = np.array(positions, np.int64)
        if -1 not in positions:
            self._ids, self._located = ids, located
        return located

    def meet(self, ids: tuple[int, ...]) -> bool:
        """Make sure that every entry has a position. Return whether any is new."""
        if ids is self._ids or self.locate(ids) is self._located:
            return False
        for id_ in sorted(ids, key=lambda id_: id_ & 1):  # numbers first: the first positions get the most care
            if id_ in self.positions:
                continue
            if self._is_late(id_):
                self.n_positions = _OWN_POSITIONS + _SHARED_POSITIONS
            elif len(self.positions) >= _POSITIONS_FOR_CATEGORIES or not fill_vacancy(self.positions, id_):
                self.positions[id_] = len(self.positions)
                self.n_positions = max(self.n_positions, len(self.positions))
        return True

    def count_secrets(self, ids: tuple[int, ...]) -> None:
        """`ids` have been met."""
        for id_ in ids:
            position = self.positions.get(id_, _shared_position(id_))
            self.n_secret[position] = self.n_secret.get(position, 0) + 1

    def without_rare(self, statistics: np.ndarray) -> tuple[FeatureIndex, np.ndarray]:
        """Without the features that few rows had, or had only as secrets. Also return their positions."""
        n_rows = n_values(statistics)[: self.n_positions]
        n_rows[list(self.n_secret)] -= list(self.n_secret.values())
        rare = np.flatnonzero(n_rows < MIN_ROWS_AS_TEXT)
        return FeatureIndex(vacated(self.positions, set(rare.tolist())), self.n_positions), rare

    def _is_late(self, id_: int) -> bool:
        return len(self.positions) >= (_POSITIONS_FOR_CATEGORIES if id_ & 1 else _OWN_POSITIONS)

    @property
    def room(self) -> int:
        """Positions to allocate; it doubles, so that arrays are seldom copied."""
        return min(1 << max(self.n_positions - 1, 7).bit_length(), _OWN_POSITIONS + _SHARED_POSITIONS)

    def check(self) -> None:
        check_positions(self.positions, _OWN_POSITIONS)
        if self.n_positions not in (len(self.positions), _OWN_POSITIONS + _SHARED_POSITIONS):
            raise ValueError("its count of features is wrong")
        if not all(
            0 <= position < self.n_positions and 0 < count < 1 << 62 for position, count in self.n_secret.items()
        ):
            raise ValueError("its counts of secrets are wrong")


def _shared_position(id_: int) -> int:
    return _OWN_POSITIONS + (id_ >> 1) % _SHARED_POSITIONS

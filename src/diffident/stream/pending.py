"""The rows that have been asked about and whose labels have not come."""

import itertools
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diffident.core.stored_types import stored

_MOST_WHAT_IFS = 100


@stored("FeatureCache", "numbers output=meta_features time", is_stream=True)
@dataclass(slots=True)
class FeatureCache:
    """What a learner wants back with the row's label."""

    numbers: np.ndarray
    meta_features: bytes
    time: int  # that which the row made, or -1 if it has not taken its step


@stored("PendingRow", "key prediction scores expected cache is_accepted n_labels", is_stream=True)
@dataclass(slots=True)
class PendingRow:
    """What was predicted and decided at the time."""

    key: Hashable
    prediction: Any
    scores: Any
    expected: list[float]
    cache: FeatureCache | None
    is_accepted: bool
    n_labels: int = 0  # that had come by then

    def gave(self, prediction: object) -> bool:
        return self.prediction is None or bool(self.prediction == prediction)


@stored("PendingRows", "max_rows latest rows n_labels n_asked_since_label is_late is_behind", is_stream=True)
@dataclass
class PendingRows:
    max_rows: int
    latest: PendingRow | None = None  # asked about since the last label; most labels are for this row
    rows: OrderedDict[int, PendingRow] = field(default_factory=OrderedDict)  # the others by serial number, oldest first
    n_labels: int = 0
    n_asked_since_label: int = 0
    is_late: bool = False  # whether a label has ever been overtaken by a whole round of asking and learning
    is_behind: bool = False  # whether labels have been late or have stopped, and so are no measure of time

    def __post_init__(self) -> None:
        self._serials: dict[Hashable, list[int]] = {}
        for serial, row in self.rows.items():
            self._serials.setdefault(row.key, []).append(serial)

    def __len__(self) -> int:
        return len(self.rows) + (self.latest is not None)

    def __iter__(self) -> Iterator[PendingRow]:
        return itertools.chain(self.rows.values(), [] if self.latest is None else [self.latest])

    def add(self, row: PendingRow) -> None:
        if self.latest is not None:
            self._file_latest(self.max_rows - 1)
        self.latest, row.n_labels = row, self.n_labels
        self.n_asked_since_label += 1
        if self.n_asked_since_label >= _MOST_WHAT_IFS:
            self.is_behind = True

    def _file_latest(self, room: int) -> None:
        assert self.latest is not None
        serial = next(reversed(self.rows), 0) + 1
        self.rows[serial] = self.latest
        self._serials.setdefault(self.latest.key, []).append(serial)
        self.latest = None
        while len(self.rows) > room:
            self._remove(next(iter(self.rows)))

    def _remove(self, serial: int) -> None:
        key = self.rows.pop(serial).key
        self._serials[key].remove(serial)
        if not self._serials[key]:
            del self._serials[key]

    def find(self, key: Hashable, prediction: object, any_prediction: bool) -> tuple[PendingRow | None, int]:
        """The row that a label is for, and its serial number; 0 for the latest.

        Of rows that look alike it is the newest while labels are prompt, and the oldest once they are late.
        """
        latest = self.latest
        if latest is not None and not (latest.key == key and (any_prediction or latest.gave(prediction))):
            latest = None
        if latest is None or self.is_late:
            serials = self._serials.get(key, ())
            for serial in serials if self.is_late else reversed(serials):
                if any_prediction or self.rows[serial].gave(prediction):
                    return self.rows[serial], serial
        return latest, 0

    def close(self, row: PendingRow | None, serial: int) -> None:
        """A label has come for the row that `find` gave."""
        if row is self.latest:
            self.latest = None
        elif self.latest is not None:
            self._file_latest(self.max_rows + 1)
        if serial:
            self._remove(serial)
        if row is not None and row.n_labels < self.n_labels:
            self.is_late = self.is_behind = True
        self.n_labels += 1
        self.n_asked_since_label = 0

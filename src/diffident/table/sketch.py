"""Recognising the training rows in bulk, from a summary that confirms no single one.

It is a count sketch. Each row adds +1 or -1 to a bucket that several rows share, and only the sign of each bucket is
kept. A row that was never seen agrees with its bucket half of the time, and a training row a little more often.
"""

from dataclasses import dataclass

import numpy as np

from diffident.core.stored_types import stored
from diffident.table.encoder import Layout
from diffident.table.hashing import sum_between
from diffident.table.kinds import INPUT_KINDS
from diffident.table.measurements import measurement_chunks
from diffident.table.source import Table

MOST_BYTES = 8192
_ROWS_PER_BUCKET = 3
_DROPPED_BITS = 13  # of a float32's 23, which leaves about the three digits that any trip through a file keeps
_MOST_CHANCE = 0.2
_SURE_ENOUGH = 3.5  # standard errors


def mixed(keys: np.ndarray, seed: int = 0) -> np.ndarray:
    """64-bit keys as if drawn at random (SplitMix64's finaliser)."""
    bits = keys.astype(np.uint64) + np.uint64(seed * 0x9E3779B97F4A7C15 % (1 << 64))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


def _rounded_bits(numbers: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        narrow = np.where(numbers == numbers, numbers + 0, np.inf).astype(np.float32)
    return ((narrow.view(np.uint32) + np.uint32(1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS).astype(np.uint64)


def _factors(columns: np.ndarray) -> np.ndarray:
    factors: np.ndarray = mixed(columns, 1) | np.uint64(1)
    return factors


def rounded_keys(table: Table, layout: Layout) -> np.ndarray:
    """A hash of each row that outlasts rounding, and a change to its dates or to the order of the columns."""
    if not layout.kinds:
        matrix = table.sparse_rows()
        return mixed(sum_between(_rounded_bits(matrix.data) * _factors(matrix.indices), matrix.indptr))
    positions, keys = layout.located(table), np.zeros(table.n_rows, np.uint64)
    for rows, block in measurement_chunks(table, layout):
        keys[rows] = _rounded_bits(block) @ _factors(np.arange(block.shape[1]))
    for name, kind in INPUT_KINDS.items():
        for column in positions[name].tolist() if kind.is_verbatim else ():
            keys = mixed(keys) + kind.keys(table, column).view(np.uint64)
    return mixed(keys)


def _distinct(keys: np.ndarray) -> np.ndarray:
    return np.unique_counts(keys).values  # by sorting, which for such keys is many times quicker than `np.unique`


def _buckets_and_signs(keys: np.ndarray, n_buckets: int) -> tuple[np.ndarray, np.ndarray]:
    return ((keys >> np.uint64(1)) % np.uint64(n_buckets)).astype(np.intp), (keys & np.uint64(1)) * 2.0 - 1


def n_buckets_for(n_distinct: float, most_bytes: int = MOST_BYTES) -> int:
    return 8 * int(np.clip(n_distinct / _ROWS_PER_BUCKET / 8, 1, most_bytes))


def bucket_counts(keys: np.ndarray, n_buckets: int) -> np.ndarray:
    """Those of a table's parts add up to those of the whole."""
    return np.bincount(*_buckets_and_signs(_distinct(keys), n_buckets), n_buckets)


def repeat_share(keys: np.ndarray) -> float:
    """The share of rows that have a twin, which is about the chance that a new row has one among them."""
    return 1 - float(np.sum(np.unique(keys, return_counts=True)[1] == 1)) / len(keys)


def share_in_words(share: float) -> str:
    return "All or nearly all of these rows" if share > 0.85 else f"About {round(share, 1):.0%} of these rows"


@stored("RowSketch", "bits agreement chance")
@dataclass
class RowSketch:
    bits: np.ndarray  # packed; set where a bucket's count is positive
    agreement: float  # the mean of a training row's sign times its bucket's
    chance: float  # the share of new rows that may be training rows by chance

    @classmethod
    def of(cls, keys: np.ndarray, has_copies: bool, most_bytes: int = MOST_BYTES) -> RowSketch | None:
        n_distinct = len(_distinct(keys))
        counts = bucket_counts(keys, n_buckets_for(n_distinct, most_bytes))
        return cls.of_counts(counts, n_distinct, repeat_share(keys), has_copies)

    @classmethod
    def of_counts(cls, counts: np.ndarray, n_rows: int, repeats: float, has_copies: bool) -> RowSketch | None:
        """None where rows are too few to hide among each other, or where new ones often repeat them by chance."""
        if n_rows < _ROWS_PER_BUCKET * len(counts) or (repeats > _MOST_CHANCE and not has_copies):
            return None
        return cls(np.packbits(counts > 0), float(np.abs(counts).sum() / n_rows), min(repeats, _MOST_CHANCE))

    def agreements(self, keys: np.ndarray) -> np.ndarray:
        """+1 or -1 for each distinct row."""
        buckets, signs = _buckets_and_signs(_distinct(keys), 8 * len(self.bits))
        agreements: np.ndarray = signs * (np.unpackbits(self.bits)[buckets] * 2.0 - 1)
        return agreements

    def share_seen(self, keys: np.ndarray) -> float:
        """About how many of these rows were training rows; 0 unless that is surely more than chance gives."""
        agreements = self.agreements(keys)
        if agreements.sum() - _SURE_ENOUGH * np.sqrt(len(agreements)) <= self.chance * self.agreement * len(agreements):
            return 0.0
        return min(float(agreements.mean()) / self.agreement, 1.0)

"""The thresholds at which trees may split, and each row's place among them."""

from typing import NamedTuple

import numpy as np

from diffident.table.inputs import Inputs
from diffident.table.rounding import rounded
from diffident.trees.ensemble import tree_inputs

_MOST_SPARSE_COLUMNS = 100
_SAMPLED_ROWS = 50_000
_ROWS_PASSED = 2  # at most, by a threshold on its way to a round number


class Bins(NamedTuple):
    sparse_columns: np.ndarray
    columns: np.ndarray  # of `tree_inputs`, those that vary
    thresholds: np.ndarray  # for each of them, rising and padded with infinity
    codes: np.ndarray  # columns by rows: how many thresholds lie below the value

    @classmethod
    def of(cls, inputs: Inputs) -> Bins:
        counts = np.bincount(inputs.columns, minlength=inputs.sparse_width)
        sparse_columns = np.sort(np.argsort(-counts, kind="stable")[:_MOST_SPARSE_COLUMNS])
        by_column, step = tree_inputs(inputs, sparse_columns).T, inputs.n_rows // _SAMPLED_ROWS + 1
        n_bins = int(np.clip(np.sqrt(inputs.n_rows), 16, 256 if len(by_column) < 200 else 32))
        found = [_thresholds(np.sort(values[::step]), n_bins) for values in by_column]
        columns = np.flatnonzero(list(map(len, found)))
        thresholds = np.full((len(columns), n_bins - 1), np.inf, np.float32)
        codes = np.empty((len(columns), inputs.n_rows), np.uint8)
        for at, column in enumerate(columns):
            thresholds[at, : len(found[column])], codes[at] = (
                found[column],
                found[column].searchsorted(by_column[column]),
            )
        return cls(sparse_columns, columns, thresholds, codes)


def _thresholds(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    """Round numbers, since halfway between two close rows would give both away."""
    ends = np.flatnonzero(np.diff(ordered)) + 1
    if len(ends) >= n_bins:
        # A value that most rows share, such as 0, must leave bins for the others.
        mass = np.cumsum(np.sqrt(np.diff(ends, prepend=0)))
        ends = ends[mass.searchsorted(mass[-1] * np.arange(1, n_bins) / n_bins)]
    low, high = (
        ordered.take(at, mode="clip").astype(np.float64) for at in (ends - 1 - _ROWS_PASSED, ends + _ROWS_PASSED)
    )
    with np.errstate(over="ignore"):
        return np.unique(rounded((low + high) / 2, (high - low) / 2).astype(np.float16)).astype(np.float32)

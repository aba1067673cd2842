"""A hash that near copies share, which any worker can compute from one row alone."""

from dataclasses import dataclass

import numpy as np

from diffident.table.copies import row_keys
from diffident.table.encoder import Layout
from diffident.table.labelled import Labelled
from diffident.table.measurements import measurement_chunks, measurements
from diffident.table.related import without
from diffident.table.sketch import mixed
from diffident.table.source import Table
from diffident.table.splits import one_each

_STEP = 50  # of the grid, in usual differences between copies: a column then parts one pair in fifty
_MOST_SETS_PER_CELL = 4


@dataclass
class CopyKeys:
    """A row's key without the columns in which copies differ, or else its cell in a coarse grid."""

    layout: Layout
    columns: np.ndarray  # of its measurements, for the grid
    steps: np.ndarray

    @classmethod
    def of(cls, sample: Labelled) -> CopyKeys | None:
        """None where no grid would tell the sets of copies apart, as with texts."""
        assert sample.copies is not None
        if stamps := tuple(map(sample.table.position, sample.related.stamps)):
            return cls(without(sample.layout, stamps), np.empty(0, int), np.empty(0))
        values, order = measurements(sample.table, sample.layout), np.argsort(sample.copies, kind="stable")
        at = np.flatnonzero(np.diff(sample.copies[order]) == 0)
        spreads = values.std(axis=0)
        steps = _STEP * np.abs(values[order[at]] - values[order[at + 1]]).mean(axis=0) + 1e-9 * spreads + 1e-300
        keys, originals = np.zeros(len(values), np.uint64), one_each(sample.copies, sample.n_rows)
        finest = np.argsort(-spreads / steps)
        for n_columns, column in enumerate(finest, 1):
            keys = _with_cell(keys, values[:, column] / steps[column])
            if np.sum(np.unique(keys[originals], return_counts=True)[1] ** 2.0) <= _MOST_SETS_PER_CELL * len(originals):
                return cls(sample.layout, finest[:n_columns], steps[finest[:n_columns]])
        return None

    def __call__(self, table: Table) -> np.ndarray:
        if not len(self.columns):
            return row_keys(table, self.layout)
        keys = np.zeros(table.n_rows, np.uint64)
        for rows, block in measurement_chunks(table, self.layout):
            for column, step in zip(self.columns, self.steps, strict=True):
                keys[rows] = _with_cell(keys[rows], np.nan_to_num(block[:, column]).clip(-1e99, 1e99) / step)
        return keys


def _with_cell(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    return mixed(keys ^ (np.rint(values.astype(np.float64)) + 0.0).view(np.uint64))

"""Everything that an audit keeps of the rows that pass through it: sums, and samples of a fixed size."""

from dataclasses import replace

import numpy as np

from diffident.insight.estimate import ROWS, Estimate, Estimator, Sums
from diffident.insight.observed import Observed, Reservoir
from diffident.insight.periods import Periods
from diffident.table.source import Table

_CELLS_PER_STEP = 2_000_000
_ROWS_PER_PERIOD = 30


def sample_size(n_columns: int) -> int:
    return int(np.clip(2_000_000 // n_columns, 5_000, 50_000))


class Monitor:
    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator
        self.periods = Periods()
        self.sample = Reservoir(sample_size(estimator.layout.n_columns))
        self.rng = np.random.default_rng(0)
        self._total: np.ndarray | float = 0.0

    def add(self, batch: Observed, time: tuple[Table, int] | None = None) -> None:
        """`time` is a table of the same rows, and the position of their time in it."""
        self.sample.offer(batch, self.rng.random(batch.n_rows))
        codes, keys = self.periods.codes(*time) if time else (np.zeros(batch.n_rows, int), [0])
        baseline = self.estimator.baseline
        step = _CELLS_PER_STEP // (len(baseline.cells.places) + 10 if baseline else 10)
        parts = np.array_split(np.arange(batch.n_rows), batch.n_rows // step + 1)
        sums = sum(self.estimator.sums(batch.take(rows), codes[rows], len(keys)) for rows in parts)
        self._total += np.sum(sums, axis=0)
        if time:
            for key, each in zip(keys, np.asarray(sums), strict=True):
                self.periods.sums[key] = self.periods.sums.get(key, 0) + each

    def estimate(self) -> Estimate:
        assert self.sample.rows
        self.estimator.study(self.sample.rows, self.sample.n_offered)
        estimator, whole = self.estimator, Sums.of(np.asarray(self._total))
        estimate = estimator.estimate(whole)
        if not self.periods.sums:
            return estimate
        periods = self.periods.shown(_ROWS_PER_PERIOD, lambda flat: Sums.of(flat).bins[..., ROWS].sum())
        each = {name: estimator.estimate(Sums.of(flat), whole, len(periods)) for name, flat in periods.items()}
        return replace(estimate, periods=each)

    def corrected(self, expected: np.ndarray) -> np.ndarray:
        return self.estimator.corrected(Sums.of(np.asarray(self._total)), expected)

"""Conformal intervals around a prediction, shaped by what is foreseen of its residual."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffident.core.stored_types import stored
from diffident.guarantee.bounds import check_fraction

_MOST_RANKS = 300


class ResidualForecast(NamedTuple):
    """The truth is expected `bias` above the prediction, give or take `spread`. Both are rows by outputs."""

    bias: np.ndarray
    spread: np.ndarray

    def offsets(self, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the prediction to each end. An interval always holds the prediction itself."""
        return np.minimum(self.bias - reach * self.spread, 0), np.maximum(self.bias + reach * self.spread, 0)

    def reach_needed(self, residuals: np.ndarray) -> np.ndarray:
        """The least reach whose interval holds the truth."""
        reach: np.ndarray = np.maximum(np.sign(residuals) * (residuals - self.bias), 0) / self.spread
        return reach


@stored("Conformal", "coverages quantiles=reaches")
@dataclass
class Conformal:
    """From held-out rows: a new row needs a reach of at most `reaches[i]` with probability `coverages[i]`."""

    coverages: np.ndarray
    reaches: np.ndarray  # a column per output

    @classmethod
    def fit(cls, forecast: ResidualForecast, residuals: np.ndarray, n_independent: float) -> Conformal:
        """With independent rows, the k-th smallest of n covers k / (n + 1). Related rows leave more in reserve."""
        needed = np.sort(forecast.reach_needed(residuals), axis=0)
        n_rows = len(needed)
        from_top = np.arange(n_rows) if n_rows <= _MOST_RANKS else np.geomspace(1, n_rows, _MOST_RANKS).astype(int) - 1
        ranks = np.unique(n_rows - from_top)
        # Rounded up, so that a row which ties with a stored one is covered.
        reaches = (needed[ranks - 1] * (1 + 1e-6)).astype(np.float32)
        return cls(ranks / n_rows * n_independent / (n_independent + 1), reaches)

    def reach(self, coverage: float) -> np.ndarray:
        """Infinite where the rows were too few to vouch for that coverage."""
        at = np.searchsorted(self.coverages, check_fraction("coverage", coverage, "For 90%, pass 0.9.") - 1e-12)
        return self.reaches[at].astype(np.float64) if at < len(self.reaches) else np.full(self.reaches.shape[1], np.inf)

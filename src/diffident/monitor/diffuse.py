"""Noticing a shift that moves many columns, each by too little to show."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

_MOST_CELLS = 400
_FEWEST_ROWS = 200
_MATERIAL = 0.05  # squared standard deviations along the direction of the move


@dataclass
class DiffuseTest:
    """The length of the cells' moves, measured against how the cells vary together.

    Half of the rows give that measure, and the other half show what it comes to by chance.
    """

    cells: np.ndarray
    whitening: np.ndarray
    mean: float
    degrees: float

    @classmethod
    def of(cls, members: sparse.csr_array, shares: np.ndarray) -> DiffuseTest | None:
        """`members` are a sample of the new rows, and `shares` those of the training rows."""
        now = members.mean(axis=0)
        cells = np.flatnonzero((np.minimum(shares, now) > 0.03) & (np.maximum(shares, now) < 0.97))
        if members.shape[0] < _FEWEST_ROWS or len(cells) < 2:
            return None
        cells = cells[:: len(cells) // _MOST_CELLS + 1]
        rows = np.random.default_rng(0).permutation(members[:, cells].toarray())
        first, second = (half - half.mean(axis=0) for half in np.array_split(rows, 2))
        doubt = np.diag((now * (1 - now))[cells]) * (0.1 + len(cells) / len(first))
        whitening = linalg.inv(linalg.cholesky(first.T @ first / len(first) + doubt, lower=True))
        white = second @ whitening.T.astype(np.float32)
        covariance = white.T @ white / (len(white) - 1)
        mean = float(np.trace(covariance))
        return cls(cells, whitening, mean, mean**2 / float(np.sum(covariance**2))) if mean else None

    def distance(self, moves: np.ndarray, variance: float, level: float) -> float:
        """0 unless the move is beyond chance and large enough to matter. `variance` is 1 / n, summed over both sets."""
        squared = float(np.sum((self.whitening @ moves[self.cells]) ** 2))
        by_chance = self.mean * variance
        is_shift = squared > max(by_chance * special.chdtri(self.degrees, level) / self.degrees, by_chance + _MATERIAL)
        return float(np.sqrt(squared - by_chance)) if is_shift else 0.0

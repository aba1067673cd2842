"""How far a row lies from everything seen in training."""

from dataclasses import dataclass

import numpy as np

from diffident.table.inputs import Inputs
from diffident.table.prototypes import prototypes, squared_distances

_MOST_PROTOTYPE_NUMBERS = 4000


@dataclass
class Novelty:
    """Four measures of strangeness, each with the largest value that a training row reached.

    They are: distance to the nearest prototype; overshoot of any one column's range; size of the
    sparse block; and the share of a row's words or sparse entries that are unknown.
    """

    columns: np.ndarray  # the dense columns that count: dates are expected to move on
    centers: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(cls, inputs: Inputs, unknown: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> "Novelty":
        """Shape the measures on half of the rows, so that the other half shows what new rows reach."""
        half = inputs.dense[rng.permutation(inputs.n_rows)[: (inputs.n_rows + 1) // 2]][:, columns]
        n_centers = int(np.clip(_MOST_PROTOTYPE_NUMBERS // (len(columns) + 1), 4, min(32, len(half) // 15 + 4)))
        centers = prototypes(half[:10_000], n_centers, rng) if len(columns) else half[:0]
        if not len(centers):
            centers = np.zeros((1, len(columns)))
        # Rounded outwards, so that the file does not hold the values of the most extreme rows.
        lowest, highest = np.floor(half.min(axis=0) * 4) / 4, np.ceil(half.max(axis=0) * 4) / 4
        novelty = cls(columns, centers.astype(np.float16).astype(np.float32), lowest, highest, np.zeros(4))
        measures = novelty.measures(inputs, unknown)
        novelty.limits = np.append(measures[:, :3].max(axis=0), np.quantile(measures[:, 3], 0.99))
        return novelty

    def measures(self, inputs: Inputs, unknown: np.ndarray) -> np.ndarray:
        measures = np.zeros((inputs.n_rows, 4))
        step = max(1, 500_000 // (len(self.columns) + 1))
        for start in range(0, inputs.n_rows if len(self.columns) else 0, step):
            rows = slice(start, start + step)
            x = inputs.dense[rows].take(self.columns, axis=1)
            distances = squared_distances(x.astype(np.float64), self.centers.astype(np.float64))
            measures[rows, 0] = np.sqrt(distances.min(axis=1))
            measures[rows, 1] = np.maximum(x - self.highest, self.lowest - x).max(axis=1, initial=0)
        if inputs.sparse_width:
            measures[:, 2] = np.sqrt(inputs.matrix.power(2) @ np.ones(inputs.sparse_width))
        measures[:, 3] = unknown
        return measures

    def alarm(self, measures: np.ndarray) -> np.ndarray:
        """0 for rows like those of training, rising to 1 for rows well past every one of them."""
        distance, overshoot, size, unknown = self.limits
        # The wide margin matters: real columns have long tails, and every false alarm hands off a good answer.
        starts = np.array([1.5 * distance + 0.5, overshoot + 1.5, 2 * size + 1, max(unknown, 0.6)])
        ends = np.array([2.0 * distance + 1.0, overshoot + 2.5, 3 * size + 2, max(unknown, 0.6) + 0.3])
        return np.clip((measures - starts) / (ends - starts), 0, 1).max(axis=1)

"""How far a row lies from everything seen in training."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.differential.elementary import largest
from diffident.differential.forward import multiply_in_order
from diffident.table.inputs import Inputs
from diffident.table.prototypes import prototypes

_MOST_PROTOTYPE_NUMBERS = 4000
_BLOCK = 32


@kernel
def _measure(
    dense: np.ndarray,
    columns: np.ndarray,
    centers: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    unknown: np.ndarray,
    measures: np.ndarray,
) -> None:
    """Fill in the measures, with 0 for the size of the sparse block. `centers` are those of `Novelty._centers`."""
    size = min(len(dense), _BLOCK)
    x, squares = np.ones((size, len(columns) + 1)), np.empty((size, centers.shape[1]))
    for first in range(0, len(dense), _BLOCK):
        n_rows = min(_BLOCK, len(dense) - first)
        for i in range(n_rows):
            overshoot, length = np.float32(0), 0.0
            for j in range(len(columns)):
                x[i, j] = value = dense[first + i, np.uint32(columns[j])]
                beyond = max(value - highest[j], lowest[j] - value)
                overshoot, length = beyond if beyond > overshoot else overshoot, length + x[i, j] * x[i, j]
            row = measures[first + i]
            row[0], row[1], row[2], row[3] = length, overshoot, 0.0, unknown[first + i]
        multiply_in_order(x[:n_rows], centers, squares[:n_rows])
        for i in range(n_rows):
            measures[first + i, 0] = np.sqrt(max(measures[first + i, 0] - largest(squares[i]), 0.0))


@kernel
def _sound(measures: np.ndarray, starts: np.ndarray, ends: np.ndarray, alarm: np.ndarray) -> bool:
    is_raised = False
    for i in range(len(measures)):
        alarm[i] = 0.0
        for j in range(4):
            alarm[i] = min(max(alarm[i], (measures[i, j] - starts[j]) / (ends[j] - starts[j])), 1.0)
        is_raised |= alarm[i] > 0
    return is_raised


@stored("Novelty", "columns centers lowest highest limits")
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
    def fit(
        cls, inputs: Inputs, unknown: np.ndarray, columns: np.ndarray, rng: np.random.Generator, is_lean: bool = False
    ) -> Novelty:
        """Shape the measures on half of the rows, so that the other half shows what new rows reach."""
        half = inputs.dense[rng.permutation(inputs.n_rows)[: (inputs.n_rows + 1) // 2]][:, columns]
        n_centers = int(np.clip(_MOST_PROTOTYPE_NUMBERS // (len(columns) + 1), 4, min(32, len(half) // 15 + 4)))
        n_centers = 1 if is_lean else n_centers
        centers = prototypes(half[:10_000], n_centers, rng) if len(columns) else half[:0]
        if not len(centers):
            centers = np.zeros((1, len(columns)))
        # Rounded outwards, so that the file does not hold the values of the most extreme rows.
        lowest, highest = np.floor(half.min(axis=0) * 4) / 4, np.ceil(half.max(axis=0) * 4) / 4
        novelty = cls(columns, centers.astype(np.float16).astype(np.float32), lowest, highest, np.zeros(4))
        measures = novelty.measures(inputs, unknown)
        novelty.limits = np.append(measures[:, :3].max(axis=0), np.quantile(measures[:, 3], 0.99))
        return novelty

    @cached_property
    def _n_columns_read(self) -> float:
        return float(self.columns.astype(np.uint64).max()) + 1 if len(self.columns) else 0

    @cached_property
    def _centers(self) -> np.ndarray:
        """The product of a row x, and then a 1, with these is |x|^2 less its squared distance to each centre."""
        centers = self.centers.astype(np.float64).T
        return np.ascontiguousarray(np.vstack([2 * centers, -np.sum(centers**2, axis=0)]))

    def measures(self, inputs: Inputs, unknown: np.ndarray) -> np.ndarray:
        if self._n_columns_read > inputs.dense.shape[1]:
            raise ValueError("The prototypes do not fit the inputs: the model is damaged.")
        measures = np.empty((len(inputs.dense), 4))
        _measure(inputs.dense, self.columns, self._centers, self.lowest, self.highest, unknown, measures)
        if inputs.sparse_width:
            measures[:, 2] = np.sqrt(inputs.matrix.power(2) @ np.ones(inputs.sparse_width))
        return measures

    def alarm(self, measures: np.ndarray) -> tuple[np.ndarray, bool]:
        """0 for rows like those of training, rising to 1 for rows well past every one of them; and whether any is."""
        alarm = np.empty(len(measures))
        return alarm, _sound(measures, *self.ramps, alarm)

    @cached_property
    def ramps(self) -> tuple[np.ndarray, np.ndarray]:
        distance, overshoot, size, unknown = self.limits
        # The wide margin matters: real columns have long tails, and every false alarm hands off a good answer.
        starts = np.array([1.5 * distance + 0.5, overshoot + 1.5, 2 * size + 1, max(unknown, 0.6)])
        ends = np.array([2.0 * distance + 1.0, overshoot + 2.5, 3 * size + 2, max(unknown, 0.6) + 0.3])
        return starts, ends

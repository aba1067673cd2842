"""A network's arrays, and asking it about rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffident.core.stored_types import stored
from diffident.differential.forward import (
    LINEAR,
    MASK_PERIOD,
    MAX_KNOTS,
    ROWS_PER_CALL,
    Weights,
    forward_all,
    locate_on_curves,
)
from diffident.differential.polynomial import Polynomial
from diffident.table.inputs import Inputs

NO_PLACES = np.empty((0, 0), np.uint16)
_KEEP_ALL = np.ones(MASK_PERIOD, np.float32)
_FIRST_ROW = np.arange(1)
_MOST_KNOWN_PLACES = 10_000_000  # looking them up is faster, but takes half as much memory as the inputs


class Prepared(NamedTuple):
    """Inputs as one network reads them: expanded if it is a polynomial, and placed on its curves.

    `places` is empty where they are to be found batch by batch.
    """

    inputs: Inputs
    places: np.ndarray


@stored("Network", "kind weights used knots polynomial")
@dataclass
class Network:
    kind: int
    weights: Weights
    used: np.ndarray  # uint32 positions of the dense inputs that were not pruned
    knots: np.ndarray  # a row for each of the first dense inputs, pruned or not
    polynomial: Polynomial | None = None
    _checked_for = (-1, -1)  # the widths of the inputs

    @property
    def n_units(self) -> int:
        return int(self.weights.bias.shape[1])

    @property
    def n_outputs(self) -> int:
        return int((self.weights.bias if self.kind == LINEAR else self.weights.output_bias).shape[1])

    @property
    def n_parameters(self) -> int:
        """Stored numbers that prediction needs; padding and weights fixed at zero are not among them."""
        n_weights = sum(array.size for array in self.weights[1:])
        n_on_curves = 2 * int(np.isfinite(self.knots[self.used[: len(self.weights.curves)]]).sum())
        n_positions = len(self.used) if len(self.used) and self.used[-1] >= len(self.used) else 0
        return n_weights + n_on_curves + n_positions + (self.polynomial.n_extra_parameters if self.polynomial else 0)

    def copy(self) -> Network:
        return replace(self, weights=Weights(*(array.copy() for array in self.weights)))

    def prepare(self, inputs: Inputs, *, for_many_passes: bool = False) -> Prepared:
        if self.polynomial:
            inputs = inputs._replace(dense=self.polynomial.expand(inputs.dense))
        places = NO_PLACES
        if for_many_passes and 0 < inputs.n_rows * len(self.knots) <= _MOST_KNOWN_PLACES:
            places = np.empty((inputs.n_rows, len(self.knots)), np.uint16)
            locate_on_curves(inputs.dense, np.arange(inputs.n_rows), self.knots, NO_PLACES, places)
        return Prepared(inputs, places)

    def outputs(self, inputs: Inputs) -> np.ndarray:
        """The discriminants of every row. Each row's are the same to the bit in any batch."""
        if self._checked_for != (widths := (inputs.dense.shape[1], inputs.sparse_width)):
            self._check_shapes(inputs)
            self._checked_for = widths
        if not self.polynomial:
            rows = _FIRST_ROW if len(inputs.dense) == 1 else np.arange(len(inputs.dense))
            return self._run(inputs, NO_PLACES, rows, True, ROWS_PER_CALL)[0]
        step = max(1, (1 << 22) // (len(self.used) + 1))  # bounds the terms that are expanded at once
        parts = (self.prepare(inputs.take(slice(start, start + step))) for start in range(0, inputs.n_rows, step))
        return np.concatenate(
            [self._run(*part, np.arange(part.inputs.n_rows), True, ROWS_PER_CALL)[0] for part in parts]
        )

    def _check_shapes(self, inputs: Inputs) -> None:
        """Kernels do not check their indices, and these arrays may have come from a file."""
        curves, dense, bias, output, output_bias, sparse = self.weights
        n_units, n_out = self.n_units, 0 if self.kind == LINEAR else self.n_outputs
        found = [array.shape for array in (dense, bias, output, output_bias, sparse)]
        due = [(len(self.used), n_units), (1, n_units), (n_units, n_out), (1, n_out), (inputs.sparse_width, n_units)]
        n_dense = len(self.polynomial.allowed) if self.polynomial else inputs.dense.shape[1]
        curves_fit = not len(curves) or (
            curves.shape[1] == self.knots.shape[1] and self.used[len(curves) - 1] < len(self.knots)
        )
        knots_fit = len(self.knots) <= n_dense and 2 <= self.knots.shape[1] <= MAX_KNOTS
        used_fit = np.all(self.used[1:] > self.used[:-1]) and np.all(self.used[-1:] < n_dense)
        if found != due or not (n_units and curves_fit and knots_fit and used_fit):
            raise ValueError("The network's arrays do not fit each other or the inputs: the model is damaged.")

    def evaluate(self, prepared: Prepared, rows: np.ndarray) -> np.ndarray:
        """The discriminants of `rows`, the quick way, for training."""
        return self._run(*prepared, rows, False, ROWS_PER_CALL)[0]

    def hidden_units(self, prepared: Prepared, rows: np.ndarray) -> np.ndarray:
        return self._run(*prepared, rows, False, len(rows))[1]

    def _run(
        self, inputs: Inputs, places: np.ndarray, rows: np.ndarray, row_by_row: bool, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        weights, used, n_rows = self.weights, self.used, len(rows)
        hidden = np.empty((n_rows if 0 < n_rows < step else step, weights.bias.shape[1]), np.float32)
        g = np.empty((n_rows, self.n_outputs), np.float32)
        mask = _KEEP_ALL if len(used) <= MASK_PERIOD else np.ones(len(used), np.float32)
        forward_all(self.kind, used, self.knots, places, rows, row_by_row, mask, hidden, g, *weights, *inputs)
        return g, hidden

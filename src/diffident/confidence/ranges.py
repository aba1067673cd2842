"""From a module's expected errors to intervals for amounts."""

from dataclasses import dataclass

import numpy as np

from diffident.confidence.measures import Measure
from diffident.confidence.relations import order_inflation
from diffident.guarantee.intervals import Conformal, Outlook
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers

# Spreads are estimates. Following them in full widens the widest intervals by more than it narrows the rest.
_TRUST = 0.75


def residuals_of(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return (as_numbers(y, "y").ravel() - as_numbers(prediction, "prediction").ravel()).reshape(len(y), -1)


@dataclass
class Ranges:
    typical: np.ndarray  # absolute residual, per output
    large: np.ndarray  # the same for a row unlike any seen
    conformal: Conformal | None = None

    @classmethod
    def of(cls, residuals: np.ndarray) -> "Ranges":
        sizes = np.abs(residuals)
        return cls(np.maximum(sizes.mean(axis=0), 1e-30), np.quantile(sizes, 0.99, axis=0))

    def outlook(
        self, measure: Measure, expected: np.ndarray, foreseen: Outlook | None, alarm: np.ndarray | None = None
    ) -> Outlook:
        """`foreseen` comes from evidence on the signed residual. Without it, the expected error is the spread."""
        if foreseen is not None:
            bias, spread = foreseen
        else:
            if measure.tolerance:  # the size at which an exponential tail misses that often
                size = -measure.tolerance / np.log(np.clip(expected, 1e-9, 0.99))
            else:
                size = np.sqrt(expected) if measure.error in ("squared", "half_squared") else expected
            spread = size if size.shape[1] == len(self.typical) else size * self.typical / self.typical.sum()
            bias = np.zeros_like(spread)
        spread = self.typical * (spread / self.typical) ** _TRUST
        least = 1e-4 * self.typical if alarm is None else np.maximum(1e-4 * self.typical, alarm[:, None] * self.large)
        return Outlook(bias, np.maximum(spread, least))

    def conformalize(self, rows: Labelled, residuals: np.ndarray, outlook: Outlook) -> None:
        n_units = rows.n_rows if rows.units is None else len(np.unique(rows.units))
        needed = outlook.reach_needed(residuals).mean(axis=1)
        inflation = order_inflation(rows, outlook.spread.mean(axis=1), 1.0 * (needed > np.quantile(needed, 0.8)))
        self.conformal = Conformal.fit(outlook, residuals, n_units / inflation)

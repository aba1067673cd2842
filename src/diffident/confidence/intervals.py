"""From a module's expected errors to intervals for amounts."""

from dataclasses import dataclass

import numpy as np

from diffident.confidence.dependence import order_design_effect
from diffident.confidence.error_model import ErrorModel
from diffident.confidence.learners import LearnerFit
from diffident.confidence.measures import Measure
from diffident.confidence.predictions import Predictions
from diffident.confidence.verdicts import are_verdicts
from diffident.core.stored_types import stored
from diffident.guarantee.intervals import Conformal, ResidualForecast
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers
from diffident.table.source import Table

# Spreads are estimates. Following them in full widens the widest intervals by more than it narrows the rest.
_TRUST = 0.75
LATEST_SHARE = 0.25  # of rows in order, on which the widths are set
_ROWS_TO_SHOW_A_BOUND = 100


def residuals_of(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return np.reshape(as_numbers(y, "y").ravel() - as_numbers(prediction, "prediction").ravel(), (len(y), -1))


def _natural_bounds(truth: np.ndarray) -> np.ndarray | None:
    """Zero for a target that keeps its sign, and 1 or 100 for a share that comes up to it and never passes it."""
    if len(truth) < _ROWS_TO_SHOW_A_BOUND:
        return None
    lowest, highest = truth.min(axis=0), truth.max(axis=0)
    above = np.where(highest <= 0, 0, np.inf)
    for whole in (1, 100):
        above[(lowest >= 0) & (0.99 * whole <= highest) & (highest <= whole)] = whole
    return np.array([np.where(lowest >= 0, 0, -np.inf), above])


@stored("IntervalModel", "typical large conformal bounds")
@dataclass
class IntervalModel:
    typical: np.ndarray  # absolute residual, per output
    large: np.ndarray  # the same for a row unlike any seen
    conformal: Conformal | None = None
    bounds: np.ndarray | None = None  # the lowest and the highest that each output can be

    @classmethod
    def fit(cls, rows: Labelled, predictions: Predictions, measure: Measure, fit: LearnerFit) -> IntervalModel | None:
        """With widths that are set on the cross-fitted rows. None unless the answers are amounts."""
        if are_verdicts(rows.y) or (not measure.is_for_amounts and fit.forecast is None):
            return None
        residuals = residuals_of(rows.y, predictions.answers)
        sizes, bounds = np.abs(residuals), _natural_bounds(as_numbers(rows.y, "y").reshape(residuals.shape))
        model = cls(np.maximum(sizes.mean(axis=0), 1e-30), np.quantile(sizes, 0.99, axis=0), None, bounds)
        if fit.expected is not None:
            model.conformalize(
                rows, predictions, model._tempered(fit.forecast or model._implied(measure, fit.expected))
            )
        return model

    def forecast(
        self, errors: ErrorModel, measure: Measure, table: Table, predictions: Predictions
    ) -> ResidualForecast:
        foreseen, alarm = errors.forecast(table, predictions)
        return self._tempered(foreseen or self._implied(measure, errors.expected(table, predictions)), alarm)

    def ends(
        self, prediction: np.ndarray, forecast: ResidualForecast, coverage: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.conformal is None:
            raise ValueError("A scikit-learn learner has no held-out errors. Call conformalize on fresh rows first.")
        answers, limits = (
            as_numbers(prediction, "prediction"),
            (-np.inf, np.inf) if self.bounds is None else self.bounds,
        )
        offsets = forecast.offsets(self.conformal.reach(coverage))
        low, high = (np.clip(answers.reshape(each.shape) + each, *limits).reshape(answers.shape) for each in offsets)
        return low, high

    def _implied(self, measure: Measure, expected: np.ndarray) -> ResidualForecast:
        """With no evidence on the signed residual, the expected error gives the spread."""
        if measure.tolerance:  # the size at which an exponential tail misses that often
            size = -measure.tolerance / np.log(np.clip(expected, 1e-9, 0.99))
        else:
            size = np.sqrt(expected) if measure.error in ("squared", "half_squared") else expected
        spread = size if size.shape[1] == len(self.typical) else size * self.typical / self.typical.sum()
        return ResidualForecast(np.zeros_like(spread), spread)

    def _tempered(self, forecast: ResidualForecast, alarm: np.ndarray | None = None) -> ResidualForecast:
        """Spreads drawn towards the typical one, and wide for rows that raise the alarm."""
        spread = self.typical * (forecast.spread / self.typical) ** _TRUST
        least = 1e-4 * self.typical if alarm is None else np.maximum(1e-4 * self.typical, alarm[:, None] * self.large)
        return ResidualForecast(forecast.bias, np.maximum(spread, least))

    def conformalize(self, rows: Labelled, predictions: Predictions, forecast: ResidualForecast) -> None:
        residuals = residuals_of(rows.y, predictions.answers)
        needed = forecast.reach_needed(residuals).mean(axis=1)
        design_effect = order_design_effect(
            rows, forecast.spread.mean(axis=1), 1.0 * (needed > np.quantile(needed, 0.8))
        )
        self.conformal = Conformal.fit(forecast, residuals, rows.n_units / design_effect)

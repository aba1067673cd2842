"""From a module's expected errors to intervals for amounts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from diffident.confidence.dependence import fresh_rows, order_design_effect
from diffident.confidence.in_sample import Source
from diffident.confidence.measures import Measure
from diffident.confidence.predictions import Predictions, as_rows
from diffident.confidence.stacked_learner import StackedLearner
from diffident.core.stored_types import stored
from diffident.guarantee.intervals import Conformal, ResidualForecast
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers, as_values
from diffident.table.row_order import in_stretches
from diffident.table.source import Table

# Spreads are estimates. Following them in full widens the widest intervals by more than it narrows the rest.
_TRUST = 0.75
LATEST_SHARE = 0.25  # of rows in order, on which the widths are set
_ROWS_TO_SHOW_A_BOUND = 100


def residuals_of(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return (as_numbers(y, "y").ravel() - as_numbers(prediction, "prediction").ravel()).reshape(len(y), -1)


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
    def of(cls, residuals: np.ndarray, truth: np.ndarray) -> IntervalModel:
        sizes = np.abs(residuals)
        return cls(
            np.maximum(sizes.mean(axis=0), 1e-30), np.quantile(sizes, 0.99, axis=0), None, _natural_bounds(truth)
        )

    @property
    def limits(self) -> np.ndarray:
        return np.array([-np.inf, np.inf]) if self.bounds is None else self.bounds

    def implied(self, measure: Measure, expected: np.ndarray) -> ResidualForecast:
        """With no evidence on the signed residual, the expected error gives the spread."""
        if measure.tolerance:  # the size at which an exponential tail misses that often
            size = -measure.tolerance / np.log(np.clip(expected, 1e-9, 0.99))
        else:
            size = np.sqrt(expected) if measure.error in ("squared", "half_squared") else expected
        spread = size if size.shape[1] == len(self.typical) else size * self.typical / self.typical.sum()
        return ResidualForecast(np.zeros_like(spread), spread)

    def tempered(self, forecast: ResidualForecast, alarm: np.ndarray | None = None) -> ResidualForecast:
        """Spreads drawn towards the typical one, and wide for rows that raise the alarm."""
        spread = self.typical * (forecast.spread / self.typical) ** _TRUST
        least = 1e-4 * self.typical if alarm is None else np.maximum(1e-4 * self.typical, alarm[:, None] * self.large)
        return ResidualForecast(forecast.bias, np.maximum(spread, least))

    def conformalize(self, rows: Labelled, residuals: np.ndarray, forecast: ResidualForecast) -> None:
        needed = forecast.reach_needed(residuals).mean(axis=1)
        inflation = order_design_effect(rows, forecast.spread.mean(axis=1), 1.0 * (needed > np.quantile(needed, 0.8)))
        self.conformal = Conformal.fit(forecast, residuals, rows.n_units / inflation)


class ModuleIntervals:
    """A part of `ConfidenceModule`."""

    interval_model_: IntervalModel | None

    def take_ranges(
        self: Any,
        rows: Labelled,
        predictions: Predictions,
        held_out: np.ndarray | None,
        foreseen: ResidualForecast | None,
    ) -> None:
        """The end of `fit`: set the widths on the cross-fitted rows."""
        assert predictions.prediction is not None
        measure, self.interval_model_ = self._measure(), None
        if measure.is_for_amounts or foreseen is not None:
            residuals = residuals_of(rows.y, predictions.prediction)
            self.interval_model_ = IntervalModel.of(residuals, as_numbers(rows.y, "y").reshape(residuals.shape))
            if held_out is not None:
                forecast = foreseen or self.interval_model_.implied(measure, held_out)
                self.interval_model_.conformalize(rows, residuals, self.interval_model_.tempered(forecast))

    def conformalize_on_latest(self: Any, rows: Labelled, predictions: Predictions, classes: Any) -> None:
        """For rows in order: set the widths by how a copy that is fitted to the earlier ones does on the latest."""
        earlier, latest = np.split(np.arange(rows.n_rows), [round(rows.n_rows * (1 - LATEST_SHARE))])
        pilot = clone(self)
        pilot.fit_rows(in_stretches(rows.take(earlier)), predictions.take(earlier), classes, source=Source.UNSEEN)
        if pilot.interval_model_:
            pilot.conformalize_rows(rows.take(latest), predictions.take(latest))
            self.interval_model_.conformal = pilot.interval_model_.conformal

    def predict_interval(
        self: Any, X: Any, coverage: float = 0.9, *, prediction: Any, scores: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For amounts: ends between which the truth lies with probability `coverage`, for each output.

        That is an average over rows. An interval is wider where the expected error is larger, and it
        leans to the side on which the truth is expected.
        """
        conformal = self._ranges().conformal
        if conformal is None:
            raise ValueError("A scikit-learn learner has no held-out errors. Call conformalize on fresh rows first.")
        table = Table.of(as_rows(X, prediction))
        predictions = Predictions.of(prediction, scores, table.n_rows)
        answers = as_numbers(as_values(prediction, "prediction"), "prediction")
        below, above = self._forecast(table, predictions).offsets(conformal.reach(coverage))
        low, high = (np.clip(answers.reshape(each.shape) + each, *self._ranges().limits) for each in (below, above))
        return low.reshape(answers.shape), high.reshape(answers.shape)

    def conformalize(self: Any, X: Any, y: Any, groups: Any = None, *, prediction: Any, scores: Any = None) -> Any:
        """Set the intervals' widths on a random sample that nothing was fitted on, which makes their coverage exact."""
        self._ranges()
        self.conformalize_rows(*self._gather(X, y, None, groups, prediction, scores, as_fitted=True))
        return self

    def conformalize_rows(self: Any, rows: Labelled, predictions: Predictions) -> None:
        fresh = fresh_rows(rows, self.seen_keys)
        if fresh is not None:
            rows, predictions = rows.take(np.flatnonzero(fresh)), predictions.take(np.flatnonzero(fresh))
        assert predictions.prediction is not None
        self._ranges().conformalize(
            rows, residuals_of(rows.y, predictions.prediction), self._forecast(rows.table, predictions)
        )

    def _ranges(self: Any) -> IntervalModel:
        self._check_fitted()
        if self.interval_model_ is None:
            raise ValueError('Intervals are for amounts. Fit the module with error="absolute", or with a tolerance.')
        return self.interval_model_

    def _forecast(self: Any, table: Table, predictions: Predictions) -> ResidualForecast:
        ranges, foreseen, alarm = self._ranges(), None, None
        if self.novelty_:
            seen = self._familiarity(table)
            alarm = seen.alarm
            if isinstance(self.learner_, StackedLearner):
                self.learner_.answers.check(predictions)
                foreseen = self.learner_.forecast(seen.inputs, seen.strangeness, predictions)
        return ranges.tempered(foreseen or ranges.implied(self._measure(), self._expected(table, predictions)), alarm)

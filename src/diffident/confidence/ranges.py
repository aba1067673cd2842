"""From a module's expected errors to intervals for amounts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diffident.confidence.auto import Auto
from diffident.confidence.cases import Said, as_rows
from diffident.confidence.measures import Measure
from diffident.confidence.relations import fresh_rows, order_inflation
from diffident.guarantee.intervals import Conformal, Outlook
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers, as_values
from diffident.table.source import Table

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
    def of(cls, residuals: np.ndarray) -> Ranges:
        sizes = np.abs(residuals)
        return cls(np.maximum(sizes.mean(axis=0), 1e-30), np.quantile(sizes, 0.99, axis=0))

    def implied(self, measure: Measure, expected: np.ndarray) -> Outlook:
        """With no evidence on the signed residual, the expected error gives the spread."""
        if measure.tolerance:  # the size at which an exponential tail misses that often
            size = -measure.tolerance / np.log(np.clip(expected, 1e-9, 0.99))
        else:
            size = np.sqrt(expected) if measure.error in ("squared", "half_squared") else expected
        spread = size if size.shape[1] == len(self.typical) else size * self.typical / self.typical.sum()
        return Outlook(np.zeros_like(spread), spread)

    def tempered(self, outlook: Outlook, alarm: np.ndarray | None = None) -> Outlook:
        """Spreads drawn towards the typical one, and wide for rows that raise the alarm."""
        spread = self.typical * (outlook.spread / self.typical) ** _TRUST
        least = 1e-4 * self.typical if alarm is None else np.maximum(1e-4 * self.typical, alarm[:, None] * self.large)
        return Outlook(outlook.bias, np.maximum(spread, least))

    def conformalize(self, rows: Labelled, residuals: np.ndarray, outlook: Outlook) -> None:
        needed = outlook.reach_needed(residuals).mean(axis=1)
        inflation = order_inflation(rows, outlook.spread.mean(axis=1), 1.0 * (needed > np.quantile(needed, 0.8)))
        self.conformal = Conformal.fit(outlook, residuals, rows.n_units / inflation)


class ModuleIntervals:
    """A part of `ConfidenceModule`."""

    ranges_: Ranges | None

    def take_ranges(
        self: Any, rows: Labelled, said: Said, held_out: np.ndarray | None, foreseen: Outlook | None
    ) -> None:
        """The end of `fit`: set the widths on the cross-fitted rows."""
        assert said.prediction is not None
        measure, self.ranges_ = self._measure(), None
        if measure.is_for_amounts or foreseen is not None:
            residuals = residuals_of(rows.y, said.prediction)
            self.ranges_ = Ranges.of(residuals)
            if held_out is not None:
                outlook = foreseen or self.ranges_.implied(measure, held_out)
                self.ranges_.conformalize(rows, residuals, self.ranges_.tempered(outlook))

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
        said = Said.of(prediction, scores, table.n_rows)
        answers = as_numbers(as_values(prediction, "prediction"), "prediction")
        below, above = self._outlook(table, said).offsets(conformal.reach(coverage))
        return answers + below.reshape(answers.shape), answers + above.reshape(answers.shape)

    def conformalize(self: Any, X: Any, y: Any, groups: Any = None, *, prediction: Any, scores: Any = None) -> Any:
        """Set the intervals' widths on a random sample that nothing was fitted on, which makes their coverage exact."""
        self._ranges()
        self.conformalize_rows(*self._gather(X, y, None, groups, prediction, scores, as_fitted=True))
        return self

    def conformalize_rows(self: Any, rows: Labelled, said: Said) -> None:
        fresh = fresh_rows(rows, self.seen_keys)
        if fresh is not None:
            rows, said = rows.take(np.flatnonzero(fresh)), said.take(np.flatnonzero(fresh))
        assert said.prediction is not None
        self._ranges().conformalize(rows, residuals_of(rows.y, said.prediction), self._outlook(rows.table, said))

    def _ranges(self: Any) -> Ranges:
        self._check_fitted()
        if self.ranges_ is None:
            raise ValueError('Intervals are for amounts. Fit the module with error="absolute", or with a tolerance.')
        return self.ranges_

    def _outlook(self: Any, table: Table, said: Said) -> Outlook:
        ranges, foreseen, alarm = self._ranges(), None, None
        if self.novelty_:
            inputs, strangeness = self._encode(table, said)
            alarm = self.novelty_.alarm(strangeness)
            foreseen = self.learner_.outlook(inputs, strangeness, said) if isinstance(self.learner_, Auto) else None
        return ranges.tempered(foreseen or ranges.implied(self._measure(), self._expected(table, said)), alarm)

"""What a module offers once it is in use: the error of unlabelled rows, and which of them to label."""

from collections.abc import Callable
from typing import Any

import numpy as np

from diffident.confidence.html_repr import with_summary
from diffident.confidence.labelling import Chooser, fit_noise_map
from diffident.confidence.predictions import Predictions, as_rows
from diffident.core.arguments import Seed
from diffident.monitor.estimate import Estimate, PerformanceEstimator
from diffident.monitor.faults import Scaling
from diffident.monitor.harm import Prober
from diffident.monitor.monitor import Monitor
from diffident.monitor.observed import Observed
from diffident.monitor.reference_profile import ReferenceProfile, Scale
from diffident.table.encoder import Encoder
from diffident.table.kinds import CATEGORY, NUMBER
from diffident.table.labelled import Labelled
from diffident.table.labels import as_column, as_values, is_present
from diffident.table.source import Table


class ModuleAuditing:
    """A part of `ConfidenceModule`."""

    baseline_: ReferenceProfile | None

    def estimate_mean_error(
        self: Any, X: Any, y: Any = None, *, prediction: Any = None, scores: Any = None, time: Any = None
    ) -> Estimate:
        """The mean error of these rows, with a band, and whether they differ from the training rows.

        `y` may hold labels for a random few, and None or NaN for the rest. `time` is a column of X,
        or a value per row, for an estimate per period.
        """
        return estimate(self, self.observe(X, y, prediction=prediction, scores=scores), time)

    def choose_to_label(
        self: Any,
        X: Any,
        n: int | None = None,
        purpose: str = "improve",
        *,
        prediction: Any = None,
        scores: Any = None,
        max_error: float | None = None,
        random_state: Seed = 0,
    ) -> np.ndarray:
        """Positions of the rows most worth labelling; see `ConfidentClassifier.choose_to_label`."""
        self._check_fitted()
        chooser, table = Chooser(self, n, purpose, max_error, None, random_state), Table.of(as_rows(X, prediction))
        return chooser.choose(table, Predictions.of(prediction, scores, table.n_rows))

    def observe(self: Any, X: Any, y: Any = None, *, prediction: Any = None, scores: Any = None) -> Observed:
        """The rows with their expected errors, and the real errors of those that have a label."""
        table = Table.of(as_rows(X, prediction))
        expected = self.predict(table, prediction=prediction, scores=scores)
        accepted = None if self.certificate_ is None else self.accepted(table, expected, prediction)
        return observed(self, table, Predictions.of(prediction, None, table.n_rows).prediction, expected, accepted, y)

    def _repr_mimebundle_(self: Any, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        if not hasattr(self, "learner_"):
            return bundle
        return with_summary(bundle, self, self.certificate_, float(np.mean(self.mean_error_)))

    def take_baseline(
        self: Any, rows: Labelled, predictions: Predictions, errors: np.ndarray, held_out: np.ndarray | None
    ) -> None:
        """The end of `fit`: keep what later rows will be compared with."""
        assert predictions.prediction is not None
        expected, losses = (errors if held_out is None else held_out).mean(axis=1), errors.mean(axis=1)
        seen = Observed(rows.table, np.arange(rows.n_rows), expected, losses, predictions.prediction, rows.y)
        is_amount = predictions.prediction.dtype.kind in "iuf" and (self.error != "failure" or self.tolerance > 0)
        kind = NUMBER if is_amount else CATEGORY
        baseline, some, members = ReferenceProfile.fit(seen, self.layout_, kind, _scale(self), held_out is not None)
        baseline.noise = fit_noise_map(self, some, predictions.take(some.positions).scores, members, is_amount)
        self.baseline_ = baseline


def _scale(module: Any) -> Scale:
    return Scale(module.is_probability_, 1.0 if module.is_probability_ else float(np.mean(module.mean_error_)) or 1.0)


def observed(
    module: Any,
    table: Table,
    prediction: np.ndarray | None,
    expected: np.ndarray,
    accepted: np.ndarray | None,
    y: Any,
    first_row: int = 0,
) -> Observed:
    """With several outputs, a row's error is their mean."""
    n_rows = table.n_rows
    rows = np.arange(first_row, first_row + n_rows)
    found = Observed(table, rows, expected.reshape(n_rows, -1).mean(axis=1), np.full(n_rows, np.nan), prediction)
    found.accepted = accepted
    if y is not None:
        if prediction is None:
            raise ValueError("prediction= is needed to compare with y.")
        found.truth = as_values(y, "y", n_rows)
        if (known := is_present(found.truth)).any():
            errors = module.measure_errors(found.truth[known], prediction[known])
            found.errors[known] = errors.reshape(len(errors), -1).mean(axis=1)
    return found


type Answer = Callable[[Table], tuple[np.ndarray, np.ndarray]]


def start_monitor(module: Any, answer: Answer | None = None) -> Monitor:
    """`answer` gives the predictor's answers and their expected errors, where there is a predictor to ask."""

    def measure(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return module.measure_errors(y, prediction).reshape(len(y), -1).mean(axis=1)

    error = module.error if isinstance(module.error, str) else None
    usual, unsafe = float(np.mean(module.mean_error_)), float(np.mean(module.unsafe_error_))
    prober = Prober(measure, error, module.is_probability_, usual, unsafe, _scalings(module.encoder_), answer)
    return Monitor(PerformanceEstimator(module.layout_, _scale(module), getattr(module, "baseline_", None)), prober)


def _scalings(encoder: Encoder | None) -> dict[int, Scaling]:
    """By position, for the columns of numbers."""
    if encoder is None or (scaler := encoder.scaler) is None:
        return {}
    numbers = encoder.layout.of_kind(NUMBER)
    each = zip(scaler.columns.tolist(), scaler.centers.tolist(), scaler.scales.tolist(), strict=True)
    return {
        numbers[at]: Scaling(center, scale, place < scaler.n_many_valued)
        for place, (at, center, scale) in enumerate(each)
        if at < len(numbers)
    }


def find_time(table: Table, time: Any) -> tuple[Table, int] | None:
    if time is None:
        return None
    if isinstance(time, str | int):
        return table, table.position(time)
    times = as_column(time, "time", table.n_rows)
    return Table((times / np.timedelta64(1, "s") if times.dtype.kind == "m" else times)[:, None]), 0


def estimate(module: Any, rows: Observed, time: Any, answer: Answer | None = None) -> Estimate:
    monitor = start_monitor(module, answer)
    monitor.add(rows, find_time(rows.table, time))
    return monitor.estimate()

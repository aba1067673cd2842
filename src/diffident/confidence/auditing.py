"""What a module offers once it is in use: the error of unlabelled rows, and how they differ from those of training."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from diffident.confidence.labelling import fit_noise_map
from diffident.confidence.predictions import DetailedDecisions, HeldOutResults
from diffident.confidence.verdicts import are_verdicts
from diffident.monitor.estimate import Estimate, PerformanceEstimator
from diffident.monitor.faults import Scaling
from diffident.monitor.harm import Prober
from diffident.monitor.monitor import Monitor
from diffident.monitor.observed import Observed
from diffident.monitor.reference_profile import ReferenceProfile, Scale
from diffident.table.encoder import Encoder
from diffident.table.kinds import CATEGORY, NUMBER
from diffident.table.labels import as_column, as_values, is_present
from diffident.table.source import Table

if TYPE_CHECKING:
    from diffident.confidence.module import ConfidenceModule

type Answer = Callable[[Table], tuple[np.ndarray, np.ndarray]]


def fit_reference_profile(module: ConfidenceModule, held_out: HeldOutResults) -> ReferenceProfile:
    """What later rows will be compared with."""
    rows, answers, has_expected = held_out.rows, held_out.predictions.answers, held_out.expected is not None
    expected = held_out.errors if held_out.expected is None else held_out.expected
    seen = Observed(rows.table, np.arange(rows.n_rows), expected, held_out.errors, answers, rows.y)
    is_amount = answers.dtype.kind in "iuf" and (module.error != "failure" or module.tolerance > 0)
    kind = NUMBER if is_amount else CATEGORY
    profile, some, members = ReferenceProfile.fit(seen, module.layout_, kind, _scale(module), has_expected)
    profile.noise = fit_noise_map(module, some, held_out.predictions.take(some.positions).scores, members, is_amount)
    return profile


def _scale(module: ConfidenceModule) -> Scale:
    return Scale(module.is_probability_, 1.0 if module.is_probability_ else module.usual_error or 1.0)


def observed(
    module: ConfidenceModule, table: Table, decided: DetailedDecisions, y: Any, first_row: int = 0
) -> Observed:
    """The rows with their expected errors, and the real errors of those that have a label; means over outputs."""
    n_rows, prediction = table.n_rows, decided.predictions.prediction
    rows, expected = np.arange(first_row, first_row + n_rows), decided.expected_error.reshape(n_rows, -1).mean(axis=1)
    found = Observed(table, rows, expected, np.full(n_rows, np.nan), prediction)
    found.accepted = decided.by_row().accept
    if module.certificate_ and module.certificate_.changes_answers:
        found.own_prediction = prediction if decided.own_prediction is None else decided.own_prediction
    if decided.accept is not None and decided.accept.ndim > 1:
        found.accepted_outputs, found.output_errors = decided.accept, np.full(decided.accept.shape, np.nan)
    if y is not None:
        found.truth = as_values(y, "y", n_rows)
        if prediction is None and not are_verdicts(found.truth):
            raise ValueError("prediction= is needed to compare with y.")
        prediction = found.truth if prediction is None else prediction  # a verdict needs no answer
        if (known := is_present(found.truth)).any():
            errors = module.measure_errors(found.truth[known], prediction[known])
            found.errors[known] = errors.reshape(len(errors), -1).mean(axis=1)
            if found.output_errors is not None:
                found.output_errors[known] = errors
    return found


def start_monitor(module: ConfidenceModule, answer: Answer | None = None) -> Monitor:
    """`answer` gives the predictor's answers and their expected errors, where there is a predictor to ask."""

    def measure(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        errors: np.ndarray = module.measure_errors(y, prediction).reshape(len(y), -1).mean(axis=1)
        return errors

    error = module.error if isinstance(module.error, str) else None
    usual, unsafe = module.usual_error, float(np.mean(module.error_model_.unsafe_error))
    prober = Prober(
        measure, error, module.is_probability_, usual, unsafe, _scalings(module.error_model_.encoder), answer
    )
    return Monitor(PerformanceEstimator(module.layout_, _scale(module), module.baseline_), prober)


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


def estimate(module: ConfidenceModule, rows: Observed, time: Any, answer: Answer | None = None) -> Estimate:
    monitor = start_monitor(module, answer)
    monitor.add(rows, find_time(rows.table, time))
    return monitor.estimate()

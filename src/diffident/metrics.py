"""How well expected errors rank real ones.

Every function takes `expected_error` (any score; lower is surer) and `errors` (0 or 1, or any
loss). Rows with equal scores count in the average of all their orders, so a constant score gains
nothing from the order of the rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

__all__ = [
    "RiskCoverageCurve",
    "augrc",
    "augrc_scorer",
    "aurc",
    "aurc_scorer",
    "coverage_at_error",
    "excess_aurc",
    "risk_coverage_curve",
]


class RiskCoverageCurve(NamedTuple):
    """Accepting rows up to `thresholds[i]` answers the share `coverage[i]`, with mean error `risk[i]`."""

    coverage: np.ndarray
    risk: np.ndarray
    thresholds: np.ndarray


def scores_and_errors(expected_error: ArrayLike, errors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both as checked float64 vectors."""
    scores, losses = np.asarray(expected_error, np.float64), np.asarray(errors, np.float64)
    if scores.ndim != 1 or scores.shape != losses.shape or not len(scores):
        raise ValueError(
            "expected_error and errors need one value per row and at least one row; "
            f"their shapes are {scores.shape} and {losses.shape}."
        )
    if np.isnan(scores).any():
        raise ValueError(f"expected_error is NaN in row {np.isnan(scores).argmax()}. Use inf for a row with no score.")
    if not np.all(np.isfinite(losses) & (losses >= 0)):
        raise ValueError("errors must be finite and not negative: pass 1 for a wrong answer and 0 for a right one.")
    return scores, losses


def risk_coverage_curve(expected_error: ArrayLike, errors: ArrayLike) -> RiskCoverageCurve:
    """One point per distinct score, from the surest rows to all rows."""
    scores, losses = scores_and_errors(expected_error, errors)
    thresholds, block, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    n_accepted = np.cumsum(sizes)
    return RiskCoverageCurve(n_accepted / len(scores), np.cumsum(np.bincount(block, losses)) / n_accepted, thresholds)


def _shares(expected_error: ArrayLike, errors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """After each row in turn: the share accepted, and the error accepted as a share of all rows."""
    coverage, risk, _ = risk_coverage_curve(expected_error, errors)
    accepted = np.arange(1, np.size(errors) + 1) / np.size(errors)
    return accepted, np.interp(accepted, np.append(0, coverage), np.append(0, coverage * risk))


def aurc(expected_error: ArrayLike, errors: ArrayLike) -> float:
    """Area under the risk-coverage curve: the mean, over k, of the error among the k surest rows."""
    accepted, wrong = _shares(expected_error, errors)
    return float(np.mean(wrong / accepted))


def excess_aurc(expected_error: ArrayLike, errors: ArrayLike) -> float:
    """`aurc` above that of a perfect ranking of the same errors."""
    return max(aurc(expected_error, errors) - aurc(errors, errors), 0.0)


def augrc(expected_error: ArrayLike, errors: ArrayLike) -> float:
    """Area under the generalised curve, whose risk is the share of *all* rows accepted and wrong.

    Unlike `aurc`, it is not dominated by the few surest rows.
    """
    accepted, wrong = _shares(expected_error, errors)
    return float(np.trapezoid(np.append(0, wrong), np.append(0, accepted)))


def coverage_at_error(expected_error: ArrayLike, errors: ArrayLike, max_error: float) -> float:
    """The largest share of these rows whose mean error is at most `max_error`. It promises nothing."""
    coverage, risk, _ = risk_coverage_curve(expected_error, errors)
    return float(coverage[risk <= max_error].max(initial=0))


def _judge(model: Any, X: Any, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.pipeline import Pipeline

    while isinstance(model, Pipeline):  # a pipeline does not pass our methods on
        model, X = model[-1], model[:-1].transform(X) if len(model) > 1 else X
    if hasattr(model, "predict_error"):
        return model.predict_error(X), model.measure_errors(X, y)
    return 1 - model.predict_proba(X).max(axis=1), model.predict(X) != np.asarray(y)


def aurc_scorer(model: Any, X: Any, y: ArrayLike) -> float:
    """Minus `aurc`, for `scoring=`. A plain classifier is judged by its top probability."""
    return -aurc(*_judge(model, X, y))


def augrc_scorer(model: Any, X: Any, y: ArrayLike) -> float:
    """Minus `augrc`, for `scoring=`."""
    return -augrc(*_judge(model, X, y))

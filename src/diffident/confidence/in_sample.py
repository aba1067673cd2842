"""Signs that a fitted predictor is being judged on the rows that it was trained on."""

from enum import Enum, auto

import numpy as np
from scipy import special

_FEWEST_ROWS = 100
_LEAST_CORRELATION, _SURE_ENOUGH = 0.1, 5.0
_N_BINS = 10


class Source(Enum):
    """Where the answers for the rows come from."""

    UNSEEN = auto()  # a predictor that is known not to have seen them
    FROZEN = auto()  # an estimator fitted elsewhere, which gets nothing but the inputs
    LOG = auto()  # anything else, which may know more than the inputs


def refusal(sign: str) -> ValueError:
    return ValueError(
        f"The predictor looks as if it was trained on these rows: {sign}. New rows would fare worse, so give rows that "
        "it has not seen. If it has not seen these, say so with ConfidenceModule(rows_are_new=True), which a wrapper "
        "takes as module=, or with --rows-are-new."
    )


def are_too_few(n_errors: float, n_expected: float, share: float = 0.2) -> bool:
    """Whether errors are surely fewer than even this share of those expected."""
    return bool(special.pdtr(n_errors, share * n_expected) < 1e-3)


def check_against_expected(errors: np.ndarray, expected: np.ndarray, usual_error: float) -> None:
    """A predictor that was fitted elsewhere may have seen rows that its module has not."""
    n_errors, n_expected = errors.sum(), min(expected.sum(), len(expected) * usual_error)
    if are_too_few(n_errors, n_expected):
        raise refusal(f"it makes {n_errors:,.0f} errors where {n_expected:,.0f} are expected")


def go_together(sureness: np.ndarray, support: np.ndarray) -> bool:
    """Whether a log's scores follow a second opinion's, which shows that its predictor works from these inputs."""
    products = (sureness - sureness.mean()) * (support - support.mean())
    return bool(products.sum() > _SURE_ENOUGH * np.linalg.norm(products))


def check_errors(n_errors: float, n_by_scores: float, n_of_opinions: float, source: Source) -> None:
    """Second opinions see only the inputs. A predictor that may know more must also contradict its own scores."""
    is_suspect = are_too_few(n_errors, min(n_by_scores, n_of_opinions))
    if is_suspect or (source is Source.FROZEN and are_too_few(n_errors, n_of_opinions, 0.15)):
        own = f", and its own scores expect {n_by_scores:,.0f}" * is_suspect
        raise refusal(
            f"it makes {n_errors:,.0f} errors where models that did not see them make {n_of_opinions:,.0f} or more{own}"
        )


def check_exact_amounts(share_unexplained: float) -> None:
    """For a predictor that matches nearly every amount. It may have found a formula, if another model can too."""
    if share_unexplained > 0.05:
        raise refusal("it matches nearly every amount exactly, and a model that did not see them is far from that")


def check_disagreement(truth: np.ndarray, own: np.ndarray, opinion: np.ndarray) -> None:
    """Among rows of which the predictor says the same, the truth should not run against a second opinion.

    It does if the predictor has seen the truth: only that could have drawn it so far from what the inputs suggest.
    """
    if len(truth) < _FEWEST_ROWS:
        return
    left = np.column_stack([truth, opinion]).astype(np.float64)
    for rows in np.array_split(np.argsort(own, kind="stable"), _N_BINS):
        line = np.column_stack([np.ones(len(rows)), own[rows] - own[rows].mean()])
        left[rows] -= line @ np.linalg.lstsq(line, left[rows])[0]
    limits = np.quantile(np.abs(left), 0.95, axis=0)  # a few wild rows must not decide
    left = left.clip(-limits, limits)
    products = left[:, 0] * left[:, 1]
    noise, largest = np.linalg.norm(products), np.prod(np.linalg.norm(left, axis=0))
    if -products.sum() > max(_SURE_ENOUGH * noise, _LEAST_CORRELATION * largest):
        raise refusal("it is nearest the truth where a model that did not see them disagrees with it most")

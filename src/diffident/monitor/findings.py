"""What labelled rows show beyond their mean error, as plain data of a size that does not grow with the rows."""

from collections import Counter
from typing import NotRequired, TypedDict

import numpy as np
from scipy import special

from diffident.guarantee.bounds import upper_bound
from diffident.guarantee.certificate import Certificate
from diffident.metrics import risk_coverage_curve
from diffident.monitor.observed import Observed
from diffident.table.cells import as_text, factorize_texts

N_MISTAKES = 12
_N_CONFUSIONS = 8
_LONGEST_TEXT = 120
_COPIED_SHARE = 0.1  # of the expected error
_COPIED_LEVEL = 1e-4
_FEWEST_SIZES = 20


class Confusion(TypedDict):
    truth: str
    prediction: str
    n_rows: int
    share: float  # of the true class


class Mistake(TypedDict):
    row: int
    truth: str
    prediction: str
    expected: float
    error: float
    cells: NotRequired[dict[str, str]]
    file: NotRequired[str]  # that `row` counts in, where several were read


class Findings(TypedDict, total=False):
    curve: dict[str, list[float]]
    calibration: list[dict[str, float]]
    confusions: list[Confusion]
    mistakes: list[Mistake]


def short(value: object) -> str:
    """A cell, or a row of outputs, as a bounded piece of text."""
    if isinstance(value, np.ndarray):
        text = ", ".join(map(short, value.ravel()[:20]))
    else:
        is_fraction = isinstance(value, float | np.floating) and value == value and not float(value).is_integer()
        text = f"{value:.6g}" if is_fraction else as_text(value).removesuffix("T00:00:00.000000")
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def curve(scores: np.ndarray, errors: np.ndarray) -> dict[str, list[float]]:
    """About a hundred points of the mean error against the share of rows answered, the surest first."""
    coverage, risk, _ = risk_coverage_curve(scores, errors)
    wanted = np.append(np.linspace(0.02, 0.9, 70), np.linspace(0.9, 1, 31))
    at = np.unique(np.minimum(coverage.searchsorted(wanted), len(coverage) - 1))
    return {"coverage": coverage[at].tolist(), "error": risk[at].tolist()}


def calibration(expected: np.ndarray, errors: np.ndarray) -> list[dict[str, float]]:
    """Expected against real error, in bins that go where the errors are as well as where the rows are."""
    order = np.argsort(expected, kind="stable")
    mass = np.cumsum(3 * expected[order] / (expected.mean() + 1e-300) + 1)
    n_bins = int(np.clip(len(errors) ** (1 / 3) / 1.5, 2, 12))
    edges = expected[order][mass.searchsorted(mass[-1] * np.arange(1, n_bins) / n_bins)]
    bins = np.searchsorted(edges, expected)
    is_binary, found = np.isin(errors, [0, 1]).all(), []
    for at in np.unique(bins):
        real, foreseen = errors[bins == at], float(expected[bins == at].mean())
        n_rows, mean, reach = len(real), real.mean(), 2 * real.std() / np.sqrt(len(real))
        low, high = max(mean - reach, 0), mean + reach
        if is_binary:
            low, high = 1 - upper_bound(n_rows - real.sum(), n_rows, 0.025), upper_bound(real.sum(), n_rows, 0.025)
        found.append(
            {"n_rows": n_rows, "expected": foreseen, "error": float(mean), "low": float(low), "high": float(high)}
        )
    return found


def confusions(rows: Observed) -> list[Confusion]:
    """The commonest pairs of a true class and a wrong answer."""
    if rows.truth is None or rows.answers is None or rows.truth.size != rows.n_rows:
        return []
    (truths, truth_texts), (answers, answer_texts) = factorize_texts(rows.truth.ravel()), factorize_texts(rows.answers)
    wrong, sizes = rows.errors > 0, np.bincount(truths)
    pairs = Counter(zip(truths[wrong].tolist(), answers[wrong].tolist(), strict=True))
    return [
        {
            "truth": short(truth_texts[truth]),
            "prediction": short(answer_texts[answer]),
            "n_rows": count,
            "share": float(count / sizes[truth]),
        }
        for (truth, answer), count in pairs.most_common(_N_CONFUSIONS)
    ]


def unexpectedness(rows: Observed) -> np.ndarray:
    """Expected over real error, so lowest for the most confident mistakes; inf unless it is under a half."""
    is_mistake = rows.errors > 2 * rows.expected
    return np.where(is_mistake, rows.expected / np.where(is_mistake, rows.errors, 1), np.inf)


def mistakes(rows: Observed) -> list[Mistake]:
    keys = unexpectedness(rows)
    if rows.truth is None or rows.prediction is None:
        return []
    return [
        {
            "row": int(rows.positions[at]),
            "truth": short(rows.truth[at]),
            "prediction": short(rows.prediction[at]),
            "expected": float(rows.expected[at]),
            "error": float(rows.errors[at]),
        }
        for at in np.argsort(keys, kind="stable")[:N_MISTAKES]
        if keys[at] < np.inf
    ]


def findings(rows: Observed, has_classes: bool) -> Findings:
    """For rows that all have a label."""
    return {
        "curve": curve(rows.expected, rows.errors),
        "calibration": calibration(rows.expected, rows.errors),
        "confusions": confusions(rows) if has_classes else [],
        "mistakes": mistakes(rows),
    }


class CopiedLabels:
    """Notices labels that are the model's own answers: they show next to no error where much is expected.

    It looks at the accepted rows apart too: people often label the rest, and keep the accepted answers.
    """

    def __init__(self, training_error: float, is_probability: bool, certificate: Certificate | None) -> None:
        certified = certificate.n_errors / certificate.n_accepted if certificate and certificate.n_accepted else 0.0
        self.measured, self.is_probability = (training_error, certified), is_probability
        self._sums = np.zeros((2, 3))  # rows, errors and expected errors

    def add(self, rows: Observed) -> None:
        labelled = rows.is_labelled
        for sums, some in zip(
            self._sums, (labelled, labelled & (rows.accepted is not None and rows.accepted)), strict=True
        ):
            sums += some.sum(), rows.errors[some].sum(), rows.expected[some].sum()

    def result(self, design_effect: float) -> dict[str, float] | None:
        for is_of_accepted, (n_rows, errors, expected) in enumerate(self._sums):
            # A module doubts unfamiliar rows on principle, so expect no more than labels have shown before.
            expected = min(expected, self.measured[is_of_accepted] * n_rows)
            if self.is_probability:  # beyond chance, even if the model expects twice its true error
                is_sure = special.gammaincc(errors / design_effect + 1, expected / design_effect / 2) < _COPIED_LEVEL
            else:
                is_sure = n_rows / design_effect >= _FEWEST_SIZES
            if is_sure and errors < _COPIED_SHARE * expected:
                found = {"n_labelled": round(n_rows), "is_of_accepted": bool(is_of_accepted)}
                return found | {"error": float(errors / n_rows), "expected": float(expected / n_rows)}
        return None

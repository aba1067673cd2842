"""Testing a promise on labelled rows, by a plan that was made from the training rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffident.confidence.dependence import find_dependence, fresh_rows, order_design_effect
from diffident.confidence.predictions import Predictions
from diffident.core.stored_types import stored
from diffident.guarantee.bounds import check_fraction
from diffident.guarantee.candidates import Sample, quantiles_of
from diffident.guarantee.certificate import Certificate, Promise, certify_each, certify_sample
from diffident.guarantee.looks import Looks
from diffident.guarantee.sequence import RiskCoverageCurve
from diffident.table.cells import factorize_texts
from diffident.table.labelled import Labelled
from diffident.table.labels import as_column
from diffident.table.source import Table
from diffident.table.vocabulary import is_secret

PREDICTION = "prediction"  # as `by`: a promise for each predicted class


class PromiseRequest(NamedTuple):
    """As the user gave it."""

    max_error: float
    confidence_level: float
    bound: float | None = None
    by: str | int | None = None

    def losses(self, errors: np.ndarray) -> np.ndarray:
        return errors if self.bound is None else np.minimum(errors, self.bound)


@stored("Certifier", "risk_coverage reference_quantiles design_effect")
@dataclass(slots=True)
class Certifier:
    risk_coverage: RiskCoverageCurve | None  # only for failures of whole rows
    reference_quantiles: np.ndarray | None  # of the expected errors
    design_effect: float  # rows per independent row, from their order

    @classmethod
    def fit(
        cls, rows: Labelled, expected: np.ndarray | None, errors: np.ndarray, is_probability: bool, n_quantiles: int
    ) -> Certifier:
        """From the held-out expected errors of the training rows and their real ones, as rows by outputs."""
        if expected is None:
            return cls(None, None, order_design_effect(rows, np.zeros(rows.n_rows), errors.mean(axis=1)))
        scores, losses = expected.mean(axis=1), errors.mean(axis=1)
        curve = RiskCoverageCurve.of(scores, losses) if is_probability and errors.shape[1] == 1 else None
        return cls(curve, quantiles_of(scores, n_quantiles), order_design_effect(rows, scores, losses))

    def certify(
        self,
        rows: Labelled,
        predictions: Predictions,
        sample: Sample,
        request: PromiseRequest,
        seen_keys: np.ndarray,
        looks: Looks,
    ) -> tuple[Certificate, Looks]:
        """`rows` are in time order, if they have one. Also return `looks`, with this one counted."""
        by, losses = request.by, request.losses(sample.losses)
        promise = Promise.checked(request.max_error, request.confidence_level, request.bound, losses)
        parts = None if by is None else parts_by(by, rows.table, predictions.prediction)
        if parts is not None and by != PREDICTION:
            check_parts(by, parts)
        dependence = find_dependence(rows, sample.scores, losses, fresh_rows(rows, seen_keys), self.design_effect)
        sample, n_units = sample._replace(losses=losses, dependence=dependence), dependence.n_units(rows.n_rows)
        promise, looks = promise.as_look(looks, n_units, sample.checksum(f"{promise}{by}{n_units}"))
        plan = self.risk_coverage if request.bound is None else None
        if parts is None:
            return certify_sample(sample, promise, self.reference_quantiles, plan), looks
        if by is not None and by != PREDICTION and rows.table.names:
            by = rows.table.name(rows.table.position(by))
        return replace(certify_each(parts, sample, promise, plan is not None), by=by), looks

    def rows_needed(self, max_error: float, level: float, coverage: float | None) -> int:
        if self.risk_coverage is None:
            raise ValueError("Only a module that learns failures, for whole rows, with one of our learners, can plan.")
        most = self.risk_coverage.coverage_within(max_error)
        wanted = 0.8 * most if coverage is None else check_fraction("coverage", coverage, "For half, pass 0.5.")
        if not most or (needed := self.risk_coverage.rows_needed(max_error, level, wanted)) is None:
            raise ValueError(
                f"No number of labels is likely to do: about {most:.0%} of rows are within max_error={max_error}. "
                "Allow more error or less coverage, or improve the model."
            )
        return needed


def parts_by(by: str | int, table: Table, prediction: np.ndarray | None) -> np.ndarray:
    """Each row's class or group, for a promise on each."""
    if by == PREDICTION:
        if prediction is None:
            raise ValueError("The promise is for each predicted class, so prediction= is needed.")
        return as_column(prediction, "prediction")
    if not isinstance(by, str | int):
        raise ValueError(f'by is "prediction", or the name or position of a column of X; not a {type(by).__name__}.')
    column = table.position(by)
    values: np.ndarray = table.sparse_rows()[:, [column]].toarray().ravel() if table.is_sparse else table.values(column)
    return values


def check_parts(by: str | int | None, parts: np.ndarray) -> None:
    """A certificate names each of them."""
    if any(map(is_secret, factorize_texts(parts)[1])):
        raise ValueError(
            f"by={by!r} has e-mail addresses or long runs of digits, which a model never stores. "
            "Give each group a name or a short code in their place."
        )

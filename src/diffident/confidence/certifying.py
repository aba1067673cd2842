"""Testing a promise on labelled rows, by a plan that was made from the training rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from diffident.confidence.alternatives import Alternatives
from diffident.confidence.class_chances import Choices, with_codes
from diffident.confidence.dependence import design_effect_among, find_dependence, fresh_rows, order_design_effect
from diffident.confidence.predictions import DetailedDecisions
from diffident.confidence.request import PromiseRequest
from diffident.core.stored_types import stored
from diffident.guarantee.bounds import check_fraction
from diffident.guarantee.candidates import Sample, quantiles_of
from diffident.guarantee.certificate import Certificate, ErrorTest
from diffident.guarantee.class_plans import ClassPlans
from diffident.guarantee.joint import CertifyingRows, Terms, least_level, policy_for, share_of
from diffident.guarantee.looks import Looks
from diffident.guarantee.outputs import joined
from diffident.guarantee.promises.base import Promise
from diffident.guarantee.promises.error import MaxError
from diffident.guarantee.refusals import certify_together
from diffident.guarantee.sequence import RiskCoverageCurve, rows_to_show
from diffident.table.cells import factorize_texts
from diffident.table.labelled import Labelled
from diffident.table.labels import as_column
from diffident.table.source import Table
from diffident.table.vocabulary import is_secret

PREDICTION = "prediction"  # as `by`: a promise for each predicted class


@stored("Certifier", "risk_coverage reference_quantiles design_effect class_plans")
@dataclass(slots=True)
class Certifier:
    risk_coverage: RiskCoverageCurve | None  # only for failures of whole rows
    reference_quantiles: np.ndarray | None  # of the expected errors
    design_effect: float  # rows per independent row, from their order
    class_plans: ClassPlans | None = None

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
        judged: DetailedDecisions,
        sample: Sample,
        request: PromiseRequest,
        seen_keys: np.ndarray,
        looks: Looks,
        alternatives: Alternatives | None = None,
    ) -> tuple[Certificate, Looks]:
        """`rows` are in time order, if they have one. Also return `looks`, with this one counted.

        For a promise on each output, the sample has a column for each.
        """
        by, promises = request.by, with_codes(request.promises, alternatives, rows.y)
        sample, n_outputs = sample._replace(losses=request.losses(sample.losses)), sample.scores.size // rows.n_rows
        if request.max_error is not None:
            ErrorTest.checked(request.max_error, request.confidence_level, request.bound, sample.losses)
        if by is not None and n_outputs > 1:
            raise ValueError("A promise is for each output or for each value of by, and not both. Leave one out.")
        if by is not None and by != PREDICTION:
            check_parts(by, parts_by(by, rows.table, None))
        fresh, each = fresh_rows(rows, seen_keys), []
        for scores, losses in zip(*(values.reshape(rows.n_rows, -1).T for values in sample[:2]), strict=True):
            dependence = find_dependence(rows, scores, losses, fresh, self.design_effect)
            of_output = Sample(scores, losses, dependence, sample.is_familiar)
            each.append(_certifying_rows(rows, judged, of_output, promises, by, alternatives))

        level, n_units = 1 - request.confidence_level, dependence.n_units(rows.n_rows)
        least_share = n_outputs * least_level(each[0], promises, request.bound) / level
        question = f"{promises}{request.confidence_level}{request.bound}{by}{n_units}{request.classes is None}"
        looks = looks.after(Sample(sample.scores.ravel(), sample.losses.ravel()).checksum(question), least_share)
        terms = Terms(
            float(request.confidence_level),
            level * looks.share / n_outputs,
            level * looks.next_share / n_outputs,
            request.bound,
            bool(alternatives and request.classes is not None and request.classes.tolist() == alternatives.labels),
            self.risk_coverage if request.bound is None else None,
            self.reference_quantiles if n_outputs == 1 else None,
            self.class_plans,
            request.bound is None
            and self.reference_quantiles is not None
            and bool(self.risk_coverage or n_outputs > 1),
        )
        if by is not None and by != PREDICTION and rows.table.names:
            by = rows.table.name(rows.table.position(by))
        found = [certify_together(one, promises, terms) for one in each]
        return joined(found) if n_outputs > 1 else replace(found[0], by=by), looks

    def rows_for(self, promises: list[Promise], level: float) -> list[int]:
        """For each but `max_error`: enough that half of the promised rate would pass."""
        needed = []
        for each in (each for each in promises if not isinstance(each, MaxError)):
            share = self.class_plans.shares[each.code] if self.class_plans and each.code >= 0 else 1.0
            if share and (n_rows := rows_to_show(each.rate / 2, each.rate, level * share_of(each, promises))):
                needed.append(round(n_rows / share))
        return needed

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


def _certifying_rows(
    rows: Labelled,
    judged: DetailedDecisions,
    sample: Sample,
    promises: list[Promise],
    by: str | int | None,
    alternatives: Alternatives | None,
) -> CertifyingRows:
    def parts_of(columns: np.ndarray | None) -> np.ndarray:
        assert by is not None
        answers = judged.predictions.prediction
        if by == PREDICTION and alternatives and columns is not None:
            answers = choices.answers(alternatives, judged.predictions.answers, columns)
        return parts_by(by, rows.table, answers)

    design_effect_of = partial(design_effect_among, rows)
    found = CertifyingRows(sample, None, None, None if by is None else parts_of, by == PREDICTION, design_effect_of)
    if alternatives and (codes := policy_for(promises, False).codes):
        choices = Choices.of(alternatives, judged, codes)
        truths = choices.column_of(alternatives.schema.codes(rows.y))
        # The losses have the last word: they hold the verdicts, and the rows that must count as errors.
        own = choices.options.own
        found.options, found.truths = choices.options, np.where(sample.losses, np.where(truths == own, -1, truths), own)
    return found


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

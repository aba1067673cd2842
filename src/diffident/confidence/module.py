"""The confidence module: it learns any predictor's errors from inputs, predictions and truths."""

import math
import warnings
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np

from diffident.confidence import in_sample
from diffident.confidence.auditing import ModuleAuditing
from diffident.confidence.crossfit import CrossFitter
from diffident.confidence.dependence import check_unseen, find_dependence, fresh_rows, order_design_effect
from diffident.confidence.fit_data import FitData
from diffident.confidence.gate import Familiarity, Gate
from diffident.confidence.in_sample import Source
from diffident.confidence.intervals import ModuleIntervals
from diffident.confidence.lag_model import InOrder
from diffident.confidence.learners import CountLearner, ExternalLearner, NetLearner
from diffident.confidence.measures import Measure
from diffident.confidence.novelty import Novelty
from diffident.confidence.predictions import CLASSES, Predictions, as_rows
from diffident.confidence.stacked_learner import StackedLearner
from diffident.confidence.support import NO_ANSWER
from diffident.core.arguments import Seed, check_choice
from diffident.core.progress import progress_bar
from diffident.core.stored_types import stored
from diffident.core.threads import serial_blas
from diffident.guarantee.bounds import check_confidence_level, check_fraction
from diffident.guarantee.candidates import Sample
from diffident.guarantee.certificate import Certificate, Promise, certify_each, certify_sample, check_max_error
from diffident.guarantee.looks import Looks
from diffident.guarantee.sequence import RiskCoverageCurve
from diffident.guarantee.thresholds import quantiles_of
from diffident.table.cells import factorize_texts
from diffident.table.copies import row_keys
from diffident.table.encoder import Encoder, Layout
from diffident.table.estimator import TableEstimator
from diffident.table.kinds import ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.labels import as_column, as_values, is_present
from diffident.table.related import find_error_groups, find_related, with_group_column, without_named_groups
from diffident.table.row_order import in_stretches, is_trajectory
from diffident.table.sketch import MOST_BYTES, RowSketch, rounded_keys
from diffident.table.source import Table
from diffident.table.vocabulary import is_secret

PREDICTION = "prediction"  # as `by`: a promise for each predicted class
MOST_ROWS = 100_000  # more are sampled: a module gains little from them
_CELLS_PER_CHUNK = 2_000_000


class SecondOpinionWarning(UserWarning):
    """A model that the module trained as evidence makes clearly fewer errors than the predictor."""


@stored(
    "ConfidenceModule",
    "error per_output tolerance learner rows_are_new column_kinds random_state n_jobs verbose",
    state="n_features_in_ feature_names_in_ layout_ encoder_ novelty_ learner_ is_probability_ gate_ "
    "mean_error_ unsafe_error_ risk_coverage_ reference_quantiles_ "
    "design_effect_ looks_ related_ sketch_ interval_model_ certificate_ log_columns_ "
    "lag_model_ reference_profile_=baseline_ target_",
)
class ConfidenceModule(ModuleIntervals, InOrder, ModuleAuditing, TableEstimator):
    """Predicts the error of each of a predictor's answers. It never sees the predictor itself.

    The rows given to `fit` must be new to the predictor, and those given to `certify` new to both.

    Parameters
    ----------
    error : "failure", "absolute", "squared", "half_squared", or a function f(y, prediction)
        What to predict. Sizes are summed over outputs. A function may take arrays or one row.
    per_output : bool
        Give one column for each output.
    tolerance : float
        With "failure", a prediction within this distance (Euclidean, over outputs) is no failure.
    learner : "auto", "counts", "net", or a scikit-learn estimator
        "auto" weighs the answer, the scores and second opinions. The others see only X.
    rows_are_new : bool
        States that the predictor was not trained on the rows given. Without it, rows on which it does too well
        for that to be likely are refused.
    column_kinds, random_state, n_jobs, verbose : as in `DifferentialClassifier`

    Attributes
    ----------
    evidence_ : the names of the evidence that "auto" kept, in the order in which it was added
    second_opinion_ : None, or the evidence that predicts better than the predictor, with both errors
    mean_error_ : of the rows given to `fit`
    certificate_ : None until `certify`
    """

    _promise_parameters = "error", "per_output", "tolerance"
    certificate_: Certificate | None

    def __init__(
        self,
        *,
        error: Any = "failure",
        per_output: bool = False,
        tolerance: float = 0.0,
        learner: Any = "auto",
        rows_are_new: bool = False,
        column_kinds: ColumnKinds = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.error = error
        self.per_output = per_output
        self.tolerance = tolerance
        self.learner = learner
        self.rows_are_new = rows_are_new
        self.column_kinds = column_kinds
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "learner_")

    def _void_certificate(self) -> None:
        if self.__sklearn_is_fitted__():
            self.certificate_ = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        prediction: Any = None,
        scores: Any = None,
        classes: Any = None,
    ) -> Self:
        """Learn from the rows that have a truth.

        `scores` is optional, and higher is surer: one number per row, or one column per class in the
        order of `classes` (sorted, if not given), or one column per output. `X` may be None.
        With `sample_weight`, the errors expected are those of rows that come as often as their weights say.
        """
        rows, predictions = self._gather(X, y, sample_weight, groups, prediction, scores)
        rows = without_named_groups(self.with_error_groups(rows, predictions))
        if rows.groups is None and is_trajectory(rows):
            self.fit_rows(in_stretches(rows), predictions, classes, keeps_rare_inputs=True, is_in_stretches=True)
            if self.interval_model_:
                self.conformalize_on_latest(rows, predictions, classes)
        else:
            self.fit_rows(rows, predictions, classes, keeps_rare_inputs=True)
        self.warn_of_second_opinion()
        return self

    def _gather(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, prediction: Any, scores: Any, *, as_fitted: bool = False
    ) -> tuple[Labelled, Predictions]:
        if prediction is None:
            raise ValueError("prediction= is needed: pass the predictor's answers for these rows.")
        table = Table(as_rows(X, prediction))
        layout = self.layout_ if as_fitted else None
        rows = Labelled.gather(table, y, sample_weight, groups, self.column_kinds, layout)
        predictions = Predictions.of(prediction, scores, table.n_rows).take(rows.positions)
        if as_fitted:
            return self.fresh_sample(rows), predictions
        return self.with_related(rows), predictions

    def with_related(self, rows: Labelled) -> Labelled:
        return find_related(rows, not self._measure().is_for_amounts, self.column_kinds)

    def with_error_groups(self, rows: Labelled, predictions: Predictions) -> Labelled:
        assert predictions.prediction is not None
        return find_error_groups(rows, self._measure()(rows.y, predictions.prediction).mean(axis=1), self.column_kinds)

    def fresh_sample(self, rows: Labelled) -> Labelled:
        """Rows given after fitting, with their relations; unless they are training rows."""
        check_unseen(rows, self.seen_keys, self.sketches)
        if rows.groups is None and (column := (self.related_ or {}).get("group_column")) is not None:
            try:
                rows = with_group_column(rows, rows.table.position(column))
            except ValueError:
                raise ValueError(f"Rows with the same {column!r} are related. Give that column, or groups=.") from None
        return self.with_related(rows)

    def fit_rows(
        self,
        rows: Labelled,
        predictions: Predictions,
        classes: Any,
        encoder: Encoder | None = None,
        room: float = math.inf,
        is_lean: bool = False,
        source: Source = Source.LOG,
        keeps_rare_inputs: bool = False,
        is_in_stretches: bool = False,
    ) -> tuple[Labelled, Predictions, np.ndarray, np.ndarray | None]:
        """`fit` for the wrappers. Return the rows used, with their answers, errors and held-out expected errors.

        `encoder` is the predictor's own, if it was fitted to these rows. Sharing it halves the work of encoding.
        `room` is the bytes that evidence may take; `is_lean` keeps the other parts to their least.
        `is_in_stretches` says that the rows' groups are only stretches of their order.
        """
        if not hasattr(self.learner, "fit"):
            check_choice("learner", self.learner, ("auto", "counts", "net"))
        measure, rng = self._measure(), self._generator()
        seen_keys, given = np.unique(rows.keys), rows
        if rows.n_rows > MOST_ROWS and self.learner == "auto":
            sample = np.sort(rng.choice(rows.n_rows, MOST_ROWS, replace=False))
            rows, predictions = rows.take(sample), predictions.take(sample)
        assert predictions.prediction is not None
        errors = measure(rows.y, predictions.prediction)
        measure.check_coding(rows.y, predictions.prediction, errors, classes)
        is_probability = self.error == "failure" or (callable(self.error) and bool(np.isin(errors, [0, 1]).all()))

        novelty, held_out, foreseen, gate = None, None, None, None
        learner: CountLearner | NetLearner | ExternalLearner | StackedLearner
        with serial_blas(), progress_bar("Learning where it is wrong", None, self.verbose):
            if self.learner == "counts":
                encoder, (counts, held_out) = None, CountLearner.fit(rows, errors)
                learner = counts if keeps_rare_inputs else counts.as_saved()
            else:
                if encoder is not None and encoder.layout == rows.layout:
                    inputs = encoder.encode(rows.table)
                else:
                    encoder, inputs = Encoder.fit_encode(rows.table, rows.layout.kinds, most_terms=_most_terms(room))
                unknown = encoder.unknown_shares(rows.table, inputs)
                novelty = Novelty.fit(inputs, unknown, encoder.timeless_columns(inputs), rng, is_lean)
                fitter = CrossFitter.of(rows.units, errors, rng, self.n_jobs)
                fit_data = FitData(rows, encoder, inputs, errors, is_probability, fitter, room)
                if self.learner == "net":
                    learner, held_out = NetLearner.fit(fit_data)
                elif self.learner == "auto":
                    strangeness = novelty.measures(inputs, unknown)
                    source = Source.UNSEEN if self.rows_are_new else source
                    learner, held_out, foreseen = StackedLearner.fit(
                        fit_data, strangeness, predictions, classes, measure, source
                    )
                else:
                    learner = ExternalLearner.fit(self.learner, fit_data)
                answers = learner.answers if isinstance(learner, StackedLearner) and not is_lean else None
                gate = Gate.fit(fit_data, predictions.prediction, held_out, answers)

        self._remember_columns(rows.layout)
        self.layout_, self.encoder_, self.novelty_, self.learner_ = rows.layout, encoder, novelty, learner
        self.is_probability_, self.gate_ = is_probability, gate
        mean_errors = np.average(errors, axis=0, weights=rows.weights)
        self.mean_error_ = mean_errors if self.per_output else float(mean_errors[0])
        # What a row unlike any seen is taken to risk: a coin's toss, or an error among the largest.
        high = np.full(errors.shape[1], 0.5) if is_probability else np.quantile(errors, 0.99, axis=0)
        self.unsafe_error_ = np.maximum(high, mean_errors if is_probability else 2 * mean_errors)
        can_plan = held_out is not None and is_probability and errors.shape[1] == 1
        self.risk_coverage_ = (
            RiskCoverageCurve.of(held_out[:, 0], errors[:, 0]) if can_plan and held_out is not None else None
        )
        doubts = None if held_out is None else held_out.mean(axis=1)
        self.reference_quantiles_ = None if doubts is None else quantiles_of(doubts, 32 if is_lean else 256)
        in_order = rows.with_relations(groups=None) if is_in_stretches else rows
        self.design_effect_ = order_design_effect(
            in_order, errors[:, 0] * 0 if doubts is None else doubts, errors.mean(axis=1)
        )
        self.looks_, self.related_ = Looks(), asdict(rows.related)
        self.sketch_rows(given, is_lean)
        self.take_ranges(rows, predictions, held_out, foreseen)
        self.certificate_ = None
        self.log_columns_: dict[str, Any] | None = None  # set by `diffident fit --prediction`
        self._seen_keys, self.lag_model_ = seen_keys, None
        self.baseline_ = None
        if not is_lean:
            self.take_baseline(rows, predictions, errors, held_out)
        return rows, predictions, errors, held_out

    def _measure(self) -> Measure:
        return Measure(self.error, bool(self.per_output), self.tolerance)

    @property
    def evidence_(self) -> list[str]:
        return list(self.learner_.names) if isinstance(self.learner_, StackedLearner) else []

    @property
    def second_opinion_(self) -> dict[str, Any] | None:
        return self.learner_.second_opinion if isinstance(self.learner_, StackedLearner) else None

    def warn_of_second_opinion(self, stacklevel: int = 3) -> None:
        if better := self.second_opinion_:
            message = (
                f"A second opinion ({better['evidence']}) has a mean error of {better['error']:.3g} on held-out rows, "
                f"against the predictor's {better['predictor_error']:.3g}. A better predictor is within reach."
            )
            warnings.warn(message, SecondOpinionWarning, stacklevel=stacklevel)

    def predict(self, X: Any, *, prediction: Any = None, scores: Any = None) -> np.ndarray:
        """The expected error of each answer; for "failure", the probability that it is wrong."""
        self._check_fitted()
        table = Table.of(as_rows(X, prediction))
        return self.predict_rows(table, Predictions.of(prediction, scores, table.n_rows))

    def predict_rows(self, table: Table, predictions: Predictions) -> np.ndarray:
        """`predict` for the wrappers, whose arguments are checked already."""
        expected = self._expected(table, predictions)
        return expected if self.per_output else expected[:, 0]

    def predict_with_causes(self, table: Table, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
        """`predict_rows` and `causes`, for the price of the first."""
        expected, familiarity = self._judge(table, predictions)
        return expected if self.per_output else expected[:, 0], self._causes(table, predictions.prediction, familiarity)

    def causes(self, table: Table, prediction: np.ndarray | None) -> np.ndarray:
        """For each row, why it is unfamiliar, as a position in `CAUSES`; -1 if it is not."""
        return self._causes(table, prediction, self._familiarity(table) if self.gate_ else None)

    def _causes(self, table: Table, prediction: np.ndarray | None, familiarity: Familiarity | None) -> np.ndarray:
        codes = self._class_codes(prediction)
        causes = self.gate_.causes(familiarity, codes) if self.gate_ and familiarity else np.full(table.n_rows, -1)
        if prediction is not None:
            causes[~is_present(prediction) if codes is None else codes < 0] = NO_ANSWER
        return causes

    def is_answer(self, prediction: np.ndarray) -> np.ndarray:
        """False where there is none, or where it is no class that the module knows."""
        codes = self._class_codes(prediction)
        return is_present(prediction) if codes is None else codes >= 0

    def _class_codes(self, prediction: np.ndarray | None) -> np.ndarray | None:
        learner = self.learner_
        if isinstance(learner, StackedLearner) and learner.answers.kind == CLASSES and prediction is not None:
            return learner.answers.codes(prediction)
        return None

    def _expected(self, table: Table, predictions: Predictions) -> np.ndarray:
        return self._judge(table, predictions)[0]

    def _judge(self, table: Table, predictions: Predictions) -> tuple[np.ndarray, Familiarity | None]:
        learner = self.learner_
        if isinstance(learner, CountLearner):
            return learner.expected(row_keys(table, self.layout_, learner.zone)), None
        if isinstance(learner, StackedLearner):
            learner.answers.check(predictions)
        familiarity = self._familiarity(table)
        inputs, strangeness = familiarity.inputs, familiarity.strangeness
        if isinstance(learner, StackedLearner):
            step = _CELLS_PER_CHUNK // (inputs.dense.shape[1] + 4 * len(learner.answers.classes) + 20) + 1
            if table.n_rows <= step:
                expected = learner.expected(inputs, strangeness, predictions)
            else:
                chunks = [slice(start, start + step) for start in range(0, table.n_rows, step)]
                expected = np.concatenate(
                    [learner.expected(inputs.take(at), strangeness[at], predictions.take(at)) for at in chunks]
                )
        else:
            expected = learner.expected(inputs) if isinstance(learner, NetLearner) else learner.expected(table, inputs)
        if familiarity.is_alarmed:
            expected = np.maximum(expected, familiarity.alarm[:, None] * self.unsafe_error_)
        return expected, familiarity

    def _familiarity(self, table: Table) -> Familiarity:
        assert self.encoder_
        assert self.novelty_
        return Familiarity.of(table, self.encoder_, self.novelty_, self.gate_, type(self).__name__)

    def measure_errors(self, y: Any, prediction: Any) -> np.ndarray:
        """The real errors, in the terms that `predict` estimates them in."""
        y = as_values(y, "y")
        errors = self._measure()(y, as_values(prediction, "prediction", len(y)))
        return errors if self.per_output else errors[:, 0]

    def certify(
        self,
        X: Any,
        y: Any,
        max_error: float = 0.02,
        confidence_level: float = 0.95,
        groups: Any = None,
        *,
        prediction: Any = None,
        scores: Any = None,
        bound: float | None = None,
        by: str | int | None = None,
    ) -> Certificate:
        """Certify a threshold on a random sample of rows that nothing was fitted on. Sets `certificate_`.

        Errors other than failures need `bound`; a larger one counts as that much. `by` is "prediction"
        or a column of X, for a promise on each of its values.
        """
        self._check_fitted()
        rows, predictions = self._gather(X, y, None, groups, prediction, scores, as_fitted=True)
        self.forget_rare_inputs()
        sample = self.judge_rows(rows, predictions)
        if (
            predictions.scores is not None
        ):  # otherwise nothing says that the predictor works from what it was trained on
            self.check_not_too_good(sample)
        return self.certify_rows(rows, predictions, sample, max_error, confidence_level, bound, by)

    def forget_rare_inputs(self) -> None:
        """Become the module that a file would hold, which is the one that a promise must be about."""
        if isinstance(self.learner_, CountLearner):
            self.learner_ = self.learner_.as_saved()

    def judge_rows(self, rows: Labelled, predictions: Predictions) -> Sample:
        """The expected and the real error of each row, for a promise on them."""
        assert predictions.prediction is not None
        expected, causes = self.predict_with_causes(rows.table, predictions)
        if expected.size > rows.n_rows:
            raise ValueError("A promise covers whole rows. Certify a module with per_output=False.")
        return Sample(expected.ravel(), self._measure()(rows.y, predictions.prediction)[:, 0], is_familiar=causes < 0)

    def check_not_too_good(self, sample: Sample) -> None:
        """A predictor that was fitted elsewhere may have seen rows that the module has not."""
        n_errors = sample.losses.sum()
        n_expected = min(sample.scores.sum(), len(sample.scores) * np.mean(self.mean_error_))
        if self.is_probability_ and not self.rows_are_new and in_sample.are_too_few(n_errors, n_expected):
            raise in_sample.refusal(f"it makes {n_errors:,.0f} errors where {n_expected:,.0f} are expected")

    def certify_rows(
        self,
        rows: Labelled,
        predictions: Predictions,
        sample: Sample,
        max_error: float,
        confidence_level: float,
        bound: float | None,
        by: str | int | None,
    ) -> Certificate:
        """`certify` for the wrappers. `rows` are in time order, if they have one."""
        losses = sample.losses if bound is None else np.minimum(sample.losses, bound)
        promise = Promise.checked(max_error, confidence_level, bound, losses)
        parts = None if by is None else parts_by(by, rows.table, predictions.prediction)
        if parts is not None and by != PREDICTION:
            check_parts(by, parts)
        rows = find_error_groups(rows, losses, self.column_kinds)
        dependence = find_dependence(rows, sample.scores, losses, fresh_rows(rows, self.seen_keys), self.design_effect_)
        sample = sample._replace(losses=losses, dependence=dependence)
        n_units = dependence.n_units(rows.n_rows)
        question = sample.checksum(f"{promise}{by}{n_units}")
        promise, looks = promise.as_look(self.looks_, n_units, question)
        plan = self.risk_coverage_ if bound is None else None
        if parts is None:
            certificate = certify_sample(sample, promise, self.reference_quantiles_, plan)
        else:
            if by is not None and by != PREDICTION and rows.table.names:
                by = rows.table.name(rows.table.position(by))
            certificate = replace(certify_each(parts, sample, promise, plan is not None), by=by)
        self.certificate_, self.looks_, self.related_ = certificate, looks, asdict(rows.related)
        return certificate

    def rows_needed(self, max_error: float, confidence_level: float = 0.95, coverage: float | None = None) -> int:
        """About how many fresh labelled rows `certify` needs to accept the share `coverage` of all rows.

        By default that is four fifths of the share that is within `max_error` at all.
        """
        self._check_fitted()
        rate, level = (
            check_max_error(max_error),
            (1 - check_confidence_level(confidence_level)) * self.looks_.next_share,
        )
        if self.risk_coverage_ is None:
            raise ValueError("Only a module that learns failures, for whole rows, with one of our learners, can plan.")
        most = self.risk_coverage_.coverage_within(rate)
        wanted = 0.8 * most if coverage is None else check_fraction("coverage", coverage, "For half, pass 0.5.")
        if not most or (needed := self.risk_coverage_.rows_needed(rate, level, wanted)) is None:
            raise ValueError(
                f"No number of labels is likely to do: about {most:.0%} of rows are within max_error={max_error}. "
                "Allow more error or less coverage, or improve the model."
            )
        return needed

    @property
    def seen_keys(self) -> np.ndarray:
        """Hashes of the rows that anything was fitted on. A model file keeps only their sketch."""
        return getattr(self, "_seen_keys", np.empty(0, np.uint64))

    def note_seen(self, keys: np.ndarray) -> None:
        """Rows that the predictor was trained on, which must not count when certifying either."""
        self._seen_keys = np.union1d(self._seen_keys, keys)

    def sketch_rows(self, rows: Labelled, is_lean: bool) -> None:
        """The same rows, as a model file may hold them."""
        keys, has_copies = rounded_keys(rows.table, rows.layout), rows.copies is not None
        self.sketch_ = RowSketch.of(keys, has_copies, 128 if is_lean else MOST_BYTES)

    @property
    def sketches(self) -> list[tuple[RowSketch, Layout]]:
        return [] if self.sketch_ is None else [(self.sketch_, self.layout_)]

    def accept(self, X: Any, *, prediction: Any = None, scores: Any = None) -> np.ndarray:
        """True where the promise covers the answer."""
        self.require_certificate()
        table = Table.of(as_rows(X, prediction))
        expected, causes = self.predict_with_causes(table, Predictions.of(prediction, scores, table.n_rows))
        return self.accepted(table, expected, prediction, causes)

    def accepted(self, X: Any, expected: np.ndarray, prediction: Any, causes: np.ndarray | None = None) -> np.ndarray:
        """`accept`, for expected errors that are known already."""
        certificate, table = self.require_certificate(), Table.of(X)
        if causes is None:
            causes = self.causes(table, Predictions.of(prediction, None, table.n_rows).prediction)
        parts = None if certificate.by is None else parts_by(certificate.by, table, prediction)
        return certificate.accepts(expected.ravel(), parts) & (causes < 0)

    def require_certificate(self) -> Certificate:
        self._check_fitted()
        if self.certificate_ is None:
            raise ValueError(
                "There is no certificate, so nothing can be accepted. Call certify on labelled rows that "
                "were not used in fitting, or give the wrapper a max_error before fit. "
                "Changing a parameter of the promise afterwards voids its certificate."
            )
        return self.certificate_


def parts_by(by: str | int, table: Table, prediction: Any) -> np.ndarray:
    """Each row's class or group, for a promise on each."""
    if by == PREDICTION:
        if prediction is None:
            raise ValueError("The promise is for each predicted class, so prediction= is needed.")
        return as_column(prediction, "prediction")
    if not isinstance(by, str | int):
        raise ValueError(f'by is "prediction", or the name or position of a column of X; not a {type(by).__name__}.')
    values = table.values(table.position(by))
    return values.toarray().ravel() if table.is_sparse else values  # type: ignore[attr-defined]


def check_parts(by: str | int | None, parts: np.ndarray) -> None:
    """A certificate names each of them."""
    if any(map(is_secret, factorize_texts(parts)[1])):
        raise ValueError(
            f"by={by!r} has e-mail addresses or long runs of digits, which a model never stores. "
            "Give each group a name or a short code in their place."
        )


def _most_terms(room: float) -> int | None:
    """A vocabulary of the module's own comes out of the room for evidence."""
    return None if room == math.inf else int(room) // 100

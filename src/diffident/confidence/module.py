"""The confidence module: it learns any predictor's errors from inputs, predictions and truths."""

import warnings
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from diffident.confidence.auditing import estimate, fit_reference_profile, observed
from diffident.confidence.certifying import Certifier, parts_by
from diffident.confidence.class_chances import Proposed, plans_for
from diffident.confidence.dependence import check_unseen, fresh_rows
from diffident.confidence.error_model import SCORE_ALONE, ErrorModel, FitOptions
from diffident.confidence.html_repr import with_summary
from diffident.confidence.in_sample import Source, check_against_expected
from diffident.confidence.intervals import LATEST_SHARE, IntervalModel
from diffident.confidence.labelling import Chooser
from diffident.confidence.lag_model import LagModel, RowsInOrder
from diffident.confidence.learners import SecondOpinion
from diffident.confidence.measures import ErrorFunction, Measure
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import (
    UNSTATED,
    DetailedDecisions,
    HeldOutResults,
    LogColumns,
    Predictions,
    read_log,
)
from diffident.confidence.reasons import reasons_for
from diffident.confidence.request import PromiseRequest, is_lenient
from diffident.confidence.sets import SetModel
from diffident.confidence.verdicts import are_verdicts, truths_or_verdicts
from diffident.confidence.weak_spots import find_weak_spots
from diffident.core.arguments import Seed, check_choice
from diffident.core.progress import progress_bar
from diffident.core.stored_types import stored
from diffident.core.threads import serial_blas
from diffident.guarantee.bounds import check_confidence_level
from diffident.guarantee.candidates import Sample
from diffident.guarantee.certificate import Certificate, check_max_error
from diffident.guarantee.looks import Looks
from diffident.guarantee.promises.base import ClassLimits, promises_of
from diffident.monitor.estimate import Estimate
from diffident.table.encoder import Layout
from diffident.table.estimator import TableEstimator
from diffident.table.kinds import ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.labels import as_values
from diffident.table.related import find_error_groups, find_related, with_group_column, without_named_groups
from diffident.table.row_order import in_stretches, is_trajectory
from diffident.table.sentence_encoder import EncoderName, SentenceEncoder
from diffident.table.sketch import MOST_BYTES, RowSketch, rounded_keys
from diffident.table.source import Table

MOST_ROWS = 100_000  # more are sampled: a module gains little from them
_MOST_CLASSES_PLANNED = 30  # unless a promise on classes is asked for in `fit`


class SecondOpinionWarning(UserWarning):
    """A model that the module trained as evidence makes clearly fewer errors than the predictor."""


@stored(
    "ConfidenceModule",
    "error per_output tolerance learner rows_are_new column_kinds text_encoder random_state n_jobs verbose",
    state="n_features_in_ feature_names_in_ error_model_ certifier_ looks_ related_ sketch_ interval_model_ "
    "certificate_ log_columns_ lag_model_ reference_profile_=baseline_ target_ set_model_ weak_spots_",
)
class ConfidenceModule(TableEstimator):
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
    learner : "auto", "score", "counts", "net", or a scikit-learn estimator
        "auto" weighs the answer, the scores and second opinions. "score" keeps the order of the scores, so the rows
        of `fit` may certify too. The others see only X.
    rows_are_new : bool
        States that the predictor was not trained on the rows given. Without it, rows on which it does too well
        for that to be likely are refused.
    text_encoder : a model hub name or a folder, optional
        A pretrained sentence encoder in ONNX, whose embedding of every text the module then reads too.
    column_kinds, random_state, n_jobs, verbose : as in `DifferentialClassifier`

    Attributes
    ----------
    evidence_ : the names of the evidence that "auto" kept, in the order in which it was added
    second_opinion_ : None, or the evidence that predicts better than the predictor, with both errors
    mean_error_ : of the rows given to `fit`
    certificate_ : None until `certify`
    classes_ : for a log of classes, those of the columns of `predict_set`; None for one that looks like a secret
    """

    _promise_parameters = "error", "per_output", "tolerance"
    certificate_: Certificate | None

    def __init__(
        self,
        *,
        error: str | ErrorFunction = "failure",
        per_output: bool = False,
        tolerance: float = 0.0,
        learner: str | BaseEstimator = "auto",
        rows_are_new: bool = False,
        column_kinds: ColumnKinds = None,
        text_encoder: EncoderName = None,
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
        self.text_encoder = text_encoder
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "error_model_")

    def _void_certificate(self) -> None:
        if self.__sklearn_is_fitted__():
            self.certificate_ = None

    @property
    def layout_(self) -> Layout:
        return self.error_model_.layout

    @property
    def is_probability_(self) -> bool:
        return self.error_model_.is_probability

    @property
    def mean_error_(self) -> np.ndarray | float:
        return self.error_model_.mean_error

    @property
    def output_schema(self) -> OutputSchema | None:
        return self.error_model_.learner.output_schema

    @property
    def measure(self) -> Measure:
        return Measure(self.error, bool(self.per_output), self.tolerance)

    @property
    def usual_error(self) -> float:
        """`mean_error_`, over outputs too."""
        return float(np.mean(self.mean_error_))

    @property
    def evidence_(self) -> list[str]:
        return list(self.error_model_.learner.evidence_by_name)

    @property
    def second_opinion_(self) -> SecondOpinion | None:
        return self.error_model_.learner.better_opinion

    # Fitting

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        correct: Any = None,
        prediction: Any = None,
        scores: Any = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Learn from the rows that have a truth, or a verdict.

        `correct` takes the place of `y` where a judge said only whether each answer is right: true or false, and
        None or NaN where it said nothing. `prediction` is then optional.
        `scores` is optional, and higher is surer: one number per row, or one column per class in the
        order of `classes` (sorted, if not given), or one column per output. `X` may be None.
        With `sample_weight`, the errors expected are those of rows that come as often as their weights say.
        """
        rows, predictions = self._gather(
            X, truths_or_verdicts(y, correct), sample_weight, groups, prediction, scores, None
        )
        errors = self.measure(rows.y, predictions.answers).mean(axis=1)
        rows = without_named_groups(find_error_groups(self.with_related(rows), errors, self.column_kinds))
        is_ordered = rows.groups is None and is_trajectory(rows)
        options = FitOptions(classes, keeps_rare_inputs=True, is_in_stretches=is_ordered)
        self.fit_rows(in_stretches(rows) if is_ordered else rows, predictions, options)
        if is_ordered and self.interval_model_:
            self._conformalize_on_latest(rows, predictions, classes)
        self.warn_of_second_opinion()
        return self

    def _gather(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, prediction: Any, scores: Any, layout: Layout | None
    ) -> tuple[Labelled, Predictions]:
        """`layout` is None in `fit`."""
        table, predictions = self.read_log(X, prediction, scores) if layout else read_log(X, prediction, scores)
        rows = Labelled.gather(table, y, sample_weight, groups, self.column_kinds, layout)
        if predictions.prediction is None and are_verdicts(rows.y) and not (layout and self.output_schema):
            predictions = predictions.unstated(table.n_rows)
        return rows, Predictions(predictions.answers, *predictions[1:]).take(rows.positions)

    def read_log(self, X: Any, prediction: Any, scores: Any) -> tuple[Table, Predictions]:
        """Rows and answers as this fitted module takes them."""
        self._check_fitted()
        (table, predictions), schema = read_log(X, prediction, scores), self.output_schema
        return table, predictions.unstated(table.n_rows) if schema and schema.kind == UNSTATED else predictions

    def with_related(self, rows: Labelled) -> Labelled:
        return find_related(rows, not self.measure.is_for_amounts, self.column_kinds)

    def fit_rows(self, rows: Labelled, predictions: Predictions, options: FitOptions) -> HeldOutResults:
        """`fit`, for rows that are checked already. Return those that were used."""
        if not hasattr(self.learner, "fit"):
            check_choice("learner", self.learner, ("auto", SCORE_ALONE, "counts", "net"))
        measure, rng, given = self.measure, self._generator(), rows
        if rows.n_rows > MOST_ROWS and self.learner == "auto":
            sample = np.sort(rng.choice(rows.n_rows, MOST_ROWS, replace=False))
            rows, predictions = rows.take(sample), predictions.take(sample)
        errors = measure(rows.y, predictions.answers)
        measure.check_coding(rows.y, predictions.answers, errors, options.classes)
        source = Source.UNSEEN if self.rows_are_new else options.source
        options = options._replace(source=source, sentence_encoder=SentenceEncoder.named(self.text_encoder))
        with serial_blas(), progress_bar("Learning where it is wrong", None, self.verbose):
            model, fit = ErrorModel.fit(self.learner, rows, predictions, measure, errors, options, rng, self.n_jobs)
        in_order = rows.with_relations(groups=None) if options.is_in_stretches else rows
        certifier = Certifier.fit(in_order, fit.expected, errors, model.is_probability, 32 if options.is_lean else 256)
        expected = None if fit.expected is None else fit.expected.mean(axis=1)
        held_out = HeldOutResults(rows, predictions, expected, errors.mean(axis=1))

        self._remember_columns(rows.layout)
        self.error_model_, self.certifier_ = model, certifier
        self.certificate_, self.looks_, self.related_ = None, Looks(), asdict(rows.related)
        self._seen_keys = np.empty(0, np.uint64)
        self.sketch_: RowSketch | None = None
        if self.learner != SCORE_ALONE:
            self.note_seen(given.keys)
            self.sketch_rows(given, options.is_lean)
        self.interval_model_ = IntervalModel.fit(rows, predictions, measure, fit)
        self.set_model_ = None if options.is_lean else SetModel.fit(model, measure, held_out, options.classes)
        if self.set_model_ and len(self.set_model_.alternatives.labels) <= _MOST_CLASSES_PLANNED:
            self.plan_for_classes(held_out, options.classes)
        self.weak_spots_ = [] if options.is_lean else find_weak_spots(held_out)
        self.lag_model_: LagModel | None = None
        self.log_columns_: LogColumns | None = None  # that hold the answers, if they came from a file
        self.baseline_ = None if options.is_lean else fit_reference_profile(self, held_out)
        return held_out

    def plan_for_classes(self, held_out: HeldOutResults, classes: ArrayLike | None) -> None:
        """Keep what promises on classes need, if it has not already."""
        self.set_model_ = self.set_model_ or SetModel.fit(self.error_model_, self.measure, held_out, classes)
        if self.set_model_ and not self.certifier_.class_plans:
            self.certifier_.class_plans = plans_for(self.set_model_.alternatives, held_out)

    def warn_of_second_opinion(self, stacklevel: int = 3) -> None:
        if better := self.second_opinion_:
            message = (
                f"A second opinion ({better['evidence']}) has a mean error of {better['error']:.3g} on held-out rows, "
                f"against the predictor's {better['predictor_error']:.3g}. A better predictor is within reach."
            )
            warnings.warn(message, SecondOpinionWarning, stacklevel=stacklevel)

    # Predicting

    def predict(self, X: Any, *, prediction: Any = None, scores: Any = None) -> np.ndarray:
        """The expected error of each answer; for "failure", the probability that it is wrong."""
        return self.expected_errors(*self.read_log(X, prediction, scores))

    def accept(self, X: Any, *, prediction: Any = None, scores: Any = None) -> np.ndarray:
        """True where the promise covers the answer; for each output, with `per_output`."""
        self._check_keeps_answers()
        accepted = self.decide_rows(*self.read_log(X, prediction, scores)).accept
        assert accepted is not None
        return accepted

    def reasons(self, X: Any, *, prediction: Any = None, scores: Any = None) -> np.ndarray:
        """For each row that is handed off, one phrase that says why; "" for those accepted."""
        certificate, (table, predictions) = self.require_certificate(), self.read_log(X, prediction, scores)
        return reasons_for(self, certificate, table, self.decide_rows(table, predictions).by_row())

    def _check_keeps_answers(self) -> None:
        if self.require_certificate().changes_answers:
            raise ValueError(
                "This promise accepts some rows as another class than the predictor's, which a mask cannot say. "
                "Use decide on the model that holds this module."
            )

    def expected_errors(self, table: Table, predictions: Predictions) -> np.ndarray:
        expected = self.error_model_.expected(table, predictions)
        return expected if self.per_output else expected[:, 0]

    def judge(
        self, table: Table, predictions: Predictions, terms: Certificate | PromiseRequest | None = None
    ) -> DetailedDecisions:
        """`decide_rows`, but for acceptance. The `terms` of a promise say only how strict the gate is."""
        expected, causes = self.error_model_.expected_with_causes(table, predictions, is_lenient(terms))
        return DetailedDecisions(predictions, expected if self.per_output else expected[:, 0], causes)

    def decide_rows(self, table: Table, predictions: Predictions) -> DetailedDecisions:
        return self.with_acceptance(table, self.judge(table, predictions, self.certificate_))

    def with_acceptance(self, table: Table, judged: DetailedDecisions) -> DetailedDecisions:
        if (certificate := self.certificate_) is None:
            return judged
        answers, scores, proposed = judged.predictions.prediction, judged.as_certified, None
        if policy := certificate.policy:
            answers, scores, _ = proposed = Proposed.of(policy, self.require_sets().alternatives, judged)
        parts = None if certificate.by is None else parts_by(certificate.by, table, answers)
        accept = (certificate.within(scores, parts).T & (judged.causes < 0)).T
        if proposed:
            return proposed.decided(judged, accept)
        judged.accept = accept
        return judged

    def measure_errors(self, y: Any, prediction: Any) -> np.ndarray:
        """The real errors, in the terms that `predict` estimates them in."""
        y = as_values(y, "y")
        errors = self.measure(y, as_values(prediction, "prediction", len(y)))
        return errors if self.per_output else errors[:, 0]

    # Certifying

    def certify(
        self,
        X: Any,
        y: Any = None,
        max_error: float | None = None,
        confidence_level: float = 0.95,
        groups: Any = None,
        *,
        correct: Any = None,
        prediction: Any = None,
        scores: Any = None,
        bound: float | None = None,
        by: str | int | None = None,
        min_precision: ClassLimits = None,
        max_missed: ClassLimits = None,
        max_handoff: float | None = None,
    ) -> Certificate:
        """Certify a threshold on a random sample of rows that nothing was fitted on. Sets `certificate_`.

        Errors other than failures need `bound`; a larger one counts as that much. `by` is "prediction"
        or a column of X, for a promise on each of its values. With `per_output`, each output has the promise.
        The other promises are those of `ConfidentClassifier`, except that no answer is changed. If none is given,
        `max_error` is 0.02.
        """
        self._check_fitted()
        further = tuple(
            promises_of({"min_precision": min_precision, "max_missed": max_missed, "max_handoff": max_handoff})
        )
        max_error = 0.02 if max_error is None and not further else max_error
        (request := PromiseRequest(max_error, confidence_level, bound, by, further)).check(self.measure)
        y = truths_or_verdicts(y, correct)
        rows, predictions = self._gather(X, y, None, groups, prediction, scores, self.layout_)
        rows = self.fresh_sample(rows)
        self.forget_rare_inputs()
        sample = self.sample_of(rows, judged := self.judge(rows.table, predictions, request))
        if predictions.scores is not None:  # otherwise nothing says that the predictor works from these inputs
            self.check_not_too_good(sample)
        certificate = self.certify_rows(rows, judged, sample, request)
        self.conformalize_sets(rows, self.with_acceptance(rows.table, judged))
        return certificate

    def fresh_sample(self, rows: Labelled) -> Labelled:
        """Rows given after fitting, with their relations; unless they are training rows."""
        check_unseen(rows, self.seen_keys, self.sketches)
        if rows.groups is None and (column := (self.related_ or {}).get("group_column")) is not None:
            try:
                rows = with_group_column(rows, rows.table.position(column))
            except ValueError:
                raise ValueError(f"Rows with the same {column!r} are related. Give that column, or groups=.") from None
        return self.with_related(rows)

    def forget_rare_inputs(self) -> None:
        """Become the module that a file would hold, which is the one that a promise must be about."""
        self.error_model_ = replace(self.error_model_, learner=self.error_model_.learner.as_saved())

    def sample_of(self, rows: Labelled, judged: DetailedDecisions) -> Sample:
        """The expected and the real error of each row, or of each of its outputs, for a promise on them."""
        errors = self.measure(rows.y, judged.predictions.answers).reshape(judged.as_certified.shape)
        return Sample(judged.as_certified, errors, is_familiar=judged.causes < 0)

    def check_not_too_good(self, sample: Sample) -> None:
        if self.is_probability_ and not self.rows_are_new:
            check_against_expected(sample.losses.ravel(), sample.scores.ravel(), self.usual_error)

    def certify_rows(
        self, rows: Labelled, judged: DetailedDecisions, sample: Sample, request: PromiseRequest
    ) -> Certificate:
        losses = request.losses(sample.losses).reshape(rows.n_rows, -1).mean(axis=1)
        rows, certifier = find_error_groups(rows, losses, self.column_kinds), self.certifier_
        if self.learner == SCORE_ALONE:  # these may be the rows of `fit`, which must then not plan their own test
            if request.on_classes:
                raise ValueError(
                    f'{request.on_classes[0].parameter} needs the chance of each class. Use learner="auto".'
                )
            certifier = Certifier(None, None, certifier.design_effect)
        alternatives = self.set_model_.alternatives if self.set_model_ else None
        certificate, looks = certifier.certify(rows, judged, sample, request, self.seen_keys, self.looks_, alternatives)
        self.certificate_, self.looks_, self.related_ = certificate, looks, asdict(rows.related)
        return certificate

    def rows_needed(self, max_error: float, confidence_level: float = 0.95, coverage: float | None = None) -> int:
        """About how many fresh labelled rows `certify` needs to accept the share `coverage` of all rows.

        By default that is four fifths of the share that is within `max_error` at all.
        """
        self._check_fitted()
        rate, confidence = check_max_error(max_error), check_confidence_level(confidence_level)
        return self.certifier_.rows_needed(rate, (1 - confidence) * self.looks_.next_share, coverage)

    def rows_for_further_promises(self, confidence_level: float) -> list[int]:
        """About how many fresh rows each of the certificate's promises other than `max_error` needs."""
        promises, level = self.certificate_.promises if self.certificate_ else [], 1 - confidence_level
        return self.certifier_.rows_for(promises, level * self.looks_.next_share)

    def require_certificate(self) -> Certificate:
        self._check_fitted()
        if self.certificate_ is None:
            raise ValueError(
                "There is no certificate, so nothing can be accepted. Call certify on labelled rows that "
                "were not used in fitting, or give the wrapper a max_error before fit. "
                "Changing a parameter of the promise afterwards voids its certificate."
            )
        return self.certificate_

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

    # Sets and intervals

    def predict_set(
        self, X: Any, coverage: float = 0.95, *, prediction: Any, scores: Any = None, by: str | None = None
    ) -> np.ndarray:
        """Rows by `classes_`: a short list that has the answer, and the truth with probability `coverage`.

        That is an average over all rows. With by="class" it holds for the rows of each true class, and with
        by="accept" both for the rows that are accepted and for those handed off.
        """
        return self.require_sets().sets(self.decide_rows(*self.read_log(X, prediction, scores)), coverage, by)

    @property
    def classes_(self) -> np.ndarray:
        if (sets := getattr(self, "set_model_", None)) is None:
            raise AttributeError("Only a module that was fitted to a log of classes has classes_.")
        labels = sets.alternatives.labels
        return np.array(labels, None if len(set(map(type, labels))) == 1 else object)

    def require_sets(self) -> SetModel:
        self._check_fitted()
        if self.set_model_ is None:
            raise ValueError(
                'This model has no sets. They need one class for each row, error="failure", and classes= with a '
                'learner other than "auto". A file from version 0.1 or with a tight max_bytes has none: fit it again.'
            )
        return self.set_model_

    def conformalize_sets(self, rows: Labelled, decided: DetailedDecisions, unknown: np.ndarray | None = None) -> None:
        """`unknown` marks rows that were fitted on only because their class would otherwise be unknown."""
        if self.set_model_:
            self.set_model_ = self.set_model_.conformalized_on_fresh(rows, decided, self.seen_keys, unknown)

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, prediction: Any, scores: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For amounts: ends between which the truth lies with probability `coverage`, for each output.

        That is an average over rows. An interval is wider where the expected error is larger, and it
        leans to the side on which the truth is expected.
        """
        intervals, (table, predictions) = self._intervals(), read_log(X, prediction, scores)
        forecast = intervals.forecast(self.error_model_, self.measure, table, predictions)
        return intervals.ends(predictions.answers, forecast, coverage)

    def conformalize(self, X: Any, y: Any, groups: Any = None, *, prediction: Any, scores: Any = None) -> Self:
        """Calibrate intervals or sets on a random sample that nothing was fitted on, for exact coverage."""
        self.check_can_conformalize()
        rows, predictions = self._gather(X, y, None, groups, prediction, scores, self.layout_)
        self.conformalize_rows(self.fresh_sample(rows), predictions)
        return self

    def check_can_conformalize(self) -> None:
        self._check_fitted()
        if self.set_model_ is None:
            self._intervals()

    def conformalize_rows(self, rows: Labelled, predictions: Predictions) -> None:
        if self.set_model_:
            self.conformalize_sets(rows, self.decide_rows(rows.table, predictions))
        if self.interval_model_:
            self._conformalize_intervals(rows, predictions)

    def _conformalize_intervals(self, rows: Labelled, predictions: Predictions) -> None:
        if (fresh := fresh_rows(rows, self.seen_keys)) is not None:
            rows, predictions = rows.take(np.flatnonzero(fresh)), predictions.take(np.flatnonzero(fresh))
        intervals = self._intervals()
        forecast = intervals.forecast(self.error_model_, self.measure, rows.table, predictions)
        intervals.conformalize(rows, predictions, forecast)

    def take_widths(self, pilot: ConfidenceModule, latest: Labelled, predictions: Predictions) -> None:
        """For rows in order: set the widths by how a `pilot` that was fitted to the earlier ones does on the latest.

        Cross-fitted rows have neighbours on both sides, which new rows will not.
        """
        if self.interval_model_ and pilot.interval_model_:
            pilot.conformalize_rows(latest, predictions)
            self.interval_model_.conformal = pilot.interval_model_.conformal

    def _conformalize_on_latest(self, rows: Labelled, predictions: Predictions, classes: ArrayLike | None) -> None:
        earlier, latest = np.split(np.arange(rows.n_rows), [round(rows.n_rows * (1 - LATEST_SHARE))])
        pilot = clone(self)
        pilot.fit_rows(in_stretches(rows.take(earlier)), predictions.take(earlier), FitOptions(classes, Source.UNSEEN))
        self.take_widths(pilot, rows.take(latest), predictions.take(latest))

    def _intervals(self) -> IntervalModel:
        self._check_fitted()
        if self.interval_model_ is None:
            raise ValueError('Intervals are for amounts. Fit the module with error="absolute", or with a tolerance.')
        return self.interval_model_

    # Rows in time order

    def fit_in_order(
        self,
        X: Any,
        y: Any,
        *,
        prediction: Any,
        scores: Any = None,
        classes: ArrayLike | None = None,
        label_delay: int = 0,
        memory: int = 12,
    ) -> Self:
        """`fit`, and also learn from the past: `memory` inputs, errors and labels, and a recurrent state.

        Rows are consecutive, oldest first. `y` has None or NaN where no label is known. A row's expected error uses
        only the labels of rows more than `label_delay` before it; with 0, each is known before the next row comes.
        """
        rows = RowsInOrder.of(X, y, prediction, scores)
        lag_model = LagModel.unfitted(self, rows, classes, memory, label_delay)
        lag_model.fit(self.fit(X, rows.y, prediction=prediction, scores=scores, classes=classes), rows, classes)
        self.lag_model_ = lag_model
        return self

    def predict_in_order(self, X: Any, y: Any, *, prediction: Any, scores: Any = None) -> np.ndarray:
        """`predict`, with memory. It starts empty in each call, so lead in with a few hundred earlier rows."""
        return self._lags().judge(self, RowsInOrder.of(X, y, prediction, scores))[0].expected_error

    def certify_in_order(
        self,
        X: Any,
        y: Any,
        max_error: float = 0.02,
        confidence_level: float = 0.95,
        *,
        prediction: Any,
        scores: Any = None,
        bound: float | None = None,
    ) -> Certificate:
        """`certify` for `predict_in_order`, on later rows that have a past. Runs of errors count as fewer rows."""
        request = PromiseRequest(max_error, confidence_level, bound)
        return self._lags().certify(self, RowsInOrder.of(X, y, prediction, scores), request)

    def accept_in_order(self, X: Any, y: Any, *, prediction: Any, scores: Any = None) -> np.ndarray:
        """True where the promise of `certify_in_order` covers the answer. Rows with no recent label are refused."""
        return self._lags().accept(self, RowsInOrder.of(X, y, prediction, scores))

    def _lags(self) -> LagModel:
        self._check_fitted()
        if self.lag_model_ is None:
            raise ValueError("This module has no memory. Fit it with fit_in_order, on rows in time order.")
        return self.lag_model_

    # In use

    def estimate_mean_error(
        self,
        X: Any,
        y: Any = None,
        *,
        correct: Any = None,
        prediction: Any = None,
        scores: Any = None,
        time: Any = None,
    ) -> Estimate:
        """The mean error of these rows, with a band, and whether they differ from the training rows.

        `y` may hold labels for a random few, and None or NaN for the rest. `time` is a column of X,
        or a value per row, for an estimate per period.
        """
        (table, predictions), y = self.read_log(X, prediction, scores), truths_or_verdicts(y, correct)
        return estimate(self, observed(self, table, self.decide_rows(table, predictions), y), time)

    def choose_to_label(
        self,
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
        return Chooser(self, n, purpose, max_error, None, random_state).choose(*self.read_log(X, prediction, scores))

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        return (
            with_summary(bundle, self, self.certificate_, self.usual_error) if hasattr(self, "error_model_") else bundle
        )

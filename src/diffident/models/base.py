"""What the wrappers share: fitting a predictor and a module side by side, and certifying the pair."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags

from diffident.confidence.in_sample import Source
from diffident.confidence.intervals import LATEST_SHARE
from diffident.confidence.module import PREDICTION, ConfidenceModule, check_parts, parts_by
from diffident.confidence.predictions import Predictions
from diffident.core.arguments import Seed, is_count
from diffident.core.progress import progress_bar
from diffident.core.threads import map_threads
from diffident.differential.classifier import DifferentialClassifier
from diffident.differential.fitting import NetworkEstimator
from diffident.differential.regressor import NetRegressor
from diffident.guarantee.bounds import check_confidence_level, check_fraction
from diffident.guarantee.certificate import Certificate, check_bound, check_max_error
from diffident.guarantee.looks import Looks
from diffident.models.assessment import HeldOutResults, assess
from diffident.models.auditing import ModelAuditing
from diffident.models.budget import Limits, Sizes, certificate_bytes, fit_within
from diffident.models.fingerprint import Fingerprint, changed_attributes, snapshot
from diffident.models.holdout import PILOT_HOLDOUT, Split, planned_holdout, split_and_fit, split_rows, time_order
from diffident.table.encoder import Layout
from diffident.table.estimator import TableEstimator, fit_weighted
from diffident.table.kinds import CATEGORY, IDENTIFIER, IGNORE, ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.labels import row_weights
from diffident.table.leaks import leaking_columns
from diffident.table.related import find_related, without_named_groups
from diffident.table.source import Table, quoted
from diffident.table.splits import join_units

# From here on, one fit that leaves out the module's rows loses less than cross-fitting costs.
_ROWS_FOR_ONE_FOLD = 200_000
_ROWS_LEFT_OUT = 50_000


class Decisions(NamedTuple):
    prediction: np.ndarray
    expected_error: np.ndarray
    accept: np.ndarray | None  # None without a certificate


class ConfidentModel(ModelAuditing, TableEstimator):
    """Subclasses say what the default predictor and module are, and how to ask a predictor."""

    _has_classes = False
    _frozen_source = Source.FROZEN
    _promise_parameters = "max_error", "confidence_level", "by", "bound", "tolerance"

    def __init__(
        self,
        estimator: Any = None,
        *,
        module: ConfidenceModule | None = None,
        max_error: float | None = None,
        confidence_level: float = 0.95,
        cv: int = 5,
        holdout: float | str = 0.25,
        by: str | int | None = None,
        bound: float | None = None,
        group_column: str | int | None = None,
        time_column: str | int | None = None,
        max_bytes: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.module = module
        self.max_error = max_error
        self.confidence_level = confidence_level
        self.cv = cv
        self.holdout = holdout
        self.by = by
        self.bound = bound
        self.group_column = group_column
        self.time_column = time_column
        self.max_bytes = max_bytes
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _default_estimator(self) -> NetworkEstimator:
        raise NotImplementedError

    def _adapted(self, module: ConfidenceModule) -> ConfidenceModule:
        return module

    def _checked_target(self, y: Any) -> Any:
        return y

    def _ask(self, estimator: Any, table: Table, classes: np.ndarray | None) -> Predictions:
        """The predictor's answers, and its scores with a column for each of `classes`."""
        return Predictions(np.asarray(estimator.predict(input_for(estimator, table))), None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(unwrapped(self.estimator), "__sklearn_tags__"):
            given = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = given.allow_nan, given.sparse
            tags.input_tags.string = given.string
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def _void_certificate(self) -> None:
        if self.__sklearn_is_fitted__():
            self.module_.certificate_ = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the predictor and its module; with `max_error`, hold rows out and certify on them."""
        module = self._parts()[1]
        rows, n_given = self._gather(X, y, sample_weight, groups, module)
        if self.by not in (None, PREDICTION):  # a wrong column is refused before any time is spent
            check_parts(self.by, parts_by(self.by, rows.table, None))
        order = None if self.time_column is None else time_order(rows.table, self.time_column)
        keep_classes, seed = self._has_classes and not self._is_frozen, int(self._generator().integers(1 << 62))
        holdout: Any = 0.0 if self.max_error is None else self.holdout

        def split_by(share: float) -> Callable[[Labelled, np.ndarray | None], Split]:
            return lambda rows, order: split_rows(rows, order, share, keep_classes, np.random.default_rng(seed))

        declared = self.declared_kinds()
        rows = without_named_groups(find_related(rows, self._has_classes, declared))
        if holdout == "auto":  # the pilot's hold-out contains every smaller one, so no certifying row is looked at
            pilot = clone(self)
            rows, split, held_out_results = split_and_fit(
                rows, order, split_by(PILOT_HOLDOUT), pilot.fit_split, declared
            )
            order = np.arange(rows.n_rows) if split.is_ordered and order is None else order
            promise = self.max_error, (1 - self.confidence_level) * Looks().next_share
            split = split_by(
                planned_holdout(pilot.module_.risk_coverage_, rows, held_out_results, self._is_frozen, *promise)
            )(rows, order)
            held_out_results = self.fit_split(rows, split)
        else:
            rows, split, held_out_results = split_and_fit(rows, order, split_by(holdout), self.fit_split, declared)
        if split.is_ordered and self.max_error is None and self.module_.interval_model_:
            self._conformalize_on_latest(
                rows, split_by(LATEST_SHARE)(rows, np.arange(rows.n_rows) if order is None else order)
            )
        return self.conclude(rows, n_given, split, held_out_results)

    def _conformalize_on_latest(self, rows: Labelled, split: Split) -> None:
        """Cross-fitted rows have neighbours on both sides, which new rows will not. A copy is tried on the latest."""
        pilot, latest = clone(self), rows.take(split.certifying)
        pilot.fit_split(rows, split)
        if self.module_.interval_model_ and pilot.module_.interval_model_:
            pilot.module_.conformalize_rows(latest, pilot._predictions_for(latest.table))
            self.module_.interval_model_.conformal = pilot.module_.interval_model_.conformal

    def declared_kinds(self) -> ColumnKinds:
        """A column with a promise for each of its values is a category, whatever it is called."""
        return ({} if self.by in (None, PREDICTION) else {self.by: CATEGORY}) | dict(
            self._parts()[1].column_kinds or {}
        )

    def conclude(self, rows: Labelled, n_given: int, split: Split, held_out_results: HeldOutResults) -> Self:
        """After `fit_split`: certify on the split's other rows, and take stock."""
        self.assessment_ = self._facts_of(rows, n_given, split)
        if self.max_error is None:
            self._assess(held_out_results)
        else:
            held_out = rows.take(split.certifying)
            self._certify_rows(held_out, self.max_error, self.confidence_level, self.by, split.also_in_train)
            if self.module_.interval_model_:
                self.module_.conformalize_rows(held_out, self._predictions_for(held_out.table))
        if leaks := self.assessment_["leaks"]:
            warnings.warn(
                f"{quoted(leaks)} alone gives the target away. Will it be known at prediction time?", stacklevel=3
            )
        self.module_.warn_of_second_opinion(stacklevel=4)
        return self

    def fit_split(self, rows: Labelled, split: Split) -> HeldOutResults:
        """Fit the pair to the split's fitting rows. Return those of them that judged the predictor."""
        if not len(split.fitting):
            raise ValueError("Every row with a sample_weight above zero was held out. Give more rows a weight.")
        if self.max_bytes is None:
            return self._fit_limited(rows, split, Limits())
        parts = rows.y if self.by == PREDICTION else None if self.by is None else parts_by(self.by, rows.table, None)
        reserve = certificate_bytes(parts)

        def attempt(limits: Limits) -> tuple[HeldOutResults, Sizes]:
            held_out_results = self._fit_limited(rows, split, limits)
            return held_out_results, Sizes.of(self, unwrapped(self.estimator_), unwrapped(self.estimator), reserve)

        return fit_within(self.max_bytes, attempt)

    def _fit_limited(self, rows: Labelled, split: Split, limits: Limits) -> HeldOutResults:
        estimator, module = self._parts()
        if limits.n_parameters is not None:
            estimator.set_params(max_parameters=limits.n_parameters)
        if isinstance(estimator, NetworkEstimator) and (column := rows.related.group_column) is not None:
            is_left_out = rows.layout.kinds[rows.table.position(column)] == IGNORE
            estimator.column_kinds = {**(estimator.column_kinds or {}), **({column: IGNORE} if is_left_out else {})}
        fitted, held_out_results, volatile = self._fit_pair(estimator, module, rows, split, limits)
        self._remember_columns(rows.layout)
        self.estimator_, self.module_ = fitted, module
        self.fingerprint_ = Fingerprint.of(unwrapped(fitted), volatile)
        return held_out_results

    @property
    def _is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator)

    def _parts(self) -> tuple[Any, ConfidenceModule]:
        """Unfitted copies of the predictor and the module, after checking the parameters."""
        check_confidence_level(self.confidence_level)
        if self.holdout != "auto":
            check_fraction("holdout", self.holdout, 'To certify on a quarter of the rows, pass 0.25; or "auto".')
        if not is_count(self.cv, 2):
            raise ValueError(
                f"cv={self.cv!r} is not a number of folds, 2 or more. "
                "For groups or time, use group_column or time_column."
            )
        if self.max_bytes is not None and not is_count(self.max_bytes):
            raise ValueError(f"max_bytes={self.max_bytes!r} is neither None nor a whole number of bytes.")
        if self.estimator is not None and not hasattr(self.estimator, "predict"):
            raise TypeError(f"estimator={self.estimator!r} has no predict method.")
        estimator = self._default_estimator() if self.estimator is None else clone(self.estimator)
        module = self.new_module()
        if self.max_error is not None:
            self._check_promise(module, self.max_error)

        ignored = {column: IGNORE for column in (self.group_column, self.time_column) if column is not None}
        if isinstance(estimator, NetworkEstimator) and module.column_kinds is None:
            module.column_kinds = estimator.column_kinds
        rng = self._generator()
        for part in (estimator, module):
            if isinstance(part, NetworkEstimator | ConfidenceModule):
                part.column_kinds = {**ignored, **(part.column_kinds or {})} or None
                part.random_state = int(rng.integers(1 << 31)) if part.random_state is None else part.random_state
                part.n_jobs, part.verbose = part.n_jobs or self.n_jobs, part.verbose or self.verbose
        return estimator, module

    def new_module(self) -> ConfidenceModule:
        return self._adapted(ConfidenceModule() if self.module is None else clone(self.module))

    def _check_promise(self, module: ConfidenceModule, max_error: float) -> None:
        if module.per_output:
            raise ValueError("A promise covers whole rows. Use a module with per_output=False.")
        if self.bound is not None:
            check_bound(max_error, self.bound)
            return
        if not callable(module.error) and module.error != "failure":
            raise ValueError(
                f"The mean {module.error} error has no upper bound, so it cannot be promised. Give a tolerance: "
                "max_error is then the share of accepted predictions that may miss by more. "
                "Or give a bound, the most that one error can count."
            )
        check_max_error(max_error)

    def _gather(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, module: ConfidenceModule
    ) -> tuple[Labelled, int]:
        table = Table(X)
        layout = getattr(module, "layout_", None)
        rows = gather_rows(table, self._checked_target(y), sample_weight, groups, self.group_column, module, layout)
        return rows, table.n_rows

    def _fit_pair(
        self, estimator: Any, module: ConfidenceModule, rows: Labelled, split: Split, limits: Limits
    ) -> tuple[Any, HeldOutResults, list[str]]:
        """Fit `module` in place. Return the fitted predictor, the rows that judged it, and its volatile attributes."""
        n_fitting = len(split.fitting)
        is_large = n_fitting >= _ROWS_FOR_ONE_FOLD
        left_out = split.places >= np.quantile(split.places, 1 - _ROWS_LEFT_OUT / n_fitting) if is_large else None
        if self._is_frozen:
            fitted, asked = estimator, np.ones(n_fitting, bool)
        elif split.train:
            fitted, asked = split.train(clone(estimator)), np.ones(n_fitting, bool)
        elif left_out is not None and not left_out.all():
            fitted, asked = _fit_on(clone(estimator), split.part(rows, ~left_out)), left_out
        else:
            fitted, asked = _fit_on(clone(estimator), split.part(rows, np.ones(n_fitting, bool))), None

        classes = self._classes_of(fitted)
        before = snapshot(unwrapped(fitted))
        predictions = self._ask(fitted, rows.table.take(split.fitting[slice(10) if asked is None else asked]), classes)
        volatile = changed_attributes(before, snapshot(unwrapped(fitted)))
        if asked is None:
            asked, predictions = self._cross_fit(estimator, fitted, rows, split)
        shared = fitted.encoder_ if isinstance(fitted, NetworkEstimator) else None
        source = self._frozen_source if self._is_frozen else Source.UNSEEN
        judging, predictions, errors, held_out = module.fit_rows(
            split.part(rows, asked).unweighted(),
            predictions,
            classes,
            shared,
            limits.evidence_bytes,
            limits.is_lean,
            source,
            is_in_stretches=split.is_ordered and rows.groups is None,
        )
        module.note_seen(rows.keys[np.setdiff1d(split.fitting, split.certifying)])
        if not asked.all():
            module.sketch_rows(rows.take(split.fitting), limits.is_lean)
        expected = None if held_out is None else held_out.mean(axis=1)
        return fitted, HeldOutResults(judging, predictions, expected, errors.mean(axis=1)), volatile

    def _classes_of(self, fitted: Any) -> np.ndarray | None:
        return None

    def _cross_fit(self, estimator: Any, fitted: Any, rows: Labelled, split: Split) -> tuple[np.ndarray, Predictions]:
        """Which fitting rows got an answer from a predictor that did not see them, and those answers."""
        classes, fold_of_row = self._classes_of(fitted), split.folds(self.cv)

        def can_train(fold: int) -> bool:
            others = split.fitting[fold_of_row != fold]
            if rows.strata is None or not self._has_classes:
                return len(others) > 0
            return len(np.unique(rows.strata[others])) > 1

        folds = list(filter(can_train, range(fold_of_row.max() + 1)))
        if not folds:
            raise ValueError(
                f"{len(split.fitting)} sample(s) are too few to cross-fit: no row or group can be left out "
                "with enough to train on remaining. Give more labelled rows, or more groups."
            )
        with progress_bar("Testing it on rows left out", len(folds), self.verbose) as advance:

            def answer(fold: int) -> Predictions:
                others = split.part(rows, fold_of_row != fold)
                model = _fit_on(self._for_fold(estimator, fitted, others), others)
                predictions = self._ask(model, rows.table.take(split.fitting[fold_of_row == fold]), classes)
                advance()
                return predictions

            answers = map_threads(answer, folds, self.n_jobs)
        positions = np.concatenate([np.flatnonzero(fold_of_row == fold) for fold in folds])
        return np.isin(fold_of_row, folds), Predictions.join(answers).take(np.argsort(positions))

    def _for_fold(self, estimator: Any, fitted: Any, rows: Labelled) -> Any:
        """An unfitted copy."""
        return fitted.replaying_copy() if isinstance(fitted, NetworkEstimator) else clone(estimator)

    def _facts_of(self, rows: Labelled, n_given: int, split: Split) -> dict[str, Any]:
        return {
            "n_rows": n_given,
            "n_unlabelled": n_given - rows.n_rows,
            "n_fitting": len(split.fitting),
            "n_copies": 0 if rows.exact_copies is None else rows.n_rows - int(rows.exact_copies.max()) - 1,
            "ordered": split.is_ordered,
            "identifiers": [rows.table.name(column) for column in rows.layout.of_kind(IDENTIFIER)],
            "leaks": leaking_columns(rows) if rows.table.names else [],
        }

    def _assess(self, held_out_results: HeldOutResults) -> None:
        found = assess(held_out_results, self.module_.is_probability_, self._has_classes)
        self.assessment_ = {**getattr(self, "assessment_", {}), **found}

    def _predictions_for(self, table: Table) -> Predictions:
        return self._ask(self.estimator_, table, self._classes_of(self.estimator_))

    def predict(self, X: Any) -> np.ndarray:
        """The predictor's answer for every row, accepted or not."""
        self._check_fitted()
        return np.asarray(self.estimator_.predict(X))

    def predict_error(self, X: Any) -> np.ndarray:
        """The expected error of each answer."""
        return self.predict_with_error(X)[1]

    def predict_with_error(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """`predict` and `predict_error`, asking the predictor once."""
        self._check_fitted()
        table = Table.of(X)
        predictions = self._predictions_for(table)
        assert predictions.prediction is not None
        return predictions.prediction, self.module_.predict_rows(table, predictions)

    def measure_errors(self, X: Any, y: Any) -> np.ndarray:
        """The real error of each answer, in the terms of `predict_error`."""
        prediction = self.predict(X)
        return self.module_.measure_errors(y, prediction)

    def certify(
        self,
        X: Any,
        y: Any,
        max_error: float | None = None,
        confidence_level: float | None = None,
        groups: Any = None,
        by: str | int | None = None,
    ) -> Certificate:
        """Certify on a random sample of rows that had no part in fitting. Returns and sets `certificate_`.

        Arguments left at None are the constructor's. All calls on one model share the confidence level,
        so it may be certified again as labels arrive. Each later call needs more rows for the same result.
        """
        self._check_fitted()
        max_error = self.max_error if max_error is None else max_error
        if max_error is None:
            raise ValueError("certify needs max_error, here or in the constructor: 0.02 allows 2% errors.")
        self._check_promise(self.module_, max_error)
        rows = self._fresh_sample(X, y, groups)
        level = self.confidence_level if confidence_level is None else confidence_level
        return self._certify_rows(rows, max_error, level, self.by if by is None else by, None)

    def _fresh_sample(self, X: Any, y: Any, groups: Any) -> Labelled:
        rows = self.module_.fresh_sample(self._gather(X, y, None, groups, self.module_)[0])
        return rows if self.time_column is None else rows.take(time_order(rows.table, self.time_column))

    def rows_needed(
        self, max_error: float | None = None, confidence_level: float | None = None, coverage: float | None = None
    ) -> int:
        """About how many fresh labelled rows `certify` needs; see `ConfidenceModule.rows_needed`."""
        self._check_fitted()
        wanted: Any = self.max_error if max_error is None else max_error
        return self.module_.rows_needed(wanted, confidence_level or self.confidence_level, coverage)

    def _certify_rows(
        self,
        rows: Labelled,
        max_error: float,
        confidence_level: float,
        by: str | int | None,
        also_in_train: np.ndarray | None,
    ) -> Certificate:
        """`also_in_train` is None for rows that come after `fit`."""
        module, predictions = self.module_, self._predictions_for(rows.table)
        sample = module.judge_rows(rows, predictions)
        if also_in_train is not None:
            sample.losses[also_in_train] = (
                self.bound or 1
            )  # had these rows been kept from fitting, their class would be unknown
        elif not self.fingerprint_.matches(unwrapped(self.estimator_)):
            module.looks_ = Looks()  # it is another model now
        elif self._is_frozen:
            module.check_not_too_good(sample)
        certificate = module.certify_rows(rows, predictions, sample, max_error, confidence_level, self.bound, by)
        self.fingerprint_ = Fingerprint.of(unwrapped(self.estimator_), self.fingerprint_.volatile)
        accepted = module.accepted(rows.table, sample.scores, predictions.prediction)
        self._assess(HeldOutResults(rows, predictions, sample.scores, sample.losses, accepted))
        return certificate

    @property
    def certificate_(self) -> Certificate | None:
        """None before certifying, and after any change to the predictor."""
        if self.module_.certificate_ is None or not self.fingerprint_.matches(unwrapped(self.estimator_)):
            return None
        return self.module_.certificate_

    def accept(self, X: Any) -> np.ndarray:
        """True where the promise covers the answer."""
        self._check_fitted()
        self.module_.require_certificate()
        accepted = self.decide(X).accept
        assert accepted is not None
        return accepted

    def decide(self, X: Any) -> Decisions:
        """`predict`, `predict_error` and `accept`, asking the predictor once."""
        self._check_fitted()
        is_certified = self.module_.certificate_ is not None
        if is_certified and self.certificate_ is None:
            raise ValueError(
                "The estimator has changed since it was certified, which voids the certificate. "
                "Fit again, or certify it anew on fresh rows."
            )
        if not is_certified:
            return Decisions(*self.predict_with_error(X), None)
        table = Table.of(X)
        prediction, expected, causes = self.predict_with_causes(table)
        return Decisions(prediction, expected, self.module_.accepted(table, expected, prediction, causes))

    def predict_with_causes(self, table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`predict_with_error`, and why each row is unfamiliar; see `ConfidenceModule.causes`."""
        predictions = self._predictions_for(table)
        assert predictions.prediction is not None
        return predictions.prediction, *self.module_.predict_with_causes(table, predictions)


def gather_rows(
    table: Table,
    y: Any,
    sample_weight: Any,
    groups: Any,
    group_column: str | int | None,
    module: ConfidenceModule,
    layout: Layout | None,
) -> Labelled:
    if table.is_sparse and module.column_kinds:
        raise ValueError(
            "X is a sparse matrix, so group_column, time_column and column_kinds cannot be used. "
            "Pass groups= to fit, put the rows in time order, or use a data frame."
        )
    if group_column is not None:
        if groups is not None:
            raise ValueError("Both groups= and group_column are given. Use one.")
        groups = table.values(table.position(group_column))
    rows = Labelled.gather(table, y, None, groups, module.column_kinds, layout)
    rows.weights = row_weights(sample_weight, table.n_rows)[rows.positions]  # a row with none can still certify
    return rows


def unwrapped(estimator: Any) -> Any:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


def input_for(estimator: Any, table: Table) -> Any:
    """Our own estimators read the table that is already open; any other gets X as the user passed it."""
    return table if type(unwrapped(estimator)) in (DifferentialClassifier, NetRegressor) else table.as_given()


def _fit_on(estimator: Any, rows: Labelled) -> Any:
    groups = join_units(rows.groups, rows.near_copies)
    return fit_weighted(estimator, input_for(estimator, rows.table), rows.y, rows.weights, groups)

"""What the wrappers share: fitting a predictor and a module side by side, and certifying the pair."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if

from diffident.confidence.auditing import estimate, observed
from diffident.confidence.certifying import PREDICTION, check_parts, parts_by
from diffident.confidence.error_model import SCORE_ALONE
from diffident.confidence.html_repr import with_summary
from diffident.confidence.in_sample import Source
from diffident.confidence.intervals import LATEST_SHARE
from diffident.confidence.labelling import Chooser
from diffident.confidence.measures import differ
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import HeldOutResults, Predictions
from diffident.confidence.request import PROMISE_PARAMETERS, PromiseRequest
from diffident.confidence.verdicts import are_verdicts
from diffident.core.arguments import Seed, is_count
from diffident.differential.fitting import NetworkEstimator
from diffident.guarantee.bounds import check_confidence_level, check_fraction
from diffident.guarantee.certificate import Certificate
from diffident.guarantee.looks import Looks
from diffident.guarantee.promises.base import ClassLimits
from diffident.models.assessment import Assessment, assess, facts_of
from diffident.models.budget import Limits, Sizes, certificate_bytes, fit_within
from diffident.models.deployment import Deployment, deployment_of
from diffident.models.fitting import Training, cross_fit, fit_module, fit_predictor
from diffident.models.holdout import (
    Split,
    Splitter,
    gather_rows,
    holdout_share,
    in_time_order,
    split_and_fit,
    time_order,
)
from diffident.models.identity import Identity
from diffident.models.predictors import Predictor, as_predictor, unwrapped
from diffident.models.wrapping import as_estimator, needs_wrapping
from diffident.monitor.estimate import Estimate
from diffident.table.estimator import TableEstimator
from diffident.table.kinds import CATEGORY, IGNORE, ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.metadata import FitParams, is_routing
from diffident.table.related import find_related, without_named_groups
from diffident.table.sentence_encoder import EncoderName
from diffident.table.source import Table, quoted

_PLAINLY = Training()


class Decisions(NamedTuple):
    prediction: np.ndarray
    expected_error: np.ndarray
    accept: np.ndarray | None  # None without a certificate


class ConfidentModel(TableEstimator):
    """Subclasses say what the default predictor and module are, and what `y` may be."""

    has_classes = False
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": True, "groups": True}
    _frozen_source = Source.FROZEN
    _promise_parameters = *PROMISE_PARAMETERS, "confidence_level", "by", "bound", "tolerance"

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        module: ConfidenceModule | None = None,
        max_error: float | None = None,
        min_precision: ClassLimits = None,
        max_missed: ClassLimits = None,
        max_handoff: float | None = None,
        confidence_level: float = 0.95,
        cv: int = 5,
        holdout: float | str = "auto",
        by: str | int | None = None,
        bound: float | None = None,
        group_column: str | int | None = None,
        time_column: str | int | None = None,
        max_bytes: int | None = None,
        text_encoder: EncoderName = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.module = module
        self.max_error = max_error
        self.min_precision = min_precision
        self.max_missed = max_missed
        self.max_handoff = max_handoff
        self.confidence_level = confidence_level
        self.cv = cv
        self.holdout = holdout
        self.by = by
        self.bound = bound
        self.group_column = group_column
        self.time_column = time_column
        self.max_bytes = max_bytes
        self.text_encoder = text_encoder
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _default_estimator(self) -> NetworkEstimator:
        raise NotImplementedError

    def _adapted(self, module: ConfidenceModule) -> ConfidenceModule:
        return module

    def _checked_target(self, y: Any) -> Any:
        return y

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(unwrapped(self.estimator), "__sklearn_tags__"):
            given = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = given.allow_nan, given.sparse
            tags.input_tags.string = given.string
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        router = MetadataRouter(owner=self).add_self_request(self)
        if self.estimator is not None and not self.is_frozen:
            router.add(estimator=self.estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        return router

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def _void_certificate(self) -> None:
        if self.__sklearn_is_fitted__():
            self.module_.certificate_ = None

    @property
    def is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator) or needs_wrapping(self.estimator)

    @property
    def saved(self) -> BaseEstimator:
        """What a file of this model holds."""
        return self

    @property
    def _predictor(self) -> Predictor:
        return as_predictor(self.estimator_, self.has_classes)

    def deployment(self) -> Deployment:
        self._check_fitted()
        predictor = self._predictor
        outside = [] if predictor.network else [predictor.estimator, unwrapped(self.estimator)]
        settings = self.confidence_level, self.group_column, getattr(self, "assessment_", Assessment())
        return Deployment(predictor, self.module_, self.identity_, outside, *settings)

    # Fitting

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any) -> Self:
        """Fit the predictor and its module; with a promise, hold rows out and certify on them.

        `params` go to the predictor's `fit`, as they are or, with metadata routing, as it requests them.
        """
        module, table, declared = self.unfitted_parts()[1], Table.of(X), self.declared_kinds()
        rows = gather_rows(table, self._checked_target(y), sample_weight, groups, self.group_column, module)
        if self.by is not None and self.by != PREDICTION:  # a wrong column is refused before any time is spent
            check_parts(self.by, parts_by(self.by, rows.table, None))
        if not are_verdicts(rows.y):
            self.request.check_classes(rows.y)
        seed, order = int(self._generator().integers(1 << 62)), time_order(rows.table, self.time_column)
        rows = without_named_groups(find_related(rows, self.has_classes, declared))

        if params and self.is_frozen:
            raise TypeError(f"fit got {quoted(list(params))}, but a frozen estimator is not fitted.")
        params = process_routing(self, "fit", **params).estimator.fit if params and is_routing() else params
        how = Training(FitParams(params, table.n_rows))
        shares_rows = self.is_frozen and module.learner == SCORE_ALONE
        splitter = Splitter(0.0, self.has_classes and not self.is_frozen, seed, order, shares_rows)
        if self.has_promise:
            splitter = replace(splitter, holdout=holdout_share(self.holdout, self.request, rows))
        rows, splitter, split, held_out = split_and_fit(rows, splitter, partial(self.fit_split, how=how), declared)
        if split.is_ordered and not self.has_promise and self.module_.interval_model_:
            self._conformalize_on_latest(rows, replace(splitter, holdout=LATEST_SHARE).split(rows), how)
        return self.conclude(rows, table.n_rows, split, held_out)

    def fit_split(self, rows: Labelled, split: Split, how: Training = _PLAINLY) -> HeldOutResults:
        """Fit the pair to the split's fitting rows. Return those of them that judged the predictor."""
        if not len(split.fitting):
            raise ValueError("Every row with a sample_weight above zero was held out. Give more rows a weight.")
        if self.max_bytes is None:
            return self._fit_pair(rows, split, how, Limits())
        parts = rows.y if self.by == PREDICTION else None if self.by is None else parts_by(self.by, rows.table, None)

        reserve = certificate_bytes(parts) + sum(200 + len(each.name.encode()) for each in self.request.further)

        def attempt(limits: Limits) -> tuple[HeldOutResults, Sizes]:
            held_out = self._fit_pair(rows, split, how, limits)
            return held_out, Sizes.of(self.saved, self.deployment(), self.is_frozen, reserve)

        return fit_within(self.max_bytes, attempt)

    def _fit_pair(self, rows: Labelled, split: Split, how: Training, limits: Limits) -> HeldOutResults:
        estimator, module = self.unfitted_parts()
        predictor = as_predictor(estimator, self.has_classes)
        is_unseen, source = np.ones(len(split.fitting), bool), self._frozen_source
        if not self.is_frozen:
            is_unseen, source = fit_predictor(predictor, rows, split, limits, how), Source.UNSEEN

        def ask() -> Predictions | None:
            return predictor.predict(rows.table.take(split.fitting[is_unseen])) if is_unseen.any() else None

        identity, predictions = Identity.of(predictor, rows.take(split.fitting), ask)
        if predictions is None:
            running = self.has_classes, self.n_jobs, self.verbose
            is_unseen, predictions = cross_fit(predictor, rows, split, how.params, self.cv, *running)
        held_out = fit_module(module, predictor, rows, split, is_unseen, predictions, source, limits)

        if self.request.on_classes:
            module.plan_for_classes(held_out, predictor.classes)
        self._remember_columns(rows.layout)
        self.estimator_, self.module_, self.identity_ = estimator, module, identity
        return held_out

    def conclude(self, rows: Labelled, n_given: int, split: Split, held_out: HeldOutResults) -> Self:
        """After `fit_split`: certify on the split's other rows, and take stock."""
        self.assessment_ = facts_of(rows, n_given, len(split.fitting), split.is_ordered)
        if self.has_promise:
            self._certify_rows(rows.take(split.certifying), self.request, split.also_in_train)
        else:
            self._assess(held_out)
        if leaks := self.assessment_["leaks"]:
            warnings.warn(
                f"{quoted(leaks)} alone gives the target away. Will it be known at prediction time?", stacklevel=3
            )
        self.module_.warn_of_second_opinion(stacklevel=4)
        return self

    def _conformalize_on_latest(self, rows: Labelled, split: Split, how: Training) -> None:
        pilot, latest = clone(self), rows.take(split.certifying)
        pilot.fit_split(rows, split, how)
        self.module_.take_widths(pilot.module_, latest, pilot.deployment().predictions(latest.table))

    def _assess(self, held_out: HeldOutResults) -> None:
        found = assess(held_out, self.module_.is_probability_, self.has_classes)
        self.assessment_ = getattr(self, "assessment_", Assessment()) | found

    # Parameters

    def unfitted_parts(self) -> tuple[BaseEstimator, ConfidenceModule]:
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
        given = as_estimator(self.estimator)
        if given is not None and not hasattr(given, "predict"):
            raise TypeError(f"estimator={self.estimator!r} has no predict method.")
        estimator = self._default_estimator() if given is None else clone(given)
        module = self.new_module()
        if self.has_promise:
            self.request.check(module.measure)

        network = None if self.is_frozen else as_predictor(estimator, self.has_classes).network
        if (reader := network or module).text_encoder is None:
            reader.text_encoder = self.text_encoder
        if network and module.column_kinds is None:
            module.column_kinds = network.column_kinds
        ignored = {column: IGNORE for column in (self.group_column, self.time_column) if column is not None}
        rng = self._generator()
        for part in (network, module) if network else (module,):
            part.column_kinds = {**ignored, **(part.column_kinds or {})} or None
            part.random_state = int(rng.integers(1 << 31)) if part.random_state is None else part.random_state
            part.n_jobs, part.verbose = part.n_jobs or self.n_jobs, part.verbose or self.verbose
        return estimator, module

    def declared_kinds(self) -> ColumnKinds:
        """A column with a promise for each of its values is a category, whatever it is called."""
        promised = {} if self.by in (None, PREDICTION) else {self.by: CATEGORY}
        return promised | dict(self.unfitted_parts()[1].column_kinds or {})

    def new_module(self) -> ConfidenceModule:
        return self._adapted(ConfidenceModule() if self.module is None else clone(self.module))

    @property
    def request(self) -> PromiseRequest:
        """The promises among the parameters."""
        return PromiseRequest.of(self)

    @property
    def has_promise(self) -> bool:
        return self.max_error is not None or bool(self.request.further)

    # Predicting

    def predict(self, X: Any) -> np.ndarray:
        """The answer for every row, accepted or not: the predictor's, unless a promise accepts it as another class."""
        return self.deployment().answers(Table.of(X))

    def _call_estimator(self, method: str, X: Any) -> Any:
        pair = self.deployment()
        return getattr(self.estimator_, method)(self._predictor.input_for(pair.in_training_order(Table.of(X))))

    def predict_error(self, X: Any) -> np.ndarray:
        """The expected error of each answer."""
        return self.predict_with_error(X)[1]

    def predict_with_error(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """`predict` and `predict_error`, asking the predictor once."""
        return self.deployment().predict_with_error(Table.of(X))

    def accept(self, X: Any) -> np.ndarray:
        """True where the promise covers the answer."""
        self._check_fitted()
        self.module_.require_certificate()
        accepted = self.decide(X).accept
        assert accepted is not None
        return accepted

    def decide(self, X: Any) -> Decisions:
        """`predict`, `predict_error` and `accept`, asking the predictor once."""
        deployment = self.deployment()
        table = Table.of(X)
        decided = deployment.decide(table, deployment.certified_predictions(table))
        return Decisions(decided.predictions.answers, decided.expected_error, decided.accept)

    def reasons(self, X: Any) -> np.ndarray:
        """For each row that is handed off, one phrase that says why; "" for those accepted."""
        pair, table = self.deployment(), Table.of(X)
        self.module_.require_certificate()
        return pair.reasons(table, pair.decide(table, pair.certified_predictions(table)))

    @available_if(lambda self: self.has_classes)
    def predict_set(self, X: Any, coverage: float = 0.95, *, by: str | None = None) -> np.ndarray:
        """Rows by `classes_`: a short list that has the answer, and the truth with probability `coverage`.

        That is an average over all rows. With by="class" it holds for the rows of each true class, and with
        by="accept" both for the rows that are accepted and for those handed off.
        """
        pair, table = self.deployment(), Table.of(X)
        return pair.sets(pair.decide(table, pair.checked_predictions(table)), coverage, by)

    def conformalize(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Calibrate intervals or sets on a random sample that had no part in fitting, for exact coverage."""
        pair = self.deployment()
        self.module_.check_can_conformalize()
        pair.check_intervals()
        rows = self._fresh_sample(X, y, groups)
        self.module_.conformalize_rows(rows, pair.predictions(rows.table))
        return self

    def measure_errors(self, X: Any, y: Any) -> np.ndarray:
        """The real error of each answer, in the terms of `predict_error`."""
        prediction = self.predict(X)
        return self.module_.measure_errors(y, prediction)

    # Certifying

    def certify(
        self,
        X: Any,
        y: Any,
        max_error: float | None = None,
        confidence_level: float | None = None,
        groups: Any = None,
        by: str | int | None = None,
        *,
        min_precision: ClassLimits = None,
        max_missed: ClassLimits = None,
        max_handoff: float | None = None,
    ) -> Certificate:
        """Certify on a random sample of rows that had no part in fitting. Returns and sets `certificate_`.

        Arguments left at None are the constructor's. All calls on one model share the confidence level,
        so it may be certified again as labels arrive. Each later call needs more rows for the same result.
        """
        self._check_fitted()
        further = {"min_precision": min_precision, "max_missed": max_missed, "max_handoff": max_handoff}
        request = PromiseRequest.of(self, max_error=max_error, confidence_level=confidence_level, by=by, **further)
        request.check(self.module_.measure)
        return self._certify_rows(self._fresh_sample(X, y, groups), request, None)

    def _fresh_sample(self, X: Any, y: Any, groups: Any) -> Labelled:
        module = self.module_
        rows = gather_rows(Table(X), self._checked_target(y), None, groups, self.group_column, module, module.layout_)
        return in_time_order(module.fresh_sample(rows), self.time_column)

    def _certify_rows(self, rows: Labelled, request: PromiseRequest, also_in_train: np.ndarray | None) -> Certificate:
        """`also_in_train` is None for rows that come after `fit`."""
        module, pair = self.module_, self.deployment()
        has_changed = also_in_train is None and self.adopt_any_change(rows)
        predictions = pair.predictions(rows.table)
        judged = module.judge(rows.table, predictions, request)
        sample = module.sample_of(rows, judged)
        if also_in_train is not None:  # had these rows been kept from fitting, their class would be unknown
            sample.losses[also_in_train] = self.bound or 1
            if module.interval_model_:
                module.conformalize_rows(rows, predictions)
        elif self.is_frozen and not has_changed:
            module.check_not_too_good(sample)
        certificate = module.certify_rows(rows, judged, sample, request._replace(classes=pair.classes))
        decided = module.with_acceptance(rows.table, judged)
        module.conformalize_sets(rows, decided, also_in_train)
        if decided.own_prediction is not None:
            is_changed = differ(decided.own_prediction, decided.predictions.answers).ravel()
            changed = module.sample_of(rows, decided)
            sample = changed._replace(losses=np.where(is_changed, changed.losses, sample.losses))
        expected, errors = (values.reshape(rows.n_rows, -1).mean(axis=1) for values in sample[:2])
        self._assess(HeldOutResults(rows, decided.predictions, expected, errors, decided.by_row().accept))
        return certificate

    def adopt_any_change(self, rows: Labelled) -> bool:
        """If the predictor has changed, take it for another model, with no certificate yet. `rows` are new to it."""
        pair, module = self.deployment(), self.module_
        if pair.is_unchanged:
            return False
        self.identity_, module.certificate_, module.looks_ = Identity.of(self._predictor, rows)[0], None, Looks()
        if module.interval_model_ or module.set_model_:
            module.conformalize_rows(rows, pair.predictions(rows.table))
        return True

    def after_loading(self) -> None:
        """A model that was wrapped may come back bare. One of our own is vouched for by the file's checksum."""
        self.estimator_ = as_estimator(self.estimator_, self.identity_.classes)
        if needs_wrapping(unwrapped(self.estimator)):
            self.estimator = self.estimator_
        if network := self._predictor.network:
            self.identity_ = Identity.of_network(network)

    @property
    def certificate_(self) -> Certificate | None:
        """None before certifying, and after any change to the predictor."""
        return self.deployment().certificate

    def rows_needed(
        self, max_error: float | None = None, confidence_level: float | None = None, coverage: float | None = None
    ) -> int:
        """About how many fresh labelled rows `certify` needs; see `ConfidenceModule.rows_needed`."""
        self._check_fitted()
        if (wanted := self.max_error if max_error is None else max_error) is None:
            raise ValueError("rows_needed needs max_error, here or in the constructor: 0.02 allows 2% errors.")
        return self.module_.rows_needed(wanted, confidence_level or self.confidence_level, coverage)

    # In use

    def estimate_mean_error(self, X: Any, y: Any = None, *, time: Any = None) -> Estimate:
        """The mean error of these rows, with a band, and whether they differ from the training rows.

        `y` may hold labels for a random few, and None or NaN for the rest. `time` is a column of X,
        or a value per row, for an estimate per period.
        """
        pair, table = self.deployment(), Table.of(X)
        return estimate(
            self.module_, observed(self.module_, table, pair.decide(table), y), time, pair.predict_with_error
        )

    def choose_to_label(
        self,
        X: Any,
        n: int | None = None,
        purpose: str = "improve",
        *,
        max_error: float | None = None,
        random_state: Seed = 0,
    ) -> np.ndarray:
        """Positions of the rows of X that are most worth labelling, the best first.

        "improve" takes 100 by default: close calls that differ from each other, away from regions
        where labels have looked random. "certify" draws at random, by default as many as a promise of
        `max_error` needs.
        """
        self._check_fitted()
        max_error = self.max_error if max_error is None else max_error
        chooser, table = Chooser(self.module_, n, purpose, max_error, self.confidence_level, random_state), Table.of(X)
        return chooser.choose(table, self.deployment().predictions(table))

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        if not self.__sklearn_is_fitted__():
            return bundle
        error = getattr(self, "assessment_", {}).get("error", self.module_.usual_error)
        return with_summary(bundle, self.module_, self.certificate_, error)


deployment_of.register(ConfidentModel, ConfidentModel.deployment)

"""Cheap stages answer what they can and hand on the rest, with one promise for the whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from diffident.confidence.dependence import check_unseen
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import DetailedDecisions, HeldOutResults, Predictions
from diffident.confidence.request import PROMISE_PARAMETERS, PromiseRequest
from diffident.core.arguments import Seed
from diffident.core.stored_types import stored
from diffident.guarantee.bounds import check_fraction
from diffident.guarantee.certificate import Certificate
from diffident.guarantee.looks import Looks
from diffident.guarantee.promises.base import ClassLimits
from diffident.guarantee.routing import Forecast
from diffident.models.base import ConfidentModel
from diffident.models.cascade.certifying import certify_stages
from diffident.models.cascade.stages import Relay, Stage, modules_of
from diffident.models.cascade.teaching import Teacher
from diffident.models.cascade.training import StageTrainer, check_stage, is_trained
from diffident.models.deployment import Deployment, deployment_of, has_changed
from diffident.models.holdout import Split, Splitter, gather_rows, in_time_order, split_and_fit, time_order
from diffident.models.predictors import unwrapped
from diffident.models.wrapping import as_estimator
from diffident.table.digest import exact_digest
from diffident.table.encoder import Encoder, Layout
from diffident.table.estimator import TableEstimator
from diffident.table.kinds import IGNORE
from diffident.table.labelled import Labelled
from diffident.table.labels import as_values
from diffident.table.related import without_named_groups
from diffident.table.row_order import is_trajectory
from diffident.table.sentence_encoder import SentenceEncoder
from diffident.table.source import Table

_MOST_ERRORS_TO_CERTIFY = 100  # where each certifying row costs a call; more would barely move the thresholds


class Routed(NamedTuple):
    prediction: np.ndarray
    expected_error: np.ndarray
    accept: np.ndarray
    stage: np.ndarray  # the name of the stage whose answer it is


@stored(
    "Cascade",
    "stages max_error min_precision max_missed max_handoff confidence_level costs module holdout group_column "
    "time_column random_state n_jobs verbose",
    state="n_features_in_ feature_names_in_ stages_ is_unlabelled_ looks_ thresholds_ certificate_=issued_ cost_",
)
class Cascade(TableEstimator):
    """A chain of predictors. Each sees only the rows that those before it did not accept.

    Parameters
    ----------
    stages : list of (name, stage), cheapest first
        A stage is an estimator or a wrapper, which is cloned and cross-fitted; a `FrozenEstimator`; or a
        function that takes rows of X and returns their answers, or a tuple of answers and scores.
    max_error : the error to promise among all accepted rows, whichever stage answers them
        It may be None beside `min_precision` or `max_missed`.
    min_precision, max_missed, max_handoff : as in `ConfidentClassifier`, on all stages together; no answer is changed
    costs : the cost of asking each stage about a row, and optionally of a row that all refuse
        By default each is ten times the one before.
    module : a `ConfidenceModule` that says what an error is, for instance with a tolerance
    holdout : the share of rows held out to certify on
    confidence_level, group_column, time_column, random_state, n_jobs, verbose : as in `ConfidentClassifier`

    Attributes
    ----------
    certificate_ : its `thresholds` and `counts` have an entry per stage; None after any change to a stage
    stages_ : the fitted stages, each with a `name` and a `predictor`
    cost_ : the mean cost of a certifying row
    """

    _promise_parameters = *PROMISE_PARAMETERS, "confidence_level"
    stages_: list[Stage]
    _forecast: Forecast

    def __init__(
        self,
        stages: list[tuple[str, object]],
        *,
        max_error: float | None = 0.05,
        min_precision: ClassLimits = None,
        max_missed: ClassLimits = None,
        max_handoff: float | None = None,
        confidence_level: float = 0.95,
        costs: ArrayLike | None = None,
        module: ConfidenceModule | None = None,
        holdout: float = 0.25,
        group_column: str | int | None = None,
        time_column: str | int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.stages = stages
        self.max_error = max_error
        self.min_precision = min_precision
        self.max_missed = max_missed
        self.max_handoff = max_handoff
        self.confidence_level = confidence_level
        self.costs = costs
        self.module = module
        self.holdout = holdout
        self.group_column = group_column
        self.time_column = time_column
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "thresholds_")

    def _void_certificate(self) -> None:
        if self.__sklearn_is_fitted__():
            self.issued_: Certificate | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the stages, plan the thresholds, and certify them on rows held out.

        With no `y`, the last stage's answers are the truth, and the promise is on disagreement with it.
        If the first stage learns classes, the last is asked only about the rows that teach most and those that certify.
        """
        holdout = check_fraction("holdout", self.holdout, "To certify on a quarter of the rows, pass holdout=0.25.")
        self._fit(self._checked_stages(), X, y, sample_weight, groups, holdout, self._request(), Looks())
        return self

    def certify(
        self,
        X: Any,
        y: Any = None,
        max_error: float | None = None,
        confidence_level: float | None = None,
        groups: Any = None,
        *,
        min_precision: ClassLimits = None,
        max_missed: ClassLimits = None,
        max_handoff: float | None = None,
    ) -> Certificate:
        """Set the thresholds anew on a random sample that had no part in fitting. Returns and sets `certificate_`.

        Without `fit`, the stages are taken as fitted, and a third of these rows go to planning. All calls
        share the confidence level.
        """
        further = {"min_precision": min_precision, "max_missed": max_missed, "max_handoff": max_handoff}
        request = self._request(max_error=max_error, confidence_level=confidence_level, **further)
        if not hasattr(self, "_forecast"):  # never fitted, or loaded from a file, which keeps no planning rows
            given = [(s.name, s.predictor) for s in getattr(self, "stages_", [])] or self._checked_stages()
            frozen = [(name, FrozenEstimator(unwrapped(s)) if hasattr(s, "fit") else s) for name, s in given]
            return self._fit(frozen, X, y, None, groups, 2 / 3, request, getattr(self, "looks_", Looks()))
        if (y is None) != self.is_unlabelled_:
            raise ValueError("Give y to both fit and certify, or to neither: it decides what counts as the truth.")
        if y is None:
            self._check_rows(X, None, groups)
            y = self.stages_[-1].deployment().predictions(Table(X)).answers
        rows = self._gather(X, y, None, groups, self._layout)
        _check_unseen(rows, self.stages_, self._seen_keys)
        rows = in_time_order(self._error_module().with_related(rows), self.time_column)
        return self._certify(rows, np.zeros(rows.n_rows, bool), request)

    def _request(self, **given: object) -> PromiseRequest:
        request = PromiseRequest.of(self, **given)
        if request.further and not any(each.needs_labels for each in request.promises):
            raise ValueError("A cascade would meet max_handoff alone by accepting any answer. Give max_error too.")
        self._checked_stages()
        request.check(self._error_module().measure)
        return request

    def _checked_stages(self) -> list[tuple[str, object]]:
        stages = list(self.stages)
        if not stages or not all(isinstance(s, tuple | list) and len(s) == 2 and isinstance(s[0], str) for s in stages):
            raise ValueError('stages must be a list of (name, stage), such as [("small", a), ("large", b)].')
        if len({name for name, _ in stages}) < len(stages):
            raise ValueError("Two stages have the same name. Give each its own.")
        for name, stage in stages:
            if not callable(stage) and not hasattr(stage, "predict"):
                raise ValueError(f"The stage {name!r} is neither a function nor an estimator with a predict method.")
        # A bare function is a stage of its own kind, which is asked only about the rows that it may be needed for.
        return [(name, stage if callable(stage) else as_estimator(stage)) for name, stage in stages]

    def _checked_costs(self) -> np.ndarray:
        n_stages = len(self.stages)
        costs = 10.0 ** np.arange(n_stages) if self.costs is None else np.asarray(self.costs, np.float64)
        if costs.shape not in ((n_stages,), (n_stages + 1,)) or not np.all(np.isfinite(costs) & (costs >= 0)):
            raise ValueError(
                f"costs={self.costs!r} needs a number, 0 or more, for each of the {n_stages} stages, "
                "and may have one more for a row that all refuse."
            )
        return costs if len(costs) > n_stages else np.append(costs, 10 * costs.max() or 1.0)

    def _error_module(self) -> ConfidenceModule:
        """An unfitted module with the cascade's meaning of an error: its own, or else its first wrapper's."""
        wrappers = [stage for _, given in self.stages if isinstance(stage := unwrapped(given), ConfidentModel)]
        module: ConfidenceModule = clone(self.module or (wrappers[0].new_module() if wrappers else ConfidenceModule()))
        if module.per_output or not (callable(module.error) or module.error == "failure"):
            raise ValueError("A cascade promises a share of wrong rows. For amounts, give its module a tolerance.")
        ignored = {column: IGNORE for column in (self.group_column, self.time_column) if column is not None}
        module.column_kinds = {**ignored, **(module.column_kinds or {})} or None
        return module

    def _gather(self, X: Any, y: Any, sample_weight: Any, groups: Any, layout: Layout | None = None) -> Labelled:
        return gather_rows(Table(X), y, sample_weight, groups, self.group_column, self._error_module(), layout)

    def _check_rows(self, X: Any, sample_weight: Any, groups: Any) -> Labelled:
        """Find any mistake before the last stage is paid."""
        rows = self._gather(X, np.zeros(Table(X).n_rows), sample_weight, groups)
        time_order(rows.table, self.time_column)
        return rows

    def _fit(
        self,
        given: list[tuple[str, object]],
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        holdout: float,
        request: PromiseRequest,
        looks: Looks,
    ) -> Certificate:
        costs, module, rng = self._checked_costs(), self._error_module(), self._generator()
        given, last = (given[:-1], given[-1]) if y is None else (given, None)
        if not given:
            raise ValueError("With no y, the last stage gives the truth, so a cascade needs a stage before it.")
        for _, stage in given:
            check_stage(stage, module)
        rows = self._check_rows(X, sample_weight, groups) if last else self._gather(X, y, sample_weight, groups)
        learns_classes = any(is_trained(stage) for _, stage in given) and not module.tolerance
        rate, teacher, truth = min(each.rate for each in request.promises if each.needs_labels), None, None
        if not last:
            request.check_classes(rows.y)
        # Rounds guess classes, and only a stage that learns from the rows can be expected to share their view.
        if last and is_trained(first := given[0][1]) and module.error == "failure" and not module.tolerance:
            encoder = SentenceEncoder.named(getattr(first, "text_encoder", None))
            teacher, learns_classes = Teacher(*last, rate, encoder, rng, self.n_jobs), False
            if not request.on_classes:  # which count only some of the rows
                holdout = min(holdout, _MOST_ERRORS_TO_CERTIFY / rate / rows.n_units)
        elif last:
            truth, y = Stage.as_truth(*last, rows)
            rows = self._gather(X, y, sample_weight, groups)
        fitted = [Stage(name, unwrapped(stage)) for name, stage in given if isinstance(stage, FrozenEstimator)]
        _check_unseen(rows, fitted + (self.stages_ if looks.count else []), np.empty(0, np.uint64))
        settings = {name: getattr(self, name) for name in ("group_column", "time_column", "n_jobs", "verbose")}
        trainer = StageTrainer(module, _as_share_of_all(request, rows.y, rate), settings, rng)
        splitter = Splitter(
            holdout, learns_classes, int(rng.integers(1 << 62)), time_order(rows.table, self.time_column)
        )

        def with_labels(rows: Labelled, split: Split) -> tuple[Labelled, Split]:
            return teacher.with_labels(rows, split) if teacher else (rows, split)

        def start(rows: Labelled, split: Split) -> HeldOutResults:
            return trainer.start(given[0], *with_labels(rows, split))

        if teacher:  # related rows are told by their labels. If any are found, the rounds go on for the new split.
            splitter = splitter.in_order(rows) if is_trajectory(rows) else splitter
            rows = teacher.with_labels(rows, splitter.split(rows))[0]
        rows = without_named_groups(module.with_related(rows))
        rows, _, split, _ = split_and_fit(rows, splitter, start, module.column_kinds)
        rows, split = with_labels(rows, split)
        for name_and_stage in given[1:]:
            trainer.add(name_and_stage, rows, split)
        if truth := teacher.stage if teacher else truth:
            trainer.add_truth(truth)

        for earlier in ("thresholds_", "issued_"):  # a stage may yet fail, and these are not for the new stages
            self.__dict__.pop(earlier, None)
        self._remember_columns(rows.layout)
        self.stages_, self.is_unlabelled_ = trainer.stages, last is not None
        self._forecast, self._layout, self.looks_ = trainer.forecast(costs), rows.layout, looks
        self._seen_keys = split.unshared_keys(rows)
        return self._certify(rows.take(split.certifying), split.also_in_train, request)

    def _certify(self, rows: Labelled, also_in_train: np.ndarray, request: PromiseRequest) -> Certificate:
        for stage in self.stages_:
            if not stage.is_unchanged(may_ask=True):
                self._void_certificate()
                stage.adopt_change(rows)
        relay = Relay(self.stages_, rows.table)
        if self.is_unlabelled_:
            relay.record(len(self.stages_) - 1, np.arange(rows.n_rows), rows.y, 0.0, -1)
        measure = self._error_module().measure
        issued, self.looks_, self.cost_ = certify_stages(
            relay, rows, also_in_train, measure, self._forecast, self._seen_keys, request, self.looks_
        )
        self.issued_, self.thresholds_ = issued, np.array(list((issued.thresholds or {}).values()))
        self._latest: tuple[bytes, Routed] | None = None
        return issued

    @property
    def certificate_(self) -> Certificate | None:
        return self.issued_ if all(stage.is_unchanged(may_ask=True) for stage in self.stages_) else None

    def decide(self, X: Any) -> Routed:
        """Each row's answer, its expected error, whether it is accepted, and the stage that gave it.

        The latest result is remembered, so `predict` and then `accept` on the same rows ask no stage twice.
        """
        deployment = self.deployment()
        deployment.check_certificate()
        key, latest = exact_digest(table := Table(X)), getattr(self, "_latest", None)
        if latest is None or latest[0] != key:
            found = deployment.decide(table)
            assert found.accept is not None
            assert found.stage is not None
            latest = self._latest = (
                key,
                Routed(found.predictions.answers, found.expected_error, found.accept, found.stage),
            )
        return Routed(*(values.copy() for values in latest[1]))

    def reasons(self, X: Any) -> np.ndarray:
        """For each row that is handed off, one phrase that says why; "" for those accepted."""
        pair, table = self.deployment(), Table.of(X)
        pair.check_certificate()
        return pair.reasons(table, pair.decide(table))

    def after_loading(self) -> None:
        for stage in self.stages_:
            stage.after_loading()

    def deployment(self) -> Deployment:
        self._check_fitted()
        return _CascadeDeployment(None, None, cascade=self)

    def predict(self, X: Any) -> np.ndarray:
        """An answer for every row: the last stage's where none accepts."""
        return self.decide(X).prediction

    def predict_error(self, X: Any) -> np.ndarray:
        """The chance that each answer is wrong, by the stage that gave it."""
        return self.decide(X).expected_error

    def accept(self, X: Any) -> np.ndarray:
        """True where the promise covers the answer."""
        return self.decide(X).accept

    def measure_errors(self, X: Any, y: Any) -> np.ndarray:
        """1 for each wrong answer, accepted or not, and 0 for the others."""
        return self._error_module().measure_errors(as_values(y, "y"), self.predict(X))

    def score(self, X: Any, y: Any) -> float:
        """The share of rows whose answer is right, accepted or not."""
        return float(1 - self.measure_errors(X, y).mean())


@dataclass(kw_only=True)
class _CascadeDeployment(Deployment):
    cascade: Cascade
    is_log = False

    @property
    def pairs(self) -> dict[str | None, Deployment]:
        pairs: dict[str | None, Deployment] = {stage.name: stage.deployment() for stage in self.cascade.stages_}
        for name, given in self.cascade.stages:
            if name in pairs and pairs[name].outside:
                given = unwrapped(given)
                pairs[name].outside.append(unwrapped(given.estimator) if isinstance(given, ConfidentModel) else given)
        return pairs

    @cached_property
    def certificate(self) -> Certificate | None:
        return self.cascade.certificate_

    def check_certificate(self) -> None:
        if self.cascade.issued_ is None or not all(stage.is_unchanged(may_ask=False) for stage in self.cascade.stages_):
            raise has_changed("A stage or the promise", "the cascade was certified", "certificate")

    def decide(self, table: Table, predictions: Predictions | None = None) -> DetailedDecisions:
        relay, names = Relay(self.cascade.stages_, table), np.array([stage.name for stage in self.cascade.stages_])
        answering, accepted = relay.route(self.cascade.thresholds_)
        (prediction, expected), causes = relay.answers(answering), relay.causes[answering, np.arange(table.n_rows)]
        return DetailedDecisions(Predictions(prediction, None), expected, causes, accepted, names[answering])

    @property
    def tolerance(self) -> float:
        return float(self.cascade._error_module().tolerance)

    @property
    def outputs(self) -> list[str]:
        return list(Routed._fields)

    @property
    def encoders(self) -> list[Encoder]:
        return [encoder for pair in self.pairs.values() for encoder in pair.encoders]

    @property
    def input_kinds(self) -> dict[str, str] | None:
        """None if a stage is a function, which may read any column."""
        kinds: dict[str, str] = {}
        for stage in self.cascade.stages_:
            if not isinstance(stage.predictor, ConfidentModel) or (needed := stage.deployment().input_kinds) is None:
                return None
            kinds |= needed
        return kinds


deployment_of.register(Cascade, Cascade.deployment)


def _as_share_of_all(request: PromiseRequest, y: np.ndarray, rate: float) -> float:
    """The least error that a promise allows, as a share of all rows."""
    return min([rate, *(each.rate * float(each.is_class(y).mean()) for each in request.on_classes)])


def _check_unseen(rows: Labelled, stages: list[Stage], seen_keys: np.ndarray) -> None:
    modules = modules_of(stages)
    seen_keys = np.concatenate([seen_keys, *(module.seen_keys for module in modules)])
    check_unseen(rows, seen_keys, [sketch for module in modules for sketch in module.sketches])

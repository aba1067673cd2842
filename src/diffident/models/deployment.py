"""Any fitted model as one that decides. Files, ONNX, reports and Dask see models only through this."""

from dataclasses import dataclass, field
from functools import cached_property, singledispatch

import numpy as np
from sklearn.utils.validation import check_is_fitted

from diffident.confidence.certifying import PREDICTION
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import DetailedDecisions, Predictions
from diffident.confidence.reasons import reasons_for
from diffident.differential.fitting import NetworkEstimator
from diffident.guarantee.certificate import Certificate
from diffident.models.assessment import Assessment
from diffident.models.identity import Identity
from diffident.models.log import LogReader
from diffident.models.predictors import NetworkPredictor, Predictor
from diffident.table.column_order import as_in_training
from diffident.table.encoder import Encoder, Layout
from diffident.table.kinds import CATEGORY, INPUT_KINDS, NUMBER
from diffident.table.sentence_encoder import SentenceEncoder
from diffident.table.source import Table


def has_changed(what: str, since: str, voided: str) -> ValueError:
    return ValueError(
        f"{what} has changed since {since}, which voids the {voided}. Fit again, or certify it anew on fresh rows."
    )


@dataclass
class Deployment:
    """A predictor and its module, as they are at one moment. Either may be absent."""

    predictor: Predictor | None  # None where the answers come with the rows
    module: ConfidenceModule | None
    identity: Identity | None = None  # of the predictor that the module was made for
    outside: list[object] = field(default_factory=list)  # the objects that are code, which no file can hold
    confidence_level: float | None = None
    group_column: str | int | None = None
    assessment: Assessment = field(default_factory=Assessment)  # of the latest fit or certify

    @property
    def pairs(self) -> dict[str | None, Deployment]:
        """The stages of a cascade, by name; or else itself, under None."""
        return {None: self}

    @cached_property
    def is_unchanged(self) -> bool:
        return not (self.identity and self.predictor) or self.identity.matches(self.predictor)

    @property
    def certificate(self) -> Certificate | None:
        """None before certifying, and after any change to the predictor."""
        issued = self.module.certificate_ if self.module else None
        return issued if issued and self.is_unchanged else None

    @property
    def changes_answers(self) -> bool:
        issued = self.module.certificate_ if self.module else None
        return bool(issued and issued.changes_answers and self.certificate)

    def check_certificate(self) -> None:
        """Refuse one that is void."""
        if self.module and self.module.certificate_ and not self.is_unchanged:
            raise has_changed("The estimator", "it was certified", "certificate")

    def check_intervals(self) -> None:
        """Or sets, for classes."""
        if (module := self.module) and (module.interval_model_ or module.set_model_) and not self.is_unchanged:
            raise has_changed("The estimator", "its errors were learned", "sets" if module.set_model_ else "intervals")

    def check_knows_answers(self) -> None:
        if self.is_log and self.predictor is None:
            raise ValueError("This module was fitted in Python, so it does not know which columns hold the answers.")

    def predictions(self, table: Table) -> Predictions:
        assert self.predictor
        return self.predictor.predict(self.in_training_order(table))

    def answers(self, table: Table) -> np.ndarray:
        assert self.predictor
        if self.changes_answers:
            return self.decide(table).predictions.answers
        return self.predictor.answers(self.in_training_order(table))

    def checked_predictions(self, table: Table) -> Predictions | None:
        """None if the predictor has changed. This settles `is_unchanged` in less time than that takes alone."""
        if not (self.identity and self.predictor):
            return self.predictions(table)
        predictions = self.identity.predict(self.predictor, self.in_training_order(table))
        self.is_unchanged = predictions is not None
        return predictions

    def certified_predictions(self, table: Table) -> Predictions:
        """Refuse a certificate that is void."""
        predictions = self.checked_predictions(table) if self.module and self.module.certificate_ else None
        self.check_certificate()
        return predictions or self.predictions(table)

    def in_training_order(self, table: Table) -> Table:
        """Another library's model may read columns by position. Our own encoders find them by name."""
        names = self.module.layout_.names if self.module and self.identity and self.predictor else None
        if self.network or self.is_log or not names or not table.names or table.names == names:
            return table
        self.layouts[0].locate(table)  # names a column that is absent
        return Table(as_in_training(table.as_given(), names))

    def decide(self, table: Table, predictions: Predictions | None = None) -> DetailedDecisions:
        """A void certificate accepts nothing, but errors are still estimated."""
        predictions = predictions or self.predictions(table)
        if self.module is None:
            return DetailedDecisions(predictions, np.full(table.n_rows, np.nan), np.full(table.n_rows, -1))
        judged = self.module.judge(table, predictions, self.certificate)
        return self.module.with_acceptance(table, judged) if self.certificate else judged

    def predict_with_error(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        assert self.module
        if self.changes_answers:
            decided = self.decide(table)
            return decided.predictions.answers, decided.expected_error
        predictions = self.predictions(table)
        return predictions.answers, self.module.expected_errors(table, predictions)

    def interval(self, table: Table, predictions: Predictions, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        assert self.module
        self.check_intervals()
        return self.module.predict_interval(table, coverage, prediction=predictions.answers, scores=predictions.scores)

    def sets(self, decided: DetailedDecisions, coverage: float, by: str | None) -> np.ndarray:
        assert self.module
        self.check_intervals()
        return self.module.require_sets().sets(decided, coverage, by)

    def reasons(self, table: Table, decided: DetailedDecisions) -> np.ndarray:
        """What a cascade hands off has reached its last stage, which says why."""
        assert self.certificate
        last = list(self.pairs.values())[-1]
        return reasons_for(last.module, self.certificate, table, decided.by_row(), last.classes)

    @property
    def network(self) -> NetworkEstimator | None:
        return self.predictor.network if self.predictor else None

    @property
    def classes(self) -> np.ndarray | None:
        return self.predictor.classes if self.predictor else None

    @property
    def is_log(self) -> bool:
        """Whether the answers come with the rows."""
        return self.predictor is None or isinstance(self.predictor, LogReader)

    @property
    def tolerance(self) -> float:
        return float(self.module.tolerance) if self.module else 0.0

    @property
    def outputs(self) -> list[str]:
        """The names of what it adds to a row."""
        given = {
            "prediction": not self.is_log or self.changes_answers,
            "expected_error": self.module,
            "accept": self.certificate,
        }
        return [name for name, is_given in given.items() if is_given]

    @property
    def encoders(self) -> list[Encoder]:
        network, module = self.network, self.module
        return list(
            filter(None, [network.encoder_ if network else None, module.error_model_.encoder if module else None])
        )

    @property
    def sentence_encoders(self) -> list[SentenceEncoder]:
        """Which stay outside a model file, though it names them."""
        of_networks = [each for pair in self.pairs.values() if pair.network for each in pair.network.sentence_encoders]
        return of_networks + [each for encoder in self.encoders for each in encoder.sentence_encoders]

    @property
    def layouts(self) -> list[Layout]:
        return ([self.module.layout_] if self.module else []) + [encoder.layout for encoder in self.encoders]

    @property
    def input_kinds(self) -> dict[str, str] | None:
        """The columns that it reads, with the kinds that they had in training; None if they had no names."""
        kinds = dict(self.predictor.kinds) if self.predictor else {}
        for layout in self.layouts:
            if layout.names is None or not layout.kinds:
                return None
            kinds = {layout.names[at]: layout.kinds[at] for at in layout.of_kind(*INPUT_KINDS)} | kinds
        by = self.certificate.by if self.certificate else None
        if self.module and by is not None and by != PREDICTION:
            name = by if isinstance(by, str) else (self.module.layout_.names or [])[by]
            kinds[name] = NUMBER if kinds.get(name) == NUMBER else CATEGORY  # as it was spelled when certifying
        return kinds


@singledispatch
def deployment_of(model: object) -> Deployment:
    """Each kind of model registers its own."""
    if hasattr(model, "learn_one"):
        raise ValueError("This is a stream model. Use it from Python, a row at a time.")
    raise ValueError(
        f"A {type(model).__name__} is not a diffident model. Wrap it in a ConfidentClassifier or a ConfidentRegressor."
    )


@deployment_of.register(NetworkEstimator)
def _of_network(network: NetworkEstimator) -> Deployment:
    check_is_fitted(network)
    return Deployment(NetworkPredictor(network, has_classes=True), None)


@deployment_of.register(ConfidenceModule)
def _of_module(module: ConfidenceModule) -> Deployment:
    check_is_fitted(module)
    return Deployment(LogReader(**module.log_columns_) if module.log_columns_ else None, module)

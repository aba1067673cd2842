"""The one way in which a predictor is asked and fitted, whoever made it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from diffident.confidence.predictions import Predictions
from diffident.differential.classifier import DifferentialClassifier
from diffident.differential.fitting import NetworkEstimator
from diffident.differential.regressor import NetRegressor
from diffident.models.libraries import public_name
from diffident.table.column_order import in_column_order
from diffident.table.labelled import Labelled
from diffident.table.labels import as_values, class_codes
from diffident.table.metadata import FitParams, fit_with_metadata
from diffident.table.source import Table
from diffident.table.splits import join_units

_TOP_SCORE_CLASSIFIERS = {
    "sklearn": {"BaggingClassifier", "ExtraTreesClassifier", "RandomForestClassifier", "LogisticRegression"}
    | {"DecisionTreeClassifier", "GradientBoostingClassifier", "HistGradientBoostingClassifier"},
    "lightgbm": {"LGBMClassifier"},
    "xgboost": {"XGBClassifier"},
}


class Predictor(Protocol):
    """The defaults are for one that was fitted elsewhere."""

    @property
    def estimator(self) -> object:
        """The object that this adapts."""

    def predict(self, table: Table) -> Predictions:
        """Answers, with any scores: a column for each of `classes`, or one for the answer."""

    @property
    def classes(self) -> np.ndarray | None:
        return None

    @property
    def name(self) -> str:
        """Of its kind, for messages."""
        return type(self.estimator).__name__

    @property
    def state(self) -> object:
        """What to read to see whether it has changed; None if nothing would show that."""
        return self.estimator

    @property
    def may_be_probed(self) -> bool:
        """Whether it may be asked about made-up rows. If not, its `state` is all that there is to it."""
        return False

    @property
    def network(self) -> NetworkEstimator | None:
        """The estimator, if it is one of ours. Only those can be saved in a model file, and exported."""
        return None

    @property
    def kinds(self) -> dict[str, str]:
        """Of the columns that it reads with no encoder, by name."""
        return {}

    def answers(self, table: Table) -> np.ndarray:
        """Without the scores, where those cost more."""
        return self.predict(table).answers

    def input_for(self, table: Table) -> object:
        """These rows as the estimator's own methods take them."""
        return table.as_given()

    def fit(self, rows: Labelled, params: FitParams) -> None:
        raise TypeError(f"A {self.name} cannot be fitted.")

    def for_fold(self, rows: Labelled) -> Predictor:
        """An unfitted copy of this fitted one, that suits these rows."""
        raise TypeError(f"A {self.name} cannot be fitted.")


type Adapter = Callable[[Any, bool], Predictor]
_ADAPTERS: dict[type, Adapter] = {}


def adapts[Class: Adapter](*estimators: type) -> Callable[[Class], Class]:
    """Register a predictor for exactly these types. A subclass may answer otherwise, so it is asked as any other is."""

    def register(adapter: Class) -> Class:
        _ADAPTERS.update(dict.fromkeys(estimators, adapter))
        return adapter

    return register


def as_predictor(estimator: object, has_classes: bool) -> Predictor:
    estimator = unwrapped(estimator)
    return _ADAPTERS.get(type(estimator), EstimatorPredictor)(estimator, has_classes)


def unwrapped(estimator: object) -> object:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


@dataclass(slots=True)
class EstimatorPredictor(Predictor):
    """Anything with scikit-learn's methods. It gets X as the user passed it."""

    _estimator: BaseEstimator
    has_classes: bool
    _unfitted: BaseEstimator | None = None  # some estimators change their own parameters in `fit`

    @property
    def estimator(self) -> BaseEstimator:
        return self._estimator

    @property
    def classes(self) -> np.ndarray | None:
        classes = getattr(self.estimator, "classes_", None) if self.has_classes else None
        return None if classes is None or isinstance(classes[0], np.ndarray | list) else np.asarray(classes)

    @property
    def may_be_probed(self) -> bool:
        return True

    def input_for(self, table: Table) -> object:
        X = table.as_given()
        if table.names:  # LightGBM, for one, would take the columns as they come
            X = in_column_order(X, getattr(self.estimator, "feature_names_in_", None))
        return X

    def answers(self, table: Table) -> np.ndarray:
        answers = np.asarray(self.estimator.predict(self.input_for(table)))
        return answers[:, 0] if self.has_classes and answers.shape[1:] == (1,) else answers

    def predict(self, table: Table) -> Predictions:
        X = self.input_for(table)
        if not self.has_classes:
            return Predictions(np.asarray(self.estimator.predict(X)), None)
        scores, classes = self._scores(X), self.classes
        if scores is not None and classes is not None and _answers_top_score(self.estimator, scores):
            return Predictions(classes[scores.argmax(axis=1)], scores)
        prediction = as_values(self.estimator.predict(X), "prediction")
        if prediction.ndim == 2 and prediction.shape[1] == 1:
            prediction = prediction[:, 0]
        if scores is None or prediction.ndim == 2:
            return Predictions(prediction, scores)
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        is_per_class = classes is not None and scores.shape[1] == len(classes)
        return Predictions(prediction, scores if is_per_class else scores.max(axis=1, keepdims=True))

    def _scores(self, X: Any) -> np.ndarray | None:
        for method in ("predict_proba", "decision_function"):
            if hasattr(self.estimator, method):
                scores = getattr(self.estimator, method)(X)
                if isinstance(scores, list):  # one array per label, over that label's own classes
                    return np.column_stack(
                        [each @ (known == 1) for each, known in zip(scores, self.estimator.classes_, strict=True)]
                    )
                return np.asarray(scores, np.float64)
        return None

    def fit(self, rows: Labelled, params: FitParams) -> None:
        self._unfitted = clone(self.estimator)
        fit_with_metadata(self.estimator, rows.table.as_given(), rows.y, rows.weights, _groups(rows), params.of(rows))

    def for_fold(self, rows: Labelled) -> Predictor:
        return EstimatorPredictor(clone(self._unfitted), self.has_classes)


@adapts(DifferentialClassifier, NetRegressor)
@dataclass(slots=True)
class NetworkPredictor(Predictor):
    """Our own estimators read the table that is already open, and search for their size only once."""

    _network: NetworkEstimator
    has_classes: bool

    @property
    def estimator(self) -> NetworkEstimator:
        return self._network

    @property
    def network(self) -> NetworkEstimator:
        return self._network

    @property
    def classes(self) -> np.ndarray | None:
        return getattr(self.network, "classes_", None) if self.has_classes else None

    def answers(self, table: Table) -> np.ndarray:
        answers: np.ndarray = self._network.predict(table)
        return answers

    def predict(self, table: Table) -> Predictions:
        if self.has_classes and isinstance(self._network, DifferentialClassifier):
            answers, scores, distances = self._network.predict_in_detail(table)
            return Predictions(answers, scores, (), distances)
        return Predictions(self._network.predict(table), None)

    def fit(self, rows: Labelled, params: FitParams) -> None:
        fit_with_metadata(self.network, rows.table, rows.y, rows.weights, _groups(rows), params.of(rows))

    def for_fold(self, rows: Labelled) -> Predictor:
        copy = self.network.replaying_copy()
        if isinstance(copy, DifferentialClassifier):  # settings given per class follow the fold's classes
            present = np.unique(class_codes(rows.y, self.network.classes_))
            if copy.cost_matrix is not None:
                copy.cost_matrix = np.asarray(copy.cost_matrix)[np.ix_(present, present)]
            if isinstance(copy.size, tuple):
                copy.size = tuple(copy.size[at] for at in present)
        return NetworkPredictor(copy, self.has_classes)


def _answers_top_score(estimator: BaseEstimator, scores: np.ndarray) -> bool:
    """Whether `predict` is known to be the top of `predict_proba`, so that one call gives both."""
    while type(estimator) is Pipeline:
        estimator = estimator[-1]
    library, name = public_name(type(estimator))
    if name == "XGBClassifier" and np.any(np.abs(scores.sum(axis=1) - 1) > 1e-3):  # several labels a row
        return False
    return name in _TOP_SCORE_CLASSIFIERS.get(library, ())


def _groups(rows: Labelled) -> np.ndarray | None:
    return join_units(rows.groups, rows.near_copies)

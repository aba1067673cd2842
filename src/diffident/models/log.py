"""A log of another system's predictions, treated as a frozen predictor that reads them from its columns."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from diffident.confidence.in_sample import Source
from diffident.confidence.predictions import Predictions
from diffident.models.base import ConfidentModel, unwrapped
from diffident.table.source import Table


class LogReader(BaseEstimator):
    def __init__(self, prediction: str, score: str | None, is_numeric: bool) -> None:
        self.prediction, self.score, self.is_numeric = prediction, score, is_numeric

    def fit(self, X: Any, y: Any) -> LogReader:
        """There is nothing to learn, but scikit-learn freezes only what has this method."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def read(self, X: Any) -> Predictions:
        table = Table.of(X)
        answers = table.position(self.prediction)
        scores = None if self.score is None else table.numbers(table.position(self.score))[:, None]
        return Predictions(table.numbers(answers) if self.is_numeric else table.values(answers), scores)

    def predict(self, X: Any) -> np.ndarray | None:
        return self.read(X).prediction


class ConfidentLog(ConfidentModel):
    """Fits and certifies a module as the wrappers do. The module alone is kept: it remembers the columns."""

    _frozen_source = Source.LOG

    def _ask(self, estimator: Any, table: Table, classes: np.ndarray | None) -> Predictions:
        reader: LogReader = unwrapped(estimator)
        return reader.read(table)

    @property
    def _has_classes(self) -> bool:  # type: ignore[override]
        return not unwrapped(self.estimator).is_numeric

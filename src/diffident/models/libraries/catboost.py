"""CatBoost's models."""

from typing import Any

import numpy as np

from diffident.models.libraries import Meaning, Outputs, Runner, runs
from diffident.table.column_order import in_column_order


@runs("catboost", "CatBoost")
class CatBoostRunner(Runner):
    def __init__(self, model: Any, classes: np.ndarray | None) -> None:
        super().__init__(model, classes)
        self.gives_amounts = not len(model.classes_)
        self.classes = None if self.gives_amounts else np.array(model.classes_.tolist())

    def run(self, X: Any) -> Outputs:
        X = in_column_order(X, self.model.feature_names_)
        if self.gives_amounts:
            return Outputs(Meaning.AMOUNTS, self.model.predict(X))
        return Outputs(Meaning.PROBABILITIES, self.model.predict(X, prediction_type="Probability"))

    @staticmethod
    def needs_wrapping(model: Any) -> bool:
        return not hasattr(model, "score")  # CatBoostClassifier and CatBoostRegressor have it

    @staticmethod
    def state(model: Any) -> object:
        return [model.get_leaf_values(), np.hstack(model.get_scale_and_bias())] if model.is_fitted() else None

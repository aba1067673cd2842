"""XGBoost's own `Booster`."""

import json
from typing import Any

import numpy as np

from diffident.models.libraries import Meaning, Outputs, Runner, runs
from diffident.table.column_order import in_column_order

# The others give amounts. "multi:softmax" would give only the answer, so its margins are asked for.
_MEANINGS = {
    "binary:hinge": Meaning.PROBABILITIES,
    "binary:logistic": Meaning.PROBABILITIES,
    "binary:logitraw": Meaning.LOGITS,
    "multi:softmax": Meaning.LOGITS,
    "multi:softprob": Meaning.PROBABILITIES,
}


@runs("xgboost", "Booster")
class XGBoostRunner(Runner):
    def __init__(self, model: Any, classes: np.ndarray | None) -> None:
        super().__init__(model, classes)
        learner = json.loads(model.save_config())["learner"]
        self._meaning = _MEANINGS.get(learner["objective"]["name"], Meaning.AMOUNTS)
        self.gives_amounts = self._meaning is Meaning.AMOUNTS
        if not self.gives_amounts:
            self.classes = np.arange(max(int(learner["learner_model_param"]["num_class"]), 2))

    def run(self, X: Any) -> Outputs:
        from xgboost import DMatrix

        rows = DMatrix(in_column_order(X, self.model.feature_names), enable_categorical=True)
        has_names = rows.feature_names is not None  # an array is taken by position
        values = self.model.predict(rows, output_margin=self._meaning is Meaning.LOGITS, validate_features=has_names)
        return Outputs(self._meaning, values)

    @staticmethod
    def state(model: Any) -> object:
        return model.get_dump()

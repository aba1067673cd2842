"""LightGBM's own `Booster`."""

from typing import Any

import numpy as np

from diffident.models.libraries import Meaning, Outputs, Runner, runs
from diffident.table.column_order import in_column_order

_GIVE_PROBABILITIES = "binary", "multiclass", "multiclassova", "cross_entropy"


@runs("lightgbm", "Booster")
class LightGBMRunner(Runner):
    def __init__(self, model: Any, classes: np.ndarray | None) -> None:
        super().__init__(model, classes)
        self._names = model.feature_name()
        objective = model.dump_model(num_iteration=1).get("objective", "custom").split()[0]
        self.gives_amounts = objective not in (*_GIVE_PROBABILITIES, "custom")
        self._meaning = Meaning.AMOUNTS if self.gives_amounts else Meaning.LOGITS
        if objective in _GIVE_PROBABILITIES:
            self._meaning, self.classes = Meaning.PROBABILITIES, np.arange(max(model.num_model_per_iteration(), 2))

    def run(self, X: Any) -> Outputs:
        return Outputs(self._meaning, self.model.predict(in_column_order(X, self._names)))

    @staticmethod
    def state(model: Any) -> object:
        return model.model_to_string().partition("end of trees")[0]  # the settings after that differ once stored

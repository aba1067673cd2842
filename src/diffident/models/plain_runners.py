"""Functions of rows, and estimators with scikit-learn's methods."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import is_regressor

from diffident.models.libraries import Meaning, Outputs, Runner
from diffident.models.predictors import as_predictor
from diffident.table.cells import is_number
from diffident.table.labels import as_values
from diffident.table.source import Table


class FunctionRunner(Runner):
    batch_size = 1000

    def __init__(self, model: Any, classes: np.ndarray | None) -> None:
        super().__init__(model, classes)
        self.classes, self.gives_scores = classes, classes is not None

    def run(self, X: Any) -> Outputs:
        result = self.model(X)
        if isinstance(result, tuple) and len(result) == 2 and np.ndim(result[0]):
            return Outputs(Meaning.ANSWERS, self._array(result[0]), self._array(result[1]).astype(np.float64))
        values = self._array(result)
        return Outputs(Meaning.SCORES if self._are_scores(values) else Meaning.ANSWERS, values)

    def _array(self, result: Any) -> np.ndarray:
        frame = nw.from_native(result, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame) and self.classes is not None and set(frame.columns) == set(self.classes):
            result = frame.select(*map(nw.col, self.classes.tolist())).to_numpy()
        values = np.asarray(result.detach().cpu()) if hasattr(result, "detach") else result
        if np.ndim(values) == 0 or isinstance(next(iter(values), None), dict):
            raise ValueError(
                f"The function returned {result!r:.60}. It must return an answer for each row, a tuple of answers "
                "and scores, or one score for each of classes= in each row."
            )
        return as_values(values, "the function's result")

    def _are_scores(self, values: np.ndarray) -> bool:
        classes, n_columns = self.classes, values.size // max(len(values), 1)
        if classes is None or n_columns > 1:
            return n_columns > 1 and values.dtype.kind in ("f" if classes is None else "biuf")
        could_be_answers = all(map(is_number, classes)) and classes.tolist() != [0, 1]
        return len(classes) == 2 and values.dtype.kind == "f" and not could_be_answers


class EstimatorRunner(Runner):
    def __init__(self, model: Any, classes: np.ndarray | None) -> None:
        super().__init__(model, classes)
        self._predictor = as_predictor(model, hasattr(model, "classes_"))
        self.classes, self.gives_scores = self._predictor.classes, hasattr(model, "predict_proba")
        self.gives_amounts = hasattr(model, "__sklearn_tags__") and is_regressor(model)

    def run(self, X: Any) -> Outputs:
        predictions = self._predictor.predict(Table.of(X))
        return Outputs(Meaning.ANSWERS, predictions.answers, predictions.scores)

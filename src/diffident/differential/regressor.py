"""The same networks, for numbers."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from diffident.differential.fitting import NetworkEstimator
from diffident.differential.task import Task
from diffident.table.encoder import Encoder
from diffident.table.kinds import ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers


class NetRegressor(RegressorMixin, NetworkEstimator):
    """A small net for one or many numeric targets, trained on squared error.

    `discriminator` is "auto", "linear", "polynomial" or "mlp". The other parameters and the
    attributes are those of `DifferentialClassifier`.
    """

    def __init__(
        self,
        *,
        discriminator: str = "auto",
        size: Any = "auto",
        column_kinds: ColumnKinds = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.discriminator = discriminator
        self.size = size
        self.column_kinds = column_kinds
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        rows = Labelled.gather(X, y, sample_weight, groups, self.column_kinds)
        values = as_numbers(rows.y, "y")
        center, scale = np.asarray(values.mean(axis=0)), np.asarray(values.std(axis=0))
        targets = ((values - center) / np.where(scale > 0, scale, 1)).reshape(rows.n_rows, -1)
        size = self._checked_size(targets.shape[1], ("linear", "polynomial", "mlp"))
        encoder, inputs = Encoder.fit_encode(rows.table, rows.layout.kinds)
        self._fit_network(rows, encoder, Task.for_values(encoder, inputs, "squared", targets, rows.weights), size)
        self.target_center_, self.target_scale_ = center, scale
        return self

    def predict(self, X: Any) -> np.ndarray:
        inputs = self._encode(X)
        outputs = self.network_.outputs(inputs).astype(np.float64)
        return outputs.reshape(-1, *self.target_center_.shape) * self.target_scale_ + self.target_center_

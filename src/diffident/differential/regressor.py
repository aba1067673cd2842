"""The same networks, for numbers."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from diffident.core.arguments import Seed
from diffident.core.stored_types import stored
from diffident.differential.discriminators import SizeArgument
from diffident.differential.fitting import NetworkEstimator
from diffident.differential.task import Task
from diffident.differential.tuning import Tuner
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.table.kinds import ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers
from diffident.table.sentence_encoder import EncoderName, SentenceEncoder


@stored(
    "NetRegressor",
    "discriminator size epochs max_trees max_parameters column_kinds text_encoder random_state n_jobs verbose",
    state="target_center_ target_scale_ size_path_ n_features_in_ feature_names_in_ discriminator_ size_ "
    "regularization_ encoder_ network_ calibration_ pool_",
)
class NetRegressor(RegressorMixin, NetworkEstimator):
    """A small net for one or many numeric targets, trained on squared error.

    `discriminator` is "auto", "linear", "polynomial" or "mlp". The other parameters and the
    attributes are those of `DifferentialClassifier`.
    """

    def __init__(
        self,
        *,
        discriminator: str = "auto",
        size: SizeArgument = "auto",
        epochs: float | None = None,
        max_trees: int | None = None,
        max_parameters: int | None = None,
        column_kinds: ColumnKinds = None,
        text_encoder: EncoderName = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.discriminator = discriminator
        self.size = size
        self.epochs = epochs
        self.max_trees = max_trees
        self.max_parameters = max_parameters
        self.column_kinds = column_kinds
        self.text_encoder = text_encoder
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        rows = Labelled.gather(X, y, sample_weight, groups, self.column_kinds)
        return self.fit_encoded(rows, *self.fit_encoder(rows, rows.y.size // rows.n_rows))

    def fit_encoder(self, rows: Labelled, n_outputs: int) -> tuple[Encoder, Inputs]:
        return self._fit_encoder(rows, n_outputs, SentenceEncoder.named(self.text_encoder))

    def fit_encoded(
        self, rows: Labelled, encoder: Encoder, inputs: Inputs, make_tuner: Callable[..., Tuner] = Tuner
    ) -> Self:
        """`fit`, for a tuner that may train on more rows than these."""
        values = as_numbers(rows.y, "y")
        size = self._checked_size(values.size // rows.n_rows, ("linear", "polynomial", "mlp"))
        self.target_center_, self.target_scale_ = np.asarray(values.mean(axis=0)), np.asarray(values.std(axis=0))
        task = Task.for_values(encoder, inputs, "squared", self.scaled_targets(values), rows.weights)
        self._fit_network(rows, encoder, task, size, make_tuner)
        return self

    def scaled_targets(self, values: np.ndarray) -> np.ndarray:
        scale = np.where(self.target_scale_ > 0, self.target_scale_, 1)
        return np.asarray(((values - self.target_center_) / scale).reshape(len(values), -1))

    def predict(self, X: Any) -> np.ndarray:
        inputs = self._encode(X)
        outputs = self.network_.outputs(inputs).astype(np.float64)
        outputs = self.pool_.numbers(outputs, inputs) if self.pool_ else outputs
        values: np.ndarray = outputs.reshape(-1, *self.target_center_.shape) * self.target_scale_ + self.target_center_
        return values

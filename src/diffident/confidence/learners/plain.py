"""Learners that see only the inputs, as in the paper: counts, a net, or any scikit-learn estimator."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline

from diffident.confidence.learners import FitData, Learner, LearnerFit, LearnerInput
from diffident.core.losses import output_means
from diffident.core.stored_types import stored
from diffident.differential.network import Network
from diffident.differential.task import Task
from diffident.table.copies import row_keys
from diffident.table.dates import AS_WRITTEN
from diffident.table.estimator import TableEstimator
from diffident.table.kinds import CLOCK, DATE, INPUT_KINDS, NUMBER, VECTOR
from diffident.table.labelled import Labelled
from diffident.table.metadata import fit_with_metadata
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT, is_secret
from diffident.table.zones import UTC


@stored("CountLearner", "keys means zone")
@dataclass
class CountLearner(Learner):
    """The mean error over the earlier times that the same input was seen: n1 / n2 for failures.

    An input never seen gets the mean error of all rows. Inputs are known by their hashes, which confirm a guess,
    so the fields hold only those that enough rows had and that have no secret in them.
    """

    keys: np.ndarray
    means: np.ndarray  # a row per key, then one for unseen inputs
    zone: str = AS_WRITTEN  # in which times are hashed

    def __post_init__(self) -> None:
        self._with_rare: CountLearner | None = None  # the counts of all inputs; no field, so that it is never saved

    @classmethod
    def fit(cls, rows: Labelled, errors: np.ndarray) -> LearnerFit:
        distinct, firsts, codes = np.unique(rows.keys, return_index=True, return_inverse=True)
        weights, is_kept = rows.weights, np.bincount(codes) >= MIN_ROWS_AS_TEXT
        is_kept[is_kept] = ~_has_secret(rows, firsts[is_kept])
        weighted, overall = errors * weights[:, None], np.average(errors, axis=0, weights=weights)
        totals = np.column_stack([np.bincount(codes, column) for column in weighted.T])
        sizes = np.bincount(codes, weights)[:, None]
        others = sizes[codes] - weights[:, None]
        held_out = np.where(others > 1e-12, (totals[codes] - weighted) / np.maximum(others, 1e-12), overall)
        means = np.vstack([totals / sizes, overall])
        counts = cls(distinct[is_kept], means[np.append(is_kept, True)], UTC)
        counts._with_rare = cls(distinct, means, UTC)
        return LearnerFit(counts, np.where(is_kept[codes, None], held_out, overall))

    def as_saved(self) -> CountLearner:
        return CountLearner(self.keys, self.means, self.zone)

    def expected(self, given: LearnerInput) -> np.ndarray:
        if self._with_rare:
            return self._with_rare.expected(given)
        keys = row_keys(given.table, given.layout, self.zone)
        if not len(self.keys):
            return self.means[np.zeros(len(keys), int)]
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.means[np.where(self.keys[at] == keys, at, -1)]


def _has_secret(rows: Labelled, chosen: np.ndarray) -> np.ndarray:
    found = np.zeros(len(chosen), bool)
    for column in rows.layout.of_kind(*INPUT_KINDS.keys() - {NUMBER, DATE, CLOCK, VECTOR}):
        codes, texts = rows.table.texts(column)
        found |= np.array([is_secret(texts[code]) for code in codes[chosen].tolist()], bool)
    return found


@stored("NetLearner", "network objective factors")
@dataclass
class NetLearner(Learner):
    """A net trained on the errors, with a logistic output for failures and an exponential one for sizes."""

    network: Network
    objective: str
    factors: np.ndarray

    @classmethod
    def fit(cls, data: FitData) -> LearnerFit:
        inputs, errors, is_probability, weights = data.given.inputs, data.errors, data.is_probability, data.rows.weights
        objective = "bernoulli" if is_probability else "tweedie"
        units = np.ones(errors.shape[1]) if is_probability else errors.mean(axis=0) + 1e-300
        task = Task.for_values(data.encoder, inputs, objective, errors / units, weights)
        cross_fit = data.fitter.net(task, "mlp", 8 if inputs.is_wide else 32)
        network = cross_fit.finish().model
        assert isinstance(network, Network)
        net = cls(network, objective, units)
        network.weights.output[:, np.ptp(errors, axis=0) == 0] = 0  # nothing to learn but the rate
        # Move the last bias until the mean is right: early stopping leaves it a little off.
        outputs, bias = network.outputs(inputs), network.weights.output_bias
        wanted = (weights @ (errors / units) + 0.5 * weights.mean()) / (weights.sum() + weights.mean())
        shift = np.zeros(len(wanted))
        for _ in range(20):
            found = np.average(output_means(task.objective, (outputs + shift).astype(float)), axis=0, weights=weights)
            shift += np.log(wanted / found) + (np.log((1 - found + 1e-12) / (1 - wanted)) if is_probability else 0)
        bias += shift.astype(np.float32)
        return LearnerFit(net, output_means(task.objective, cross_fit.outputs.astype(float)) * units)

    def expected(self, given: LearnerInput) -> np.ndarray:
        expected: np.ndarray = (
            output_means(self.objective, self.network.outputs(given.inputs).astype(float)) * self.factors
        )
        return expected


@dataclass
class ExternalLearner(Learner):
    """A clone of the user's estimator for each output; a number stands in where errors never varied."""

    estimators: list[BaseEstimator | float]
    takes_raw: bool
    is_probability: bool

    @classmethod
    def fit(cls, estimator: BaseEstimator, data: FitData) -> LearnerFit:
        rows, errors, is_probability = data.rows, data.errors, data.is_probability
        if is_classifier(estimator) and not (is_probability and hasattr(estimator, "predict_proba")):
            raise ValueError(
                f"learner={type(estimator).__name__}() is a classifier, so it needs errors of 0 or 1 and a "
                "predict_proba method. For other errors, use a regressor."
            )
        parts = [estimator, *estimator.get_params().values()]
        table = rows.table
        takes_raw = (
            any(isinstance(part, Pipeline | TableEstimator) for part in parts)
            or table.is_sparse
            or (
                table.is_numeric.all()
                and all(np.isfinite(block).all() for _, block in table.number_chunks(range(table.n_columns)))
            )
        )
        learner = cls([], bool(takes_raw), is_probability)
        X = learner._X(data.given)
        unseeded = [
            name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
        ]
        seeds = dict.fromkeys(unseeded, int(data.fitter.rng.integers(1 << 31)))
        for column in errors.T:
            if np.ptp(column) == 0:
                learner.estimators.append((column.sum() + 0.5) / (len(column) + 1) if is_probability else column[0])
            else:
                target = column.astype(int) if is_classifier(estimator) else column
                learner.estimators.append(
                    fit_with_metadata(clone(estimator).set_params(**seeds), X, target, rows.weights)
                )
        return LearnerFit(learner)

    def _X(self, given: LearnerInput) -> object:
        """Pipelines and plain numbers get X as it is; other estimators get it encoded."""
        if self.takes_raw:
            return given.table.as_given()
        inputs = given.inputs
        return sparse.hstack([inputs.dense, inputs.matrix], format="csr") if inputs.sparse_width else inputs.dense

    def expected(self, given: LearnerInput) -> np.ndarray:
        X, expected = self._X(given), np.empty((given.table.n_rows, len(self.estimators)))
        for output, each in enumerate(self.estimators):
            if isinstance(each, float):
                expected[:, output] = each
            else:
                expected[:, output] = each.predict_proba(X)[:, 1] if is_classifier(each) else each.predict(X)
        return np.clip(expected, 0, 1 if self.is_probability else None)

"""What a network is asked to learn, and how held-out rows judge it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffident.core.losses import deviances, output_means
from diffident.differential.calibration import Calibration
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.trees.bins import Bins
from diffident.trees.boosting import MOST_TREE_OUTPUTS, TreeTask

CLASS_OBJECTIVES = ("cfm", "cross_entropy", "mse")


@dataclass
class Task:
    """Row i should give `targets[target_indices[i]]`. For classes, those are the gains of its label."""

    inputs: Inputs
    n_many_valued: int
    n_numbers: int
    objective: str  # one of CLASS_OBJECTIVES, or "squared", "bernoulli" or one of SIZE_EXPONENTS
    targets: np.ndarray
    target_indices: np.ndarray
    weights: np.ndarray
    costs: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.targets = np.require(self.targets, np.float32, ["C", "W"])
        self.target_indices = np.require(self.target_indices, np.int32, ["C", "W"])
        self.weights = (self.weights / self.weights.mean()).astype(np.float32)

    @classmethod
    def for_values(
        cls, encoder: Encoder, inputs: Inputs, objective: str, values: np.ndarray, weights: np.ndarray
    ) -> Task:
        """A task in which each row has its own entry of `values`."""
        return cls(inputs, encoder.n_many_valued, encoder.n_numbers, objective, values, np.arange(len(values)), weights)

    def without_terms(self) -> Task:
        return replace(self, inputs=Inputs.of(self.inputs.dense))

    def for_trees(self) -> TreeTask | None:
        """None if they would have too many outputs, or no column to split. Two classes take one output."""
        if self.n_outputs > MOST_TREE_OUTPUTS or not len((bins := Bins.of(self.inputs)).columns):
            return None
        objective, targets = self.objective, self.targets
        if self.has_classes:
            objective, targets = "softmax", np.eye(self.n_outputs, dtype=np.float32)
            objective, targets = ("bernoulli", targets[:, 1:]) if self.n_outputs == 2 else (objective, targets)
        return TreeTask(bins, objective, targets[self.target_indices], self.weights)

    @property
    def has_classes(self) -> bool:
        return self.objective in CLASS_OBJECTIVES

    @property
    def n_outputs(self) -> int:
        return int(self.targets.shape[1])

    @cached_property
    def sparse_squared_length(self) -> float:
        return float(self.inputs.values @ self.inputs.values) / self.inputs.n_rows

    def judge(self, outputs: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """Each row's loss, and the error (or mean cost) of all.

        For classes the loss is half the Brier score plus a smooth count of errors, both after
        calibration. The plain count is too coarse to tell models apart on a few hundred rows.
        """
        target_indices, weights = self.target_indices[rows], self.weights[rows]
        if not self.has_classes:
            losses = weights * np.mean(
                deviances(
                    self.objective,
                    output_means(self.objective, outputs.astype(np.float64)),
                    self.targets[target_indices],
                ),
                axis=1,
            )
            return losses, float(losses.sum() / weights.sum())
        p = Calibration.fit(outputs, target_indices, weights, tail=False).probabilities(outputs)
        each, answers = np.arange(len(rows)), outputs.argmax(axis=1)
        squares = p * p
        total = squares.sum(axis=1)
        if self.costs is None:
            losses = 1 - squares[each, target_indices] / total + (1 + total) / 2 - p[each, target_indices]
            return weights * losses, float(np.average(answers != target_indices, weights=weights))
        losses = np.sum(squares * self.costs[target_indices], axis=1) / total
        return weights * losses, float(np.average(self.costs[target_indices, answers], weights=weights))


def gains_of(costs: np.ndarray | None, class_shares: np.ndarray) -> np.ndarray:
    """What each answer saves against the costliest one for that class; about 1 for a typical row."""
    if costs is None:
        return np.eye(len(class_shares), dtype=np.float32)
    gains = costs.max(axis=1, keepdims=True) - costs
    return np.asarray(gains / max(float(class_shares @ gains.sum(axis=1)), 1e-30))

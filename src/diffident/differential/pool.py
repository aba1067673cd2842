"""Boosted trees that answer together with a net. The two err on different rows, so the pool errs less than either."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffident.core.stored_types import stored
from diffident.differential.calibration import Calibration, fit_softmax_weights, per_class
from diffident.differential.task import Task
from diffident.differential.tuning import HeldOutOutputs
from diffident.table.inputs import Inputs
from diffident.trees.boosting import TreeTask, cross_fit_trees, fit_trees
from diffident.trees.oblivious import ObliviousTrees

LEAST_LOG_P = -30.0
_SOFTMAX = Calibration(1.0, np.ones(1), np.empty(0))
_LEAST_WEIGHT = 0.05
_USUAL_WEIGHT, _ERRORS_TO_OUTWEIGH = 0.55, 10
_SURE = 0.02  # of the pool's error rate: the net answers alone where it gives itself a smaller chance of being wrong


class PoolPlan(NamedTuple):
    """What held-out rows settle. Cross-fitted copies take it over."""

    n_trees: int
    weights: np.ndarray
    sure_log_p: float

    @classmethod
    def fit(
        cls,
        task: Task,
        of_trees: TreeTask,
        net: HeldOutOutputs,
        most_trees: int,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> PoolPlan | None:
        """None if trees would add next to nothing."""
        found, rows = cross_fit_trees(of_trees, net.folds, most_trees, rng, n_jobs), net.rows
        labels, weights = task.target_indices[rows], task.weights[rows]
        if task.has_classes:
            log_p = Calibration.fit(net.outputs, labels, weights).log_probabilities(net.outputs)
            opinions = np.stack([np.maximum(log_p, LEAST_LOG_P), per_class(found.outputs)])
            shares = fit_softmax_weights(opinions, labels, weights, np.full(2, _USUAL_WEIGHT))
            n_errors = np.sum(np.tensordot(shares, opinions, 1).argmax(axis=1) != labels)
            shares += (_USUAL_WEIGHT - shares) * _ERRORS_TO_OUTWEIGH / (n_errors + _ERRORS_TO_OUTWEIGH)
            sure_log_p = float(np.log1p(-_SURE * n_errors / len(rows)))
        else:
            steps, residuals = found.outputs - net.outputs, task.targets[labels] - net.outputs
            slope = weights @ np.sum(steps * residuals, axis=1) / (weights @ np.sum(steps * steps, axis=1) + 1e-30)
            shares, sure_log_p = np.clip([1 - float(slope), float(slope)], 0, 1), 0.0
        return cls(found.n_trees, shares, sure_log_p) if shares[1] >= _LEAST_WEIGHT else None

    def carry_out(self, of_trees: TreeTask, rng: np.random.Generator) -> Pool:
        return Pool(fit_trees(of_trees, self.n_trees, rng), self.weights, self.sure_log_p)


@stored("Pool", "trees weights sure_log_p")
@dataclass
class Pool:
    trees: ObliviousTrees
    weights: np.ndarray  # of the net, and of the trees
    sure_log_p: float  # of the net's answer, above which the trees are not asked

    @property
    def plan(self) -> PoolPlan:
        return PoolPlan(len(self.trees.columns), self.weights, self.sure_log_p)

    @property
    def n_parameters(self) -> int:
        return self.trees.n_parameters + 3

    def numbers(self, of_net: np.ndarray, inputs: Inputs) -> np.ndarray:
        pooled: np.ndarray = self.weights[0] * of_net + self.weights[1] * self.trees.outputs(inputs)
        return pooled

    def refine(self, log_p: np.ndarray, answers: np.ndarray, inputs: Inputs) -> None:
        """Replace the net's log probabilities and answers by the pool's, where it is unsure."""
        unsure = np.flatnonzero(log_p[np.arange(len(log_p)), answers] <= self.sure_log_p)
        if len(unsure):
            pooled = self.weights[0] * np.maximum(log_p.take(unsure, axis=0), LEAST_LOG_P)
            pooled += self.weights[1] * per_class(self.trees.outputs(inputs, unsure))
            log_p[unsure], answers[unsure] = _SOFTMAX.log_probabilities(pooled), pooled.argmax(axis=1)

"""Gradient boosting of oblivious trees, each of which serves all outputs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from diffident.core.losses import SIZE_EXPONENTS, deviances, output_means
from diffident.core.threads import map_threads
from diffident.table.prototypes import MIN_ROWS_PER_PROTOTYPE
from diffident.table.splits import Fold
from diffident.trees.bins import Bins
from diffident.trees.growing import choose_splits, sum_by_leaf
from diffident.trees.oblivious import ObliviousTrees

MOST_TREES, MOST_TREE_OUTPUTS = 300, 100
_PENALTY = 1.0
TREES_PER_STEP, _PATIENCE = 12, 4  # held-out rows judge after each step, and stop after so many idle ones
_LEAST_GAIN = 0.001
_ROWS_PER_LEAF = 25
_MOST_LEAF_NUMBERS = 600_000
_MOST_ROWS, _MOST_ROWS_PER_SPLIT = 200_000, 15_000


@dataclass
class TreeTask:
    """`objective` is one that `output_means` knows. `targets` are rows by outputs."""

    bins: Bins
    objective: str
    targets: np.ndarray
    weights: np.ndarray

    @property
    def depth(self) -> int:
        return int(np.clip(np.log2(len(self.weights) / _ROWS_PER_LEAF), 3, 6))

    @property
    def learning_rate(self) -> float:
        """Few rows gain from small steps. Many would take more trees than a file should hold."""
        return float(np.clip(0.2 * (len(self.weights) / 10_000) ** 0.2, 0.1, 0.3))

    @property
    def numbers_per_tree(self) -> int:
        return int(self.targets.shape[1] * 2**self.depth + 2 * self.depth)

    def derivatives(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss's downhill gradient, and its expected second derivative."""
        means = output_means(self.objective, outputs)
        if self.objective in SIZE_EXPONENTS:
            factors = means ** np.float32(-SIZE_EXPONENTS[self.objective])
            return (targets - means) * factors, means * factors
        return targets - means, np.ones_like(means) if self.objective == "squared" else means * (1 - means)

    def losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(deviances(self.objective, output_means(self.objective, outputs), targets).sum(axis=1))


class _Booster:
    """Grows trees on a fold's training rows, and keeps the outputs of its held-out rows up to date."""

    def __init__(self, task: TreeTask, fold: Fold, rng: np.random.Generator) -> None:
        train = fold.train if len(fold.train) <= _MOST_ROWS else np.sort(rng.choice(fold.train, _MOST_ROWS, False))
        self.task, self.held_out, self.rng = task, fold.held_out, rng
        self.codes = task.bins.codes.take(np.append(train, fold.held_out), axis=1)
        self.n_thresholds = np.isfinite(task.bins.thresholds).sum(axis=1)
        self.targets, weights = task.targets[train], task.weights[train, None]
        self.weights = None if np.all(weights == 1) else weights
        means = (np.sum(self.targets * weights, axis=0, dtype=np.float64) + 0.01) / (weights.sum() + 0.02)
        link = {"squared": np.positive, "bernoulli": logit}.get(task.objective, np.log)
        self.intercepts = link(means)
        self.outputs = np.tile(self.intercepts.astype(np.float32), (self.codes.shape[1], 1))
        # The penalty is worth so many rows of an undecided model.
        n_classes = {"softmax": len(means), "bernoulli": 4}.get(task.objective, 1)
        self.penalty = np.float32(_PENALTY / n_classes)
        # Leaves fit a byte each. A number must be met more closely than log odds, so its leaves take two.
        self.leaf_step, self.most_steps = (2.0**-10, 4000) if task.objective == "squared" else (2.0**-6, 127)
        self.splits: list[np.ndarray] = []
        self.leaves: list[np.ndarray] = []

    @property
    def held_out_outputs(self) -> np.ndarray:
        return self.outputs[len(self.targets) :].copy()

    def grow(self, n_trees: int) -> None:
        for _ in range(n_trees):
            gradients, hessians = self.task.derivatives(self.outputs[: len(self.targets)], self.targets)
            if self.weights is not None:
                gradients, hessians = gradients * self.weights, hessians * self.weights
            splits = self._splits(gradients, hessians)
            leaf, counts = np.zeros(len(self.outputs), np.uint8), np.zeros(1 << len(splits), np.int64)
            sums = np.zeros((2, len(counts), gradients.shape[1]), np.float32)
            sum_by_leaf(self.codes, splits, gradients, hessians, leaf, sums, counts)
            n_steps = np.rint(sums[0] / (sums[1] + self.penalty) * (self.task.learning_rate / self.leaf_step))
            n_steps[counts < MIN_ROWS_PER_PROTOTYPE] = 0  # a leaf of fewer rows would show their targets
            leaves = n_steps.clip(-self.most_steps, self.most_steps).astype(np.int16)
            self.outputs += (leaves * np.float32(self.leaf_step)).take(leaf, axis=0)
            self.splits.append(splits)
            self.leaves.append(leaves)

    def _splits(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        """Chosen for one random blend of the outputs, on some columns, and on rows drawn by their gradients."""
        rng, (n_rows, n_outputs), n_columns = self.rng, gradients.shape, len(self.codes)
        sizes = np.sqrt(np.einsum("ij,ij->i", gradients, gradients))
        sizes += 0.1 * sizes.mean() + 1e-20
        chances = sizes * (min(n_rows / 2, _MOST_ROWS_PER_SPLIT) / sizes.sum())
        rows = np.flatnonzero(rng.random(n_rows, np.float32) < chances).astype(np.uint32)
        blend, chances = rng.standard_normal((n_outputs,), np.float32), np.minimum(chances[rows], 1)
        blend /= np.sqrt(blend @ blend)
        blended = np.dot(gradients.take(rows, axis=0), blend), np.dot(hessians.take(rows, axis=0), blend * blend)
        n_candidates = max(int(min(n_columns / 2, 4 * np.sqrt(n_columns))), 2)
        candidates = rng.random((self.task.depth, n_columns)).argsort(axis=1)[:, :n_candidates].copy()
        splits, boosts = np.zeros((self.task.depth, 2), np.int64), 1 + rng.random(1024, np.float32)
        weighted = blended[0] / chances, blended[1] / chances
        choose_splits(self.codes, self.n_thresholds, rows, *weighted, candidates, boosts, self.penalty, splits)
        return splits


class CrossFittedTrees(NamedTuple):
    outputs: np.ndarray  # for the folds' held-out rows, end to end
    n_trees: int


def cross_fit_trees(
    task: TreeTask, folds: list[Fold], most_trees: int, rng: np.random.Generator, n_jobs: int | None
) -> CrossFittedTrees:
    """Grow trees on all folds in step, for as long as their held-out rows gain."""
    boosters = [_Booster(task, fold, np.random.default_rng(rng.integers(1 << 62))) for fold in folds]
    held_out = np.concatenate([fold.held_out for fold in folds])
    targets, weights = task.targets[held_out], task.weights[held_out]
    most_trees, best, least_loss = min(most_trees, _MOST_LEAF_NUMBERS // task.numbers_per_tree), None, np.inf
    for n_trees in range(TREES_PER_STEP, max(most_trees, TREES_PER_STEP) + 1, TREES_PER_STEP):
        map_threads(lambda booster: booster.grow(TREES_PER_STEP), boosters, n_jobs)
        outputs = np.concatenate([booster.held_out_outputs for booster in boosters])
        if (loss := task.losses(outputs, targets) @ weights) < (1 - _LEAST_GAIN) * least_loss or best is None:
            best, least_loss = CrossFittedTrees(outputs, n_trees), loss
        elif n_trees - best.n_trees >= _PATIENCE * TREES_PER_STEP:
            break
    assert best
    return best


def fit_trees(task: TreeTask, n_trees: int, rng: np.random.Generator) -> ObliviousTrees:
    """On all rows."""
    booster, bins = _Booster(task, Fold(np.arange(len(task.weights)), np.arange(0)), rng), task.bins
    booster.grow(n_trees)
    columns, places = np.array(booster.splits).transpose(2, 0, 1)
    splits = bins.columns[columns].astype(np.uint32), bins.thresholds[columns, places]
    return ObliviousTrees(bins.sparse_columns, *splits, np.array(booster.leaves), booster.leaf_step, booster.intercepts)

"""Nets and trees with an answer for every training row from a model that did not see it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffident.core.stored_types import stored
from diffident.differential.calibration import Calibration, per_class
from diffident.differential.network import Network
from diffident.differential.task import Task
from diffident.differential.tuning import Tuner
from diffident.table.splits import Fold, fold_numbers, shuffled_places
from diffident.trees.boosting import MOST_TREES, TreeTask, cross_fit_trees, fit_trees
from diffident.trees.ensemble import Trees
from diffident.trees.oblivious import ObliviousTrees


@stored("FittedModel", "model calibration")
@dataclass
class FittedModel:
    """A final model. With classes, it comes with the calibration of its outputs."""

    model: Network | ObliviousTrees | Trees
    calibration: Calibration | None


class CrossFit(NamedTuple):
    """Held-out outputs. The final model costs another fit, so it is made only if they prove useful."""

    outputs: np.ndarray
    calibration: Calibration | None
    finish: Callable[[], FittedModel]
    n_numbers: int  # about what the final model would store


@dataclass
class CrossFitter:
    fold_of_row: np.ndarray
    rng: np.random.Generator
    n_jobs: int | None

    @classmethod
    def of(
        cls, units: np.ndarray | None, errors: np.ndarray, rng: np.random.Generator, n_jobs: int | None
    ) -> CrossFitter:
        """Folds with equal shares of the largest errors; more of them where rows are too few to spare a third."""
        totals = errors.sum(axis=1)
        places = shuffled_places(len(errors), units, totals > totals.mean(), rng)
        return cls(fold_numbers(places, 5 if len(errors) < 1500 else 3), rng, n_jobs)

    @functools.cached_property
    def folds(self) -> list[Fold]:
        numbers = self.fold_of_row
        return [Fold(np.flatnonzero(numbers != fold), np.flatnonzero(numbers == fold)) for fold in np.unique(numbers)]

    def spawn(self) -> CrossFitter:
        """One with random numbers of its own, so that it can work beside others and give the same result."""
        return replace(self, rng=np.random.default_rng(self.rng.integers(1 << 62)))

    def net(self, task: Task, discriminator: str, size: int) -> CrossFit:
        # A residual is a small difference of large numbers, so nets for amounts are trained with more care.
        tuner = Tuner(task, self.folds, self.rng, self.n_jobs, thorough=task.objective == "squared")
        trial = tuner.tune(tuner.start(discriminator, size))
        outputs = np.empty_like(trial.outputs)
        outputs[tuner.held_out] = trial.outputs
        n_numbers = trial.networks[0].n_parameters
        return CrossFit(outputs, _calibration(task, outputs), lambda: FittedModel(*tuner.finish(trial)), n_numbers)

    def trees(self, task: Task, of_trees: TreeTask) -> CrossFit:
        found, n_trees = cross_fit_trees(of_trees, self.folds, MOST_TREES, self.rng, self.n_jobs)
        outputs = np.empty(found.shape)
        outputs[np.concatenate([fold.held_out for fold in self.folds])] = found
        calibration = _calibration(task, outputs)

        def finish() -> FittedModel:
            return FittedModel(fit_trees(of_trees, n_trees, self.rng), calibration)

        return CrossFit(outputs, calibration, finish, n_trees * of_trees.numbers_per_tree // 2)  # they take a byte each


def _calibration(task: Task, outputs: np.ndarray) -> Calibration | None:
    return Calibration.fit(per_class(outputs), task.target_indices, task.weights) if task.has_classes else None

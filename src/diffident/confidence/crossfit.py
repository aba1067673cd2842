"""Nets and trees with an answer for every training row from a model that did not see it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffident.core.stored_types import stored
from diffident.differential.calibration import Calibration
from diffident.differential.network import Network
from diffident.differential.task import Task
from diffident.differential.tuning import Fold, Tuner
from diffident.table.splits import fold_numbers, shuffled_places
from diffident.trees.boosting import cross_fit_trees
from diffident.trees.ensemble import Trees

_HALVES = np.array([-0.5, 0.5])


@stored("FittedModel", "model calibration")
@dataclass
class FittedModel:
    """A final model. With classes, it comes with the calibration of its outputs."""

    model: Network | Trees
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

    def trees(self, task: Task) -> CrossFit:
        outputs, fit_on_all, n_nodes = cross_fit_trees(task, self.folds, int(self.rng.integers(1 << 30)), self.n_jobs)
        calibration = _calibration(task, outputs)
        return CrossFit(outputs, calibration, lambda: FittedModel(fit_on_all(), calibration), 2 * n_nodes)


def per_class(outputs: np.ndarray) -> np.ndarray:
    """Trees give one output for two classes; everything else gives one per class."""
    return outputs if outputs.shape[1] > 1 else outputs * _HALVES


def _calibration(task: Task, outputs: np.ndarray) -> Calibration | None:
    return Calibration.fit(per_class(outputs), task.target_indices, task.weights) if task.has_classes else None

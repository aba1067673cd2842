"""Nets and trees with an answer for every training row from a model that did not see it."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from diffident.confidence.trees import Trees, common_sparse_columns, tree_inputs
from diffident.core.stored_types import stored
from diffident.core.threads import map_threads
from diffident.differential.calibration import Calibration
from diffident.differential.network import Network
from diffident.differential.task import Task
from diffident.differential.tuning import Fold, Tuner
from diffident.table.splits import fold_numbers, shuffled_places

_MOST_TREES, _MOST_ROUNDS, _LEAVES = 250, 150, 20
_TREE_OBJECTIVES = {"squared": "l2", "bernoulli": "cross_entropy", "tweedie": "tweedie", "gamma": "gamma"}
MOST_TREE_OUTPUTS = 30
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
        """The first fold decides the number of rounds; all trees together are limited, to keep files small."""
        import lightgbm  # prediction never needs it

        sparse_columns = common_sparse_columns(task.inputs)
        x = tree_inputs(task.inputs, sparse_columns)
        most_rounds = int(np.clip(_MOST_TREES // task.n_outputs, 12, _MOST_ROUNDS))
        settings: dict[str, Any] = {
            "learning_rate": min(0.15 * (100 / min(most_rounds, 100)) ** 0.5, 0.4),
            "num_leaves": _LEAVES,
            "min_data_in_leaf": 10 if task.has_classes else 20,
            "lambda_l2": 1.0 if task.has_classes else 10.0,
            "feature_fraction": min(0.7, max(20 / x.shape[1], 0.05)),
            "max_bin": 255 if x.shape[1] < 200 else 31,
            "enable_bundle": x.shape[1] < 1000,  # looking for bundles takes the square of the columns
            "bin_construct_sample_cnt": 200_000 if x.shape[1] < 1000 else 300,
            "seed": int(self.rng.integers(1 << 30)),
            "num_threads": 1,  # its own threads spin, and slow to a crawl on a busy machine
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
            "verbosity": -1,
        }
        if task.has_classes and task.n_outputs > 2:
            settings |= {"objective": "multiclass", "num_class": task.n_outputs}
        else:
            settings["objective"] = "binary" if task.has_classes else _TREE_OBJECTIVES[task.objective]
        labels = [task.lines] if task.has_classes else list(task.targets[task.lines].T)
        binned = lightgbm.Dataset(
            x, labels[0].copy(), weight=task.weights, params=settings, free_raw_data=False
        ).construct()

        def part(rows: np.ndarray, label: np.ndarray) -> Any:
            # A trace of error keeps the log link finite in a fold that has none.
            least = 1e-6 if task.objective == "tweedie" else -np.inf
            return binned.subset(rows.tolist()).construct().set_label(np.maximum(label[rows], least))

        def count_rounds(label: np.ndarray) -> Any:
            stop, valid = lightgbm.early_stopping(8, verbose=False), [part(folds[0].held_out, label)]
            return lightgbm.train(settings, part(folds[0].train, label), most_rounds, valid, callbacks=[stop])

        def grow(job: tuple[int, np.ndarray]) -> Any:
            output, rows = job
            return lightgbm.train(settings, part(rows, labels[output]), max(firsts[output].best_iteration, 1))

        folds, each_output = self.folds, range(len(labels))
        firsts = map_threads(count_rounds, labels, self.n_jobs)
        boosters = firsts + map_threads(
            grow, [(at, fold.train) for fold in folds[1:] for at in each_output], self.n_jobs
        )
        outputs = np.empty((len(x), len(labels) * settings.get("num_class", 1)))
        for fold, of_fold in zip(folds, np.reshape(np.array(boosters), (len(folds), -1)), strict=True):
            raw = [booster.predict(x[fold.held_out], raw_score=True, num_threads=1) for booster in of_fold]
            outputs[fold.held_out] = np.column_stack(raw)
        calibration = _calibration(task, outputs)

        def finish() -> FittedModel:
            final = map_threads(grow, [(at, np.arange(len(x))) for at in each_output], self.n_jobs)
            trees = Trees.from_boosters(final, sparse_columns)
            trees.round_thresholds(x)
            trees.compile()
            return FittedModel(trees, calibration)

        n_nodes = sum(booster.num_trees() for booster in firsts) * 2 * _LEAVES
        return CrossFit(outputs, calibration, finish, 2 * n_nodes)


@functools.cache
def can_grow_trees() -> bool:
    """LightGBM's wheel needs an OpenMP library that macOS and slim containers do not come with."""
    try:
        import lightgbm  # noqa: F401
    except OSError:
        logging.getLogger("diffident").warning(
            "LightGBM cannot load, so expected errors do without trees as evidence. It needs OpenMP: "
            "`brew install libomp` on macOS, `apt install libgomp1` on Debian or Ubuntu."
        )
        return False
    return True


def per_class(outputs: np.ndarray) -> np.ndarray:
    """Trees give one output for two classes; everything else gives one per class."""
    return outputs if outputs.shape[1] > 1 else outputs * _HALVES


def _calibration(task: Task, outputs: np.ndarray) -> Calibration | None:
    return Calibration.fit(per_class(outputs), task.lines, task.weights) if task.has_classes else None

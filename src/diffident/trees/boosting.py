"""Fitting boosted trees with LightGBM, which prediction never needs and so is imported only here."""

import functools
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np

from diffident.core.threads import map_threads
from diffident.differential.task import Task
from diffident.differential.tuning import Fold
from diffident.table.rounding import rounded
from diffident.trees.ensemble import Trees, common_sparse_columns, tree_inputs

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

MOST_TREE_OUTPUTS = 30
_MOST_TREES, _MOST_ROUNDS, _LEAVES = 250, 150, 20
_TREE_OBJECTIVES = {"squared": "l2", "bernoulli": "cross_entropy", "tweedie": "tweedie", "gamma": "gamma"}
_ROWS_PASSED = 2  # at most, by a threshold on its way to a round number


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


class CrossFittedTrees(NamedTuple):
    outputs: np.ndarray  # for each row, from trees that did not see it
    fit_on_all: Callable[[], Trees]
    n_nodes: int


def cross_fit_trees(task: Task, folds: list[Fold], seed: int, n_jobs: int | None) -> CrossFittedTrees:
    """The first fold decides the number of rounds; all trees together are limited, to keep files small."""
    import lightgbm

    sparse_columns = common_sparse_columns(task.inputs)
    x = tree_inputs(task.inputs, sparse_columns)
    most_rounds = int(np.clip(_MOST_TREES // task.n_outputs, 12, _MOST_ROUNDS))
    settings = _settings(task, x.shape[1], most_rounds, seed)
    labels = [task.target_indices] if task.has_classes else list(task.targets[task.target_indices].T)
    binned = lightgbm.Dataset(
        x, labels[0].copy(), weight=task.weights, params=settings, free_raw_data=False
    ).construct()

    def part(rows: np.ndarray, label: np.ndarray) -> Dataset:
        # A trace of error keeps the log link finite in a fold that has none.
        least = 1e-6 if task.objective == "tweedie" else -np.inf
        return binned.subset(rows.tolist()).construct().set_label(np.maximum(label[rows], least))

    def count_rounds(label: np.ndarray) -> Booster:
        stop, valid = lightgbm.early_stopping(8, verbose=False), [part(folds[0].held_out, label)]
        return lightgbm.train(settings, part(folds[0].train, label), most_rounds, valid, callbacks=[stop])

    def grow(job: tuple[int, np.ndarray]) -> Booster:
        output, rows = job
        return lightgbm.train(settings, part(rows, labels[output]), max(firsts[output].best_iteration, 1))

    each_output = range(len(labels))
    firsts = map_threads(count_rounds, labels, n_jobs)
    boosters = firsts + map_threads(grow, [(at, fold.train) for fold in folds[1:] for at in each_output], n_jobs)
    outputs = np.empty((len(x), 1 if task.has_classes and task.n_outputs == 2 else task.n_outputs))
    for fold, of_fold in zip(folds, np.reshape(np.array(boosters), (len(folds), -1)), strict=True):
        raw = [booster.predict(x[fold.held_out], raw_score=True, num_threads=1) for booster in of_fold]
        outputs[fold.held_out] = np.column_stack(raw)

    def fit_on_all() -> Trees:
        trees = _as_arrays(map_threads(grow, [(at, np.arange(len(x))) for at in each_output], n_jobs), sparse_columns)
        _round_thresholds(trees, x)
        trees.compile()
        return trees

    return CrossFittedTrees(outputs, fit_on_all, sum(booster.num_trees() for booster in firsts) * 2 * _LEAVES)


def _settings(task: Task, n_columns: int, most_rounds: int, seed: int) -> dict[str, object]:
    settings: dict[str, object] = {
        "learning_rate": min(0.15 * (100 / min(most_rounds, 100)) ** 0.5, 0.4),
        "num_leaves": _LEAVES,
        "min_data_in_leaf": 10 if task.has_classes else 20,
        "lambda_l2": 1.0 if task.has_classes else 10.0,
        "feature_fraction": min(0.7, max(20 / n_columns, 0.05)),
        "max_bin": 255 if n_columns < 200 else 31,
        "enable_bundle": n_columns < 1000,  # looking for bundles takes the square of the columns
        "bin_construct_sample_cnt": 200_000 if n_columns < 1000 else 300,
        "seed": seed,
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
    return settings


class _Node(TypedDict, total=False):
    """As LightGBM dumps it."""

    leaf_value: float
    split_feature: int
    threshold: float
    left_child: _Node
    right_child: _Node


def _as_arrays(boosters: list[Booster], sparse_columns: np.ndarray) -> Trees:
    """The outputs of all boosters, side by side."""
    nodes: list[list[float]] = []

    def add(node: _Node) -> None:
        if "leaf_value" in node:
            nodes.append([0, node["leaf_value"], 0])
            return
        at = len(nodes)
        nodes.append([node["split_feature"], node["threshold"], 0])
        add(node["left_child"])
        nodes[at][2] = len(nodes) - at
        add(node["right_child"])

    roots, outputs, n_outputs = [], [], 0
    for booster in boosters:
        per_round = booster.num_model_per_iteration()
        for number, tree in enumerate(booster.dump_model()["tree_info"]):
            roots.append(len(nodes))
            outputs.append(n_outputs + number % per_round)
            add(tree["tree_structure"])
        n_outputs += per_round
    columns, values, jumps = np.array(nodes).T
    arrays = np.array(roots, np.int32), np.array(outputs, np.int32), columns.astype(np.int32)
    return Trees(sparse_columns, n_outputs, *arrays, values.astype(np.float32), jumps.astype(np.uint8))


def _round_thresholds(trees: Trees, x: np.ndarray) -> None:
    """LightGBM splits halfway between two rows of `x`, which gives both away where they are close."""
    is_split = trees.jumps > 0
    for column in np.unique(trees.columns[is_split]).tolist():
        nodes, ordered = np.flatnonzero(is_split & (trees.columns == column)), np.sort(x[:, column])
        n_below = ordered.searchsorted(trees.values[nodes], side="right")
        low, high = (
            ordered.take(at, mode="clip").astype(np.float64)
            for at in (n_below - 1 - _ROWS_PASSED, n_below + _ROWS_PASSED)
        )
        moved = rounded((low + high) / 2, (high - low) / 2).astype(np.float32)
        trees.values[nodes] = np.where(moved < high, moved, trees.values[nodes])

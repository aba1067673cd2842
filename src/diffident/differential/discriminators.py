"""Starting networks for each discriminator."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import logit

from diffident.differential.forward import LINEAR, MAX_KNOTS, MLP, RBF, Weights
from diffident.differential.network import Network
from diffident.differential.polynomial import Polynomial
from diffident.differential.task import Task
from diffident.table.prototypes import class_prototypes, squared_distances
from diffident.table.rounding import rounded

DISCRIMINATORS = ("linear", "logistic", "polynomial", "rbf", "mlp")
type Size = int | tuple[int, ...]
type SizeArgument = str | int | Sequence[int]  # as the user gives it

_MOST_CURVES = 128  # wider tables are images or embeddings, where curves cost much and add little
NO_KNOTS = np.empty((0, 2), np.float32)


def start_network(task: Task, discriminator: str, size: Size, rows: np.ndarray, rng: np.random.Generator) -> Network:
    """An untrained network. Only the labels of `rows` shape it."""
    dense = task.inputs.dense
    if discriminator == "mlp":
        assert isinstance(size, int)
        return _start_mlp(task, size, rng)
    if discriminator == "rbf":
        assert isinstance(size, int)
        return _start_rbf(task, size, rows, rng)
    polynomial = None
    if discriminator == "polynomial":
        degrees = np.broadcast_to(size, task.n_outputs).astype(np.int64)
        if task.inputs.sparse_width and not degrees.all():
            raise ValueError("Degree 0 cannot be used with text, sparse input or large categories. Use 1 or more.")
        polynomial = Polynomial.fit(dense, task.n_numbers, degrees)
    n_inputs = len(polynomial.allowed) if polynomial else dense.shape[1]
    weights = _zeros(NO_KNOTS, n_inputs, task.inputs.sparse_width, task.n_outputs, 0)
    weights.bias[:] = _base_outputs(task)
    return _network(LINEAR, weights, NO_KNOTS, polynomial)


def _network(kind: int, weights: Weights, knots: np.ndarray, polynomial: Polynomial | None = None) -> Network:
    return Network(kind, weights, np.arange(len(weights.dense), dtype=np.uint32), knots, polynomial)


def _base_outputs(task: Task) -> np.ndarray | float:
    """Rare events start at their overall rate, so that hidden units need not stand in for a bias."""
    if task.objective != "bernoulli":
        return 0.0
    return np.asarray(logit((task.targets.sum(axis=0) + 0.5) / (len(task.targets) + 1)))


def _zeros(knots: np.ndarray, n_dense: int, n_sparse: int, n_units: int, n_outputs: int) -> Weights:
    """`n_outputs` is 0 for a network without a hidden layer."""
    shapes = knots.shape, (n_dense, n_units), (1, n_units), (n_units, n_outputs), (1, n_outputs), (n_sparse, n_units)
    return Weights(*(np.zeros(shape, np.float32) for shape in shapes))


def _start_mlp(task: Task, n_units: int, rng: np.random.Generator) -> Network:
    dense = task.inputs.dense
    knots = place_knots(dense[:, : task.n_many_valued], rng) if task.n_many_valued <= _MOST_CURVES else NO_KNOTS
    weights = _zeros(knots, dense.shape[1], task.inputs.sparse_width, n_units, task.n_outputs)
    for array, spread in [
        (weights.dense, 0.5 / np.sqrt(max(dense.shape[1], 1))),
        (weights.sparse, 0.02),
        (weights.bias, 0.3),
        (weights.output, 0.3 / np.sqrt(n_units)),
    ]:
        rng.standard_normal(dtype=np.float32, out=array)
        array *= spread
    weights.bias[:] += 2 / np.sqrt(n_units)  # a net of very few units cannot afford a dead one
    weights.output_bias[:] = _base_outputs(task)
    return _network(MLP, weights, knots)


def place_knots(columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Knots at evenly spaced ranks, where a value that n rows share counts as sqrt(n).

    That gives a column which is mostly one value, such as zero, knots in its tail too.
    """
    n_rows, n_columns = columns.shape
    if not n_columns:
        return NO_KNOTS
    n_knots = int(np.clip(np.sqrt(n_rows) / 3.5, 4, MAX_KNOTS))
    ordered = np.sort(columns[rng.choice(n_rows, 20_000) if n_rows > 20_000 else slice(None)].T, axis=1)
    ends_run = np.append(ordered[:, 1:] > ordered[:, :-1], np.ones((n_columns, 1), bool), axis=1)
    shares = np.linspace(0, 1, n_knots)
    knots = np.full((n_columns, n_knots), np.inf, np.float32)
    for column, values in enumerate(ordered):
        ends = np.flatnonzero(ends_run[column])
        if len(ends) > n_knots:
            ranks = np.cumsum(np.sqrt(ends - np.append(-1, ends[:-1])))
            ends = ends[np.unique(np.searchsorted(ranks, shares * ranks[-1]))]
        knots[column, : len(ends)] = _rounded_knots(values[ends].astype(np.float64))
    return knots


def _rounded_knots(knots: np.ndarray) -> np.ndarray:
    """Each moves by a little of the way to its nearer neighbour, and the two ends move outwards."""
    gaps = np.minimum(np.diff(knots, prepend=-np.inf, append=np.inf), 1.0)
    steps = np.minimum(gaps[:-1], gaps[1:]) / 8
    moved = rounded(knots, steps)
    moved[0], moved[-1] = rounded(knots[0], steps[0], np.floor), rounded(knots[-1], steps[-1], np.ceil)
    return moved


def _start_rbf(task: Task, per_class: int, rows: np.ndarray, rng: np.random.Generator) -> Network:
    """Gaussians on k-means centres of each class, each voting for its own class."""
    inputs = task.inputs
    sample = rows if len(rows) <= 20_000 else rng.choice(rows, 20_000, replace=False)
    points = inputs.dense[sample]
    if inputs.sparse_width:
        points = sparse.hstack([sparse.csr_array(points), inputs.matrix[sample]], format="csr")
    centers, owners = class_prototypes(points, task.target_indices[sample], task.n_outputs, per_class, rng)
    # A class too rare for a prototype of its own gets one at the centre of all rows, free to move.
    without = np.setdiff1d(np.arange(task.n_outputs), owners)
    centers = np.vstack([centers, 0.01 * rng.standard_normal((len(without), centers.shape[1]))])
    owners = np.concatenate([owners, without])
    gamma = 0.7 / max(float(np.mean(squared_distances(points[:2000], centers).min(axis=1))), 0.1)

    n_dense = inputs.dense.shape[1]
    weights = _zeros(NO_KNOTS, n_dense, inputs.sparse_width, len(centers), task.n_outputs)
    weights.dense[:], weights.sparse[:] = np.split(2 * gamma * centers.T, [n_dense])
    weights.bias[:] = -gamma * np.sum(centers**2, axis=1)
    weights.output[np.arange(len(owners)), owners] = 1 if task.objective == "mse" else 5
    return _network(RBF, weights, NO_KNOTS)

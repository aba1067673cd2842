"""Training on a few combinations of many redundant inputs, such as pixels or spectra.

If the columns of B span the directions in which the inputs x vary, little is lost by keeping the first
layer to B @ v. As x @ (B @ v) = (x @ B) @ v, it can be trained on the short rows x @ B. The network
then holds B @ v like any other first layer.
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from diffident.differential.forward import LINEAR
from diffident.differential.network import NO_PLACES, Network, Prepared
from diffident.differential.task import Task

_DIRECTIONS = 128
_LEAST_SAVING = 3  # inputs per coordinate
_CELLS_TO_FIND, _ROWS_TO_CHECK = 1_600_000, 300
_MOST_LOST = 0.125  # of all variance
_MOST_APART = 8  # for each reason
_TELLING = 0.15  # a squared correlation that chance does not reach, so held-out labels give nothing away
_PLENTY = 30  # rows per input, past which dropout is not needed
_TYPICAL_SIZE = 0.7  # of a coordinate, as of a scaled number


@dataclass
class Subspace:
    basis: np.ndarray  # inputs by coordinates; its columns are orthogonal
    prepared: Prepared  # the coordinates of every row
    bears_dropout: bool

    def reduced(self, network: Network) -> Network:
        """The nearest network that reads coordinates. It shares every array but the first layer."""
        dense = self.basis.T @ network.weights.dense / np.sum(self.basis**2, axis=0)[:, None]
        used = np.arange(len(dense), dtype=np.uint32)
        return replace(network, weights=network.weights._replace(dense=dense), used=used)


def may_have_subspace(network: Network) -> bool:
    """A linear model gains little time, and needs every direction that it can get."""
    return network.kind != LINEAR and not len(network.knots) and len(network.used) > _LEAST_SAVING * _DIRECTIONS


def _largest(values: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
    eligible = np.flatnonzero(is_eligible)
    return eligible[np.argsort(-values[eligible])[:_MOST_APART]]


def _squared_correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    covariances = left.T @ (right - right.mean(axis=0)) / len(left)
    return np.asarray(covariances**2 / (np.outer(left.var(axis=0), right.var(axis=0)) + 1e-9))


def find_subspace(task: Task, used: np.ndarray) -> Subspace | None:
    """None unless it saves time, and rows that had no part in finding it lose little."""
    inputs, rng = task.inputs, np.random.default_rng(0)
    is_mixed = used < task.n_many_valued  # a rare category or flag would be lost in a mixture
    if inputs.n_rows < 2 * _ROWS_TO_CHECK or len(used) < _LEAST_SAVING * (_DIRECTIONS + np.sum(~is_mixed)):
        return None
    n_finding = max(_CELLS_TO_FIND // len(used), 5 * _DIRECTIONS)
    rows = rng.choice(inputs.n_rows, min(inputs.n_rows, _ROWS_TO_CHECK + n_finding), replace=False)
    fresh, sample = np.split(inputs.dense[rows].take(used, axis=1) * is_mixed, [_ROWS_TO_CHECK])
    directions = randomized_svd(sample, _DIRECTIONS, n_iter=1, flip_sign=False, random_state=0)[2].T
    lost, variance = np.mean((fresh - fresh @ directions @ directions.T) ** 2, axis=0), fresh.var(axis=0)
    if not lost.sum() < _MOST_LOST * variance.sum():
        return None
    # A number that the others do not explain, such as a price beside an image, stays itself too. So does one that
    # says much of the target alone. Mixed with the rest, either would take far more rows to find.
    own_share = lost / (variance + 1e-9) + np.sum(directions**2, axis=1)
    is_mixed[_largest(own_share * variance, own_share > 0.5)] = False
    telling = _squared_correlations(sample, task.targets[task.target_indices[rows[_ROWS_TO_CHECK:]]]).max(axis=1)
    is_mixed[_largest(telling, telling > _TELLING)] = False

    # Principal components are learned fastest, but dropout would strike whole ones. A random turn spreads them out.
    mixing, apart = np.linalg.qr(directions[is_mixed])[0], np.flatnonzero(~is_mixed)
    if is_turned := inputs.n_rows < _PLENTY * len(used):
        mixing = mixing @ np.linalg.qr(rng.standard_normal((_DIRECTIONS, _DIRECTIONS), np.float32))[0]
    basis = np.zeros((inputs.dense.shape[1], _DIRECTIONS + len(apart)), np.float32)
    size = np.sqrt(np.mean((fresh[:, is_mixed] @ mixing) ** 2))
    basis[used[is_mixed], :_DIRECTIONS] = mixing * (_TYPICAL_SIZE / size)
    basis[used[apart], _DIRECTIONS + np.arange(len(apart))] = 1
    coordinates = Prepared(inputs._replace(dense=inputs.dense @ basis), NO_PLACES)
    return Subspace(basis[used], coordinates, is_turned)

"""A net with one hidden layer that takes a step for every row, and grows as features and outputs appear.

    g = relu(sum_k amounts[k] * first[inputs[k]]) @ head.T

Input 0 and unit 0 are the biases. It is updated as in batch training: by AdaGrad per input, and Adam for the head.
"""

from typing import NamedTuple

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.differential.descent import adagrad, adam
from diffident.differential.objectives import ONE, ZERO
from diffident.stream.scaling import cleared, grown

FIRST_SUM = np.float32(1e-3)
_KEPT_SUM = np.float32(0.999)  # AdaGrad's sums leak, or learning would stop and drift go unfollowed
_CREDIBLE_ODDS = np.float32(12)
_FEW_ENTRIES = 8
_SLOWING, _LEAST_LR_SCALE = 3000, 0.3
_RANDOM_INPUTS = 1024  # later inputs are mostly rare words, which should start out saying nothing


@stored("StreamNet", "first squares head", is_stream=True)
class StreamNet(NamedTuple):
    first: np.ndarray  # inputs by units
    squares: np.ndarray  # AdaGrad's sum for each input
    head: np.ndarray  # weights and Adam's two moments, each outputs by units

    @classmethod
    def start(cls, n_units: int, seed: int) -> StreamNet:
        bias = np.random.default_rng([seed, n_units]).normal(0, 0.5, (1, n_units)).astype(np.float32)
        return cls(bias, np.full((1, 1), FIRST_SUM), np.zeros((3, 0, n_units), np.float32))

    def with_inputs(self, n_inputs: int, spread: float, seed: int) -> StreamNet:
        n_old, n_units = self.first.shape
        if n_inputs <= n_old:
            return self
        first = grown(self.first, n_inputs)
        new = first[n_old:_RANDOM_INPUTS]
        new[:] = np.random.default_rng([seed, n_units, n_old]).normal(0, spread, new.shape)
        return StreamNet(first, grown(self.squares, n_inputs, fill=float(FIRST_SUM)), self.head)

    def without_inputs(self, inputs: np.ndarray) -> StreamNet:
        return StreamNet(cleared(self.first, inputs), cleared(self.squares, inputs, float(FIRST_SUM)), self.head)

    def without_outputs(self, outputs: np.ndarray) -> StreamNet:
        head = self.head.copy()
        head[:, outputs] = 0
        return self._replace(head=head)

    def with_outputs(self, at: int, n_new: int, seed: int) -> StreamNet:
        if n_new <= 0:
            return self
        _, n_old, width = self.head.shape
        new = np.zeros((3, n_new, width), np.float32)
        new[0] = np.random.default_rng([seed, width, n_old]).normal(0, 0.1 / np.sqrt(width), (n_new, width))
        return self._replace(head=np.concatenate([self.head[:, :at], new, self.head[:, at:]], axis=1))


@kernel
def lr_scale_after(n_rows: float) -> float:
    """Learning slows down, but never stops."""
    return max(1 / np.sqrt(1 + n_rows / _SLOWING), _LEAST_LR_SCALE)


@kernel
def shorten(odds: float) -> float:
    """Keep the order of long log odds, but not their size. It needs no logarithm, and so vectorises."""
    shortened: float = odds / np.sqrt(ONE + abs(odds) / _CREDIBLE_ODDS)
    return shortened


@kernel
def sparse_product(weights: np.ndarray, inputs: np.ndarray, amounts: np.ndarray, n_entries: int) -> np.ndarray:
    width, whole = weights.shape[1], n_entries - n_entries % 4
    sums = np.zeros(width, np.float32)
    for k in range(0, whole, 4):
        l0, l1, l2, l3 = inputs[k], inputs[k + 1], inputs[k + 2], inputs[k + 3]
        v0, v1, v2, v3 = amounts[k], amounts[k + 1], amounts[k + 2], amounts[k + 3]
        for j in range(width):
            sums[j] += v0 * weights[l0, j] + v1 * weights[l1, j] + v2 * weights[l2, j] + v3 * weights[l3, j]
    for k in range(whole, n_entries):
        at, amount = inputs[k], amounts[k]
        for j in range(width):
            sums[j] += amount * weights[at, j]
    return sums


@kernel
def step_sparse(
    weights: np.ndarray,
    squares: np.ndarray,
    inputs: np.ndarray,
    amounts: np.ndarray,
    n_entries: int,
    gradients: np.ndarray,
    row: int,
    rate: float,
) -> None:
    """One step against `gradients[row]`, the gradient in what `sparse_product` gave."""
    for k in range(n_entries):
        squares[inputs[k], 0] = max(squares[inputs[k], 0] * _KEPT_SUM, FIRST_SUM)
    rate *= np.sqrt(weights.shape[1] / max(n_entries, _FEW_ENTRIES))  # the steps of a row's entries add up
    adagrad(weights, inputs, amounts.copy(), n_entries, gradients, row, squares, np.float32(rate))


@kernel
def forward(net: StreamNet, inputs: np.ndarray, amounts: np.ndarray, n_entries: int) -> tuple[np.ndarray, np.ndarray]:
    """The hidden units and the outputs."""
    head = net.head
    hidden, g = sparse_product(net.first, inputs, amounts, n_entries), np.empty(head.shape[1], np.float32)
    for j in range(len(hidden)):
        hidden[j] = hidden[j] if hidden[j] > ZERO else ZERO
    hidden[0] = ONE
    for i in range(len(g)):
        total = ZERO
        for j in range(len(hidden)):
            total += head[0, i, j] * hidden[j]
        g[i] = total
    return hidden, g


@kernel
def step(
    net: StreamNet,
    inputs: np.ndarray,
    amounts: np.ndarray,
    n_entries: int,
    hidden: np.ndarray,
    g_gradient: np.ndarray,
    first_rate: float,
    head_rate: float,
) -> None:
    first, squares, head = net
    n_outputs, n_units = len(g_gradient), len(hidden)
    a_gradient, head_gradient = np.zeros((1, n_units), np.float32), np.empty((n_outputs, n_units), np.float32)
    for i in range(n_outputs):
        pull = g_gradient[i]
        for j in range(n_units):
            a_gradient[0, j] += pull * head[0, i, j]
            head_gradient[i, j] = pull * hidden[j]
    for j in range(n_units):
        a_gradient[0, j] = a_gradient[0, j] if hidden[j] > ZERO else ZERO
    a_gradient[0, 0] = 0
    step_sparse(first, squares, inputs, amounts, n_entries, a_gradient, 0, first_rate)
    flat = head.reshape(3, -1)
    adam(flat[0], head_gradient.reshape(-1), flat[1], flat[2], np.float32(head_rate), ONE)

"""A net with one hidden layer that takes a step for every row, and grows as features and outputs appear.

    g = relu(sum_k amounts[k] * first[lines[k]]) @ head.T

Line 0 and unit 0 are the biases. The update rules are those of batch training: AdaGrad by line, and Adam for the head.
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
_SLOWING, _LEAST_PACE = 3000, 0.3
_RANDOM_LINES = 1024  # later lines are mostly rare words, which should start out saying nothing


@stored("StreamNet", "first squares head", is_stream=True)
class Net(NamedTuple):
    first: np.ndarray  # lines by units
    squares: np.ndarray  # AdaGrad's sum for each line
    head: np.ndarray  # weights and Adam's two moments, each outputs by units

    @classmethod
    def start(cls, n_units: int, seed: int) -> Net:
        bias = np.random.default_rng([seed, n_units]).normal(0, 0.5, (1, n_units)).astype(np.float32)
        return cls(bias, np.full((1, 1), FIRST_SUM), np.zeros((3, 0, n_units), np.float32))

    def with_lines(self, n_lines: int, spread: float, seed: int) -> Net:
        n_old, n_units = self.first.shape
        if n_lines <= n_old:
            return self
        first = grown(self.first, n_lines)
        new = first[n_old:_RANDOM_LINES]
        new[:] = np.random.default_rng([seed, n_units, n_old]).normal(0, spread, new.shape)
        return Net(first, grown(self.squares, n_lines, fill=float(FIRST_SUM)), self.head)

    def without_lines(self, lines: np.ndarray) -> Net:
        return Net(cleared(self.first, lines), cleared(self.squares, lines, float(FIRST_SUM)), self.head)

    def without_outputs(self, outputs: np.ndarray) -> Net:
        head = self.head.copy()
        head[:, outputs] = 0
        return self._replace(head=head)

    def with_outputs(self, at: int, n_new: int, seed: int) -> Net:
        if n_new <= 0:
            return self
        _, n_old, width = self.head.shape
        new = np.zeros((3, n_new, width), np.float32)
        new[0] = np.random.default_rng([seed, width, n_old]).normal(0, 0.1 / np.sqrt(width), (n_new, width))
        return self._replace(head=np.concatenate([self.head[:, :at], new, self.head[:, at:]], axis=1))


@kernel
def pace_after(n_rows: float) -> float:
    """Learning slows down, but never stops."""
    return max(1 / np.sqrt(1 + n_rows / _SLOWING), _LEAST_PACE)


@kernel
def shorten(odds: float) -> float:
    """Keep the order of long log odds, but not their size. It needs no logarithm, and so vectorises."""
    return odds / np.sqrt(ONE + abs(odds) / _CREDIBLE_ODDS)


@kernel
def add_lines(weights: np.ndarray, lines: np.ndarray, amounts: np.ndarray, n_entries: int) -> np.ndarray:
    width, whole = weights.shape[1], n_entries - n_entries % 4
    sums = np.zeros(width, np.float32)
    for k in range(0, whole, 4):
        l0, l1, l2, l3 = lines[k], lines[k + 1], lines[k + 2], lines[k + 3]
        v0, v1, v2, v3 = amounts[k], amounts[k + 1], amounts[k + 2], amounts[k + 3]
        for j in range(width):
            sums[j] += v0 * weights[l0, j] + v1 * weights[l1, j] + v2 * weights[l2, j] + v3 * weights[l3, j]
    for k in range(whole, n_entries):
        line, amount = lines[k], amounts[k]
        for j in range(width):
            sums[j] += amount * weights[line, j]
    return sums


@kernel
def step_lines(
    weights: np.ndarray,
    squares: np.ndarray,
    lines: np.ndarray,
    amounts: np.ndarray,
    n_entries: int,
    gradients: np.ndarray,
    row: int,
    rate: float,
) -> None:
    """One step against `gradients[row]`, the gradient in what `add_lines` gave."""
    for k in range(n_entries):
        squares[lines[k], 0] = max(squares[lines[k], 0] * _KEPT_SUM, FIRST_SUM)
    rate *= np.sqrt(weights.shape[1] / max(n_entries, _FEW_ENTRIES))  # the steps of a row's entries add up
    adagrad(weights, lines, amounts.copy(), n_entries, gradients, row, squares, np.float32(rate))


@kernel
def forward(net: Net, lines: np.ndarray, amounts: np.ndarray, n_entries: int) -> tuple[np.ndarray, np.ndarray]:
    """The hidden units and the outputs."""
    head = net.head
    hidden, g = add_lines(net.first, lines, amounts, n_entries), np.empty(head.shape[1], np.float32)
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
    net: Net,
    lines: np.ndarray,
    amounts: np.ndarray,
    n_entries: int,
    hidden: np.ndarray,
    g_gradient: np.ndarray,
    line_rate: float,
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
    step_lines(first, squares, lines, amounts, n_entries, a_gradient, 0, line_rate)
    flat = head.reshape(3, -1)
    adam(flat[0], head_gradient.reshape(-1), flat[1], flat[2], np.float32(head_rate), ONE)

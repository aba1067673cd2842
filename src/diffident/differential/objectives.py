"""What training minimises, and its gradient in the discriminants `g`.

Each row points at one entry of a table of targets. For classes it holds gains: what each
answer saves against the row's costliest one, so the identity matrix counts correct answers.
For regression it holds the values to predict.

With p = softmax(g / width):

    COUNT     sum_j gain_j * (1 - p_j ** q) / q
    SQUARED   sum_j (g_j - target_j) ** 2 / 2
    BERNOULLI sum_j log(1 + exp(g_j)) - target_j * g_j
    TWEEDIE   the loss whose gradient is (mean_j - target_j) / mean_j ** q, with mean = exp(g)

COUNT is cross-entropy at q = 0. At q = 1 it is the smooth count of errors,
expit(-differential / width), where the differential is g_true minus the soft maximum of its
rivals; with costs it is the smooth total cost, up to a constant. At every q the best answer is
the one of least expected cost.

TWEEDIE is for sizes. At every q its minimum is their mean; a higher q weighs small ones more.
"""

import numpy as np

from diffident.core.compiled import kernel

COUNT, SQUARED, BERNOULLI, TWEEDIE = range(4)

ZERO, ONE = np.float32(0), np.float32(1)
EXP_RANGE = np.float32(30)
_EXP_TERMS = tuple(np.float32(1 / n) for n in (64, 720, 120, 24, 6, 2))


@kernel
def exponentiate(values: np.ndarray) -> None:
    """Replace a flat array by exp(values), within [-30, 30] and to about five digits.

    A series for exp(x / 64), squared six times. Unlike the C library's exp, it vectorises.
    """
    shrink, c6, c5, c4, c3, c2 = _EXP_TERMS
    for i in range(len(values)):
        x = min(max(values[i], -EXP_RANGE), EXP_RANGE) * shrink
        power = ONE + x * (ONE + x * (c2 + x * (c3 + x * (c4 + x * (c5 + x * c6)))))
        for _ in range(6):
            power *= power
        values[i] = power


@kernel
def softmax_numerators(g: np.ndarray, sharpness: np.float32) -> None:
    """Replace `g` by exp(sharpness * (g - the row's largest))."""
    for i in range(len(g)):
        top = g[i, 0]
        for j in range(g.shape[1]):
            top = g[i, j] if g[i, j] > top else top
        for j in range(g.shape[1]):
            g[i, j] = (g[i, j] - top) * sharpness
    exponentiate(g.reshape(-1))


@kernel
def replace_by_gradient(
    g: np.ndarray, targets: np.ndarray, target_indices: np.ndarray, objective: int, q: np.float32, width: np.float32
) -> None:
    """Overwrite each row of `g` with the gradient of its loss against `targets[target_indices[row]]`."""
    n_rows, n_outputs = g.shape
    if objective != COUNT:
        if objective != SQUARED:
            exponentiate(g.reshape(-1))
        for i in range(n_rows):
            for j in range(n_outputs):
                mean = g[i, j] / (ONE + g[i, j]) if objective == BERNOULLI else g[i, j]
                g[i, j] = mean - targets[target_indices[i], j]
                if objective == TWEEDIE:
                    g[i, j] /= mean**q
        return

    # gradient_j = (p_j * sum_k pull_k - pull_j) / width, with pull_j = gain_j * p_j ** q
    sharpness = ONE / width
    softmax_numerators(g, sharpness)
    pull = np.empty(n_outputs, g.dtype)
    for i in range(n_rows):
        target = target_indices[i]
        total = ZERO
        for j in range(n_outputs):
            total += g[i, j]
            pull[j] = targets[target, j]
        total_pull = ZERO
        for j in range(n_outputs):
            if pull[j] != 0:
                pull[j] *= (g[i, j] / total) ** q
                total_pull += pull[j]
        total_pull /= total
        for j in range(n_outputs):
            g[i, j] = (g[i, j] * total_pull - pull[j]) * sharpness

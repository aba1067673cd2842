"""The compiled training loop: sampling rows, the backward pass and the update."""

from typing import NamedTuple

import numpy as np

from diffident.core.compiled import kernel
from diffident.differential.forward import (
    FRACTION_BITS,
    FRACTION_MASK,
    FRACTION_STEP,
    LINEAR,
    MASK_PERIOD,
    MLP,
    Weights,
    entry_buffers,
    forward,
    kept_entries,
    locate_on_curves,
)
from diffident.differential.objectives import ONE, ZERO, exponentiate, replace_by_gradient
from diffident.table.inputs import Inputs

_MOMENTUM, _MEMORY = np.float32(0.8), np.float32(0.97)
# Keeps the moments of idle weights from decaying into denormal numbers, which are very slow.
_TINY = np.float32(1e-15)
_EPSILON = np.float32(1e-8)
_RAREST_VISIT = np.float32(0.05)
_DECAY_EVERY = 32
_HALF = np.float32(0.5)
SPARSE = Weights._fields.index("sparse")


class Schedule(NamedTuple):
    """`lr_scale` and `q` have one entry per step."""

    lr_scale: np.ndarray  # multiplies every learning rate
    q: np.ndarray
    width: np.float32


class Rates(NamedTuple):
    """One entry per array of `Weights`, but for `sparsity`."""

    learning: np.ndarray
    decay: np.ndarray
    sparsity: np.float32  # pulls all the weights of one input towards zero together


@kernel
def output_gradient(
    g: np.ndarray,
    targets: np.ndarray,
    target_indices: np.ndarray,
    objective: int,
    q: np.float32,
    width: np.float32,
    squash: bool,
) -> None:
    """`replace_by_gradient`, through the logistic function if `squash`."""
    if not squash:
        replace_by_gradient(g, targets, target_indices, objective, q, width)
        return
    flat = g.reshape(-1)
    exponentiate(flat)
    slope = np.empty_like(flat)
    for k in range(len(flat)):
        flat[k] /= ONE + flat[k]
        slope[k] = flat[k] * (ONE - flat[k])
    replace_by_gradient(g, targets, target_indices, objective, q, width)
    for k in range(len(flat)):
        flat[k] *= slope[k]


@kernel
def _sum_rows(matrix: np.ndarray, out: np.ndarray) -> None:
    for j in range(matrix.shape[1]):
        out[0, j] = 0
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            out[0, j] += matrix[i, j]


@kernel
def backward(
    kind: int,
    weights: Weights,
    used: np.ndarray,
    places: np.ndarray,
    mask: np.ndarray,
    mask_starts: np.ndarray,
    x: np.ndarray,
    hidden: np.ndarray,
    slope: np.ndarray,
    g_gradient: np.ndarray,
    gradient: Weights,
) -> np.ndarray:
    """Fill `gradient` after `forward`, but for its sparse part. Return the gradient of the first layer's sums."""
    curves, dense, bias, output, output_bias, _ = gradient
    n_rows, n_units = hidden.shape
    a_gradient = g_gradient
    if kind != LINEAR:
        _sum_rows(g_gradient, output_bias)
        np.dot(hidden.T, g_gradient, output)
        a_gradient = np.empty_like(hidden)
        np.dot(g_gradient, weights.output.T, a_gradient)
        for i in range(n_rows):
            if kind == MLP:
                for j in range(n_units):
                    a_gradient[i, j] *= slope[i, j]
            else:
                mean = ZERO
                for j in range(n_units):
                    mean += a_gradient[i, j] * hidden[i, j]
                for j in range(n_units):
                    a_gradient[i, j] = (a_gradient[i, j] - mean) * hidden[i, j]
    _sum_rows(a_gradient, bias)
    if len(dense):
        np.dot(x.T, a_gradient, dense)

    n_curves, n_knots = curves.shape
    if n_curves:
        x_gradient = np.empty((n_rows, n_curves), x.dtype)
        np.dot(a_gradient, weights.dense[:n_curves].T, x_gradient)
        for j in range(n_curves):
            for k in range(n_knots):
                curves[j, k] = 0
        for i in range(n_rows):
            kept = mask[mask_starts[i] :]
            for j in range(n_curves):
                place, pull = places[i, used[j]], x_gradient[i, j] * kept[j]
                segment = np.uint32(place >> FRACTION_BITS)
                upper = pull * np.float32(place & FRACTION_MASK) * FRACTION_STEP
                curves[j, segment] += pull - upper
                curves[j, segment + np.uint32(1)] += upper
    return a_gradient


@kernel
def adagrad(
    sparse: np.ndarray,
    columns: np.ndarray,
    amounts: np.ndarray,
    n_entries: int,
    a_gradient: np.ndarray,
    row: int,
    squares: np.ndarray,
    rate: np.float32,
) -> None:
    """The step for one row's entries. It overwrites `amounts`."""
    size = ZERO
    for j in range(sparse.shape[1]):
        size += a_gradient[row, j] * a_gradient[row, j]
    for k in range(n_entries):
        squares[columns[k], 0] += amounts[k] * amounts[k] * size
        amounts[k] *= rate / np.sqrt(squares[columns[k], 0])
    for k in range(n_entries):
        column, amount = columns[k], amounts[k]
        for j in range(sparse.shape[1]):
            sparse[column, j] -= amount * a_gradient[row, j]


@kernel
def sparse_step(
    sparse: np.ndarray,
    inputs: Inputs,
    rows: np.ndarray,
    mask: np.ndarray,
    mask_starts: np.ndarray,
    a_gradient: np.ndarray,
    squares: np.ndarray,
    rate: np.float32,
) -> None:
    """AdaGrad with one running sum for the weights of each input, applied entry by entry.

    A batch touches few inputs, and Adam's three further copies of the weights would cost five times as much.
    """
    columns, amounts = entry_buffers(inputs.starts, rows)
    for i in range(len(rows)):
        n_kept = kept_entries(inputs, rows[i], mask, mask_starts[i], columns, amounts)
        adagrad(sparse, columns, amounts, n_kept, a_gradient, i, squares, rate)


@kernel
def adam(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    rate: np.float32,
    kept: np.float32,
) -> None:
    """One step of Adam with decoupled decay on flat arrays."""
    for k in range(len(weights)):
        pull = gradient[k] + _TINY
        mean[k] = _MOMENTUM * mean[k] + (ONE - _MOMENTUM) * pull
        square[k] = _MEMORY * square[k] + (ONE - _MEMORY) * pull * pull
        weights[k] = kept * weights[k] - rate * mean[k] / (np.sqrt(square[k]) + _EPSILON)


@kernel
def _draw_batch(need: np.ndarray, cursor: int, enough: np.float32, chosen: np.ndarray, boosts: np.ndarray) -> int:
    """Walk on from `cursor`, choosing each row with a chance in proportion to its `need`.

    Rows far on the right side have almost no gradient, so most of their visits can be skipped.
    `boosts` undoes the unequal chances. Returns the new cursor, which counts on past the end.
    """
    n_chosen, credit, at = 0, ZERO, cursor % len(need)
    while n_chosen < len(chosen):
        chance = min(ONE, max(_RAREST_VISIT, need[at] / enough))
        credit += chance
        if credit >= ONE:
            credit -= ONE
            chosen[n_chosen], boosts[n_chosen] = at, ONE / chance
            n_chosen += 1
        cursor += 1
        at = at + 1 if at + 1 < len(need) else 0
    return cursor


@kernel
def descend(
    kind: int,
    weights: Weights,
    used: np.ndarray,
    knots: np.ndarray,
    inputs: Inputs,
    known_places: np.ndarray,
    order: np.ndarray,
    targets: np.ndarray,
    target_indices: np.ndarray,
    row_weights: np.ndarray,
    objective: int,
    squash: bool,
    allowed: np.ndarray,
    schedule: Schedule,
    rates: Rates,
    mask: np.ndarray,
    batch_size: int,
    seed: int,
    need: np.ndarray,
    gradient: Weights,
    mean: Weights,
    square: Weights,
) -> None:
    """Take one step for each entry of `schedule`, on the rows in `order`.

    `need` holds the size of each row's latest gradient, by its position in `order`. `allowed`,
    unless empty, multiplies the dense weights after every step.
    """
    dense, sparse = weights.dense, weights.sparse
    n_units, n_outputs = weights.bias.shape[1], targets.shape[1]
    x = np.empty((batch_size, len(dense)), dense.dtype)
    hidden = np.empty((batch_size, n_units), dense.dtype)
    slope = np.empty((batch_size, n_units), dense.dtype)
    g = np.empty((batch_size, n_outputs), dense.dtype)
    places = np.empty((batch_size, len(knots)), np.uint16)
    boosts = np.empty(batch_size, dense.dtype)
    chosen, rows = np.empty(batch_size, np.int64), np.empty(batch_size, np.int64)
    mask_starts, batch_indices = np.empty(batch_size, np.int64), np.empty(batch_size, np.int64)
    total_need = 0.0
    for k in range(len(need)):
        total_need += need[k]

    cursor = seed
    for step in range(len(schedule.lr_scale)):
        before = cursor
        cursor = _draw_batch(need, cursor, np.float32(max(total_need / len(need), 1e-12)), chosen, boosts)
        share = ONE / np.float32(cursor - before)
        for i in range(batch_size):
            rows[i] = order[chosen[i]]
            batch_indices[i] = target_indices[rows[i]]
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
            mask_starts[i] = (seed >> 16) & (MASK_PERIOD - 1)

        locate_on_curves(inputs.dense, rows, knots, known_places, places)
        forward(kind, weights, used, inputs, places, rows, mask, mask_starts, x, hidden, slope, g, batch_size < 0)
        output_gradient(g, targets, batch_indices, objective, schedule.q[step], schedule.width, squash)
        for i in range(batch_size):
            weight, size = row_weights[rows[i]], ZERO
            factor = weight * boosts[i] * share
            for j in range(n_outputs):
                size += abs(g[i, j])
                g[i, j] *= factor
            earlier = need[chosen[i]]
            need[chosen[i]] = max(size * weight, _HALF * earlier)  # one easy visit may be luck
            total_need += need[chosen[i]] - earlier
        a_gradient = backward(kind, weights, used, places, mask, mask_starts, x, hidden, slope, g, gradient)

        lr_scale = schedule.lr_scale[step]
        for part in range(SPARSE):
            rate = lr_scale * rates.learning[part]
            w, pull = weights[part].reshape(-1), gradient[part].reshape(-1)
            adam(w, pull, mean[part].reshape(-1), square[part].reshape(-1), rate, ONE - rate * rates.decay[part])
        if len(sparse):
            sparse_step(
                sparse, inputs, rows, mask, mask_starts, a_gradient, square.sparse, lr_scale * rates.learning[SPARSE]
            )
            if step % _DECAY_EVERY == 0:  # it touches every input, used or not
                flat, kept = sparse.reshape(-1), ONE - lr_scale * rates.decay[SPARSE] * np.float32(_DECAY_EVERY)
                for k in range(len(flat)):
                    flat[k] *= kept

        shrink = lr_scale * rates.sparsity
        for i in range(len(dense) if shrink > 0 else 0):
            size = _TINY
            for j in range(n_units):
                size += dense[i, j] * dense[i, j]
            factor = max(ZERO, ONE - shrink * np.sqrt(np.float32(n_units) / size))
            for j in range(n_units):
                dense[i, j] *= factor
        for i in range(len(allowed)):
            for j in range(n_units):
                dense[i, j] *= allowed[i, j]

"""The compiled forward pass of the one network behind every discriminator.

    x      = inputs + curves(inputs)        a learned piecewise-linear correction per number
    a      = x @ dense + sparse_inputs @ sparse + bias
    g      = a                              LINEAR
    g      = ramp(a) @ output + output_bias        MLP
    g      = softmax(a) @ output + output_bias     RBF

softmax(a) is a layer of normalised Gaussians: exp(-gamma * |x - c| ** 2), divided by its sum over
the prototypes c, is the softmax of 2 * gamma * c @ x - gamma * |c| ** 2, which is linear in x.
"""

from typing import NamedTuple

import numpy as np

from diffident.core.compiled import kernel, ordered_kernel
from diffident.core.stored_types import stored
from diffident.differential.objectives import ONE, ZERO, softmax_numerators
from diffident.table.inputs import Inputs

LINEAR, MLP, RBF = range(3)

# The ramp is 0 below 0, a parabola up to here, then a line. The parabola lets few units form
# products and curved boundaries; the line keeps far rows from exploding.
RAMP_END = np.float32(3)
_HALF = np.float32(0.5)

# A place on a curve is 16 bits: the segment, then the fraction of the way along it.
MAX_KNOTS = 64
FRACTION_BITS = 10
FRACTION_MASK = (1 << FRACTION_BITS) - 1
FRACTION_STEP = np.float32(1 / FRACTION_MASK)

MASK_PERIOD = 1 << 13
ROWS_PER_CALL = 256


@stored("Weights", "curves dense bias output output_bias sparse")
class Weights(NamedTuple):
    """All two-dimensional float32, so that a kernel can loop over them. Unused ones are empty."""

    curves: np.ndarray
    dense: np.ndarray
    bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray
    sparse: np.ndarray


@kernel
def locate_on_curves(
    dense: np.ndarray, rows: np.ndarray, knots: np.ndarray, known: np.ndarray, places: np.ndarray
) -> None:
    """Fill `places` for the first columns of `rows`: from `known` if it is not empty, or else by search.

    Rows of `knots` rise, and are padded with infinity.
    """
    n_curves, n_knots = knots.shape
    if len(known) or not n_curves:
        for i in range(len(rows)):
            for j in range(n_curves):
                places[i, j] = known[rows[i], j]
        return
    values, segments = np.empty(ROWS_PER_CALL, np.float32), np.empty(ROWS_PER_CALL, np.float32)
    for first in range(0, len(rows), ROWS_PER_CALL):
        n_rows = min(ROWS_PER_CALL, len(rows) - first)
        for j in range(n_curves):
            for i in range(n_rows):
                values[i], segments[i] = dense[rows[first + i], j], 0
            # Counting the knots below beats bisection, because it vectorises: over knots, or over rows.
            if n_rows == 1:
                n_below = 0
                for k in range(1, n_knots - 1):
                    n_below += knots[j, k] <= values[0]
                segments[0] = n_below
            else:
                for k in range(1, n_knots - 1):
                    knot = knots[j, k]
                    for i in range(n_rows):
                        segments[i] += ONE if knot <= values[i] else ZERO
            for i in range(n_rows):
                segment = np.uint32(segments[i])
                low, high = knots[j, segment], knots[j, segment + np.uint32(1)]
                fraction = min(max((values[i] - low) / (high - low), ZERO), ONE)
                places[first + i, j] = (segment << FRACTION_BITS) + (int(fraction * FRACTION_MASK) & FRACTION_MASK)


@ordered_kernel
def multiply_in_order(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """`out = left @ right`. BLAS may round a row differently from batch to batch; these loops never do.

    Four rows at a time share their reading of `right`, which is what limits the speed.
    """
    (depth, width), flat = right.shape, out.reshape(-1)
    n_blocked, deepest = len(left) - len(left) % 4, depth - depth % 4
    for k in range(len(flat)):
        flat[k] = 0
    for i in range(0, n_blocked, 4):
        for k in range(0, deepest, 4):
            a, b, c, d = _four(left, i, k), _four(left, i + 1, k), _four(left, i + 2, k), _four(left, i + 3, k)
            for j in range(width):
                column = right[k, j], right[k + 1, j], right[k + 2, j], right[k + 3, j]
                out[i, j] = _add_products(out[i, j], a, column)
                out[i + 1, j] = _add_products(out[i + 1, j], b, column)
                out[i + 2, j] = _add_products(out[i + 2, j], c, column)
                out[i + 3, j] = _add_products(out[i + 3, j], d, column)
    for i in range(len(left)):
        for k in range(0, 0 if i < n_blocked else deepest, 4):
            a = _four(left, i, k)
            for j in range(width):
                out[i, j] = _add_products(
                    out[i, j], a, (right[k, j], right[k + 1, j], right[k + 2, j], right[k + 3, j])
                )
        for k in range(deepest, depth):
            factor = left[i, k]
            for j in range(width):
                out[i, j] += factor * right[k, j]


@ordered_kernel
def _four(matrix: np.ndarray, i: int, k: int) -> tuple[float, ...]:
    return matrix[i, k], matrix[i, k + 1], matrix[i, k + 2], matrix[i, k + 3]


@ordered_kernel
def _add_products(total: float, a: tuple[float, ...], b: tuple[float, ...]) -> float:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, row_by_row: bool) -> None:
    if row_by_row or not len(right):
        multiply_in_order(left, right, out)
    else:
        np.dot(left, right, out)


@kernel
def entry_buffers(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    longest = 0
    for row in rows:
        longest = max(longest, starts[row + 1] - starts[row])
    return np.empty(longest + 4, np.uint32), np.empty(longest + 4, np.float32)


@kernel
def kept_entries(
    inputs: Inputs, row: int, mask: np.ndarray, mask_start: int, columns: np.ndarray, amounts: np.ndarray
) -> int:
    """Copy out the sparse entries of a row that dropout keeps, pad them to a multiple of four, and count them."""
    n_kept = 0
    for entry in range(inputs.starts[row], inputs.starts[row + 1]):
        kept = mask[(mask_start + entry) & (MASK_PERIOD - 1)]
        columns[n_kept], amounts[n_kept] = inputs.columns[entry], inputs.values[entry] * kept
        n_kept += kept != 0  # a branch here would be mispredicted half the time
    for k in range(n_kept, n_kept + 3):
        columns[k], amounts[k] = 0, 0
    return n_kept


@kernel
def forward(
    kind: int,
    weights: Weights,
    used: np.ndarray,
    inputs: Inputs,
    places: np.ndarray,
    rows: np.ndarray,
    mask: np.ndarray,
    mask_starts: np.ndarray,
    x: np.ndarray,
    hidden: np.ndarray,
    slope: np.ndarray,
    g: np.ndarray,
    row_by_row: bool,
) -> None:
    """Fill `g` for `rows`, and `x`, `hidden` and `slope` for the backward pass.

    `places` are those of the batch. `used` lists the dense columns that the network reads, in rising order.
    Input dropout multiplies row i by a stretch of `mask` that begins at `mask_starts[i]`.
    """
    curves, dense, bias, output, output_bias, sparse = weights
    table, starts = inputs.dense, inputs.starts
    n_rows, n_dense = x.shape
    n_units = bias.shape[1]
    for i in range(n_rows):
        row, x_i, kept = rows[i], x[i], mask[mask_starts[i] :]
        given = table[row]
        if n_dense == len(given):  # without the look-up, this loop vectorises
            for j in range(n_dense):
                x_i[j] = given[j] * kept[j]
        else:
            for j in range(n_dense):
                x_i[j] = given[used[j]] * kept[j]
        for j in range(len(curves)):
            place = places[i, used[j]]
            segment, fraction = np.uint32(place >> FRACTION_BITS), np.float32(place & FRACTION_MASK) * FRACTION_STEP
            low, high = curves[j, segment], curves[j, segment + np.uint32(1)]
            x_i[j] += (low + fraction * (high - low)) * kept[j]

    a = g if kind == LINEAR else hidden
    _multiply(x, dense, a, row_by_row)
    if len(sparse):
        columns, amounts = entry_buffers(starts, rows)
        for i in range(n_rows):
            n_kept = kept_entries(inputs, rows[i], mask, mask_starts[i], columns, amounts)
            for k in range(0, n_kept, 4):
                l0, l1, l2, l3 = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
                v0, v1, v2, v3 = amounts[k], amounts[k + 1], amounts[k + 2], amounts[k + 3]
                for j in range(n_units):
                    a[i, j] += v0 * sparse[l0, j] + v1 * sparse[l1, j] + v2 * sparse[l2, j] + v3 * sparse[l3, j]
    for i in range(n_rows):
        for j in range(n_units):
            a[i, j] += bias[0, j]
    if kind == LINEAR:
        return

    if kind == MLP:
        flat, flat_slope = hidden.reshape(-1), slope.reshape(-1)
        for k in range(len(flat)):
            rise = flat[k] if flat[k] > ZERO else ZERO
            rise = rise if rise < RAMP_END else RAMP_END
            flat_slope[k] = rise
            flat[k] = rise * (flat[k] - _HALF * rise)
    else:
        softmax_numerators(hidden, ONE)
        for i in range(n_rows):
            total = ZERO
            for j in range(n_units):
                total += hidden[i, j]
            for j in range(n_units):
                hidden[i, j] /= total
    _multiply(hidden, output, g, row_by_row)
    for i in range(n_rows):
        for j in range(g.shape[1]):
            g[i, j] += output_bias[0, j]


@kernel
def forward_all(
    kind: int,
    used: np.ndarray,
    knots: np.ndarray,
    known_places: np.ndarray,
    rows: np.ndarray,
    row_by_row: bool,
    mask: np.ndarray,
    hidden: np.ndarray,
    g: np.ndarray,
    curves: np.ndarray,
    dense: np.ndarray,
    bias: np.ndarray,
    output: np.ndarray,
    output_bias: np.ndarray,
    sparse: np.ndarray,
    table: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sparse_width: int,
) -> None:
    """Fill `g`, in batches as long as `hidden`. Passing tuples would take longer than one row's arithmetic."""
    weights = Weights(curves, dense, bias, output, output_bias, sparse)
    inputs, step = Inputs(table, starts, columns, values, sparse_width), len(hidden)
    x = np.empty((step, len(weights.dense)), np.float32)
    slope = np.empty_like(hidden)
    places, mask_starts = np.empty((step, len(knots)), np.uint16), np.empty(step, np.int64)
    for i in range(step):
        mask_starts[i] = 0
    for start in range(0, len(rows), step):
        batch = rows[start : start + step]
        n = len(batch)
        locate_on_curves(inputs.dense, batch, knots, known_places, places)
        forward(
            kind,
            weights,
            used,
            inputs,
            places,
            batch,
            mask,
            mask_starts,
            x[:n],
            hidden[:n],
            slope[:n],
            g[start : start + n],
            row_by_row,
        )

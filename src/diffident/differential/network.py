"""The one network behind every discriminator, and its forward pass.

    x      = inputs + curves(inputs)        a learned piecewise-linear correction per number
    a      = x @ dense + sparse_inputs @ sparse + bias
    g      = a                              LINEAR
    g      = ramp(a) @ output + output_bias        MLP
    g      = softmax(a) @ output + output_bias     RBF

softmax(a) is a layer of normalised Gaussians: exp(-gamma * |x - c| ** 2), divided by its sum over
the prototypes c, is the softmax of 2 * gamma * c @ x - gamma * |c| ** 2, which is linear in x.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffident.compiled import kernel
from diffident.differential.objectives import ONE, ZERO, softmax_numerators
from diffident.differential.polynomial import Polynomial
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
_KEEP_ALL = np.ones(MASK_PERIOD, np.float32)
_ROWS_PER_CALL = 256
_MOST_KNOWN_PLACES = 10_000_000  # looking them up is faster, but takes half as much memory as the inputs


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
    if len(known):
        for i in range(len(rows)):
            for j in range(n_curves):
                places[i, j] = known[rows[i], j]
        return
    values, segments = np.empty(_ROWS_PER_CALL, np.float32), np.empty(_ROWS_PER_CALL, np.float32)
    for first in range(0, len(rows), _ROWS_PER_CALL):
        n_rows = min(_ROWS_PER_CALL, len(rows) - first)
        for j in range(n_curves):
            for i in range(n_rows):
                values[i], segments[i] = dense[rows[first + i], j], 0
            for k in range(1, n_knots - 1):  # counting the knots below vectorises, and so beats bisection
                knot = knots[j, k]
                for i in range(n_rows):
                    segments[i] += ONE if knot <= values[i] else ZERO
            for i in range(n_rows):
                segment = np.uint32(segments[i])
                low, high = knots[j, segment], knots[j, segment + np.uint32(1)]
                fraction = min(max((values[i] - low) / (high - low), ZERO), ONE)
                places[first + i, j] = (segment << FRACTION_BITS) + (int(fraction * FRACTION_MASK) & FRACTION_MASK)


@kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, row_by_row: bool) -> None:
    """`out = left @ right`. BLAS may round a row differently from batch to batch; the loop never does."""
    depth, width = right.shape
    if depth and not row_by_row:
        np.dot(left, right, out)
        return
    for i in range(len(left)):
        total = out[i]
        for j in range(width):
            total[j] = 0
        for k in range(0, depth - 3, 4):
            a, b, c, d = left[i, k], left[i, k + 1], left[i, k + 2], left[i, k + 3]
            for j in range(width):
                total[j] += a * right[k, j] + b * right[k + 1, j] + c * right[k + 2, j] + d * right[k + 3, j]
        for k in range(depth - depth % 4, depth):
            a = left[i, k]
            for j in range(width):
                total[j] += a * right[k, j]


@kernel
def entry_buffers(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    longest = 0
    for row in rows:
        longest = max(longest, starts[row + 1] - starts[row])
    return np.empty(longest + 4, np.uint32), np.empty(longest + 4, np.float32)


@kernel
def kept_entries(
    inputs: Inputs, row: int, mask: np.ndarray, mask_start: int, lines: np.ndarray, amounts: np.ndarray
) -> int:
    """Copy out the sparse entries of a row that dropout keeps, pad them to a multiple of four, and count them."""
    n_kept = 0
    for entry in range(inputs.starts[row], inputs.starts[row + 1]):
        kept = mask[(mask_start + entry) & (MASK_PERIOD - 1)]
        lines[n_kept], amounts[n_kept] = inputs.columns[entry], inputs.values[entry] * kept
        n_kept += kept != 0  # a branch here would be mispredicted half the time
    for k in range(n_kept, n_kept + 3):
        lines[k], amounts[k] = 0, 0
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
    lines, amounts = entry_buffers(starts, rows)
    for i in range(n_rows):
        n_kept = kept_entries(inputs, rows[i], mask, mask_starts[i], lines, amounts)
        for k in range(0, n_kept, 4):
            l0, l1, l2, l3 = lines[k], lines[k + 1], lines[k + 2], lines[k + 3]
            v0, v1, v2, v3 = amounts[k], amounts[k + 1], amounts[k + 2], amounts[k + 3]
            for j in range(n_units):
                a[i, j] += v0 * sparse[l0, j] + v1 * sparse[l1, j] + v2 * sparse[l2, j] + v3 * sparse[l3, j]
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
def _evaluate(
    kind: int,
    weights: Weights,
    used: np.ndarray,
    knots: np.ndarray,
    inputs: Inputs,
    known_places: np.ndarray,
    rows: np.ndarray,
    step: int,
    mask: np.ndarray,
    row_by_row: bool,
) -> tuple[np.ndarray, np.ndarray]:
    n_units = weights.bias.shape[1]
    g = np.empty((len(rows), n_units if kind == LINEAR else weights.output_bias.shape[1]), np.float32)
    x = np.empty((step, len(weights.dense)), np.float32)
    hidden, slope = np.empty((step, n_units), np.float32), np.empty((step, n_units), np.float32)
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
    return g, hidden


class Prepared(NamedTuple):
    """Inputs as one network reads them: expanded if it is a polynomial, and placed on its curves.

    `places` is empty where they are to be found batch by batch.
    """

    inputs: Inputs
    places: np.ndarray


@dataclass
class Network:
    kind: int
    weights: Weights
    used: np.ndarray  # uint32 positions of the dense inputs that were not pruned
    knots: np.ndarray  # a row for each of the first dense inputs, pruned or not
    polynomial: Polynomial | None = None

    @property
    def n_units(self) -> int:
        return int(self.weights.bias.shape[1])

    @property
    def n_outputs(self) -> int:
        return int((self.weights.bias if self.kind == LINEAR else self.weights.output_bias).shape[1])

    @property
    def n_parameters(self) -> int:
        """Stored numbers that prediction needs; padding and weights fixed at zero are not among them."""
        n_weights = sum(array.size for array in self.weights[1:])
        n_on_curves = 2 * int(np.isfinite(self.knots[self.used[: len(self.weights.curves)]]).sum())
        n_positions = len(self.used) if len(self.used) and self.used[-1] >= len(self.used) else 0
        return n_weights + n_on_curves + n_positions + (self.polynomial.n_extra_parameters if self.polynomial else 0)

    def copy(self) -> "Network":
        return replace(self, weights=Weights(*(array.copy() for array in self.weights)))

    def prepare(self, inputs: Inputs, *, for_many_passes: bool = False) -> Prepared:
        if self.polynomial:
            inputs = inputs._replace(dense=self.polynomial.expand(inputs.dense))
        places = np.empty((0, len(self.knots)), np.uint16)
        if for_many_passes and 0 < inputs.n_rows * len(self.knots) <= _MOST_KNOWN_PLACES:
            unknown, places = places, np.empty((inputs.n_rows, len(self.knots)), np.uint16)
            locate_on_curves(inputs.dense, np.arange(inputs.n_rows), self.knots, unknown, places)
        return Prepared(inputs, places)

    def outputs(self, inputs: Inputs) -> np.ndarray:
        """The discriminants of every row. Each row's are the same to the bit in any batch."""
        if vars(self).get("_checked_for") != (widths := (inputs.dense.shape[1], inputs.sparse_width)):
            self._check_shapes(inputs)
            self._checked_for = widths
        step = max(1, (1 << 22) // (len(self.used) + 1))  # bounds the terms that a polynomial expands at once
        if not self.polynomial or inputs.n_rows <= step:
            return self.evaluate(self.prepare(inputs), np.arange(inputs.n_rows), row_by_row=True)[0]
        starts = range(0, inputs.n_rows, step)
        return np.concatenate([self.outputs(inputs.take(slice(start, start + step))) for start in starts])

    def _check_shapes(self, inputs: Inputs) -> None:
        """Kernels do not check their indices, and these arrays may have come from a file."""
        curves, dense, bias, output, output_bias, sparse = self.weights
        n_units, n_out = self.n_units, 0 if self.kind == LINEAR else self.n_outputs
        found = [array.shape for array in (dense, bias, output, output_bias, sparse)]
        due = [(len(self.used), n_units), (1, n_units), (n_units, n_out), (1, n_out), (inputs.sparse_width, n_units)]
        n_dense = len(self.polynomial.allowed) if self.polynomial else inputs.dense.shape[1]
        curves_fit = not len(curves) or (
            curves.shape[1] == self.knots.shape[1] and self.used[len(curves) - 1] < len(self.knots)
        )
        knots_fit = len(self.knots) <= n_dense and 2 <= self.knots.shape[1] <= MAX_KNOTS
        used_fit = np.all(self.used[1:] > self.used[:-1]) and np.all(self.used[-1:] < n_dense)
        if found != due or not (n_units and curves_fit and knots_fit and used_fit):
            raise ValueError("The network's arrays do not fit each other or the inputs: the model is damaged.")

    def evaluate(
        self, prepared: Prepared, rows: np.ndarray, *, row_by_row: bool = False, keep_hidden: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The discriminants of `rows`, and their hidden units if `keep_hidden`."""
        step = max(1, len(rows) if keep_hidden else min(len(rows), _ROWS_PER_CALL))
        mask = _KEEP_ALL if len(self.used) <= MASK_PERIOD else np.ones(len(self.used), np.float32)
        return _evaluate(self.kind, self.weights, self.used, self.knots, *prepared, rows, step, mask, row_by_row)

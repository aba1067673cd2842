"""Networks, trees and calibration in a graph.

Sums run in float64 and are rounded to float32 where Python's are, so a row's outputs do not depend
on its batch or on the order in which a runtime adds.
"""

from functools import singledispatch

import numpy as np

from diffident.differential.calibration import Calibration
from diffident.differential.forward import FRACTION_MASK, FRACTION_STEP, LINEAR, MLP, RAMP_END
from diffident.differential.network import Network
from diffident.differential.objectives import EXP_RANGE
from diffident.differential.polynomial import Polynomial
from diffident.onnx.encoding import Encoded
from diffident.onnx.graph import ML, Value, concat
from diffident.onnx.ragged import sum_runs
from diffident.trees.ensemble import Trees
from diffident.trees.oblivious import ObliviousTrees

_LARGEST_TERM = 1e6


def cannot_export(part: object) -> ValueError:
    return ValueError(f"This model holds a {type(part).__name__}, which cannot be exported to ONNX exactly.")


@singledispatch
def outputs(model: object, inputs: Encoded) -> Value:
    """Rows by outputs, as float64."""
    raise cannot_export(model)


@outputs.register
def _network_outputs(network: Network, inputs: Encoded) -> Value:
    graph, weights = inputs.dense.graph, network.weights
    a = graph.compact(weights.bias)
    if len(network.used):
        given = (_terms(network.polynomial, inputs.dense) if network.polynomial else inputs.dense)[:, network.used]
        x = given.astype(float)
        if n_curves := len(weights.curves):
            heights = _heights(given[:, :n_curves], network.knots[network.used[:n_curves]], weights.curves)
            x = concat([_rounded(x[:, :n_curves] + heights), x[:, n_curves:]], 1)
        a = a + x @ graph.compact(weights.dense)
    else:
        a = a.expand(inputs.n_rows, 1)
    if inputs.entries:
        rows, columns, values, _ = inputs.entries
        rows, sums = sum_runs(rows, graph.compact(weights.sparse, columns) * values.astype(float)[:, None])
        # Not ScatterND: onnxruntime shares that out among threads, which then lose each other's additions.
        a = a.scatter(rows[:, None].expand(1, network.n_units), sums, "add")
    if network.kind == LINEAR:
        return _rounded(a)
    if network.kind == MLP:
        rise = a.clip(0, RAMP_END)
        hidden = rise * (a - rise / 2)
    else:
        numerators = (a - a.max()).at_least(-EXP_RANGE).exp()
        hidden = numerators / numerators.sum()
    return _rounded(hidden @ graph.compact(weights.output) + graph.compact(weights.output_bias))


def _rounded(values: Value) -> Value:
    return values.astype(np.float32).astype(float)


def _heights(x: Value, knots: np.ndarray, curves: np.ndarray) -> Value:
    """Each column's curve at its values. The segment is found by bisection."""
    n_curves, n_knots = knots.shape
    size = 1 << (n_knots - 1).bit_length()

    def table(array: np.ndarray) -> Value:
        padded = np.pad(array, ((0, 0), (0, size - array.shape[1])), constant_values=np.inf)
        return x.like(padded.ravel())

    at = x.graph.constant(np.arange(n_curves) * size, np.int32).expand(x.size(), 1)
    for step in 2 ** np.arange(size.bit_length() - 1)[::-1]:
        at = at + (table(knots[:, step:-1]).take(at) <= x).astype(np.int32) * step
    low, high = table(knots).take(at), table(knots[:, 1:]).take(at)
    n_steps = (((x - low) / (high - low)).clip(0, 1).astype(float) * FRACTION_MASK).floor()
    fraction = n_steps.astype(np.float32) * FRACTION_STEP
    low, high = table(curves).take(at), table(curves[:, 1:]).take(at)
    return low.astype(float) + fraction.astype(float) * (high - low).astype(float)


def _terms(polynomial: Polynomial, dense: Value) -> Value:
    """`Polynomial.expand`. A term is a product of columns of the table of powers, whose first column is 1."""
    (degree, n_numbers), norms = polynomial.shifts.shape, polynomial.norms
    x = dense[:, :n_numbers].astype(float)
    basis = [x * 0, x * 0 + 1]
    for k in range(degree):
        following = (x - polynomial.shifts[k]) * basis[-1] - norms[k - 1] * basis[-2]
        basis.append(following / np.where(norms[k] > 0, norms[k], np.inf))
    ones = dense.graph.full(np.float32(1), dense.size(), 1)
    table = concat([ones, *(powers.astype(np.float32) for powers in basis[2:]), dense[:, n_numbers:]], 1)

    terms: list[list[list[int]]] = [[[]], *([] for _ in range(degree))]
    for column in range(n_numbers):
        for total in range(degree, 0, -1):
            for power in range(1, total + 1):
                if norms[power - 1, column] > 0:
                    terms[total] += [[*term, 1 + (power - 1) * n_numbers + column] for term in terms[total - power]]
    terms[1] += [[1 + degree * n_numbers + other] for other in range(polynomial.n_others)]
    every = [term for of_degree in terms[1:] for term in of_degree]
    product = ones
    for at in range(max(map(len, every))):
        product = product * table[:, [term[at] if at < len(term) else 0 for term in every]]
    return product.clip(-_LARGEST_TERM, _LARGEST_TERM)


def _tree_inputs(inputs: Encoded, sparse_columns: np.ndarray) -> Value:
    x, n_sparse = inputs.dense, len(sparse_columns)
    if inputs.entries and n_sparse:
        rows, columns, values, _ = inputs.entries
        found = columns.position_among(sparse_columns)
        block = x.graph.full(np.float32(0), inputs.n_rows * n_sparse)
        block = block.scatter((rows * n_sparse + found)[found >= 0], values[found >= 0])
        x = concat([x, block.reshape(inputs.n_rows, n_sparse)], 1)
    return x


@outputs.register
def _oblivious_outputs(trees: ObliviousTrees, inputs: Encoded) -> Value:
    by_column, graph = _tree_inputs(inputs, trees.sparse_columns).op("Transpose"), inputs.dense.graph
    (n_trees, depth), n_outputs = trees.columns.shape, trees.n_outputs
    is_above = (by_column[trees.columns.T] > trees.thresholds.T[:, :, None]).astype(np.float32)
    found = is_above.like(2.0 ** np.arange(depth)[None]) @ is_above.reshape(depth, n_trees * inputs.n_rows)
    at = (found.reshape(n_trees, inputs.n_rows) + (np.arange(n_trees) << depth)[:, None]).astype(np.int32)
    leaves = graph.once(lambda: graph.compact(trees.leaves.reshape(-1, n_outputs).astype(float)).astype(np.float32))
    each = leaves[at].reshape(n_trees, inputs.n_rows * n_outputs) if n_outputs > 1 else leaves.reshape(-1).take(at)
    sums = each.like(np.ones((1, n_trees))) @ each  # whole numbers, and so exact
    return sums.reshape(inputs.n_rows, n_outputs).astype(float) * trees.step + trees.intercepts


def per_class(found: Value, n_outputs: int) -> Value:
    return found if n_outputs > 1 else concat([-found, found], 1) / 2


@outputs.register
def _tree_outputs(trees: Trees, inputs: Encoded) -> Value:
    x = _tree_inputs(inputs, trees.sparse_columns)
    # The newer operator, TreeEnsemble, is more compact, but onnxruntime 1.22 silently misreads some trees in it.
    is_leaf, each = trees.jumps == 0, np.arange(len(trees.jumps))
    owners = np.searchsorted(trees.roots, each, "right") - 1
    places = each - trees.roots[owners]
    lists = {
        "nodes_treeids": owners,
        "nodes_nodeids": places,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": trees.columns,
        "nodes_values": trees.values * ~is_leaf,
        "nodes_truenodeids": (places + 1) * ~is_leaf,
        "nodes_falsenodeids": (places + trees.jumps) * ~is_leaf,
        "target_treeids": owners[is_leaf],
        "target_nodeids": places[is_leaf],
        "target_ids": trees.tree_outputs[owners[is_leaf]],
        "target_weights": trees.values[is_leaf],
    }
    attributes = {name: values.tolist() for name, values in lists.items()}
    sums = x.astype(float).op(
        "TreeEnsembleRegressor", dtype=np.float32, domain=ML, n_targets=trees.n_outputs, **attributes
    )
    return sums.astype(float)


def probabilities(calibration: Calibration, outputs: Value) -> Value:
    gaps = (outputs.max() - outputs) / calibration.scale
    logits = -gaps * calibration.slopes[0]
    if len(calibration.slopes) == 2:
        logits = logits - (1 + gaps).log() * calibration.slopes[1]
    if len(calibration.offsets):
        logits = logits + calibration.offsets
    numerators: Value = (logits - logits.max()).exp()
    return numerators / numerators.sum()

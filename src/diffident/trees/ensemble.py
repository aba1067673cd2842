"""Boosted trees of any shape, as files of format 1 hold them, and the kernels that predict with them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.table.inputs import Inputs

_BLOCK = 256


@kernel
def _walk(
    x: np.ndarray,
    roots: np.ndarray,
    outputs: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    jumps: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(x)):
        for tree in range(len(roots)):
            node = np.int64(roots[tree])
            while jumps[node]:
                node += 1 if x[i, columns[node]] <= values[node] else jumps[node]
            out[i, outputs[tree]] += values[node]


@kernel
def _sweep(
    x: np.ndarray,
    roots: np.ndarray,
    outputs: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    jumps: np.ndarray,
    out: np.ndarray,
) -> None:
    """`_walk` for many rows: each split in turn moves on the rows that stand at it.

    That visits every split, but with vector instructions and no branch to mispredict.
    """
    block, at = np.empty((x.shape[1], _BLOCK), np.float32), np.empty(_BLOCK, np.uint32)
    for first in range(0, len(x), _BLOCK):
        n_rows = min(_BLOCK, len(x) - first)
        for i in range(n_rows):
            for j in range(x.shape[1]):
                block[j, i] = x[first + i, j]
        for tree in range(len(roots)):
            for i in range(_BLOCK):
                at[i] = roots[tree]
            for node in range(roots[tree], roots[tree + 1] if tree + 1 < len(roots) else len(values)):
                if jumps[node]:
                    column, threshold = columns[node], values[node]
                    here, left, right = np.uint32(node), np.uint32(node + 1), np.uint32(node + jumps[node])
                    for i in range(_BLOCK):
                        onward = left if block[column, i] <= threshold else right
                        at[i] = onward if at[i] == here else at[i]
            for i in range(n_rows):
                out[first + i, outputs[tree]] += values[at[i]]


def tree_inputs(inputs: Inputs, sparse_columns: np.ndarray) -> np.ndarray:
    """The dense block, and the few sparse columns that are common enough to split on."""
    if not len(sparse_columns):
        return inputs.dense
    return np.hstack([inputs.dense, inputs.matrix[:, sparse_columns].toarray()])


@stored("Trees", "sparse_columns n_outputs roots tree_outputs columns values jumps")
@dataclass
class Trees:
    """Nodes in depth-first order. A split's left child is the next node, and its right child is `jumps` on.

    `values` holds a split's threshold, or a leaf's value; a leaf's jump is 0.
    """

    sparse_columns: np.ndarray
    n_outputs: int
    roots: np.ndarray
    tree_outputs: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    jumps: np.ndarray

    @cached_property
    def _n_columns(self) -> int:
        return int(self.columns.astype(np.uint32).max()) + 1

    def _add_leaves(self, descend: Callable[..., None], x: np.ndarray) -> np.ndarray:
        out = np.zeros((len(x), self.n_outputs))
        descend(x, self.roots, self.tree_outputs, self.columns, self.values, self.jumps, out)
        return out

    def outputs(self, inputs: Inputs) -> np.ndarray:
        x = tree_inputs(inputs, self.sparse_columns)
        if x.shape[1] < self._n_columns:
            raise ValueError("The trees read more columns than the inputs have: the model is damaged.")
        descend = _walk if len(x) < _BLOCK // 8 or x.shape[1] > len(self.values) // 8 else _sweep
        return self._add_leaves(descend, x)

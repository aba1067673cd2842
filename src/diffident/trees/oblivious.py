"""Oblivious trees: all nodes of a level share one split, so a row's leaf is a few comparisons with no branch."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.table.inputs import Inputs
from diffident.trees.ensemble import tree_inputs

_BLOCK, _FEW_ROWS = 256, 8


@kernel
def _add_leaves(
    x: np.ndarray,
    rows: np.ndarray,
    used: np.ndarray,
    places: np.ndarray,
    thresholds: np.ndarray,
    words: np.ndarray,
    n_bits: int,
    out: np.ndarray,
) -> None:
    """Fill `out` with the sums of the leaves of `rows`. The other arguments are those of `_Packed`."""
    (n_trees, depth), size, per_word = places.shape, min(len(rows), _BLOCK), 64 // n_bits
    block, found = np.empty((len(used), size), np.float32), np.empty((4, size), np.uint32)
    sums = np.empty((len(words), size), np.int64)
    for first in range(0, len(rows), _BLOCK):
        n_rows = min(_BLOCK, len(rows) - first)
        for i in range(n_rows):
            for j in range(len(used)):
                block[j, i] = x[rows[first + i], used[j]]
            for word in range(len(words)):
                sums[word, i] = 0
        for start in range(0, n_trees, 4):  # four trees share each pass over the sums
            for at in range(4):
                tree = start + at
                if n_rows < _FEW_ROWS:
                    for i in range(n_rows):
                        leaf = 0
                        for level in range(depth):
                            leaf |= (block[places[tree, level], i] > thresholds[tree, level]) << level
                        found[at, i] = leaf
                    continue
                for i in range(n_rows):
                    found[at, i] = 0
                for level in range(depth):  # each split is made for many rows at once
                    place, threshold, bit = places[tree, level], thresholds[tree, level], np.uint32(1 << level)
                    for i in range(n_rows):
                        found[at, i] |= bit if block[place, i] > threshold else np.uint32(0)
            for word in range(len(words)):
                for i in range(n_rows):
                    pair = words[word, start, found[0, i]] + words[word, start + 1, found[1, i]]
                    sums[word, i] += pair + words[word, start + 2, found[2, i]] + words[word, start + 3, found[3, i]]
        for i in range(n_rows):
            for word in range(len(words)):
                total = sums[word, i]
                for k in range(word * per_word, min((word + 1) * per_word, out.shape[1])):
                    lowest = (total << (64 - n_bits)) >> (64 - n_bits)
                    out[first + i, k], total = lowest, (total - lowest) >> n_bits


class _Packed(NamedTuple):
    used: np.ndarray  # the columns that are split on
    places: np.ndarray  # of each split's column among those
    thresholds: np.ndarray
    words: np.ndarray  # words by trees by leaves. Each holds several outputs, so that one addition serves them all.
    n_bits: int  # for each output


@stored("ObliviousTrees", "sparse_columns columns thresholds leaves step intercepts")
@dataclass
class ObliviousTrees:
    """Bit `level` of a row's leaf is set if its value in `columns[tree, level]` is above that threshold.

    Leaves are whole numbers of `step`, so their sums are exact: the same in any order and in any batch.
    """

    sparse_columns: np.ndarray
    columns: np.ndarray  # trees by levels; there is a multiple of four trees
    thresholds: np.ndarray
    leaves: np.ndarray  # trees by leaves by outputs
    step: float
    intercepts: np.ndarray

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts)

    @property
    def n_parameters(self) -> int:
        return self.leaves.size + 2 * self.columns.size + self.n_outputs + len(self.sparse_columns)

    @cached_property
    def _packed(self) -> _Packed:
        used, places = np.unique(self.columns, return_inverse=True)
        leaves = self.leaves.astype(np.int64).transpose(2, 0, 1)
        n_bits = int(np.abs(leaves).max(axis=2).sum(axis=1).max()).bit_length() + 1
        groups = np.split(leaves, range(64 // n_bits, self.n_outputs, 64 // n_bits))
        words = [np.sum(group << n_bits * np.arange(len(group))[:, None, None], axis=0) for group in groups]
        return _Packed(used, places.astype(np.uint32), self.thresholds, np.array(words, order="C"), n_bits)

    def outputs(self, inputs: Inputs, rows: np.ndarray | None = None) -> np.ndarray:
        x, packed = tree_inputs(inputs, self.sparse_columns), self._packed
        if x.shape[1] <= packed.used[-1]:
            raise ValueError("The trees read more columns than the inputs have: the model is damaged.")
        rows = np.arange(len(x)) if rows is None else rows
        sums = np.empty((len(rows), self.n_outputs))
        _add_leaves(x, rows, *packed, sums)
        sums *= self.step
        sums += self.intercepts
        return sums

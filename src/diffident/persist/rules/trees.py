"""Rules for the parts that `trees/` stores."""

from typing import TYPE_CHECKING

import numpy as np

from diffident.persist.rules.base import are_distinct, are_numbers, are_positions, is_array, rule

if TYPE_CHECKING:
    from diffident.trees.ensemble import Trees
    from diffident.trees.oblivious import ObliviousTrees


@rule("Trees")
def _trees(trees: Trees) -> bool:
    types_fit = all(is_array(each, np.int32, None) for each in (trees.roots, trees.tree_outputs, trees.columns))
    types_fit = (
        types_fit and is_array(trees.values, np.float32, None) and is_array(trees.jumps, np.uint8, len(trees.values))
    )
    roots_rise = types_fit and len(trees.roots) > 0 and trees.roots[0] == 0 and np.all(np.diff(trees.roots) > 0)
    if not roots_rise or np.isnan(trees.values).any():
        return False
    each = np.arange(len(trees.values))
    sizes_fit = len(trees.columns) == len(each) and len(trees.roots) == len(trees.tree_outputs)
    outputs_fit = np.all((trees.tree_outputs >= 0) & (trees.tree_outputs < trees.n_outputs))
    if not (sizes_fit and outputs_fit and max(trees.roots[-1], (each + trees.jumps).max()) < len(each)):
        return False
    tree_of = np.searchsorted(trees.roots, each, "right")
    stay_inside = np.array_equal(tree_of[each + trees.jumps], tree_of)
    sparse_fit = are_positions(trees.sparse_columns, 1 << 31) and are_distinct(trees.sparse_columns)
    return stay_inside and sparse_fit and 0 < trees.n_outputs <= len(trees.roots)


@rule("ObliviousTrees")
def _oblivious_trees(trees: ObliviousTrees) -> bool:
    if not (is_array(trees.columns, np.uint32, None, None) and are_numbers(trees.intercepts, None)):
        return False
    n_trees, depth = trees.columns.shape
    if not (n_trees and n_trees % 4 == 0 and 0 < depth <= 8 and trees.n_outputs):
        return False
    leaves_fit = is_array(trees.leaves, np.int16, n_trees, 1 << depth, trees.n_outputs) and 0 < trees.step <= 1
    sparse_fit = are_positions(trees.sparse_columns, 1 << 31) and are_distinct(trees.sparse_columns)
    return leaves_fit and sparse_fit and is_array(trees.thresholds, np.float32, n_trees, depth)

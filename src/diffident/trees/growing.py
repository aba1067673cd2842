"""The kernels that grow one oblivious tree."""

import numpy as np

from diffident.core.compiled import kernel


@kernel
def choose_splits(
    codes: np.ndarray,
    n_thresholds: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    candidates: np.ndarray,
    boosts: np.ndarray,
    penalty: np.float32,
    splits: np.ndarray,
) -> None:
    """Fill `splits` with a column of `candidates[level]` and a threshold for each level, by their gain on `rows`.

    Each gain is multiplied by the next of the random `boosts`, so that trees differ where splits are about as good.
    """
    depth, leaf, n_tried = len(splits), np.zeros(len(rows), np.uint32), 0
    histogram = np.empty((n_thresholds.max() + 1) << depth, np.float32)
    totals = np.empty(1 << depth, np.float32)
    for level in range(depth):
        n_leaves, width = np.uint32(1 << level), np.uint32(2 << level)  # a bin has gradients, then hessians
        for j in range(width):
            totals[j] = 0
        for i in range(len(rows)):
            totals[leaf[i]] += gradients[i]
            totals[leaf[i] + n_leaves] += hessians[i]
        total_hessians, unsplit, best = totals[n_leaves:], np.float32(0), -np.inf
        for j in range(n_leaves):
            unsplit += totals[j] * totals[j] / (total_hessians[j] + penalty)
        for column in candidates[level]:
            bins = codes[column]
            for j in range((n_thresholds[column] + 1) * width):
                histogram[j] = 0
            for i in range(len(rows)):
                at = bins[rows[i]] * width + leaf[i]
                histogram[at] += gradients[i]
                histogram[at + n_leaves] += hessians[i]
            left, left_hessians = histogram[:width], histogram[n_leaves:]
            for threshold in range(n_thresholds[column]):
                score, following = np.float32(0), histogram[(threshold + 1) * width :]
                for j in range(n_leaves):
                    right, right_hessian = totals[j] - left[j], max(total_hessians[j] - left_hessians[j], np.float32(0))
                    score += left[j] * left[j] / (left_hessians[j] + penalty) + right * right / (
                        right_hessian + penalty
                    )
                for j in range(width):
                    left[j] += following[j]
                n_tried += 1
                gain = (score - unsplit) * boosts[n_tried & (len(boosts) - 1)]
                if gain > best:
                    best, splits[level, 0], splits[level, 1] = gain, column, threshold
        bins, threshold = codes[splits[level, 0]], splits[level, 1]
        for i in range(len(rows)):
            leaf[i] |= np.uint32(bins[rows[i]] > threshold) << level


@kernel
def sum_by_leaf(
    codes: np.ndarray,
    splits: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    leaf: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill in every row's `leaf`. Add up the first rows, which have gradients and hessians, in `sums` and `counts`."""
    for level in range(len(splits)):
        bins, threshold, bit = codes[splits[level, 0]], np.uint8(splits[level, 1]), np.uint8(1 << level)
        for i in range(len(leaf)):
            leaf[i] |= bit if bins[i] > threshold else np.uint8(0)
    for i in range(len(gradients)):
        at = leaf[i]
        counts[at] += 1
        for k in range(gradients.shape[1]):
            sums[0, at, k] += gradients[i, k]
        for k in range(gradients.shape[1]):
            sums[1, at, k] += hessians[i, k]

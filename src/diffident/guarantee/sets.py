"""Split conformal sets of classes: how unlikely a class may be, and still be listed."""

import numpy as np

from diffident.guarantee.bounds import check_fraction

# Cut-offs are kept for these coverages alone, so that their size in a file does not depend on the rows.
COVERAGES = 1 - np.array([*range(5000, 1000, -100), *range(1000, 0, -50), 40, 30, 20, 10, 5, 2, 1]) / 10_000
ALWAYS_LISTED, NO_CLASS = 0, 255
_STEPS_PER_LOG_ODDS, _HIGHEST_LOG_ODDS = 16, 2.0


def nonconformity(probabilities: np.ndarray) -> np.ndarray:
    """Odds against each class, as a byte. The steps are coarse enough that no cut-off is the value of one row."""
    inner = np.clip(probabilities, 1e-30, 0.999)
    steps = (np.log(1 / inner - 1) + _HIGHEST_LOG_ODDS) * _STEPS_PER_LOG_ODDS
    scores: np.ndarray = np.clip(steps, ALWAYS_LISTED + 1, NO_CLASS - 1).astype(np.uint8)
    return scores


def cutoffs(of_truth: np.ndarray, weights: np.ndarray, n_independent: float) -> np.ndarray:
    """For each of `COVERAGES`, the least cut-off that a new row's true class is within that often.

    With independent rows, the k-th smallest of n scores covers k / (n + 1). Related rows leave more in reserve.
    Where the rows are too few, it is `NO_CLASS`, which lists every class.
    """
    within = np.cumsum(np.bincount(of_truth, weights, NO_CLASS + 1))
    covered = within / (within[-1] or 1) * n_independent / (n_independent + 1)
    return np.asarray(np.minimum(np.searchsorted(covered, COVERAGES - 1e-12), NO_CLASS), np.uint8)


def cutoffs_at(table: np.ndarray, coverage: float) -> np.ndarray:
    """From rows of `cutoffs`, each one's for the least coverage that is no lower than this."""
    at = np.searchsorted(COVERAGES, check_fraction("coverage", coverage, "For 95%, pass 0.95.") - 1e-12)
    return table[:, at] if at < len(COVERAGES) else np.full(len(table), NO_CLASS, np.uint8)

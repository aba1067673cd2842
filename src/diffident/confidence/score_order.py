"""Telling from a predictor's answers which class each column of its scores is for."""

import numpy as np

FEWEST_ROWS = 10
_NEARLY_ALWAYS, _RARELY = 0.9, 0.2


def misplaced_classes(codes: np.ndarray, scores: np.ndarray) -> dict[int, int]:
    """The answers whose own column rarely has the top score, each with the column that nearly always has.

    Empty unless reordering the columns would explain it all: a predictor with a moved threshold or with costs
    also gives answers that are not its top score, but then two answers share a top column.
    """
    n_classes = scores.shape[1]
    is_scored = (codes >= 0) & (codes < n_classes) & ~np.isnan(scores).any(axis=1)
    codes, scores = codes[is_scored], scores[is_scored]
    is_top = scores == scores.max(axis=1, keepdims=True)
    if np.count_nonzero(~is_top[np.arange(len(codes)), codes]) < FEWEST_ROWS:
        return {}
    answered, lines, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    n_top, each = np.zeros((len(answered), n_classes)), np.arange(len(answered))
    np.add.at(n_top, lines, is_top)
    is_moved = n_top[each, answered] <= _RARELY * sizes
    columns = np.where(is_moved, n_top.argmax(axis=1), answered)
    is_reordering = 1 < len(answered) == len(set(columns.tolist()))
    n_explained = n_top[each, columns][is_moved].sum()
    if is_reordering and n_explained >= max(_NEARLY_ALWAYS * sizes[is_moved].sum(), FEWEST_ROWS):
        return dict(zip(answered[is_moved].tolist(), columns[is_moved].tolist(), strict=True))
    return {}

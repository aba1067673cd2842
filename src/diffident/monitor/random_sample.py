"""Noticing labelled rows that were picked, where a random sample is needed."""

import numpy as np
from scipy import stats

_LEVEL = 1e-4
_MATERIAL = 0.05  # in the chance that a labelled row is more doubtful than an unlabelled one


def check_labelled_at_random(expected: np.ndarray, is_labelled: np.ndarray) -> None:
    """It sees only a choice that went with the model's doubt, such as labelling the hand-offs."""
    labelled, others = expected[is_labelled], expected[~is_labelled]
    if not len(labelled) or len(others) < _MATERIAL * len(labelled):
        return
    found = stats.mannwhitneyu(labelled, others)
    lean = found.statistic / len(labelled) / len(others) - 0.5
    if found.pvalue < _LEVEL and abs(lean) > _MATERIAL:
        raise ValueError(
            f"The {len(labelled):,} rows with a label are no random sample: the model is clearly "
            f"{'less' if lean > 0 else 'more'} sure of them than of the rest, so they would give a biased result. "
            "Label a random sample (diffident label --purpose certify), and give those rows alone."
        )

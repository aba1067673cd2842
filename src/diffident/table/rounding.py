"""Rounding numbers that come from single rows, so that a model does not hold their exact values.

Steps are powers of two, so the results are exact in float32 too.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

_FINEST_EXPONENT = -1074


def rounded(values: ArrayLike, most_step: ArrayLike, how: Callable[[np.ndarray], np.ndarray] = np.rint) -> np.ndarray:
    """Multiples of the largest power of two within `most_step`. `how` may be `np.floor` or `np.ceil`."""
    steps = np.ldexp(1.0, np.maximum(np.frexp(most_step)[1] - 1, _FINEST_EXPONENT))
    with np.errstate(over="ignore"):
        found = how(np.asarray(values, np.float64) / steps) * steps
    return np.where(np.isfinite(found) & (np.asarray(most_step) > 0), found, values)

"""A fixed scale of thresholds, for a test that depends on a threshold which the same rows have set.

Each cell of the scale has a weight, and the weights add up to 1. A test that is run at its level times the weight of
the cell is wrong no more often than that level, whichever cell the rows have picked.
"""

import math
from typing import NamedTuple

from scipy import special

_STEP = 0.08  # in log odds
_FURTHEST = 36.0
_SPREAD = 1.0  # of the weights, in log odds


class Cell(NamedTuple):
    low: float
    high: float
    weight: float


def cell_of(threshold: float, planned: float) -> Cell:
    """For a threshold on a probability. Most of the weight is near the `planned` one, as in a Cauchy distribution."""
    center, position = (
        min(max(float(special.logit(min(max(each, 0), 1))), -_FURTHEST), _FURTHEST) for each in (planned, threshold)
    )
    low = math.floor(position / _STEP + 1e-6) * _STEP
    weight = (math.atan((low + _STEP - center) / _SPREAD) - math.atan((low - center) / _SPREAD)) / math.pi
    return Cell(float(special.expit(low)) * (position > -_FURTHEST), float(special.expit(low + _STEP)), weight)

"""Intervals for the difference between two models' means over the same rows.

Each mean is over some of the rows, such as those that its model accepts. By the delta method, row i adds

    influence_i = counted_i * (value_i - mean) / n_counted

to its model's mean, so the variance of the difference is the sum of squares of the differences in influence.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from scipy import special

from diffident.guarantee.dependence import rows_per_independent_row

LEVEL = 0.95


class Difference(TypedDict):
    """`low` and `high` are the ends of the interval for new less old."""

    old: float
    new: float
    low: float
    high: float


class Clusters(NamedTuple):
    """Related rows, as found in a random sample of all rows."""

    positions: np.ndarray  # of the sample
    codes: np.ndarray | None  # None where no two are related


def difference(
    values: np.ndarray, counted: np.ndarray, clusters: Clusters, most: float | None, level: float = LEVEL
) -> Difference | None:
    """`values` and `counted` have a row for each model. `most` is the largest value possible, if there is one."""
    sizes = counted.sum(axis=1)
    if sizes.min() < 2:
        return None
    values = np.where(counted, values, 0)
    means = values.sum(axis=1) / sizes
    old, new = counted * (values - means[:, None]) / sizes[:, None]
    influence, is_used = new - old, counted.any(axis=0)
    inflation, n_units = _clustering(influence, is_used, clusters)
    changes = np.abs(np.diff(values, axis=0)[0])[is_used]
    inflation = max(inflation, rows_per_independent_row(changes))
    variance = influence @ influence * inflation
    if most:  # as if each model had one more error of its own (Bonett and Price, 2012): few differences prove little
        variance += np.sum((most / sizes * is_used.sum() / n_units) ** 2)
    reach = special.stdtrit(max(n_units - 1, 1), 0.5 + level / 2) * np.sqrt(variance)
    change = means[1] - means[0]
    low, high = np.clip([change - reach, change + reach], -(most or np.inf), most or np.inf).tolist()
    return {"old": float(means[0]), "new": float(means[1]), "low": low, "high": high}


def _clustering(influence: np.ndarray, is_used: np.ndarray, clusters: Clusters) -> tuple[float, float]:
    """How much related rows inflate the variance, and about how many independent rows or clusters there are."""
    n_rows, sampled = int(is_used.sum()), is_used[clusters.positions]
    if clusters.codes is None or sampled.sum() < 2:
        return 1.0, n_rows
    some, codes = influence[clusters.positions[sampled]], clusters.codes[sampled]
    scale = (n_rows - 1) / (len(some) - 1)  # a sample holds that many times fewer of a row's fellows
    n_units = n_rows / (1 + (np.sum(np.bincount(codes) ** 2.0) / len(some) - 1) * scale)
    inflation = 1 + (np.sum(np.bincount(codes, some) ** 2) / (some @ some + 1e-300) - 1) * scale
    return float(max(inflation * n_units / max(n_units - 1, 1), 1)), float(n_units)
